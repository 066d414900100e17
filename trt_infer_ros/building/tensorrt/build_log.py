"""The progress and the messages of one build."""

import logging
import threading
import time

from trt_infer_ros.building.tensorrt.message_log import ERRORS
from trt_infer_ros.building.tensorrt.placement import may_tell_placement

log = logging.getLogger(__name__)

PROGRESS_PERIOD_S = 10


class BuildLog:
    """Logs a build's progress from a thread of its own, and keeps TensorRT's useful messages."""

    def __init__(self, title: str) -> None:
        self.errors: list[str] = []
        self.about_placement: list[str] = []
        self._title = title
        self._start = time.monotonic()
        self._step = ""
        self._timed = 0
        self._done = threading.Event()

    def on_step(self, text: str) -> None:
        self._step = text

    def on_message(self, severity: str, text: str) -> None:
        # TensorRT 8 has no progress callbacks, but it logs each set of kernels that it times.
        if "Timing Runner" in text:
            self._timed += 1
        if severity in ERRORS:
            self.errors.append(text)
        if may_tell_placement(text):
            self.about_placement.append(text)

    def __enter__(self) -> "BuildLog":
        log.info("building %s. This takes minutes, once: the engine is cached.", self._title)
        threading.Thread(target=self._report, name="build progress", daemon=True).start()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._done.set()
        if error_type is None:
            log.info("built %s in %.0f s", self._title, time.monotonic() - self._start)

    def _report(self) -> None:
        while not self._done.wait(PROGRESS_PERIOD_S):
            seconds = time.monotonic() - self._start
            log.info("building, %.0f s so far: %s", seconds, self._progress())

    def _progress(self) -> str:
        if self._step:
            return self._step
        if self._timed:
            return f"{self._timed} sets of kernels timed"
        return "parsing"
