"""Reads `camera_source` as a list, although a pipeline or a password may hold commas."""

import json
import os
import re
from contextlib import suppress

_OWN_START = re.compile(r"\s*['\"]?(\w+://|gst:|env:)")
_REST_OF_LOGIN = re.compile(r"((?!://).)*@")
_REST_OF_PIPELINE = re.compile(r"[^,]*[=!]|[^{]*}")


def split_sources(text: str) -> list[str]:
    """From one source, `a,b`, `[a, b]`, or a JSON list, whose items are taken as they are."""
    if os.path.exists(text):
        return [text]
    with suppress(ValueError, RecursionError):
        items = json.loads(text)
        if isinstance(items, list):
            return [str(item) for item in items]
    inner = text.strip()
    if inner.startswith("[") and inner.endswith("]"):
        inner = inner[1:-1]
    pieces = inner.split(",")
    sources = pieces[:1]
    for index, piece in enumerate(pieces[1:], start=1):
        if _goes_on(sources[-1], ",".join(pieces[index:])):
            sources[-1] += f",{piece}"
        else:
            sources.append(piece)
    return [_unquoted(source.strip()) for source in sources]


def _goes_on(source: str, rest: str) -> bool:
    """Whether the comma between the two is a part of `source`."""
    if _OWN_START.match(rest):
        return False
    source = source.lstrip(" '\"")
    if source.startswith("gst:"):
        return bool(_REST_OF_PIPELINE.match(rest))
    if not re.match("rtsps?://", source):
        return False
    is_in_query = "?" in source and not rest.startswith((" ", "/"))
    return is_in_query or bool(_REST_OF_LOGIN.match(rest))


def _unquoted(source: str) -> str:
    if len(source) > 1 and source[0] == source[-1] and source[0] in "'\"":
        return source[1:-1]
    return source
