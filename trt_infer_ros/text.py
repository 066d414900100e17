"""Small helpers for the text of messages and reports."""

import logging
from collections.abc import Sequence

from trt_infer_ros.passwords import without_passwords


def printable(text: object) -> str:
    """Topics, labels and layer names are other people's text, which must not act as escapes.

    It may also be a camera's address, whose password is masked.
    """
    one_line = without_passwords(str(text)).replace("\n", " ")
    return "".join(letter if letter.isprintable() else "?" for letter in one_line)


def printable_lines(text: object) -> str:
    """`printable`, for a message that has lines and tabs of its own."""
    return "\n".join(map(printable, str(text).expandtabs().split("\n")))


class PrintableRecord(logging.LogRecord):
    """A program gives this to `logging.setLogRecordFactory`, which covers every handler."""

    def getMessage(self) -> str:
        # ROS's launch prints `msg` itself, after this has been called.
        self.msg = printable_lines(super().getMessage())
        self.args = ()
        return self.msg


def one_line(text: str) -> str:
    """A cause and its fix, for a status."""
    return " ".join(text.splitlines())


def counted(count: int, noun: str) -> str:
    """Such as `1 frame` or `2 frames`."""
    if count == 1:
        return f"{count} {noun}"
    return f"{count} {noun}s"


def some(names: Sequence[str], shown: int = 3) -> str:
    """The first few names, and how many more there are."""
    text = ", ".join(names[:shown])
    if len(names) > shown:
        text += f" and {len(names) - shown} more"
    return text
