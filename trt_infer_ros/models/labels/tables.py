"""Label files that are tables, as spreadsheets and pandas write them."""

import csv
import re
from typing import NamedTuple

_DELIMITERS = "\t;,|"
_MAX_TITLE_LINES = 5
_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE]\+[0-9]+)?")
_INDEXED_OTHERWISE = re.compile(r"^'?[0-9]+'?(?:[:=,;]|[.)]?\s)|[,;=\s][0-9]+$")
_OF_A_CLASS = r"(?:class|category|cat|label|object|obj)"
# Headings are compared in lower case, without spaces or punctuation.
_ID = re.compile(rf"{_OF_A_CLASS}?(?:id|idx|index|no|nr|num|number)s?|#")
_ANY_ID = re.compile(r".*(?:id|idx|index)")
_ROW_NUMBER = re.compile(r"|unnamed0")  # the column that pandas adds
_NAMES = (  # the likeliest first
    re.compile(r"displayname"),
    re.compile(rf"{_OF_A_CLASS}?names?"),
    re.compile(rf"{_OF_A_CLASS}?(?:label|class|category|object)(?:s|es)?|categories"),
)
_NO_NAME = re.compile(r"colou?r|rgb|^hex|^count$|^super")
_HEAD_THEM = "Add a first line that heads the columns, such as 'id,name,color'."

_Rows = dict[int, list[str]]  # by line number


class Table(NamedTuple):
    """The column of names, and that of their indices if the table has one."""

    names: list[str]
    indices: list[str] | None = None
    of_categories: bool = False  # whether the indices are headed as a data set's category ids


def read_table(lines: dict[int, str]) -> Table | None:
    """None if the lines are no table. Raises ValueError if it is unclear what the columns are."""
    tables = {}
    for delimiter in _DELIMITERS:
        tables[delimiter] = _rows(lines, delimiter)
    for delimiter, rows in tables.items():
        if table := _with_heading(rows, delimiter):
            return table
    for delimiter, rows in tables.items():
        if table := _without_heading(rows, delimiter, lines):
            return table
    return None


def is_heading(text: str) -> bool:
    """Whether `text` is what a column of names or of indices may be headed."""
    return any(pattern.fullmatch(_key(text)) for pattern in (_ID, *_NAMES))


def only_cell(line: str) -> str:
    """A line of a table that has one column: without its quotes, and the empty cells after it."""
    cell = line.rstrip(",; \t") or line
    if re.fullmatch(r'"(?:[^"]|"")*"', cell):
        return _cells(cell, ",")[0]
    return cell


def _cells(line: str, delimiter: str) -> list[str]:
    tight = re.sub(rf'" +(?=[{delimiter}]\s*(?:["0-9]|$)|$)', '"', line)  # as in columns lined up
    try:
        reader = csv.reader([tight], delimiter=delimiter, skipinitialspace=True, strict=True)
        cells = next(reader)
    except csv.Error:  # a quote that does not enclose its cell is part of the name
        cells = line.split(delimiter)
    return [cell.strip() for cell in cells]


def _rows(lines: dict[int, str], delimiter: str) -> _Rows:
    if not any(delimiter in line for line in lines.values()):
        return {}
    return {number: _cells(line, delimiter) for number, line in lines.items()}


def _key(heading: str) -> str:
    return re.sub(r"[^\w#]|_", "", heading.lower())


def _filled(rows: _Rows) -> _Rows:
    """Without the empty rows."""
    return {number: row for number, row in rows.items() if any(row)}


def _column(rows: _Rows, place: int) -> list[str]:
    """Each row's cell at that place; an empty one where the row is too short."""
    cells = []
    for row in rows.values():
        cells.append(row[place] if place < len(row) else "")
    return cells


def _columns(rows: _Rows) -> dict[int, list[str]]:
    """Those that are not empty, by place."""
    places: set[int] = set()
    for row in rows.values():
        for place, cell in enumerate(row):
            if cell:
                places.add(place)
    if len(places) * len(rows) > 1 << 22:
        raise ValueError("has too many columns.\nKeep only the index and the name.")
    columns = {}
    for place in sorted(places):
        columns[place] = _column(rows, place)
    return columns


def _is_numbers(cells: list[str]) -> bool:
    """Mostly is enough: the others are then refused, and not taken for names."""
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    return 2 * numbers > sum(map(bool, cells))


def _with_heading(rows: _Rows, delimiter: str) -> Table | None:
    filled = _filled(rows)
    for start in list(filled)[: _MAX_TITLE_LINES + 1]:
        heading = filled.pop(start)
        is_pandas = heading == ["", "0"]  # a column that was given no name
        if any(map(_NUMBER.fullmatch, heading)) and not is_pandas:
            return None
        if len(heading) > 1 and (is_pandas or any(map(is_heading, heading))):
            return _under_heading(heading, filled, delimiter)
        if sum(map(bool, heading)) > 1:  # more than a title
            return None
    return None


