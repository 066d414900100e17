"""A thread for slow side work, where only the newest item of each camera matters."""

import logging
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

log = logging.getLogger(__name__)

Item = TypeVar("Item")


class LatestOnlyWorker(Generic[Item]):
    """Calls `handle` on its own thread, and `release` once for each item, handled or not."""

    def __init__(
        self, name: str, handle: Callable[[Item], None], release: Callable[[Item], None]
    ) -> None:
        self._handle = handle
        self._release = release
        self._items: dict[int, Item] = {}  # the longest-waiting camera first
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def put(self, camera: int, item: Item) -> None:
        with self._changed:
            if camera in self._items:
                self._release(self._items[camera])
            self._items[camera] = item
            self._changed.notify()

    def close(self) -> None:
        """Finishes the item in hand, and drops those not begun."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()
        while self._items:
            self._release(self._items.popitem()[1])

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._items or self._closed)
                if self._closed:
                    return
                item = self._items.pop(next(iter(self._items)))
            try:
                self._handle(item)
            except Exception:
                log.exception("%s failed on a frame", self._thread.name)
            self._release(item)
            del item
