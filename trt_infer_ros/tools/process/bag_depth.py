"""3D results from a bag's own depth, CameraInfo and TF."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from trt_infer_ros.bags import Message
from trt_infer_ros.bags.contents import CAMERA_INFO
from trt_infer_ros.errors import FrameError, SetupError
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.settings import Settings
from trt_infer_ros.steps.spatial.camera_axes import Mounts
from trt_infer_ros.steps.spatial.camera_infos import InfoTopics
from trt_infer_ros.steps.spatial.depth_camera import DepthCamera, DepthSettings, Target
from trt_infer_ros.steps.spatial.locator import WAIT_S, Locator
from trt_infer_ros.telemetry.health.pictures import PictureWatch
from trt_infer_ros.tools.process.recordings import Entry, Recording
from trt_infer_ros.tools.process.transforms import TransformTree
from trt_infer_ros.transport.messages.image import CompressedFields, ImageFields
from trt_infer_ros.transport.messages.spatial import Boxes3D

TF = "/tf"
TF_STATIC = "/tf_static"


class BagDepth:
    """Reads a little ahead of the pictures, as the node waits a little. One thread calls it."""

    def __init__(self, recording: Recording, settings: Settings) -> None:
        if not recording.bag and not settings.depth_topics:
            raise SetupError(
                f"{recording.path} has no CameraInfo or TF.\nGive a bag, or leave ground_frame out."
            )
        if not recording.bag:
            raise SetupError(
                f"{recording.path} has no depth.\nGive a bag, or leave depth_topics out."
            )
        frame = (settings.target_frame or "").lstrip("/")
        self._bag = recording.bag
        self._tree = TransformTree(frame)
        self._mounts = Mounts()
        self._boxes: list[Boxes3D] = []
        self._cameras: dict[int, DepthCamera] = {}
        self.locators: dict[str, dict[int, Locator]] = {}  # by model and camera
        target = Target(frame, self._tree.lookup) if frame else None
        self._watches = defaultdict[tuple[str, int], PictureWatch](PictureWatch)
        ground = None
        if floor := (settings.ground_frame or "").lstrip("/"):
            ground = Target(floor, partial(self._tree.lookup, ground=floor))
        for camera, image_topic in enumerate(recording.topics):
            own = _depth_settings(settings, camera, image_topic)
            if own.depth_topic or ground:
                self._cameras[camera] = DepthCamera(own, self._mounts, target, ground)
        self._messages = self._bag.messages(self._topics_to_read(has_target=bool(frame or floor)))
        self._read_constants()
        self._next = next(self._messages, None)

    def add_model(self, lane: Lane) -> None:
        """Call it once the model is loaded. All models share each camera's depth."""
        locators = {}
        for camera, depth_camera in self._cameras.items():
            if camera in lane.stats and lane.model.task.has_boxes:
                locators[camera] = Locator(depth_camera, self._boxes.append)
        self.locators[lane.name] = locators

    def place(self, entry: Entry, job: Job) -> tuple[Detections, Boxes3D | None]:
        """The objects with their `positions`, and the frame's 3D result if it gets one."""
        while self._next and self._next.time_ns <= entry.time_ns + WAIT_S * 1e9:
            self._read(self._next)
            self._next = next(self._messages, None)
        locator = self.locators[job.lane].get(entry.camera)
        if not locator:
            return job.result, None
        found = locator.place(job.header, job.regions[0], job.result, entry.time_ns)
        locator.flush(give_up=True)
        watch = self._watches[job.lane, entry.camera]
        watch.note(job.regions[0], entry.time_ns / 1e9, has_objects=len(found) > 0)
        if self._boxes:
            boxes = self._boxes.pop()
            if watch.trouble:
                boxes = boxes._replace(cloud=None)
            return found, boxes
        return replace(found, positions=np.full((len(found), 3), np.nan)), None

    def _topics_to_read(self, *, has_target: bool) -> list[str]:
        topics = []
        for camera in self._cameras.values():
            if camera.settings.depth_topic:
                topics.append(camera.settings.depth_topic)
            topics += self._info_topics(camera)
        if TF_STATIC in self._bag.topics:
            topics.append(TF_STATIC)
        if has_target and TF in self._bag.topics:
            topics.append(TF)
        return topics

    def _info_topics(self, camera: DepthCamera) -> list[str]:
        """Those that the bag has; or else the depth's, for the bag to say that it is missing."""
        wanted = camera.settings.info_topics
        recorded = []
        for name in wanted.names:
            topic = self._bag.topics.get(name)
            if topic and topic.type == CAMERA_INFO:
                recorded.append(name)
        return recorded or [wanted.depth]

    def _read_constants(self) -> None:
        """A recorder can find a topic late. The first calibration and mounts hold before that."""
        for camera in self._cameras.values():
            for topic in self._info_topics(camera):
                if first := next(self._bag.messages([topic]), None):
                    camera.read_info(topic, first.data)
        if TF_STATIC in self._bag.topics:
            for message in reversed(list(self._bag.messages([TF_STATIC]))):
                self._read(message)

    def _read(self, message: Message) -> None:
        if message.topic == TF_STATIC:
            self._mounts.read(message.data)
        if message.topic in (TF, TF_STATIC):
            with suppress(FrameError):  # the frames that it was for will say that it is missing
                self._tree.add(message.data, message.time_ns, is_static=message.topic == TF_STATIC)
            return
        for camera in self._cameras.values():
            if message.topic in self._info_topics(camera):
                camera.read_info(message.topic, message.data)
            elif message.topic == camera.settings.depth_topic:
                is_compressed = self._bag.topics[message.topic].compressed
                kind = CompressedFields if is_compressed else ImageFields
                camera.read_depth(message.data, kind, message.time_ns)


def _depth_settings(settings: Settings, camera: int, image_topic: str) -> DepthSettings:
    depth_topic = ""
    if settings.depth_topics and settings.depth_topics[camera].lower() != "none":
        depth_topic = _full_name(settings.depth_topics[camera])
    given = settings.for_camera("camera_info_topics", camera)
    chosen = InfoTopics.choose(image_topic, depth_topic, given)
    info_topics = InfoTopics(*map(_full_name, chosen.names))
    return DepthSettings.of_camera(settings, camera, (image_topic, depth_topic, info_topics))


def _full_name(topic: str) -> str:
    return f"/{topic.lstrip('/')}"
