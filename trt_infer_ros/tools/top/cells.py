"""The pieces of a line: columns, figures, bars and histories."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from trt_infer_ros.text import printable


class Glyphs(NamedTuple):
    """The characters to draw with."""

    bar: str
    track: str
    heights: str
    cut: str
    degrees: str


UNICODE = Glyphs("━", "─", "▁▂▃▄▅▆▇", "…", "°C")
ASCII = Glyphs("#", ".", "_.-=+*#", "~", "C")


def plain(text: str, style: str = "") -> Text:
    """Text from the network, which is neither markup nor an escape code."""
    return Text(printable(text), style)


def column(text: str, width: int, glyphs: Glyphs, style: str = "") -> Text:
    """Exactly that wide. A long name loses its middle, since cameras differ at either end."""
    text = printable(text)
    if cell_len(text) > width:
        kept = max(width - 1, 0)
        tail = text[len(text) - kept // 2 :]
        text = text[: kept - kept // 2] + glyphs.cut + tail
    cell = Text(text, style)
    cell.truncate(width, overflow="crop", pad=True)
    return cell


def figure(value: float | None, unit: str = "") -> str:
    """About three digits, or a dash for what is not known."""
    if value is None:
        return "-"
    if unit or value >= 99.95:
        return f"{value:.0f}{unit}"
    if value >= 9.995:
        return f"{value:.1f}"
    return f"{value:.2f}"


def bar(share: float, width: int, glyphs: Glyphs, style: str) -> Text:
    filled = round(min(max(share, 0), 1) * width)
    return Text.assemble((glyphs.bar * filled, style), (glyphs.track * (width - filled), "dim"))


def history(values: Sequence[float | None], top: float, width: int, glyphs: Glyphs) -> str:
    """The newest is on the right. A second without a frame is blank."""
    marks = ""
    for value in values:
        if value is None:
            marks += " "
            continue
        share = min(max(value / max(top, 1e-6), 1e-6), 1)
        marks += glyphs.heights[math.ceil(share * len(glyphs.heights)) - 1]
    return marks.rjust(width)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min"
