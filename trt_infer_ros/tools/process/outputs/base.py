"""What every output is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trt_infer_ros.images.frame import Frame
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.tasks.selection import Detail
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.tools.evaluate.datasets import DataSet
from trt_infer_ros.tools.process.recordings import Entry, Recording
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.objects import ObjectList
from trt_infer_ros.transport.messages.spatial import Boxes3D


class ProcessedFrame(NamedTuple):
    """One frame, with all that one model has made of it."""

    entry: Entry
    header: Header
    frame: Frame
    result: Any
    boxes_3d: Boxes3D | None = None
    objects: ObjectList | None = None  # of all cameras


class Extras(NamedTuple):
    """What an output may be asked for besides the results."""

    copy_source: bool = False
    annotated: bool = False
    annotations: DataSet | None = None  # for COCO's own ids


class Output(ABC):
    """One thread writes the frames in order. Whenever it is closed, what it has written opens."""

    detail = Detail.IMAGES
    holds_one_model = False

    def __init__(
        self, path: Path, source: Recording, lanes: Sequence[Lane], extras: Extras
    ) -> None:
        """`lanes` are those whose results it gets."""
        self.path = path
        self._source = source
        self._lanes = lanes
        self._extras = extras
        self._open()

    @classmethod  # noqa: B027 - most take anything
    def check(cls, topics: Sequence[str], model: Model) -> None:
        """Raises SetupError if it cannot hold that model's results for those cameras."""

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def write(self, lane: Lane, processed: ProcessedFrame) -> None: ...

    def finish(self) -> None:  # noqa: B027 - most have nothing to add
        """Called after the last frame of a whole recording."""

    @abstractmethod
    def close(self) -> None: ...
