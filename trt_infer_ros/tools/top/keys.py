"""Keys, as they are pressed."""

import os
import re
import select
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_STDIN = 0
_KEY = re.compile(rb"\x1b[\[O]\d*.|.", re.DOTALL)
QUIT = (b"q", b"Q")
SCROLL = {
    b"\x1b[A": -1,
    b"\x1bOA": -1,
    b"\x1b[B": 1,
    b"\x1bOB": 1,
    b"\x1b[5~": -10,
    b"\x1b[6~": 10,
}


@contextmanager
def pressed_keys() -> Iterator[Callable[[], list[bytes]]]:
    """Gives a function that returns the new keys, and never waits."""
    if not os.isatty(_STDIN):
        yield list
        return
    before = termios.tcgetattr(_STDIN)
    try:
        tty.setcbreak(_STDIN)
        mode = termios.tcgetattr(_STDIN)
        mode[tty.CC][termios.VSUSP] = b"\0"  # Ctrl-Z would leave the shell without a cursor
        termios.tcsetattr(_STDIN, termios.TCSANOW, mode)
        yield _read_keys
    finally:
        with suppress(termios.error):  # the terminal may be gone
            termios.tcsetattr(_STDIN, termios.TCSAFLUSH, before)


def _read_keys() -> list[bytes]:
    if not select.select([_STDIN], [], [], 0)[0]:
        return []
    typed = b""
    with suppress(OSError):
        typed = os.read(_STDIN, 1024)
    return _KEY.findall(typed) or [QUIT[0]]  # only a terminal that has closed gives nothing
