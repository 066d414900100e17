"""Which of the models that share a device goes next, and whom each has waited for."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from time import perf_counter

from trt_infer_ros.runtime.worker import Running, Worker

USUAL_DEADLINE_MS = 1000.0  # orders a model that has none, so that it is not left out for ever
MOST_JITTER_S = 0.002  # for so long after it was due, an urgent frame is still expected
HOST_WORK_S = 0.0005  # about what publishing a batch takes the device's thread
OVERDUE_S = 0.008  # after a batch's usual end, its results wait for no urgent model
SPANS_REMEMBERED = 64


class Rivals:
    """The workers of one device, where it has several. Only that device's thread calls it."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self._workers = workers
        self._more_urgent = {
            worker: [other for other in workers if other.priority > worker.priority]
            for worker in workers
        }
        self._held_since: dict[Worker, float] = {}
        self._spans = deque[tuple[Worker, float, float]](maxlen=SPANS_REMEMBERED)

    def in_order(self) -> list[Worker]:
        """Those that have work: the higher priority first, and then the earlier deadline."""
        busy = [worker for worker in self._workers if worker.running or worker.lane.batcher.waiting]
        if len(busy) > 1:
            busy.sort(key=_rank)
        return busy

    def overdue(self, now: float) -> list[Worker]:
        """Those whose oldest batch has ended, or should have long ago."""
        workers = []
        for worker in self._workers:
            if worker.running:
                oldest = worker.running[0]
                if not oldest.can_poll or now - oldest.ends_at > OVERDUE_S:
                    workers.append(worker)
        return workers

    def delay_of_launch(self, worker: Worker, now: float) -> float:
        """For how long a batch should wait, because a more urgent one runs or is about to."""
        waiting = min(worker.lane.batcher.waiting, worker.runner.max_batch)
        if not waiting or not self._more_urgent[worker]:
            return 0.0
        # Waiting pays while it is shorter than the part of the batch that would be in the way.
        window_s = worker.state.cost.seconds(waiting) / 2
        starts_at = max(now, worker.state.busy_until or now)
        until = now
        for urgent in self._more_urgent[worker]:
            if urgent.running and urgent.running[-1].ends_at - now < window_s + HOST_WORK_S:
                until = max(until, urgent.running[-1].ends_at, now + HOST_WORK_S)
            due_at, period = _next_frame(urgent, now)
            if due_at - starts_at < min(window_s, period / 2):
                until = max(until, due_at + min(MOST_JITTER_S, period / 4))
        held_since = self._held_since.setdefault(worker, now)
        longest_s = starts_at - now + 2 * window_s + 2 * MOST_JITTER_S
        delay_s = min(until, held_since + longest_s) - now
        if delay_s <= 0:
            del self._held_since[worker]
        return delay_s

    def delay_of_collecting(self, worker: Worker, now: float) -> float:
        """For how long results should wait, because a more urgent one is all but there."""
        for urgent in self._more_urgent[worker]:
            if urgent.running and abs(urgent.running[0].ends_at - now) < HOST_WORK_S:
                is_overdue = now - worker.running[0].ends_at > OVERDUE_S
                return 0.0 if is_overdue else HOST_WORK_S
        return 0.0

    def note_collected(self, worker: Worker, ended: Running) -> None:
        """Tells each of the batch's jobs which other model had the device while it was due."""
        now = perf_counter()
        spans = list(self._spans)
        for other in self._workers:
            if other.running:
                spans.append((other, other.running[0].launched_at, now))
        self._spans.append((worker, ended.launched_at, now))
        since = min(job.received_at for job in ended.batch.jobs)
        seconds = defaultdict[Worker, float](float)
        counted_until = defaultdict[Worker, float](lambda: since)  # two batches can overlap
        for other, start, end in spans:
            if end > since and other.lane is not worker.lane:
                seconds[other] += end - max(start, counted_until[other])
                counted_until[other] = end
        if not seconds:
            return
        rival = max(seconds, key=seconds.__getitem__)
        for job in ended.batch.jobs:
            job.waited_for = rival.lane.name or "the detector"
            job.waited_ms = min(seconds[rival], now - job.received_at) * 1e3


def _rank(worker: Worker) -> tuple[int, float]:
    if worker.running:
        arrived_at = worker.running[0].batch.jobs[0].received_at
    else:
        arrived_at = worker.lane.batcher.oldest_arrival()
    deadline_ms = worker.lane.settings.deadline_ms or USUAL_DEADLINE_MS
    return -worker.priority, arrived_at + deadline_ms / 1e3


def _next_frame(worker: Worker, now: float) -> tuple[float, float]:
    """When its lane's next frame is due, and that camera's period. One that is overdue is not."""
    soonest = math.inf, math.inf
    for camera in worker.lane.batcher.cameras:
        if math.isfinite(camera.period):
            due_at = camera.last_arrival + camera.period
            if now < due_at + min(MOST_JITTER_S, camera.period / 4):
                soonest = min(soonest, (due_at, camera.period))
    return soonest
