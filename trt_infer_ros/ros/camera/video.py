"""Video files and RTSP streams, which OpenCV decodes straight into a slot."""

import logging
import re
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np

from trt_infer_ros.errors import SetupError
from trt_infer_ros.images.files import video_rate
from trt_infer_ros.images.frame import check_size
from trt_infer_ros.images.video import VideoReader
from trt_infer_ros.ros.camera.pictures import DEFAULT_RATE, copy_resized
from trt_infer_ros.ros.camera.source import CameraError, Capture, Captures, SourceOptions
from trt_infer_ros.transport.shared.publisher import FramePublisher

log = logging.getLogger(__name__)

_SERVER = r"(?:localhost|\[[\w:.%]+\]|[\w-]+(?:\.[\w-]+)+)(?::\d+)?(?:[/?]|$)"
_PASSWORD = re.compile(rf"(\w+://(?!{_SERVER})[^:/]*:)((?:(?!\?\w+=).)*?)(?=@{_SERVER})")


def read_video(path: Path, options: SourceOptions, frames: FramePublisher) -> Captures:
    """A video file's frames, each with the time since the one before."""
    # video_rate also refuses the files that OpenCV must not be given.
    usual_s = 1 / (video_rate(str(path.absolute())) or DEFAULT_RATE)
    has_warned = False
    retrieve = partial(_retrieve, options=options, frames=frames)
    while True:
        reader = VideoReader(cv2.VideoCapture(str(path.absolute())), retrieve)
        last_s = 0.0
        for place, capture in reader:
            time_s = place.time_ms / 1000
            if options.rate:
                duration_s = 1 / options.rate
            elif place.number and time_s > last_s:  # a phone's frames come unevenly
                duration_s = time_s - last_s
            else:
                duration_s = usual_s
            yield replace(capture, duration_s=duration_s, name=f"frame-{place.number:05}")
            last_s = time_s
        if not reader.count:
            raise SetupError(
                f"no frame can be read from {path}.\nGive a video that OpenCV can play."
            )
        damage = reader.damage()
        if damage and not has_warned:
            log.warning("%s %s.\nIf it should have more, copy it again.", path, damage)
            has_warned = True
        if not options.loop:
            return


def read_stream(address: str, options: SourceOptions, frames: FramePublisher) -> Captures:
    """An RTSP stream's frames, each stamped as it arrives."""
    if not cv2.videoio_registry.hasBackend(cv2.CAP_FFMPEG):
        raise SetupError(
            "this OpenCV was built without FFmpeg, and cannot read RTSP.\n"
            "Use 'gst:uridecodebin uri=ADDRESS ! videoconvert'."
        )
    stream = _open_stream(escape_password(address), options.timeout_s)
    try:
        if not stream.isOpened():
            raise CameraError(
                "the RTSP stream cannot be opened.\n"
                "Check the address, the password and the camera's network."
            )
        while stream.grab():
            arrived_ns = time.monotonic_ns()
            capture = _retrieve(stream, options, frames)
            if capture:
                capture = replace(capture, captured_ns=arrived_ns)
            yield capture
        raise CameraError("the RTSP stream has stopped.\nCheck the camera and its network.")
    finally:
        stream.release()


def _open_stream(address: str, timeout_s: float) -> cv2.VideoCapture:
    parameters: list[int] = []
    for name in ("CAP_PROP_OPEN_TIMEOUT_MSEC", "CAP_PROP_READ_TIMEOUT_MSEC"):
        if hasattr(cv2, name):  # from OpenCV 4.5.3 on
            parameters += [getattr(cv2, name), int(1000 * timeout_s)]
    if hasattr(cv2, "CAP_PROP_N_THREADS"):  # each further thread of a decoder holds a frame back
        parameters += [cv2.CAP_PROP_N_THREADS, 1]
    if not parameters:
        return cv2.VideoCapture(address, cv2.CAP_FFMPEG)
    return cv2.VideoCapture(address, cv2.CAP_FFMPEG, parameters)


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
