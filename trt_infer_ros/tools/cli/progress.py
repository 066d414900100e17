"""Shows how far a recording has been processed."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from trt_infer_ros.text import printable

log = logging.getLogger(__name__)

PLAIN_PROGRESS_S = 10  # between lines, where there is no terminal


@contextmanager
def show_progress(source: Path) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal, and otherwise a line now and then. Call it with `done` and `total`."""
    name = printable(source.name)
    if not sys.stderr.isatty():
        yield _ProgressLines(name).update
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(name.replace("[", "("), total=None)  # a bracket would begin markup
        yield lambda done, total: bar.update(task, completed=done, total=max(done, total))


class _ProgressLines:
    """Logs the frames that are done and the time that is left. The first frame starts the clock."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._started_s: float | None = None
        self._logged_s = 0.0

    def update(self, done: int, total: int) -> None:
        now = time.monotonic()
        if self._started_s is None:
            self._started_s = now
            self._logged_s = now
        if now - self._logged_s > PLAIN_PROGRESS_S:
            elapsed_s = now - self._started_s
            frames_left = max(total - done, 0)
            left = timedelta(seconds=round(elapsed_s * frames_left / done))
            log.info("%s: %d of %d frames, %s left", self._name, done, total, left)
            self._logged_s = now
