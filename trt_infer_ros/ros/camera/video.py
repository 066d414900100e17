"""Video files and RTSP streams, which OpenCV decodes straight into a slot."""

import logging
import re
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np

from trt_infer_ros.errors import SetupError
from trt_infer_ros.images.files import video_rate
from trt_infer_ros.images.frame import check_size
from trt_infer_ros.ros.camera.pictures import DEFAULT_RATE, copy_resized
from trt_infer_ros.ros.camera.source import CameraError, Capture, Captures, SourceOptions
from trt_infer_ros.transport.shared.publisher import FramePublisher

log = logging.getLogger(__name__)

MOST_FAILED_READS = 1000  # in a row; OpenCV reports a damaged frame as it reports the end
WHOLE_SHARE = 0.9  # of the frames that a video states, which is often only an estimate

_SERVER = r"(?:localhost|\[[\w:.%]+\]|[\w-]+(?:\.[\w-]+)+)(?::\d+)?(?:[/?]|$)"
_PASSWORD = re.compile(rf"(\w+://(?!{_SERVER})[^:/]*:)((?:(?!\?\w+=).)*?)(?=@{_SERVER})")


def read_video(path: Path, options: SourceOptions, frames: FramePublisher) -> Captures:
    # video_rate also refuses the files that OpenCV must not be given.
    usual_s = 1 / (video_rate(str(path.absolute())) or DEFAULT_RATE)
    has_warned = False
    while True:
        video, count, last_s = cv2.VideoCapture(str(path.absolute())), 0, 0.0
        stated, failed, has_gap = video.get(cv2.CAP_PROP_FRAME_COUNT), 0, False
        try:
            while failed < MOST_FAILED_READS:
                if not (video.grab() and (capture := _retrieve(video, options, frames))):
                    failed += 1
                    continue
                has_gap, failed = has_gap or failed > 0, 0
                at_s = video.get(cv2.CAP_PROP_POS_MSEC) / 1000  # a phone's frames come unevenly
                gap_s = at_s - last_s if count and at_s > last_s else usual_s
                duration_s = 1 / options.rate if options.rate else gap_s
                yield replace(capture, duration_s=duration_s, name=f"frame-{count:05}")
                count, last_s = count + 1, at_s
        finally:
            video.release()
        if not count:
            raise SetupError(
                f"no frame can be read from {path}.\nGive a video that OpenCV can play."
            )
        if (has_gap or count < WHOLE_SHARE * stated) and not has_warned:
            log.warning(
                "%s may be damaged or cut short: only %d frames can be read.\n"
                "If it should have more, copy it again.",
                path,
                count,
            )
            has_warned = True
        if not options.loop:
            return


def read_stream(address: str, options: SourceOptions, frames: FramePublisher) -> Captures:
    if not cv2.videoio_registry.hasBackend(cv2.CAP_FFMPEG):
        raise SetupError(
            "this OpenCV was built without FFmpeg, and cannot read RTSP.\n"
            "Use 'gst:uridecodebin uri=ADDRESS ! videoconvert'."
        )
    names = "CAP_PROP_OPEN_TIMEOUT_MSEC", "CAP_PROP_READ_TIMEOUT_MSEC"  # from OpenCV 4.5.3 on
    limits = {
        getattr(cv2, name): int(1000 * options.timeout_s) for name in names if hasattr(cv2, name)
    }
    if hasattr(cv2, "CAP_PROP_N_THREADS"):  # each further thread of a decoder holds a frame back
        limits[cv2.CAP_PROP_N_THREADS] = 1
    parameters = [number for pair in limits.items() for number in pair]
    stream = cv2.VideoCapture(
        escape_password(address), cv2.CAP_FFMPEG, *([parameters] if limits else [])
    )
    try:
        if not stream.isOpened():
            raise CameraError(
                "the RTSP stream cannot be opened.\n"
                "Check the address, the password and the camera's network."
            )
        while stream.grab():
            arrived_ns = time.monotonic_ns()
            capture = _retrieve(stream, options, frames)
            yield capture and replace(capture, captured_ns=arrived_ns)
        raise CameraError("the RTSP stream has stopped.\nCheck the camera and its network.")
    finally:
        stream.release()


def escape_password(address: str) -> str:
    """FFmpeg ends a password at / ? or #, and then looks up a part of it as the server's name."""
    found = _PASSWORD.match(address)
    if not found:
        return address
    password = re.sub(r"[/?#@\s]", lambda letter: quote(letter[0], safe=""), found[2])
    return found[1] + password + address[found.end() :]


def _retrieve(
    video: cv2.VideoCapture, options: SourceOptions, frames: FramePublisher
) -> Capture | None:
    own = int(video.get(cv2.CAP_PROP_FRAME_WIDTH)), int(video.get(cv2.CAP_PROP_FRAME_HEIGHT))
    width, height = options.size or own
    check_size(width, height)
    slot = frames.reserve(3 * width * height)
    target = slot.data.reshape(height, width, 3)
    is_read, image = video.retrieve(target)  # which makes a new array if that one does not fit
    if is_read and not np.may_share_memory(image, target):
        if not options.size:  # the video is turned, or has changed its size
            frames.cancel(slot)
            height, width = image.shape[:2]
            slot = frames.reserve(image.size)
        copy_resized(image, slot.data.reshape(height, width, 3))
    if not is_read:
        frames.cancel(slot)
        return None
    return Capture(slot, "bgr8", width, height, 3 * width, len(slot.data))
