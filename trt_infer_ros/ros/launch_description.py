"""What every launch file of this package does: the node, with each setting as an argument."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from launch.actions import DeclareLaunchArgument, GroupAction, LogInfo, OpaqueFunction, TimerAction
from launch.logging import get_logger
from launch_ros.actions import Node
from launch_ros.utilities import make_namespace_absolute, prefix_namespace

from launch import Action, LaunchContext, LaunchDescription
from trt_infer_ros.errors import SettingsError
from trt_infer_ros.passwords import hide
from trt_infer_ros.ros.dds import large_frame_profile
from trt_infer_ros.ros.launch_arguments import (
    ignored,
    optional_argument,
    overruled,
    without_secrets,
)
from trt_infer_ros.ros.launch_camera import (
    CAMERA_ARGUMENTS,
    SOURCE,
    camera_environment,
    camera_flags,
    each_camera,
)
from trt_infer_ros.ros.params_file import NODE_NAME, listed_models, locate_params_file
from trt_infer_ros.ros.params_sections import ROS_KEY, read_sections, values_for
from trt_infer_ros.settings import OPTIONS, parsers
from trt_infer_ros.settings.options import options_for
from trt_infer_ros.signals import launch_environment
from trt_infer_ros.storage import installed_executable, share_dir

Arguments = Mapping[str, str]
# The arguments that are not settings: each one's description and default.
OWN_ARGUMENTS = {
    "params_file": (
        "A YAML file of parameters. It wins over the preset, and arguments win over it",
        "none",
    ),
    "namespace": ("The node's namespace", "none"),
    "node_name": ("The node's name", NODE_NAME),
    "use_sim_time": ("Follow /clock", "false"),
    "respawn": ("Start the node again after a fault, but never after a bad set-up", "false"),
}
# The defaults of a robot's presets. Nobody is there to start it again, or to plug in first.
UNATTENDED = {"respawn": "true", "camera_retry": "true"}
EXECUTABLES = {"node": "inference_node", "camera": "camera_node"}  # by verb
SETUP_ERROR = 2
RESPAWN_DELAY_S = 1.0


class NodeFailedError(Exception):
    """Raised inside a launch, which would otherwise end with status 0."""


def describe(
    preset: str | None = None,
    *,
    arguments: Sequence[DeclareLaunchArgument] = (),
    derive: Callable[[Arguments], Arguments] = lambda _: {},
    unattended: bool = False,
) -> LaunchDescription:
    """The launch description of the node, with an argument for each setting.

    `preset` names a YAML file in config/. `derive` turns extra `arguments` into settings.
    `unattended` turns on `respawn` and `camera_retry`, unless they are given.
    """
    preset_values = _read_preset(preset)
    defaults: Arguments = {}
    if unattended:
        defaults = UNATTENDED
    declared = list(arguments)
    for name, (description, default) in (OWN_ARGUMENTS | CAMERA_ARGUMENTS).items():
        declared.append(optional_argument(name, description, defaults.get(name, default)))
    for name, option in OPTIONS.items():
        shown = preset_values.get(name, option.default)
        declared.append(optional_argument(name, option.help, shown))

    def start(context: LaunchContext) -> list[Action]:
        given = _given_arguments(context)
        values = {**defaults, **derive(given), **given}
        from_file = _from_params_file(given)
        parameters = {**preset_values, **from_file, **values}
        models = listed_models(parameters.get("models"))
        _log_ignored(given, declared, models)
        _log_overruled_file(values, from_file)
        for name, value in overruled(given, preset_values).items():
            if name not in from_file:
                get_logger("trt_infer").info(
                    f"{name}:={given[name]} wins over '{name}: {value}' in the {preset} preset"
                )
        nodes: list[Action] = [_detector(values, preset, models)]
        if SOURCE in given:
            nodes += _cameras(values, parameters)
        return nodes

    return LaunchDescription([*declared, OpaqueFunction(function=start)])


def _preset_file(preset: str) -> Path:
    return share_dir() / "config" / f"{preset}.yaml"


def _read_preset(preset: str | None) -> dict[str, Any]:
    if not preset:
        return {}
    return yaml.safe_load(_preset_file(preset).read_text())["/**"][ROS_KEY]


def _given_arguments(context: LaunchContext) -> dict[str, Any]:
    """Those that have a value, with their passwords hidden."""
    configurations = without_secrets(context.launch_configurations)
    given = {name: value for name, value in configurations.items() if value}
    if SOURCE in given:  # the one argument that needs its password
        given[SOURCE] = context.launch_configurations[SOURCE]
    return given


def _log_ignored(
    given: Arguments, declared: Sequence[DeclareLaunchArgument], models: Sequence[str]
) -> None:
    unused: set[str] = set()
    if SOURCE not in given:  # a parent's camera_name is then no misspelling of camera_rate
        unused = CAMERA_ARGUMENTS.keys() - {SOURCE}
    known = [each.name for each in declared if each.name not in unused]
    names = [name for name in given if name not in unused]
    for warning in ignored(names, known, models):
        get_logger("trt_infer").warning(warning)


def _log_overruled_file(given: Arguments, from_file: Mapping[str, Any]) -> None:
    for name, value in overruled(given, from_file).items():
        get_logger("trt_infer").warning(
            f"the launch argument {name}:={given[name]} wins over '{name}: {hide(value)}' "
            f"in {given['params_file']}.\nIf it is a parent's, or left over from an earlier "
            "include, put each include in a GroupAction with forwarding=False."
        )


def _from_params_file(given: Arguments) -> dict[str, Any]:
    """What params_file sets for this node."""
    if "params_file" not in given:
        return {}
    try:
        sections = read_sections(locate_params_file(given["params_file"]))
    except SettingsError:  # it is reported when the node starts
        return {}
    namespace = prefix_namespace(given.get("ros_namespace"), given.get("namespace", ""))
    parent = make_namespace_absolute(namespace or "").rstrip("/")
    return values_for(f"{parent}/{given.get('node_name', NODE_NAME)}", sections)


def _detector(given: Arguments, preset: str | None, models: Sequence[str]) -> Node:
    files = []
    if preset:
        files.append(_preset_file(preset))
    if "params_file" in given:
        files.append(locate_params_file(given["params_file"]))
        if not files[-1].is_file():  # launch_ros would skip it, and the node run on defaults
            raise SettingsError(f"params_file {files[-1]} does not exist.\nCheck the path.")
    # As flags, which win over every parameter file and reach the node as they were typed.
    flags = []
    for name in options_for(models):
        if name in given:
            flags.append(f"--{name.replace('_', '-')}={given[name]}")
    return _node("node", given.get("node_name", NODE_NAME), flags, files, given)


def _cameras(given: Arguments, parameters: Mapping[str, Any]) -> list[Node]:
    detector = given.get("node_name", NODE_NAME)
    nodes = []
    for camera, own in each_camera(given, parameters).items():
        name = f"{detector}_camera"
        if camera:
            name += f"_{camera}"
        nodes.append(
            _node("camera", name, camera_flags(own, parameters, detector, camera), [], own)
        )
    return nodes


def _node(verb: str, name: str, flags: list[str], files: Sequence[Path], given: Arguments) -> Node:
    parameters: list[Any] = [str(file) for file in files]
    if "use_sim_time" in given:
        parameters.append({"use_sim_time": _flag(given, "use_sim_time")})
    respawn = _flag(given, "respawn")
    environment = large_frame_profile(os.environ) | launch_environment()
    if verb == "camera":
        environment |= camera_environment(given)

    def restore(context: LaunchContext) -> None:
        """By now, launch has left the group that gave the node its namespace and remappings."""
        context.launch_configurations.clear()
        context.launch_configurations.update(given)

    def on_exit(event: Any, context: LaunchContext) -> list[Action] | None:
        if not event.returncode or context.is_shutdown:
            return None
        ended = f"the {verb} ended with status {event.returncode}; its reason is above"
        # Launch's own respawn would also repeat a bad set-up, for ever.
        if not respawn or event.returncode == SETUP_ERROR:
            raise NodeFailedError(ended)
        scope = GroupAction(
            [OpaqueFunction(function=restore), _node(verb, name, flags, files, given)]
        )
        again = TimerAction(period=RESPAWN_DELAY_S, actions=[scope])
        return [LogInfo(msg=f"{ended}. Starting it again"), again]

    return Node(
        **_executable(verb, flags),
        name=name,
        namespace=given.get("namespace", ""),
        parameters=parameters,
        additional_env=environment,
        output="screen",
        on_exit=on_exit,
    )


def _flag(given: Arguments, name: str) -> bool:
    return parsers.named(name, parsers.boolean, given.get(name, False))


def _executable(verb: str, flags: list[str]) -> dict[str, Any]:
    name = EXECUTABLES[verb]
    if installed_executable(name):
        return {"package": "trt_infer_ros", "executable": name, "arguments": flags}
    arguments = ["-m", "trt_infer_ros", verb, *flags]
    return {"executable": sys.executable, "arguments": arguments, "exec_name": name}


def dla_cores(given: Arguments) -> Arguments:
    """The device for a `dla_core` argument of 0, 1 or both."""
    core = given.get("dla_core")
    if core is None:
        return {}
    if core.lower() == "both":
        return {"device": "dla:0,dla:1"}
    if core not in ("0", "1"):
        raise SettingsError(f"dla_core cannot be '{core}'.\nUse 0, 1 or both.")
    return {"device": f"dla:{core}"}
