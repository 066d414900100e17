"""Tables, targets and a plot, from the JSON files of one or more runs of benchmarks.compare.

scripts/run python -m benchmarks.summary trt-infer-compare.json --plot compare.png
"""

import argparse
import json
import statistics
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks import names
from benchmarks.contenders import EARLIER, OURS, USUAL, USUAL_FOR
from benchmarks.names import CPU, DDS, RATE, SHARED, TO_RESULT, TOTAL
from trt_infer_ros.replay.recording import ALL_STAGES

Repeats = dict[str, dict[str, list[float]]]  # by contender, then by figure
Results = dict[str, Repeats]  # by scenario
PLOTTED = ("one_camera", "driver", "jpeg", "ablations")
COLOURS = {
    SHARED: "#2563eb",
    names.DRIVER_SHARED: "#2563eb",
    names.GPU_JPEG: "#2563eb",
    DDS: "#93c5fd",
}


class Figure(NamedTuple):
    """Where a figure is in the results."""

    scenario: str
    contender: str
    name: str


class Target(NamedTuple):
    """A limit on the ratio of two figures' medians, or on their difference."""

    text: str
    top: Figure
    bottom: Figure
    limit: float
    at_least: bool = False
    is_difference: bool = False


def _one(contender: str, name: str) -> Figure:
    return Figure("one_camera", contender, name)


_ENGINE_RATE = Figure("engine", "batch 8", RATE)
# fmt: off
TARGETS = {
    "cpu": [
        Target("DDS: `total` / the usual node's", _one(DDS, TOTAL), _one(USUAL, TOTAL), 1),
        Target("DDS: camera to result / the usual node",
               _one(DDS, TO_RESULT), _one(USUAL, TO_RESULT), 1),
        Target("Shared frames: camera to result / DDS",
               _one(SHARED, TO_RESULT), _one(DDS, TO_RESULT), 1),
    ],
    "gpu": [
        Target("Shared frames: camera to result / the engine alone",
               _one(SHARED, TO_RESULT), Figure("engine", "batch 1", "ms"), 2.5),
        Target("Shared frames: camera to result / the usual node",
               _one(SHARED, TO_RESULT), _one(USUAL, TO_RESULT), 1 / 6),
        Target("Shared frames: p99 / p50",
               _one(SHARED, names.TO_RESULT_P99), _one(SHARED, TO_RESULT), 1.5),
        Target("Shared frames: the node's CPU for a frame / the usual node's",
               _one(SHARED, CPU), _one(USUAL, CPU), 1 / 8),
        Target("An unchanged driver: camera to result under `share` / over DDS",
               Figure("driver", names.DRIVER_SHARED, TO_RESULT),
               Figure("driver", names.DRIVER_DDS, TO_RESULT), 0.55),
        Target("Eight cameras: highest rate / the engine's at batch 8",
               Figure("eight_cameras", SHARED, RATE), _ENGINE_RATE, 0.65, at_least=True),
        Target("Shared frames: camera to result / the other checkout's",
               Figure("baseline", f"{OURS}, shared", TO_RESULT),
               Figure("baseline", f"{EARLIER}, shared", TO_RESULT), 0.68),
        Target("The same without a subscriber to `~/timing`, until DDS has the result",
               Figure("baseline_cpu", OURS, TO_RESULT), Figure("baseline_cpu", EARLIER, TO_RESULT),
               0.68),
        Target("Shared frames: CPU for a frame / the other checkout's",
               Figure("baseline_cpu", OURS, CPU), Figure("baseline_cpu", EARLIER, CPU), 0.45),
        *(Target(f"With {way}, {figure} / the other checkout's",
                 Figure("baseline", f"{OURS}, {way}", figure),
                 Figure("baseline", f"{EARLIER}, {way}", figure), 1)
          for way in ("DDS", "JPEG") for figure in (TO_RESULT, TOTAL)),
        *(Target(f"`process`: {bag} / the other checkout's",
                 Figure("baseline_process", f"{OURS}, {bag}", RATE),
                 Figure("baseline_process", f"{EARLIER}, {bag}", RATE), 1, at_least=True)
          for bag in (names.RAW_BAG, names.JPEG_BAG)),
        Target("An urgent model's `total` beside a busy rival / alone",
               Figure("priority", names.BESIDE_RIVAL, TOTAL),
               Figure("priority", names.ALONE, TOTAL), 1.4),
        *(Target(f"Three models' {memory} in one node / in three",
                 Figure("three_models", names.ONE_NODE, memory),
                 Figure("three_models", names.SEPARATE_NODES, memory), 0.55)
          for memory in (names.HOST_MEMORY, names.GPU_MEMORY)),
        *(Target(f"{figure} {watcher} / unwatched", Figure("watching", watcher, figure),
                 Figure("watching", names.UNWATCHED, figure), 1.1)
          for watcher in (names.WITH_TOP, names.WITH_RECORDER)
          for figure in (TO_RESULT, names.TO_RESULT_P99)),
        Target("JPEG: camera to result / the same with CPU decoding",
               Figure("jpeg", names.GPU_JPEG, TO_RESULT), Figure("jpeg", names.CPU_JPEG, TO_RESULT),
               1 / 3),
        Target("DDS: `total` for four cameras / for one",
               Figure("four_cameras", "4 cameras", TOTAL),
               Figure("four_cameras", "1 camera", TOTAL), 1.4),
        Target("`Detector`, with frames from its `allocate` / the engine alone",
               Figure("without_ros", names.ALLOCATED, RATE), _ENGINE_RATE, 0.85, at_least=True),
        *(Target(f"{task.capitalize()}: ms of `total` over the engine's",
                 Figure("tasks", task, TOTAL), Figure("tasks", task, names.ENGINE), ms,
                 is_difference=True)
          for task, ms in {"pose": 1.5, "oriented": 1.5, "masks": 3, "labels": 3}.items()),
        *(Target(f"{task.capitalize()}: `total` / the usual node's", Figure("tasks", task, TOTAL),
                 Figure("tasks", usual, TOTAL), 1 / 4) for task, usual in USUAL_FOR.items()),
        *(Target(f"`process`: {ours} / {theirs}", Figure("recordings", ours, RATE),
                 Figure("recordings", theirs, RATE), limit, at_least=True)
          for ours, theirs, limit in [(names.RAW_BAG, names.ON_ARRAYS, 0.7),
                                      (names.JPEG_BAG, names.PLAIN_LOOP, 3)]),
    ],
}
# fmt: on


