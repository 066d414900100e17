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
_INODE = 9  # among the columns of /proc/net/udp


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
    try:
        shm = os.statvfs(root / "dev/shm")
        # A tmpfs without a size limit reports no blocks at all.
        shm_free = shm.f_bavail * shm.f_frsize if shm.f_blocks else None
    except OSError:
        shm_free = None
    return Transport(
        dds=read_dds(os.environ, cwd=Path()),
        shm_free_bytes=shm_free,
        rmem_max=read_int(root / "proc/sys/net/core/rmem_max"),
        wmem_max=read_int(root / "proc/sys/net/core/wmem_max"),
    )


def count_shared_cameras(root: Path = Path("/")) -> int:
    """The cameras that offer shared frames in this ROS domain. A killed one leaves only a file."""
    domain = re.escape(os.environ.get("ROS_DOMAIN_ID", "").strip().lstrip("0") or "0")
    listening = rf" 00010000 .* {FOLDER}/trt_infer_frames\.{domain}\.[0-9a-f]+$"
    return len(re.findall(listening, read_text(root / "proc/net/unix") or "", re.MULTILINE))


def count_dropped_datagrams() -> int:
    """Those that the kernel has thrown away because a UDP socket of this process was full."""
    own = set()
    for descriptor in entries(Path("/proc/self/fd"), r"\d+"):
        with suppress(OSError):
            own.add(os.readlink(descriptor))
    tables = (read_text(Path("/proc/self/net", name)) or "" for name in ("udp", "udp6"))
    rows = (line.split() for table in tables for line in table.splitlines()[1:])
    return sum(int(row[-1]) for row in rows if f"socket:[{row[_INODE]}]" in own)


def read_ros_processes(root: Path = Path("/")) -> tuple[RosProcess, ...]:
    """The other processes that have a middleware loaded, among those that this user may read."""
    folders = [path for path in entries(root / "proc", r"\d+") if int(path.name) != os.getpid()]
    return tuple(process for folder in folders if (process := _read_process(folder)))


def _read_process(folder: Path) -> RosProcess | None:
    rmw = read_match(folder / "maps", r"/lib(rmw_(?:fastrtps|fastrtps_dynamic|cyclonedds)_cpp)\.so")
    if not rmw:
        return None
    command, variables = read_text(folder / "cmdline") or "", read_text(folder / "environ")
    if variables is None or _TOOLS.search(command):
        return None
    pairs = (variable.partition("=") for variable in variables.split("\0"))
    environ = {name: value for name, _, value in pairs}  # only its DDS settings are kept
    # A process in a container sees other files, so they are read through its own root.
    dds = read_dds(environ | {"RMW_IMPLEMENTATION": rmw}, cwd=folder / "cwd", root=folder / "root")
    if dds.rmw == FAST_DDS and not dds.profile and (segment := _segment_in_use(folder)):
        dds = replace(dds, segment_bytes=segment)
    node = re.search(r"__node:=([^\0]+)", command)
    name = node[1] if node else read_text(folder / "comm") or "?"
    return RosProcess(int(folder.name), name, dds, shares=LIBRARY in environ.get("LD_PRELOAD", ""))


def _segment_in_use(folder: Path) -> int:
    """/proc shows the environment at start, so a profile set later shows only in its segment."""
    sizes = [0]
    for descriptor in entries(folder / "fd", r"\d+"):
        with suppress(OSError):
            # Readers map a segment too, but only its owner holds the lock file.
            lock = re.fullmatch(
                r"/(dev/shm/fast(?:rtps|dds)_[0-9a-f]+)_el", os.readlink(descriptor)
            )
            if lock:
                sizes.append((folder / "root" / lock[1]).stat().st_size)
    return max(sizes)
