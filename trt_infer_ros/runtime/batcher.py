"""The frames that wait for a device: each live camera's newest, and whole lossless batches."""

import threading
from collections import deque
from collections.abc import Sequence
from time import perf_counter

from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.schedule import Camera, DeviceState, Scheduler


class Batcher:
    """The one queue between the sources' threads and the devices'."""

    def __init__(self, cameras: Sequence[Camera], scheduler: Scheduler) -> None:
        self._cameras, self._scheduler = cameras, scheduler
        self._states: list[DeviceState] = []
        # Ctrl-C can leave a Condition locked, as its `with` is Python code. An RLock's is not.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._closed = False
        self._lossless: deque[list[Job]] = deque()
        self._turns = 0

    def add(self, state: DeviceState) -> None:
        with self._lock:
            self._states.append(state)

    def remove(self, state: DeviceState) -> None:
        with self._lock:
            self._states = [each for each in self._states if each is not state]
            self._changed.notify_all()

    def offer(self, job: Job) -> Job | None:
        """Never waits for a device. Returns the frame that will now not be run, if any."""
        camera = self._cameras[job.camera]
        with self._lock:
            if self._closed:
                return job
            displaced, camera.waiting = camera.waiting, job
            if displaced is None:
                camera.waiting_since = job.queued_at
            camera.note_arrival(job)
            self._changed.notify_all()
        return displaced

    def wait_for_room(self) -> None:
        """Holds a lossless source back until only one of its batches waits.

        With none waiting, a device would stand idle whenever reading takes longer than staging.
        """
        with self._lock:
            self._changed.wait_for(lambda: len(self._lossless) <= 1 or not self._states)

    def append(self, jobs: list[Job]) -> bool:
        """Queues a lossless batch; False if no device can run it any more."""
        with self._lock:
            if self._closed or not self._states:
                return False
            self._lossless.append(jobs)
            self._changed.notify_all()
        return True

    def take(self, state: DeviceState, *, wait: bool = True) -> list[Job]:
        """The next batch. Empty once closed, if `state` was removed, or if told not to `wait`."""
        with self._lock:
            while not self._closed and state in self._states:
                now = perf_counter()
                decision = self._scheduler.decide(state, self._states, self._cameras, now)
                if decision.run or self._lossless:
                    jobs = self._clear(decision.run) or self._next_lossless()
                    seconds = state.cost.seconds(len(jobs))
                    state.busy_until = max(now, state.busy_until or now) + seconds
                    self._changed.notify_all()
                    return jobs
                if not wait:
                    break
                self._changed.wait(decision.ask_again_in)
        return []

    def _next_lossless(self) -> list[Job]:
        jobs = self._lossless.popleft()
        for job in jobs:
            job.turn = self._turns
        self._turns += 1
        return jobs

    def finished(self, state: DeviceState, *, frames_still_running: int) -> None:
        with self._lock:
            running = state.cost.seconds(frames_still_running)
            state.busy_until = perf_counter() + running if running else None
            self._changed.notify_all()

    def wait_until_idle(self, timeout: float | None) -> bool:
        with self._lock:
            self._changed.notify_all()  # in case Ctrl-C came between a batch and its notice
            return self._changed.wait_for(self._is_idle, timeout)

    def _is_idle(self) -> bool:
        waiting = self._lossless or any(camera.waiting for camera in self._cameras)
        return all(state.busy_until is None and not waiting for state in self._states)

    def flush(self) -> list[Job]:
        """Takes away every waiting frame."""
        with self._lock:
            jobs = self._clear(self._cameras)
            while self._lossless:
                jobs += self._lossless.popleft()
            self._changed.notify_all()
            return jobs

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._changed.notify_all()

    @staticmethod
    def _clear(cameras: Sequence[Camera]) -> list[Job]:
        jobs = [camera.waiting for camera in cameras if camera.waiting]
        for camera in cameras:
            camera.waiting = None
        return jobs
