"""How far back the recorder remembers, and when an incident begins and ends."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from trt_infer_ros.incidents.contents import BagMessage, Contents, Item, Trigger
from trt_infer_ros.incidents.history import History
from trt_infer_ros.incidents.picture import Picture

AFTER_S = 1.0  # that an incident goes on for after its last trigger
LONGEST_S = 10.0  # from its first trigger, however many follow
LONGEST_STALL_S = 10.0  # for which the time before the last frame is kept
MOST_LATCHED = 256  # messages


class Window:
    """The last seconds, and the incident that is open. The recorder's lock guards it."""

    def __init__(
        self,
        seconds: float,
        most_bytes: int,
        *,
        now_ns: Callable[[], int],
        new_incident: Callable[[], Contents],
        write: Callable[[Contents, Sequence[Item]], None],
    ) -> None:
        self.history = History(most_bytes)
        self.pictures: OrderedDict[tuple[int, int], Picture] = OrderedDict()  # by camera and time
        self.newest: dict[int, Picture] = {}  # by camera; these are not compressed yet
        self._seconds = seconds
        self._now_ns = now_ns
        self._new_incident = new_incident
        self._write = write
        self._latched: OrderedDict[Any, BagMessage] = OrderedDict()
        self._open: Contents | None = None

    def add(self, item: Item) -> None:
        self.history.add(item)
        if self.history.is_full:
            self._forget()

    def add_latched(self, key: Any, message: BagMessage) -> None:
        self._latched[key] = message
        self._latched.move_to_end(key)
        if len(self._latched) > MOST_LATCHED:
            self._latched.popitem(last=False)

    def add_trigger(self, trigger: Trigger) -> Contents:
        """Opens an incident, or makes the open one longer."""
        if not self._open:
            self._open = self._new_incident()
        self._open.triggers.append(trigger)
        return self._open

    def advance(self) -> None:
        """Ends an incident whose time is over, and forgets what is too old."""
        if self._open:
            first = self._open.triggers[0]
            last = self._open.triggers[-1]
            end_ns = min(last.time_ns + AFTER_S * 1e9, first.time_ns + LONGEST_S * 1e9)
            if self._now_ns() >= end_ns:
                self.end_incident()
        self._forget()

    def end_incident(self) -> None:
        """Hands the open incident over to be written, if there is one."""
        contents = self._open
        if not contents:
            return
        self._open = None
        items = self.history.items()
        start_ns = min((each.time_ns for each in items), default=self._now_ns())
        latched = [each._replace(time_ns=start_ns) for each in self._latched.values()]
        self._write(contents, [*latched, *items])

    def start_afresh(self) -> None:
        """Ends the open incident. No later one gets the exact frames that earlier ones have."""
        self.end_incident()
        exact_ns = [each.time_ns for each in self.pictures.values() if each.is_exact]
        if exact_ns:
            self.history.forget(max(exact_ns) + 1)

    def _forget(self) -> None:
        """What an open incident's triggers refer to is never forgotten: it ends early instead."""
        onset_ns = self._onset_ns()
        if self._open:
            self.history.make_room(onset_ns)
            if self.history.is_full:
                self.end_incident()
        self.history.forget(onset_ns - round(self._seconds * 1e9))
        while self.pictures:
            oldest = next(iter(self.pictures.values()))
            if oldest in self.history:
                break
            self.pictures.popitem(last=False)

    def _onset_ns(self) -> int:
        """When the open incident's trouble began, or that of one that would be triggered now.

        Any one camera may have stalled, and the time before that must be there when it triggers.
        """
        if self._open:
            trigger = self._open.triggers[0]
            return min((each.time_ns for each in trigger.pictures), default=trigger.time_ns)
        now_ns = self._now_ns()
        earliest_ns = now_ns - round(LONGEST_STALL_S * 1e9)
        last_frames_ns = [each.time_ns for each in self.newest.values()]
        return min((at for at in last_frames_ns if at > earliest_ns), default=earliest_ns)
