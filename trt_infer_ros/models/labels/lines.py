"""Label files with one class to a line, with or without its index."""

import re

from trt_infer_ros.models.labels.names import (
    MAX_CLASSES,
    Labels,
    by_index,
    checked_name,
    unquoted,
)
from trt_infer_ros.models.labels.tables import is_heading, only_cell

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


def from_one_column(lines: dict[int, str]) -> Labels:
    """Names without a separate index, or with a number at the end of each."""
    cells = {number: only_cell(line) for number, line in lines.items()}
    # A lone comma is a name, unless the file has empty cells elsewhere too.
    if any(line[-1:] in (",", ";") and line.strip(",;") for line in lines.values()):
        for number, line in lines.items():
            if not line.strip(",;"):
                cells[number] = ""
    return _from_numbers_last(cells) or from_plain_lines(list(cells.values()))


def from_plain_lines(lines: list[str]) -> Labels:
    """One name to a line, whose place is its index."""
    if not any(lines):
        raise ValueError("holds no class names.\nWrite one to a line.")
    while not lines[-1]:
        lines.pop()
    if all(unquoted(line) != line for line in lines if line):
        lines = [unquoted(line) for line in lines]
    return Labels([checked_name(line) for line in lines], "line")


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
    by_number = by_index(zip(numbers, map(unquoted, names), strict=True))
    if numbers == list(range(1, sum(map(bool, lines.values())) + 1)):  # and there is no heading
        return from_plain_lines(list(lines.values()))._replace(by_number=tuple(by_number))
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


def from_indexed_lines(lines: dict[int, str]) -> Labels | None:
    """None for plain names, which may start with a number too, as `30 km/h` does."""
    filled = _filled(lines)
    return _from_name_then_index(filled) or _from_index_then_name(filled)


def _from_name_then_index(filled: list[tuple[int, str]]) -> Labels | None:
    """As in `dog,2`."""
    found = []
    unmatched = []  # the numbers of such lines
    for number, line in filled:
        if match := _NAME_FIRST.fullmatch(line.rstrip(",;")):
            found.append(match)
        else:
            unmatched.append(number)
    if len(found) <= len(unmatched) or all(_INDEXED.match(each[0]) for each in found):
        return None
    rows = [(each[3], each[2], each[1]) for each in found]
    if not unmatched:
        return _from_rows(rows)
    if any(index in ("0", "1") for index, _, _ in rows):
        raise _no_index(unmatched[0])
    return None


def _from_index_then_name(filled: list[tuple[int, str]]) -> Labels | None:
    """As in `2: dog`."""
    rows = []
    unmatched = []  # the numbers of such lines
    for number, line in filled:
        if match := _INDEXED.match(line):
            rows.append((match[1], match[2] or "", match[3]))
        else:
            unmatched.append(number)
    named = 0
    has_first_index = False
    have_separators = True
    for index, separator, rest in rows:
        if separator or rest:
            named += 1
            has_first_index |= index.lstrip("0") in ("", "1")
            have_separators &= bool(separator)
    if 2 * named <= len(filled) or not (has_first_index or have_separators):
        return None
    if unmatched:
        raise _no_index(unmatched[0])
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
        pairs.append((index, unquoted(name)))
    if has_more_columns:
        raise ValueError("has more than two columns.\nKeep only the index and the name.")
    return Labels(by_index(pairs), "stated")


def _without_end(name: str) -> str:
    return name.rstrip(",;") or name
