"""The lifecycle node. Configuring loads and warms up the model; activating subscribes."""

import logging
import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.msg import SetParametersResult
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter

from trt_infer_ros.errors import SettingsError, SetupError, TrtInferError
from trt_infer_ros.ros.logs import send_logs_to
from trt_infer_ros.ros.node.changes import ParameterChanges
from trt_infer_ros.ros.node.configured import ConfiguredNode
from trt_infer_ros.ros.node.diagnostics import Diagnostics
from trt_infer_ros.ros.node.kept import KeptParameters
from trt_infer_ros.ros.node.outputs import lasting_publisher
from trt_infer_ros.ros.node.overview_topic import OverviewTopic
from trt_infer_ros.ros.node.parameters import declare_settings, read_settings
from trt_infer_ros.ros.node.prompt_requests import PromptRequests
from trt_infer_ros.ros.node.requests import guard_services, log_unexpected
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.settings import OPTIONS
from trt_infer_ros.settings.options import unprefixed
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.diagnostics import write_diagnostics

log = logging.getLogger(__name__)

EARLY_S = 0.15  # for each second's work, where that saves the thread from waking again


class InferenceNode(LifecycleNode):
    """The detector as a ROS node. Its callbacks and `tend` run one at a time, under `lock`."""

    def __init__(self, *, cancelled: Callable[[], bool] = lambda: False, **options: Any) -> None:
        """`cancelled` is polled while a model loads. `options` go to rclpy's node."""
        super().__init__("trt_infer", **options)
        send_logs_to(self.get_logger())
        self.lock = threading.Lock()
        self._cancelled = cancelled
        self.configured: ConfiguredNode | None = None
        self._transition_error: Exception | None = None
        declare_settings(self)
        self.add_on_set_parameters_callback(self._on_set_parameters)
        guard_services(self)
        self._prompt_requests = PromptRequests(self, self._lanes)
        self._news = self.create_guard_condition(self._on_news)
        self._status = lasting_publisher(self, DiagnosticArray, "/diagnostics", 10)
        self._overview = OverviewTopic(self)
        self._next_second_at = perf_counter() + 1
        self.kept = KeptParameters(self)
        self.kept.restore()

    def start(self) -> None:
        """Configures and activates the node, unless `autostart` is false. Raises on failure."""
        self._attempt(self._autostart)
        if self._transition_error:
            raise self._transition_error

    def _autostart(self) -> None:
        wanted = OPTIONS["autostart"].read(self.get_parameter("autostart").value)
        if wanted and self.trigger_configure() == TransitionCallbackReturn.SUCCESS:
            self.trigger_activate()

    @property
    def failure(self) -> Exception | None:
        """Why the running node can answer no more frames, if it cannot."""
        configured = self.configured  # read once, since another thread may clean up
        return configured.failure if configured else None

    def _lanes(self) -> list[Lane]:
        return self.configured.pipeline.lanes if self.configured else []

    def tend(self) -> float:
        """Does the work that is due by the clock, and returns the seconds until more is.

        The main thread calls it. As ROS timers, these wake-ups would cost more than their work.
        """
        with self.lock:
            if perf_counter() >= self._next_second_at - EARLY_S:
                self._next_second_at = max(self._next_second_at + 1, perf_counter() + 0.5 + EARLY_S)
                self._each_second()
            due_at = self._next_second_at
            if self.configured:
                deadline = self.configured.next_deadline()
                if deadline <= perf_counter():
                    self.configured.update_health()
                    deadline = self.configured.next_deadline()
                due_at = min(due_at, deadline)
        return max(due_at - perf_counter(), 0.0)

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt(self._configure)

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self.configured
        return self._attempt(self.configured.activate)

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self.configured
        return self._attempt(self.configured.deactivate)

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._attempt(self._release)

    on_shutdown = on_cleanup

    def destroy_node(self) -> None:
        self._release()
        self._prompt_requests.close()
        self._overview.close()
        super().destroy_node()

    def _attempt(self, transition: Callable[[], None]) -> TransitionCallbackReturn:
        """rclpy swallows a transition's exception, so it is logged and kept here."""
        self._transition_error = None
        try:
            transition()
        except Exception as error:
            self._transition_error = error
            if not isinstance(error, InterruptedError):
                log.error("%s", error, exc_info=not isinstance(error, TrtInferError))
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def _configure(self) -> None:
        configured = None
        while not configured:
            configured = self._try_to_configure()
        self._changes = ParameterChanges(self, configured, self.kept)
        self._diagnostics = Diagnostics(self, configured)
        self.configured = configured
        self._changes.save()

    def _try_to_configure(self) -> ConfiguredNode | None:
        """None if a model that was kept over a respawn has given way to the one first given."""
        try:
            settings = read_settings(self)
            given = ", ".join(f"{name}={value}" for name, value in settings.changed().items())
            log.info("settings: %s", given or "all at their defaults")
            configured = ConfiguredNode(self, settings, self._cancelled, self._news.trigger)
        except SetupError as error:
            if self.kept.give_up(error):
                return None
            raise
        for lane in configured.pipeline.lanes:
            if lane.failure and self.kept.give_up(lane.failure, lane.name):
                configured.close()
                return None
        self.kept.stop_refused_models(configured.pipeline.lanes)
        return configured

    def _release(self) -> None:
        if self.configured:
            self._changes.close()
            self.configured.close()
            self.configured = None

    def _on_news(self) -> None:
        if self.configured:
            self._changes.poll_trials()
            self.configured.refresh()
            self._changes.save()

    def _each_second(self) -> None:
        if self.configured:
            self.configured.tend()
            self._changes.poll()
            statuses = self._diagnostics.statuses(self._changes.states)
            header = Header.at(self.get_clock().now().nanoseconds)
            self._status.publish(write_diagnostics(header, statuses, self.configured.pause))
            self._overview.publish(self.configured, self._changes.states)
        else:
            self._overview.publish(None, {})

    def set_parameters_atomically(self, parameter_list: list[Parameter]) -> SetParametersResult:
        """As rclpy's. What the caller is told has been changed outlasts a respawn."""
        result = super().set_parameters_atomically(parameter_list)
        if self.configured:
            self._changes.save()
        return result

    def _on_set_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        changes = {each.name: each.value for each in parameters if unprefixed(each.name) in OPTIONS}
        if any(each.name == "use_sim_time" for each in parameters):
            self._news.trigger()  # which is heard once the clock has changed
        try:
            if unset := [each.name for each in parameters if each.value is None]:
                raise SettingsError(f"{unset[0]} cannot be deleted.\nGive it a value.")
            if self.configured:
                self._changes.apply(changes)
                self._news.trigger()
            else:  # options that depend on each other are judged together, when configuring
                for name, value in changes.items():
                    OPTIONS[unprefixed(name)].read(value)
        except SettingsError as error:
            return SetParametersResult(successful=False, reason=str(error))
        except Exception as error:
            reason = log_unexpected(f"setting {', '.join(changes)}", error)
            return SetParametersResult(successful=False, reason=reason)
        return SetParametersResult(successful=True)
