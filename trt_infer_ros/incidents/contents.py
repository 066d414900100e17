"""What the recorder keeps, and what it hands over to be written as an incident."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple

from trt_infer_ros.incidents.picture import Picture
from trt_infer_ros.settings import Settings
from trt_infer_ros.telemetry.slow_frames import SlowFrame


class BagMessage(NamedTuple):
    """A message for the bag."""

    topic: str
    type: str
    time_ns: int
    data: bytes | Callable[[], bytes]  # a large one is serialised only if it is written
    size: int
    qos: str = ""


@dataclass(eq=False)
class FrameResult:
    """One model's result for one frame, and how long it took."""

    model: str
    camera: int
    stamp_ns: int
    time_ns: int  # of the frame's arrival, which its `Picture` has too
    device: str
    stage_ms: Mapping[str, float]
    batch_size: int = 1
    is_late: bool = False
    slow: SlowFrame | None = None
    results: dict[str, BagMessage] = field(
        default_factory=dict
    )  # by their names under the image topic

    @property
    def size(self) -> int:
        """Roughly, the bytes that it holds."""
        return 2000 + sum(each.size for each in self.results.values())


class HealthChange(NamedTuple):
    """A camera's new health, as one model sees it."""

    model: str
    camera: int
    time_ns: int
    message: str
    size: int = 500


class Trigger(NamedTuple):
    """One reason for an incident."""

    rule: str  # as in record_on, or "request"
    text: str
    time_ns: int
    model: str = ""
    pictures: Sequence[Picture] = ()  # which are exact


class CameraNames(NamedTuple):
    """A camera's topics in full."""

    image: str
    depth: str | None = None
    infos: Sequence[str] = ()


Item = Picture | FrameResult | BagMessage | HealthChange


@dataclass
class Contents:
    """All of one incident."""

    name: str  # of its folder
    node: str
    cameras: Sequence[CameraNames]
    settings: Settings  # at its first trigger
    triggers: list[Trigger] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    answers: list[FrameResult] = field(default_factory=list)
    messages: list[BagMessage] = field(default_factory=list)
    health: list[HealthChange] = field(default_factory=list)
    missed_pictures: int = 0  # of frames that were answered while the recorder was behind

    def fill(self, items: Sequence[Item]) -> None:
        """Sorts them by kind and time. The triggers' own pictures are always among them.

        It takes shallow copies, because the recorder goes on with the same items.
        """
        pictures: set[Picture] = set()
        for trigger in self.triggers:
            pictures.update(trigger.pictures)
        for item in sorted(items, key=lambda each: each.time_ns):
            if isinstance(item, Picture):
                pictures.add(item)
            elif isinstance(item, FrameResult):
                self.answers.append(copy(item))
            elif isinstance(item, BagMessage):
                self.messages.append(item)
            else:
                self.health.append(item)
        whole = [each for each in map(copy, pictures) if each.size]
        self.pictures = sorted(whole, key=lambda each: each.time_ns)
        answered = {(each.camera, each.time_ns) for each in self.answers}
        self.missed_pictures = len(answered - self.places().keys())

    def places(self) -> dict[tuple[int, int], int]:
        """Each picture's number among its camera's, by that camera and its time."""
        counts = [0] * len(self.cameras)
        places = {}
        for picture in self.pictures:
            places[picture.camera, picture.time_ns] = counts[picture.camera]
            counts[picture.camera] += 1
        return places
