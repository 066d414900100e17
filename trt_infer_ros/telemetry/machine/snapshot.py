"""Everything that is read about a machine, in one value that reports can carry."""

import os
import platform
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from trt_infer_ros.board import cpu_cores, is_this_machine, read_match, read_text
from trt_infer_ros.telemetry.machine.jetson import Jetson, read_jetson
from trt_infer_ros.telemetry.machine.nvml import GpuReading, read_gpus
from trt_infer_ros.telemetry.machine.power import PowerMeter
from trt_infer_ros.telemetry.machine.transport import (
    RosProcess,
    Transport,
    count_shared_cameras,
    read_ros_processes,
    read_transport,
)

_PACKAGES = (
    "trt_infer_ros",
    "tensorrt",
    "tensorrt-cu12",
    "tensorrt-cu13",
    "tensorrt-rtx-cu12-bindings",
    "tensorrt-rtx-cu13-bindings",
    "cuda-python",
    "cuda-bindings",
    "nvidia-ml-py",
    "onnx",
    "onnxruntime",
    "onnxruntime-gpu",
    "numpy",
    "opencv-python",
    "opencv-python-headless",
    "rclpy",
)


@dataclass(frozen=True)
class Machine:
    """A computer's hardware, software and DDS settings, as `read_machine` found them."""

    cpu: str | None
    cpu_count: int | None
    architecture: str
    os: str | None
    kernel: str | None
    python: str
    ros_distro: str | None
    packages: dict[str, str]
    jetson: Jetson | None
    gpus: tuple[GpuReading, ...]
    watts: float | None
    transport: Transport
    ros_processes: tuple[RosProcess, ...]
    shared_cameras: int = 0

    @property
    def module(self) -> str | None:
        """The Jetson module's name."""
        if self.jetson and self.jetson.module:
            return self.jetson.module.name
        return None

    @property
    def power_mode(self) -> str | None:
        if self.jetson and self.jetson.speed.power_mode:
            return self.jetson.speed.power_mode.name
        return None

    @property
    def clocks_locked(self) -> bool | None:
        if self.jetson:
            return self.jetson.speed.clocks_locked
        return None

    @property
    def gpu(self) -> str | None:
        """The discrete GPUs' names, or else the Jetson module's."""
        return ", ".join(gpu.name for gpu in self.gpus if gpu.name) or self.module

    def as_dict(self) -> dict[str, Any]:
        """Ready for JSON. Reports get passed around, so other processes are left out."""
        fields = asdict(self)
        del fields["ros_processes"]
        del fields["shared_cameras"]
        return {
            "module": self.module,
            "power_mode": self.power_mode,
            "clocks_locked": self.clocks_locked,
            "gpu": self.gpu,
            **fields,
        }


def read_machine(root: Path = Path("/")) -> Machine:
    """Files come from under `root`; Python, its packages and the environment are this process's."""
    gpus: tuple[GpuReading, ...] = ()
    with PowerMeter(root) as meter:
        watts = meter.watts()
        if is_this_machine(root):
            gpus = read_gpus()
    return Machine(
        cpu=read_match(root / "proc/cpuinfo", r"^model name\s*:\s*(.+)$"),
        cpu_count=_count_cpus(root) or None,
        architecture=platform.machine(),
        os=read_match(root / "etc/os-release", r'^PRETTY_NAME="?([^"\n]+)'),
        kernel=read_text(root / "proc/sys/kernel/osrelease"),
        python=platform.python_version(),
        ros_distro=os.environ.get("ROS_DISTRO"),
        packages=_installed_packages(),
        jetson=read_jetson(root),
        gpus=gpus,
        watts=watts,
        transport=read_transport(root),
        ros_processes=read_ros_processes(root),
        shared_cameras=count_shared_cameras(root),
    )


def _count_cpus(root: Path) -> int:
    if is_this_machine(root):
        return len(os.sched_getaffinity(0))
    return sum(cpu_cores(root).values())


def _installed_packages() -> dict[str, str]:
    versions = {}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
