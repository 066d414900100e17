"""An incident's bag, read as the node saw its cameras."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from trt_infer_ros.bags import Bag, Message
from trt_infer_ros.bags.contents import IMAGE
from trt_infer_ros.errors import FrameError, SetupError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.incidents.incident import BAG, Incident, RecordedCamera, is_incident
from trt_infer_ros.text import printable
from trt_infer_ros.transport.messages.image import read_compressed_image, write_image


def open_bag(path: Path) -> Bag:
    """A bag, or an incident's."""
    if is_incident(path):
        return IncidentBag(Incident(path))
    return Bag(path)


class IncidentBag(Bag):
    """Each camera is one Image topic: its exact frames, and its other frames decoded.

    So a replay's node spends no time on the recorder's JPEGs.
    """

    def __init__(self, incident: Incident) -> None:
        self.incident = incident
        self._stored = Bag(incident.path / BAG)
        self.path = incident.path
        self.warnings = self._stored.warnings
        self.topics = {}
        self._non_cdr = {}
        others = dict(self._stored.topics)
        for camera in incident.cameras:
            others.pop(camera.exact_topic, None)
            jpegs = others.pop(camera.jpeg_topic, None)
            if not jpegs:
                self.close()
                raise SetupError(
                    f"the bag of {printable(self.path)} lacks {printable(camera.jpeg_topic)}.\n"
                    "Copy the incident's whole folder again."
                )
            self.topics[camera.topic] = replace(jpegs, name=camera.topic, type=IMAGE)
        self.topics |= others

    def close(self) -> None:
        self._stored.close()

    def messages(self, topics: Iterable[str] | None = None) -> Iterator[Message]:
        wanted = set(self.topics)
        if topics is not None:
            wanted = {self._find_topic(name).name for name in topics}
        cameras = {}  # by the stored topics
        for camera in self.incident.cameras:
            if camera.topic in wanted:
                cameras[camera.exact_topic] = camera
                cameras[camera.jpeg_topic] = camera
        stored = self._stored.topics.keys() & {*wanted, *cameras}
        return self._as_images(self._stored.messages(stored), cameras)

    def _as_images(
        self, messages: Iterator[Message], cameras: dict[str, RecordedCamera]
    ) -> Iterator[Message]:
        """An exact frame lies just before its JPEG, at the same time."""
        exact_at: dict[str, int] = {}
        for message in messages:
            camera = cameras.get(message.topic)
            if not camera:
                yield message
            elif message.topic == camera.exact_topic:
                exact_at[camera.topic] = message.time_ns
                yield replace(message, topic=camera.topic)
            elif message.time_ns != exact_at.get(camera.topic):
                yield replace(message, topic=camera.topic, data=self._decoded(message, camera))

    def _decoded(self, message: Message, camera: RecordedCamera) -> bytes:
        try:
            header, frame = read_compressed_image(message.data)
        except FrameError:
            raise SetupError(
                f"a picture in {printable(self.path)} is damaged.\n"
                "Copy the incident's whole folder again."
            ) from None
        if camera.encoding == "rgb8":  # as its exact frames are, which spares a change of format
            frame = Frame.from_array(np.ascontiguousarray(frame.rgb()), "rgb8")
        return write_image(header, frame)
