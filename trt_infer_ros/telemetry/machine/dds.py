"""Reads a process's DDS transport settings from its environment and its XML profiles."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

from trt_infer_ros.board import read_text

FAST_DDS = "rmw_fastrtps_cpp"
CYCLONE = "rmw_cyclonedds_cpp"
DEFAULT_SEGMENT_BYTES = 512 << 10
PROFILE = "FASTRTPS_DEFAULT_PROFILES_FILE"  # Kilted still reads it, with a warning
PROFILE_VARIABLES = (PROFILE, "FASTDDS_DEFAULT_PROFILES_FILE")

# Cyclone reads kB and MB as powers of two.
_CYCLONE_UNITS = {"": 0, "k": 10, "m": 20, "g": 30}
_RECEIVE_BUFFER = re.compile(r"<SocketReceiveBufferSize\b([^>]*)")
_SIZE_LIMIT = re.compile(r"""(min|max)\s*=\s*["'](\d+(?:\.\d+)?)\s*([kKMG]?)""")
# Fast DDS allows "--" inside a comment, which Python's parser does not.
_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)


@dataclass(frozen=True)
class DdsConfig:
    """The DDS settings of one process that decide whether large frames get through."""

    rmw: str
    profile: str | None = None
    """The configuration in use: a file's name, or a word for where else it came from."""
    unreadable: str | None = None
    """Why that configuration cannot be loaded."""
    segment_bytes: int | None = None
    """Fast DDS: the shared-memory segment that frames are sent through; 0 without one."""
    builtin_transports: bool = False
    """Fast DDS: the profile has its own segment, but left the default one on beside it."""
    receive_bytes: int | None = None
    """Cyclone: the socket receive buffer that it asks for."""
    required_receive_bytes: int | None = None
    """Cyclone: the buffer without which it refuses to start."""
    confined: bool = False
    """ROS is told to keep the traffic on this machine."""
    variable: str = PROFILE
    """Fast DDS: the variable that names a profile in this distribution."""


def is_confined(environ: Mapping[str, str]) -> bool:
    """Whether ROS is told to keep the traffic on this machine."""
    if environ.get("ROS_LOCALHOST_ONLY") == "1":
        return True
    has_range = environ.get("ROS_DISTRO") != "humble"
    return has_range and environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE") == "LOCALHOST"


def profile_variable(environ: Mapping[str, str]) -> str:
    """The variable that names Fast DDS's profile. Kilted has Fast DDS 3, which renamed it."""
    return f"{_fast_dds_name(environ)}_DEFAULT_PROFILES_FILE"


def default_profile(environ: Mapping[str, str]) -> str:
    """The file that Fast DDS looks for in the working directory."""
    return f"DEFAULT_{_fast_dds_name(environ)}_PROFILES.xml"


def _fast_dds_name(environ: Mapping[str, str]) -> str:
    # Distributions are named in alphabetical order.
    if environ.get("ROS_DISTRO", "") >= "kilted":
        return "FASTDDS"
    return "FASTRTPS"


def shipped_profile(rmw: str, *, confined: bool = False) -> Path:
    """Our settings for large frames, under the package's share folder."""
    if rmw == CYCLONE:
        return Path("config/cyclonedds_large_frames.xml")
    # Confined to this machine, ROS adds its own loopback UDP. Ours would undo the confinement.
    if confined:
        return Path("config/fastdds_large_frames_localhost.xml")
    return Path("config/fastdds_large_frames.xml")


def read_dds(environ: Mapping[str, str], *, cwd: Path, root: Path = Path("/")) -> DdsConfig:
    """`root` and `cwd` are where the process finds absolute and relative paths."""
    rmw = environ.get("RMW_IMPLEMENTATION") or FAST_DDS
    if rmw.startswith("rmw_fastrtps"):
        dds = _read_fast_dds(environ, cwd, root)
    elif rmw == CYCLONE:
        dds = _read_cyclone(environ.get("CYCLONEDDS_URI", "").strip(), cwd, root)
    else:
        dds = DdsConfig(rmw)
    return replace(dds, confined=is_confined(environ), variable=profile_variable(environ))


