"""Objects with masks: instance segmentation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.geometry import Geometry
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.tasks.base import NOT_A_NUMBER, ResultTopic
from trt_infer_ros.models.tasks.boxes import MIN_OVERLAP, Boxes
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.results.masks import MaskPatch
from trt_infer_ros.results.sampling import source_axes


class Masks(Boxes):
    """`Detections` with `masks`. Its GPU decoder is `MaskDecoder`."""

    name = "segment"
    columns = ("coefficients", "prototypes")
    has_images = True
    measure = f"masks found at IoU {MIN_OVERLAP}"

    def complete(
        self, found: Detections, candidates: Any, kept: np.ndarray, model: Any, geometry: Geometry
    ) -> Detections:
        weights = candidates.coefficients[kept]
        size = model.preprocessing.size
        return with_masks(found, weights, candidates.prototypes, size, geometry)

    def to_frame(self, found: Detections, region: Region) -> Detections:
        moved = super().to_frame(found, region)
        if found.painted is not None:
            return replace(moved, painted=Region.paste([(region, found.painted)], 0))
        assert found.mask_patches is not None
        patches = _as_column([patch.to_frame(region) for patch in found.mask_patches])
        return replace(
            moved, mask_patches=patches, frame_shape=(region.frame.height, region.frame.width)
        )

    def join(self, pieces: Detections) -> Detections:
        assert pieces.mask_patches is not None
        patch = MaskPatch.union(list(pieces.mask_patches))
        return replace(super().join(pieces), mask_patches=_as_column([patch]))

    def overlaps(self, wanted: Detections, index: int, found: Detections) -> np.ndarray:
        assert wanted.mask_patches is not None and found.mask_patches is not None
        overlaps = super().overlaps(wanted, index, found)
        overlaps[overlaps < MIN_OVERLAP / 2] = 0
        for other in np.flatnonzero(overlaps):
            overlaps[other] = _mask_overlap(wanted.mask_patches[index], found.mask_patches[other])
        return overlaps

    def topics(self, model: Any, class_ids: Sequence[str]) -> Sequence[ResultTopic]:
        masks = ResultTopic.of_arrays("masks", lambda found: found.mask_image)
        return [*super().topics(model, class_ids), masks]

    def details(self, result: Detections, index: int) -> dict[str, Any]:
        """COCO's run lengths: down each column in turn, starting with the pixels outside."""
        mask = result[[index]].masks[0]
        changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
        counts = np.diff(changes, prepend=0, append=mask.size).tolist()
        return {"area": sum(counts[1::2]), "mask": {"size": list(mask.shape), "counts": counts}}


def with_masks(
    found: Detections,
    weights: np.ndarray,
    prototypes: np.ndarray,
    size: tuple[int, int],
    at: Geometry,
) -> Detections:
    """Each mask is a weighted sum of `prototypes`, which span an input of `size`."""
    axes = source_axes(prototypes.shape[1:], size, at)
    patches = []
    for own_weights, box in zip(weights, found.boxes.tolist(), strict=True):
        patch = MaskPatch.assemble(own_weights, prototypes, box, axes)
        if not np.isfinite(patch.logits).all():
            raise InferenceError(NOT_A_NUMBER)
        patches.append(patch)
    shape = at.source_height, at.source_width
    return replace(found, mask_patches=_as_column(patches), frame_shape=shape)


def _as_column(patches: list[MaskPatch]) -> np.ndarray:
    return np.array(patches, object)


def _intersection(one: slice, other: slice) -> slice:
    return slice(max(one.start, other.start), min(one.stop, other.stop))


def _mask_overlap(one: MaskPatch, other: MaskPatch) -> float:
    rows = _intersection(one.rows, other.rows)
    columns = _intersection(one.columns, other.columns)
    first = replace(one, rows=rows, columns=columns).pixels()
    second = replace(other, rows=rows, columns=columns).pixels()
    shared = np.count_nonzero(first & second)
    either = np.count_nonzero(one.pixels()) + np.count_nonzero(other.pixels()) - shared
    return shared / either if either else 1.0
