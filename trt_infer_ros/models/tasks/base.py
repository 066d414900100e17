"""What every task provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.geometry import Geometry
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.tasks.selection import Selection
from trt_infer_ros.transport.messages.arrays import IMAGE, write_array
from trt_infer_ros.transport.messages.cdr import Header

Result = TypeVar("Result")

NOT_A_NUMBER = (
    "the model's output is not a number, so this frame has no result.\n"
    "If it overflows in FP16 or INT8, use precision:=fp32."
)
UNKNOWN_CLASS = (
    "the model reports a class outside 0 to {last}, so this frame has no result.\n"
    "Set labels to a file with a name for every class, and check that head is right."
)
IMPOSSIBLE = (
    "the model gives a score over 1 or a box far larger than its input, so this frame has no "
    "result.\nCheck that head is right. If it overflows in FP16 or INT8, use precision:=fp32."
)
HIGHEST_SCORE = 1.05  # FP16 and INT8 can round a probability up


class ResultTopic(NamedTuple):
    """One of the topics that a task's results go to, for each camera."""

    name: str  # under the image topic
    type: str  # such as vision_msgs/msg/Detection2DArray
    write: Callable[[Header, Any], bytes | None]  # one result as a message, if it was computed
    on_demand: bool = False  # it is written only while it has a subscriber
    array: Callable[[Any], np.ndarray | None] | None = None  # what `write` would copy, if an Image

    @classmethod
    def of_arrays(cls, name: str, array: Callable[[Any], np.ndarray | None]) -> "ResultTopic":
        """Images of one channel, on demand. `array` gives a result's, if it was computed."""

        def write(header: Header, result: Any) -> bytes | None:
            values = array(result)
            if values is None:
                return None
            return write_array(header, values)

        return cls(name, IMAGE, write, on_demand=True, array=array)


class Matches(NamedTuple):
    """How many items two results have, and how many of the reference's the other one has too."""

    wanted: int
    found: int
    matched: int


class ResultTable(NamedTuple):
    """A result for the terminal. The first column holds words."""

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]


class Task(ABC, Generic[Result]):
    """One kind of result. It keeps no state, so that any thread may call it."""

    name: ClassVar[str]  # what a head's `task` says
    has_candidates: ClassVar[bool] = False  # its heads give `Candidates`, whose scores are proved
    has_boxes: ClassVar[bool] = False  # and whose boxes are, too
    columns: ClassVar[tuple[str, ...]] = ()  # that those candidates must have besides
    has_classes: ClassVar[bool] = True
    uncounted_classes: ClassVar[int] = 1000  # assumed where no output or label gives a count
    has_images: ClassVar[bool] = False  # frame-sized ones, which `Selection.detail` can omit
    takes_floats: ClassVar[bool] = True  # false to get the outputs in the model's own types
    measure: ClassVar[str] = "items agree"  # what `compare` counts

    @abstractmethod
    def decode(
        self,
        model: Any,
        outputs: Mapping[str, np.ndarray],
        geometry: Geometry,
        selection: Selection,
    ) -> Result:
        """One region's float32 outputs as a result in its own pixels, on the CPU.

        `model` is a `Model`. Raises InferenceError for outputs that cannot be right.
        """

    @abstractmethod
    def merge(self, parts: Sequence[tuple[Region, Result]], selection: Selection) -> Result:
        """The results of one frame's regions as one, in the frame's pixels."""

    @abstractmethod
    def draw(self, frame: Frame, result: Result) -> np.ndarray:
        """A BGR copy of the frame that shows the result."""

    @abstractmethod
    def compare(self, wanted: Result, found: Result) -> Matches:
        """How well `found` agrees with a reference, such as the same model in FP32."""

    @abstractmethod
    def topics(self, model: Any, class_ids: Sequence[str]) -> Sequence[ResultTopic]:
        """`class_ids` is what to publish for each class: its name, or its index."""

    def confident(self, result: Result, selection: Selection) -> Result:
        """The part of a result that is too clear for rounding to take away."""
        return result

    def is_same(self, one: Result, other: Result) -> bool:
        """Whether two runs of one picture differ by no more than rounding."""
        wanted, found, matched = self.compare(one, other)
        return 2 * matched >= max(wanted, found)

    def is_truncated(self, result: Result) -> bool:
        """Whether a limit, such as `max_detections`, left something out of the result."""
        return False

    def as_json(self, result: Result) -> dict[str, Any]:
        """The keys that `trt-infer detect --json` gives a picture."""
        return {self.name: str(result)}

    def as_table(self, result: Result) -> ResultTable:
        """What `trt-infer detect` prints for a picture."""
        return ResultTable((self.name,), [(str(result),)])

    def as_arrays(self, result: Result) -> Mapping[str, np.ndarray]:
        """What is too large for JSON, and is saved beside the annotated picture."""
        return {}


def run_head(model: Any, outputs: Mapping[str, np.ndarray], selection: Selection) -> Any:
    """What the model's head makes of its outputs, in the pixels of its input."""
    # NaN passes no threshold, and would be published as an empty scene.
    if not all(np.isfinite(values).all() for values in outputs.values()):
        raise InferenceError(NOT_A_NUMBER)
    return model.head.decode(outputs, model.preprocessing.size, selection.lowest_threshold)
