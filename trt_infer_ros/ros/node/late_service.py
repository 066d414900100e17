"""A service whose callback returns at once, and whose reply is sent later."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile

log = logging.getLogger(__name__)

Reply = Callable[[Any], None]  # takes the response


class LateService:
    """For requests without fields. It needs nothing of the executor, which differs between distros.

    rclpy gives a request's identity only to `send_response`, so that call is where one begins.
    """

    def __init__(
        self, node: Node, kind: Any, name: str, on_request: Callable[[Reply], None], *, queue: int
    ) -> None:
        self._node = node
        self._on_request = on_request
        self._service = node.create_service(
            kind, name, lambda _, response: response, qos_profile=QoSProfile(depth=queue)
        )
        self._send = self._service.send_response
        vars(self._service)["send_response"] = self._begin

    def _begin(self, _response: Any, caller: Any) -> None:
        self._on_request(partial(self._reply, caller))

    def _reply(self, caller: Any, response: Any) -> None:
        try:
            self._send(response, caller)
        except Exception as error:  # a caller that has gone must not cost the others their reply
            log.warning("a reply of %s was not sent: %s", self._service.srv_name, error)

    def close(self) -> None:
        self._node.destroy_service(self._service)
