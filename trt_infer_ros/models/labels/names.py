"""What the names and indices of every label file must be. Each check raises ValueError."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

MAX_CLASSES = 100_000
MAX_NAME_LENGTH = 500
FORMS = "Give a list of names, a map from index to name, or either one under 'names'."


class Labels(NamedTuple):
    """The class names that a file gives."""

    names: list[str]  # by index; empty where the file gives none
    # What decides an index: the line, the place in a list, the file itself, or a data set's id.
    numbering: Literal["line", "place", "stated", "category"]
    by_number: tuple[str, ...] = ()  # the other reading of `Box 1`, `Pallet 2`: with ids last


def by_index(pairs: Iterable[tuple[Any, Any]]) -> list[str]:
    """The names in order, from pairs of an index and a name. A gap is an empty name."""
    names: dict[int, str] = {}
    for key, value in pairs:
        if not is_index(key) or int(key) >= MAX_CLASSES:
            raise ValueError(
                f"has {str(key)[:60]!r} for an index.\n"
                f"Use whole numbers from 0 to {MAX_CLASSES - 1}."
            )
        index = int(key)
        name = checked_name(value)
        if names.setdefault(index, name) != name:
            raise ValueError(
                f"gives the index {index} to both {names[index]!r} and {name!r}.\n"
                "Give each its own; or, if the numbers are part of the names, use a YAML list."
            )
    if not any(names.values()):
        raise ValueError(f"holds no class names.\n{FORMS}")
    return [names.get(index, "") for index in range(max(names) + 1)]


def is_index(value: Any) -> bool:
    return isinstance(value, str | int) and bool(re.fullmatch(r"[0-9]{1,18}", str(value).strip()))


def unquoted(text: str, quotes: str = "\"'") -> str:
    """Without the quotes around it, and a comma after them."""
    quoted = re.fullmatch(rf"([{quotes}])(.+)\1,?", text)
    if not quoted:
        return text
    quote = quoted[1]
    return quoted[2].replace(quote * 2, quote)


def checked_name(value: Any) -> str:
    """A name as text. Raises ValueError for what cannot be one."""
    if isinstance(value, bool) or not isinstance(value, str | int | float | None):
        raise ValueError(
            f"has {str(value)[:60]} where a name belongs.\nPut a name with punctuation in quotes."
        )
    name = "" if value is None else str(value).strip()
    # Names go into messages and onto terminals.
    if len(name) > MAX_NAME_LENGTH or re.search("[\0-\x08\n-\x1f\x7f-\x9f\ud800-\udfff]", name):
        raise ValueError(
            f"has {name[:60]!r} for a name.\n"
            f"Use at most {MAX_NAME_LENGTH} characters, and no control characters."
        )
    # `classes` would never match an accent apart from its letter, or a no-break space.
    return unicodedata.normalize("NFC", name).replace("\u00a0", " ")


def check_count(count: int) -> None:
    if count > MAX_CLASSES:
        raise ValueError(f"has {count} entries.\nGive at most {MAX_CLASSES} class names.")
