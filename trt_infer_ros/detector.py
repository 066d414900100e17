"""The node's pipeline for a plain Python program."""

import ctypes
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from trt_infer_ros.backends.cuda.context import with_device_address
from trt_infer_ros.errors import FrameError, SettingsError
from trt_infer_ros.images.bit_depth import BitDepth
from trt_infer_ros.images.compressed import decode_compressed
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.runtime.frame_reader import encoding_override
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.settings import Settings
from trt_infer_ros.settings.detector_options import check_detector_settings, refuse_node_options
from trt_infer_ros.settings.options import LIVE
from trt_infer_ros.steps.given_depth import GivenDepth
from trt_infer_ros.telemetry.stages import MEASURED
from trt_infer_ros.transport.messages.arrays import POINT_CLOUD, write_keypoints
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import CompressedFields, read_image
from trt_infer_ros.transport.messages.rclpy_objects import (
    as_object,
    header_from,
    image_from,
    is_message,
)
from trt_infer_ros.transport.messages.spatial import BOXES_3D, write_boxes

_BATCH_STAGES = MEASURED[1:-1]

_pipelines: weakref.WeakSet[Pipeline] = weakref.WeakSet()


class Detector:
    """Finds objects in arrays of pixels, or in ROS messages. The options are the node's parameters.

        with Detector("yolo11n.onnx", device="gpu", score_threshold=0.4) as detector:
            for found in detector.detect(cv2.imread("street.jpg")):
                print(found.label, found.score, found.box)

    It refuses those that need topics or TF, such as `max_rate_hz` and `target_frame`.

    Any thread may call it: a thread of its own holds the device. A forked process has no such
    thread, and must make its own Detector.
    """

    facts: dict[str, str]  # how it runs: the device, the precision and more
    stage_ms: dict[str, float]  # each stage's time in the latest call, summed over its batches

    def __init__(
        self, model: Any = None, *, settings: Settings | None = None, **options: Any
    ) -> None:
        refuse_node_options(options)
        if model is not None:
            options["model"] = model
        self.settings = (settings or Settings()).updated(options)
        check_detector_settings(self.settings, options)
        if len(self.settings.device) > 1:
            raise SettingsError(
                "a Detector runs on one device.\nMake one for each, or use the node."
            )
        self._pipeline = Pipeline(self.settings, live=False)
        self._pipeline.start()
        _pipelines.add(self._pipeline)
        self._pid = os.getpid()
        self._release = weakref.finalize(self, _close_in_background, self._pipeline, self._pid)
        self._release.atexit = False
        self._lane = self._pipeline.lanes[0]
        self.model = self._lane.model
        self.facts = self._lane.workers[0].runner.facts
        self.stage_ms = {}
        self._camera = self.settings.cameras[0]  # one of a node's models may not read its first
        self._bit_depth = BitDepth(self.settings.for_camera("bit_depth", self._camera))
        self._depth = GivenDepth(self.settings, self._camera)

    def detect(
        self, image: Any, encoding: str | None = None, *, depth: Any = None, camera_info: Any = None
    ) -> Any:
        """`Detections`, or by the model's task a `LabelMap`, a `DepthMap` or `Tensors`.

        `image` is an array, an `Image` or a `CompressedImage`. Without `encoding`, an array's
        channels are in OpenCV's order: BGR, BGRA or grey. With `depth`, a message or an array that
        is aligned to the picture, and a `CameraInfo` as `camera_info`, objects get `positions`.
        """
        if depth is None and camera_info is None:
            return self.detect_batch([image], encoding)[0]
        if depth is None or camera_info is None:
            raise SettingsError("positions need depth and camera_info.\nGive both, or neither.")
        if not self.model.task.has_boxes:
            raise SettingsError(
                "this model finds no objects to place.\nLeave out depth and camera_info."
            )
        self._require_open()
        header = _header_of(image)
        frame = self.frame(image, encoding)
        (found,) = self._run([(header, frame)])
        return self._depth.place(header, frame, found, depth, camera_info)

    def messages(self, result: Any, header: Any) -> dict[str, Any]:
        """The ROS messages that the node would publish for a result, by their topics' last names.

        `header` is a `std_msgs/Header`, usually the picture's. This call alone needs ROS.
        """
        own_header = header_from(header)
        class_id_format = self.settings.class_id_format
        model = self.model
        if model.takes_prompts:  # they may have changed since
            model = replace(model, names=result.names)
        messages = {}
        for topic in model.topics(class_id_format):
            if (data := topic.write(own_header, result)) is not None:
                messages[topic.name] = as_object(topic.type, data)
        if boxes := getattr(result, "boxes_3d", None):
            class_ids = model.class_ids(class_id_format)
            data = write_boxes(boxes._replace(header=own_header), class_ids)
            messages["detections_3d"] = as_object(BOXES_3D, data)
            if boxes.keypoints is not None:
                data = write_keypoints(own_header, boxes.keypoints)
                messages["keypoints_3d"] = as_object(POINT_CLOUD, data)
        return messages

    def detect_batch(self, images: Iterable[Any], encoding: str | None = None) -> list[Any]:
        """Any number of images of any sizes, run `max_batch` at a time.

        A generator is read a few batches at a time, and may fill the same buffer for each image.
        """
        self._require_open()
        if _is_one_image(images):
            raise FrameError(
                "malformed", "detect_batch was given one image.\nUse detect, or put it in a list."
            )
        frames = ((_header_of(image), self.frame(image, encoding)) for image in images)
        if type(images) in (list, tuple) or isinstance(images, np.ndarray):
            return self._run(list(frames))
        return self._run((header, _copy(frame)) for header, frame in frames)

    def _run(self, frames: Iterable[tuple[Header, Frame]]) -> list[Any]:
        source = _Images(frames, self._camera)
        results: list[Any] = []
        stage_ms = dict.fromkeys(_BATCH_STAGES, 0.0)

        def collect(job: Job) -> None:
            results.append(job.error or job.result)
            for step, ms in job.step_ms.items():
                stage_ms[step] = stage_ms.get(step, 0.0) + ms
            for stage in _BATCH_STAGES:
                stage_ms[stage] += job.batch_ms.get(stage, 0.0) / (job.batch_size or 1)

        start = perf_counter()
        self._pipeline.consume(source, collect)
        self.stage_ms = stage_ms | {"total": (perf_counter() - start) * 1e3}
        for result in results:
            if result is None:
                raise _closed()
            if isinstance(result, Exception):
                raise result
        return results

    def adjust(self, **options: Any) -> None:
        """Changes `prompts`, the thresholds, `classes` or `roi`, from the next call on."""
        self._require_open()
        refuse_node_options(options)
        settings = self.settings.updated(options)
        if fixed := [name for name in options if name not in LIVE]:
            raise SettingsError(f"{fixed[0]} cannot change.\nMake a new Detector.")
        self._lane.adjust(settings)
        self.model = self._lane.model
        self._pipeline.adjust(settings)
        self.settings = settings

    def allocate(self, width: int, height: int, encoding: str = "bgr8") -> np.ndarray:
        """An array to capture into, which the GPU reads without a copy. So are its crops.

        It is shaped as OpenCV shapes that encoding, and lives as long as any array does. Allocate
        a few and reuse them: the memory is pinned. Name the encoding to `detect` too.
        """
        self._require_open()
        return self._lane.workers[0].runner.allocate(width, height, encoding)

    def frame(self, image: Any, encoding: str | None = None) -> Frame:
        """The image as this detector reads it."""
        if isinstance(image, Frame):
            return image
        encoding = encoding or encoding_override(self.settings, 0)
        if is_message(image):
            return self._bit_depth.apply(_read_message(image, encoding))
        frame = self._bit_depth.apply(Frame.from_array(image, encoding))
        return with_device_address(frame) if self._pipeline.gpu else frame

    def _require_open(self) -> None:
        if os.getpid() != self._pid:
            raise SettingsError(
                "this Detector was made before the process forked, and works only in the parent.\n"
                "Make one in each child. For a GPU, start the children with "
                "multiprocessing.get_context('spawn'): CUDA does not survive a fork."
            )
        if not self._release.alive:
            raise _closed()

    def close(self) -> None:
        """Waits for the frames that the device is running. Others, and later calls, are refused."""
        if os.getpid() == self._pid:
            self._release.detach()
            self._pipeline.close(timeout_s=None)

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Images:
    """The images of one call, as a source."""

    lossless = True

    def __init__(self, frames: Iterable[tuple[Header, Frame]], camera: int) -> None:
        self._frames = frames
        self._camera = camera

    def __iter__(self) -> Iterator[Job]:
        return (Job(self._camera, header, frame) for header, frame in self._frames)


