"""The forms that label files take. Each reader raises ValueError, as those of documents do."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from trt_infer_ros.models.labels.maps import is_label_map, read_label_map
from trt_infer_ros.models.labels.tables import Table, is_heading, only_cell, read_table
from trt_infer_ros.settings.documents import load_json, load_yaml

MAX_CLASSES = 100_000
MAX_NAME_LENGTH = 500

_KEYS = ("names", "id2label", "categories", "class_names", "classes", "labels", "label2id")
_NUMBER = r"[0-9](?:\.[0-9]+)?[eE]\+[0-9]+|[0-9]+"  # an exponent may be rounded, and is refused
_DASH = r"\s*[-=]>\s*(?=\S)|\s+(?:--?|[|\u2013\u2014])\s+"  # '0 - person'; but '0-9' is a name
_INDEXED = re.compile(
    rf"""["'(\[]?({_NUMBER})(?:\.0)?["'\]]?(?:{_DASH}|\s*([:,;=\t])|[.)]?\s|$)(.*)"""
)
_NAME_FIRST = re.compile(r"(.+)([,;\t=]|: ) ?([0-9]+)")
# Without a clear separator, the number may as well be part of the name.
_NUMBER_LAST = re.compile(
    r"(.*?\S)(?:\s+(?:[-=]>|--?|[|:\u2013\u2014]))?[\s:]+[(\[]?([0-9]{1,18})[)\]]?"
)
_HEADING = re.compile(r"\W*(?:(?:class.?)?(?:id|index|name|label|class)\b\W*){2}", re.IGNORECASE)
_YAML_KEY = re.compile(rf"^(?:{'|'.join(_KEYS)}) *:", re.MULTILINE)
_FORMS = "Give a list of names, a map from index to name, or either one under 'names'."


class Labels(NamedTuple):
    """The class names that a file gives."""

    names: list[str]  # by index; empty where the file gives none
    # What decides an index: the line, the place in a list, the file itself, or a data set's id.
    numbering: Literal["line", "place", "stated", "category"]
    by_number: tuple[str, ...] = ()  # the other reading of `Box 1`, `Pallet 2`: with ids last


def parse_labels(text: str, suffix: str) -> Labels:
    """The names in a file's text. `suffix` is the file's, in lower case."""
    body = text.strip()
    if suffix == ".json":
        return from_document(load_json(text))
    if is_label_map(text):
        return Labels(_by_index(read_label_map(text)), "category")
    if suffix in (".yaml", ".yml") or _YAML_KEY.search(text):
        return from_document(load_yaml(text))
    if body[:1] + body[-1:] in ("[]", "{}"):
        try:
            document = load_json(text)
        except ValueError:
            document = load_yaml(text)  # which reads a Python literal too
        return from_document(document)
    _check_count(body.count("\n") + 1)
    rows = _without_comments(text)
    lines = {number: row.strip() for number, row in rows.items()}
    if any(lines.values()) and all(line[:2] in ("- ", "", "--") for line in lines.values()):
        return from_document(load_yaml(text))
    if any(len(line) > 20 * MAX_NAME_LENGTH for line in lines.values()):
        _name(max(lines.values(), key=len))  # refuses it, before any pattern takes long over it
    if table := read_table(rows):
        return _from_table(table)
    return _from_indexed_lines(lines) or _from_one_column(lines)


def _without_comments(text: str) -> dict[int, str]:
    """The lines by number. A bare # stays: it is a name to a model that reads characters."""
    lines = {}
    for number, line in enumerate(text.rstrip("\n ").split("\n"), start=1):
        if not re.match(r"#+\s|sep=.$", line.strip()):
            lines[number] = line
    return lines


def from_document(document: Any) -> Labels:
    """From parsed YAML or JSON, or a model's metadata."""
    if not isinstance(document, dict):
        return _from_collection(document)
    for key in _KEYS:
        if isinstance(document.get(key), list | dict):
            labels = _from_collection(document[key])
            stated = str(document.get("nc", "")).strip()
            if stated.isdecimal() and stated != str(len(labels.names)):
                raise ValueError(
                    f"has {len(labels.names)} names, and says nc: {stated}.\nCorrect one of them."
                )
            return labels
    return _from_collection(document)


