"""Merging tiles' results: which of the boxes from a frame's regions are one object."""

from typing import NamedTuple

import numpy as np

from trt_infer_ros.results.detections import overlap

SEAM_MARGIN = 0.01  # of a tile's longer side: a box that ends this near a seam may be cut by it
MIN_IOU = 0.5  # of two boxes of one object, within the area that both regions see
MIN_COVERED = 0.8  # a cut box with more than this share inside a whole box is a part of it
# A model may end a piece short of the seam. Another region's box then shows that it goes on.
MIN_BEYOND = 0.05  # of that box's side, which lies past the seam
NEAR_SEAM = 0.03  # of a tile's longer side
PIECE_IOU = 0.4  # of the piece with that box; just under what suppression usually takes for one
_OUTWARD = np.array([-1, -1, 1, 1])


class Sighting(NamedTuple):
    """One object: the index of a box that is whole, or those of the pieces to join."""

    boxes: list[int]
    is_cut: bool


def match_across(
    boxes: np.ndarray,
    scores: np.ndarray,
    class_ids: np.ndarray,
    views: np.ndarray,
    seen: np.ndarray,
) -> list[Sighting]:
    """The objects that these boxes show.

    `views` [regions, 4] are the regions in the frame's pixels, and `seen` tells each box's region.
    Two boxes are one object if they agree in the part of the frame that both regions see.
    """
    starts: np.ndarray = views[:, :2]
    ends: np.ndarray = views[:, 2:]
    outer = np.hstack([starts.min(0), ends.max(0)])
    longest: np.ndarray = (ends - starts).max(axis=1, keepdims=True)
    margins: np.ndarray = SEAM_MARGIN * longest * _OUTWARD
    own: np.ndarray = views[seen]
    reach: np.ndarray = margins[seen]
    beyond: np.ndarray = (boxes - own + reach) * _OUTWARD
    at_seam: np.ndarray = (beyond > 0) & (own != outer)
    is_cut: np.ndarray = at_seam.any(axis=1)
    # Reaching over the seam lets the pieces of tiles that do not overlap meet.
    wider: np.ndarray = own + reach
    grown: np.ndarray = np.where(at_seam, wider, boxes)
    sightings: list[Sighting] = []
    for class_id in np.unique(class_ids):
        group = np.flatnonzero(class_ids == class_id)
        ious = _pairwise_iou(grown[group], wider[group])
        ious *= seen[group, None] != seen[group]
        pieces, apart = _compare_past_seams(boxes[group], own[group], outer, ious, is_cut[group])
        is_cut[group[pieces]] = True
        for small, large in apart:
            ious[small, large] = ious[large, small] = 0
        for members in _group_matches(ious, scores[group], seen[group], is_cut[group]):
            parts = group[members].tolist()
            if is_cut[parts[0]]:
                sightings.append(Sighting(parts, is_cut=True))
            else:
                sightings.append(Sighting(parts[:1], is_cut=False))
    whole = np.array([each.boxes[0] for each in sightings if not each.is_cut], int)
    tiles = np.flatnonzero((views != outer).any(axis=1))

    def is_redundant(piece: int) -> bool:
        """Another tile saw all of it and more, or it lies in a box that was seen whole."""
        other_tiles: np.ndarray = tiles[tiles != seen[piece]]
        if (_share_within(boxes[piece], views[other_tiles]) > 0.99).any():
            return True
        is_alike: np.ndarray = class_ids[whole] == class_ids[piece]
        is_elsewhere: np.ndarray = seen[whole] != seen[piece]
        others = whole[is_alike & is_elsewhere]
        return bool((_share_within(boxes[piece], boxes[others]) > MIN_COVERED).any())

    kept = []
    for sighting in sightings:
        if not (sighting.is_cut and all(map(is_redundant, sighting.boxes))):
            kept.append(sighting)
    return kept


