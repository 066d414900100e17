"""When this process has loaded a model, and when it has collected garbage."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

SPANS_REMEMBERED = 64
SHORTEST_COLLECTION_S = 0.0002  # a shorter one is not remembered


class Activity:
    """The latest spans of one kind of work, by `perf_counter`. Any thread may call it."""

    def __init__(self) -> None:
        self._ended = deque[tuple[float, float]](maxlen=SPANS_REMEMBERED)
        self._begun: dict[object, float] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        key = object()
        self._begun[key] = perf_counter()
        try:
            yield
        finally:
            self._ended.append((self._begun[key], perf_counter()))
            del self._begun[key]

    def ms_between(self, start: float, end: float) -> float:
        """For how much of that time it went on."""
        spans = [(began, end) for began in self._begun.copy().values()]
        spans += self._ended.copy()
        seconds = 0.0
        counted_until = start
        for began, ended in sorted(spans):
            until = min(ended, end)
            seconds += max(until - max(began, counted_until), 0.0)
            counted_until = max(counted_until, until)
        return seconds * 1e3


class Collections(Activity):
    """The runs of Python's collector, while `on_collection` is in `gc.callbacks`."""

    def on_collection(self, phase: str, _: object) -> None:
        now = perf_counter()
        if phase == "start":
            self._begun[self] = now
            return
        began = self._begun.get(self, now)
        if now - began > SHORTEST_COLLECTION_S:
            self._ended.append((began, now))
        self._begun.pop(self, None)


LOADING = Activity()  # of any model in this process, since they all share Python's lock
