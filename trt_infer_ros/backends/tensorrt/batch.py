"""The buffers, events and graphs of one batch in flight. A runner alternates between two."""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter

from trt_infer_ros.backends.cuda.bindings import check, driver
from trt_infer_ros.backends.cuda.decoder import choose_decoder
from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.parameters import Parameters
from trt_infer_ros.backends.cuda.preprocessor import (
    HostPreprocessor,
    KernelPreprocessor,
    Preprocessor,
)
from trt_infer_ros.backends.cuda.program import Program
from trt_infer_ros.backends.cuda.stream import Event, PolledEvent, Stream
from trt_infer_ros.backends.runner import Results, Timing, Waiting
from trt_infer_ros.backends.tensorrt.engine import Engine
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.tasks.selection import Selection

ACCESS_TRIALS = 6
DMA_MUST_WIN_BY = 0.8  # its calls cost more after a pause between frames than in this tight loop


class GpuBatch:
    """The handle of the batch that was last submitted to these buffers, on the device's thread."""

    def __init__(
        self,
        gpu: Gpu,
        engine: Engine,
        model: Model,
        stream: Stream,
        *,
        program: Program | None,
        memory: str,
        waits_by: Waiting,
        max_detections: int,
    ) -> None:
        self._engine, self._stream = engine, stream
        self._side_stream = Stream(gpu)  # uploads overlap the other batch's inference
        self._parameters = Parameters(gpu, max_batch=engine.max_batch, classes=len(model.names))
        self.preprocessor: Preprocessor
        if program:
            self.preprocessor = KernelPreprocessor(
                gpu, engine.input, model.preprocessing, memory, program, self._parameters
            )
        else:
            self.preprocessor = HostPreprocessor(gpu, engine.input, model.preprocessing, memory)
        self.decoder = choose_decoder(
            gpu,
            program,
            model=model,
            outputs=engine.outputs,
            parameters=self._parameters,
            max_batch=engine.max_batch,
            capacity=max_detections,
        )
        self.is_running = False
        self._timing: Timing | None = None
        self._submitted, self._uploaded, self._started = (Event(gpu) for _ in range(3))
        self._preprocessed, self._inferred, self._decoded = (Event(gpu) for _ in range(3))
        self._done = (
            PolledEvent(gpu) if waits_by == "polling" else Event(gpu, sleeps=waits_by == "sleeping")
        )
        self._cu = driver()
        self._status: tuple[int] | None = None
        self.graphs: dict[int, Callable[[], None]] = {}  # by batch size

    def capture(self, frames: int) -> None:
        self.graphs[frames] = self._stream.capture(partial(self._enqueue, frames))

    def _enqueue(self, frames: int) -> None:
        stream = self._stream
        stream.record(self._started)
        self._parameters.upload(stream)
        self.preprocessor.enqueue(stream, frames)
        stream.record(self._preprocessed)
        self._engine.enqueue(stream, frames)
        stream.record(self._inferred)
        self.decoder.enqueue(stream, frames)
        stream.record(self._decoded)
        self.decoder.download(stream, frames)

    def submit(self, regions: Sequence[Region], selection: Selection) -> None:
        start, frames = perf_counter(), [region.upright_size for region in regions]
        self._sizes, self._regions, self._selection = frames, regions, selection
        self._parameters.set_selection(selection)
        self.decoder.prepare(frames, selection)
        self.preprocessor.stage(regions)
        staged = perf_counter()
        self._side_stream.record(self._submitted)
        self._uploads = self.preprocessor.upload(self._side_stream)
        if self._uploads:
            self._side_stream.record(self._uploaded)
        self._stream.follow(self._uploaded if self._uploads else self._submitted)
        if replay := self.graphs.get(len(frames)):
            replay()
        else:
            self._enqueue(len(frames))
        self._stream.record(self._done)
        self._launched_at = perf_counter()
        self._status = None
        self._submit_ms = (staged - start) * 1e3, (self._launched_at - staged) * 1e3
        self.is_running, self._timing = True, None

    def is_dma_faster(self, frames: Sequence[Frame]) -> bool:
        """Whether these pinned frames reach the engine's input sooner by DMA than in place."""
        preprocessor, stream, seconds = self.preprocessor, self._stream, {}
        assert isinstance(preprocessor, KernelPreprocessor)
        for dma in (False, True):
            preprocessor.pinned.dma_from, times = 1 if dma else None, []
            for _ in range(ACCESS_TRIALS):
                preprocessor.grow()
                start = perf_counter()
                preprocessor.stage(frames)
                preprocessor.upload(stream)
                self._parameters.upload(stream)
                preprocessor.enqueue(stream, len(frames))
                stream.wait()
                times.append(perf_counter() - start)
            seconds[dma] = min(times[1:])  # the first had no memory to copy to
        preprocessor.pinned.free()
        return seconds[True] < DMA_MUST_WIN_BY * seconds[False]

    def is_done(self) -> bool:
        if self._status is None:
            status = self._cu.cuEventQuery(self._done.handle)
            if status[0] == self._cu.CUresult.CUDA_ERROR_NOT_READY:
                return False
            self._status = status
            self._woken_at = perf_counter()
        return True

    def results(self) -> Results:
        if self.is_running:
            self.is_running = False
            try:
                if self._status is None:
                    self._done.wait()
                    self._status = (0,)
                    self._woken_at = perf_counter()
                check(self._status)
            finally:
                self._regions = ()  # a camera's memory must be able to go
            start = perf_counter()
            self._results = self.decoder.read(self._sizes, self._selection)
            wait_ms = (self._woken_at - self._launched_at) * 1e3
            self._collect_ms = wait_ms, (perf_counter() - start) * 1e3
        return self._results

    def timing(self) -> Timing:
        self._timing = self._timing or self._measure()
        return self._timing

    def _measure(self) -> Timing:
        (staging_ms, enqueue_ms), (wait_ms, read_ms) = self._submit_ms, self._collect_ms
        ready = self._uploaded if self._uploads else self._submitted
        device_ms = {
            "preprocess": self._started.ms_until(self._preprocessed),
            "inference": self._preprocessed.ms_until(self._inferred),
            "postprocess": self._inferred.ms_until(self._decoded),
            "download": self._decoded.ms_until(self._done),
        }
        stage_ms = device_ms | {
            "queue": ready.ms_until(self._started),  # the launch, and any batch still ahead
            "copy": 0.0,
            "upload": self._submitted.ms_until(ready) if self._uploads else 0.0,
            "enqueue": enqueue_ms,
            "sync_wait": wait_ms,
        }
        stage_ms[self.preprocessor.host_stage] += staging_ms
        stage_ms["postprocess"] += read_ms
        alone_ms = sum(device_ms.values())
        return Timing(stage_ms, alone_ms + staging_ms + enqueue_ms + read_ms, alone_ms)
