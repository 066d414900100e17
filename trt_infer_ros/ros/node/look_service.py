"""`~/look`: what the cameras see now. No caller holds the node's lock while it waits."""

from collections.abc import Callable, Mapping, Sequence

from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from std_srvs.srv import Trigger

from trt_infer_ros.ros.node.late_service import LateService, Reply
from trt_infer_ros.ros.node.look import Look, View
from trt_infer_ros.ros.node.model_topics import ModelTopics
from trt_infer_ros.ros.node.requests import log_unexpected
from trt_infer_ros.ros.node.sightings import Sightings
from trt_infer_ros.telemetry.health.words import Health

CHECK_S = 0.05  # between two checks of the timeouts, while somebody waits
QUEUE = 100  # of requests that the executor has yet to take


class LookService:
    """The node's lock guards it."""

    def __init__(
        self,
        node: Node,
        models: Sequence[ModelTopics],
        timeout_s: Callable[[], float],
        on_news: Callable[[], None],
    ) -> None:
        """Any thread calls `on_news`, which must have the node call `answer`."""
        self._node = node
        self._timeout_s = timeout_s
        self._on_news = on_news
        self._sightings = [Sightings(model, on_news) for model in models]
        self._views: list[View] = []
        for sightings in self._sightings:
            self._views += [(sightings, camera) for camera in sightings.model.own_cameras]
        self._views.sort(key=lambda view: view[1])
        self._waiting: dict[Look, Reply] = {}
        steady = Clock(clock_type=ClockType.STEADY_TIME)  # a simulation may be paused
        self._timer = node.create_timer(CHECK_S, on_news, clock=steady)
        self._timer.cancel()
        self._service = LateService(node, Trigger, "~/look", self._begin, queue=QUEUE)

    @property
    def cameras(self) -> set[int]:
        """Those that somebody is waiting for."""
        cameras: set[int] = set()
        for look in self._waiting:
            cameras.update(camera for _, camera in look.missing)
        return cameras

    def _begin(self, reply: Reply) -> None:
        for sightings in self._sightings:
            sightings.start()
        if not self._waiting:
            self._timer.reset()
        self._waiting[Look(self._views, self._timeout_s())] = reply
        self._on_news()

    def note_results(self) -> None:
        """Call it before health is judged for `answer`: no result may be newer than its health."""
        if self._waiting:
            for sightings in self._sightings:
                sightings.settle()

    def answer(self, healths: Sequence[Mapping[int, Health]], *, give_up: bool = False) -> None:
        """Replies to those who have all their lines. `healths` are each model's, by camera."""
        if not self._waiting:
            return
        by_model = dict(zip(self._sightings, healths, strict=True))
        for look in list(self._waiting):
            try:
                for sightings, camera in look.missing:
                    health = by_model[sightings][camera]
                    look.advance((sightings, camera), health, give_up=give_up)
                if look.missing:
                    continue
                response = Trigger.Response(success=look.success, message=look.message)
            except Exception as error:
                response = Trigger.Response(message=log_unexpected("a look", error))
            self._waiting.pop(look)(response)
        if not self._waiting:
            self._timer.cancel()
            for sightings in self._sightings:
                sightings.stop()

    def close(self, health: Health) -> None:
        """Those who still wait are told that health."""
        healths = [dict.fromkeys(each.model.own_cameras, health) for each in self._sightings]
        self.answer(healths, give_up=True)
        self._service.close()
        self._node.destroy_timer(self._timer)
