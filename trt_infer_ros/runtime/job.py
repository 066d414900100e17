"""One frame on its way through the processor, and the names of the stages that it passes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from trt_infer_ros.backends.cuda.split_copy import SplitCopy
from trt_infer_ros.images.frame import Frame, Lease
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.tasks.selection import Detail
from trt_infer_ros.transport.messages.cdr import Header

# These are each measured on their own, and `other` is what they leave of `total`.
MEASURED = (
    "decode",
    "queue",
    "copy",
    "upload",
    "preprocess",
    "inference",
    "postprocess",
    "download",
    "publish",
)
# These overlap the stages, or lie outside `total`.
BESIDE = ("enqueue", "sync_wait", "take", "transport", "age")
STAGES = (*MEASURED, "other", "total", *BESIDE)


@dataclass(slots=True, eq=False)
class Job:
    """A source makes one for each frame. Times are seconds of `time.perf_counter`."""

    camera: int
    header: Header
    frame: Frame
    received_at: float = field(default_factory=perf_counter)
    queued_at: float = field(default_factory=perf_counter)
    stage_ms: dict[str, float] = field(default_factory=dict)
    age_on_arrival_ms: float | None = None  # None where the stamp is not credible
    recorded_s: float = 0.0  # in a recording
    regions: Sequence[Region] = ()  # by default, the whole frame
    is_counted: bool = False  # whether its source has told the camera's statistics of it

    # The processor fills in the rest.
    model: Any = None
    selection: Any = None  # the `Selection` of what is to be published
    detail: Detail = Detail.ALL  # of its result, that the sinks want
    staging: Lease | None = None  # of the memory that its regions were copied to
    split_copy: SplitCopy | None = None  # if that copy is still to be made
    turn: int | None = None  # its batch's place in line, if its source is lossless
    device: str = ""
    batch_size: int = 0
    batch_ms: Mapping[str, float] = field(default_factory=dict)  # the stages that its batch shares
    step_ms: dict[str, float] = field(default_factory=dict)
    result: Any = None
    error: Exception | None = None
    is_logged: bool = True  # false if `done` reports that error instead
    done: Callable[["Job"], None] | None = None

    def __post_init__(self) -> None:
        self.regions = self.regions or [Region.whole(self.frame)]

    @property
    def seconds(self) -> float:
        """The frame's time: its stamp; without one, when it was recorded or received."""
        return self.header.stamp_ns / 1e9 or self.recorded_s or self.received_at

    def close(self, batch_ms: Mapping[str, float], *, published_ms: float, at: float) -> None:
        """Completes `stage_ms`. `published_ms` runs from the batch's end, through the steps."""
        own, self.batch_ms, steps_ms = self.stage_ms, batch_ms, sum(self.step_ms.values())
        for stage, ms in batch_ms.items():
            own[stage] = own.get(stage, 0.0) + ms
        own.update(
            self.step_ms, publish=published_ms - steps_ms, total=(at - self.received_at) * 1e3
        )
        own["other"] = own["total"] - steps_ms - sum([own.setdefault(s, 0.0) for s in MEASURED])
        if self.age_on_arrival_ms is not None:
            own["age"] = self.age_on_arrival_ms + own["total"]

    def finish(self) -> None:
        """Called once, when the job has been published or dropped."""
        for lease in filter(None, (self.frame.lease, self.staging)):
            lease.release()
        if self.done:
            self.done(self)
