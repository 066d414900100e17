"""How many of its 16 bits a camera fills, told from its pictures."""

import logging
from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from trt_infer_ros.images.colour import samples
from trt_infer_ros.images.encodings import Encoding
from trt_infer_ros.images.frame import Frame

log = logging.getLogger(__name__)

USUAL_DEPTHS = 10, 12, 16
DEPTH_BY_WHITE = {(1 << bits) - 1: bits for bits in (8, 10, 12, 14)}
LEAST_CLIPPED = 16  # samples at the brightest value, to be sure that the sensor stops there
LEAST_CONTRAST = 1 / 32  # of the range, between the cells of a thumbnail
METADATA_ROWS = 2  # at the top and the bottom, where some cameras write counters
ROW_STEP = 7  # odd, so that both rows of a mosaic are seen
MOST_SOURCES = 64


class BitDepth:
    """Gives one camera's 16-bit frames their depth. Call it with the frames in their order.

    The depth rises with the first frame that does not fit. It falls only for a frame that clips
    at a smaller depth's white, so a scene that turns dark stays dark.
    """

    def __init__(self, given: int | None = None) -> None:
        """`given` is the user's, which overrules the camera and the pictures."""
        self._given = given
        self._inferred: dict[Hashable, int | None] = {}

    def apply(self, frame: Frame, *, stated: int | None = None, sender: Hashable = None) -> Frame:
        """`stated` is the camera's own word. Each `sender` and each format is judged apart."""
        if frame.encoding.sample_bytes == 1:
            return frame
        bits = self._given or stated or self._infer(frame, sender) or 16
        return replace(frame, encoding=_with_depth(frame.encoding, bits))

    def _infer(self, frame: Frame, sender: Hashable) -> int | None:
        source = sender, frame.encoding.name, frame.pixels.shape
        known = self._inferred.get(source)
        if known and _fits(int(_colour_samples(frame, ROW_STEP).max()), known):
            return known
        if len(self._inferred) >= MOST_SOURCES:
            self._inferred.clear()
        bits = _depth_of(_colour_samples(frame), known)
        if bits != known or source not in self._inferred:
            _log_depth(frame, bits)
        self._inferred[source] = bits
        return bits


def _log_depth(frame: Frame, bits: int | None) -> None:
    pictures = f"{frame.width}x{frame.height} {frame.encoding.name} pictures"
    if bits is None:
        log.info("%s are too dark to show their depth: 16 bits, unless bit_depth is set", pictures)
    else:
        log.info("%s seem to fill %d bits. If they do not, set bit_depth", pictures, bits)


@lru_cache(maxsize=256)
def _with_depth(encoding: Encoding, bits: int) -> Encoding:
    return replace(encoding, bit_depth=bits)


def _colour_samples(frame: Frame, row_step: int = 1) -> np.ndarray:
    """Without alpha, and without the rows that may hold no picture."""
    margin = METADATA_ROWS if frame.height > 8 * METADATA_ROWS else 0
    rows = frame.pixels[margin : frame.height - margin : row_step]
    return samples(rows, frame.encoding)[..., :3]


def _fits(peak: int, bits: int) -> bool:
    return peak < 1 << bits and DEPTH_BY_WHITE.get(peak, bits) == bits


def _depth_of(levels: np.ndarray, known: int | None) -> int | None:
    """None if the picture may as well be a dark one in 16 bits."""
    peak = int(levels.max())
    if peak in DEPTH_BY_WHITE and _clips_at(levels, peak):
        return DEPTH_BY_WHITE[peak]
    if known and peak < 1 << known:
        return known
    bits = next(bits for bits in USUAL_DEPTHS if peak < 1 << bits)
    if known or bits == 16:
        return bits
    some = levels[::ROW_STEP]
    if _is_widened(some, peak) or _is_blank(some, bits):
        return None
    return bits


def _clips_at(levels: np.ndarray, peak: int) -> bool:
    """Samples pile up where a sensor stops. In noise, fewer reach each level than the one below."""
    below = int(np.count_nonzero(levels == peak - 1))
    return int(np.count_nonzero(levels == peak)) >= max(LEAST_CLIPPED, below)


def _is_widened(levels: np.ndarray, peak: int) -> bool:
    """Whether the levels lie as far apart as those of a sensor that was scaled up to 16 bits."""
    spacing = int(np.gcd.reduce(levels[levels > 0], initial=0))
    if spacing % 257 == 0 or spacing % 64 == 0:  # from 8 bits, or from 10
        return spacing > 0
    # From 12. But an 8-bit picture that was scaled to 12 bits has that spacing too, and is bright.
    return spacing % 16 == 0 and peak < 3072


def _is_blank(levels: np.ndarray, bits: int) -> bool:
    """Whether it shows only the sensor's black level and noise."""
    height, width = levels.shape[:2]
    size = max(width // 32, 4), max(height // 8, 4)
    thumbnail = cv2.resize(levels, size, interpolation=cv2.INTER_AREA)
    return bool(np.ptp(thumbnail, axis=(0, 1)).max() < LEAST_CONTRAST * (1 << bits))
