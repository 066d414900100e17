"""Will camera frames get through DDS?"""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from trt_infer_ros.board import read_text
from trt_infer_ros.errors import SetupError
from trt_infer_ros.storage import share_dir
from trt_infer_ros.telemetry.advice import USE_SHARE
from trt_infer_ros.telemetry.findings import Finding, Level
from trt_infer_ros.telemetry.machine.dds import (
    CYCLONE,
    FAST_DDS,
    DdsConfig,
    parse_fast_dds_profile,
    shipped_profile,
)
from trt_infer_ros.telemetry.machine.transport import RosProcess, Transport

MIB = 1 << 20
GIB = 1 << 30
# Two 1080p colour frames: the sender overwrites a segment that holds only one.
_ENOUGH_SEGMENT = 12 * MIB
_ENOUGH_SOCKET = 4 * MIB
_ADVISED_SOCKET = 16 * MIB


def check_own_dds(dds: DdsConfig) -> Finding:
    """Whether this process's DDS settings let large frames through."""
    if fault := _dds_fault(dds):
        return Finding(
            "dds",
            Level.ERROR if dds.unreadable else Level.WARN,
            f"{_name(dds)} {fault}. Large frames sent with these settings get lost.",
            "Start the driver with `trt-infer share -- COMMAND`. To keep to DDS, start it and the "
            f"node after: {_export_command(dds)}",
        )
    if dds.segment_bytes:
        state = f"has a {_size(dds.segment_bytes)} segment. The camera's process needs it too"
    elif dds.receive_bytes:
        state = f"asks for a {_size(dds.receive_bytes)} receive buffer"
    elif dds.profile:
        state = f"uses {dds.profile}, which is not checked"
    else:
        state = "is not checked"
    return Finding("dds", Level.OK, f"{_name(dds)} {state}.")


def check_ros_processes(processes: Sequence[RosProcess]) -> Iterator[Finding]:
    """Whether the other ROS processes, such as a camera's driver, can send large frames."""
    lacking = []
    commands = []
    for process in processes:
        if _dds_fault(process.dds) and not process.shares:
            lacking.append(f"{process.name} (pid {process.pid})")
            commands.append(_export_command(process.dds))
    if lacking:
        names = ", ".join(lacking)
        fixes = " or ".join(dict.fromkeys(commands))
        yield Finding(
            "dds_processes",
            Level.WARN,
            f"Running without DDS settings for large frames: {names}. "
            "That matters for any that publishes images, above all the camera.",
            f"Restart it with `trt-infer share -- COMMAND`, or else after: {fixes}",
        )
    elif processes:
        message = f"Every ROS process in sight ({len(processes)}) is set up for large frames."
        yield Finding("dds_processes", Level.OK, message)


def check_shared_frames(cameras: int) -> Finding:
    """Says how many cameras offer shared frames, or how to make one do so."""
    if cameras:
        message = f"Cameras that offer shared frames: {cameras}. DDS does not limit those."
        return Finding("shared_frames", Level.OK, message)
    return Finding(
        "shared_frames",
        Level.OK,
        "No camera in sight offers shared frames, so DDS copies each frame. That matters when "
        "the node's transport and take are most of a frame's time.",
        USE_SHARE,
    )


def check_shared_memory(transport: Transport) -> Iterator[Finding]:
    """Whether /dev/shm has room for Fast DDS's segments."""
    dds = transport.dds
    free = transport.shm_free_bytes
    if free is None or dds.rmw != FAST_DDS:
        return
    own_segment = dds.segment_bytes or 0
    segment = own_segment
    if own_segment < _ENOUGH_SEGMENT:
        xml = read_text(_advised_profile(dds)) or ""
        advised = parse_fast_dds_profile("advised", xml)
        segment = advised.segment_bytes or _ENOUGH_SEGMENT
    # One for the camera, one for the node.
    if free >= 2 * segment:
        yield Finding("shared_memory", Level.OK, f"/dev/shm has {_size(free)} free.")
        return
    yield Finding(
        "shared_memory",
        Level.ERROR if free < own_segment else Level.WARN,
        f"/dev/shm has {_size(free)} free, and each process that is set up for large frames "
        f"takes {_size(segment)} of it.",
        "Start containers with `--ipc=host`. On a host, clear what crashed processes left with "
        "`fastdds shm clean`, or `sudo mount -o remount,size=2G /dev/shm`",
    )


def check_socket_buffers(transport: Transport) -> Iterator[Finding]:
    """Whether the kernel allows receive buffers that hold a large frame."""
    dds = transport.dds
    limit = transport.rmem_max
    if limit is None:
        return
    required = dds.required_receive_bytes or 0
    wanted = max(_ADVISED_SOCKET, required)
    fix = f"`sudo sysctl -w net.core.rmem_max={wanted} net.core.wmem_max={wanted}`"
    state = f"Receive buffers are limited to {_size(limit)}"
    # Linux grants, and reports, twice the size that it is asked for.
    if required > 2 * limit:
        message = f"{state}, and Cyclone DDS is told not to start without {_size(required)}."
        yield Finding("socket_buffers", Level.ERROR, message, fix)
    elif limit >= _ENOUGH_SOCKET:
        yield Finding("socket_buffers", Level.OK, f"Receive buffers may grow to {_size(limit)}.")
    elif dds.rmw == CYCLONE or dds.segment_bytes == 0:
        message = f"{state}, and frames travel by UDP: most large ones will be lost."
        yield Finding("socket_buffers", Level.WARN, message, fix)
    else:
        message = f"{state}. That matters only for a camera on another machine."
        yield Finding("socket_buffers", Level.OK, message, fix)


def _dds_fault(dds: DdsConfig) -> str | None:
    if dds.unreadable:
        return f"is given {dds.profile}, which {dds.unreadable}"
    if dds.rmw == CYCLONE and (dds.receive_bytes or 0) < _ENOUGH_SOCKET:
        return f"asks for a receive buffer of less than {_size(_ENOUGH_SOCKET)}"
    if dds.segment_bytes is None or dds.segment_bytes >= _ENOUGH_SEGMENT:
        return None
    if dds.builtin_transports:
        return f"bypasses the segment in {dds.profile}, because useBuiltinTransports is not false"
    if dds.segment_bytes == 0:
        return f"has no shared-memory transport in {dds.profile}"
    return f"has a {_size(dds.segment_bytes)} shared-memory segment, and a 1080p frame is 6 MiB"


def _export_command(dds: DdsConfig) -> str:
    variable = "CYCLONEDDS_URI" if dds.rmw == CYCLONE else dds.variable
    path = shlex.quote(str(_advised_profile(dds)))
    return f"`export {variable}={path}`"


def _advised_profile(dds: DdsConfig) -> Path:
    name = shipped_profile(dds.rmw, confined=dds.confined)
    try:
        return share_dir() / name
    except SetupError:  # Advice must not stop a node that was installed without its config.
        return name


def _name(dds: DdsConfig) -> str:
    return {FAST_DDS: "Fast DDS", CYCLONE: "Cyclone DDS"}.get(dds.rmw, dds.rmw)


def _size(count: int) -> str:
    if count >= GIB:
        return f"{count / GIB:.1f} GiB"
    if count >= MIB:
        return f"{count / MIB:.0f} MiB"
    return f"{count / 1024:.0f} KiB"
