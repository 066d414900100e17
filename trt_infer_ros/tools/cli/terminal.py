"""Standard output and error, made safe against closed pipes, full disks and escape codes."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from trt_infer_ros.errors import SetupError
from trt_infer_ros.text import PrintableRecord


class GuardedStream:
    """Stands in for `sys.stdout` or `sys.stderr`, and discards its text once a write has failed.

    The verb then still saves its files and returns its verdict, whoever has stopped reading.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.failure: OSError | None = None  # never a closed pipe: `head` has just seen enough

    def write(self, text: str) -> int:
        encoding = self._stream.encoding or "utf-8"  # a file's name can hold any bytes
        with self._noting_failure():
            self._stream.write(text.encode(encoding, "replace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        with self._noting_failure():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not isinstance(error, ConnectionError):
                self.failure = error
            with open(os.devnull, "wb") as nowhere:  # or Python's last flush would fail too
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def guarded_stdout() -> Iterator[None]:
    """Raises at the end if output that somebody wanted was lost."""
    stream: Any = GuardedStream(sys.stdout or _reopened(1))
    try:
        with redirect_stdout(stream):
            yield
    finally:
        stream.flush()
        raised = sys.exc_info()[0]
        if stream.failure and raised in (None, SystemExit):  # --help ends by SystemExit
            raise SetupError(
                f"cannot write the standard output: {stream.failure.strerror}.\n"
                "Make room on that disk, or send the output somewhere else."
            )


@contextmanager
def guarded_stderr() -> Iterator[None]:
    """Also sends the package's log there."""
    stream: Any = GuardedStream(sys.stderr or _reopened(2))
    logging.setLogRecordFactory(PrintableRecord)
    logging.basicConfig(format="%(message)s", stream=stream)
    logging.getLogger("trt_infer_ros").setLevel(logging.INFO)
    with redirect_stderr(stream):
        yield


def _reopened(descriptor: int) -> TextIO:
    """For a stream that the shell closed, whose number the next file to be opened would get."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    os.set_inheritable(descriptor, True)
    return open(descriptor, "w", closefd=False)


@contextmanager
def library_output_to_stderr() -> Iterator[None]:
    """Fast DDS writes its errors to standard output, where they would break a verb's JSON."""
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(output, 1)
        os.close(output)
