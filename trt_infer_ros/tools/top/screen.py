"""Fits the sections into a terminal: with less detail at first, and then by scrolling."""

import os

from rich.text import Text

from trt_infer_ros.text import counted
from trt_infer_ros.tools.top.cells import Glyphs, plain
from trt_infer_ros.tools.top.nodes import Nodes
from trt_infer_ros.tools.top.sections import Detail, Sections

DETAILS = (
    Detail(stages=20, slow_frames=10, explained=10, note_lines=4),
    Detail(stages=8, slow_frames=5, explained=2, note_lines=2),
    Detail(stages=6, slow_frames=4, explained=1, note_lines=2),
    Detail(stages=4, slow_frames=3, explained=1, note_lines=2),
    Detail(stages=3, slow_frames=3, explained=1, note_lines=1),
    Detail(stages=2, slow_frames=2, explained=1, note_lines=1),
    Detail(stages=1, slow_frames=2, explained=0, note_lines=1),
    Detail(stages=1, slow_frames=2, explained=0, note_lines=0),
)
_FEWEST_SCROLLED_LINES = 6


class Screen:
    """Draws the nodes as they are now. `scrolled` counts the lines that are hidden above."""

    def __init__(self, nodes: Nodes, glyphs: Glyphs) -> None:
        self._nodes = nodes
        self._glyphs = glyphs
        self.scrolled = 0

    def whole(self, width: int, now: float) -> list[Text]:
        """Everything, for a pipe or a file."""
        upper, lower = self._lines(width, DETAILS[0], now)
        lines = [self._title(), *upper, *lower]
        for line in lines:
            line.rstrip()
        return lines

    def fitted(self, width: int, height: int, now: float) -> list[Text]:
        """No more lines and columns than that."""
        room = height - 1
        for detail in DETAILS:
            upper, lower = self._lines(width, detail, now)
            if len(upper) + len(lower) <= room:
                break
        if room - len(lower) < _FEWEST_SCROLLED_LINES:
            upper += lower
            lower = []
        room = max(room - len(lower), 0)
        hidden = max(len(upper) - room, 0)
        self.scrolled = min(max(self.scrolled, 0), hidden)
        keys = "q quits"
        if hidden:
            keys = f"{counted(hidden, 'more line')}: arrows scroll, {keys}"
        title = self._title()
        title.append(f"  {keys}".rjust(width - title.cell_len), "dim")
        visible = upper[self.scrolled : self.scrolled + room]
        if visible and hidden:
            visible[0] = upper[0]  # the heading stays
        lines = [title, *visible, *lower]
        for line in lines:
            line.truncate(width, overflow="crop")
        return lines

    def _title(self) -> Text:
        count = len(self._nodes.watched) + len(self._nodes.unheard)
        domain = os.environ.get("ROS_DOMAIN_ID") or "0"
        title = plain(f"trt-infer top: {counted(count, 'node')} in domain {domain}")
        title.stylize("bold", 0, len("trt-infer top"))
        return title

    def _lines(self, width: int, detail: Detail, now: float) -> tuple[list[Text], list[Text]]:
        """The nodes, and what stays in view below them."""
        watched = self._nodes.watched
        unheard = self._nodes.unheard
        if not watched and not unheard:
            fix = "Start one, or use its ROS_DOMAIN_ID and RMW_IMPLEMENTATION."
            return [Text("No node was found."), Text(fix)], []
        sections = Sections(width, self._glyphs, detail, now)
        upper = [sections.camera_heading()]
        for node in watched:
            upper += sections.node(node)
        for name, why in unheard:
            upper.append(Text.assemble(plain(name, "bold"), plain(f"  {why}", "yellow")))
        return upper, sections.devices(watched) + sections.slow_frames(watched)
