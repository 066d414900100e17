"""A camera's rates, loss and stage times over the last few seconds."""

from collections import deque
from collections.abc import Iterable

from trt_infer_ros.telemetry.health.words import Health
from trt_infer_ros.telemetry.overview import CameraOverview, SlowFrameOverview
from trt_infer_ros.telemetry.slow_frames import KEPT_S
from trt_infer_ros.telemetry.stages import NOT_SUMMED
from trt_infer_ros.telemetry.stats import CameraStats, Counts
from trt_infer_ros.telemetry.timeline import Summary

RECENT_S = 5
MOST_SLOW_FRAMES = 10


class RecentFrames:
    """Compares one model's counts for one camera with those of a few seconds ago."""

    def __init__(self, stats: CameraStats, now: float) -> None:
        self._stats = stats
        self._earlier = deque([(now, stats.counts())], maxlen=RECENT_S)

    def overview(self, health: Health, now: float) -> CameraOverview:
        """Call it once a second."""
        counts = self._stats.counts()
        since, first = self._earlier[0]
        _, previous = self._earlier[-1]
        self._earlier.append((now, counts))
        received = counts.received - first.received
        published = counts.published - first.published
        missed = counts.missed - first.missed
        dropped = _dropped(counts) - _dropped(first)
        times = self._stats.times
        recent = times.summary(published)
        last_second = times.summary(counts.published - previous.published)
        return CameraOverview(
            topic=self._stats.arrivals.topic,
            health=health.word,
            level=int(health.level),
            message=health.message,
            received_hz=round(received / (now - since), 2),
            published_hz=round(published / (now - since), 2),
            lost_percent=_percent(missed, received + missed),
            dropped_percent=_percent(dropped, received),
            p50_ms=_by_stage(recent, "p50"),
            p99_ms=_by_stage(recent, "p99"),
            last_second_max_ms=_by_stage(last_second, "max"),
        )


def slowest_frames(cameras: Iterable[CameraStats], now_ns: int) -> list[SlowFrameOverview]:
    """Those of the last minutes, the slowest first."""
    oldest_ns = now_ns - KEPT_S * 10**9
    frames = []
    for stats in cameras:
        frames += [each for each in stats.slow_frames if each.at_ns > oldest_ns]
    frames.sort(key=lambda each: each.total_ms, reverse=True)
    overviews = []
    for frame in frames[:MOST_SLOW_FRAMES]:
        overview = SlowFrameOverview(
            model=frame.model,
            topic=frame.topic,
            stamp_ns=frame.stamp_ns,
            age_s=round(max(now_ns - frame.at_ns, 0) / 1e9, 1),
            total_ms=round(float(frame.total_ms), 3),
            usual_ms=round(float(frame.usual_ms), 3),
            stage=frame.stage,
            stage_ms=round(float(frame.stage_ms), 3),
            cause=frame.cause,
            text=frame.text,
            fix=frame.fix,
        )
        overviews.append(overview)
    return overviews


def _dropped(counts: Counts) -> int:
    return counts.dropped.total() - counts.dropped["rate_limited"]


def _percent(part: int, whole: int) -> float:
    return round(100 * min(part / max(whole, 1), 1), 1)


def _by_stage(summary: Summary, percentile: str) -> dict[str, float]:
    times = {}
    for stage, percentiles in summary.items():
        if stage not in NOT_SUMMED:
            times[stage] = round(percentiles[percentile], 3)
    return times