def _is_one_image(images: Any) -> bool:
    if isinstance(images, np.ndarray):
        return images.ndim < 3 or images.shape[2:] in ((3,), (4,))
    return is_message(images)


def _header_of(image: Any) -> Header:
    """A message's stamp is the time that tracking goes by."""
    return header_from(image.header) if is_message(image) else Header()


def _read_message(message: Any, encoding: str | None) -> Frame:
    fields = image_from(message)
    if isinstance(fields, CompressedFields):
        return decode_compressed(fields.data, fields.format, encoding=encoding)
    _, frame = read_image(fields, encoding=encoding)
    return frame


def _copy(frame: Frame) -> Frame:
    """Made before the generator is asked for its next image, which may overwrite this one."""
    chroma = None if frame.chroma is None else frame.chroma.copy()
    return replace(frame, pixels=frame.pixels.copy(), chroma=chroma, device_address=None)


def _closed() -> SettingsError:
    return SettingsError("this Detector is closed.\nMake a new one.")


def _close_in_background(pipeline: Pipeline, owner_pid: int) -> None:
    """The garbage collector may run on any thread, even the device's own."""
    if os.getpid() == owner_pid:
        with suppress(RuntimeError):  # Python is exiting
            threading.Thread(target=pipeline.close, daemon=True).start()


def _keep_inherited_runners() -> None:
    """A forked child must never free its parent's runners, not even as it exits.

    ONNX Runtime would wait for ever for threads that the child does not have.
    """
    for pipeline in _pipelines:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(pipeline))


os.register_at_fork(after_in_child=_keep_inherited_runners)
