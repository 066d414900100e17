"""Finds the depth, CameraInfo and transforms that were recorded for each of a camera's pictures.

A replay changes the pictures' stamps and pace, so what belongs to a picture is sent with it.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from trt_infer_ros.bags import Bag, Message
from trt_infer_ros.replay.source import STAMP, BagCamera, RecordedDepth, stamp_of
from trt_infer_ros.replay.transforms import MovingTransforms
from trt_infer_ros.steps.spatial.depth_pairing import KEPT_FRAMES, Moment, find_nearest
from trt_infer_ros.steps.spatial.locator import WAIT_S


class Scene(NamedTuple):
    """What is sent with one picture, so that its objects can be placed."""

    camera_infos: list[bytes]  # one for each of the recorded topics
    transforms: list[Any]  # each moving link, as it was at the picture's stamp
    depth: bytes | None = None
    offset_ns: int = 0  # the depth's stamp, less the picture's
    has_depth: bool = False  # within the tolerance


class _Stamped(NamedTuple):
    """A message with its recorded stamp, which playing overwrites."""

    message: Message
    moment: Moment


class Picture(NamedTuple):
    """A frame that is ready to be played."""

    place: int
    message: Message
    scene: Scene | None = None  # without 3D


def pictures(source: BagCamera, most_loops: float) -> Iterator[Picture]:
    """A camera's frames in the order of playing, each with its scene if it has depth."""
    scenes = None
    for place, message in source.looped(most_loops):
        if source.depth and place == 0:
            scenes = Scenes(source.bag, source.depth)
        if scenes:
            yield Picture(place, message, scenes.scene_of(message))
        else:
            yield Picture(place, message)


class Scenes:
    """One pass through the bag. It reads ahead of a picture for as long as the node would wait."""

    def __init__(self, bag: Bag, recorded: RecordedDepth) -> None:
        self._recorded = recorded
        self._tolerance_ns = int(recorded.tolerance_ms * 1e6)
        self._infos = {info.first.topic: deque([info.first]) for info in recorded.infos}
        self._messages = bag.messages([recorded.topic.name, *self._infos, *recorded.tf])
        self._next = next(self._messages, None)
        self._depths = deque[_Stamped](maxlen=KEPT_FRAMES)
        self._transforms: MovingTransforms | None = None
        if recorded.tf:
            self._transforms = MovingTransforms()
        self._last_sent: _Stamped | None = None
        self._last_stamps: dict[str, int] = {}  # by topic

    def scene_of(self, picture: Message) -> Scene:
        """Call it for each picture in turn."""
        moment = self._stamped(picture).moment
        stamp_ns = moment.stamp_ns
        ahead_ns = int(WAIT_S * 1e9) if stamp_ns else self._tolerance_ns
        self._read_until(picture.time_ns + ahead_ns)
        for infos in self._infos.values():
            while len(infos) > 1 and infos[1].time_ns <= picture.time_ns:
                infos.popleft()
        transforms = []
        if self._transforms:
            transforms = self._transforms.at(stamp_ns, has_ended=self._next is None)
        scene = Scene([infos[0].data for infos in self._infos.values()], transforms)
        if not self._depths:
            return scene
        index, offset_ns = find_nearest([each.moment for each in self._depths], moment)
        for _ in range(index):
            self._depths.popleft()
        depth = self._depths[0]
        has_depth = abs(offset_ns) <= self._tolerance_ns
        # One that is too far off is still sent once, so that the node can say how far.
        if not has_depth and depth is self._last_sent:
            return scene
        self._last_sent = depth
        return scene._replace(depth=depth.message.data, offset_ns=offset_ns, has_depth=has_depth)

    def _stamped(self, message: Message) -> _Stamped:
        stamp_ns = stamp_of(message.data)
        is_repeat = stamp_ns == self._last_stamps.get(message.topic)
        self._last_stamps[message.topic] = stamp_ns
        return _Stamped(message, Moment(stamp_ns, message.time_ns, is_repeat))

    def _read_until(self, time_ns: int) -> None:
        while (message := self._next) and message.time_ns <= time_ns:
            self._next = next(self._messages, None)
            if len(message.data) < STAMP.stop:
                continue
            if message.topic == self._recorded.topic.name:
                self._depths.append(self._stamped(message))
            elif message.topic in self._infos:
                self._infos[message.topic].append(message)
            elif self._transforms:
                self._transforms.add(message.data)
