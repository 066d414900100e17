"""Runs one function in a child process, which takes its memory and its crashes with it."""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from logging.handlers import QueueHandler
from typing import Any, BinaryIO, TypeVar

from trt_infer_ros.errors import DeviceError, TrtInferError

Value = TypeVar("Value")

_START = "import sys; sys.path[:] = sys.argv[2:]; from trt_infer_ros.child import main; main()"


def run_in_child(work: Callable[[], Value], what: str) -> Value:
    """Returns what `work` returns, raises what it raises, and passes its log on.

    `work` must be picklable. The child ends when this process does, however that ends.
    """
    reading, writing = os.pipe()
    level = logging.getLogger("trt_infer_ros").getEffectiveLevel()
    with (
        open(reading, "rb") as replies,
        subprocess.Popen(
            [sys.executable, "-c", _START, str(writing), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            pass_fds=[writing],
            start_new_session=True,  # Ctrl-C is for the parent to answer
        ) as child,
    ):
        os.close(writing)
        assert child.stdin
        with suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):
            pickle.dump((level, work), child.stdin)
            child.stdin.flush()
            while isinstance(reply := pickle.load(replies), logging.LogRecord):
                logging.getLogger(reply.name).handle(reply)
            if isinstance(reply, Exception):
                raise reply
            return reply
        status = child.wait()
        with suppress(BrokenPipeError):
            child.stdin.close()
    how = f"exited with {status}"
    if status < 0:
        how = f"was ended by {signal.Signals(-status).name}"
    raise DeviceError(
        f"the process for {what} {how}.\nSIGKILL usually means a lack of memory: free some, or "
        "lower max_batch. Otherwise try another precision, optimization_level or export."
    )


class _Replies:
    """The pipe to the parent, as a queue that any thread may put records in."""

    def __init__(self, pipe: BinaryIO) -> None:
        self._pipe = pipe
        self._lock = threading.Lock()

    def put_nowait(self, reply: Any) -> None:
        with self._lock:
            pickle.dump(reply, self._pipe)
            self._pipe.flush()


def main() -> None:
    """The child's side: it reads the work from its input, and replies on the given descriptor."""
    replies: Any = _Replies(open(int(sys.argv[1]), "wb"))  # noqa: SIM115 - until the process ends
    level, work = pickle.load(sys.stdin.buffer)
    logging.getLogger("trt_infer_ros").setLevel(level)
    logging.getLogger("trt_infer_ros").addHandler(QueueHandler(replies))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        replies.put_nowait(work())
    except TrtInferError as error:
        replies.put_nowait(error)
    except Exception:
        replies.put_nowait(RuntimeError(f"in a child process:\n{traceback.format_exc()}"))
    os._exit(0)  # TensorRT can crash while Python is torn down


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
