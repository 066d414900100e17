"""Runs every frame of one recording, with reading, decoding and writing beside the device."""

import logging
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import perf_counter

from trt_infer_ros.backends import resolve_devices
from trt_infer_ros.errors import FrameError, InferenceError, SetupError
from trt_infer_ros.images.bit_depth import BitDepth
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.inputs import Input, inputs_named_by, protect_inputs
from trt_infer_ros.models.tasks.selection import Detail
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.runtime.frame_reader import encoding_override
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.picture_decoder import PictureDecoder
from trt_infer_ros.runtime.roles import Sink
from trt_infer_ros.settings import OPTIONS, Settings
from trt_infer_ros.signals import deferred_stop
from trt_infer_ros.text import printable
from trt_infer_ros.tools.process.bag_depth import BagDepth
from trt_infer_ros.tools.process.destination import Destination, DiskWatch
from trt_infer_ros.tools.process.outcome import Outcome
from trt_infer_ros.tools.process.outputs import FORMATS, BagOutput, Extras, Output, ProcessedFrame
from trt_infer_ros.tools.process.recordings import Entry, Recording, open_recording
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import CompressedFields, ImageFields, read_image

log = logging.getLogger(__name__)

GPU_BATCH = 8
AHEAD = 16  # frames that are being decoded, and as many that wait to be written
MOST_DECODERS, GPU_DECODERS = 8, 4
MOST_REPORTED = 20  # skipped frames; the rest are only counted


@dataclass(frozen=True)
class Request:
    """One recording, and what to make of it. It can be sent to another machine."""

    source: Path
    output: Path
    options: dict[str, str]  # the settings, as they were typed
    extras: Extras = field(default_factory=Extras)
    hz: float | None = None


Progress = Callable[[int, int], None]  # takes the frames done, and all that there are


def process(
    request: Request, progress: Progress = lambda *_: None, *, overwrite: bool = False
) -> Outcome:
    """Whatever stops it, the output is closed. An earlier one stays until this one is complete."""
    return process_into(Destination(request.output, overwrite=overwrite), request, progress)


def process_into(destination: Destination, request: Request, progress: Progress) -> Outcome:
    inputs = [Input("its own source", request.source), *inputs_named_by(request.options)]
    protect_inputs(inputs, [request.output], "--output")
    destination.check()
    topics = Settings.parse({"image_topics": request.options.get("image_topics")}).image_topics
    wanted = topics if "image_topics" in request.options else ()
    bit_depths = OPTIONS["bit_depth"].read(request.options.get("bit_depth"))
    bit_depth = Settings(bit_depth=bit_depths[:1]).for_camera("bit_depth", 0)
    with open_recording(request.source, wanted, request.hz, bit_depth) as recording:
        settings = Settings.parse(request.options | {"image_topics": recording.topics})
        settings = replace(settings, device=tuple(resolve_devices(settings)))
        if not settings.max_batch and any(device.kind == "gpu" for device in settings.device):
            settings = replace(settings, max_batch=GPU_BATCH)
        depth = BagDepth(recording, settings) if settings.depth_topics else None
        with closing(pipeline := Pipeline(settings, live=False)):
            pipeline.start()
            kind = FORMATS.get(request.output.suffix.lower(), BagOutput)
            kind.check(recording, pipeline.lanes[0].model)
            outcome = Outcome()
            with deferred_stop() as stopping, destination.writing(outcome) as path:
                output = kind(path, recording, pipeline.lanes[0].model, settings, request.extras)
                with closing(output):
                    run = _Run(recording, pipeline, output, depth, outcome, progress, stopping)
                    run.run(DiskWatch(request.output))
                outcome.warnings += recording.warnings
                if request.hz and not recording.files:
                    outcome.warnings.append("--hz is for folders, so its own times are kept")
                outcome.count(pipeline, depth.locators if depth else {})
    return outcome


