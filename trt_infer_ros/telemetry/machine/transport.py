"""What carries frames between processes: their DDS settings, /dev/shm and socket buffers."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from trt_infer_ros.board import entries, read_int, read_match, read_text
from trt_infer_ros.telemetry.machine.dds import FAST_DDS, DdsConfig, read_dds
from trt_infer_ros.transport.shared.address import FOLDER
from trt_infer_ros.transport.shared.library import NAME as LIBRARY

# These load a middleware but publish no frames.
_TOOLS = re.compile(r"ros2-daemon|(^|[/\0])ros2\0launch\0")
_SEGMENT_LOCK = re.compile(r"/(dev/shm/fast(?:rtps|dds)_[0-9a-f]+)_el")
# Columns of /proc/net/udp.
_INODE = 9
_DROPS = -1


@dataclass(frozen=True)
class RosProcess:
    """Another ROS process on this machine, and its DDS settings."""

    pid: int
    name: str
    dds: DdsConfig
    shares: bool = False  # whether it runs under `trt-infer share`


@dataclass(frozen=True)
class Transport:
    """This process's DDS settings, and the system's limits on shared memory and sockets."""

    dds: DdsConfig
    shm_free_bytes: int | None
    rmem_max: int | None
    wmem_max: int | None


def read_transport(root: Path = Path("/")) -> Transport:
    """The limits come from under `root`, and the DDS settings from this process."""
    return Transport(
        dds=read_dds(os.environ, cwd=Path()),
        shm_free_bytes=_free_bytes(root / "dev/shm"),
        rmem_max=read_int(root / "proc/sys/net/core/rmem_max"),
        wmem_max=read_int(root / "proc/sys/net/core/wmem_max"),
    )


def _free_bytes(folder: Path) -> int | None:
    try:
        usage = os.statvfs(folder)
    except OSError:
        return None
    if not usage.f_blocks:  # a tmpfs without a size limit reports no blocks at all
        return None
    return usage.f_bavail * usage.f_frsize


def count_shared_cameras(root: Path = Path("/")) -> int:
    """The cameras that offer shared frames in this ROS domain. A killed one leaves only a file."""
    given = os.environ.get("ROS_DOMAIN_ID", "").strip()
    domain = re.escape(given.lstrip("0") or "0")
    listening = rf" 00010000 .* {FOLDER}/trt_infer_frames\.{domain}\.[0-9a-f]+$"
    sockets = read_text(root / "proc/net/unix") or ""
    return len(re.findall(listening, sockets, re.MULTILINE))


def count_dropped_datagrams() -> int:
    """Those that the kernel has thrown away because a UDP socket of this process was full."""
    own = set()
    for descriptor in entries(Path("/proc/self/fd"), r"\d+"):
        with suppress(OSError):
            own.add(os.readlink(descriptor))
    dropped = 0
    for name in ("udp", "udp6"):
        table = read_text(Path("/proc/self/net", name)) or ""
        for line in table.splitlines()[1:]:
            row = line.split()
            if f"socket:[{row[_INODE]}]" in own:
                dropped += int(row[_DROPS])
    return dropped


def read_ros_processes(root: Path = Path("/")) -> tuple[RosProcess, ...]:
    """The other processes that have a middleware loaded, among those that this user may read."""
    processes = []
    for folder in entries(root / "proc", r"\d+"):
        if int(folder.name) == os.getpid():
            continue
        if process := _read_process(folder):
            processes.append(process)
    return tuple(processes)


def _read_process(folder: Path) -> RosProcess | None:
    rmw = read_match(folder / "maps", r"/lib(rmw_(?:fastrtps|fastrtps_dynamic|cyclonedds)_cpp)\.so")
    if not rmw:
        return None
    command = read_text(folder / "cmdline") or ""
    variables = read_text(folder / "environ")
    if variables is None or _TOOLS.search(command):
        return None
    environ = {}  # only its DDS settings are kept
    for variable in variables.split("\0"):
        name, _, value = variable.partition("=")
        environ[name] = value
    # A process in a container sees other files, so they are read through its own root.
    dds = read_dds(environ | {"RMW_IMPLEMENTATION": rmw}, cwd=folder / "cwd", root=folder / "root")
    if dds.rmw == FAST_DDS and not dds.profile and (segment := _segment_in_use(folder)):
        dds = replace(dds, segment_bytes=segment)
    shares = LIBRARY in environ.get("LD_PRELOAD", "")
    return RosProcess(int(folder.name), _process_name(folder, command), dds, shares)


def _process_name(folder: Path, command: str) -> str:
    if node := re.search(r"__node:=([^\0]+)", command):
        return node[1]
    return read_text(folder / "comm") or "?"


def _segment_in_use(folder: Path) -> int:
    """/proc shows the environment at start, so a profile set later shows only in its segment."""
    sizes = [0]
    for descriptor in entries(folder / "fd", r"\d+"):
        with suppress(OSError):
            # Readers map a segment too, but only its owner holds the lock file.
            if lock := _SEGMENT_LOCK.fullmatch(os.readlink(descriptor)):
                segment = folder / "root" / lock[1]
                sizes.append(segment.stat().st_size)
    return max(sizes)