def gather(measured: Iterable[tuple[str, dict[str, float]]]) -> Repeats:
    """From a contender's name and figures, once for each of its repeats."""
    repeats: Repeats = {}
    for contender, figures in measured:
        for name, value in figures.items():
            repeats.setdefault(contender, {}).setdefault(name, []).append(float(value))
    return repeats


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def figures_table(repeats: Repeats) -> str:
    """Medians of the repeats, without the stages."""
    every = (name for figures in repeats.values() for name in figures)
    return _medians_table(repeats, {n: n for n in every if not n.startswith("stage")})


def scenario_tables(repeats: Repeats) -> str:
    """The figures, and then the stages that take any time."""
    stages = {
        name: stage
        for stage in ALL_STAGES
        for name in (f"stage {stage} p50", f"stage {stage} mean")
        if any(any(figures.get(name, ())) for figures in repeats.values())
    }
    timed = {label: of for label, of in repeats.items() if of.keys() & stages}
    return figures_table(repeats) + (f"\n\n{_medians_table(timed, stages)}" if timed else "")


def _medians_table(repeats: Repeats, columns: dict[str, str]) -> str:
    rows = (
        [contender, *(f"{statistics.median(of[c]):.2f}" if c in of else "" for c in columns)]
        for contender, of in repeats.items()
    )
    return markdown(["", *columns.values()], rows)


