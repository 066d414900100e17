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
    if not rows:
        return
    table = Table.grid(padding=(0, 2))
    for _ in rows[0]:
        table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console.print(Text(printable(title), "bold"), Padding(table, (0, 0, 1, 2), expand=False))


def show_analysis(console: Console, analysis: Analysis, *, every_node: bool) -> None:
    before, after = analysis.before, analysis.after
    console.print(Text(f"On a DLA, in {analysis.precision.upper()}", "bold"))
    console.print(Text(CAVEAT), end="\n\n")
    step = math.ceil(max(len(before.nodes), len(after.nodes), 1) / max(console.width - 8, 8))
    for title, prediction in (("As exported", before), ("Rewritten", after)):
        console.print(Text.assemble((f"{title}: ", "bold"), headline(prediction)))
        console.print(_lanes(prediction, step, "#" if console.options.ascii_only else "█"))

    # Where the rewrites moved nothing off the GPU, one list is enough.
    if not _on_gpu(before) <= _on_gpu(after):
        show_rows(console, "GPU work as exported", _gpu_work(before))
    show_rows(console, "Rewrites", [(change.rewrite, str(change)) for change in analysis.changes])
    show_rows(console, "GPU work after the rewrites", _gpu_work(after))
    show_rows(console, "DLA subgraphs", _subgraphs(after))
    show_rows(console, "Hand-overs", [(f"to {h.to.upper()}", h.tensor) for h in after.handovers])
    show_rows(console, "FP16 on the DLA, in an INT8 engine", _fp16_work(analysis))
    if every_node:
        rows = [(node.device.upper(), node.op, node.name, node.reason) for node in after.nodes]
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
        used = (any(node.device == device for node in column) for column in columns)
        text.append(f"  {device.upper()} ")
        text.append("".join(mark if each else " " for each in used).rstrip() + "\n", colour)
    return text


def _on_gpu(prediction: Prediction) -> set[tuple[str, str]]:
    return {(node.name, node.op) for node in prediction.nodes if node.device == "gpu"}


def _gpu_work(prediction: Prediction) -> list[tuple[str, ...]]:
    by_reason = defaultdict(list)
    for node in prediction.nodes:
        if node.device == "gpu":
            by_reason[node.reason].append(node)
    return [(block_name(nodes), f"{count_ops(nodes)}: {why}") for why, nodes in by_reason.items()]


def _subgraphs(prediction: Prediction) -> list[tuple[str, ...]]:
    return [
        (
            f"{each.multiply_adds / (prediction.multiply_adds or 1):.1%}",
            f"{counted(each.convolutions, 'convolution')}, {each.nodes[0]} to {each.nodes[-1]}",
        )
        for each in prediction.subgraphs
    ]


def _fp16_work(analysis: Analysis) -> list[tuple[str, ...]]:
    kinds = {
        "no INT8 form": set(analysis.after.fp16_nodes),
        "kept for accuracy": set(analysis.sensitive_nodes),
    }
    return [
        (why, count_ops(node for node in analysis.after.nodes if node.name in names))
        for why, names in kinds.items()
        if names
    ]