def parse_fast_dds_profile(name: str, xml: str) -> DdsConfig:
    """The shared-memory segment that this XML gives the default participant."""
    try:
        document = ElementTree.fromstring(_COMMENT.sub("", xml))
    except ElementTree.ParseError as error:
        return DdsConfig(FAST_DDS, name, unreadable=f"is not valid XML ({error})")
    rtps = document.find(".//{*}participant[@is_default_profile='true']/{*}rtps")
    if rtps is None:
        return DdsConfig(FAST_DDS, name, segment_bytes=DEFAULT_SEGMENT_BYTES)
    used = set()
    for entry in rtps.iterfind("{*}userTransports/*"):
        transport_id = entry.text or ""
        used.add(transport_id.strip())
    sizes = []
    for transport in document.iterfind(".//{*}transport_descriptor"):
        if _text(transport, "type") == "SHM" and _text(transport, "transport_id") in used:
            sizes.append(_text(transport, "segment_size") or str(DEFAULT_SEGMENT_BYTES))
    if not all(size.isdecimal() for size in sizes):
        return DdsConfig(
            FAST_DDS, name, unreadable="has a segment_size that is not a number of bytes"
        )
    segment = max(map(int, sizes), default=0)
    if _text(rtps, "useBuiltinTransports").lower() in ("false", "0"):
        return DdsConfig(FAST_DDS, name, segment_bytes=segment)
    return DdsConfig(
        FAST_DDS, name, segment_bytes=DEFAULT_SEGMENT_BYTES, builtin_transports=segment > 0
    )


def _read_fast_dds(environ: Mapping[str, str], cwd: Path, root: Path) -> DdsConfig:
    name = environ.get(profile_variable(environ)) or environ.get(PROFILE)
    file = name or default_profile(environ)
    xml = read_text(_locate(file, cwd, root))
    if xml is not None:
        return parse_fast_dds_profile(file, xml)
    if name:
        return DdsConfig(FAST_DDS, name, unreadable="cannot be read")
    if environ.get("FASTDDS_BUILTIN_TRANSPORTS", "").startswith("LARGE_DATA"):
        return DdsConfig(FAST_DDS, "LARGE_DATA")
    return DdsConfig(FAST_DDS, segment_bytes=DEFAULT_SEGMENT_BYTES)


def _read_cyclone(uri: str, cwd: Path, root: Path) -> DdsConfig:
    # The variable lists files and XML fragments. Fragments need no closing tags, hence no parser.
    files, bracket, inline = uri.partition("<")
    names = []
    for entry in files.split(","):
        if name := entry.strip():
            names.append(name.removeprefix("file://"))
    xml = ""
    for name in names:
        text = read_text(_locate(name, cwd, root))
        if text is None:
            return DdsConfig(CYCLONE, name, unreadable="cannot be read")
        xml += text
    sizes = _receive_buffer_sizes(xml + bracket + inline)
    profile = None
    if uri:
        profile = ", ".join(names) or "CYCLONEDDS_URI"
    return DdsConfig(
        CYCLONE,
        profile,
        receive_bytes=max(sizes.values(), default=None),
        required_receive_bytes=sizes.get("min"),
    )


def _receive_buffer_sizes(xml: str) -> dict[str, int]:
    """The "min" and the "max" that Cyclone's configuration states, in bytes."""
    sizes = {}
    for attributes in _RECEIVE_BUFFER.findall(_COMMENT.sub("", xml)):
        for limit, number, unit in _SIZE_LIMIT.findall(attributes):
            unit_bytes = 1 << _CYCLONE_UNITS[unit.lower()]
            sizes[limit] = int(float(number) * unit_bytes)
    return sizes


def _locate(name: str, cwd: Path, root: Path) -> Path:
    if name.startswith("/"):
        return root / name.lstrip("/")
    return cwd / name


def _text(element: ElementTree.Element, child: str) -> str:
    return (element.findtext("{*}" + child) or "").strip()
