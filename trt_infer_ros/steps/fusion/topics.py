"""The topics of the list of objects, which the node and `process` both write."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from trt_infer_ros.settings import Settings
from trt_infer_ros.transport.messages.arrays import POINT_CLOUD
from trt_infer_ros.transport.messages.object_markers import MARKERS, write_markers
from trt_infer_ros.transport.messages.objects import ObjectList, write_objects, write_velocities
from trt_infer_ros.transport.messages.spatial import BOXES_3D


class ListTopic(NamedTuple):
    """One form of the list."""

    name: str
    type: str
    write: Callable[[ObjectList], bytes]


def list_topics(settings: Settings, node: str = "~") -> list[ListTopic]:
    """Under the node's name, and then under the model's if it has one."""
    prefix = f"{node}/{settings.name}" if settings.name else node
    write_boxes = partial(write_objects, class_id_format=settings.class_id_format)
    return [
        ListTopic(f"{prefix}/objects", BOXES_3D, write_boxes),
        ListTopic(f"{prefix}/velocities", POINT_CLOUD, write_velocities),
        ListTopic(f"{prefix}/markers", MARKERS, write_markers),
    ]
