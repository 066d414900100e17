"""Turns readings into findings."""

from dataclasses import replace
from pathlib import Path

from trt_infer_ros.telemetry.checks.gpu import check_gpu
from trt_infer_ros.telemetry.checks.jetson import check_jetson, check_speed
from trt_infer_ros.telemetry.checks.transport import (
    check_own_dds,
    check_ros_processes,
    check_shared_frames,
    check_shared_memory,
    check_socket_buffers,
)
from trt_infer_ros.telemetry.findings import Finding, Level
from trt_infer_ros.telemetry.machine.jetson import is_jetson, read_speed
from trt_infer_ros.telemetry.machine.snapshot import Machine
from trt_infer_ros.telemetry.machine.transport import read_transport


def check_machine(machine: Machine) -> list[Finding]:
    return [
        *(check_jetson(machine.jetson) if machine.jetson else ()),
        *(finding for gpu in machine.gpus for finding in check_gpu(gpu)),
        check_own_dds(machine.transport.dds),
        *check_ros_processes(machine.ros_processes),
        *check_shared_memory(machine.transport),
        *check_socket_buffers(machine.transport),
        check_shared_frames(machine.shared_cameras),
    ]


def runtime_findings(root: Path = Path("/")) -> list[Finding]:
    """Warnings for a running node to poll. It reads no driver, sensor or other process."""
    transport = read_transport(root)
    findings = [
        *(check_speed(read_speed(root)) if is_jetson(root) else ()),
        check_own_dds(transport.dds),
        *check_shared_memory(transport),
    ]
    # The node is running, so none of these is an error.
    return [replace(finding, level=Level.WARN) for finding in findings if finding.level > Level.OK]
