"""Answers requests to the node's services. A fault in one is logged, and the node goes on.

rclpy raises a callback's exception out of the executor, and leaves the caller waiting.
"""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.msg import SetParametersResult
from rcl_interfaces.srv import SetParameters, SetParametersAtomically
from rclpy.exceptions import InvalidHandle
from rclpy.executors import SingleThreadedExecutor, TimeoutException
from rclpy.lifecycle import LifecycleNode
from rclpy.service import Service

from trt_infer_ros.ros.node.parameters import set_all, set_each

log = logging.getLogger(__name__)

_GOES_ON = "The node goes on. Please report this, with the traceback from its log."


def guard_services(node: LifecycleNode) -> None:
    """Makes each of the node's services answer with a refusal where rclpy would raise."""
    for service in node.services:
        service.callback = partial(_answer, node, service, service.callback)


def log_unexpected(what: str, error: BaseException) -> str:
    """Logs a fault that no check has caught, and returns the words for the caller."""
    text = f"{what} failed: {type(error).__name__}: {error}\n{_GOES_ON}"
    log.error("%s", text, exc_info=error)
    return text


def _answer(
    node: LifecycleNode, service: Any, rclpy_callback: Callable, request: Any, response: Any
) -> Any:
    kind = service.srv_type
    try:
        if kind is SetParameters:
            return kind.Response(results=set_each(node, request.parameters))
        if kind is SetParametersAtomically:
            return kind.Response(result=set_all(node, request.parameters))
        if kind is ChangeState and (reason := _why_invalid(node, request.transition)):
            log.warning("%s", reason)
            return kind.Response(success=False)
        return rclpy_callback(request, response)
    except Exception as error:
        reason = log_unexpected(f"a request to {service.srv_name}", error)
    refusal = SetParametersResult(successful=False, reason=reason)
    if kind is SetParameters:
        return kind.Response(results=[refusal] * len(request.parameters))
    if kind is SetParametersAtomically:
        return kind.Response(result=refusal)
    return kind.Response()  # empty, or not a success


def _why_invalid(node: LifecycleNode, wanted: Transition) -> str | None:
    """None if the node's present state has this lifecycle transition."""
    machine = node._state_machine
    state = machine.current_state[1]
    allowed = {number: label for number, label, *_ in machine.available_transitions}
    if wanted.label in allowed.values():
        return None
    if not wanted.label and wanted.id in allowed:  # as in rclpy, a label wins over an id
        return None
    labels = {number: label for number, label, *_ in machine.transition_graph}
    name = wanted.label[:60] or labels.get(wanted.id, wanted.id)
    fix = "Start the node again."
    if allowed:
        choices = " or ".join(f"{label} (id {number})" for number, label in allowed.items())
        fix = f"Ask for {choices}."
    if name == "configure" and state == "active":
        fix += " Under a lifecycle manager, start the node with autostart:=false."
    return f"the node cannot take the transition {name!r} while it is {state}.\n{fix}"


class GuardedExecutor(SingleThreadedExecutor):
    """Runs the node on one thread, and outlives a callback that raises.

    That includes a reply to a caller that has gone. A failure of the wait itself is still raised.
    """

    def __init__(self, lock: AbstractContextManager[Any]) -> None:
        """`lock` is held while a callback runs."""
        super().__init__()
        self._callback_lock = lock
        self._is_stopped = False

    def spin_until_stopped(self) -> None:
        while not self._is_stopped:
            self.spin_once()

    def stop(self) -> None:
        """From any thread."""
        self._is_stopped = True
        self.create_task(lambda: None)  # which ends a wait

    def spin_once(self, timeout_sec: float | None = None) -> None:
        try:
            task, _, _ = self.wait_for_ready_callbacks(timeout_sec=timeout_sec)
        except (TimeoutException, InvalidHandle):  # another thread may destroy what it waits on
            return
        with self._callback_lock:
            task()
        error = task.exception()
        if error and not isinstance(error, InvalidHandle):
            log_unexpected("a callback", error)

    def _take_service(self, service: Service) -> Any:
        """If this raised, rclpy would never run another callback of the service's group."""
        try:
            return super()._take_service(service)
        except Exception as error:
            log_unexpected(f"reading a request to {service.srv_name}", error)
            return None
