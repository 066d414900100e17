"""Tells whether a JPEG's data is whole. nvJPEG does not: it leaves an earlier frame's pixels."""

import struct

import numpy as np

from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.memory import DeviceBuffer, PinnedBuffer
from trt_infer_ros.backends.cuda.parameters import pointer
from trt_infer_ros.backends.cuda.program import Program
from trt_infer_ros.backends.cuda.staging import Staging
from trt_infer_ros.backends.cuda.stream import Stream
from trt_infer_ros.images.jpeg_baseline import BaselineJpeg
from trt_infer_ros.images.jpeg_layout import END

# These mirror kernels/jpeg.cu.
PIECE_BYTES = 128
GUESSES = 18
END_OF_BLOCK = 64
READING_BYTES = 24
SCAN = struct.Struct("<2i24s")
BAD_CODE = 255 << 8 | 16
COUNTING_BLOCK = (512, 1)


def code_table(tables: tuple[bytes, ...]) -> np.ndarray:
    """For each table and each 16 bits: the coefficients they cover, above the bits they take."""
    codes = np.full((len(tables), 1 << 16), BAD_CODE, np.uint16)
    for number, table in enumerate(tables):
        counts, symbols = np.split(np.frombuffer(table, np.uint8).astype(np.int64), [16])
        lengths = np.repeat(np.arange(1, len(counts) + 1), counts)[: len(symbols)]
        zeros, size = np.divmod(symbols, 16)
        covered: np.ndarray | int = 1
        if number % 2:  # a table of AC coefficients
            is_run = (size > 0) | (zeros == 15)
            covered = np.where(is_run, zeros + 1, END_OF_BLOCK)
        entries = (covered << 8 | lengths + size).astype(np.uint16)
        valid = np.repeat(entries, 1 << 16 - lengths)[: 1 << 16]
        codes[number, : len(valid)] = valid
    return codes


def packed_scan(jpeg: BaselineJpeg) -> bytes:
    """The kernels look a few bytes past the end."""
    start = SCAN.pack(len(jpeg.data), len(jpeg.blocks), jpeg.blocks)
    return b"".join((start, jpeg.data, END, bytes(8)))


class UnitCounter:
    """Counts a JPEG's minimum coded units (MCUs) on its own stream. One thread at a time."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._program = Program(gpu)
        self.stream = Stream(gpu)
        self._codes = Staging(gpu, "pinned", 6 * 2 << 16)
        self._total = PinnedBuffer(gpu, 8)
        self._tables: tuple[bytes, ...] = ()
        self._allocate(1 << 20)

    def _allocate(self, size: int) -> None:
        self._scan = Staging(self._gpu, "pinned", size)
        readings = (size // PIECE_BYTES + 1) * (GUESSES + 1)
        self._readings = DeviceBuffer(self._gpu, readings * READING_BYTES)
        shared = [pointer(each.address) for each in (self._scan, self._codes, self._readings)]
        self._guess = self._program.kernel("guess_units", (GUESSES, 8), shared)
        total = pointer(self._total.address)
        self._count = self._program.kernel("count_units", COUNTING_BLOCK, [*shared, total])

    def start(self, jpeg: BaselineJpeg) -> None:
        """The stream must have finished the JPEG before."""
        if jpeg.tables != self._tables:
            codes = code_table(jpeg.tables).view(np.uint8).reshape(-1)
            self._codes.array[: len(codes)] = codes
            self._codes.upload(self.stream, len(codes))
            self._tables = jpeg.tables
        scan = packed_scan(jpeg)
        if len(scan) > self._scan.size:
            self._scan.free()
            self._readings.free()
            self._allocate(2 * len(scan))
        self._scan.array.data[: len(scan)] = scan
        self._scan.upload(self.stream, len(scan))
        self._guess.launch(self.stream, (GUESSES, len(scan) // PIECE_BYTES + 1), 1)
        self._count.launch(self.stream, COUNTING_BLOCK, 1)

    @property
    def units(self) -> int:
        """Once the stream has finished. No picture has as many as a JPEG with a bad code."""
        return int.from_bytes(self._total.array.data, "little")
