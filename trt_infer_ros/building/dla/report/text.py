"""The analysis in a terminal."""

import math
from collections import defaultdict
from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from trt_infer_ros.building.dla.predict import Prediction
from trt_infer_ros.building.dla.report.analysis import (
    CAVEAT,
    Analysis,
    block_name,
    count_ops,
    headline,
)
from trt_infer_ros.text import counted, printable

_COLOURS = {"dla": "green", "gpu": "yellow"}


def show_rows(console: Console, title: str, rows: Sequence[tuple[str, ...]]) -> None:
    """Prints a titled table; nothing if it has no rows."""
    if not rows:
        return
    table = Table.grid(padding=(0, 2))
    for _ in rows[0]:
        table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console.print(Text(printable(title), "bold"), Padding(table, (0, 0, 1, 2), expand=False))


def show_analysis(console: Console, analysis: Analysis, *, every_node: bool) -> None:
    """Prints the analysis. `every_node` adds a row for each node."""
    before = analysis.before
    after = analysis.after
    console.print(Text(f"On a DLA, in {analysis.precision.upper()}", "bold"))
    console.print(Text(CAVEAT), end="\n\n")
    most_nodes = max(len(before.nodes), len(after.nodes), 1)
    columns = max(console.width - 8, 8)
    step = math.ceil(most_nodes / columns)
    mark = "#" if console.options.ascii_only else "█"
    for title, prediction in (("As exported", before), ("Rewritten", after)):
        console.print(Text.assemble((f"{title}: ", "bold"), headline(prediction)))
        console.print(_lanes(prediction, step, mark))

    # Where the rewrites moved nothing off the GPU, one list is enough.
    if not _on_gpu(before) <= _on_gpu(after):
        show_rows(console, "GPU work as exported", _gpu_work(before))
    show_rows(console, "Rewrites", [(change.rewrite, str(change)) for change in analysis.changes])
    show_rows(console, "GPU work after the rewrites", _gpu_work(after))
    show_rows(console, "DLA subgraphs", _subgraphs(after))
    handovers = [(f"to {handover.to.upper()}", handover.tensor) for handover in after.handovers]
    show_rows(console, "Hand-overs", handovers)
    show_rows(console, "FP16 on the DLA, in an INT8 engine", _fp16_work(analysis))
    if every_node:
        rows = []
        for node in after.nodes:
            rows.append((node.device.upper(), node.op, node.name, node.reason))
        show_rows(console, "Nodes", rows)
    if not after.subgraphs:
        console.print(Text("Nothing in this model is worth a DLA. Use device:=gpu.", "yellow"))
    elif analysis.precision == "fp16":
        advice = "FP16 is slow on Orin's DLA, which is built for INT8: give it a calibration."
        console.print(Text(advice, "yellow"))


def _lanes(prediction: Prediction, step: int, mark: str) -> Text:
    """The nodes from input to output, `step` to a column, on the line of the device they use."""
    columns = [prediction.nodes[at : at + step] for at in range(0, len(prediction.nodes), step)]
    text = Text()
    for device, colour in _COLOURS.items():
        lane = ""
        for column in columns:
            is_used = any(node.device == device for node in column)
            lane += mark if is_used else " "
        text.append(f"  {device.upper()} ")
        text.append(lane.rstrip() + "\n", colour)
    return text


def _on_gpu(prediction: Prediction) -> set[tuple[str, str]]:
    return {(node.name, node.op) for node in prediction.nodes if node.device == "gpu"}


def _gpu_work(prediction: Prediction) -> list[tuple[str, ...]]:
    by_reason = defaultdict(list)
    for node in prediction.nodes:
        if node.device == "gpu":
            by_reason[node.reason].append(node)
    rows: list[tuple[str, ...]] = []
    for reason, nodes in by_reason.items():
        rows.append((block_name(nodes), f"{count_ops(nodes)}: {reason}"))
    return rows


def _subgraphs(prediction: Prediction) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for subgraph in prediction.subgraphs:
        share = subgraph.multiply_adds / (prediction.multiply_adds or 1)
        convolutions = counted(subgraph.convolutions, "convolution")
        span = f"{subgraph.nodes[0]} to {subgraph.nodes[-1]}"
        rows.append((f"{share:.1%}", f"{convolutions}, {span}"))
    return rows


def _fp16_work(analysis: Analysis) -> list[tuple[str, ...]]:
    kinds = {
        "no INT8 form": set(analysis.after.fp16_nodes),
        "kept for accuracy": set(analysis.sensitive_nodes),
    }
    rows: list[tuple[str, ...]] = []
    for reason, names in kinds.items():
        if names:
            nodes = [node for node in analysis.after.nodes if node.name in names]
            rows.append((reason, count_ops(nodes)))
    return rows
