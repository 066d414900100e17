"""One frame on its way through one model's lane, and the batch that it is run in."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import repeat
from time import perf_counter
from typing import Any

from trt_infer_ros.backends.cuda.split_copy import SplitCopy
from trt_infer_ros.images.frame import Frame, Lease
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.tasks.selection import Detail
from trt_infer_ros.telemetry.slow_frames import SlowFrame
from trt_infer_ros.telemetry.stages import MEASURED
from trt_infer_ros.telemetry.stats import LateResult
from trt_infer_ros.transport.messages.cdr import Header


@dataclass(slots=True, eq=False)
class Job:
    """A source makes one for each frame. Times are seconds of `time.perf_counter`."""

    camera: int  # its place in the node's image_topics
    header: Header
    frame: Frame
    received_at: float = field(default_factory=perf_counter)
    queued_at: float = field(default_factory=perf_counter)
    stage_ms: dict[str, float] = field(default_factory=dict)
    age_on_arrival_ms: float | None = None  # None where the stamp is not credible
    regions: Sequence[Region] = ()  # by default, the whole frame
    recorded_s: float = 0.0  # in a recording
    done: Callable[["Job"], None] | None = None
    is_logged: bool = True  # false if `done` reports an error instead

    # The lane fills in the rest.
    lane: str = ""  # the model's name, if there are several
    model: Any = None
    selection: Any = None  # the `Selection` of what is to be published
    detail: Detail = Detail.ALL  # of its result, that the sinks want
    staging: Lease | None = None  # of the memory that its regions were copied to
    split_copy: SplitCopy | None = None  # if that copy is still to be made
    device: str = ""
    batch_size: int = 0
    batch_ms: Mapping[str, float] = field(default_factory=dict)  # the stages that its batch shares
    step_ms: dict[str, float] = field(default_factory=dict)
    published_at: float = 0.0
    waited_for: str = ""  # the other model that had its device for longest meanwhile
    waited_ms: float = 0.0
    late: LateResult | None = None
    slow: SlowFrame | None = None  # set before any sink's `follow_up`
    objects: int = 0  # in its result, once that is published
    result: Any = None
    drop_reason: str = ""
    error: Exception | None = None

    def __post_init__(self) -> None:
        if not self.regions:
            self.regions = [Region.whole(self.frame)]

    @property
    def seconds(self) -> float:
        """The frame's time: its stamp; without one, when it was recorded or received."""
        return self.header.stamp_ns / 1e9 or self.recorded_s or self.received_at

    def copy(self) -> "Job":
        """The same frame for another lane, with a hold of its own on the pixels."""
        if self.frame.lease:
            self.frame.lease.hold()
        return Job(
            self.camera,
            self.header,
            self.frame,
            self.received_at,
            self.queued_at,
            dict(self.stage_ms),
            self.age_on_arrival_ms,
            self.regions,
            self.recorded_s,
            self.done,
            self.is_logged,
        )

    def drop(self, reason: str, error: Exception | None = None) -> None:
        """Marks it as one that gets no result. It is counted when it is finished."""
        self.result = None
        self.drop_reason = reason
        self.error = error

    def complete_times(self, batch_ms: Mapping[str, float], collected_at: float) -> None:
        """Completes `stage_ms`, once it is published. Its batch ended at `collected_at`."""
        times = self.stage_ms
        self.batch_ms = batch_ms
        for stage, ms in batch_ms.items():
            times[stage] = times.get(stage, 0.0) + ms
        times.update(self.step_ms)
        moments = self.received_at, collected_at, self.published_at
        complete_stages(times, sum(self.step_ms.values()), moments, self.age_on_arrival_ms)

    def finish(self) -> None:
        """Called once, when the job has been published or dropped."""
        if self.frame.lease:
            self.frame.lease.release()
        if self.staging:
            self.staging.release()
        if self.done:
            self.done(self)


@dataclass(slots=True, eq=False)
class JobBatch:
    """Jobs that run together, from when they are queued or taken until all are finished."""

    jobs: list[Job]
    is_lossless: bool = False
    is_queued: bool = False
    selection: Any = None  # what was to be published, when it was launched
    results: Sequence[Any] | None = None  # one for each region, once the device has given them
    collected_at: float = 0.0
    stage_ms: Mapping[str, float] | None = None  # read only after the results have gone out
    publishing: Iterator[Future[Any]] | None = None
    awaited: Future[Any] | None = None  # of a step, such as the second stage


def complete_stages(
    stage_ms: dict[str, float],
    steps_ms: float,
    moments: tuple[float, float, float],
    age_on_arrival_ms: float | None,
) -> None:
    """Adds the stages that follow from when a frame was received, collected and published."""
    received_at, collected_at, published_at = moments
    total_ms = (published_at - received_at) * 1e3
    stage_ms["publish"] = (published_at - collected_at) * 1e3 - steps_ms
    stage_ms["total"] = total_ms
    measured_ms = sum(map(stage_ms.setdefault, MEASURED, repeat(0.0)))
    stage_ms["other"] = total_ms - steps_ms - measured_ms
    if age_on_arrival_ms is not None:
        stage_ms["age"] = age_on_arrival_ms + total_ms
