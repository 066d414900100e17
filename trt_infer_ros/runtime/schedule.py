"""Which waiting frames a device should run, and whether to wait for more first.

These are decisions only: the batcher holds the lock, and the clock is an argument.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from trt_infer_ros.runtime.cost import CostCurve
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.settings import Device

SYNC_TIMEOUT_S = 0.02
BUSY_SHARE = 0.6  # of a device's time
LEAST_GAIN = 0.9  # a full batch must take less than this share of the time of its parts


@dataclass(eq=False)
class DeviceState:
    """A device, as the scheduler sees it."""

    device: Device
    cost: CostCurve
    busy_until: float | None = None
    wake: Callable[[], None] = lambda: None  # has its thread ask for a batch

    def free_at(self, now: float) -> float:
        # A batch that is overdue is expected to take as long again, so a hung device gets no more.
        return now if self.busy_until is None else now + abs(self.busy_until - now)


@dataclass(eq=False)
class CameraState:
    """One camera as the scheduler sees it: its waiting frame, and its pace."""

    pinned_to: Device | None = None
    waiting: Job | None = None
    waiting_since: float = 0.0  # kept when a newer frame takes the place, so no camera starves
    last_arrival: float = -math.inf
    last_stamp_ns: int = 0
    period: float = math.inf
    last_interval: float = math.inf

    def note_arrival(self, job: Job) -> None:
        interval = job.queued_at - self.last_arrival
        longer = max(interval, self.last_interval)
        if not math.isfinite(self.period):
            self.period = interval
        elif 8 * longer < self.period:  # it has started again after a pause
            self.period = longer
        else:
            # One long gap is a pause and not a new rate, so it at most doubles the estimate.
            self.period = (3 * self.period + min(interval, 5 * self.period + 1e-3)) / 4
        self.last_interval = interval
        self.last_arrival = job.queued_at
        self.last_stamp_ns = job.header.stamp_ns

    def expected_within(self, now: float, seconds: float) -> bool:
        """Whether the next frame is due. A camera that has missed its turn is not waited for."""
        due = self.last_arrival + self.period
        jitter = self.period / 4
        return math.isfinite(self.period) and now - jitter <= due <= now + seconds + jitter


class Decision(NamedTuple):
    """The cameras whose frames to run now; or else when to ask again."""

    run: Sequence[CameraState] = ()
    ask_again_in: float | None = None


@dataclass(frozen=True, kw_only=True)
class Scheduler:
    """Makes the decisions, under the batcher's lock. It keeps no state."""

    timeout_s: float | None = None  # None leaves it to the cost curve
    sync_tolerance_ns: int | None = None

    def decide(
        self,
        state: DeviceState,
        states: Sequence[DeviceState],
        cameras: Sequence[CameraState],
        now: float,
    ) -> Decision:
        if len(cameras) == len(states) == 1:  # there is no choice to spend a frame's time on
            return Decision(cameras if cameras[0].waiting else ())
        waiting = sorted((c for c in cameras if c.waiting), key=lambda c: c.waiting_since)
        if not waiting:
            return Decision()
        mine = self._assigned_groups(state, states, self._groups(waiting), now)
        if not mine:
            # Another device should be quicker, but it may yet fall behind.
            return Decision(ask_again_in=max(state.cost.seconds(1) / 2, 0.001))
        count = sum(map(len, mine))
        others = [each for each in cameras if not each.waiting]
        if len(states) > 1:
            others = [each for each in others if state in _states_for(each, states)]
        is_left_to_choose = self.timeout_s is None and len(states) == 1  # or another takes the rest
        fills_batches = is_left_to_choose and _needs_full_batches(state, cameras)
        if count < state.cost.max_batch and (state.busy_until is None or fills_batches):
            limit_s = self.timeout_s
            if fills_batches:
                limit_s = min(state.cost.seconds(1), mine[0][0].period / 3)
            elif limit_s is None:
                limit_s = state.cost.worth_waiting(count)
            wait_s = self._time_to_wait(mine[0], limit_s, others, now)
            if wait_s > 0:
                return Decision(ask_again_in=wait_s)
        size = state.cost.max_batch
        if self.timeout_s is None and not fills_batches:
            size = state.cost.best_batch(count)
        batch = mine[0]
        for group in mine[1:]:
            if len(batch) + len(group) <= size:
                batch = batch + group
        if self._incomplete(mine[0], others, now) and state.busy_until is not None:
            return Decision()
        return Decision(batch[: state.cost.max_batch])

    def _groups(self, waiting: list[CameraState]) -> list[list[CameraState]]:
        """The waiting cameras, in the groups that must run in one batch."""
        if self.sync_tolerance_ns is None:
            return [[camera] for camera in waiting]
        groups: list[list[CameraState]] = []
        for camera in waiting:
            for group in groups:
                apart = abs(camera.last_stamp_ns - group[0].last_stamp_ns)
                if apart <= self.sync_tolerance_ns and camera.pinned_to == group[0].pinned_to:
                    group.append(camera)
                    break
            else:
                groups.append([camera])
        return groups

    def _assigned_groups(
        self,
        state: DeviceState,
        states: Sequence[DeviceState],
        groups: list[list[CameraState]],
        now: float,
    ) -> list[list[CameraState]]:
        """This device's groups. Each, oldest first, goes to the device that would end it first."""
        if len(states) == 1:
            return groups
        loads = dict.fromkeys(states, 0)
        mine = []
        for group in groups:
            finish = {
                each: each.free_at(now) + each.cost.seconds_to_drain(loads[each] + len(group))
                for each in _states_for(group[0], states)
            }
            first = min(finish, key=finish.__getitem__)
            loads[first] += len(group)
            if first is state:
                mine.append(group)
        return mine

    def _time_to_wait(
        self,
        oldest: list[CameraState],
        limit_s: float,
        others: list[CameraState],
        now: float,
    ) -> float:
        """For how much longer to wait for another camera; zero or less is not at all."""
        waited = now - oldest[0].waiting_since
        if self._incomplete(oldest, others, now):
            return self._sync_timeout - waited
        left = limit_s - waited
        return left if any(camera.expected_within(now, left) for camera in others) else 0.0

    @property
    def _sync_timeout(self) -> float:
        return SYNC_TIMEOUT_S if self.timeout_s is None else self.timeout_s

    def _incomplete(self, group: list[CameraState], others: list[CameraState], now: float) -> bool:
        """Whether a live camera has yet to deliver its frame with this group's stamp."""
        left = self._sync_timeout - (now - group[0].waiting_since)
        if self.sync_tolerance_ns is None or left <= 0:
            return False
        earliest = group[0].last_stamp_ns - self.sync_tolerance_ns
        return any(
            camera.last_stamp_ns < earliest and now - camera.last_arrival < 2 * camera.period
            for camera in others
            if math.isfinite(camera.period)
        )


def _needs_full_batches(state: DeviceState, cameras: Sequence[CameraState]) -> bool:
    """Whether running the first frame of a round alone would leave too little time for the rest."""
    count = min(len(cameras), state.cost.max_batch)
    frames_a_second = 0.0
    for camera in cameras:
        frames_a_second += 1 / max(camera.period, 1e-6)
    split_s = state.cost.seconds(1) + state.cost.seconds(count - 1)
    is_busy = frames_a_second * split_s / count > BUSY_SHARE
    return is_busy and state.cost.seconds(count) < LEAST_GAIN * split_s


def _states_for(camera: CameraState, states: Sequence[DeviceState]) -> Sequence[DeviceState]:
    """A camera whose own device has failed may use any."""
    return [state for state in states if state.device == camera.pinned_to] or states
