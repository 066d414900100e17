"""Masks the passwords in what FFmpeg, OpenCV and GStreamer write to standard error themselves.

The filter is a process. A thread would lose a crash's last words, and would never get to read
from a library that writes while it holds Python's lock.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from trt_infer_ros.passwords import passwords_in, without_passwords
from trt_infer_ros.storage import child_environment

DRAIN_TIMEOUT_S = 5


@contextmanager
def filtered_stderr(source: str) -> Iterator[None]:
    """Does nothing for a source that holds no password."""
    if not passwords_in(source):
        yield
        return
    original = os.dup(2)
    process = subprocess.Popen(
        [sys.executable, "-m", __name__],
        env=child_environment(),
        stdin=subprocess.PIPE,
        stdout=original,
        start_new_session=True,  # it must outlive Ctrl-C
    )
    assert process.stdin
    with process.stdin:
        os.dup2(process.stdin.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
        with suppress(subprocess.TimeoutExpired):
            process.wait(DRAIN_TIMEOUT_S)


def _copy_lines() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd sends it to all: the camera ends first
    for line in sys.stdin.buffer:
        with suppress(OSError):  # whoever has stopped reading must not block the camera
            masked = without_passwords(os.fsdecode(line))
            os.write(1, os.fsencode(masked))


if __name__ == "__main__":
    _copy_lines()
