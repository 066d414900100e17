"""Holds a request for new prompts back until their vectors are made, off the executor.

That takes up to a second, for which 3D results could not wait for TF. The caller still gets one
reply, and every frame that is launched after it has the new prompts.
"""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rcl_interfaces.srv import SetParameters, SetParametersAtomically
from rclpy.node import Node
from rclpy.parameter import Parameter

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.models.prompts import prompt_vectors
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.settings import OPTIONS
from trt_infer_ros.settings.options import model_of, unprefixed


class _Held(NamedTuple):
    """What a service's callback returns in the place of a response."""

    wanted: list[tuple[tuple[str, ...], Path]]  # prompts, each with its cache
    answer: Callable[[], Any]


class PromptRequests:
    """The node's lock guards it. Requests to set parameters keep their order."""

    def __init__(self, node: Node, lanes: Callable[[], Sequence[Lane]]) -> None:
        self._node = node
        self._lanes = lanes
        self._thread = ThreadPoolExecutor(1, "prompts")
        self._held = deque[Callable[[], None]]()  # each answers one request
        for service in node.services:
            if service.srv_type in (SetParameters, SetParametersAtomically):
                service.callback = partial(self._on_request, service.callback)
                # rclpy gives a request's identity only to this call.
                vars(service)["send_response"] = partial(self._on_response, service.send_response)

    def _on_request(self, callback: Callable, request: Any, response: Any) -> Any:
        wanted = []
        for message in request.parameters:
            if unprefixed(message.name) == "prompts":
                wanted += self._wanted_by(message)
        if not (wanted or self._held):
            return callback(request, response)
        return _Held(wanted, partial(callback, request, response))

    def _wanted_by(self, message: Any) -> list[tuple[tuple[str, ...], Path]]:
        try:
            prompts = OPTIONS["prompts"].read(Parameter.from_parameter_msg(message).value)
        except (ValueError, SettingsError):  # the service refuses it
            return []
        wanted = []
        for lane in self._lanes():
            is_meant = model_of(message.name) in ("", lane.name)
            if prompts and is_meant and lane.has_model and lane.model.takes_prompts:
                wanted.append((prompts, lane.settings.cache))
        return wanted

    def _on_response(self, send: Callable, response: Any, caller: Any) -> None:
        if not isinstance(response, _Held):
            send(response, caller)
            return
        self._held.append(lambda: send(response.answer(), caller))
        self._thread.submit(self._prepare, response, self._node.executor)

    def _prepare(self, held: _Held, executor: Any) -> None:
        for prompts, cache in held.wanted:
            with suppress(Exception):  # the service meets it again, and tells the caller
                prompt_vectors(prompts, cache)
        executor.create_task(self._answer_oldest)  # some releases run their newest task first

    def _answer_oldest(self) -> None:
        self._held.popleft()()

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
