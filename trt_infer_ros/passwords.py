"""Keeps a camera's password out of messages, logs and `ps`.

A program calls `hide` on each word that it is given, and works with what that returns. Only the
code that opens a camera calls `reveal`. `without_passwords` is for text from anywhere else.
"""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MASK = "***"

_ANY_SCHEME = r"(?<=\w\w)(?<!file)(?<!package)(?<!hf)://"
# A path makes one slash of the two, and a typist may leave out the colon.
_MISSPELT = r"(?:(?<=rtsp|http)|(?<=rtsps|https))(?::/+|//)"
_SCHEME = rf"(?:{_ANY_SCHEME}|{_MISSPELT})(?!/)"
_KEY = r"(?:(?:pas|pw|psw|token|auth|key|secret|sig|cred)[\w-]{0,20}|[?&]p) ?= ?(?!\*\*\*)"
_QUOTED = r"""(?:"(?:\\.|[^"\\])*"|'[^']*')"""
_END = r"(?=(?:'[.,:]?)?(?:\s|$))"  # of a value, which a message may have put in quotes
_PORT = r"\d+\b(?!@)"
_SERVER = r"(?:\d+\.\d+\.\d+\.\d+(?::\d+)?|[a-z][\w.-]*:\d+)"  # as no file is named


def _patterns(*expressions: str) -> list[re.Pattern[str]]:
    return [re.compile(expression, re.IGNORECASE | re.DOTALL) for expression in expressions]


# In each pattern, the group is the secret. Within an address they are greedy.
# The limits on lengths keep a long text from taking minutes.
_LOGINS = _patterns(
    rf"{_SCHEME}[^:\s\[]{{0,256}}:(\S{{1,1024}})@",
    rf"{_SCHEME}[^:/\s\[]{{0,256}}:(?!{_PORT}|\s)([^\n@]{{1,128}})@",  # with spaces
    rf"{_SCHEME}([^:/\s]{{1,1024}})@(?![^/\s]{{0,256}}@)",  # a token in place of the user
)
_IN_TEXT = _patterns(
    rf"(?:-pw|password|passphrase)=(?:\(string\))?(?!\*\*\*)({_QUOTED}|\S+?{_END})",
)
_QUERY_IN_TEXT = re.compile(rf"{_KEY}(.+?)(?=&\w+=|{_END})", re.IGNORECASE)
_IN_WORD = _patterns(
    rf"{_SCHEME}[^:\[]{{0,256}}:(.{{1,1024}})@",
    rf"{_SCHEME}[^:/\s\[]{{1,256}}:(?!=|\d*(?:[/?\s\"']|$))([^@/]{{1,256}})$",  # cut short
    rf"{_KEY}((?:\(string\))?{_QUOTED}\S*|.+?(?=&\w+=|\s[\w-]+=|\s!\s|$))",
)
_WITHOUT_SCHEME = re.compile(rf"(?:^|=)[\w.-]+:(?![=/])(.{{1,1024}})@{_SERVER}(?:[/?]|$)")
_ADDRESS = re.compile(rf"{_SCHEME}\S+", re.IGNORECASE)
_SOURCE = re.compile(rf"{_SCHEME}|(?:^|=)\s*gst:|\brtspsrc\s|\?\w+=", re.IGNORECASE)
_FLAG = re.compile(r"^--[\w-]+=")

_originals: dict[str, str] = {}  # by what `hide` made of each


def hide(word: str) -> str:
    """One argument, with the passwords of an address or a pipeline masked."""
    hidden = _masked(word, _secrets_of_word(word))
    if hidden != word:
        _originals[_FLAG.sub("", hidden)] = _FLAG.sub("", word)
    return hidden


def reveal(hidden: str) -> str:
    """What `hide` was last given to make this of. Of a --flag=VALUE, it knows the value."""
    return _originals.get(hidden, hidden)


def passwords_in(word: str) -> list[str]:
    return [word[start:end] for start, end in _secrets_of_word(word)]


def without_passwords(text: str) -> str:
    """For a message, in which an address is taken to end at a space."""
    if ":/" not in text and "=" not in text:
        return text
    secrets = [*_found(_LOGINS + _IN_TEXT, text)]
    for address in _ADDRESS.finditer(text):
        for query in _QUERY_IN_TEXT.finditer(text, *address.span()):
            secrets.append(query.span(1))
    return _masked(text, secrets)


def hide_from_ps() -> None:
    """Writes stars over the passwords in this process's command line. `sys.argv` is a copy."""
    with suppress(OSError, ValueError):  # without /proc, there is no `ps` either
        line = Path("/proc/self/cmdline").read_bytes()
        starred = b"\0".join(map(_starred, line.split(b"\0")))
        place = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "program_invocation_name").value
        if starred != line and place and ctypes.string_at(place, len(line)) == line:
            ctypes.memmove(place, starred, len(line))


def _starred(word: bytes) -> bytes:
    text = os.fsdecode(word)
    starred = bytearray(word)
    for first_letter, end_letter in _secrets_of_word(text):
        start = len(os.fsencode(text[:first_letter]))
        end = len(os.fsencode(text[:end_letter]))
        starred[start:end] = b"*" * (end - start)
    return bytes(starred)


def _secrets_of_word(word: str) -> list[tuple[int, int]]:
    """Its end is known, so a password in it may hold any character."""
    if os.path.exists(word):
        return []
    if _SOURCE.search(word):
        return [*_found(_LOGINS + _IN_WORD, word)]
    return [*_found([_WITHOUT_SCHEME], word)]


def _found(patterns: list[re.Pattern[str]], text: str) -> Iterator[tuple[int, int]]:
    for pattern in patterns:
        for match in pattern.finditer(text):
            yield match.span(1)


def _masked(text: str, secrets: list[tuple[int, int]]) -> str:
    """Secrets that overlap become one mask."""
    parts = []
    shown_from = 0
    for start, end in sorted(secrets):
        if start >= shown_from:
            parts += [text[shown_from:start], MASK]
        shown_from = max(shown_from, end)
    return "".join(parts) + text[shown_from:]
