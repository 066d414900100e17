"""Text, YAML and JSON files as editors save them, read within limits.

Scalars stay as they were typed: YAML's own rules would turn the class `no` into False, and `010`
into 8. Each function raises ValueError with a phrase to follow the file's name, then the fix.
Launch files import this under the system's Python, so it may need no library but PyYAML.
"""

import errno
import json
import os
import re
import select
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import yaml

MAX_FILE_BYTES = 4 << 20
MAX_DEPTH = 32
PIPE_WAIT_S = 5  # for a program to open a named pipe's other end
MAX_ALIASED = 1 << 18  # characters that aliases may repeat: a few lines can stand for gigabytes

_TOO_DEEP = "is nested too deeply.\nCheck that it is the right file."
# libyaml's parser is faster, and allows tabs after a value.
_BaseLoader: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class PlainScalar(str):
    """A YAML scalar without quotes, which may be meant as a number, a truth value or null."""


@contextmanager
def open_document(path: Path) -> Iterator[BinaryIO]:
    """As `open`, which would wait for ever at a pipe that nothing writes to. Raises OSError."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        poll = select.poll()
        poll.register(file, select.POLLIN)
        poll.poll(PIPE_WAIT_S * 1000)
        os.set_blocking(file.fileno(), True)
        if path.is_fifo() and not file.peek(1):
            raise OSError(errno.EPIPE, "it is a pipe that nothing writes to", str(path))
        yield file


def read_text(path: Path) -> str:
    """The text of a UTF-8, UTF-16 or UTF-32 file, with every line ended by a newline alone."""
    try:
        with open_document(path) as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError as error:
        raise ValueError("does not exist.\nCheck the path.") from error
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}.\nCheck the path.") from error
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(
            f"is larger than {MAX_FILE_BYTES >> 20} MB.\n"
            "Check that it is the right file, or copy the part that is needed to a smaller one."
        )
    text = data.decode(json.detect_encoding(data), errors="replace")
    # Joined files have a byte-order mark in the middle, and DOS ends a file with Ctrl-Z.
    text = text.replace("\ufeff", "").rstrip("\x1a")
    text = re.sub(r"\r\r?\n|\r", "\n", text)
    if bad := re.search("[\0\ufffd]", text):
        line = text.count("\n", 0, bad.start()) + 1
        raise ValueError(f"is not UTF-8 text at line {line}.\nSave it as UTF-8.")
    return text


def load_json(text: str) -> Any:
    """Dictionaries, lists and strings: numbers stay as they were typed."""
    try:
        return json.loads(
            text,
            object_pairs_hook=_unique_keys,
            parse_int=str,
            parse_float=str,
            parse_constant=lambda _: None,  # NaN is how pandas writes a missing value
        )
    except json.JSONDecodeError as error:
        raise ValueError(
            f"is not JSON: {error.msg}.\nCorrect line {error.lineno}, column {error.colno}."
        ) from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def load_yaml(text: str) -> Any:
    """Dictionaries, lists and strings; None for an empty file."""
    try:
        documents = [document for document in yaml.load_all(text, _Loader) if document != ""]
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        place = "it"
        if mark:
            place = f"line {mark.line + 1}"
        raise ValueError(
            f"is not YAML: {problem}.\nCorrect {place}. "
            "Indent with spaces, and put quotes around text with punctuation."
        ) from None
    if not documents:
        return None
    if len(documents) > 1:
        raise ValueError(f"holds {len(documents)} YAML documents.\nJoin them, without the '---'.")
    return documents[0]


class _Loader(_BaseLoader, yaml.composer.Composer):
    """PyYAML's loader of plain text, with limits that hold before anything large exists."""

    # libyaml's own composer cannot be given limits, so the one in Python is used.
    check_node = yaml.composer.Composer.check_node
    get_node = yaml.composer.Composer.get_node

    def __init__(self, text: str) -> None:
        _BaseLoader.__init__(self, text)
        self._anchored: dict[str, yaml.Node] = {}  # unlike PyYAML's, a name may be used again
        self._depth = 0
        self._aliased = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            return self._follow_alias(self.get_event())
        if self._depth > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        event = self.peek_event()
        anchor = event.anchor
        event.anchor = None
        self._depth += 1
        node = super().compose_node(parent, index)
        self._anchored[anchor] = node
        self._depth -= 1
        return node

    def _follow_alias(self, alias: Any) -> yaml.Node:
        if alias.anchor not in self._anchored:
            raise ValueError(
                f"has the alias *{alias.anchor[:60]} before any such anchor is complete.\n"
                f"Correct line {alias.start_mark.line + 1}, or put the text in quotes."
            )
        self._count_repeat(self._anchored[alias.anchor], self._depth)
        return self._anchored[alias.anchor]

    def _count_repeat(self, node: yaml.Node, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        self._aliased += 1
        if isinstance(node, yaml.ScalarNode):
            self._aliased += len(node.value)
        if self._aliased > MAX_ALIASED:
            raise ValueError(
                f"has aliases that repeat more than {MAX_ALIASED} characters.\n"
                "Write the values out."
            )
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                self._count_repeat(key, depth + 1)
                self._count_repeat(value, depth + 1)
        elif isinstance(node, yaml.SequenceNode):
            for item in node.value:
                self._count_repeat(item, depth + 1)

    def construct_scalar(self, node: yaml.ScalarNode) -> str:
        if node.style:
            return node.value
        return PlainScalar(node.value)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[str, Any]:
        return _with_merge_key(_unique_keys(self.construct_pairs(node, deep)))


def _unique_keys(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if not isinstance(key, str):
            raise ValueError("has a key that is not text.\nPut quotes around brackets and braces.")
        if mapping.setdefault(str(key), value) != value:
            raise ValueError(f"gives {key[:60]!r} twice, with different values.\nRemove one.")
    return mapping


def _with_merge_key(mapping: dict[str, Any]) -> dict[str, Any]:
    """Applies YAML's `<<` key."""
    bases = mapping.get("<<")
    if not isinstance(bases, list):
        bases = [bases]
    if not all(isinstance(base, dict) for base in bases):
        return mapping
    mapping.pop("<<")
    merged: dict[str, Any] = {}
    for base in reversed(bases):
        merged |= base
    return merged | mapping
