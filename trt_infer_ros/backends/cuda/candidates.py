"""The kernels that turn a head's outputs into candidates, ready to be sorted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.memory import DeviceBuffer
from trt_infer_ros.backends.cuda.parameters import Parameters, integer, pointer
from trt_infer_ros.backends.cuda.program import Kernel, Program
from trt_infer_ros.models.heads.base import TopK

RANK_BYTES = 8  # mirrors the kernels
BLOCK = (64, 1)

Step = tuple[Kernel, tuple[int, int]]  # with its threads for a frame


class Level(NamedTuple):
    """One of a head's layouts, as the kernels' arguments."""

    boxes: bytes
    scores: bytes
    extras: bytes
    record: bytes  # the kernels' `Level`
    items: int


@dataclass(frozen=True)
class CandidateSteps:
    """Makes the steps that fill the buffers `candidates` and `ranks`."""

    program: Program
    parameters: Parameters
    levels: Sequence[Level]
    candidates: bytes
    ranks: bytes

    def best_classes(self) -> list[Step]:
        """A candidate for each item, under its best class."""
        given = self.parameters
        shared = given.frames, given.rules, given.thresholds, self.candidates, self.ranks
        return [
            self._step("decode", at.items, *shared, at.boxes, at.scores, at.extras, at.record)
            for at in self.levels
        ]

    def best_pairs(self, gpu: Gpu, top: TopK, *, classes: int, max_batch: int) -> list[Step]:
        """A candidate for each of the best pairs of an item and a class."""
        most_items = sum(level.items for level in self.levels)
        most_pairs = top.limit * classes
        items = pointer(DeviceBuffer(gpu, max_batch * most_items * RANK_BYTES).address)
        pairs = pointer(DeviceBuffer(gpu, max_batch * most_pairs * RANK_BYTES).address)
        limit = integer(top.limit)
        given = self.parameters
        steps = []
        for at in self.levels:
            arguments = [given.frames, given.rules, items, at.scores, at.record]
            steps.append(self._step("list_items", at.items, *arguments))
        for at in self.levels:
            arguments = [given.frames, given.rules, items, pairs, at.scores, at.record]
            arguments += [limit, integer(top.every_class)]
            steps.append(self._step("list_pairs", most_items, *arguments))
        for at in self.levels:
            arguments = [given.frames, given.thresholds, pairs, self.candidates, self.ranks]
            arguments += [at.boxes, at.extras, at.record, limit]
            steps.append(self._step("decode_pairs", most_pairs, *arguments))
        return steps

    def _step(self, name: str, threads: int, *arguments: bytes) -> Step:
        return self.program.kernel(name, BLOCK, arguments), (threads, 1)
