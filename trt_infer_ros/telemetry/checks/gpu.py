"""Does a discrete GPU run at its full PCIe speed and clock rate?"""

from collections.abc import Iterator

from trt_infer_ros.telemetry.findings import Finding, Level
from trt_infer_ros.telemetry.machine.nvml import GpuReading, PcieLink


def check_gpu(gpu: GpuReading) -> Iterator[Finding]:
    """Its PCIe link and its throttling, where NVML reports them."""
    if gpu.link and gpu.max_link:
        yield _check_link(gpu, gpu.link, gpu.max_link)
    key = f"gpu{gpu.index}_throttling"
    if gpu.throttled_by:
        yield Finding(
            key,
            Level.WARN,
            f"GPU {gpu.index} is slowed by: {', '.join(gpu.throttled_by)}.",
            "Check its cooling, supply and power limit: "
            f"`nvidia-smi -i {gpu.index} -q -d PERFORMANCE,POWER,TEMPERATURE`",
        )
    elif gpu.throttled_by is not None:
        yield Finding(key, Level.OK, f"GPU {gpu.index} is not throttled.")


def _check_link(gpu: GpuReading, link: PcieLink, best: PcieLink) -> Finding:
    key = f"gpu{gpu.index}_pcie"
    if link.gbps >= best.gbps:
        return Finding(key, Level.OK, f"GPU {gpu.index} has its full link, {link}.")
    if not gpu.busy:
        return Finding(
            key,
            Level.OK,
            f"GPU {gpu.index} is idle at {link} of {best}. Idle links slow down to save power.",
            "To measure it under load: `trt-infer bench transfer`",
        )
    return Finding(
        key,
        Level.WARN,
        f"GPU {gpu.index} is busy, yet its link runs at {link} of {best}.",
        "Seat the card in a full-width slot without a riser, and check the PCIe generation in the "
        "firmware settings. `sudo lspci -vv -d 10de: | grep Lnk` shows what was negotiated.",
    )
