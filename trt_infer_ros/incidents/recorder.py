"""Keeps the last seconds, and makes an incident of them on a trigger.

A device's thread only puts each finished job in a queue. One thread copies its frame and gives
the camera's slot back, a second compresses, and a third writes. None of them waits for the next.
"""

import logging
import queue
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from time import perf_counter, time_ns
from typing import Any, NamedTuple

from trt_infer_ros.errors import SetupError
from trt_infer_ros.incidents.contents import (
    BagMessage,
    CameraNames,
    Contents,
    FrameResult,
    HealthChange,
    Trigger,
)
from trt_infer_ros.incidents.history import MOST_BYTES
from trt_infer_ros.incidents.picture import Picture, as_jpeg, copy_of
from trt_infer_ros.incidents.rules import RuleWatch
from trt_infer_ros.incidents.store import Store
from trt_infer_ros.incidents.window import Window
from trt_infer_ros.incidents.writer import IncidentWriter
from trt_infer_ros.models.tasks import ResultTopic
from trt_infer_ros.models.tasks.selection import Detail
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.roles import Sink
from trt_infer_ros.settings import Settings
from trt_infer_ros.settings.recorder import Rule
from trt_infer_ros.telemetry.health.words import Health
from trt_infer_ros.transport.messages.cdr import Header

log = logging.getLogger(__name__)

IDLE_S = 0.25  # between looks at the clock and at other topics, while no frame comes
MOST_HELD = 3  # frames of a camera that wait to be copied, for each model
MOST_UNCOMPRESSED = 4  # for each camera
_UNTROUBLED = ("ok", "starting", "disabled", "idle")

ResultName = Callable[[str, int, str], str]  # a topic, from its model, its camera and its name


class _Outcome(NamedTuple):
    """A job without its frame, which is the camera's memory."""

    model: Any
    header: Header
    result: Any
    published_ns: int
    answer: FrameResult


