"""Sentences and rows that the terminal and the page share."""

from trt_infer_ros.replay.report import Report
from trt_infer_ros.text import printable

CAMERA_COLUMNS = (
    "camera",
    "sent",
    "answered",
    "lost in transport",
    "dropped by node",
    "p50 ms",
    "p95 ms",
    "p99 ms",
    "max ms",
    "jitter ms",
    "slip p99 ms",
)


def headline(report: Report) -> str:
    """One sentence that says where the time goes."""
    if not report["answered"]:
        return f"None of the {report['sent']} frames was answered."
    if not report["breakdown_ms"]:
        return (
            f"A frame takes {report['latency_ms']['p50']:.1f} ms. This detector reports no stages."
        )
    mean = report["breakdown_ms"]["mean"]
    total = sum(mean.values())
    stage = max(mean, key=mean.__getitem__)
    place = {"to_node": "reaching the node", "from_node": "the way back", "queue": "the queue"}
    return (
        f"The average frame takes {total:.1f} ms, and {mean[stage] / total:.0%} of that goes to "
        f"{place.get(stage, stage)}."
    )


def way(report: Report) -> str:
    """A report without the field is of a replay over DDS."""
    return "as shared frames" if report.get("shared_frames") else "over DDS"


def max_rate(report: Report) -> str | None:
    """What the search for the highest rate found; None if there was no search."""
    search = report["max_rate"]
    if not search:
        return None
    if search["hz"] is None:
        return f"No rate passes, down to {search['trials'][-1]['hz']:g} Hz."
    found = f"The highest rate that passes is {search['hz']:g} Hz for each camera"
    if not search["limited_by"] or "pace" in search["limited_by"]:
        return f"{found}. The player could go no faster, so the detector may hold more."
    return f"{found}; above it, these fail: {', '.join(search['limited_by'])}."


def results_3d(report: Report) -> list[str]:
    """A sentence for each camera with depth."""
    sentences = []
    for camera in report["cameras"]:
        if "answered_in_3d" in camera:
            topic = printable(camera["topic"])
            sentences.append(f"{camera['answered_in_3d']} frames of {topic} got a 3D result.")
    return sentences


def node_usage(report: Report) -> str | None:
    """The node's CPU and memory in words; None if they were not measured."""
    node = report["node"]
    if node["cpu_percent"] is None:
        return None
    return f"{node['cpu_percent']:.0f}% of one CPU core, {node['memory_mib']:.0f} MiB"


def camera_rows(report: Report) -> list[list[object]]:
    """A row of CAMERA_COLUMNS for each camera, with a dash for what cannot be known."""
    rows: list[list[object]] = []
    for camera in report["cameras"]:
        cells = [
            printable(camera["topic"]),
            camera["sent"],
            camera["answered"],
            camera["lost_in_transport"],
            camera["dropped_by_node"],
            *camera["latency_ms"].values(),
            camera["jitter_ms"],
            camera["slip_ms"]["p99"],
        ]
        rows.append(["-" if cell is None else cell for cell in cells])
    return rows
