"""Measures how far a picture's background has moved since the frame before."""

from functools import cached_property

import cv2
import numpy as np

from trt_infer_ros.images.region import Region
from trt_infer_ros.images.thumbnail import Thumbnail
from trt_infer_ros.steps.tracking.boxes import peaks

SIDE = 112  # of the thumbnail, in whose pixels the next four are
LEAST_SIDE = 16
BLUR = 1.0
COARSE = 9  # what is wider is shading, and is taken out
MARGIN = 2  # that is blanked around each object
GREY_LEVEL = 1.0
LEAST_CONTRAST = 0.15  # in grey levels: the RMS of a bare wall is lower
LEAST_TEXTURED = 0.06  # of the picture's area: less may be objects that its edge cuts
LONGEST_SHIFT = 0.7  # of the picture's width or height
LEAST_SHARED = 0.25  # of the picture's area, that both frames must show
MOST_SHIFTS = 4
MATCH = 0.4  # the correlation of two pictures that match
STILL_PART = 0.15  # the correlation of a part that stood still
RIVAL = 0.8  # the correlation of another likely shift, as a share of the best


class Background:
    """A small grey copy of a frame, apart from its objects. It outlasts the frame's memory."""

    def __init__(self, view: Region, edges: np.ndarray) -> None:
        """`view` is where objects were looked for, and `edges` are those that were found."""
        grey, self._step = Thumbnail.of(view.frame, SIDE)
        self._grey = grey.copy()
        self._edges = edges
        self.size = view.frame.width, view.frame.height
        self._view = view.left, view.top, view.left + view.width, view.top + view.height

    def is_cut_off(self, edges: np.ndarray) -> np.ndarray:
        """Whether each box reaches out of the view, so that a detector may miss its object."""
        is_out = (edges[:, :2] < self._view[:2]) | (edges[:, 2:] > self._view[2:])
        return np.asarray(is_out.any(axis=1))

    def is_comparable(self, other: "Background") -> bool:
        """Whether both have one size, which is large enough to show a shift."""
        is_same = self.size == other.size and self._step == other._step
        return is_same and min(self._grey.shape) >= LEAST_SIDE

    def difference(self, before: "Background") -> float:
        """The mean change of a pixel, in grey levels. It costs next to nothing."""
        return cv2.norm(self._grey, before._grey, cv2.NORM_L1) / self._grey.size

    @cached_property
    def roughness(self) -> float:
        """About the difference that a shift by one of the thumbnail's pixels would make."""
        return cv2.norm(self._grey[1:, 1:], self._grey[:-1, :-1], cv2.NORM_L1) / self._grey.size

    def shifts(self, before: "Background") -> list[np.ndarray]:
        """Each shift that the pictures bear out, in the frame's pixels, the likeliest first.

        A bare wall or a cut gives none. A pattern, or a large thing that moves, gives several.
        """
        if self.is_bare or before.is_bare:
            return []
        found = self._candidates(before)
        if not found:
            return []
        best, likeliest = found[0]
        if best < MATCH:
            return []
        # What runs along the shift, as a horizon does, seems to stand still.
        repeated = _correlation(before._detail, before._detail, *np.rint(likeliest).astype(int))
        shifts = []
        for correlation, shift in found:
            is_still_part = np.abs(shift).max() < 0.5 and correlation > best * repeated + STILL_PART
            if is_still_part or correlation > RIVAL * best:
                shifts.append(shift * self._step)
        return shifts

    def _candidates(self, before: "Background") -> list[tuple[float, np.ndarray]]:
        """Correlations and their shifts in the thumbnail's pixels, the best first."""
        product = cv2.mulSpectrums(self._spectrum, before._spectrum, 0, conjB=True)
        wrapped: np.ndarray = cv2.idft(product, flags=cv2.DFT_REAL_OUTPUT)
        surface: np.ndarray = np.fft.fftshift(wrapped)
        middle = np.array(surface.shape[::-1]) // 2
        found = []
        for place in peaks(surface, MOST_SHIFTS, least=STILL_PART * float(surface.max())):
            shift = place - middle
            correlation = _correlation(before._detail, self._detail, *shift)
            found.append((correlation, shift + _between_pixels(surface, *place)))
        found.sort(key=lambda each: -each[0])
        return found

    @cached_property
    def _detail(self) -> np.ndarray:
        """The texture, which is 0 where objects are. Their outlines leave no trace in it."""
        is_shown = np.ones(self._grey.shape, np.float32)
        blanks = self._edges / self._step + [-MARGIN, -MARGIN, MARGIN + 1, MARGIN + 1]
        blanks = np.nan_to_num(blanks).clip(0, 4 * SIDE)
        for left, top, right, bottom in blanks.astype(int):
            is_shown[top:bottom, left:right] = 0
        both = cv2.merge([self._grey * is_shown, is_shown])
        fine = cv2.GaussianBlur(both, (5, 5), BLUR)
        coarse = cv2.blur(both, (COARSE, COARSE))
        detail = _mean_of_shown(fine) - _mean_of_shown(coarse)
        detail *= is_shown
        # A strong edge counts for no more than a faint one, so the larger area decides.
        strengths: np.ndarray = np.abs(detail[::3, ::3])
        limit = max(float(np.median(strengths)), GREY_LEVEL)
        return np.asarray(detail.clip(-limit, limit))

    @cached_property
    def is_bare(self) -> bool:
        """Whether it has too little texture to show a shift."""
        if np.mean(np.abs(self._detail) > LEAST_CONTRAST) < LEAST_TEXTURED:
            return True
        return bool(cv2.norm(self._detail) < LEAST_CONTRAST * self._detail.size**0.5)

    @cached_property
    def _spectrum(self) -> np.ndarray:
        height, width = self._detail.shape
        rows = cv2.getOptimalDFTSize(int(2 * LONGEST_SHIFT * height))
        columns = cv2.getOptimalDFTSize(int(2 * LONGEST_SHIFT * width))
        padded = np.zeros((rows, columns), np.float32)
        padded[:height, :width] = self._detail
        return cv2.dft(padded)


def _mean_of_shown(blurred: np.ndarray) -> np.ndarray:
    return blurred[..., 0] / blurred[..., 1].clip(1e-3)


def _correlation(before: np.ndarray, after: np.ndarray, x: int, y: int) -> float:
    """Of the parts that both pictures show, if the second is the first moved by x and y."""
    height, width = before.shape
    if (height - abs(y)) * (width - abs(x)) < LEAST_SHARED * before.size:
        return 0.0
    before = before[max(-y, 0) : height - max(y, 0), max(-x, 0) : width - max(x, 0)]
    after = after[max(y, 0) : height - max(-y, 0), max(x, 0) : width - max(-x, 0)]
    norms = max(cv2.norm(before) * cv2.norm(after), 1e-6)
    return float((before * after).sum()) / norms


def _between_pixels(surface: np.ndarray, x: int, y: int) -> np.ndarray:
    """How far from a peak the parabolas through its neighbours have their tops."""
    height, width = surface.shape
    left = surface.item(y, x - 1)
    right = surface.item(y, (x + 1) % width)
    above = surface.item(y - 1, x)
    below = surface.item((y + 1) % height, x)
    lower: np.ndarray = np.array([left, above])
    upper: np.ndarray = np.array([right, below])
    bends: np.ndarray = 2 * surface.item(y, x) - lower - upper
    offsets: np.ndarray = (upper - lower) / (2 * bends.clip(1e-6))
    return offsets.clip(-0.5, 0.5)