def _under_heading(heading: list[str], rows: _Rows, delimiter: str) -> Table | None:
    columns = _columns(rows)
    if not rows and sum(map(is_heading, heading)) > 1:
        raise ValueError("holds no class names, only a heading.\nAdd a row for each class.")
    keys = {}
    for place in columns:
        if place < len(heading):
            keys[place] = _key(heading[place])
    split_rows = sum(len(row) > 1 for row in rows.values())
    if len(keys) < 2 or 2 * split_rows <= len(rows):
        return None
    numbers = [place for place in keys if _is_numbers(columns[place])]
    ids = _index_columns(keys, columns, numbers)
    others = [place for place in keys if place not in ids]
    names = _name_columns(keys, others)
    if ids and not names:  # as in 'id,species'
        for place in others:
            if not _NO_NAME.search(keys[place]):
                names.append(place)
        if not names or any(map(_is_headed_name, heading)):
            raise ValueError("has no column of names.\nFill one in, and head it 'name'.")
    if not names or (not ids and len(keys) == 2 and names == numbers):
        return None
    _refuse_rivals(heading, columns, ids, "index")
    _refuse_rivals(heading, columns, names, "name")
    for number, row in rows.items():
        if any(row[len(heading) :]):
            if len(heading) == 2 and ids:
                return None  # as in '0,tv, monitor', which needs no quotes to be clear
            raise ValueError(
                f"has more cells on line {number} than its heading has.\n"
                f"Put a name that holds {delimiter!r} in double quotes."
            )
    indices = _indices(rows, columns[ids[0]]) if ids else None
    if ids and not _ROW_NUMBER.fullmatch(keys[ids[0]]):
        return Table(columns[names[0]], indices, "cat" in keys[ids[0]])
    for place in numbers:
        if place != names[0] and _may_be_indices(columns[place], indices):
            raise ValueError(
                f"has a column {heading[place][:60]!r} that may hold the indices.\n"
                "Head it 'id' if it does, and remove it if not."
            )
    return Table(columns[names[0]], indices)


def _headed(pattern: re.Pattern[str], keys: dict[int, str], places: list[int]) -> list[int]:
    """Those of `places` whose heading matches."""
    return [place for place in places if pattern.fullmatch(keys[place])]


def _index_columns(
    keys: dict[int, str], columns: dict[int, list[str]], numbers: list[int]
) -> list[int]:
    """The places, among the columns of `numbers`, that are headed as indices."""
    ids = _headed(_ID, keys, numbers)
    if not ids and len(numbers) < len(keys):  # as in 'class,name'
        ids = _headed(_NAMES[-1], keys, numbers)
    for place in numbers:  # such as 'train_id' beside 'id'; but 'parent_id' repeats itself
        cells = columns[place]
        if _ANY_ID.fullmatch(keys[place]) and len(set(cells)) == len(cells):
            ids.append(place)
    if not ids and numbers and _ROW_NUMBER.fullmatch(keys[numbers[0]]):
        ids.append(numbers[0])
    return ids


def _name_columns(keys: dict[int, str], places: list[int]) -> list[int]:
    """Those of `places` that have the likeliest heading for names."""
    for pattern in _NAMES:
        names = _headed(pattern, keys, places)
        if names:
            return names
    return []


def _is_headed_name(heading: str) -> bool:
    return any(pattern.fullmatch(_key(heading)) for pattern in _NAMES[:2])


def _refuse_rivals(
    heading: list[str], columns: dict[int, list[str]], places: list[int], what: str
) -> None:
    """Several columns may be headed as the index, or as the name, only if they agree."""
    for place in places[1:]:
        if columns[place] != columns[places[0]]:
            raise ValueError(
                f"has the columns {heading[places[0]][:60]!r} and {heading[place][:60]!r}, "
                f"and either may be the {what}.\n"
                "Keep only the model's index and the name, headed 'id' and 'name'."
            )


def _may_be_indices(cells: list[str], row_numbers: list[str] | None) -> bool:
    """Whether these numbers could give another order than the rows' own do."""
    cells = _as_integers(cells)
    in_order = row_numbers or [str(index) for index in range(len(cells))]
    return cells != in_order and len(set(cells)) == len(cells) and bool({"0", "1"} & set(cells))


def _without_heading(rows: _Rows, delimiter: str, lines: dict[int, str]) -> Table | None:
    filled = _filled(rows)
    top = next(iter(filled), 0)
    if len(filled.get(top, ())) == 2 and all(map(is_heading, filled[top])):
        del filled[top]  # a heading that does not fit its columns
    widths = set(map(len, filled.values()))
    if len(widths) != 1 or widths == {1}:
        return None  # the delimiter is part of some names
    columns = _columns(filled)
    numbers = [place for place, cells in columns.items() if _is_numbers(cells)]
    first = next(iter(filled))
    line = lines[first].strip()
    if len(columns) == 1:
        (place,) = columns
        if place == 0:
            return None
        if numbers:
            raise ValueError("holds no class names, only numbers.\nWrite a name beside each.")
        return Table(_column(rows, place))
    if numbers and len(columns) == 2:
        # Where both are numbers, the index is the first.
        index = numbers[0]
        for place in numbers:
            if all(map(_NUMBER.fullmatch, columns[place])):
                index = place
                break
        indices = _indices(filled, columns.pop(index))
        return Table(columns.popitem()[1], indices)
    if numbers and len(filled) > 1:
        raise ValueError(f"has more than two columns, as on line {first}.\n{_HEAD_THEM}")
    is_prose = delimiter in ",;" and all(f"{delimiter} " in lines[number] for number in filled)
    if len(filled) == 1 or is_prose or _INDEXED_OTHERWISE.search(line):
        return None  # 'tench, Tinca tinca' is one name, and so is the rest of '0: tv,monitor'
    raise ValueError(
        f"has {len(columns)} columns and no index, as on line {first}: {line[:60]!r}.\n"
        f"{_HEAD_THEM} If each line is one name, put it in double quotes."
    )


def _as_integers(cells: list[str]) -> list[str]:
    """pandas writes the numbers of a column with gaps as 1.0, 2.0 and so on."""
    return [cell.removesuffix(".0") for cell in cells]


def _indices(rows: _Rows, cells: list[str]) -> list[str]:
    for number, cell in zip(rows, cells, strict=True):
        if not _NUMBER.fullmatch(cell):
            raise ValueError(
                f"has an index on most lines, but none on line {number}.\n"
                "Add it, or remove the line. A heading must read 'id' and 'name'."
            )
    return _as_integers(cells)
