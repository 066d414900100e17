"""An image topic as DDS delivers it: each frame once, with a count of those that were lost."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from time import perf_counter

from rclpy.node import Node
from rclpy.utilities import get_rmw_implementation_identifier
from sensor_msgs.msg import CompressedImage, Image

from trt_infer_ros.ros.camera_graph import camera_qos, offered_reliability
from trt_infer_ros.ros.node.reliability import FLOWING_FRAMES, TOO_MUCH_LOSS, AutoReliability, Mode
from trt_infer_ros.ros.qos import SUBSCRIPTION, overridden, overrides_of
from trt_infer_ros.ros.rcl.subscription import Subscription
from trt_infer_ros.ros.rcl.take import MessageTaker, Taken
from trt_infer_ros.telemetry.advice import USE_SHARE
from trt_infer_ros.telemetry.machine.transport import count_dropped_datagrams
from trt_infer_ros.transport.loss import NOTABLE_LOSS, GapCounter, RecentLoss

log = logging.getLogger(__name__)

MOST_DEPARTURES = 4  # of publishers, after which the subscription is made again

# Gives the next frame, and how many were lost before it.
Take = Callable[[], tuple[Taken, int] | None]


class DdsTopic:
    """The subscriptions to one topic. The node's lock guards it."""

    def __init__(
        self,
        node: Node,
        topic: str,
        consume: Callable[[Take, bool], None],
        loss: RecentLoss,
        *,
        compressed: bool,
        reliability: str,
        needs_reliability: bool = False,
    ) -> None:
        """`topic` is as the user gave it.

        `consume` takes frames and tells `loss` of them. It is also told if they come reliably.
        `needs_reliability` is what the topic's last reader had found.
        """
        self.name = node.resolve_topic_name(topic)
        self.compressed = compressed
        self._node = node
        self._given = topic
        self._consume = consume
        self._loss = loss
        self._is_numbered = "cyclonedds" not in get_rmw_implementation_identifier()
        self._mode = Mode.RELIABLE if reliability == "reliable" else Mode.BEST_EFFORT
        self._auto: AutoReliability | None = None
        if reliability == "auto":
            if needs_reliability and False not in offered_reliability(node, self.name):
                self._mode = Mode.RELIABLE
            self._auto = AutoReliability(is_numbered=self._is_numbered, mode=self._mode)
        self._subscriptions: dict[bool, Subscription] = {}  # by whether it is reliable
        self._publishers_seen: set[bytes] = set()
        self._dropped_datagrams = 0 if self._is_numbered else count_dropped_datagrams()
        self._frames_flow = node.create_guard_condition(self._end_probe)
        self.subscribed_at = perf_counter()
        self.has_lost_frames = False

        self._lock = threading.Lock()  # for the rest, which the subscriptions' threads write
        self._gaps = defaultdict[bytes, GapCounter](GapCounter)  # by publisher
        self._unreadable = 0  # messages since the last whole one
        self._frames = 0  # since the last `tend`
        self._missed = 0
        self._has_overlapped = False  # whether there were two subscriptions since the last `tend`
        self._subscribe()

    @property
    def error(self) -> Exception | None:
        for subscription in list(self._subscriptions.values()):  # any thread may ask
            if subscription.error:
                return subscription.error
        return None

    @property
    def reliability(self) -> str:
        return "reliable" if self._mode is Mode.RELIABLE else "best_effort"

    @property
    def needs_reliability(self) -> bool:
        """For the topic's next reader. A look is too short for `auto` to change its mode."""
        return self._mode is Mode.RELIABLE or self._loss.exceeds(TOO_MUCH_LOSS)

    def tend(self, *, is_shared: bool = False) -> None:
        """Follows the loss and the publishers. Call it once a second.

        While frames come as shared frames too, a full socket need not have lost any.
        """
        with self._lock:
            frames = self._frames
            missed = self._missed
            self._frames = 0
            self._missed = 0
            self._has_overlapped = len(self._subscriptions) > 1
        if self._mode is Mode.RELIABLE and False in self._subscriptions:
            self._subscriptions.pop(False).close()  # only now, so that the change loses no frame
            self._loss.clear()
        offers = offered_reliability(self._node, self.name)
        if self._has_overflowed() and offers and not missed and not is_shared:
            self._loss.lose(1)  # at the least
            missed = 1
        self.has_lost_frames |= missed > 0
        if not self._auto:
            return
        mode = self._auto.update(frames=frames, loss=self._loss.share, offers=offers)
        if mode is not self._mode:
            if Mode.RELIABLE in (mode, self._mode):
                how = "reliably" if mode is Mode.RELIABLE else "with best effort"
                log.info("reading %s %s from now on", self.name, how)
            self._mode = mode
            self._has_overlapped = True
            self._subscribe()

    def explain_loss(self) -> str | None:
        """The cause and the remedy, if frames are being lost."""
        if self._loss.share <= NOTABLE_LOSS:
            return None
        if self._is_numbered:
            cause = f"DDS has lost {self._loss}."
        else:
            cause = f"about {self._loss} are missing: DDS has lost them, or the driver skips them."
        if self._mode is Mode.RELIABLE and not self._is_numbered:
            otherwise = "Otherwise check the driver's own rate, or free some CPU time."
        elif self._mode is Mode.RELIABLE:
            otherwise = "Otherwise free some CPU time, or send smaller or fewer frames."
        elif False in offered_reliability(self._node, self.name):
            otherwise = "Otherwise have it publish reliably."
        elif "reliability" in overrides_of(self._node, self.name, SUBSCRIPTION):
            otherwise = (
                "Otherwise set its reliability in qos_overrides to reliable, which is slower."
            )
        else:
            otherwise = "Otherwise set reliability:=reliable, which is slower."
        if self._mode is Mode.RELIABLE and False in self._subscriptions:
            otherwise = "Until then it is read reliably, which is slower."
        return f"{cause}\n{USE_SHARE} {otherwise}"

    def needs_renewing(self) -> bool:
        """Whether it is time for a new subscription. Ask now and then.

        When a publisher goes in the middle of a frame, Fast DDS keeps that frame's buffer for as
        long as the subscription lives. A new one costs nothing while the camera is away.
        """
        publishers = self._node.get_publishers_info_by_topic(self.name)
        present = {bytes(each.endpoint_gid) for each in publishers}
        self._publishers_seen |= present
        return len(self._publishers_seen - present) >= (MOST_DEPARTURES if present else 1)

    def close(self) -> None:
        while self._subscriptions:
            self._subscriptions.popitem()[1].close()
        self._node.destroy_guard_condition(self._frames_flow)

    def _subscribe(self) -> None:
        kind = CompressedImage if self.compressed else Image
        for reliable in self._mode.value:
            if reliable not in self._subscriptions:
                qos = overridden(self._node, self.name, SUBSCRIPTION, camera_qos(reliable=reliable))
                self._subscriptions[reliable] = Subscription(
                    self._node, self._given, kind, self._on_ready, qos
                )
        if self._mode is Mode.BEST_EFFORT and True in self._subscriptions:
            self._subscriptions.pop(True).close()

    def _end_probe(self) -> None:
        """At once, where numbers show that nothing was lost: it takes each frame a second time."""
        if self._mode is Mode.PROBING and self._is_numbered and not self._loss.count:
            self.tend()

    def _has_overflowed(self) -> bool:
        """Whether a socket was full since the last call. Cyclone DDS gives no other sure sign."""
        if self._is_numbered:
            return False
        before = self._dropped_datagrams
        self._dropped_datagrams = count_dropped_datagrams()
        is_resent = True in self._subscriptions
        return self._dropped_datagrams > before and not is_resent

    def _on_ready(self, taker: MessageTaker) -> None:
        self._consume(partial(self._take, taker), self._mode is Mode.RELIABLE)

    def _take(self, taker: MessageTaker) -> tuple[Taken, int] | None:
        while taken := taker():
            with self._lock:
                if not taken.message:
                    self._unreadable += 1
                    return taken, 0
                gaps = self._gaps[taken.publisher]
                if self._has_overlapped and 0 < taken.sent_ns <= gaps.last_sent_ns:
                    continue  # the other subscription has brought it
                missed = max(gaps.missed(taken.number, taken.sent_ns) - self._unreadable, 0)
                self._unreadable = 0
                self._frames += 1
                self._missed += missed
                if self._mode is Mode.PROBING and self._frames == FLOWING_FRAMES:
                    self._frames_flow.trigger()
                return taken, missed
        return None
