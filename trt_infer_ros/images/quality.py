"""Whether a picture shows enough for an empty result to mean an empty scene."""

import math

import cv2
import numpy as np

from trt_infer_ros.images.region import Region
from trt_infer_ros.images.thumbnail import Thumbnail

# Of the thumbnails that each is judged on.
BRIGHTNESS_SIDE = 64
SHARPNESS_SIDE = 160
CELL = 4  # pixels each way are averaged before brightness is judged, which removes the noise

# In levels of grey. A street at night has lamps and what they light, so it is not dark.
DARK = 20
DARK_SHARE = 0.98
BLINDED = 245
BLINDED_SHARE = 0.9
# A camera turns up its gain behind a cover, which then is an even dark grey.
EVEN_WITHIN = 10
EVEN_DARK = 50
EVEN_BLINDED = 230
NOISE_SPREAD = 1.2  # the most that noise alone spreads the cells by, over its median step

PEEK_SIDE = 16
SURELY_LIT = 65
SURELY_SHADED = 180
LUMA_WEIGHTS = 0.299, 0.587, 0.114

CAPTION_SHARE = 0.125  # of the height, at the top and the bottom, where cameras write their clock
# The differences between neighbours above the first share are the strongest edges. The second
# finds those of one small thing before a plain wall.
EDGE_SHARES = 0.999, 0.9998
CONTRAST_SHARES = 0.995, 0.9984  # the same across EDGE_WIDTH, where an edge counts in more pixels
EDGE_WIDTH = 8  # pixels, across which even a blurred edge shows most of its contrast
FAINTEST_EDGE = 16  # levels
MOST_NOISE = 23  # levels between neighbours; more is texture
NOISE_PEAK = 4.6  # normal noise at the first of EDGE_SHARES, over its median
# The share of an edge's contrast that lies between two neighbours. Photos have over 0.5.
LEAST_SHARPNESS = 0.36


def find_blindness(grey: np.ndarray) -> str | None:
    """'dark', 'blinded' or None, for a thumbnail of BRIGHTNESS_SIDE or more."""
    grey = _without_captions(grey)
    if EVEN_DARK + 10 < cv2.mean(grey)[0] < BLINDED_SHARE * EVEN_BLINDED:
        return None  # most pictures end here
    height, width = grey.shape
    size = max(width // CELL, 1), max(height // CELL, 1)
    whole_cells = grey[: size[1] * CELL, : size[0] * CELL]
    cells = cv2.resize(whole_cells, size, interpolation=cv2.INTER_AREA)
    low, high = _levels(cells, 1 - BLINDED_SHARE, DARK_SHARE)
    is_even = high - low < EVEN_WITHIN
    if not is_even and high < EVEN_DARK:
        (step,) = _levels(cv2.absdiff(whole_cells[1:], whole_cells[:-1]), 0.5)
        is_even = high - low < NOISE_SPREAD * step
    if high < (EVEN_DARK if is_even else DARK):
        return "dark"
    if low > (EVEN_BLINDED if is_even else BLINDED):
        return "blinded"
    return None


def peek(region: Region) -> bytes | None:
    """A few pixels, if they show that the picture is neither dark nor blinded.

    Most frames need no more, and this costs a third of a thumbnail.
    """
    frame = region.frame
    encoding = frame.encoding
    if frame.is_on_device or not encoding.is_plain:
        return None
    step = max(region.width, region.height) // PEEK_SIDE or 1
    rows = slice(region.top, region.top + region.height, step)
    columns = slice(region.left, region.left + region.width, step)
    pixels = frame.pixels[rows, columns].tobytes()
    count = len(pixels) // encoding.pixel_bytes
    first = int(2 * CAPTION_SHARE * count)
    middle = pixels[first * encoding.pixel_bytes : (count - first) * encoding.pixel_bytes]
    level = 0.0
    for offset, weight in zip(encoding.offsets, LUMA_WEIGHTS, strict=True):
        level += weight * sum(middle[offset :: encoding.pixel_bytes]) / (count - 2 * first)
    return pixels if SURELY_LIT < level < SURELY_SHADED else None


def is_blind(region: Region) -> bool:
    """Whether it is dark or blinded, at a glance."""
    return find_blindness(Thumbnail.of_region(region, BRIGHTNESS_SIDE).grey) is not None


def is_blurred(grey: np.ndarray) -> bool:
    """For a thumbnail of SHARPNESS_SIDE. It is true without any edge, too.

    A caption stays sharp in a blurred picture, so its rows count only if the rest has no edge.
    """
    if min(grey.shape) <= 2 * EDGE_WIDTH:
        return False
    sharpnesses = _each_way(_without_captions(grey)) or _each_way(grey)
    return min(sharpnesses, default=0) < LEAST_SHARPNESS


def _without_captions(grey: np.ndarray) -> np.ndarray:
    rows = int(CAPTION_SHARE * len(grey))
    return grey[rows : len(grey) - rows]


def _each_way(grey: np.ndarray) -> list[float]:
    """The sharpness down and across, where there are edges. Motion blurs only one way."""
    ways = _sharpness(grey), _sharpness(cv2.transpose(grey))
    return [each for each in ways if each is not None]


def _sharpness(grey: np.ndarray) -> float | None:
    """From row to row. None if no edge lies across that way."""
    median, *steps = _levels(cv2.absdiff(grey[1:], grey[:-1]), 0.5, *EDGE_SHARES)
    contrasts = _levels(cv2.absdiff(grey[EDGE_WIDTH:], grey[:-EDGE_WIDTH]), *CONTRAST_SHARES)
    noise = min(NOISE_PEAK * median, MOST_NOISE)
    rank = 1 if steps[1] > 2 * steps[0] else 0
    steepest = steps[rank]
    contrast = contrasts[rank]
    if _without(noise, contrast) < FAINTEST_EDGE:
        return None
    return _without(noise, steepest) / _without(noise, contrast)


def _without(noise: float, level: float) -> float:
    return math.sqrt(max(level**2 - noise**2, 0))


def _levels(grey: np.ndarray, *shares: float) -> list[int]:
    """For each share, the level that so many of the pixels do not exceed."""
    below = cv2.calcHist([grey], [0], None, [256], [0, 256]).ravel().cumsum()
    return below.searchsorted([share * grey.size for share in shares]).tolist()
