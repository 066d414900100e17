"""The settings as ROS parameters: declaring, reading and setting them.

rclpy sets a request's parameters one by one, so a new model and its classes would each be checked
against the other's old value. It also raises on an unknown type, and deletes an unset parameter.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches

from rcl_interfaces.msg import Parameter as ParameterMessage
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.settings import OPTIONS, Settings
from trt_infer_ros.settings.option import unknown_option
from trt_infer_ros.settings.options import RELOADING
from trt_infer_ros.settings.other_names import advice, other_name

log = logging.getLogger(__name__)

# What is chosen with one model in mind.
_WITH_MODEL = {*RELOADING, *(name for name, each in OPTIONS.items() if each.group == "results")}


def declare_settings(node: Node) -> None:
    for option in OPTIONS.values():
        # Dynamic typing lets 1 stand for 1.0, and one topic for a list of them.
        descriptor = ParameterDescriptor(
            description=f"{option.help} (default: {option.default})", dynamic_typing=True
        )
        node.declare_parameter(option.name, _default(option.name).value, descriptor)


def _default(name: str) -> Parameter:
    value = OPTIONS[name].unset
    if isinstance(value, tuple):
        value = [str(each) for each in value] or ""  # ROS would read [] as an array of bytes
    return Parameter(name, value="" if value is None else value)


def read_settings(node: Node) -> Settings:
    # rclpy keeps quiet about values that were given for a name that nobody declared.
    for name in node._parameter_overrides:
        if node.has_parameter(name) or name.startswith("qos_overrides."):
            continue
        outer, _, inner = name.partition(".")
        if outer in OPTIONS:
            raise SettingsError(
                f"{outer} has '{inner}' nested under it.\nWrite it as '{outer}: VALUE'."
            )
        hint = advice(name, OPTIONS, cutoff=0.8)
        # Another detector's name may be meant for that one, whose file this node shares.
        close = get_close_matches(name.lower().replace("-", "_"), OPTIONS, n=1, cutoff=0.8)
        if close and not (other_name(name) and OPTIONS[close[0]].group == "robot"):
            raise SettingsError(
                f"there is no parameter '{name}'.{hint}\n"
                "Correct it; if it is another node's, put it under that node's name."
            )
        log.warning("ignoring the parameter '%s', which this node does not have.%s", name, hint)
    return Settings.parse({name: node.get_parameter(name).value for name in OPTIONS})


def set_each(node: Node, messages: Sequence[ParameterMessage]) -> list[SetParametersResult]:
    """A model and what goes with it are one change. The rest succeed or fail one by one."""
    together: dict[int, Parameter] = {}
    for index, message in enumerate(messages):
        if message.name in _WITH_MODEL:
            with suppress(SettingsError):  # it is refused alone, below
                together[index] = _read(node, message)
    done: dict[int, SetParametersResult] = {}
    if any(each.name in RELOADING for each in together.values()):
        result = node.set_parameters_atomically(list(together.values()))
        done = dict.fromkeys(together, result) if result.successful else {}
    return [done.get(index) or set_all(node, [each]) for index, each in enumerate(messages)]


def set_all(node: Node, messages: Sequence[ParameterMessage]) -> SetParametersResult:
    try:
        parameters = [_read(node, each) for each in messages]
    except SettingsError as error:
        return SetParametersResult(successful=False, reason=str(error))
    return node.set_parameters_atomically(parameters)


def _read(node: Node, message: ParameterMessage) -> Parameter:
    """Raises SettingsError for what is wrong whatever the other parameters are."""
    name = message.name
    if not node.has_parameter(name):
        raise unknown_option(name, OPTIONS)
    try:
        parameter = Parameter.from_parameter_msg(message)
    except ValueError:
        raise SettingsError(
            f"{name} cannot have a value of type {message.value.type}.\n"
            "Use a type from rcl_interfaces/msg/ParameterType."
        ) from None
    if name not in OPTIONS:
        return parameter
    OPTIONS[name].read(parameter.value)
    return _default(name) if parameter.value is None else parameter
