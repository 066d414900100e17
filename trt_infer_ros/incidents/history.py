"""The last seconds, in bounded memory."""

from collections import deque

from trt_infer_ros.incidents.contents import Item

MOST_BYTES = 384 << 20


class History:
    """Items in the order in which they came. The recorder's lock guards it."""

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self.size = 0
        self._most_bytes = most_bytes
        self._items = deque[Item]()
        self._sizes: dict[int, int] = {}  # as they were counted, by the items' identities

    @property
    def is_full(self) -> bool:
        return self.size > self._most_bytes

    def add(self, item: Item) -> None:
        self._items.append(item)
        self._sizes[id(item)] = 0
        self.recount(item)

    def recount(self, item: Item) -> None:
        """Call it when an item has grown or shrunk."""
        if id(item) in self._sizes:
            size = item.size
            self.size += size - self._sizes[id(item)]
            self._sizes[id(item)] = size

    def forget(self, before_ns: int) -> None:
        """Forgets what is older than that, and then the oldest of what does not fit."""
        while self._items and (self.is_full or self._items[0].time_ns < before_ns):
            self._forget_oldest()

    def make_room(self, before_ns: int) -> None:
        """Forgets the oldest of what does not fit, but only if it is older than that."""
        while self.is_full and self._items[0].time_ns < before_ns:
            self._forget_oldest()

    def _forget_oldest(self) -> None:
        self.size -= self._sizes.pop(id(self._items.popleft()))

    def __contains__(self, item: Item) -> bool:
        return id(item) in self._sizes

    def items(self) -> list[Item]:
        return list(self._items)
