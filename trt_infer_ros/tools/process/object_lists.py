"""Each model's list of objects, from a recording's 3D results."""

import logging
from collections.abc import Collection

from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.steps.fusion.fuser import Fuser
from trt_infer_ros.tools.process.outcome import about
from trt_infer_ros.tools.process.recordings import Entry
from trt_infer_ros.transport.messages.objects import ObjectList
from trt_infer_ros.transport.messages.spatial import Boxes3D

log = logging.getLogger(__name__)

REPORTED_AFTER_NS = 10**9  # the list waits for each camera's first result


class ObjectLists:
    """One thread gives it the results in the order of the recording."""

    def __init__(self) -> None:
        self._fusers: dict[str, Fuser] = {}
        self._listed_ns: dict[str, int] = {}
        self._reported: set[str] = set()

    def join(
        self, lane: Lane, cameras: Collection[int], entry: Entry, boxes: Boxes3D
    ) -> ObjectList | None:
        """None while one of the model's `cameras` has no recent 3D result."""
        if lane.name not in self._fusers:
            self._fusers[lane.name] = Fuser(lane.settings)
            self._listed_ns[lane.name] = entry.time_ns
        fuser = self._fusers[lane.name]
        fuser.add(entry.camera, boxes, entry.time_ns)
        problem = fuser.find_problem(cameras)
        if not problem:
            self._listed_ns[lane.name] = entry.time_ns
            return fuser.objects()
        text = about(lane.name, f"some frames get no list of objects: {problem}")
        is_lasting = entry.time_ns - self._listed_ns[lane.name] > REPORTED_AFTER_NS
        if is_lasting and text not in self._reported:
            self._reported.add(text)
            log.warning("%s", text)
        return None
