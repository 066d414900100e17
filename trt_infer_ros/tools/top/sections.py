"""The lines for nodes, devices and slow frames, at one width and one level of detail."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from trt_infer_ros.telemetry.machine.usage import DeviceUsage
from trt_infer_ros.telemetry.overview import CameraOverview, ModelOverview, SlowFrameOverview
from trt_infer_ros.text import printable
from trt_infer_ros.tools.top.cells import Glyphs, bar, column, duration, figure, history, plain
from trt_infer_ros.tools.top.nodes import History, WatchedNode

_LEVEL_STYLES = {0: "green", 1: "yellow"}
_HEADING = "reverse"


class Detail(NamedTuple):
    """How much is shown."""

    stages: int  # bars for each model, besides its total
    slow_frames: int
    explained: int  # of those slow frames, with evidence and fix
    note_lines: int  # for each explanation


class Sections:
    """Each method gives whole lines."""

    def __init__(self, width: int, glyphs: Glyphs, detail: Detail, now: float) -> None:
        self._width = width
        self._glyphs = glyphs
        self._detail = detail
        self._now = now
        self._camera_width = min(max(width - 54, 12), 60)
        self._bar_width = min(max((width - 34) // 3, 4), 30)
        self._history_width = max(width - 34 - self._bar_width, 4)

    def _column(self, text: str, width: int, style: str = "") -> Text:
        return column(text, width, self._glyphs, style)

    def _heading(self, text: str) -> Text:
        return Text(text.ljust(self._width), _HEADING)

    def _note(self, text: str, style: str) -> list[Text]:
        if not self._detail.note_lines:
            return []
        lines = textwrap.wrap(
            printable(text),
            max(self._width - 4, 10),
            max_lines=self._detail.note_lines,
            placeholder=self._glyphs.cut,
        )
        return [Text(f"    {line}", style) for line in lines]

    def camera_heading(self) -> Text:
        names = "NODE, MODEL, CAMERA"[: self._camera_width + 2].ljust(self._camera_width + 2)
        return self._heading(f"{names} HEALTH         IN Hz OUT Hz LOST DROP p50 ms p99 ms")

    def node(self, node: WatchedNode) -> list[Text]:
        overview = node.overview
        title = plain(overview.name, "bold")
        if node.is_silent(self._now):  # its last figures would pass for present ones
            silence = duration(self._now - node.heard_at)
            title.append(f"  silent for {silence}: stopped, or out of reach", "red")
            return [title]
        title.append(
            plain(f"  {overview.state}, pid {overview.pid} on {overview.host}", "not bold")
        )
        lines = [title]
        for model in overview.models:
            lines += self._model(model, node.histories[model.name])
        return lines

    def _model(self, model: ModelOverview, seconds: History) -> list[Text]:
        name = f"{model.name} {model.file}".strip()
        lines = [plain(f" {name} on {', '.join(model.devices) or 'no device'}", "cyan")]
        if model.trouble:
            lines[0].append(plain(f"  {model.trouble}", "yellow"))
        for camera in model.cameras:
            lines += self._camera(camera)
        return lines + self._stages(_usual_times(model), seconds)

    def _camera(self, camera: CameraOverview) -> list[Text]:
        style = _LEVEL_STYLES.get(camera.level, "red")
        line = Text("  ")
        line.append(self._column(camera.topic, self._camera_width))
        line.append(" ")
        line.append(self._column(camera.health, 13, style))
        line.append(f"{camera.received_hz:7.1f}{camera.published_hz:7.1f}")
        for percent in (camera.lost_percent, camera.dropped_percent):
            line.append(f"{percent:4.0f}%", "yellow" if percent else "")
        for times in (camera.p50_ms, camera.p99_ms):
            line.append(f"{figure(times.get('total')):>7}")
        if camera.level and camera.message != camera.health:
            return [line, *self._note(camera.message, style)]
        return [line]

    def _stages(self, usual: dict[str, float], seconds: History) -> list[Text]:
        if "total" not in usual:
            return []
        shown = list(seconds)[-self._history_width :]
        longest = {}
        for stage in usual:
            longest[stage] = max(second.get(stage, 0.0) for second in shown)
        stages = [stage for stage in usual if stage != "total"]
        # One that is usually short, but made a spike, matters as much as a long one.
        ranked = sorted(stages, key=lambda stage: usual[stage] + longest[stage], reverse=True)
        chosen = [stage for stage in stages if stage in ranked[: self._detail.stages]]
        lines = []
        for stage in (*chosen, "total"):
            share = usual[stage] / max(usual["total"], 1e-6)
            times = [second.get(stage) for second in shown]
            line = Text("    ")
            line.append(self._column(stage, 12))
            line.append(bar(share, self._bar_width, self._glyphs, "bold cyan"))
            line.append(f"{figure(usual[stage]):>6} ")
            line.append(history(times, longest["total"], self._history_width, self._glyphs), "cyan")
            line.append(f" max{figure(longest[stage]):>7}")
            lines.append(line)
        return lines

    def devices(self, nodes: Sequence[WatchedNode]) -> list[Text]:
        """Nodes on one computer share its devices, which are shown once."""
        devices: dict[str, DeviceUsage] = {}
        for node in nodes:
            if node.is_silent(self._now):
                continue
            for usage in node.overview.devices:
                devices.setdefault(f"{usage.name} on {node.overview.host}", usage)
        if not devices:
            return []
        names = "DEVICE".ljust(self._camera_width + 2)
        lines = [self._heading(f"{names} LOAD{'MEMORY':>29}{'CLOCK':>11}{'TEMP':>7}")]
        for name, usage in devices.items():
            memory = "-"
            if usage.memory_used_mib is not None and usage.memory_total_mib:
                memory = (
                    f"{usage.memory_used_mib / 1024:.1f}/{usage.memory_total_mib / 1024:.1f} GiB"
                )
            line = self._column(name, self._camera_width + 2)
            line.append(" ")
            line.append(bar((usage.load_percent or 0) / 100, 11, self._glyphs, "bold green"))
            line.append(f"{figure(usage.load_percent, '%'):>5}{memory:>17}")
            line.append(f"{figure(usage.clock_mhz, ' MHz'):>11}")
            line.append(f"{figure(usage.celsius, self._glyphs.degrees):>7}")
            lines.append(line)
        return lines

    def slow_frames(self, nodes: Sequence[WatchedNode]) -> list[Text]:
        if not nodes:
            return []
        frames = []
        for node in nodes:
            for frame in node.overview.slow_frames:
                frames.append((frame, frame.age_s + self._now - node.heard_at))
        frames.sort(key=lambda each: each[0].total_ms, reverse=True)
        names = "SLOWEST FRAMES".ljust(self._camera_width + 2)
        lines = [self._heading(f"{names}    AGO     ms  USUAL STAGE       CAUSE")]
        if not frames:
            lines.append(Text("none in the last minutes", "dim"))
        explained: set[str] = set()
        for frame, age_s in frames[: self._detail.slow_frames]:
            lines.append(self._slow_frame(frame, age_s))
            if frame.cause not in explained and len(explained) < self._detail.explained:
                explained.add(frame.cause)
                lines += self._note(frame.text, "dim")
                lines += self._note(frame.fix, "dim")
        return lines

    def _slow_frame(self, frame: SlowFrameOverview, age_s: float) -> Text:
        line = self._column(f"{frame.model} {frame.topic}".strip(), self._camera_width + 2)
        line.append(f"{duration(age_s):>7}{figure(frame.total_ms):>7}{figure(frame.usual_ms):>7} ")
        line.append(self._column(frame.stage, 11))
        line.append(plain(f" {frame.cause}", "yellow"))
        return line


def _usual_times(model: ModelOverview) -> dict[str, float]:
    """Each stage's median, averaged over the cameras by their share of the model's frames."""
    all_hz = sum(camera.published_hz for camera in model.cameras)
    usual: dict[str, float] = {}
    if all_hz <= 0:
        return usual
    for camera in model.cameras:
        for stage, ms in camera.p50_ms.items():
            usual[stage] = usual.get(stage, 0.0) + ms * camera.published_hz / all_hz
    return usual
