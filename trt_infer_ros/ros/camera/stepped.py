"""The camera node's source and publisher, one frame at a time, so that the demo skips none."""

import os
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

from trt_infer_ros.errors import FrameError, InferenceError
from trt_infer_ros.images.compressed import decode_compressed
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.ros.camera.publisher import CameraPublisher
from trt_infer_ros.ros.camera.reconnect import reconnecting
from trt_infer_ros.ros.camera.source import Capture, Captures, Source, SourceOptions
from trt_infer_ros.ros.demo_client import DemoClient, DemoResult
from trt_infer_ros.transport.shared.protocol import JPEG
from trt_infer_ros.transport.shared.publisher import FramePublisher

ATTEMPTS = 6
ANSWER_TIMEOUT_S = 10
_POLL_S = 0.005


def require_a_frame(source: Source) -> None:
    """So that a bad source fails before a model is fetched and built."""
    with (
        FramePublisher(f"/trt_infer_demo_{os.getpid()}/trial") as frames,
        closing(reconnecting(source, frames, timeout_s=SourceOptions.timeout_s)) as captures,
    ):
        next(filter(None, captures))


def stepped_camera(
    source: Source, client: DemoClient, *, loop: bool
) -> Generator[tuple[str, DemoResult], None, None]:
    """Each frame's name, and the node's answer."""
    with closing(CameraPublisher(client.node, "image")) as camera:
        client.wait(lambda: camera.frames.readers)
        while True:
            captures = reconnecting(source, camera.frames, timeout_s=SourceOptions.timeout_s)
            with closing(captures):
                for number, capture in enumerate(filter(None, captures)):
                    try:
                        _view(capture)
                    except FrameError:  # a damaged JPEG, which the node would not answer
                        camera.frames.cancel(capture.slot)
                        continue
                    capture.slot.hold()
                    answer = _ask(client, camera, capture, captures)
                    capture.slot.release()
                    yield capture.name or f"frame-{number:05}", answer
            if not loop:
                return


def _view(capture: Capture) -> Frame:
    data = capture.slot.data[: capture.size].data
    if capture.encoding == JPEG:
        return decode_compressed(data)
    return Frame.from_buffer(
        data,
        width=capture.width,
        height=capture.height,
        step=capture.step,
        encoding=capture.encoding,
    )


def _ask(
    client: DemoClient, camera: CameraPublisher, capture: Capture, captures: Captures
) -> DemoResult:
    """Sends the frame again if DDS loses its answer, as it can until discovery has ended."""
    for attempt in range(ATTEMPTS):
        if attempt:
            data = capture.slot.data
            capture = replace(capture, slot=camera.frames.reserve(len(data)))
            capture.slot.data[:] = data
        header = camera.publish(capture)
        deadline = time.monotonic() + ANSWER_TIMEOUT_S
        while time.monotonic() < deadline:
            if answer := client.answer(header, _POLL_S):
                return answer
            # A live camera does not wait, and its frames would grow old in a queue.
            if capture.captured_ns is not None and (skipped := next(captures, None)):
                camera.frames.cancel(skipped.slot)
    raise InferenceError(
        "the node does not answer.\nRead its log above, and run 'trt-infer doctor'."
    )
