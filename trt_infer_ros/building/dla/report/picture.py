"""The analysis as a PNG or SVG: the nodes from input to output, in a lane for each device."""

import io
from itertools import groupby
from pathlib import Path
from typing import Any

from trt_infer_ros.building.dla.predict import PlacedNode, Prediction
from trt_infer_ros.building.dla.report.analysis import CAVEAT, Analysis, block_name, headline
from trt_infer_ros.errors import SetupError, require
from trt_infer_ros.storage import save_result
from trt_infer_ros.text import printable

_LANES = {"gpu": (0, "#d9730d"), "dla": (1, "#2b7a4b")}
_NEARBY = 0.04  # GPU nodes closer than this share of the width get one label


def check_can_draw(path: Path) -> None:
    """Raises an error for an unknown format or a missing Matplotlib, before any slow work."""
    if path.suffix.lower() not in (".png", ".svg"):
        raise SetupError(f"cannot draw {path}: unknown format.\nEnd its name in .png or .svg.")
    _import_matplotlib()


def draw_analysis(analysis: Analysis, title: str, path: Path) -> None:
    """Saves the picture, in the format that the suffix of `path` names."""
    figure = _import_matplotlib().Figure(figsize=(10, 4.2), dpi=110, constrained_layout=True)
    figure.suptitle(_escaped(f"{title} on a DLA, in {analysis.precision.upper()}"), weight="bold")
    panels = {"As exported": analysis.before, "Rewritten": analysis.after}
    width = max(len(analysis.before.nodes), len(analysis.after.nodes), 1)
    for axes, (name, prediction) in zip(figure.subplots(2), panels.items(), strict=True):
        axes.set_title(f"{name}: {headline(prediction)}", loc="left", size=11)
        _draw_lanes(axes, prediction, width)
    axes.set_xlabel(f"ONNX nodes, from input to output. {CAVEAT}", size=9, color="dimgray")
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].lower())
    save_result(path, [content.getvalue()])


def _draw_lanes(axes: Any, prediction: Prediction, width: int) -> None:
    start = 0
    for device, run in groupby(prediction.nodes, lambda node: node.device):
        nodes = list(run)
        lane, colour = _LANES[device]
        axes.broken_barh([(start, len(nodes))], (lane - 0.35, 0.7), color=colour, linewidth=0.4)
        share = sum(node.multiply_adds for node in nodes) / (prediction.multiply_adds or 1)
        if len(nodes) > width / 12:
            middle = start + len(nodes) / 2
            axes.text(middle, lane, f"{share:.1%}", ha="center", va="center", color="white")
        start += len(nodes)

    free = 0.0  # labels that would overlap are left out
    for first, last, nodes in _gpu_ranges(prediction, width):
        label = block_name(nodes)[:60]
        half = len(label) * width / 270
        middle = min(max((first + last + 1) / 2, half), width - half)
        if middle - half >= free:
            axes.text(middle, -0.45, _escaped(label), ha="center", va="top", size=8.5)
            free = middle + half
    axes.set(xlim=(0, width), ylim=(-0.9, 1.45), xticks=[], yticks=[0, 1])
    axes.set_yticklabels(["GPU", "DLA"])
    axes.tick_params(length=0)
    axes.set_frame_on(False)


def _gpu_ranges(prediction: Prediction, width: int) -> list[tuple[int, int, list[PlacedNode]]]:
    """The first index, the last index and the nodes of each stretch of GPU work."""
    ranges: list[list[int]] = []
    for index, node in enumerate(prediction.nodes):
        if node.device == "gpu":
            if not ranges or index - ranges[-1][-1] > max(_NEARBY * width, 1):
                ranges.append([])
            ranges[-1].append(index)
    labelled = []
    for indices in ranges:
        nodes = [prediction.nodes[index] for index in indices]
        labelled.append((indices[0], indices[-1], nodes))
    return labelled


def _import_matplotlib() -> Any:
    return require("matplotlib.figure", package="matplotlib", purpose="Drawing the placement")


def _escaped(text: str) -> str:
    """Matplotlib reads whatever stands between two dollar signs as a formula."""
    return printable(text).replace("$", r"\$")
