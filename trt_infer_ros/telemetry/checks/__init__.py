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
    """The findings of every check that the readings allow, the good ones too."""
    findings: list[Finding] = []
    if machine.jetson:
        findings += check_jetson(machine.jetson)
    for gpu in machine.gpus:
        findings += check_gpu(gpu)
    findings.append(check_own_dds(machine.transport.dds))
    findings += check_ros_processes(machine.ros_processes)
    findings += check_shared_memory(machine.transport)
    findings += check_socket_buffers(machine.transport)
    findings.append(check_shared_frames(machine.shared_cameras))
    return findings


def runtime_findings(root: Path = Path("/")) -> list[Finding]:
    """Warnings for a running node to poll. It reads no driver, sensor or other process."""
    transport = read_transport(root)
    findings: list[Finding] = []
    if is_jetson(root):
        findings += check_speed(read_speed(root))
    findings.append(check_own_dds(transport.dds))
    findings += check_shared_memory(transport)
    warnings = []
    for finding in findings:
        if finding.level > Level.OK:  # the node is running, so none of these is an error
            warnings.append(replace(finding, level=Level.WARN))
    return warnings
