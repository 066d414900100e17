"""One of the package's launch files, running as a child process."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import IO

from trt_infer_ros.errors import InferenceError, SetupError
from trt_infer_ros.storage import child_environment, share_dir

STOP_TIMEOUT_S = 30
UNTIL_EOF = "--until-eof"
REMAP = "--remap="


class Launched(contextlib.AbstractContextManager):
    """Starts a launch file, and stops it at the end of a `with` block."""

    def __init__(
        self,
        name: str,
        arguments: Mapping[str, str],
        *,
        log: IO | None = None,
        remappings: Mapping[str, str] | None = None,
    ) -> None:
        """The launch's output goes to `log`, or else to standard error."""
        file = share_dir() / "launch" / f"{name}.launch.py"
        words = []
        for key, value in arguments.items():
            words.append(f"{key}:={value}")
        for old, new in (remappings or {}).items():
            words.append(f"{REMAP}{old}:={new}")
        self.process = subprocess.Popen(
            [sys.executable, "-m", "trt_infer_ros.ros.launch_file", file, *words, UNTIL_EOF],
            env=child_environment(),
            stdin=subprocess.PIPE,  # closed by `stop`, or by the kernel if this process is killed
            stdout=log or sys.stderr.fileno(),
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.has_answered = False

    def check(self) -> None:
        """Raises if the node has ended."""
        if self.process.poll() is None:
            return
        message = "the node has stopped.\nIts reason is in its log, above."
        if self.has_answered:
            raise InferenceError(message)
        raise SetupError(message)

    def stop(self) -> int:
        """Ends the launch, by force if it takes too long, and returns its exit status."""
        assert self.process.stdin
        self.process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(STOP_TIMEOUT_S)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        return self.process.wait()

    def __exit__(self, *_: object) -> None:
        self.stop()