class _Run(Sink):
    """The pipeline's source and its sink. A thread of its own writes the answers."""

    lossless = True

    def __init__(
        self,
        recording: Recording,
        pipeline: Pipeline,
        output: Output,
        depth: BagDepth | None,
        outcome: Outcome,
        progress: Progress,
        stopping: Callable[[], bool],
    ) -> None:
        self._recording, self._pipeline, self._output = recording, pipeline, output
        self._depth = depth
        self._outcome = outcome
        self._progress = progress
        self._stopping = stopping
        self._entries = deque[Entry]()  # of the jobs that the pipeline has
        self._answers = queue.Queue[tuple[Entry, Job] | None](AHEAD)
        self._failure: BaseException | None = None
        self._local, self._told, self._counting = threading.local(), set[str](), threading.Lock()
        uses_gpu = pipeline.has_one_gpu and pipeline.settings.jpeg_decoder == "auto"
        self._gpu = pipeline.gpu if uses_gpu else None
        settings, cameras = pipeline.settings, range(len(recording.topics))
        self._encodings = [encoding_override(settings, n) for n in cameras]
        self._bit_depths = [BitDepth(settings.for_camera("bit_depth", n)) for n in cameras]

    def run(self, disk: DiskWatch) -> None:
        start = perf_counter()
        writer = threading.Thread(target=self._write_all, args=[disk], daemon=True)
        self._pipeline.lanes[0].use_sinks([self])
        writer.start()
        try:
            self._pipeline.consume(self, self._on_done)
        finally:
            self._answers.put(None)
            writer.join()
        if self._failure:
            raise self._failure
        if not self._outcome.frames:
            raise InferenceError(
                f"no frame of {printable(self._recording.path)} has a result.\n"
                "Mend what the skipped frames report, or choose others with --image-topics."
            )
        self._output.finish()
        self._outcome.seconds = perf_counter() - start
        self._pipeline.drain()  # a device counts a batch after it has delivered it

    def __iter__(self) -> Iterator[Job]:
        threads = GPU_DECODERS if self._gpu else min(len(os.sched_getaffinity(0)), MOST_DECODERS)
        ahead = deque[tuple[Entry, Future[Job] | None]]()
        with ThreadPoolExecutor(threads) as decoders:
            for entry in self._recording:
                if self._failure:
                    return
                ahead.append((entry, decoders.submit(self._job, entry) if entry.is_slow else None))
                if len(ahead) > AHEAD:
                    yield from self._decoded(*ahead.popleft())
            while ahead:
                yield from self._decoded(*ahead.popleft())

    def _decoded(self, entry: Entry, future: Future[Job] | None) -> Iterator[Job]:
        if self._stopping():  # here, no lock is held and no write is half done
            raise KeyboardInterrupt
        try:
            job = future.result() if future else self._job(entry)
        except (FrameError, SetupError) as error:
            stats = self._pipeline.lanes[0].stats[entry.camera]
            stats.arrivals.count()
            stats.drop(error.reason if isinstance(error, FrameError) else "undecodable")
            self._skip(entry, error)
        else:
            self._entries.append(entry)
            frame = self._bit_depths[job.camera].apply(job.frame)  # here, they are in order
            yield job if frame is job.frame else replace(job, frame=frame, regions=())

    def _job(self, entry: Entry) -> Job:
        content = entry.read()
        encoding = self._encodings[entry.camera]
        header: Header
        frame: Frame
        if isinstance(content, CompressedFields):
            decoders = vars(self._local)  # each thread has its own, for each camera
            if (name := str(entry.camera)) not in decoders:
                decoders[name] = PictureDecoder(self._gpu, self._warn_once, encoding=encoding)
            header, frame = content.header, decoders[name](content)
        elif isinstance(content, ImageFields):
            header, frame = read_image(content, encoding=encoding)
        else:
            header, frame = content
        return Job(entry.camera, header, frame, recorded_s=entry.time_ns / 1e9)

    def _warn_once(self, kind: str, text: str) -> None:
        if kind not in self._told:
            self._told.add(kind)
            log.warning("%s", text)

    def wants(self, camera: int) -> Detail:
        return self._output.detail

    def publish(self, job: Job, result: object) -> None:
        if job.frame.lease:  # until it is written
            job.frame.lease.hold()

    def _on_done(self, job: Job) -> None:
        self._answers.put((self._entries.popleft(), job))

    def _write_all(self, disk: DiskWatch) -> None:
        while item := self._answers.get():
            entry, job = item
            try:
                if not self._failure:
                    disk.check()
                    self._write(entry, job)
            except BaseException as error:
                self._failure = error
            if job.result is not None and job.frame.lease:
                job.frame.lease.release()

    def _write(self, entry: Entry, job: Job) -> None:
        if job.result is None:
            if failure := self._pipeline.failure:
                raise failure
            self._skip(entry, job.error)
            return
        result, boxes = job.result, None
        if self._depth:
            result, boxes = self._depth.place(entry, job.header, job.regions[0], result)
        self._output.write(ProcessedFrame(entry, job.header, job.frame, result, boxes))
        self._outcome.frames += 1
        self._progress(self._outcome.frames + self._outcome.skipped, self._recording.count)

    def _skip(self, entry: Entry, error: Exception | None) -> None:
        with self._counting:
            self._outcome.skipped += 1
        if self._outcome.skipped <= MOST_REPORTED:
            topic = self._recording.topics[entry.camera]
            log.warning("skipping frame %d of %s: %s", entry.number, topic, error)
