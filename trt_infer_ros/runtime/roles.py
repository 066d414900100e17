"""The three roles around a lane: sources of frames, steps on results, and sinks."""

from collections.abc import Iterator
from typing import Any, Protocol

from trt_infer_ros.images.region import Region
from trt_infer_ros.models.tasks.selection import Detail
from trt_infer_ros.runtime.job import Job


class Source(Protocol):
    """Gives a job for each frame, on the thread that called `Pipeline.consume`."""

    lossless: bool  # whether every frame must run; otherwise a newer one replaces one that waits

    def __iter__(self) -> Iterator[Job]: ...


class Step(Protocol):
    """Work on a result, such as tracking.

    It runs on a device's thread, for one of its lane's frames at a time, in each camera's order.
    """

    name: str  # of its stage in the timings
    # A step may have a `detail`, the least that it needs of a result. Without one, it gets all.

    def __call__(self, job: Job, result: Any) -> Any:
        """Returns the result for the next step or for the sinks, or else a Future of it."""


class Sink(Protocol):
    """Where results go. It is called on a device's thread, and should be quick."""

    def wants(self, camera: int) -> Detail:
        """How much of a result it would use now. This one is called as a frame arrives."""
        return Detail.ALL

    def publish(self, job: Job, result: Any) -> None:
        """Called in the order of the camera's frames."""

    def follow_up(self, job: Job, result: Any) -> None:
        """Called once the whole batch is published and the job's timing is complete."""
        return


class BoxOutput(Protocol):
    """Stands for a lane's own sinks, for one camera's frames that have no job."""

    def pack_header(self, stamp_ns: int, frame_id: bytes) -> bytes:
        """What `publish` will need of the frame. This is called while the device works."""

    def publish(self, header: bytes, records: memoryview) -> None:
        """The records are as `Rerun.boxes` gives them."""

    def needs_job(self, now: float) -> bool:
        """Whether the frame that the device has must reach the sinks' `follow_up`."""

    def follow_up(
        self, picture: Region, received_at: float, published_at: float, has_objects: bool
    ) -> float:
        """In place of theirs, for a frame that gets no job. Returns when it is next needed.

        Until then it is called only as objects come or go.
        """
