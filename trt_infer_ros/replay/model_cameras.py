"""Which of a bag's cameras each model reads, when the replay starts the node."""

from collections.abc import Mapping, Sequence
from typing import Any

from trt_infer_ros.bags import Bag, Topic
from trt_infer_ros.bags.contents import IMAGE_TYPES
from trt_infer_ros.errors import SettingsError
from trt_infer_ros.replay.cameras import find_topic, listed_topics, open_cameras
from trt_infer_ros.replay.source import BagCamera
from trt_infer_ros.settings import OPTIONS
from trt_infer_ros.settings.option import spelling
from trt_infer_ros.settings.options import read_models

# These may have a value for each camera, in the order of `image_topics`.
FOR_EACH_CAMERA = (
    *("camera_encodings", "bit_depth", "camera_devices"),
    *("max_rate_hz", "rotate", "roi", "tiles"),
)


class ModelCameras:
    """`settings` are the node's as they were given, so with the robot's names for topics."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings
        self._models = read_models(settings.get("models"))

    def choose(
        self, bag: Bag, wanted: Sequence[str], *, for_3d: Mapping[str, Any]
    ) -> list[BagCamera]:
        """The `wanted` topics, or the node's cameras, or the bag's, that a model reads."""
        names = list(wanted)
        if not names:
            names = [topic.name for topic in self._named(bag, "image_topics") if topic]
        sources = open_cameras(bag, names, for_3d)
        read: set[int] = set()
        for model in self._models:
            read.update(self.read_by(model, sources))
        unread = [each.topic for index, each in enumerate(sources) if index not in read]
        if unread and wanted:
            raise SettingsError(
                f"no model reads {listed_topics(unread)}.\n"
                "Add it to a model's image_topics, or leave it out of --image-topics."
            )
        return [sources[index] for index in sorted(read)]

    def read_by(self, model: str, sources: Sequence[BagCamera]) -> list[int]:
        """The places in `sources` of that model's cameras."""
        option = f"{model}.image_topics"
        own = self._named(sources[0].bag, option)
        if not own:
            return list(range(len(sources)))
        places = [index for index, source in enumerate(sources) if source.topic in own]
        if not places:
            given = ", ".join(OPTIONS["image_topics"].read(self._settings[option]))
            played = listed_topics([source.topic for source in sources])
            raise SettingsError(
                f"{model} reads {given}, and the cameras that are played are {played}.\n"
                f"Name one of those with --{model}.image-topics, or leave {model} out of --models."
            )
        return places

    def arguments(self, sources: Sequence[BagCamera], images: Sequence[str]) -> dict[str, str]:
        """The node's arguments that depend on the cameras. `images` are where they are played."""
        bag = sources[0].bag
        of_node = self._named(bag, "image_topics")
        arguments = self._reordered("", of_node, sources)
        for model in self._models:
            places = self.read_by(model, sources)
            option = f"{model}.image_topics"
            arguments[option] = ",".join(images[index] for index in places)
            order = self._named(bag, option) or of_node
            arguments |= self._reordered(f"{model}.", order, [sources[index] for index in places])
        return arguments

    def lists_for(self, sources: Sequence[BagCamera]) -> dict[str, str]:
        """Of a model without a name: its lists for the node's cameras, as lists for `sources`."""
        if len(OPTIONS["image_topics"].read(self._settings.get("image_topics"))) < 2:
            return {}
        return self._reordered("", self._named(sources[0].bag, "image_topics"), sources)

    def _reordered(
        self, prefix: str, order: Sequence[Topic | None], sources: Sequence[BagCamera]
    ) -> dict[str, str]:
        """The lists that were given for the cameras in `order`, as lists for `sources`."""
        if not all(source.topic in order for source in sources):
            return {}
        arguments = {}
        for name in FOR_EACH_CAMERA:
            values = OPTIONS[name].read(self._settings.get(prefix + name))
            if len(order) > 1 and len(values) == len(order):
                played = tuple(values[order.index(source.topic)] for source in sources)
                arguments[prefix + name] = spelling(played)
        return arguments

    def _named(self, bag: Bag, option: str) -> list[Topic | None]:
        """The bag's topic for each name in that option; None for one that it lacks."""
        if not self._settings.get(option):
            return []
        topics = []
        for name in OPTIONS["image_topics"].read(self._settings[option]):
            topic = find_topic(bag, name)
            if topic and topic.type not in IMAGE_TYPES:
                topic = None
            topics.append(topic)
        return topics
