"""A process for each camera. rclpy holds the GIL while it publishes, so threads would not do."""

import multiprocessing
import os
import signal
import sys
import time
from array import array
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from trt_infer_ros.errors import InferenceError, TrtInferError
from trt_infer_ros.replay.depth import pictures
from trt_infer_ros.replay.depth_sender import DepthSender, open_depth_sender
from trt_infer_ros.replay.pace import STALL_S, Pace, Schedule
from trt_infer_ros.replay.recording import SentFrame, stamp_for
from trt_infer_ros.replay.ros_node import SMALLEST_BYTES, ros_node, segment_for
from trt_infer_ros.replay.senders import Sender, open_sender
from trt_infer_ros.replay.source import BagCamera, ReadAhead
from trt_infer_ros.replay.target import Route
from trt_infer_ros.signals import STOP_SIGNALS

HEARTBEAT_S = 1.0  # between frames that are further apart, a player says that it is alive
SHORTEST_TIMEOUT_S = 5.0  # a healthy player can need this long to start on a busy machine
STOP_S = 5.0


class Outcome(NamedTuple):
    """What a player says when it has carried out an order."""

    warnings: Sequence[str] = ()
    readers: int = 0  # nodes that read its shared frames
    announcing_s: Sequence[float] = ()  # for each frame, from its `sent_s` until it really left


class Player:
    """Controls one camera's process. Make it before rclpy starts: it forks, with the open bag."""

    def __init__(
        self, source: BagCamera, route: Route, camera: int, origin_ns: int, *, shared: bool = False
    ) -> None:
        self.source = source
        self.route = route
        self.busy = False
        self.outcome = Outcome()
        self._heard_s = 0.0
        self._stop_by_s: float | None = None
        self._pipe, far_end = multiprocessing.Pipe()

        def serve() -> None:
            self._pipe.close()  # so that the parent's death ends the pipe, and with it this process
            _PlayerProcess(source, route, camera, origin_ns, shared, far_end).serve()

        self._process = multiprocessing.get_context("fork").Process(target=serve, daemon=True)
        self._process.start()
        far_end.close()

    def send(self, order: Pace | float) -> None:
        """A `Pace` makes it read ahead, and then a time of `time.monotonic` makes it play.

        The player is busy until it has carried out the order.
        """
        self.busy = True
        self._heard_s = time.monotonic()
        with suppress(OSError):  # `sent` says why
            self._pipe.send(order)

    def sent(self) -> Iterator[SentFrame]:
        """The frames that were sent since the last call."""
        while self._pipe.poll():
            try:
                reply = self._pipe.recv()
            except (EOFError, OSError):
                raise InferenceError(
                    f"the player of {self.source.topic.name!r} has stopped.\n"
                    "Read its error above; if there is none, check for a full /dev/shm or memory."
                ) from None
            self._heard_s = time.monotonic()
            if isinstance(reply, TrtInferError | OSError):
                raise reply
            if isinstance(reply, Outcome):
                self.busy = False
                self.outcome = reply
            elif reply is not None:
                yield reply

    def check(self, timeout_s: float) -> None:
        """Raises if the player has work to do, and has been silent for that long."""
        limit_s = max(timeout_s, SHORTEST_TIMEOUT_S)
        silent_s = time.monotonic() - self._heard_s
        if self.busy and silent_s > limit_s and not self._pipe.poll():
            self._process.kill()
            raise InferenceError(
                f"the player of {self.source.topic.name!r} has done nothing for {limit_s:g} s.\n"
                "Check that the bag's disk answers, or raise --timeout if it is only slow."
            )

    def stop(self) -> None:
        """Does not wait, so that several players can use the same seconds to stop."""
        if self._stop_by_s is None:
            self._stop_by_s = time.monotonic() + STOP_S
            with suppress(OSError):
                self._pipe.send(None)

    def close(self) -> None:
        """Waits for the process to stop, and kills it if it does not."""
        self.stop()
        self._process.join(max((self._stop_by_s or 0) - time.monotonic(), 0))
        self._process.kill()
        self._pipe.close()


