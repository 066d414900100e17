"""Sets up those sources of a GStreamer pipeline that go wrong as they come."""

import logging
import os
from contextlib import ExitStack, suppress
from typing import Any

from trt_infer_ros.ros.camera import csi

log = logging.getLogger(__name__)

_DROP_OLDEST = 2  # a queue's leaky=downstream


def prepare_sources(gst: Any, video: Any, pipeline: Any, cleanup: ExitStack) -> dict[str, Any]:
    """Call it before the pipeline starts, and close `cleanup` after it has stopped.

    Gives the queues that it has added, by their source's name, for `keep_draining`.
    """
    sources: list[Any] = []
    pipeline.iterate_sources().foreach(sources.append)
    queues = {}
    for source in sources:
        if source.get_factory().get_name() == "v4l2src":
            source.connect("prepare-format", _prepare_csi_port, video, cleanup)
        elif _stamps_frames_as_they_leave(source):
            queues[source.get_name()] = _add_queue(gst, pipeline, source)
    return queues


def keep_draining(queues: dict[str, Any]) -> None:
    """Behind a slow element, a live source's frames would wait, and then be stamped as new."""
    for name, queue in queues.items():
        queue.set_property("leaky", _DROP_OLDEST)
        log.info("%s gives no time of capture: frames are stamped as they leave it", name)


def _prepare_csi_port(_source: Any, device: int, caps: Any, video: Any, cleanup: ExitStack) -> None:
    """v4l2src is about to set this format, and knows none of a CSI port's rules."""
    with suppress(OSError):  # v4l2src meets the same fault next, and reports it
        if not csi.is_port(device):
            return
        csi.leave_bypass(device)
        info = video.VideoInfo.new_from_caps(caps)
        if not info:
            return
        # GStreamer gives no stride for Bayer, whose samples here are bytes.
        row_bytes = info.stride[0] or info.width
        if row_bytes % csi.STRIDE_BYTES:
            own = os.dup(device)
            cleanup.callback(_forget_stride, own)
            csi.set_control(own, csi.PREFERRED_STRIDE, csi.whole_stride(row_bytes))


def _forget_stride(device: int) -> None:
    """The driver would give it to the port's next user, at any size."""
    with suppress(OSError):
        csi.set_control(device, csi.PREFERRED_STRIDE, 0)
    os.close(device)


def _stamps_frames_as_they_leave(source: Any) -> bool:
    """As nvarguscamerasrc does. A source of packets does too, and none of those may be dropped."""
    if not (source.find_property("do-timestamp") and source.get_property("do-timestamp")):
        return False
    pad = source.get_static_pad("src")
    gives_frames = pad.query_caps(None).to_string().startswith("video/x-raw")
    return pad.is_linked() and gives_frames


def _add_queue(gst: Any, pipeline: Any, source: Any) -> Any:
    queue = gst.parse_launch("queue max-size-buffers=1 max-size-bytes=0 max-size-time=0")
    pipeline.add(queue)
    output = source.get_static_pad("src")
    following = output.get_peer()
    output.unlink(following)
    output.link(queue.get_static_pad("sink"))
    queue.get_static_pad("src").link(following)
    return queue
