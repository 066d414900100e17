"""The frames that wait for a device: each live camera's newest, and whole lossless batches."""

import math
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence

from trt_infer_ros.runtime.job import Job, JobBatch
from trt_infer_ros.runtime.schedule import CameraState, DeviceState, Scheduler


class Batcher:
    """One lane's queue, between the threads that receive frames and those of its devices."""

    def __init__(self, cameras: Mapping[int, CameraState], scheduler: Scheduler) -> None:
        self.cameras = list(cameras.values())
        self.waiting = 0  # live frames and lossless batches
        self.is_open = False  # whether it takes frames
        self._by_index = cameras
        self._scheduler = scheduler
        self._states: list[DeviceState] = []
        self._lossless = deque[JobBatch]()
        self._is_held = False
        # Ctrl-C can leave a Condition locked, as its `with` is Python code. An RLock's is not.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._waiters = 0  # on `_changed`

    def open(self, states: Sequence[DeviceState]) -> None:
        """From now on, only these take its frames."""
        with self._lock:
            self._states = list(states)
            self.is_open = True
            self._tell_all()

    def remove(self, state: DeviceState) -> None:
        with self._lock:
            self._states = [each for each in self._states if each is not state]
            self._tell_all()

    def close(self) -> None:
        """It takes no more frames. Those that wait stay until they are flushed."""
        with self._lock:
            self.is_open = False
            self._tell_all()

    def hold(self, is_held: bool) -> None:
        """While it is held, no device gets a batch."""
        with self._lock:
            self._is_held = is_held
            self._tell_all()

    def offer(self, job: Job) -> Job | None:
        """Never waits for a device. Returns the frame that will now not be run, if any."""
        camera = self._by_index[job.camera]
        with self._lock:
            if not self.is_open:
                return job
            displaced = camera.waiting
            camera.waiting = job
            if displaced is None:
                camera.waiting_since = job.queued_at
                self.waiting += 1
            camera.note_arrival(job)
            for state in self._states:
                state.wake()
        return displaced

    def append(self, batch: JobBatch) -> None:
        """Queues a lossless batch, unless no device can run it any more."""
        with self._lock:
            if self.is_open:
                # Ctrl-C is raised only after a call, so it cannot come between these three.
                batch.is_queued = True
                self.waiting += 1
                self._lossless.append(batch)
                self._tell_all()

    def take(self, state: DeviceState, now: float) -> JobBatch | float:
        """The next batch for that device; or else in how many seconds it should ask again."""
        with self._lock:
            if self._is_held or state not in self._states:
                return math.inf
            chosen, ask_again_in = self._scheduler.decide(state, self._states, self.cameras, now)
            if chosen:
                batch = JobBatch(self._clear(chosen))
            elif self._lossless:
                batch = self._lossless.popleft()
                self.waiting -= 1
            else:
                return ask_again_in or math.inf
            free_at = max(now, state.busy_until or now)
            state.busy_until = free_at + state.cost.seconds(len(batch.jobs))
            if self._waiters or len(self._states) > 1:
                self._tell_all()
            return batch

    def finished(self, state: DeviceState, frames_still_running: int, ended_at: float) -> None:
        with self._lock:
            state.busy_until = None
            if frames_still_running:
                state.busy_until = ended_at + state.cost.seconds(frames_still_running)
            if self._waiters or len(self._states) > 1:
                self._tell_all()

    def oldest_arrival(self) -> float:
        """When the frame that has waited longest came, or the one whose place it took."""
        with self._lock:
            times = [camera.waiting_since for camera in self.cameras if camera.waiting]
            if self._lossless:
                times.append(self._lossless[0].jobs[0].received_at)
        return min(times, default=math.inf)

    def wait_for_room(self) -> None:
        """Holds a lossless source back until only one of its batches waits.

        With none waiting, a device would stand idle whenever reading takes longer than staging.
        """
        self.wait_until(lambda: len(self._lossless) <= 1 or not self.is_open, None)

    def wait_until(self, condition: Callable[[], bool], timeout_s: float | None) -> bool:
        """For a condition on its frames or its devices. False after the timeout."""
        with self._lock:
            self._waiters += 1
            try:
                return self._changed.wait_for(condition, timeout_s)
            finally:
                self._waiters -= 1

    def flush(self) -> list[JobBatch]:
        """Takes away every waiting frame."""
        with self._lock:
            batches = list(self._lossless)
            self._lossless.clear()
            if jobs := self._clear(self.cameras):
                batches.append(JobBatch(jobs))
            self.waiting = 0
            self._tell_all()
            return batches

    def _clear(self, cameras: Sequence[CameraState]) -> list[Job]:
        jobs = []
        for camera in cameras:
            if camera.waiting:
                jobs.append(camera.waiting)
                camera.waiting = None
        self.waiting -= len(jobs)
        return jobs

    def _tell_all(self) -> None:
        self._changed.notify_all()
        for state in self._states:
            state.wake()
