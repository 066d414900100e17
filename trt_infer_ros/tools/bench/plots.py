"""The sweeps as pictures."""

import io
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trt_infer_ros.errors import SetupError, require
from trt_infer_ros.storage import require_writable, save_result
from trt_infer_ros.text import printable
from trt_infer_ros.tools.bench.sweep import Measurement
from trt_infer_ros.tools.bench.transfer import MEMORIES, SIZES, Transfer
from trt_infer_ros.tools.bench.verdict import by_engine

log = logging.getLogger(__name__)


def check_can_plot(path: Path) -> None:
    """Fails before a sweep, instead of after it."""
    _figure(1, 1)
    if path.suffix.lower() not in (".png", ".svg", ".pdf") or not path.parent.is_dir():
        raise SetupError(
            f"cannot write {path}.\nGive a .png, .svg or .pdf in a folder that exists."
        )
    require_writable(path)


def plot_accuracy(
    points: Sequence[tuple[str, float, float]], what: str, title: str, path: Path
) -> None:
    """Each point is a name, milliseconds and an accuracy."""
    figure = _figure(6, 3.6)
    axes = figure.subplots()
    for name, ms, accuracy in points:
        axes.plot(ms, accuracy, "o", label=name)
    slowest = max(ms for _, ms, _ in points)
    # The whole scale: on a close-up, the noise of a few pictures would look like a gain.
    axes.set(xlabel="ms for a frame", ylabel=what, xlim=(0, 1.15 * slowest), ylim=(0, 1.05))
    axes.grid(alpha=0.3)
    axes.legend()
    _save(figure, title, path)


def plot_sweep(rows: Sequence[Measurement], title: str, path: Path) -> None:
    """Each engine's rate and latency, against the batch size."""
    figure = _figure(9, 3.6)
    rate, latency = figure.subplots(1, 2)
    for name, group in by_engine(rows).items():
        sizes = [row.batch for row in group]
        rate.plot(sizes, [row.images_per_s for row in group], marker="o", label=name)
        latency.plot(sizes, [row.ms_per_batch for row in group], marker="o", label=name)
    batches = sorted({row.batch for row in rows})
    for axes, label in ((rate, "images a second"), (latency, "ms for a batch, frames to results")):
        axes.set_xscale("log", base=2)
        axes.set_xticks(batches, map(str, batches))
        axes.set(xlabel="batch size", ylabel=label, ylim=(0, axes.get_ylim()[1]))
        axes.grid(alpha=0.3)
    rate.legend()
    _save(figure, title, path)


def plot_transfers(
    transfers: Sequence[Transfer], link_gbps: float | None, title: str, path: Path
) -> None:
    """Each kind of memory's rate, against the size of a transfer."""
    figure = _figure(7, 3.8)
    axes = figure.subplots()
    for memory in MEMORIES:
        rates = [each.gbps for each in transfers if each.memory == memory and each.what in SIZES]
        axes.plot(list(SIZES), rates, marker="o", label=memory)
    if link_gbps:
        axes.axhline(link_gbps, color="grey", linestyle="--", label="the link's maximum")
    axes.set(xlabel="size of one transfer", ylabel="GB/s, synchronised")
    axes.grid(alpha=0.3)
    axes.legend()
    _save(figure, title, path)


def _figure(width: float, height: float) -> Any:
    module = require("matplotlib.figure", package="matplotlib", purpose="Plotting")
    return module.Figure(figsize=(width, height), layout="constrained")


def _save(figure: Any, title: str, path: Path) -> None:
    figure.suptitle(printable(title).replace("$", r"\$"))
    picture = io.BytesIO()
    figure.savefig(picture, format=path.suffix[1:].lower() or None, dpi=100)
    save_result(path, [picture.getvalue()])
    log.info("the plot is %s", path)
