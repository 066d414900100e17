"""From frames to the network's input: by kernel, or on the CPU where there is no NVRTC."""

import logging
import struct
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.parameters import Parameters, Rows
from trt_infer_ros.backends.cuda.pinned_access import PinnedAccess
from trt_infer_ros.backends.cuda.program import Program
from trt_infer_ros.backends.cuda.stager import bytes_of, copy_planes, lay_out, source_for
from trt_infer_ros.backends.cuda.staging import Staging
from trt_infer_ros.backends.cuda.stream import Stream
from trt_infer_ros.backends.cuda.tensor import TensorView
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.geometry import Geometry
from trt_infer_ros.images.preprocessing import Preprocessing
from trt_infer_ros.images.region import Region

log = logging.getLogger(__name__)

CHANNEL_ORDERS = ("rgb", "bgr", "grey")  # as in kernels/preprocess.cu
# Most frames come staged or shared. So the staging starts with room for only one large frame.
LARGE_FRAME_BYTES = 4 << 20
SMALL_FRAME_BYTES = 1 << 20  # the photos that prove a batch right must fit as they are


class Preprocessor(Protocol):
    """Fills the network's input for one batch, on the device's thread."""

    host_stage: str  # the stage that the time in `stage` belongs to

    @property
    def outgrown(self) -> bool:
        """Whether frames have had to take a slower way, until `grow` is called."""

    def stage(self, frames: Sequence[Frame | Region]) -> None:
        """Does the CPU's share of the work for a batch."""

    def upload(self, stream: Stream) -> bool:
        """Whether there was anything to copy to the device."""

    def enqueue(self, stream: Stream, frames: int) -> None:
        """Does the GPU's share, which may be captured as a graph."""

    def grow(self) -> None:
        """Allocates what frames have lacked. Call it with no batch in flight."""