def disagreeing(repeats: Repeats) -> list[str]:
    """The contenders that found other boxes than the first to be given the same pictures."""
    return [contender for contender, of in repeats.items() if not all(of.get("same boxes", ()))]


def targets_table(results: Results, device: str) -> str:
    rows = []
    for target in TARGETS[device]:
        outcome, sides = ["", "not measured"], (target.top, target.bottom)
        with suppress(KeyError, ZeroDivisionError):
            top, bottom = (statistics.median(results[s][who][name]) for s, who, name in sides)
            value = top - bottom if target.is_difference else top / bottom
            met = value >= target.limit if target.at_least else value <= target.limit
            doubts = (_doubt(results[scenario], who, met=met) for scenario, who, _ in sides)
            verdict = next(filter(None, doubts), "met" if met else "**missed**")
            outcome = [f"{value:.3f}", verdict]
        limit = f"at {'least' if target.at_least else 'most'} {target.limit:.3g}"
        rows.append([target.text, limit, *outcome])
    return markdown(["Figure", "Target", "Measured", ""], rows)


def _doubt(repeats: Repeats, contender: str, *, met: bool) -> str | None:
    """What, other than a contender's speed, may have decided a target."""
    median = {name: statistics.median(values) for name, values in repeats[contender].items()}
    if contender in disagreeing(repeats):
        return f"in doubt: {contender} found other boxes"
    if median.get("lost %", 0) > 1:
        return f"in doubt: {contender} lost frames"
    if names.GPU_DECODED in median and median[names.GPU_DECODED] == (contender == names.CPU_JPEG):
        return f"in doubt: the {contender} ran on the wrong device"
    for who in ("cameras", "listener"):
        if median.get(f"limited by the {who}"):
            return f"{'met, although' if met else 'in doubt:'} the {who} set the limit"
    return None


def plot(results: Results, path: Path) -> None:
    """A bar for each contender's median, and a dot for each of its repeats."""
    import matplotlib.figure

    shown = {name: results[name] for name in PLOTTED if name in results}
    heights = [len(repeats) + 1 for repeats in shown.values()]
    figure = matplotlib.figure.Figure((10, 0.6 + 0.4 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(shown), 3, sharey="row", squeeze=False, height_ratios=heights)
    for row, repeats in zip(panels, shown.values(), strict=True):
        for axes, name in zip(row, (TO_RESULT, TOTAL, CPU), strict=True):
            for place, (contender, of) in enumerate(repeats.items()):
                if values := of.get(name):
                    colour = COLOURS.get(contender, "#a8a29e")
                    median = statistics.median(values)
                    axes.barh(place, median, color=colour)
                    axes.text(max(values), place, f"  {median:.1f}", va="center")
                    axes.plot(values, [place] * len(values), "k.", markersize=3)
            axes.margins(x=0.25)
            axes.set(title=name, ylim=(len(repeats) - 0.5, -0.5))
            axes.set_yticks(range(len(repeats)), list(repeats))
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path, metavar="JSON")
    parser.add_argument("--plot", type=Path, metavar="FILE")
    args = parser.parse_args()
    try:
        runs = [json.loads(file.read_text()) for file in args.files]
    except (OSError, ValueError) as error:
        parser.error(f"cannot read a run: {error}")
    methods = {
        str([*map(run.get, ("model", "frames", "hz", "node_flags"))])
        + str([run["machine"]["cpu"], run["machine"]["gpu"]])
        for run in runs
    }
    results = {name: repeats for run in runs for name, repeats in run["scenarios"].items()}
    if len(methods) > 1 or len(results) < sum(len(run["scenarios"]) for run in runs):
        parser.error("these runs differ in method or repeat a scenario: summarise each on its own")
    for name, repeats in results.items():
        print(f"{name}\n\n{scenario_tables(repeats)}\n")
    print(targets_table(results, runs[0]["device"]))
    if args.plot:
        if not results.keys() & PLOTTED:
            parser.error(f"the plot is of {', '.join(PLOTTED)}, and these runs have none")
        plot(results, args.plot)


if __name__ == "__main__":
    main()
