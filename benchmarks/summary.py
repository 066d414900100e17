"""Tables, targets and a plot, from the JSON files of one or more runs of benchmarks.compare.

scripts/run python -m benchmarks.summary trt-infer-compare.json --plot compare.png
"""

import argparse
import json
import statistics
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks.contenders import FLOOR, OURS, USUAL

Repeats = dict[str, dict[str, list[float]]]  # by contender, then by figure
Results = dict[str, Repeats]  # by scenario
Median = Callable[[str, str], float]  # of a contender's figure
TOTAL, END_TO_END, CPU = "total p50 ms", "end-to-end p50 ms", "CPU ms a frame"
PLOTTED = ("one_camera", "ablations")


class Target(NamedTuple):
    scenario: str
    text: str
    measure: Callable[[Median], float]
    limit: float
    at_least: bool = False


def _ratio(figure: str, top: str = OURS, bottom: str = USUAL) -> Callable[[Median], float]:
    return lambda median: median(top, figure) / median(bottom, figure)


# fmt: off
TARGETS = {
    "cpu": [
        Target("one_camera", "`total` / the usual node's", _ratio(TOTAL), 1),
        Target("one_camera", "End to end / the usual node's", _ratio(END_TO_END), 1),
    ],
    "gpu": [
        Target("one_camera", "`total` / the floor", _ratio(TOTAL, bottom=FLOOR), 2),
        Target("one_camera", "`total` / the usual node's", _ratio(TOTAL), 1 / 5),
        Target("one_camera", "`total` p99 / p50",
               lambda median: median(OURS, "total p99 ms") / median(OURS, TOTAL), 1.5),
        Target("one_camera", "End to end / the usual node's", _ratio(END_TO_END), 1 / 2),
        Target("one_camera", "CPU time a frame / the usual node's", _ratio(CPU), 1 / 3),
        Target("highest_rate", "Highest rate / the usual node's, 4 x 1080p",
               _ratio("4 x 1080p frames/s"), 3, at_least=True),
        Target("highest_rate", "Highest rate / the usual node's, 8 x 640x480",
               _ratio("8 x 640x480 frames/s"), 6, at_least=True),
        Target("without_ros", "`Detector`'s images a second / the floor's",
               _ratio("images/s", "Detector", FLOOR), 0.75, at_least=True),
        Target("crowd", "Milliseconds that 300 boxes add",
               lambda median: median("300 boxes", TOTAL) - median("usual threshold", TOTAL), 0.5),
        Target("many_cameras", "CPU time a frame, 16 cameras / 2",
               _ratio(CPU, "16 cameras", "2 cameras"), 1),
        Target("start_and_idle", "Idle, % of a core", lambda median: median(OURS, "idle CPU %"), 2),
        Target("start_and_idle", "Seconds to the first result",
               lambda median: median(OURS, "first result s"), 3),
        Target("start_and_idle", "Memory / the usual node's", _ratio("resident MiB"), 1.2),
    ],
}
# fmt: on


def gather(measured: Iterable[tuple[str, dict[str, float]]]) -> Repeats:
    """From a contender's name and figures, once for each of its repeats."""
    repeats: Repeats = {}
    for contender, figures in measured:
        for name, value in figures.items():
            repeats.setdefault(contender, {}).setdefault(name, []).append(value)
    return repeats


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def figures_table(repeats: Repeats) -> str:
    """Medians of the repeats. The stages are left to the JSON."""
    names = (name for figures in repeats.values() for name in figures)
    columns = [name for name in dict.fromkeys(names) if not name.startswith("stage")]
    rows = (
        [contender, *(f"{statistics.median(of[c]):.2f}" if c in of else "" for c in columns)]
        for contender, of in repeats.items()
    )
    return markdown(["", *columns], rows)


def targets_table(results: Results, device: str) -> str:
    rows = []
    for target in TARGETS[device]:
        outcome = ["", "not measured"]
        with suppress(KeyError, ZeroDivisionError):
            value = target.measure(_medians(results[target.scenario]))
            met = value >= target.limit if target.at_least else value <= target.limit
            verdict = "met" if met else "**missed**"
            outcome = [f"{value:.2f}", _doubt(results[target.scenario], met) or verdict]
        limit = f"at {'least' if target.at_least else 'most'} {target.limit:.2g}"
        rows.append([target.text, limit, *outcome])
    return markdown(["Figure", "Target", "Measured", ""], rows)


def _doubt(repeats: Repeats, met: bool) -> str | None:
    """What, other than the nodes' speed, may have decided a scenario."""
    median = _medians(repeats)
    for contender, figures in repeats.items():
        if "lost %" in figures and median(contender, "lost %") > 1:
            return f"in doubt: {contender} lost frames"
        held_back = any(median(contender, name) for name in figures if name.endswith("the cameras"))
        if held_back and met == (contender == USUAL):
            return f"in doubt: the cameras held {contender} back"
    return None


def _medians(repeats: Repeats) -> Median:
    return lambda contender, figure: statistics.median(repeats[contender][figure])


def plot(results: Results, path: Path) -> None:
    """A bar for each contender's median, and a dot for each of its repeats."""
    from matplotlib.figure import Figure

    shown = {name: results[name] for name in PLOTTED if name in results}
    heights = [len(repeats) + 1 for repeats in shown.values()]
    figure = Figure(figsize=(10, 0.6 + 0.4 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(shown), 3, sharey="row", squeeze=False, height_ratios=heights)
    for row, repeats in zip(panels, shown.values(), strict=True):
        for axes, name in zip(row, (TOTAL, END_TO_END, CPU), strict=True):
            for place, (contender, of) in enumerate(repeats.items()):
                if values := of.get(name):
                    colour = "#2563eb" if contender == OURS else "#a8a29e"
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
        (*map(run.get, ("model", "frames", "hz")), run["machine"]["cpu"], run["machine"]["gpu"])
        for run in runs
    }
    results = {name: repeats for run in runs for name, repeats in run["scenarios"].items()}
    if len(methods) > 1 or len(results) < sum(len(run["scenarios"]) for run in runs):
        parser.error("these runs differ in method or repeat a scenario: summarise each on its own")
    for name, repeats in results.items():
        print(f"{name}\n\n{figures_table(repeats)}\n")
    print(targets_table(results, runs[0]["device"]))
    if args.plot:
        if not results.keys() & PLOTTED:
            parser.error("the plot is of one_camera and ablations, and these runs have neither")
        plot(results, args.plot)


if __name__ == "__main__":
    main()
