"""Judges a way of running a model by how many of FP32's confident results it keeps."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import islice, product
from typing import Any

import cv2
import onnx

from trt_infer_ros.building.precision.frames import VIEWS, view_of
from trt_infer_ros.building.precision.tap import Tap
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.models.model import Model
from trt_infer_ros.settings import ModelSettings

Run = Callable[[Frame], Any]  # gives the task's result, or an InferenceError

MOST_FRAMES = 100
# Further views of the frames are added until there are this many results, in this many views.
PLENTY_OF_RESULTS = 300
PLENTY_OF_VIEWS = 24
FEWEST_IN_WHOLE_FRAMES = 5
MOST_EMPTY_FRAMES = 20
LEAST_CONTRAST = 3  # levels, between the cells of a thumbnail
# A choice that passes by less would often fail on the next frames.
STANDARD_ERRORS = 1.5


@dataclass(frozen=True, kw_only=True)
class Tally:
    """Counts of confident results, in some views of some frames."""

    frames: int
    views: int
    results: int  # FP32's
    kept: int = 0  # of those
    invented: int = 0  # confident, where FP32 has no result at all

    @property
    def share(self) -> float:
        """The share of FP32's results that are kept."""
        if not self.results:
            return 0.0
        return self.kept / self.results

    def holds(self, floor: float, *, standard_errors: float = 0.0) -> bool:
        """Whether it keeps `floor`, and invents at most twice as many results as it may lose."""
        if not self.results:
            return floor == 0
        spread = math.sqrt(self.share * (1 - self.share) / self.results)
        keeps_enough = self.share - standard_errors * spread >= floor
        invents_few = self.invented <= 2 * (1 - floor) * self.results
        return floor == 0 or (keeps_enough and invents_few)

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"share": self.share}

    def __str__(self) -> str:
        return (
            f"{self.kept} of FP32's {self.results} confident results ({self.share:.1%}), "
            f"with {self.invented} invented, in {self.views} views of {self.frames} frames"
        )


def results_needed(floor: float) -> int:
    """So many that one lost result does not decide. No number is enough for a floor of 1."""
    if not floor:
        return 0
    allowed_loss = max(1 - floor, 1e-9)
    return min(round(1.5 / allowed_loss), PLENTY_OF_RESULTS)


class Judge:
    """FP32's results on frames, to compare others with.

    The thresholds are the head's own, so that one verdict serves every `score_threshold`.
    """

    def __init__(self, model: Model, fp32: Run, frames: Iterable[Frame]) -> None:
        self._task = model.task
        self._selection = model.selection(ModelSettings())
        self._cases: list[tuple[Frame, Any]] = []
        self._results = 0
        self.in_whole_frames = 0
        shrunk = [_shrunk(frame, model) for frame in islice(frames, MOST_FRAMES)]
        self._frames = len(shrunk)
        empty: list[tuple[Frame, Any]] = []  # in which results can only be invented
        for view, frame in product(range(VIEWS), shrunk):
            if view and self._results >= PLENTY_OF_RESULTS and len(self._cases) >= PLENTY_OF_VIEWS:
                break
            picture = view_of(frame, view)
            result = fp32(picture)
            if isinstance(result, InferenceError):
                raise result
            count, _ = self._confident_in(result, result)
            if count and not _is_blank(frame):
                self._cases.append((picture, result))
                self._results += count
                if not view:
                    self.in_whole_frames += count
            elif not count and not view and len(empty) < MOST_EMPTY_FRAMES:
                empty.append((picture, result))
        self._cases += empty

    def can_judge(self, floor: float) -> bool:
        """Views show the same objects again, so a few must be in the frames themselves."""
        is_varied = self.in_whole_frames >= FEWEST_IN_WHOLE_FRAMES
        return floor == 0 or (is_varied and self._results >= results_needed(floor))

    def tally(self, run: Run) -> Tally:
        """What `run` keeps and invents, in all the views."""
        *_, last = self._at_best(run)
        return last

    def approves(self, run: Run, floor: float) -> Tally | None:
        """The tally, if it is safely over `floor`. It stops as soon as it cannot be."""
        for tally in self._at_best(run):
            if not tally.holds(floor, standard_errors=STANDARD_ERRORS):
                return None
        return tally

    def _at_best(self, run: Run) -> Iterator[Tally]:
        """Before each view and after the last: the tally, were all the remaining views to agree."""
        tally = Tally(
            frames=self._frames, views=len(self._cases), results=self._results, kept=self._results
        )
        yield tally
        for picture, wanted in self._cases:
            found = run(picture)
            invented = 0
            if isinstance(found, InferenceError):
                lost, _ = self._confident_in(wanted, wanted)
            else:
                _, lost = self._confident_in(wanted, found)
                # A wrong pixel is one fault, and has been counted as lost.
                if self._task.has_candidates:
                    _, invented = self._confident_in(found, wanted)
            tally = replace(tally, kept=tally.kept - lost, invented=tally.invented + invented)
            yield tally

    def _confident_in(self, result: Any, other: Any) -> tuple[int, int]:
        """How many of a result's items are confident, and how many of those the other lacks."""
        matches = self._task.compare(self._task.confident(result, self._selection), other)
        return matches.wanted, matches.wanted - matches.matched


def on_cpu(proto: onnx.ModelProto, model: Model) -> Run:
    """Runs a graph that is in the standard form."""
    tap = Tap(proto, [output.name for output in proto.graph.output])
    with_batch_axis = replace(model, batched=True)
    selection = model.selection(ModelSettings())

    def run(frame: Frame) -> Any:
        tensors = tap.read(model.preprocessing.apply(frame))
        outputs = with_batch_axis.frame_outputs(tensors, 0)
        return model.postprocess(outputs, model.preprocessing.geometry(frame), selection)

    return run


def _shrunk(frame: Frame, model: Model) -> Frame:
    """A copy with no more pixels than the model sees, since every view and result is kept."""
    geometry = model.preprocessing.geometry(frame)
    scale = max(geometry.width / frame.width, geometry.height / frame.height)
    scale = min(scale, 1)
    width = max(round(scale * frame.width), 1)
    height = max(round(scale * frame.height), 1)
    return Frame.from_array(frame.resized(width, height).rgb().copy(), "rgb8")


def _is_blank(frame: Frame) -> bool:
    """A covered lens has a depth and a class too, but shows nothing of what rounding does."""
    thumbnail = cv2.resize(frame.rgb(), (16, 16), interpolation=cv2.INTER_AREA)
    return bool(thumbnail.std(axis=(0, 1)).max() < LEAST_CONTRAST)