class KernelPreprocessor:
    """One kernel does it all. A frame that the GPU cannot reach is first copied into staging."""

    host_stage = "copy"

    def __init__(
        self,
        gpu: Gpu,
        target: TensorView,
        preprocessing: Preprocessing,
        memory: str,
        program: Program,
        parameters: Parameters,
    ) -> None:
        self._gpu = gpu
        self._memory = memory
        self._preprocessing = preprocessing
        self._parameters = parameters
        width, height = preprocessing.size
        # Each frame is sure of a cell that holds it once it is resized. Larger ones share the rest.
        self._cell = 4 * width * height
        others = (target.shape[0] - 1) * max(self._cell, SMALL_FRAME_BYTES)
        self._staging = Staging(gpu, memory, max(self._cell, LARGE_FRAME_BYTES) + others)
        self._used = 0  # of the staging's bytes, by this batch
        self._needed = 0  # by this batch, if no frame were shrunk
        self._wanted = 0  # by the largest batch so far
        self._can_grow = True
        self.pinned = PinnedAccess(gpu, copies_staged=memory == "pinned")
        normalisation = struct.pack(
            "<4i6f",
            width,
            height,
            preprocessing.pad_level,
            CHANNEL_ORDERS.index(preprocessing.channel_order),
            *np.resize(preprocessing.gain, 3),
            *np.resize(preprocessing.bias, 3),
        )
        arguments = parameters.frames, target.argument(), normalisation
        self._kernel = program.kernel("preprocess", (32, 8), arguments)

    def stage(self, frames: Sequence[Frame | Region]) -> None:
        self._used = 0
        self._needed = 0
        self.pinned.begin(len(frames))
        for index, given in enumerate(frames):
            if isinstance(given, Region) and self._cut_in_place(index, given):
                continue
            frame = _picture(given)
            at = self._preprocessing.geometry(frame)
            source = source_for(frame, at.height)
            if source.device_address:
                rows = self.pinned.add(index, source, at.height, is_staged=source is not frame)
            else:
                frame = self._fitted(frame, at, later_frames=len(frames) - 1 - index)
                rows = self._copy(frame.planes_read(at.height))
            self._parameters.set_frame(index, at, frame.encoding, rows)

    @property
    def has_copied(self) -> bool:
        """Whether the CPU had to copy any frame of this batch."""
        return self._used > 0

    def _fitted(self, frame: Frame, at: Geometry, *, later_frames: int) -> Frame:
        """The frame, shrunk if the staging has no room for it."""
        size = bytes_of(frame.planes_read(at.height))
        reserved = later_frames * self._cell
        self._needed += size
        self._wanted = max(self._wanted, self._needed + reserved)
        if self._used + size + reserved <= self._staging.size:
            return frame
        # Allocating would stall the whole GPU, so that waits until it is idle.
        share = min(1.0, self._cell / (4 * at.width * at.height))  # a crop is larger than its cell
        width = max(int(at.width * share**0.5), 1)
        height = max(int(at.height * share**0.5), 1)
        return frame.resized(width, height)

    def _copy(self, planes: Sequence[np.ndarray]) -> Rows:
        """Copies a frame's rows into the staging, and says where the kernel will find them."""
        start = self._used
        self._used += bytes_of(planes)
        copy_planes(lay_out(planes, self._staging.array[start:]), planes)
        groups, taken, columns, pixel_bytes = planes[0].shape
        return Rows(self._staging.address + start, columns, groups * taken, columns * pixel_bytes)

    def _cut_in_place(self, index: int, region: Region) -> bool:
        """Leaves the cutting and the turning to the kernel, if that can reach the whole frame."""
        if region.is_whole:
            return False
        source = region.frame
        if source.staged and source.staged.is_on_device:
            source = source.staged
        if not source.device_address:
            return False
        rows = Rows(source.device_address, source.width, source.height, source.step)
        at = self._preprocessing.geometry(region.upright_size)
        self._parameters.set_frame(index, at, region.frame.encoding, rows, region)
        return True

    def upload(self, stream: Stream) -> bool:
        copied_staging = self._staging.upload(stream, self._used)
        copied_pinned = self.pinned.upload(stream)
        return copied_staging or copied_pinned

    def enqueue(self, stream: Stream, frames: int) -> None:
        self._kernel.launch(stream, self._preprocessing.size, frames)

    @property
    def outgrown(self) -> bool:
        return self._lacks_room or self.pinned.outgrown

    @property
    def _lacks_room(self) -> bool:
        return self._can_grow and self._wanted > self._staging.size

    def grow(self) -> None:
        self.pinned.grow()
        if not self._lacks_room:
            return
        try:
            larger = Staging(self._gpu, self._memory, self._wanted)
        except InferenceError as error:
            log.warning("large frames are shrunk on the CPU, for want of memory: %s", error)
            self._can_grow = False
        else:
            self._staging.free()
            self._staging = larger


class HostPreprocessor:
    """Writes the finished input on the CPU, and copies that."""

    host_stage = "preprocess"
    outgrown = False

    def __init__(
        self, gpu: Gpu, target: TensorView, preprocessing: Preprocessing, memory: str
    ) -> None:
        self._target = target
        self._preprocessing = preprocessing
        self._staging = Staging(gpu, memory, target.size())
        self._scratch = np.empty(preprocessing.shape, np.float32)
        self._used = 0

    def stage(self, frames: Sequence[Frame | Region]) -> None:
        self._used = self._target.size(len(frames))
        for index, frame in enumerate(frames):
            values = self._preprocessing.apply(_picture(frame), self._scratch)
            self._target.write(self._staging.array, index, values)

    def upload(self, stream: Stream) -> bool:
        return self._staging.upload(stream, self._used)

    def enqueue(self, stream: Stream, frames: int) -> None:
        stream.copy(self._target.address, self._staging.address, self._target.size(frames))

    def grow(self) -> None:
        """The network's input has one size, so there is nothing to grow."""


def _picture(given: Frame | Region) -> Frame:
    return given.picture() if isinstance(given, Region) else given
