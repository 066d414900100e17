"""One camera's health, from its counts, its results and its pictures."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from trt_infer_ros.images.region import Region
from trt_infer_ros.telemetry.health.pictures import GLANCE_EVERY_S, PictureWatch
from trt_infer_ros.telemetry.health.words import Health, most_serious
from trt_infer_ros.telemetry.stats import CameraStats, LateResult

SHORTEST_TIMEOUT_S = 0.5
TIMEOUT_PERIODS = 5
STARTING_S = 3  # for DDS to find the camera, and for two frames to show its rate
FAULT_SHOWN_S = 5
LATE_SHOWN_S = 2
PERIODS_REMEMBERED = 5
FAST_PERIOD_S = 0.015  # below which a close look at each picture of a batch would cost frames
# So many outages in a row, none longer than another by more than that factor, are a new rate.
OUTAGES_FOR_A_RATE = 10
EVEN_WITHIN = 1.25

# By the reason for which every frame is dropped. Any other reason is the frame's own fault.
_WORD_FOR_DROPS = {
    "inference_failed": "model_failed",
    "publish_failed": "model_failed",
    "too_old": "late",
}
_STOOD_STILL = Health(
    "late",
    "the node itself stood still, and has had no frame since.\n"
    "Look for what else uses the CPU or the memory.",
)


class FramePeriod:
    """A camera's usual time between frames. It is polled, so a frame costs nothing."""

    def __init__(self) -> None:
        self._periods = deque[float](maxlen=PERIODS_REMEMBERED)
        self._outages = deque[float](maxlen=OUTAGES_FOR_A_RATE)
        self.is_known = False
        self._count = 0
        self._last_at: float | None = None

    def update(self, count: int, last_at: float) -> None:
        """`count` frames have been sent so far, and the last of them came at `last_at`."""
        if count == self._count:
            return
        if self._last_at is not None:
            self._learn((last_at - self._last_at) / (count - self._count))
            self.is_known = True
        self._count = count
        self._last_at = last_at

    def _learn(self, period_s: float) -> None:
        """An outage is no period, or a failing camera would stretch its own timeout."""
        outages = self._outages
        if len(self._periods) < PERIODS_REMEMBERED or period_s <= self.timeout_s:
            self._periods.append(period_s)
            outages.clear()
            return
        outages.append(period_s)
        if len(outages) == OUTAGES_FOR_A_RATE and max(outages) <= EVEN_WITHIN * min(outages):
            self._periods.extend(outages)
            outages.clear()

    def skip_gap(self) -> None:
        """The time until the next frame is no period, because the camera was not read."""
        self._last_at = None

    @property
    def timeout_s(self) -> float:
        if not self.is_known:
            return STARTING_S
        middle = (len(self._periods) - 1) // 2
        return max(SHORTEST_TIMEOUT_S, TIMEOUT_PERIODS * sorted(self._periods)[middle])


