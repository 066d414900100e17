"""Watches a camera's pictures, a few times a second, for those that show nothing."""

import math

import numpy as np

from trt_infer_ros.health.words import Health
from trt_infer_ros.images.quality import THUMBNAIL_SIDE, find_defect
from trt_infer_ros.images.region import Region
from trt_infer_ros.images.thumbnail import Thumbnail

LOOK_EVERY_S = 0.33
BLURRED_AFTER_S = 0.9  # a quick turn blurs a few frames of any camera
FROZEN_AFTER_S = 2.5  # a still scene in H.264 changes only with each key frame

_HEALTH = {
    word: Health(word, text)
    for word, text in {
        "dark": "the picture is black or nearly so.\nCheck the lens cap, light and exposure.",
        "blinded": "the picture is white or nearly so.\nShade the lens, or shorten the exposure.",
        "blurred": "the picture has no sharp edge.\nClean or focus the lens, or clear its view.",
        "frozen": "frames keep coming with the very same picture.\n"
        "Restart the camera's driver, unless it shows a still file or a simulated scene.",
    }.items()
}


class PictureWatch:
    """Judges the pictures of the frames that were answered. One thread calls it at a time."""

    def __init__(self) -> None:
        self.trouble: Health | None = None
        self._looked_at = -math.inf
        self._may_look_early = True
        self._had_objects = False
        self._picture: np.ndarray | None = None
        self._defect: str | None = None
        self._changed_at = -math.inf
        self._defect_since = -math.inf

    @property
    def is_blind(self) -> bool:
        return self._defect in ("dark", "blinded")

    def note(self, region: Region, now: float, *, has_objects: bool) -> None:
        """Objects that vanish bring a look at once: the lens may just have been covered."""
        have_vanished = self._had_objects and not has_objects
        self._had_objects = has_objects
        if now - self._looked_at >= LOOK_EVERY_S:
            self._may_look_early = True
        elif have_vanished and self._may_look_early:
            self._may_look_early = False
        else:
            return
        self._looked_at = now
        self._look(Thumbnail.of_region(region, THUMBNAIL_SIDE).grey, now)
        self.trouble = self._trouble(now)

    def _look(self, picture: np.ndarray, now: float) -> None:
        if self._picture is not None and np.array_equal(picture, self._picture):
            return
        self._picture = picture
        self._changed_at = now
        defect = find_defect(picture)
        if defect != self._defect:
            self._defect = defect
            self._defect_since = now

    def _trouble(self, now: float) -> Health | None:
        if self._defect and self.is_blind:
            return _HEALTH[self._defect]
        if now - self._changed_at >= FROZEN_AFTER_S:
            return _HEALTH["frozen"]
        if self._defect and now - self._defect_since >= BLURRED_AFTER_S:
            return _HEALTH[self._defect]
        return None
