"""3D results from a bag's own depth, CameraInfo and TF."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from trt_infer_ros.bags import Message
from trt_infer_ros.bags.contents import CAMERA_INFO
from trt_infer_ros.errors import FrameError, SetupError
from trt_infer_ros.images.region import Region
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.settings import Settings
from trt_infer_ros.steps.spatial.camera_axes import Mounts
from trt_infer_ros.steps.spatial.camera_infos import InfoTopics
from trt_infer_ros.steps.spatial.locator import WAIT_S, DepthCamera, Locator
from trt_infer_ros.tools.process.recordings import Entry, Recording
from trt_infer_ros.tools.process.transforms import TransformTree
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import CompressedFields, ImageFields
from trt_infer_ros.transport.messages.spatial import Boxes3D

TF, TF_STATIC = "/tf", "/tf_static"


class BagDepth:
    """Reads a little ahead of the pictures, as the node waits a little. One thread calls it."""

    def __init__(self, recording: Recording, settings: Settings) -> None:
        if not (bag := recording.bag):
            raise SetupError(
                f"{recording.path} has no depth.\nGive a bag, or leave depth_topics out."
            )
        frame = (settings.target_frame or "").lstrip("/")
        self._bag, self._tree, self._boxes = bag, TransformTree(frame), list[Boxes3D]()
        self._mounts = Mounts()
        target = (frame, self._tree.lookup) if frame else None
        self._topics: dict[int, tuple[str, list[str]]] = {}  # the depth, and the CameraInfo
        self.locators: dict[int, Locator] = {}
        for camera, name in enumerate(settings.depth_topics):
            if name.lower() != "none":
                image = recording.topics[camera]
                depth = _full_name(name)
                given = settings.for_camera("camera_info_topics", camera)
                infos = InfoTopics(*map(_full_name, InfoTopics.choose(image, depth, given).names))
                self._topics[camera] = depth, self._recorded(infos)
                own = DepthCamera.from_settings(settings, camera, (image, depth, infos))
                self.locators[camera] = Locator(own, self._boxes.append, self._mounts, target)
        names = [name for depth, infos in self._topics.values() for name in (depth, *infos)]
        transforms = [TF_STATIC, TF] if frame else [TF_STATIC]
        self._messages = bag.messages([*names, *(n for n in transforms if n in bag.topics)])
        self._read_constants()
        self._next = next(self._messages, None)

    def _recorded(self, infos: InfoTopics) -> list[str]:
        """Those that the bag has; or else the depth's, for the bag to say that it is missing."""
        held = {name for name, topic in self._bag.topics.items() if topic.type == CAMERA_INFO}
        return [name for name in infos.names if name in held] or [infos.depth]

    def _read_constants(self) -> None:
        """A recorder can find a topic late. The first calibration and mounts hold before that."""
        for camera, (_, infos) in self._topics.items():
            for info in infos:
                if first := next(self._bag.messages([info]), None):
                    self.locators[camera].read_info(info, first.data)
        if TF_STATIC in self._bag.topics:
            for message in reversed(list(self._bag.messages([TF_STATIC]))):
                self._read(message)

    def place(
        self, entry: Entry, header: Header, seen: Region, found: Detections
    ) -> tuple[Detections, Boxes3D | None]:
        while self._next and self._next.time_ns <= entry.time_ns + WAIT_S * 1e9:
            self._read(self._next)
            self._next = next(self._messages, None)
        if not (locator := self.locators.get(entry.camera)):
            return found, None
        found = locator.place(header, seen, found, entry.time_ns)
        locator.flush(give_up=True)
        if self._boxes:
            return found, self._boxes.pop()
        return replace(found, positions=np.full((len(found), 3), np.nan)), None

    def _read(self, message: Message) -> None:
        if message.topic == TF_STATIC:
            self._mounts.read(message.data)
        if message.topic in (TF, TF_STATIC):
            with suppress(FrameError):  # the frames that it was for will say that it is missing
                self._tree.add(message.data, message.time_ns, is_static=message.topic == TF_STATIC)
        for camera, (depth, infos) in self._topics.items():
            if message.topic in infos:
                self.locators[camera].read_info(message.topic, message.data)
            elif message.topic == depth:
                kind = CompressedFields if self._bag.topics[depth].compressed else ImageFields
                self.locators[camera].read_depth(message.data, kind, message.time_ns)


def _full_name(topic: str) -> str:
    return f"/{topic.lstrip('/')}"
