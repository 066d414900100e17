"""Keeps a source open: notices when it fails or falls silent, and opens it again."""

import logging
import time
from contextlib import closing

from trt_infer_ros.ros.camera.source import POLL_S, CameraError, CameraSetupError, Captures, Source
from trt_infer_ros.transport.shared.publisher import FramePublisher

log = logging.getLogger(__name__)

RETRY_S = 1.0


def reconnecting(
    source: Source, frames: FramePublisher, *, timeout_s: float, retry: bool = False
) -> Captures:
    """A failure before the first frame is raised, unless `retry` is on and waiting may cure it."""
    reason = None
    has_worked = False
    while True:
        try:
            with closing(source(frames)) as captures:
                silent_since = None
                for capture in captures:
                    if capture:
                        if reason:
                            log.info("the camera is connected")
                        has_worked = True
                        reason = None
                        silent_since = None
                    elif silent_since is None:
                        silent_since = time.monotonic()
                    elif time.monotonic() - silent_since > timeout_s:
                        raise CameraError(
                            f"the camera has sent no frame for {timeout_s:g} s.\n"
                            "Check it, or raise the timeout if it is that slow."
                        )
                    yield capture
            return
        except CameraError as error:
            may_come = retry and not isinstance(error, CameraSetupError)
            if not (has_worked or may_come):
                raise
            if str(error) != reason:
                reason = str(error)
                log.warning("reconnecting, because %s", reason)
        for _ in range(round(RETRY_S / POLL_S)):
            yield None
            time.sleep(POLL_S)