def _from_collection(entries: Any) -> Labels:
    if not isinstance(entries, list | dict) or not entries:
        raise ValueError(f"holds no class names.\n{_FORMS}")
    _check_count(len(entries))
    if isinstance(entries, list):
        if all(isinstance(each, dict) and {"id", "name"} <= each.keys() for each in entries):
            return Labels(_by_index((each["id"], each["name"]) for each in entries), "category")
        return Labels([_name(each) for each in entries], "place")
    if all(map(_is_index, entries.values())) and not all(map(_is_index, entries)):
        return Labels(_by_index((index, name) for name, index in entries.items()), "stated")
    if any(map(_is_index, entries)):
        return Labels(_by_index(entries.items()), "stated")
    raise ValueError(f"holds no class names.\n{_FORMS}")


def _from_table(table: Table) -> Labels:
    names = table.names
    if table.indices is None:
        return _from_lines(names)
    pairs = zip(table.indices, (_unquoted(name, "'") for name in names), strict=True)
    return Labels(_by_index(pairs), "category" if table.of_categories else "stated")


def _from_one_column(lines: dict[int, str]) -> Labels:
    cells = {number: only_cell(line) for number, line in lines.items()}
    # A lone comma is a name, unless the file has empty cells elsewhere too.
    if any(line[-1:] in (",", ";") and line.strip(",;") for line in lines.values()):
        for number, line in lines.items():
            if not line.strip(",;"):
                cells[number] = ""
    return _from_numbers_last(cells) or _from_lines(list(cells.values()))


def _from_lines(lines: list[str]) -> Labels:
    if not any(lines):
        raise ValueError("holds no class names.\nWrite one to a line.")
    while not lines[-1]:
        lines.pop()
    if all(_unquoted(line) != line for line in lines if line):
        lines = [_unquoted(line) for line in lines]
    return Labels([_name(line) for line in lines], "line")


def _from_numbers_last(lines: dict[int, str]) -> Labels | None:
    """As in `dog 2`. None for names that end in a number, as `gate 1` and `Boeing 737` do."""
    filled = _filled(lines)
    names = []
    numbers = []
    unnumbered = []  # the numbers of such lines
    for line_number, line in filled:
        if match := _NUMBER_LAST.fullmatch(line):
            names.append(match[1])
            numbers.append(int(match[2]))
        else:
            unnumbered.append(line_number)
    if len(names) <= len(unnumbered) or (len(set(names)) == 1 and len(names) > 1):
        return None
    is_on_all = not unnumbered and len(numbers) > 1 and max(numbers) < MAX_CLASSES
    is_from_one = min(numbers) == 1 and max(numbers) <= 2 * len(numbers)
    is_shuffled = numbers != sorted(numbers) and len(set(numbers)) == len(numbers)
    if not (min(numbers) == 0 or (is_on_all and (is_from_one or is_shuffled))):
        return None
    repeats = 4 * len(set(names)) <= 3 * len(names)
    if repeats and sorted(numbers) != list(range(len(filled))):
        return None
    if repeats or unnumbered:
        number = unnumbered[0] if unnumbered else filled[0][0]
        raise ValueError(
            "has numbers that may be indices or parts of the names; "
            f"see line {number}: {lines[number][:60]!r}.\n"
            "Write each line as 'INDEX,NAME', or save the names as a YAML list."
        )
    by_number = _by_index(zip(numbers, map(_unquoted, names), strict=True))
    if numbers == list(range(1, sum(map(bool, lines.values())) + 1)):  # and there is no heading
        return _from_lines(list(lines.values()))._replace(by_number=tuple(by_number))
    return Labels(by_number, "stated")


def _filled(lines: dict[int, str]) -> list[tuple[int, str]]:
    """Without the empty ones, and without a heading."""
    filled = [(number, line) for number, line in lines.items() if line.strip(",;")]
    if not filled:
        return []
    first = filled[0][1][:60]
    words = re.findall(r"\w+", first)
    if _HEADING.fullmatch(first) or (len(words) == 2 and all(map(is_heading, words))):
        return filled[1:]
    return filled


