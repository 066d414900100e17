"""Closes a stream that nobody reads. A decoder cannot skip frames, so only that stops it."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import closing

from trt_infer_ros.ros.camera.source import WAKE_S, Captures

log = logging.getLogger(__name__)

REST_AFTER_S = 3.0  # opening again takes until the next key frame, so a short gap is played through
_DECODER = re.compile(r"(?:^gst:|!)\s*\w*(?:dec|decoder|decodebin3?|dec_\w+)(?:\s|!|$)")
_FILE = re.compile(r"filesrc|file:")


def may_rest(source: str, *, loop: bool) -> bool:
    """Whether the source decodes, and loses nothing by being opened again.

    A camera that needs no decoding keeps capturing, so that its exposure follows the light.
    """
    if not source.startswith("gst:"):
        return bool(re.match("rtsps?://", source))
    return bool(_DECODER.search(source)) and (loop or not _FILE.search(source))


def resting(
    captures: Captures, reopen: Callable[[], Captures], is_wanted: Callable[[], bool]
) -> Captures:
    """Gives `captures`, and after each rest those of `reopen`. The first frame is always read."""
    while True:
        wanted_at = None
        with closing(captures):
            for capture in captures:
                yield capture
                now = time.monotonic()
                if is_wanted() or (capture and wanted_at is None):
                    wanted_at = now
                elif wanted_at is not None and now - wanted_at > REST_AFTER_S:
                    break
            else:
                return
        log.info("nobody reads the camera, so its stream is closed until somebody does")
        while not is_wanted():
            yield None
            time.sleep(WAKE_S)
        captures = reopen()
