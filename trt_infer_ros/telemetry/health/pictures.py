"""Watches a camera's pictures, a few times a second, for those that show nothing."""

import math

from trt_infer_ros.images.quality import (
    BRIGHTNESS_SIDE,
    SHARPNESS_SIDE,
    find_blindness,
    is_blurred,
    peek,
)
from trt_infer_ros.images.region import Region
from trt_infer_ros.images.thumbnail import Thumbnail
from trt_infer_ros.telemetry.health.words import Health

GLANCE_EVERY_S = 0.39
LOOK_EVERY_S = 2.7
LONGEST_PUT_OFF_S = 0.1
BLURRED_AFTER_S = 0.7  # a quick turn blurs a few frames of any camera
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
    """Judges the pictures of the frames that were answered. One thread calls it at a time.

    It glances at a tiny thumbnail, and looks closely at a larger one now and then, or in doubt.
    """

    def __init__(self) -> None:
        self.trouble: Health | None = None
        self.looks = 0  # close ones
        self._peeked: bytes | None = None
        self._glanced = _Stillness()
        self._looked = _Stillness()
        self._blurred_since: float | None = -math.inf  # None while the picture is sharp
        self.next_glance_at = -math.inf
        self._next_look_at = -math.inf
        self._put_off_since = math.inf
        self._may_glance_early = True
        self._had_objects = False

    def examine_next(self) -> None:
        """Has the next picture judged. Any thread may ask."""
        self.next_glance_at = -math.inf

    def note(
        self, region: Region, now: float, has_objects: bool, *, is_pressed: bool = False
    ) -> bool:
        """Returns whether its trouble has changed.

        Objects that vanish bring a glance at once: the lens may just have been covered.
        While it `is_pressed` for time, a close look that no doubt calls for can wait a little.
        """
        have_vanished = self._had_objects and not has_objects
        self._had_objects = has_objects
        if now >= self.next_glance_at:
            self._may_glance_early = True
        elif have_vanished and self._may_glance_early:
            self._may_glance_early = False
        else:
            return False
        before = self.trouble
        is_in_doubt = self._glance(region, now) or before or self._blurred_since is not None
        if is_in_doubt or self._is_time_to_look(now, is_pressed):
            self.trouble = self._look_closely(region, now)
        return self.trouble is not before

    def _is_time_to_look(self, now: float, is_pressed: bool) -> bool:
        if now < self._next_look_at:
            return False
        self._put_off_since = min(self._put_off_since, now)
        if is_pressed and now - self._put_off_since < LONGEST_PUT_OFF_S:
            self.next_glance_at = now
            return False
        return True

    def _glance(self, region: Region, now: float) -> bool:
        """Whether the picture may be blind or frozen."""
        self.next_glance_at = now + GLANCE_EVERY_S
        peeked = self._peeked
        self._peeked = peek(region)
        if peeked and self._peeked and peeked != self._peeked:
            self._glanced.note(self._peeked, now)
            return False
        grey = Thumbnail.of_region(region, BRIGHTNESS_SIDE).grey
        self._glanced.note(grey.tobytes(), now)
        if 0 < self._glanced.seconds < FROZEN_AFTER_S / 2:
            self.next_glance_at = now  # a loop of a few pictures can keep step with the glances
        return self._glanced.seconds >= FROZEN_AFTER_S / 2 or find_blindness(grey) is not None

    def _look_closely(self, region: Region, now: float) -> Health | None:
        self._next_look_at = now + LOOK_EVERY_S
        self._put_off_since = math.inf
        self.looks += 1
        grey = Thumbnail.of_region(region, SHARPNESS_SIDE).grey
        self._looked.note(grey.tobytes(), now)
        if blindness := find_blindness(grey):
            self._blurred_since = -math.inf
            return _HEALTH[blindness]
        if self._glanced.seconds >= FROZEN_AFTER_S and self._looked.seconds:
            return _HEALTH["frozen"]
        if not is_blurred(grey):
            self._blurred_since = None
            return None
        if self._blurred_since is None:
            self._blurred_since = now
        return _HEALTH["blurred"] if now - self._blurred_since >= BLURRED_AFTER_S else None


class _Stillness:
    """For how long a thumbnail has been the very same."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._pixels = b""
        self._changed_at = 0.0

    def note(self, pixels: bytes, now: float) -> None:
        if pixels != self._pixels:
            self._pixels = pixels
            self._changed_at = now
        self.seconds = now - self._changed_at
