"""One self-contained HTML page that says where the time goes. Its layout is in page.html."""

import math
from pathlib import Path

import jinja2
import numpy as np

from trt_infer_ros.replay.outputs import summary
from trt_infer_ros.replay.recording import PATH, Recording
from trt_infer_ros.replay.report import Report, by_model
from trt_infer_ros.text import printable

# Both are fixed, so that a chart does not grow with the run.
COLUMNS = 300
BINS = 40
# Greys are spent outside the node, warm colours waiting or copying, and cool ones computing.
STAGES = {
    "to_node": ("#64748b", "DDS, and fetching the frame"),
    "decode": ("#92400e", "reading the message, or its JPEG"),
    "queue": ("#d97706", "waiting for the device or a batch"),
    "copy": ("#be185d", "into staging memory"),
    "upload": ("#a21caf", "to the GPU"),
    "preprocess": ("#0d9488", "resizing and normalising"),
    "inference": ("#2563eb", "the network"),
    "postprocess": ("#7c3aed", "decoding and filtering boxes"),
    "download": ("#0891b2", "results from the GPU"),
    "publish": ("#4d7c0f", "building and sending the result"),
    "other": ("#a8a29e", "in the node: tracking, 3D and the rest"),
    "from_node": ("#334155", "DDS, back to the listener"),
}


def page(report: Report, recording: Recording) -> str:
    """The page's text, with every value escaped."""
    template = jinja2.Template(
        Path(__file__).with_name("page.html").read_text(encoding="utf-8"),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    recordings = recording.by_model()
    parts = []
    for model, own in by_model(report).items():
        parts.append(_part(model, own, recordings[model]))
    return template.render(
        overall=report,
        parts=parts,
        bag=Path(report["bag"]["path"]).name,
        stages={stage: STAGES[stage] for stage in PATH},
        ticks=ticks,
        columns=COLUMNS,
        summary=summary,
    )


def _part(model: str, report: Report, recording: Recording) -> dict[str, object]:
    """What the page shows of one model."""
    latency = np.concatenate([log.latency_ms for log in recording.logs])
    slowest_ms = report["latency_ms"]["max"] or 0
    top_ms = slowest_ms * 1.05 or 1
    answered = latency[~np.isnan(latency)]
    return {
        "model": model,
        "report": report,
        "set_up": _set_up(report),
        "timeline": Timeline(recording, report["limits"]["max_p99_ms"]),
        "histogram": np.histogram(answered, BINS, (0, top_ms)),
    }


class Timeline:
    """Latency over time, for the page. Where frames share a column, the slowest is kept."""

    def __init__(self, recording: Recording, limit_ms: float | None) -> None:
        logs = [log for log in recording.logs if len(log)]
        slowest = max((log.slowest_s * 1e3 for log in logs), default=0.0)
        self.limit_ms: float = 0  # which is not drawn
        if limit_ms and limit_ms < 2 * slowest:
            self.limit_ms = limit_ms
        self.top_ms = max(slowest, self.limit_ms) * 1.05 or 1
        ends_s = [log["sent_s"][-1] - recording.start_s for log in logs]
        self.end_s = max(ends_s, default=0) or 1
        self.cameras = []  # for each: its (column, ms) points, and the columns that lost a frame
        for log in recording.logs:
            share = (log["sent_s"] - recording.start_s) / self.end_s
            latency = log.latency_ms
            columns = np.round(share * COLUMNS).astype(int).clip(0, COLUMNS)
            worst = np.full(COLUMNS + 1, np.nan)
            np.fmax.at(worst, columns, latency)
            filled = np.flatnonzero(~np.isnan(worst))
            points = [f"{column},{worst[column]:.4g}" for column in filled]
            with_loss = np.unique(columns[np.isnan(latency)])
            self.cameras.append((points, with_loss.tolist()))


def ticks(top: float) -> list[float]:
    """Up to seven round numbers from 0 to `top`."""
    power = 10.0 ** math.floor(math.log10(top / 6))
    for times in (1, 2, 5, 10):
        step = power * times
        if step >= top / 6:
            break
    return [step * index for index in range(int(top / step) + 1)]


def _shown(value: object) -> object:
    if hasattr(value, "__html__"):  # a macro's result, which is already escaped
        return value
    if isinstance(value, float):
        return f"{value:.2f}"
    return printable(value)


def _set_up(report: Report) -> dict[str, object]:
    machine = report["machine"]
    node = report["node"]
    versions = {"ros_distro": machine["ros_distro"], "python": machine["python"]}
    hardware = ("cpu", "cpu_count", "gpu", "power_mode", "clocks_locked", "os")
    rows: dict[str, object] = {
        "bag": report["bag"]["path"],
        "played": summary.way(report),
        "pace": _pairs(report["pace"]),
        "settings": _pairs({"launch": node["launch"]} | (node["settings"] or {})),
    }
    for device, facts in (node["devices"] or {}).items():
        rows[device] = _pairs(facts)
    rows["the node used"] = summary.node_usage(report)
    rows["mean batch size"] = report["mean_batch_size"]
    rows["machine"] = _pairs({key: machine[key] for key in hardware})
    rows["versions"] = _pairs(versions | machine["packages"])
    rows["created"] = report["created"]
    return rows


def _pairs(values: dict[str, object]) -> str:
    return " · ".join(f"{key}: {value}" for key, value in values.items() if value is not None)
