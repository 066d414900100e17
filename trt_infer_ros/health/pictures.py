"""Watches a camera's pictures, a few times a second, for those that show nothing."""

import math

from trt_infer_ros.health.words import Health
from trt_infer_ros.images.quality import SHARPNESS_SIDE, find_blindness, is_blind, is_blurred
from trt_infer_ros.images.region import Region
from trt_infer_ros.images.thumbnail import Thumbnail

GLANCE_EVERY_S = 0.39  # at the brightness
LOOK_EVERY_S = 1.1  # at the edges too, which costs several times as much
BLURRED_LOOKS = 2  # a quick turn blurs a few frames of any camera
FROZEN_AFTER_S = 2.2  # a still scene in H.264 changes only with each key frame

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
        self._blindness: str | None = None
        self._is_frozen = False
        self._blurred_looks = 0  # in a row
        self._picture = b""  # of the latest close look
        self._changed_at = -math.inf
        self._next_glance_at = -math.inf
        self._next_look_at = -math.inf
        self._may_glance_early = True
        self._had_objects = False

    def note(self, region: Region, now: float, *, has_objects: bool) -> bool:
        """Returns whether its trouble has changed.

        Objects that vanish bring a glance at once: the lens may just have been covered.
        """
        have_vanished = self._had_objects and not has_objects
        self._had_objects = has_objects
        if now >= self._next_glance_at:
            self._may_glance_early = True
        elif have_vanished and self._may_glance_early:
            self._may_glance_early = False
        else:
            return False
        self._next_glance_at = now + GLANCE_EVERY_S
        # While something is wrong, each look is close, so that the recovery shows soon.
        if self.trouble or now >= self._next_look_at or is_blind(region):
            self._look_closely(region, now)
        before = self.trouble
        self.trouble = self._trouble()
        return self.trouble is not before

    def _look_closely(self, region: Region, now: float) -> None:
        self._next_look_at = now + LOOK_EVERY_S
        grey = Thumbnail.of_region(region, SHARPNESS_SIDE).grey
        self._blindness = find_blindness(grey)
        if (picture := grey.tobytes()) != self._picture:
            self._picture = picture
            self._changed_at = now
        self._is_frozen = now - self._changed_at >= FROZEN_AFTER_S
        if not self._blindness and is_blurred(grey):
            self._blurred_looks += 1
        else:
            self._blurred_looks = 0

    def _trouble(self) -> Health | None:
        if self._blindness:
            return _HEALTH[self._blindness]
        if self._is_frozen:
            return _HEALTH["frozen"]
        if self._blurred_looks >= BLURRED_LOOKS:
            return _HEALTH["blurred"]
        return None