class Recorder(Sink):
    """One for all of a node's models. Any thread may call it."""

    def __init__(
        self,
        node: str,
        cameras: Sequence[CameraNames],
        settings: Callable[[], Settings],
        result_name: ResultName,
        *,
        poll: Callable[[], None] = lambda: None,
        most_bytes: int = MOST_BYTES,
    ) -> None:
        """`settings` gives those in force. `poll` is called after each frame, and may `keep`."""
        first = settings()
        self._node = node
        self._cameras = cameras
        self._settings = settings
        self._recorded_settings = first
        self._result_name = result_name
        self._poll = poll
        self._watch = RuleWatch(first.record_on)
        self._watches_health = Rule("health") in first.record_on
        self._class_id_formats = {each.name: each.class_id_format for each in first.each_model()}
        self._most_waiting = MOST_HELD * len(cameras) * len(self._class_id_formats)
        self._store = Store(first, node)
        self._writer = IncidentWriter(self._store)
        # The system's clock may be set while the node runs, and the history must stay in order.
        self._epoch_ns = time_ns() - round(perf_counter() * 1e9)

        self._lock = threading.Lock()
        self._window = Window(
            first.record_seconds,
            most_bytes,
            now_ns=self.now_ns,
            new_incident=self._new_incident,
            write=self._writer.put,
        )
        self._newest_outcomes: dict[tuple[str, int], _Outcome] = {}
        self._words: dict[tuple[str, int], str] = {}
        self._topics: dict[str, tuple[Any, Sequence[ResultTopic]]] = {}
        self._has_failed = False

        self._jobs: queue.SimpleQueue[tuple[Job, bool] | None] = queue.SimpleQueue()
        self._uncompressed: queue.SimpleQueue[Picture | None] = queue.SimpleQueue()
        self._keeper = threading.Thread(target=self._keep_jobs, name="record", daemon=True)
        self._compressor = threading.Thread(target=self._compress, name="compress", daemon=True)
        self._keeper.start()
        self._compressor.start()

    def wants(self, camera: int) -> Detail:
        return Detail.OBJECTS

    def publish(self, job: Job, result: Any) -> None:
        """Nothing is done before the results are out."""

    def follow_up(self, job: Job, result: Any) -> None:
        waiting = self._jobs.qsize()
        is_held = waiting < self._most_waiting
        if is_held and job.frame.lease:
            job.frame.lease.hold()
        if waiting < 4 * self._most_waiting:
            self._jobs.put((job, is_held))

    def now_ns(self) -> int:
        """The recorder's time, which never jumps."""
        return self._epoch_ns + round(perf_counter() * 1e9)

    def keep(self, message: BagMessage) -> None:
        """Adds a message of another topic, such as depth."""
        with self._lock:
            self._window.add(message)

    def keep_latched(self, key: Any, message: BagMessage) -> None:
        """The latest message for each `key` begins every incident, however old it is."""
        with self._lock:
            self._window.add_latched(key, message)

    def note_health(self, model: str, healths: Mapping[int, Health]) -> None:
        """`healths` are that model's, by camera. A new trouble is a trigger."""
        with self._lock:
            for camera, health in healths.items():
                if self._words.get((model, camera)) == health.word:
                    continue
                self._words[model, camera] = health.word
                now_ns = self.now_ns()
                self._window.add(HealthChange(model, camera, now_ns, health.message))
                is_trouble = health.word not in _UNTROUBLED and camera in self._window.newest
                if is_trouble and self._watches_health:
                    pictures = [self._window.newest[camera]]
                    self._trigger(Trigger("health", health.message, now_ns, model, pictures))

    def request(self) -> Path:
        """Records now. The folder is there once the second after this has been written."""
        with self._lock:
            if self._writer.is_behind:
                raise SetupError(
                    f"earlier incidents are still being written to {self._store.folder}.\n"
                    "Ask again later, or put record_dir on a faster disk."
                )
            pictures = list(self._window.newest.values())
            trigger = Trigger("request", "it was asked for", self.now_ns(), "", pictures)
            return self._store.folder / self._trigger(trigger).name

    def close(self) -> None:
        """Call it once no more jobs come. An open incident is written as far as it goes."""
        self._jobs.put(None)
        self._keeper.join()
        self._uncompressed.put(None)
        self._compressor.join()
        with self._lock:
            self._window.end_incident()
        self._writer.close()

    def _keep_jobs(self) -> None:
        while True:
            try:
                entry = self._jobs.get(timeout=IDLE_S)
            except queue.Empty:
                self._guarded(self._tend)
                continue
            if entry is None:
                return
            self._guarded(self._keep_job, *entry)
            del entry  # its frame is a view on the camera's memory
            if self._jobs.empty():
                self._guarded(self._tend)

    def _guarded(self, work: Callable[..., None], *arguments: Any) -> None:
        """A fault of the recorder must not leave a camera's slots held."""
        try:
            work(*arguments)
        except Exception:
            if not self._has_failed:
                log.exception("the recorder has missed something.\nPlease report this.")
            self._has_failed = True

    def _keep_job(self, job: Job, is_held: bool) -> None:
        arrived_ns = self._epoch_ns + round(job.received_at * 1e9)
        picture = None
        try:
            with self._lock:  # a parameter is in force here from the first frame that it can affect
                self._follow_settings()
            triggered = self._watch.triggered(job)
            if is_held:
                picture = self._picture_of(job, arrived_ns, is_exact=bool(triggered))
        finally:
            if is_held and job.frame.lease:
                job.frame.lease.release()
        answer = FrameResult(
            model=job.lane,
            camera=job.camera,
            stamp_ns=job.header.stamp_ns,
            time_ns=arrived_ns,
            device=job.device,
            stage_ms=job.stage_ms,
            batch_size=job.batch_size,
            is_late=job.late is not None,
            slow=job.slow,
        )
        published_ns = self._epoch_ns + round(job.published_at * 1e9)
        outcome = _Outcome(job.model, job.header, job.result, published_ns, answer)
        with self._lock:
            self._add_results(outcome, with_images=bool(picture and picture.is_exact))
            self._newest_outcomes[job.lane, job.camera] = outcome
            self._window.add(answer)
            pictures = [picture] if picture else []
            for rule, text in triggered.items():
                self._trigger(Trigger(str(rule), text, self.now_ns(), job.lane, pictures))

    def _picture_of(self, job: Job, arrived_ns: int, *, is_exact: bool) -> Picture:
        """A frame is copied once for all models, and again if a slow one makes it a trigger."""
        key = (job.camera, arrived_ns)
        with self._lock:
            picture = self._window.pictures.get(key)
            if picture and is_exact:
                picture.is_exact = True
        if picture:
            if is_exact and not picture.frame:
                picture.frame = copy_of(job.frame)
                with self._lock:
                    self._window.history.recount(picture)
            return picture
        picture = Picture(job.camera, job.header, arrived_ns, job.frame)
        picture.is_exact = is_exact
        with self._lock:
            self._window.pictures[key] = picture
            self._window.add(picture)
            self._replace_newest(picture)
        return picture

    def _replace_newest(self, picture: Picture) -> None:
        """Health and requests come between frames, so a camera's newest is not compressed yet."""
        older = self._window.newest.get(picture.camera)
        if older and older.time_ns > picture.time_ns:
            older = picture
        else:
            self._window.newest[picture.camera] = picture
        if not older:
            return
        if self._uncompressed.qsize() < MOST_UNCOMPRESSED * len(self._cameras):
            self._uncompressed.put(older)
        elif not older.is_exact:
            older.frame = None
            self._window.history.recount(older)

    def _add_results(self, outcome: _Outcome, *, with_images: bool) -> None:
        """Masks and maps are large, so only an exact frame keeps them."""
        answer = outcome.answer
        model, topics = self._topics.get(answer.model, (None, ()))
        if model is not outcome.model:
            topics = outcome.model.topics(self._class_id_formats[answer.model])
            self._topics[answer.model] = (outcome.model, topics)
        for topic in topics:
            if topic.name in answer.results or (topic.array and not with_images):
                continue
            data = topic.write(outcome.header, outcome.result)
            if data is not None:
                name = self._result_name(answer.model, answer.camera, topic.name)
                message = BagMessage(name, topic.type, outcome.published_ns, data, len(data))
                # A new dictionary, because the writer may be reading the old one.
                answer.results = answer.results | {topic.name: message}

    def _compress(self) -> None:
        while picture := self._uncompressed.get():
            self._guarded(self._compress_one, picture)

    def _compress_one(self, picture: Picture) -> None:
        if frame := picture.frame:
            picture.jpeg = as_jpeg(frame)
        with self._lock:
            if not picture.is_exact:
                picture.frame = None
            self._window.history.recount(picture)

    def _tend(self) -> None:
        self._poll()
        with self._lock:
            self._window.advance()

    def _new_incident(self) -> Contents:
        return Contents(self._store.new_name(), self._node, self._cameras, self._recorded_settings)

    def _follow_settings(self) -> None:
        """An incident's results must come again from its own parameters."""
        settings = self._settings()
        if settings is not self._recorded_settings and settings != self._recorded_settings:
            self._window.start_afresh()
        self._recorded_settings = settings

    def _trigger(self, trigger: Trigger) -> Contents:
        incident = self._window.add_trigger(trigger)
        for picture in trigger.pictures:
            picture.is_exact = True
            for outcome in self._newest_outcomes.values():
                answer = outcome.answer
                if (answer.camera, answer.time_ns) == (picture.camera, picture.time_ns):
                    self._add_results(outcome, with_images=True)
                    self._window.history.recount(answer)
        return incident
