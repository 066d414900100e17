"""`<image topic>/enable`, which switches one camera on or off."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.parameter import Parameter
from std_srvs.srv import SetBool

from trt_infer_ros.ros.topics import CameraTopics


class CameraSwitches:
    """Each sets `disabled_topics`, so the parameter always shows which cameras are off."""

    def __init__(
        self, node: Node, cameras: Sequence[CameraTopics], disabled: Callable[[], set[int]]
    ) -> None:
        """`disabled` gives the cameras that are off now."""
        self._node = node
        self._cameras = cameras
        self._disabled = disabled
        self._services = []
        for camera, topics in enumerate(cameras):
            switch = partial(self._switch, camera)
            self._services.append(node.create_service(SetBool, f"{topics.image}/enable", switch))

    def _switch(self, camera: int, request: Any, response: Any) -> Any:
        disabled = self._disabled() - {camera}
        state = "enabled"
        if not request.data:
            disabled.add(camera)
            state = "disabled"
        names = [self._cameras[each].given for each in sorted(disabled)]
        parameter = Parameter("disabled_topics", Parameter.Type.STRING_ARRAY, names)
        outcome = self._node.set_parameters_atomically([parameter])
        response.success = outcome.successful
        response.message = outcome.reason or f"{self._cameras[camera].image} is {state}"
        return response

    def close(self) -> None:
        for service in self._services:
            self._node.destroy_service(service)
