"""Keeps two nodes from answering one camera on the same topic, where their results would mix."""

import socket
from collections.abc import Mapping, Sequence
from time import perf_counter

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.ros.camera_graph import count_publishers
from trt_infer_ros.ros.remapping import Remapping
from trt_infer_ros.ros.topics import CameraTopics
from trt_infer_ros.transport.shared.claim import claim

LINGERING_S = 30  # a node that was killed stays in the graph for 20 s


class ResultClaims:
    """A node's hold on its result topics. Other publishers show only in the graph."""

    def __init__(
        self,
        remapping: Remapping,
        cameras: Mapping[int, CameraTopics],
        names: Mapping[int, Sequence[str]],
    ) -> None:
        """`names` are those of each camera's results. Raises SettingsError if one is taken."""
        self._node = remapping.node
        self._remapping = remapping
        self._cameras = cameras
        self._claimed_at = perf_counter()
        self._sockets: list[socket.socket] = []
        self._topics: dict[int, list[str]] = {camera: [] for camera in cameras}
        try:
            for camera, own in names.items():
                for name in own:
                    self._claim(camera, name)
        except BaseException:
            self.close()
            raise

    def _claim(self, camera: int, name: str) -> None:
        topics = self._cameras[camera]
        topic = self._remapping.resolve(*topics.names(name))
        hold = claim(self._node.context.get_domain_id(), topics.image, topic)
        if hold is None:
            fix = f"start this one with --ros-args -r {topics.result(name)}:=ANOTHER_TOPIC"
            if name == "detections":
                fix = "give this one other detection_topics"
            raise SettingsError(
                f"another node already answers {topics.image} on {topic}, and the results of "
                f"both would mix there.\nStop that node, or {fix}."
            )
        self._sockets.append(hold)
        self._topics[camera].append(topic)

    def explain_rival(self, camera: int) -> str | None:
        """Who else publishes this camera's results: a bag, or a node on another computer."""
        topics = self._cameras[camera]
        for topic in self._topics[camera]:
            own = sum(each.count(topic) for each in self._topics.values())
            if count_publishers(self._node, topic) <= own:
                continue
            # Several cameras' results may be sent to one topic on purpose.
            is_cameras_own = topic.startswith(f"{topics.image}/")
            health = self._remapping.resolve(*topics.names("health"))
            if not is_cameras_own and count_publishers(self._node, health) < 2:
                continue
            if rival := self._rival_on(topic):
                return (
                    f"{rival} publishes on {topic} too, so the results of both mix there.\n"
                    "Stop it, or give this node other detection_topics."
                )
        return None

    def _rival_on(self, topic: str) -> str | None:
        publishers = self._node.get_publishers_info_by_topic(topic)
        nodes = {f"{each.node_namespace.rstrip('/')}/{each.node_name}" for each in publishers}
        own = self._node.get_fully_qualified_name()
        # A publisher is found before the name of its node is.
        others = {name for name in nodes - {own} if "_NODE_NAME_UNKNOWN_" not in name}
        if others:
            return min(others)
        return f"another {own}" if perf_counter() - self._claimed_at > LINGERING_S else None

    def close(self) -> None:
        for each in self._sockets:
            each.close()
