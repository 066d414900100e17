"""`trt-infer replay` as a launch description, with each of its options as an argument."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction
from launch.logging import get_logger

from launch import Action, LaunchContext, LaunchDescription
from trt_infer_ros.errors import SettingsError
from trt_infer_ros.replay.files import forget_last_verdict
from trt_infer_ros.ros.launch_arguments import (
    ignored,
    misspellings,
    optional_argument,
    without_secrets,
)
from trt_infer_ros.ros.launched import STOP_TIMEOUT_S
from trt_infer_ros.settings import OPTIONS
from trt_infer_ros.settings.options import model_of, unprefixed
from trt_infer_ros.settings.other_names import advice, is_common_word
from trt_infer_ros.signals import launch_environment
from trt_infer_ros.storage import installed_executable

# By name: the description, and the default.
_DECLARED = {
    **{name: (option.help, option.default) for name, option in OPTIONS.items()},
    "image_topics": ("The bag's topics to play", "all that hold pictures"),
    "launch": ("The preset to start, such as orin_dla", "detect"),
    "params_file": ("A YAML file of the node's parameters", "none"),
    "params_node": ("Whose parameters, if that file is for several nodes", "none"),
    "namespace": ("The node's namespace", "a private one, in a ROS domain of its own"),
    "use_sim_time": ("Passed to the node. The replay publishes no /clock", "false"),
    "shared_frames": ("Play the bag in shared memory, and not over DDS", "false"),
    "rate": ("Times the recorded pace", "1"),
    "hz": ("Frames a second for each camera", "the recorded pace"),
    "loops": ("Times through the bag", "1"),
    "duration": ("Seconds to play, looping the bag", "none"),
    "max_p99_ms": ("The limit on end-to-end latency", "none"),
    "max_loss": ("The fraction of frames that may get no answer, or none in 3D", "0.01"),
    "max_late": ("The fraction of a model's results that may miss its deadline_ms", "0.01"),
    "max_stage_ms": ("Limits on stages at p99, as inference=5,queue=2", "none"),
    "max_slip_ms": ("The limit on the player's lateness at p99", "one frame period"),
    "baseline": ("An earlier report of this bag to compare with", "none"),
    "max_regression": ("The fraction by which latency may exceed the baseline's", "0.2"),
    "max_changed": ("The fraction of frames whose detections may change", "0"),
    "report": ("Where to save the JSON report", "none"),
    "junit": ("Where to save JUnit XML", "none"),
    "html": ("Where to save the page", "none"),
    "trace": ("Where to save the Perfetto timeline", "none"),
}
del _DECLARED["detection_topics"], _DECLARED["autostart"], _DECLARED["on_demand"]  # no such flags
ARGUMENTS = {name: description for name, (description, _) in _DECLARED.items()}


class ReplayFailedError(Exception):
    """Raised inside a launch, which would otherwise end with status 0."""


def describe_replay() -> LaunchDescription:
    """The launch description of replay.launch.py."""
    bag = DeclareLaunchArgument("bag", description="The bag to play")
    description = LaunchDescription([bag])
    for name, (text, default) in _DECLARED.items():
        description.add_action(optional_argument(name, text, default))
    description.add_action(OpaqueFunction(function=_start))
    return description


def _start(context: LaunchContext) -> list[Action]:
    given = without_secrets(context.launch_configurations)
    if given["junit"]:
        forget_last_verdict([f"--junit={given['junit']}"])
    others = [name for name in given if not _is_for_one_model(name)]
    _refuse_unknown(others)
    for warning in ignored(others, ["bag", *ARGUMENTS]):
        get_logger("trt_infer").warning(warning)
    replay = ExecuteProcess(
        cmd=[*_executable(), "replay", *_flags(given), "--", given["bag"]],
        name="replay",
        additional_env=launch_environment(),
        output="screen",
        sigterm_timeout=str(STOP_TIMEOUT_S),  # it has a node of its own to stop
        on_exit=_fail_with_replay,
    )
    return [replay]


def _executable() -> list[str]:
    if installed := installed_executable("trt-infer"):
        return [str(installed)]
    return [sys.executable, "-m", "trt_infer_ros"]


def _is_for_one_model(name: str) -> bool:
    """As people.model is. A near miss counts too, so that the replay refuses it."""
    if not model_of(name):
        return False
    option = unprefixed(name)
    if option in ARGUMENTS or option.lower().startswith("max"):
        return True
    return bool(misspellings([option], ARGUMENTS)) and not is_common_word(option)


def _flags(given: Mapping[str, str]) -> list[str]:
    """The launch arguments that are set, as flags of `trt-infer replay`."""
    flags = []
    for name in (*ARGUMENTS, *filter(_is_for_one_model, given)):
        if given[name] and name != "shared_frames":
            flags.append(f"--{name.replace('_', '-')}={given[name]}")
    if OPTIONS["shared_frames"].read(given["shared_frames"] or "off") != "off":
        flags.append("--shared-frames")
    return flags


def _refuse_unknown(given: Iterable[str]) -> None:
    """A limit under a wrong name would not be checked, and the replay would pass."""
    known = ["bag", *ARGUMENTS]
    unknown = []
    for name in given:
        if name.lower().startswith("max") and name not in known:
            unknown.append(name)
    for name in misspellings(given, known):
        if not is_common_word(name):
            unknown.append(name)
    if unknown:
        first = min(unknown)
        raise SettingsError(
            f"there is no argument '{first}'.{advice(first, known)}\n"
            "Use those that --show-args lists."
        )


def _fail_with_replay(event: Any, context: LaunchContext) -> None:
    if event.returncode:
        raise ReplayFailedError(f"the replay ended with status {event.returncode}; see above")
