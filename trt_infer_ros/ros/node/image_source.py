"""A topic of pictures or depth, read from shared memory while it is offered there, else by DDS."""

import logging
from collections.abc import Callable

from rclpy.node import Node

from trt_infer_ros.ros import camera_graph
from trt_infer_ros.ros.node.dds_source import DdsSource
from trt_infer_ros.runtime.receiver import Receiver
from trt_infer_ros.runtime.shared_source import SharedSource
from trt_infer_ros.settings import CameraSettings
from trt_infer_ros.transport.loss import NOTABLE_LOSS
from trt_infer_ros.transport.route import Route
from trt_infer_ros.transport.shared.address import group_id, socket_path
from trt_infer_ros.transport.shared.protocol import MAX_HELD

log = logging.getLogger(__name__)

SILENT_AFTER_S = 3
HEAVY_LOSS = 0.2


class ImageSource:
    """Gives the topic's frames to a receiver while it is started. The node's lock guards it."""

    def __init__(
        self,
        node: Node,
        given: str,
        receiver: Receiver,
        settings: CameraSettings,
        on_change: Callable[[], None],
        *,
        needs_reliability: bool = False,
    ) -> None:
        """`given` is the topic as the user wrote it: ROS applies the remapping when subscribing.

        Any thread calls `on_change`, which must have the node call `start` again.
        """
        self.topic = receiver.arrivals.topic
        self.dds: DdsSource | None = None
        self.shared: SharedSource | None = None
        self.route = Route(on_change)
        self.needs_reliability = needs_reliability  # as found before it was last stopped
        # What the name suggests. A publisher's real type overrules it.
        self._compressed = self.topic.endswith(("/compressed", "/compressedDepth"))
        self._node = node
        self._given = given
        self._receiver = receiver
        self._settings = settings
        self._on_change = on_change
        self._reliability = camera_graph.chosen_reliability(node, self.topic, settings.reliability)
        self._group = None
        if settings.shared_frames_group is not None:
            self._group = group_id(settings.shared_frames_group)

    def start(self) -> None:
        """A shared camera has no subscription, so that DDS sends nothing. Call it often."""
        if self._settings.shared_frames != "off":
            if not self.shared:
                path = socket_path(self.topic, self._node.context.get_domain_id())
                self.shared = SharedSource(path, self._receiver, self.route, group=self._group)
            publishers = camera_graph.count_publishers(self._node, self.topic)
            self.route.has_other_publishers = publishers > 1
            if self.route.has_other_publishers:
                self._receiver.hand_back()
        if not self.route.needs_dds:
            self._unsubscribe(forget_loss=True)
        elif not self.dds:
            if self._should_switch():
                self._switch()
            self.dds = DdsSource(
                self._node,
                self._given,
                self._receiver,
                self.route,
                compressed=self._compressed,
                reliability=self._reliability,
                needs_reliability=self.needs_reliability,
            )
            self.needs_reliability = False  # a camera that takes this one's place is tried afresh

    def stop(self) -> None:
        if self.dds:
            self.needs_reliability = self.dds.topic.needs_reliability
        if shared := self.shared:
            self.shared = None
            shared.close()
        self._unsubscribe(forget_loss=True)
        self.route = Route(self._on_change)

    def tend(self) -> None:
        """Call it once a second, and then `start`, if it is started."""
        if not self.dds:
            return
        if self._should_switch(self.dds.silent_for):
            self._unsubscribe()
            self._switch()
        elif self.dds.topic.needs_renewing():
            self._unsubscribe()
        else:
            self.dds.topic.tend(is_shared=self.route.is_shared)

    def _unsubscribe(self, *, forget_loss: bool = False) -> None:
        if dds := self.dds:
            self.dds = None
            dds.topic.close()
            if forget_loss:
                self._receiver.arrivals.loss.clear()

    def _should_switch(self, silent_for: float = 0.0) -> bool:
        """Whether to read the other type. DDS lets a node have only one on a topic.

        With publishers of both, it switches after a silence: a killed camera stays in the graph.
        """
        forms = camera_graph.published_forms(self._node, self.topic)
        has_other = (not self._compressed) in forms
        return has_other and (self._compressed not in forms or silent_for > SILENT_AFTER_S)

    def _switch(self) -> None:
        self._compressed = not self._compressed
        kind = camera_graph.type_name(compressed=self._compressed)
        log.info("reading %s as %s", self.topic, kind)

    @property
    def error(self) -> Exception | None:
        """Why it can receive no more, if it cannot. Any thread may ask."""
        dds = self.dds
        shared = self.shared
        if dds and dds.topic.error:
            return dds.topic.error
        return shared.error if shared else None

    @property
    def is_started(self) -> bool:
        return bool(self.dds or self.shared)

    @property
    def way(self) -> str:
        return "shared memory" if self.route.is_shared else "dds"

    def explain_silence(self, timeout_s: float | None) -> str:
        """No frame has come for `timeout_s`. It is None if there has been none at all."""
        if self.shared and self.shared.refusal:
            return f"none comes over DDS, and its shared frames are refused: {self.shared.refusal}"
        if self.shared and self.shared.is_connected:
            since = "yet" if timeout_s is None else f"for over {timeout_s:.1f} s"
            return (
                f"stopped: its camera offers shared frames, but has sent none {since}.\n"
                "Check the camera, its cable and its driver."
            )
        if timeout_s is not None and (loss := self._explain_heavy_loss()):
            return f"none has come for over {timeout_s:.1f} s, and {loss}"
        reliable = self._reliability == "reliable"
        return camera_graph.explain_silence(
            self._node, self.topic, reliable=reliable, timeout_s=timeout_s
        )

    def _explain_heavy_loss(self) -> str | None:
        """If the camera is still there, and DDS loses enough of its frames to explain a silence."""
        if not self._receiver.arrivals.loss.exceeds(HEAVY_LOSS):
            return None
        if not camera_graph.count_publishers(self._node, self.topic):
            return None
        return self.explain_loss()

    def explain_loss(self) -> str | None:
        """The cause and the remedy, if frames are lost on their way to the node."""
        if self.dds and (self.dds.topic.has_lost_frames or not self.route.is_shared):
            return self.dds.topic.explain_loss()
        loss = self._receiver.arrivals.loss
        if loss.share <= NOTABLE_LOSS:
            return None
        return (
            f"the camera has held back {loss}, because the node still had {MAX_HELD}.\n"
            "Free some CPU time, or lower the camera's rate."
        )

    def explain_unread_type(self) -> str | None:
        if not self.dds:
            return None
        return camera_graph.explain_unread_type(self._node, self.topic, compressed=self._compressed)
