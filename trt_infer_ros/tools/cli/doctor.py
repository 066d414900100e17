"""Checks the machine: power, clocks, versions, DLA, PCIe and DDS settings."""

import argparse
from dataclasses import asdict
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from trt_infer_ros.backends.tensorrt.probe import probe
from trt_infer_ros.errors import SetupError
from trt_infer_ros.telemetry.checks import check_machine
from trt_infer_ros.telemetry.checks.tensorrt import check_onnx_runtime, check_tensorrt
from trt_infer_ros.telemetry.findings import Finding, Level
from trt_infer_ros.telemetry.machine.snapshot import Machine, read_machine
from trt_infer_ros.text import printable
from trt_infer_ros.tools.cli.flags import add_json
from trt_infer_ros.tools.cli.show import print_json

_COLOURS = {Level.OK: "green", Level.WARN: "yellow", Level.ERROR: "bold red"}


def configure(parser: argparse.ArgumentParser) -> None:
    add_json(parser)
    parser.add_argument(
        "--root",
        type=Path,
        default=Path("/"),
        metavar="DIR",
        help="read /sys, /proc, /etc, /var and /dev/shm under DIR, such as a container's host",
    )


def run(args: argparse.Namespace) -> int:
    if not args.root.is_dir():
        raise SetupError(
            f"--root {args.root} is not a folder.\n"
            "Name the folder that holds sys, proc and etc, or leave --root out for this machine."
        )
    machine = read_machine(args.root)
    probed = probe()
    findings = [
        *check_tensorrt(probed, machine.jetson),
        *check_onnx_runtime(),
        *check_machine(machine),
    ]
    passed = all(finding.level < Level.ERROR for finding in findings)
    if args.json:
        report = {"passed": passed, "machine": machine, "tensorrt": asdict(probed)}
        print_json(report | {"findings": findings})
    else:
        _show(machine, findings)
    return 0 if passed else 1


def _show(machine: Machine, findings: list[Finding]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column("", no_wrap=True)
    table.add_column("Check", no_wrap=True)
    table.add_column("Finding", overflow="fold")
    for name, value in _describe(machine).items():
        if value:
            table.add_row("", name, printable(value))
    table.add_section()
    for finding in findings:
        level = Text(finding.level.name, _COLOURS[finding.level])
        table.add_row(level, finding.key, printable(finding.message))

    console = Console(markup=False, emoji=False, highlight=False)
    console.print(table)
    # Below the table and unwrapped, so that a command can be copied in one piece.
    for finding in sorted(findings, key=lambda finding: -finding.level):
        if finding.fix:
            key = (f"{finding.key}: ", _COLOURS[finding.level])
            console.print(Text.assemble(key, printable(finding.fix)), soft_wrap=True)


def _describe(machine: Machine) -> dict[str, str]:
    """The table's first rows. A value that is unknown is empty."""
    cores = ""
    if machine.cpu_count:
        cores = f"{machine.cpu_count} cores"
    power = ""
    if machine.watts:
        power = f"{machine.watts:.1f} W"
    versions = [f"Python {machine.python}"]
    if machine.ros_distro:
        versions.append(f"ROS 2 {machine.ros_distro}")
    for name, version in machine.packages.items():
        versions.append(f"{name} {version}")
    return {
        "system": _join_known(machine.os, machine.kernel, machine.architecture),
        "cpu": _join_known(machine.cpu, cores),
        "gpu": ", ".join(f"{gpu.name} (driver {gpu.driver})" for gpu in machine.gpus),
        "power": power,
        "versions": ", ".join(versions),
    }


def _join_known(*parts: str | None) -> str:
    return ", ".join(part for part in parts if part)
