"""Decodes one camera's compressed frames: JPEG on the GPU where it can, all else on the CPU."""

from collections.abc import Callable
from functools import partial

import cv2

from trt_infer_ros.backends.cuda.context import GpuContext
from trt_infer_ros.backends.cuda.jpeg import GpuJpegDecoder
from trt_infer_ros.errors import InferenceError, SetupError
from trt_infer_ros.images.compressed import decode_compressed
from trt_infer_ros.images.encodings import Encoding
from trt_infer_ros.images.frame import Frame, check_size
from trt_infer_ros.images.jpeg_baseline import BaselineJpeg
from trt_infer_ros.images.jpeg_layout import START
from trt_infer_ros.transport.messages.image import CompressedFields

SMALLEST_SIDE = 16
MOST_BYTES = 32 << 20
MOST_MEAN_ERROR = 2.0  # in levels, against the CPU's picture
MOST_KINDS = 16
_FIX = "Have the camera send baseline JPEG, or set jpeg_decoder:=cpu."


class PictureDecoder:
    """Turns a compressed message into a frame, on its camera's thread.

    The CPU decodes every JPEG that the GPU refuses or finds damaged. It also decodes the first
    JPEG of each kind, and the GPU is used for that kind only if the two pictures agree.
    """

    def __init__(
        self,
        gpu: GpuContext | None,
        warn_once: Callable[[str, str], None],
        *,
        encoding: str | None = None,
    ) -> None:
        """`warn_once` takes the kind of warning, and its text."""
        self._gpu = gpu
        self._warn_once = warn_once
        self._on_cpu = partial(decode_compressed, encoding=encoding)
        self._on_gpu: GpuJpegDecoder | None = None
        self._last: BaselineJpeg | None = None
        # Each kind of JPEG's encoding, by the CPU; None where the GPU's picture differed.
        self._encodings: dict[tuple[object, ...], Encoding | None] = {}
        self.runs_on: str | None = None  # for the latest picture

    def __call__(self, message: CompressedFields) -> Frame:
        frame = None
        tries_gpu = self._gpu is not None and message.data[: len(START)] == START
        if tries_gpu:
            try:
                frame = self._try_gpu(message)
            except (InferenceError, SetupError) as error:
                self._gpu = None
                self._on_gpu = None
                tries_gpu = False
                self._warn_once(
                    "no nvJPEG", f"JPEG is decoded on the CPU, which is slower: {error}"
                )
        frame = frame or self._on_cpu(message.data, message.format)
        if tries_gpu and not frame.is_on_device:
            text = (
                "some JPEGs are decoded on the CPU, because the GPU cannot check them for damage."
            )
            self._warn_once("odd JPEG", f"{text}\n{_FIX}")
        self.runs_on = "gpu" if frame.is_on_device else "cpu"
        return frame

    def _try_gpu(self, message: CompressedFields) -> Frame | None:
        assert self._gpu
        try:
            jpeg = self._last and self._last.read_alike(message.data)
            jpeg = self._last = jpeg or BaselineJpeg.read(message.data)
        except ValueError:  # the CPU will say why
            return None
        if not jpeg or min(jpeg.width, jpeg.height) < SMALLEST_SIDE or len(jpeg.data) > MOST_BYTES:
            return None
        check_size(jpeg.width, jpeg.height)
        self._on_gpu = self._on_gpu or GpuJpegDecoder(self._gpu)
        kind = message.format, jpeg.colours
        if kind in self._encodings:
            encoding = self._encodings[kind]
            return self._on_gpu(jpeg, encoding) if encoding else None
        wanted = self._on_cpu(message.data, message.format)
        if wanted.chroma is not None or wanted.encoding.pixel_bytes != jpeg.channels:
            return wanted
        if len(self._encodings) >= MOST_KINDS or not (found := self._on_gpu(jpeg, wanted.encoding)):
            return wanted
        error = cv2.norm(found.pixels, wanted.pixels, cv2.NORM_L1) / wanted.pixels.size
        self._encodings[kind] = wanted.encoding if error <= MOST_MEAN_ERROR else None
        return found if self._encodings[kind] else wanted
