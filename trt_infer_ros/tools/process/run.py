"""Runs every frame of one recording, with reading, decoding and writing beside the devices."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from time import perf_counter

from trt_infer_ros.errors import InferenceError, SetupError
from trt_infer_ros.inputs import Input, inputs_named_by, protect_inputs
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.signals import deferred_stop
from trt_infer_ros.text import printable
from trt_infer_ros.tools.process.bag_depth import BagDepth
from trt_infer_ros.tools.process.destination import Destination, DiskWatch
from trt_infer_ros.tools.process.frames import FrameSource
from trt_infer_ros.tools.process.outcome import Outcome, about
from trt_infer_ros.tools.process.outputs.base import Output
from trt_infer_ros.tools.process.recordings import Recording
from trt_infer_ros.tools.process.request import Request
from trt_infer_ros.tools.process.writer import ResultWriter

Progress = Callable[[int, int], None]  # takes the frames done, and all that there are


def process(
    request: Request, progress: Progress = lambda *_: None, *, overwrite: bool = False
) -> Outcome:
    """Whatever stops it, the outputs are closed. Earlier ones stay until these are complete."""
    destinations = [Destination(path, overwrite=overwrite) for path in request.outputs]
    return process_into(destinations, request, progress)


def process_into(
    destinations: Sequence[Destination], request: Request, progress: Progress
) -> Outcome:
    """`destinations` has one for each of the request's outputs."""
    inputs = [Input("its own source", request.source), *inputs_named_by(request.options)]
    protect_inputs(inputs, request.outputs, "--output")
    for destination in destinations:
        destination.check()
    with request.open_source() as recording:
        settings = request.settings_for(recording)
        depth = BagDepth(recording, settings) if settings.has_3d else None
        with closing(Pipeline(settings, live=False)) as pipeline:
            pipeline.start()
            return _Run(request, recording, pipeline, depth).write_to(destinations, progress)


class _Run:
    """One recording, and the pipeline whose models are loaded for it."""

    def __init__(
        self, request: Request, recording: Recording, pipeline: Pipeline, depth: BagDepth | None
    ) -> None:
        self._request = request
        self._recording = recording
        self._pipeline = pipeline
        self._depth = depth
        self._outcome = Outcome()
        for lane in pipeline.lanes:
            self._check_format(lane)
            if depth:
                depth.add_model(lane)

    def _check_format(self, lane: Lane) -> None:
        topics = [self._recording.topics[camera] for camera in lane.stats]
        try:
            self._request.format.check(topics, lane.model)
        except SetupError as error:
            if len(self._pipeline.lanes) == 1:
                raise
            raise SetupError(f"{lane.name}: {error} Or leave it out of --models.") from None

    def write_to(self, destinations: Sequence[Destination], progress: Progress) -> Outcome:
        with deferred_stop() as stopping, ExitStack() as places:
            paths = {}
            for each in destinations:
                paths[each.path] = places.enter_context(each.writing(self._outcome))
            with ExitStack() as opened:  # all are closed before any replaces an earlier one
                outputs = self._open_outputs(paths, opened)
                self._run_frames(outputs, progress, stopping)
            self._count()
        return self._outcome

    def _open_outputs(self, paths: Mapping[Path, Path], opened: ExitStack) -> dict[str, Output]:
        """By the models' names. `paths` says where each output is written for now."""
        request = self._request
        outputs = {}
        for final_path, path in paths.items():
            lanes = []
            for lane in self._pipeline.lanes:
                if request.output_of(lane.name) == final_path:
                    lanes.append(lane)
            output = request.format(path, self._recording, lanes, request.extras)
            opened.callback(output.close)
            for lane in lanes:
                outputs[lane.name] = output
        return outputs

    def _run_frames(
        self, outputs: Mapping[str, Output], progress: Progress, stopping: Callable[[], bool]
    ) -> None:
        def show_progress(done: int) -> None:
            progress(done, self._recording.count)

        pipeline = self._pipeline
        writer = ResultWriter(pipeline, outputs, self._depth, self._outcome, show_progress)
        source = FrameSource(self._recording, pipeline, writer, stopping)
        for lane in pipeline.lanes:
            lane.use_sinks([writer])
        start = perf_counter()
        with writer.running(DiskWatch(self._request.output)):
            pipeline.consume(source, writer.on_done)
        self._check_results()
        for output in set(outputs.values()):
            output.finish()
        self._outcome.seconds = perf_counter() - start
        pipeline.drain()  # a device counts a batch after it has delivered it

    def _check_results(self) -> None:
        for lane in self._pipeline.lanes:
            if not any(stats.counts().published for stats in lane.stats.values()):
                cause = f"no frame of {printable(self._recording.path)} has a result"
                raise InferenceError(
                    f"{about(lane.name, cause)}.\n"
                    "Mend what the skipped frames report, or choose others with --image-topics."
                )

    def _count(self) -> None:
        outcome = self._outcome
        outcome.warnings += self._recording.warnings
        if self._request.hz and not self._recording.files:
            outcome.warnings.append("--hz is for folders, so its own times are kept")
        for lane in self._pipeline.lanes:
            locators = self._depth.locators[lane.name] if self._depth else {}
            outcome.count_model(self._pipeline, lane, locators)
        outcome.count_devices(self._pipeline)
