"""The settings as ROS parameters: declaring, reading and setting them.

rclpy sets a request's parameters one by one, so a new model and its classes would each be checked
against the other's old value. It also raises on an unknown type, and deletes an unset parameter.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from rcl_interfaces.msg import Parameter as ParameterMessage
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.ros.params_file import listed_models
from trt_infer_ros.ros.qos import declare_overrides
from trt_infer_ros.settings import OPTIONS, Option, Settings
from trt_infer_ros.settings.options import (
    RELOADING,
    model_of,
    options_for,
    read_models,
    refuse_option,
    unprefixed,
)
from trt_infer_ros.settings.unknown_names import check_unknown_names


def declare_settings(node: Node) -> None:
    """Declares the options that are not yet declared, with those of each name in `models`."""
    _declare(node, OPTIONS)
    _declare(node, options_of_node(node))
    declare_overrides(node)


def options_of_node(node: Node) -> dict[str, Option]:
    """The options that the node has with its present `models`, by their parameters' names."""
    return options_for(_models(node))


def _models(node: Node) -> tuple[str, ...]:
    return listed_models(node.get_parameter("models").value)


def _declare(node: Node, options: Mapping[str, Option]) -> None:
    for name, option in options.items():
        if node.has_parameter(name):
            continue
        default = option.default
        if name not in OPTIONS:
            default = f"as {unprefixed(name)}"
        # Dynamic typing lets 1 stand for 1.0, and one topic for a list of them.
        descriptor = ParameterDescriptor(
            description=f"{option.help} (default: {default})", dynamic_typing=True
        )
        node.declare_parameter(name, _default_value(name), descriptor)


def _default_value(name: str) -> Any:
    """The empty text stands for no value: a model then has the option without its prefix."""
    if name not in OPTIONS:
        return ""
    value = OPTIONS[name].unset
    if value is None or value == ():  # ROS would read [] as an array of bytes
        return ""
    if isinstance(value, tuple):
        return [str(each) for each in value]
    return value


def read_settings(node: Node) -> Settings:
    """The node's parameters as settings. Raises SettingsError for a wrong name or value."""
    models = read_models(node.get_parameter("models").value)
    declare_settings(node)
    known = options_for(models)
    # rclpy keeps quiet about values that were given for a name that nobody declared.
    given = {}
    for name, parameter in node._parameter_overrides.items():
        if name in known or not node.has_parameter(name):
            given[name] = parameter.value
    check_unknown_names(given, models)
    return Settings.parse({name: node.get_parameter(name).value for name in known})


def set_each(node: Node, messages: Sequence[ParameterMessage]) -> list[SetParametersResult]:
    """A model and what goes with it are one change. The rest succeed or fail one by one."""
    results: dict[int, SetParametersResult] = {}
    for index, message in enumerate(messages):
        if message.name == "models":  # first, since it decides which parameters there are
            results[index] = set_all(node, [message])
    for change in _model_changes(node, messages):
        if change.keys() & results.keys():
            continue
        result = node.set_parameters_atomically(list(change.values()))
        if result.successful:
            results |= dict.fromkeys(change, result)
    in_order = []
    for index, message in enumerate(messages):
        in_order.append(results.get(index) or set_all(node, [message]))
    return in_order


def _model_changes(node: Node, messages: Sequence[ParameterMessage]) -> list[dict[int, Parameter]]:
    """The parameters to try together, by their place in the request, for each model that loads."""
    models = _models(node)
    everything: dict[int, Parameter] = {}
    by_model: dict[str, dict[int, Parameter]] = {}
    for index, message in enumerate(messages):
        if not _goes_with_model(unprefixed(message.name)):
            continue
        with suppress(SettingsError):  # it is refused alone, later
            everything[index] = _read(node, message, models)
            by_model.setdefault(model_of(message.name), {})[index] = everything[index]
    changes = [change for change in by_model.values() if _loads_a_model(change)]
    if len(by_model) > 1 and _loads_a_model(by_model.get("", {})):
        changes.insert(0, everything)  # a new default may go with any model's own classes
    return changes


def _goes_with_model(name: str) -> bool:
    """Whether an option is chosen with one model in mind."""
    return name in RELOADING or (name in OPTIONS and OPTIONS[name].group == "results")


def _loads_a_model(change: Mapping[int, Parameter]) -> bool:
    """New prompts count too: they are new classes."""
    names = {unprefixed(parameter.name) for parameter in change.values()}
    return "prompts" in names or not names.isdisjoint(RELOADING)


def set_all(node: Node, messages: Sequence[ParameterMessage]) -> SetParametersResult:
    """Sets all of the parameters, or none. They may name new models, and set their options."""
    old_models = node.get_parameter("models")
    new_models = old_models
    models = _models(node)
    try:
        for message in messages:
            if message.name == "models":
                new_models = _read(node, message, models)
                models = read_models(new_models.value)
        parameters = [_read(node, message, models) for message in messages]
    except SettingsError as error:
        return SetParametersResult(successful=False, reason=str(error))
    if all(node.has_parameter(name) for name in options_for(models)):
        return node.set_parameters_atomically(parameters)

    result = node.set_parameters_atomically([new_models])
    if result.successful:
        declare_settings(node)
        result = node.set_parameters_atomically(parameters)
        if not result.successful:
            node.set_parameters_atomically([old_models])
    return result


def _read(node: Node, message: ParameterMessage, models: Sequence[str]) -> Parameter:
    """Raises SettingsError for what is wrong whatever the other parameters are."""
    name = message.name
    options = options_for(models)
    is_of_ros = node.has_parameter(name) and unprefixed(name) not in OPTIONS
    if name not in options and not is_of_ros:
        raise refuse_option(name, models)
    try:
        parameter = Parameter.from_parameter_msg(message)
    except ValueError:
        raise SettingsError(
            f"{name} cannot have a value of type {message.value.type}.\n"
            "Use a type from rcl_interfaces/msg/ParameterType."
        ) from None
    if is_of_ros:
        return parameter
    options[name].read(parameter.value)
    if parameter.value is None:
        return Parameter(name, value=_default_value(name))
    return parameter