class _PlayerProcess(NamedTuple):
    """The player's own side of the pipe."""

    source: BagCamera
    route: Route
    camera: int
    origin_ns: int
    shared: bool
    pipe: Connection

    def serve(self) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)  # the parent stops its players
        os.dup2(2, 1)  # standard output is the report's
        sys.setswitchinterval(0.0005)  # the reading thread must not keep a due frame waiting
        with suppress(EOFError, ConnectionError):  # the parent has gone
            try:
                with ExitStack() as stack:
                    sender, depth_sender = self._open_senders(stack)
                    while pace := self.pipe.recv():
                        if not self._play(sender, depth_sender, pace):
                            break
            except (TrtInferError, OSError) as error:
                self.pipe.send(error)

    def _open_senders(self, stack: ExitStack) -> tuple[Sender, DepthSender | None]:
        source = self.source
        node = None
        if not self.shared:
            node = stack.enter_context(ros_node("player", segment_for(source)))
        elif source.depth:
            size = SMALLEST_BYTES
            if source.depth.topic.compressed:  # which goes over DDS even so
                size = segment_for(source)
            node = stack.enter_context(ros_node("player", size))
        sender = stack.enter_context(
            open_sender(node, source, self.route.image, shared=self.shared)
        )
        if not self.route.depth:
            return sender, None
        opening = open_depth_sender(node, source, self.route.depth, shared=self.shared)
        return sender, stack.enter_context(opening)

    def _play(self, sender: Sender, depth_sender: DepthSender | None, pace: Pace) -> bool:
        """False if it was told to stop."""
        schedule = Schedule(pace, origin_ns=self.origin_ns)
        to_play = pictures(self.source, pace.most_loops)
        with ReadAhead(to_play, frame_bytes=self.source.bytes_with_depth) as frames:
            self.pipe.send(Outcome())
            start = self.pipe.recv()
            if start is None:
                return False
            end = start + (pace.duration_s or float("inf"))
            stamp = 0
            announcing_s = array("f")
            for place, message, scene in frames:
                due = start + schedule.due_s(place, message.time_ns)
                if due >= end - 1e-6:
                    break
                with ExitStack() as slots:
                    sends = [slots.enter_context(sender.prepared(message.data))]
                    if scene and depth_sender:  # after the picture, whose latency is measured
                        prepared = depth_sender.prepared(scene, schedule.period_s)
                        sends.append(slots.enter_context(prepared))
                    has_depth = bool(scene and scene.has_depth)
                    if not self._sleep_until(due):
                        return False
                    stamp = stamp_for(self.camera, time.time_ns(), after=stamp)
                    now = time.monotonic()
                    # Announced first, or the answer could come before the frame is known.
                    self.pipe.send(SentFrame(stamp, place, due, now, has_depth))
                    announcing_s.append(time.monotonic() - now)
                    for send in sends:
                        send(stamp)
                if now > end + STALL_S:  # the verdict will say so
                    break
        warnings = self._take_warnings(sender, depth_sender, schedule)
        self.pipe.send(Outcome(warnings, sender.readers, announcing_s))
        return True

    def _take_warnings(
        self, sender: Sender, depth_sender: DepthSender | None, schedule: Schedule
    ) -> list[str]:
        notes = sender.take_warnings()
        if gaps := schedule.replaced_gaps:
            notes.append(f"{gaps} recorded gaps were zero or too long, and were replaced")
        if depth_sender:
            notes += depth_sender.take_warnings()
        warnings = list(self.source.bag.warnings)
        for note in notes:
            warnings.append(f"{self.source.topic.name!r}: {note}")
        return warnings

    def _sleep_until(self, due: float) -> bool:
        while due - time.monotonic() > 2 * HEARTBEAT_S:
            if self.pipe.poll(HEARTBEAT_S):
                return False
            self.pipe.send(None)
        # poll() rounds up to milliseconds, so sleep() does the last stretch.
        if self.pipe.poll(max(due - time.monotonic() - 0.002, 0)):
            return False
        time.sleep(max(due - time.monotonic(), 0))
        return True