def _from_indexed_lines(lines: dict[int, str]) -> Labels | None:
    """None for plain names, which may start with a number too, as `30 km/h` does."""
    filled = _filled(lines)
    return _from_name_then_index(filled) or _from_index_then_name(filled)


def _from_name_then_index(filled: list[tuple[int, str]]) -> Labels | None:
    """As in `dog,2`."""
    ends = {number: _NAME_FIRST.fullmatch(line.rstrip(",;")) for number, line in filled}
    found = [match for match in ends.values() if match]
    if 2 * len(found) <= len(filled) or all(_INDEXED.match(match[0]) for match in found):
        return None
    if len(found) == len(filled):
        return _from_rows([(match[3], match[2], match[1]) for match in found])
    if any(match[3] in ("0", "1") for match in found):
        raise _no_index(next(number for number, match in ends.items() if not match))
    return None


def _from_index_then_name(filled: list[tuple[int, str]]) -> Labels | None:
    """As in `2: dog`."""
    matches = {number: _INDEXED.match(line) for number, line in filled}
    named = [match for match in matches.values() if match and (match[2] or match[3])]
    has_first_index = any(match[1].lstrip("0") in ("", "1") for match in named)
    have_separators = all(match[2] for match in named)
    if 2 * len(named) <= len(matches) or not (has_first_index or have_separators):
        return None
    rows = []
    for number, match in matches.items():
        if not match:
            raise _no_index(number)
        rows.append((match[1], match[2] or "", match[3]))
    return _from_rows(rows)


def _no_index(line: int) -> ValueError:
    return ValueError(
        f"has an index on most lines, but none on line {line}.\n"
        "Add it, or remove the line; if the numbers are part of the names, use a YAML list."
    )


def _from_rows(rows: list[tuple[str, str, str]]) -> Labels:
    """Each is an index, a separator and the rest of its line."""
    pairs = []
    has_more_columns = True
    for index, separator, rest in rows:
        name = _without_end(rest.strip().rstrip(separator))
        outside_quotes = re.sub(r'"[^"]*"', "", name)
        if not separator or separator not in outside_quotes:
            has_more_columns = False
        pairs.append((index, _unquoted(name)))
    if has_more_columns:
        raise ValueError("has more than two columns.\nKeep only the index and the name.")
    return Labels(_by_index(pairs), "stated")


def _without_end(name: str) -> str:
    return name.rstrip(",;") or name


def _by_index(pairs: Iterable[tuple[Any, Any]]) -> list[str]:
    names: dict[int, str] = {}
    for key, value in pairs:
        if not _is_index(key) or int(key) >= MAX_CLASSES:
            raise ValueError(
                f"has {str(key)[:60]!r} for an index.\n"
                f"Use whole numbers from 0 to {MAX_CLASSES - 1}."
            )
        index = int(key)
        name = _name(value)
        if names.setdefault(index, name) != name:
            raise ValueError(
                f"gives the index {index} to both {names[index]!r} and {name!r}.\n"
                "Give each its own; or, if the numbers are part of the names, use a YAML list."
            )
    if not any(names.values()):
        raise ValueError(f"holds no class names.\n{_FORMS}")
    return [names.get(index, "") for index in range(max(names) + 1)]


def _is_index(value: Any) -> bool:
    return isinstance(value, str | int) and bool(re.fullmatch(r"[0-9]{1,18}", str(value).strip()))


def _unquoted(text: str, quotes: str = "\"'") -> str:
    quoted = re.fullmatch(rf"([{quotes}])(.+)\1,?", text)
    if not quoted:
        return text
    quote = quoted[1]
    return quoted[2].replace(quote * 2, quote)


def _name(value: Any) -> str:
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


def _check_count(count: int) -> None:
    if count > MAX_CLASSES:
        raise ValueError(f"has {count} entries.\nGive at most {MAX_CLASSES} class names.")
