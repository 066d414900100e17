"""Finding MCAP records (https://mcap.dev/spec), with every length checked before use.

The mcap package parses the records that describe a file. Its readers are not used: they copy each
frame twice, hold the whole index in memory, trust damaged lengths, and lose a chunk that is cut.
"""

import io
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.writer import MCAP0_MAGIC

from trt_infer_ros.bags.compression import MAX_BYTES, decompress
from trt_infer_ros.bags.contents import DamageError

_PREFIX = struct.Struct("<BQ")  # opcode, length
_MESSAGE = struct.Struct("<H4xQ8x")  # channel, log time
_CHUNK = struct.Struct("<Q8xQII")  # start time, plain size, CRC, length of the codec's name
_FOOTER = struct.Struct("<BQQ8xI8s")  # opcode, length, start of the summary, CRC, magic
_LENGTH = struct.Struct("<Q")
_PAGE = 4096


class ByteRange(NamedTuple):
    """A part of a file or of a decompressed chunk. Only `read` copies."""

    source: Callable[[int, int], bytes]  # of (size, offset), as os.pread takes them
    start: int
    size: int

    @classmethod
    def of_file(cls, descriptor: int) -> "ByteRange":
        """A whole file. Headers that lie together share one system call, as each frees the GIL."""

        @lru_cache(maxsize=8)
        def two_pages(first: int) -> bytes:
            return os.pread(descriptor, 2 * _PAGE, first * _PAGE)

        def read(size: int, offset: int) -> bytes:
            if size > _PAGE:
                return os.pread(descriptor, size, offset)
            page, start = divmod(offset, _PAGE)
            return two_pages(page)[start : start + size]

        return cls(read, 0, os.fstat(descriptor).st_size)

    @classmethod
    def of_bytes(cls, data: bytes) -> "ByteRange":
        """All of `data`."""
        return cls(lambda size, start: data[start : start + size], 0, len(data))

    def after(self, skipped: int, size: int = 1 << 64) -> "ByteRange":
        """Up to `size` bytes, from `skipped` bytes into this range."""
        skipped = min(skipped, self.size)
        return ByteRange(self.source, self.start + skipped, min(size, self.size - skipped))

    def read(self) -> bytes:
        if self.size > MAX_BYTES:
            raise DamageError(f"a record claims to hold {self.size} bytes")
        data = self.source(self.size, self.start)
        if len(data) < self.size:
            raise DamageError("the file has shrunk")
        return data

    def unpack(self, layout: struct.Struct) -> tuple[Any, ...]:
        """The fields at the start of this range."""
        data = b""
        if self.size >= layout.size:
            data = self.source(layout.size, self.start)
        if len(data) < layout.size:
            raise DamageError("a record is cut short")
        return layout.unpack(data)


class Record(NamedTuple):
    """One MCAP record, whose body has not been read yet."""

    opcode: int
    offset: int
    body: ByteRange
    is_complete: bool

    def parse(self, kind: Any) -> Any:
        """The record as `kind`, which is a class of `mcap.records`."""
        try:
            return kind.read(ReadDataStream(io.BytesIO(self.body.read())))
        except (McapError, struct.error, ValueError) as error:
            raise DamageError("a record is garbled") from error

    def message(self) -> tuple[int, int, ByteRange]:
        """A message's channel, log time and data."""
        channel, time_ns = self.body.unpack(_MESSAGE)
        return channel, time_ns, self.body.after(_MESSAGE.size)

    def start_ns(self) -> int:
        """The time of a message, or of a chunk's first message."""
        if self.opcode == Opcode.CHUNK:
            return self.body.unpack(_CHUNK)[0]
        return self.message()[1]

    def contents(self) -> Iterator["Record"]:
        """The records in a chunk, or any other record itself."""
        if self.opcode != Opcode.CHUNK:
            return iter([self])
        _, size, crc, name_size = self.body.unpack(_CHUNK)
        codec_name = self.body.after(_CHUNK.size, min(name_size, 20)).read()
        codec = codec_name.decode(errors="replace")
        rest = self.body.after(_CHUNK.size + name_size)
        (stored_size,) = rest.unpack(_LENGTH)
        stored = rest.after(_LENGTH.size, stored_size)
        has_checksum = crc and self.is_complete
        if not codec and not has_checksum:
            return read_records(stored)  # in place, so that a frame is copied only once
        data = stored.read()
        if codec:
            data = decompress(data, codec, size)
        if has_checksum and zlib.crc32(data) != crc:
            raise DamageError("a chunk fails its checksum")
        return read_records(ByteRange.of_bytes(data))


def read_records(data: ByteRange) -> Iterator[Record]:
    """Raises DamageError at the first that does not fit, after yielding it if it is a chunk."""
    while data.size:
        opcode, length = data.unpack(_PREFIX)
        if opcode == 0:  # what a file system shows of blocks that it never wrote
            raise DamageError("a record is blank")
        body = data.after(_PREFIX.size, length)
        if body.size == length or opcode == Opcode.CHUNK:
            yield Record(opcode, data.start, body, body.size == length)
        if body.size < length:
            raise DamageError("a record is cut short")
        data = data.after(_PREFIX.size + length)


def read_summary(file: ByteRange) -> Iterator[Record]:
    """The records of the index at the end of a file that was closed properly."""
    end = max(0, file.size - _FOOTER.size)
    opcode, _, start, crc, magic = file.after(end).unpack(_FOOTER)
    if opcode != Opcode.FOOTER or magic != MCAP0_MAGIC or not 0 < start < end:
        raise DamageError("there is no summary")
    if crc:
        covered = file.after(start, file.size - start - len(magic) - 4)  # all before the CRC itself
        found = 0
        for skipped in range(0, covered.size, 1 << 16):
            found = zlib.crc32(covered.after(skipped, 1 << 16).read(), found)
        if found != crc:
            raise DamageError("the summary fails its checksum")
    return read_records(file.after(start, end - start))
