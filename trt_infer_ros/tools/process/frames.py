"""A recording's frames as the pipeline's source. Each is decoded once, on one of a few threads."""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from trt_infer_ros.errors import FrameError, SetupError
from trt_infer_ros.images.bit_depth import BitDepth
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.runtime.frame_reader import encoding_override
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.picture_decoder import PictureDecoder
from trt_infer_ros.tools.process.recordings import Entry, Recording
from trt_infer_ros.tools.process.writer import ResultWriter
from trt_infer_ros.transport.messages.image import CompressedFields, ImageFields, read_image

log = logging.getLogger(__name__)

AHEAD = 16  # frames that are being decoded
MOST_DECODERS = 8
GPU_DECODERS = 4


class FrameSource:
    """Gives the frames in order, and tells the writer which to expect."""

    lossless = True

    def __init__(
        self,
        recording: Recording,
        pipeline: Pipeline,
        writer: ResultWriter,
        stopping: Callable[[], bool],
    ) -> None:
        settings = pipeline.settings
        cameras = range(len(recording.topics))
        self._recording = recording
        self._cameras = pipeline.cameras
        self._writer = writer
        self._stopping = stopping
        self._encodings = [encoding_override(settings, camera) for camera in cameras]
        self._bit_depths = [BitDepth(settings.for_camera("bit_depth", n)) for n in cameras]
        self._decoders: dict[tuple[int, int], PictureDecoder] = {}  # by thread and camera
        self._warned_of: set[str] = set()
        decodes_on_gpu = pipeline.has_one_gpu and settings.jpeg_decoder == "auto"
        self._gpu = pipeline.gpu if decodes_on_gpu else None

    def __iter__(self) -> Iterator[Job]:
        ahead = deque[tuple[Entry, Future[Job] | None]]()
        try:
            with ThreadPoolExecutor(self._thread_count()) as threads:
                for entry in self._recording:
                    if self._writer.failure:
                        return
                    decoding = threads.submit(self._decode, entry) if entry.is_slow else None
                    ahead.append((entry, decoding))
                    # A raw frame gains nothing from waiting, and would leave the CPU's cache.
                    while len(ahead) > AHEAD or (ahead and ahead[0][1] is None):
                        yield from self._take(*ahead.popleft())
                while ahead:
                    yield from self._take(*ahead.popleft())
        finally:
            self._decoders.clear()  # they may hold GPU memory

    def _thread_count(self) -> int:
        if self._gpu:
            return GPU_DECODERS
        return min(len(os.sched_getaffinity(0)), MOST_DECODERS)

    def _take(self, entry: Entry, decoding: Future[Job] | None) -> Iterator[Job]:
        """The entry's job, unless it cannot be read."""
        if self._stopping():  # here, no lock is held and no write is half done
            raise KeyboardInterrupt
        try:
            job = decoding.result() if decoding else self._decode(entry)
        except (FrameError, SetupError) as error:
            self._skip(entry, error)
            return
        self._writer.expect(entry)
        frame = self._bit_depths[job.camera].apply(job.frame)  # here, they are in order
        if frame is not job.frame:
            job = replace(job, frame=frame, regions=())
        yield job

    def _skip(self, entry: Entry, error: Exception) -> None:
        camera = self._cameras[entry.camera]
        camera.arrivals.count()
        camera.skip(error.reason if isinstance(error, FrameError) else "undecodable")
        self._writer.skip(entry, error)

    def _decode(self, entry: Entry) -> Job:
        content = entry.read()
        if isinstance(content, CompressedFields):
            header = content.header
            frame = self._decoder_for(entry.camera)(content)
        elif isinstance(content, ImageFields):
            header, frame = read_image(content, encoding=self._encodings[entry.camera])
        else:
            header, frame = content
        return Job(entry.camera, header, frame, recorded_s=entry.time_ns / 1e9)

    def _decoder_for(self, camera: int) -> PictureDecoder:
        key = (threading.get_ident(), camera)
        if key not in self._decoders:
            encoding = self._encodings[camera]
            self._decoders[key] = PictureDecoder(self._gpu, self._warn_once, encoding=encoding)
        return self._decoders[key]

    def _warn_once(self, kind: str, text: str) -> None:
        if kind not in self._warned_of:
            self._warned_of.add(kind)
            log.warning("%s", text)
