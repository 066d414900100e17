"""Keeps a process, and those that it starts, off the network and out of a robot's graph."""

import logging
import os
import re
from pathlib import Path

from trt_infer_ros.board import read_text
from trt_infer_ros.errors import SetupError
from trt_infer_ros.ros.dds import large_frame_profile, localhost_only
from trt_infer_ros.storage import share_dir, sourced_prefixes
from trt_infer_ros.telemetry.machine.dds import (
    CYCLONE,
    FAST_DDS,
    PROFILE_VARIABLES,
    default_profile,
    profile_variable,
    shipped_profile,
)

log = logging.getLogger(__name__)

# These obey ROS's localhost variables. rmw_zenoh joins the robot's router whatever they say.
CONFINABLE = FAST_DDS, CYCLONE, "rmw_fastrtps_dynamic_cpp"
# The ports of these domains lie above those that Linux hands out.
SPARE_DOMAINS = range(215, 231)
# Each of these would reach the network in spite of the confinement.
_PEER_VARIABLES = (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "ROS_SUPER_CLIENT",
    "ROS2_EASY_MODE",
    "FASTDDS_ENVIRONMENT_FILE",
)
# So would these parts of a profile, Fast DDS's and then Cyclone's.
_NETWORK_SETTINGS = re.compile(
    r"<type>\s*(UDP|TCP)|<(locator|discoveryProtocol|builtinTransports|easy_mode_ip)\b"
    r"|<(Peer|NetworkInterface|AllowMulticast)",
    re.IGNORECASE,
)


def choose_local_middleware() -> None:
    """Replaces one that cannot be confined. Call it before rclpy is imported, which loads one."""
    chosen = os.environ.get("RMW_IMPLEMENTATION")
    installed = _installed_middlewares()
    could_load = installed
    if chosen:
        could_load = {chosen}
    if could_load.issubset(CONFINABLE):
        return
    confinable = [name for name in CONFINABLE if name in installed]
    if not confinable:
        raise _cannot_confine(chosen or min(installed))
    local = confinable[0]
    if chosen:
        log.info("using %s, because %s cannot be kept on this machine", local, chosen)
    os.environ["RMW_IMPLEMENTATION"] = local


def confine_to_this_machine() -> None:
    """Sets up this process, and those that it starts, for large frames on localhost only."""
    middleware = os.environ.get("RMW_IMPLEMENTATION") or FAST_DDS
    if middleware not in CONFINABLE:
        raise _cannot_confine(middleware)
    for name in _PEER_VARIABLES:
        os.environ.pop(name, None)
    os.environ.update(localhost_only(os.environ))
    _drop_fast_dds_network_profiles()
    _drop_cyclone_network_profile()
    os.environ.update(large_frame_profile(os.environ))


def leave_the_domain() -> None:
    """A robot's nodes on this machine would otherwise get our /diagnostics and /rosout."""
    others = [each for each in SPARE_DOMAINS if str(each) != os.environ.get("ROS_DOMAIN_ID")]
    os.environ["ROS_DOMAIN_ID"] = str(others[os.getpid() % len(others)])


def _installed_middlewares() -> set[str]:
    names = set()
    for prefix in sourced_prefixes():
        index = prefix / "share/ament_index/resource_index/rmw_typesupport"
        names |= {entry.name for entry in index.glob("*")}
    return names - {"rmw_implementation"}  # which only loads the others


def _cannot_confine(middleware: str) -> SetupError:
    return SetupError(
        f"{middleware} cannot be kept on this machine.\n"
        f"Install ros-$ROS_DISTRO-rmw-fastrtps-cpp, and set RMW_IMPLEMENTATION={FAST_DDS}."
    )


def _drop_fast_dds_network_profiles() -> None:
    for variable in PROFILE_VARIABLES:
        file = Path(os.environ.get(variable, ""))
        if file.name == shipped_profile(FAST_DDS).name or _must_drop(file, read_text(file)):
            del os.environ[variable]
    in_this_folder = Path(default_profile(os.environ))
    if _must_drop(in_this_folder, read_text(in_this_folder)):
        os.environ["SKIP_DEFAULT_XML_FILE"] = "1"
        ours = share_dir() / shipped_profile(FAST_DDS, confined=True)
        if not any(map(os.environ.get, PROFILE_VARIABLES)):
            os.environ[profile_variable(os.environ)] = str(ours)


def _drop_cyclone_network_profile() -> None:
    listed = os.environ.get("CYCLONEDDS_URI", "")  # files and pieces of XML
    xml = listed
    for entry in listed.split(","):
        file = Path(entry.strip().removeprefix("file://"))
        xml += read_text(file) or ""
    if _must_drop("CYCLONEDDS_URI", xml):
        del os.environ["CYCLONEDDS_URI"]


def _must_drop(profile: Path | str, xml: str | None) -> bool:
    """Says so in the log, since the figures are then not those of the user's own settings."""
    settings = re.sub(r"<!--.*?-->", "", xml or "", flags=re.DOTALL)
    if not _NETWORK_SETTINGS.search(settings):
        return False
    log.info("leaving out %s, because it would reach the network", profile)
    return True
