"""What several verbs print."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from trt_infer_ros.models.tasks.base import ResultTable
from trt_infer_ros.models.tasks.boxes import detection_as_json, detections_as_table
from trt_infer_ros.results.detections import Detection
from trt_infer_ros.results.strict_json import strict_json
from trt_infer_ros.text import printable, printable_lines


def to_json(document: Any) -> str:
    """Indented JSON. An object that JSON lacks is written by its `as_dict`."""
    return strict_json(document, indent=2, default=lambda value: value.as_dict())


def print_json(document: Any) -> None:
    print(to_json(document))


def say(text: object) -> None:
    """Prints text or a table, without any escape code that the text may hold."""
    # Labels, topics and paths are other people's text, so none of it is read as markup.
    width = None if sys.stdout.isatty() else 160
    console = Console(markup=False, highlight=False, emoji=False, width=width)
    if isinstance(text, str):
        console.print(printable_lines(text), soft_wrap=True)
    else:
        console.print(text)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, text: int = 1) -> None:
    """The first `text` columns hold words, and the others numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, column in enumerate(columns):
        table.add_column(printable(column), justify="left" if index < text else "right")
    for row in rows:
        table.add_row(*map(_cell_text, row))
    say(table)


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.2f}"
    return printable_lines(cell)


def print_results(by_picture: Sequence[tuple[str, ResultTable]]) -> None:
    """One table of all the pictures' results."""
    columns = ["picture"]
    if by_picture:
        _, first_table = by_picture[0]
        columns += first_table.columns
    rows = []
    for picture, table in by_picture:
        label = picture
        for row in table.rows or [("nothing",)]:
            rows.append((label, *row))
            label = ""  # only its first row names the picture
    print_table(columns, rows, text=2)


def print_detections(by_picture: Iterable[tuple[str, Iterable[Detection]]]) -> None:
    tables = []
    for picture, detections in by_picture:
        tables.append((picture, detections_as_table(detections)))
    print_results(tables)


def print_stages(summary: Mapping[str, Mapping[str, float]]) -> None:
    """A table of each stage's percentiles."""
    columns = ("stage", "p50 ms", "p95 ms", "p99 ms", "max ms")
    rows = []
    for stage, figures in summary.items():
        rows.append((stage, *figures.values()))
    print_table(columns, rows)


def detections_as_json(detections: Iterable[Detection]) -> list[dict[str, Any]]:
    return list(map(detection_as_json, detections))
