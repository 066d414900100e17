"""Draws an incident's trace.json for the manual: draw_trace.py TRACE PICTURE."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

AROUND_MS = 350  # on each side of the longest span
COLOURS = {"slow": "#e4572e", "inference": "#76b041", "queue": "#ffc914"}


def main(trace: Path, picture: Path) -> None:
    events = json.loads(trace.read_text())["traceEvents"]
    groups = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    tracks = [e for e in events if e["name"] == "thread_name"]
    tracks.sort(key=lambda track: track["pid"])
    rows = {track["tid"]: row for row, track in enumerate(tracks)}
    longest = max(events, key=lambda event: event.get("dur", 0))
    first_ms = longest["ts"] / 1e3 - AROUND_MS
    last_ms = (longest["ts"] + longest["dur"]) / 1e3 + AROUND_MS

    figure, axes = plt.subplots(figsize=(10, 0.6 * len(rows) + 0.8), layout="constrained")
    for event in events:
        if event["ph"] == "M":
            continue
        row = rows[event["tid"]]
        start_ms = event["ts"] / 1e3
        if event["ph"] == "i":
            axes.plot(start_ms, row, "v", color="#444444")
            if event["name"] != "frame" and first_ms < start_ms < last_ms:
                axes.text(start_ms, row - 0.2, event["name"], fontsize=8, ha="center")
            continue
        width_ms = event["dur"] / 1e3
        row += -0.2 if "args" in event else 0.2  # a frame, or one of its stages
        colour = COLOURS.get(event["name"].partition(":")[0], "#8fb8de")
        axes.barh(row, width_ms, 0.38, start_ms, color=colour)
        if width_ms > (last_ms - first_ms) / 8:
            axes.text(start_ms + 4, row, event["name"], fontsize=9, va="center", clip_on=True)
    names = [f"{groups[track['pid']]}: {track['args']['name']}" for track in tracks]
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(first_ms, last_ms), ylim=(len(names) - 0.5, -0.5), xlabel="ms")
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
