"""From a camera's JPEG to a frame in the GPU's memory."""

import weakref

from trt_infer_ros.backends.cuda.context import GpuContext
from trt_infer_ros.backends.cuda.device_frame import DeviceFrame
from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.jpeg_count import UnitCounter
from trt_infer_ros.backends.cuda.memory import BufferPool, DeviceBuffer
from trt_infer_ros.backends.cuda.nvjpeg import Nvjpeg
from trt_infer_ros.backends.cuda.stream import Event, PolledEvent, Stream
from trt_infer_ros.images.encodings import Encoding
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.jpeg_baseline import BaselineJpeg
from trt_infer_ros.images.jpeg_layout import END


class GpuJpegDecoder:
    """Decodes one camera's JPEGs. Any thread may call it, but one at a time."""

    def __init__(self, context: GpuContext) -> None:
        self._context = context
        self._pool = BufferPool(context, DeviceBuffer)
        gpu = Gpu(context.index)
        weakref.finalize(self, gpu.close).atexit = False
        with context.current():
            self._stream = Stream(gpu)
            self._counted = Event(gpu)
            self._done = Event(gpu, sleeps=True) if gpu.integrated else PolledEvent(gpu)
            self._nvjpeg = Nvjpeg(gpu)
            self._counter = UnitCounter(gpu)

    def __call__(self, jpeg: BaselineJpeg, encoding: Encoding) -> Frame | None:
        """None if the JPEG may be damaged, or nvJPEG refuses it."""
        memory, lease = self._pool.lend(jpeg.width * jpeg.height * jpeg.channels)
        whole = b"".join((jpeg.header, jpeg.data, END))
        stream = self._stream
        with self._context.current():
            if not self._nvjpeg.has_engine:  # most of its work is then the CPU's, within its call
                self._start_counting(jpeg)
            accepted = self._nvjpeg.decode(whole, memory.address, jpeg.width, jpeg.channels, stream)
            try:
                if self._nvjpeg.has_engine:  # which takes longer than the count, so it starts first
                    self._start_counting(jpeg)
                stream.follow(self._counted)
            finally:  # nvJPEG reads `whole` until then
                stream.record(self._done)
                self._done.wait()
        if accepted and self._counter.units == jpeg.units:
            return DeviceFrame(self._context, memory, lease, (jpeg.width, jpeg.height), encoding)
        lease.release()
        return None

    def _start_counting(self, jpeg: BaselineJpeg) -> None:
        self._counter.start(jpeg)
        self._counter.stream.record(self._counted)