def _compare_past_seams(
    boxes: np.ndarray, views: np.ndarray, border: np.ndarray, ious: np.ndarray, is_cut: np.ndarray
) -> tuple[list[int], list[tuple[int, int]]]:
    """Judges each box that seems whole, but matches a larger one that leaves its view.

    It must never stand for the larger one. Returns those that are pieces of it, and the
    pairs that are two objects. `views` has each box's own. The picture's `border` is no seam.
    """
    pieces = []
    apart = []
    is_match = (ious > PIECE_IOU) & ~is_cut[:, None]
    inner, outer = np.nonzero(is_match)
    sizes: np.ndarray = boxes[outer, 2:] - boxes[outer, :2]
    sides = np.tile(sizes, 2)
    crossed = (boxes[outer] - views[inner]) * _OUTWARD > MIN_BEYOND * sides
    crossed &= views[inner] != border
    for pair in np.flatnonzero(crossed.any(axis=1)):
        small = int(inner[pair])
        large = int(outer[pair])
        view = views[small]
        gap = ((view - boxes[small]) * _OUTWARD)[crossed[pair]].min()
        if not _is_best_match(small, large, views, ious):
            apart.append((small, large))
        elif gap < NEAR_SEAM * (view[2:] - view[:2]).max():
            pieces.append(small)
        elif _has_neighbour(boxes[small], boxes[(ious[large] > MIN_IOU) & ~is_cut]):
            continue  # the larger box is around several objects, and the better score decides
        elif overlap(boxes[small], boxes[[large]])[0] > PIECE_IOU:
            pieces.append(small)
        else:
            apart.append((small, large))
    return pieces, apart


def _is_best_match(one: int, other: int, views: np.ndarray, ious: np.ndarray) -> bool:
    """Whether neither box has a better match in the other's region."""
    for box, match in ((one, other), (other, one)):
        in_region = (views == views[match]).all(axis=1)
        if ious[box, in_region].max() > ious[box, match]:
            return False
    return True


def _has_neighbour(box: np.ndarray, others: np.ndarray) -> bool:
    return bool((_share_within(box, others) < 1 - MIN_COVERED).any())


def _area(boxes: np.ndarray) -> np.ndarray:
    sizes: np.ndarray = boxes[..., 2:] - boxes[..., :2]
    sides: np.ndarray = np.maximum(sizes, 0)
    return sides[..., 0] * sides[..., 1]


def _intersection(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    starts = np.maximum(one[..., :2], other[..., :2])
    ends = np.minimum(one[..., 2:], other[..., 2:])
    return np.concatenate([starts, ends], axis=-1)


def _share_within(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    return _area(_intersection(box, others)) / max(float(_area(box)), 1e-9)


def _pairwise_iou(boxes: np.ndarray, views: np.ndarray) -> np.ndarray:
    """The overlap of each pair of boxes, within the views of both."""
    ious = np.zeros((len(boxes), len(boxes)), np.float32)
    meets = (boxes[:, None, 0] < boxes[:, 2]) & (boxes[:, None, 1] < boxes[:, 3])
    one, other = np.nonzero(meets & meets.T)
    first = _intersection(boxes[one], views[other])
    second = _intersection(boxes[other], views[one])
    shared = _area(_intersection(first, second))
    union: np.ndarray = _area(first) + _area(second) - shared
    ious[one, other] = shared / np.maximum(union, 1e-9)
    return ious


def _group_matches(
    ious: np.ndarray, scores: np.ndarray, seen: np.ndarray, is_cut: np.ndarray
) -> list[list[int]]:
    """Each free box takes its best match from every other region: whole ones first, by score.

    A box that a seam cuts also takes the matches of its matches: an object can span many tiles.
    """
    free = np.ones(len(seen), bool)
    groups = []
    for first in np.lexsort((-scores, is_cut)).tolist():
        if not free[first]:
            continue
        members = [first]
        free[first] = False
        candidates = ious[first] * free
        while candidates[best := int(candidates.argmax())] > MIN_IOU:
            members.append(best)
            free[best] = False
            if is_cut[first]:
                candidates = np.maximum(candidates, ious[best] * free)
            candidates[np.isin(seen, seen[members])] = 0
        groups.append(members)
    return groups