class CameraWatch:
    """Judges a camera from when it was subscribed to. Times are those of `time.perf_counter`."""

    def __init__(self, stats: CameraStats, period: FramePeriod, now: float) -> None:
        """`period` outlasts the watch, so that a slow camera is still known after a pause."""
        period.skip_gap()
        self.pictures = PictureWatch()
        self._stats = stats
        self._started_at = now
        self._period = period
        self._timeout_s: float = STARTING_S
        self._noted_at = -math.inf
        self._gap_s = math.inf  # between the last two noted results
        self._total_s = 0.0  # that the last noted result took
        self._waiting_since: float | None = None
        self._known_from = now  # results from before say nothing of the present pictures
        self._resumed_at = -math.inf  # after the node last stood still

    @property
    def _silent_since(self) -> float:
        return max(self._stats.arrivals.last_at or 0, self._started_at)

    @property
    def _answered_at(self) -> float:
        if self._noted_at < self._started_at:  # a raw row may be an earlier watch's
            return self._noted_at
        return max(self._noted_at, self._stats.raw_published_at)

    @property
    def next_note_at(self) -> float:
        """Until then, results that are counted as raw rows need not be noted."""
        if self._period.is_known and self._timeout_s > GLANCE_EVERY_S:
            return self.pictures.next_glance_at
        return -math.inf

    def deadlines(self) -> tuple[float, float, float]:
        """When it must be judged again, unless a frame and a result come first."""
        timeout_s = self._timeout_s
        silent_since = self._silent_since
        blamed_at = max(silent_since, self._resumed_at) + timeout_s
        return silent_since + timeout_s, blamed_at, self._answered_at + timeout_s

    def note_stall(self, judged_at: float, now: float) -> None:
        """The node has stood still since its last judgement, so a new silence proves nothing."""
        if judged_at < self._silent_since + self._timeout_s:
            self._resumed_at = now

    def note_result(
        self,
        region: Region,
        received_at: float,
        now: float,
        has_objects: bool,
        *,
        is_its_turn: bool = True,
    ) -> bool:
        """Called on a device's thread, after the result is out. True if it must be judged anew.

        Out of its turn, a fast camera's routine close look is left for one of its next frames.
        """
        is_news = now - self._answered_at > self._timeout_s or not self._period.is_known
        gap_s = now - self._noted_at
        is_fast = gap_s < FAST_PERIOD_S or self._gap_s < FAST_PERIOD_S  # also just after a pause
        is_pressed = is_fast and not is_its_turn
        has_changed = self.pictures.note(region, now, has_objects, is_pressed=is_pressed)
        self._gap_s = gap_s
        self._total_s = now - received_at
        self._noted_at = now  # last, or another thread could pair it with the verdict before
        return has_changed or is_news

    def judge(
        self,
        now: float,
        *,
        stale_timeout_s: float | None,
        explain_silence: Callable[[float | None], str],
        others: Sequence[Health] = (),
        ahead: Sequence[str] = (),
    ) -> Health:
        """The most serious trouble, of its own and of `others`.

        `explain_silence` takes the timeout that has passed, or None if no frame ever came.
        `ahead` names the models that go first on this one's device.
        """
        arrivals = self._stats.arrivals
        last_at = arrivals.last_at
        if last_at is None or last_at < self._started_at:
            self._timeout_s = max(STARTING_S, stale_timeout_s or self._period.timeout_s)
            if now < max(self._started_at, self._resumed_at) + self._timeout_s:
                return Health("starting", "no frame has come yet.\nWait for the first result.")
            return Health("no_frames", explain_silence(None))
        self._period.update(arrivals.received + arrivals.missed, last_at)
        timeout_s = stale_timeout_s or self._period.timeout_s
        self._timeout_s = timeout_s
        if now >= max(last_at, self._resumed_at) + timeout_s:
            self._known_from = last_at + timeout_s
            return Health("no_frames", explain_silence(timeout_s))
        self._note_waiting(now, self._stats.in_flight)
        troubles = [_STOOD_STILL] if now >= last_at + timeout_s else []
        troubles += [*self._troubles(now, timeout_s, ahead), *others]
        if picture := self.pictures.trouble:
            troubles.append(picture)
        return most_serious(troubles)

    def _note_waiting(self, now: float, in_flight: int) -> None:
        if not in_flight:
            self._waiting_since = None
        elif self._waiting_since is None or self._answered_at > self._waiting_since:
            self._waiting_since = now

    def _troubles(self, now: float, timeout_s: float, ahead: Sequence[str]) -> Iterator[Health]:
        patience_s = max(timeout_s, TIMEOUT_PERIODS * self._total_s)
        fault = self._stats.last_fault
        if fault and fault.at > self._started_at:
            if fault.at > self._answered_at and now - self._answered_at > patience_s:
                yield Health(_WORD_FOR_DROPS.get(fault.reason, "unreadable"), fault.text)
                return
            if now - fault.at < FAULT_SHOWN_S:
                yield Health("losing_frames", f"some are dropped: {fault.text}")
        waited_s = 0.0
        if self._waiting_since is not None:
            waited_s = now - self._waiting_since
        if ahead and waited_s > max(patience_s, STARTING_S):
            names = " and ".join(ahead)
            yield Health(
                "late",
                f"no frame was answered for {waited_s:.1f} s, behind the priority of {names}.\n"
                f"Give {names} a lower max_rate_hz, or this model another device.",
            )
        elif self._answered_at < self._known_from:
            yield Health("starting", "no frame is answered yet.\nWait for the first result.")
        elif waited_s > patience_s:
            yield Health(
                "late",
                f"a frame has waited for over {patience_s:.1f} s.\n"
                "Look for what else uses the device or the CPU.",
            )
        late = self._stats.last_late
        if late and now - late.at < LATE_SHOWN_S:
            yield Health("late", _explain_late(late))
        problem = self._stats.arrivals.stamp_problem
        if problem and problem.kind == "late":
            yield Health("late", problem.text)


def _explain_late(late: LateResult) -> str:
    cause = f"a result took {late.total_ms:.1f} ms, and deadline_ms is {late.deadline_ms:g}"
    if not late.waited_for:
        return f"{cause}.\nSee which stage is slow in the camera's status, or raise deadline_ms."
    return (
        f"{cause}: it waited for {late.waited_for}, which had the device for "
        f"{late.waited_ms:.1f} ms.\n"
        f"Give this model a higher priority, or {late.waited_for} a lower rate or another device."
    )
