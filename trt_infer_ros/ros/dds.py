"""The DDS settings that large frames need."""

import os
from collections.abc import Mapping
from pathlib import Path

from trt_infer_ros.storage import share_dir
from trt_infer_ros.telemetry.machine.dds import (
    CYCLONE,
    FAST_DDS,
    PROFILE_VARIABLES,
    default_profile,
    is_confined,
    profile_variable,
    shipped_profile,
)

PROFILE = profile_variable(os.environ)


def localhost_only(environment: Mapping[str, str]) -> dict[str, str]:
    """The variable that keeps this distribution's DDS traffic on this machine."""
    if environment.get("ROS_DISTRO") == "humble":
        return {"ROS_LOCALHOST_ONLY": "1"}
    return {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}


def large_frame_profile(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that apply our DDS profiles; none where the user has their own."""
    variables = {}
    fast_dds = profile_variable(environment)
    users_variables = (PROFILE_VARIABLES[0], fast_dds, "FASTDDS_BUILTIN_TRANSPORTS")
    has_variable = any(map(environment.get, users_variables))
    if not has_variable and not Path(default_profile(environment)).exists():
        profile = shipped_profile(FAST_DDS, confined=is_confined(environment))
        variables[fast_dds] = str(share_dir() / profile)
    uses_cyclone = "cyclonedds" in environment.get("RMW_IMPLEMENTATION", "")
    if uses_cyclone and not environment.get("CYCLONEDDS_URI"):
        variables["CYCLONEDDS_URI"] = f"file://{share_dir() / shipped_profile(CYCLONE)}"
    return variables
