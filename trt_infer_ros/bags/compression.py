"""Decompression that does not trust the size that is claimed, because it may be damaged."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from trt_infer_ros.bags.contents import DamageError
from trt_infer_ros.errors import require

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
MAX_BYTES = 512 << 20  # of a message or a chunk: twice the largest frame that the node accepts
_PIECE_BYTES = 32 << 20  # a 4K frame comes out in one piece, and so is not copied again
_LZ4_MAX_RATIO = 255  # the format cannot compress better


def decompress(data: bytes, codec: str, size: int) -> bytes:
    """Up to `size` bytes; fewer if `data` is cut short."""
    if size > MAX_BYTES:
        raise DamageError(f"it claims to hold {size} bytes")
    if codec == "lz4":
        return _decompress_lz4(data, size)
    if codec == "zstd":
        return _decompress_zstd(data, size)
    raise DamageError(f"its compression, {codec[:20]!r}, is neither zstd nor lz4")


def _decompress_lz4(data: bytes, size: int) -> bytes:
    lz4 = require("lz4.frame", package="lz4", purpose="reading an lz4 bag")
    limit = min(size, _LZ4_MAX_RATIO * len(data))
    try:
        return lz4.decompress_chunk(lz4.create_decompression_context(), data, limit)[0]
    except RuntimeError as error:
        raise DamageError(str(error)) from error


def _decompress_zstd(data: bytes, size: int) -> bytes:
    pieces = []
    with _zstandard() as zstandard:
        stream = zstandard.ZstdDecompressor().stream_reader(data)
        # With no data, as in a chunk that is cut just after its header, read1 would never return.
        while data and size:
            piece = stream.read1(min(size, _PIECE_BYTES))
            if not piece:
                break
            pieces.append(piece)
            size -= len(piece)
    return b"".join(pieces)


def decompress_message(data: bytes) -> bytes:
    """Undoes `--compression-mode message`. CDR never starts with zstd's magic number."""
    if not data.startswith(ZSTD_MAGIC):
        return data
    with _zstandard() as zstandard:
        size = zstandard.frame_content_size(data)
    if size < 0:  # the frame does not say
        return decompress(data, "zstd", MAX_BYTES)
    plain = decompress(data, "zstd", size)
    if len(plain) < size:
        raise DamageError("it is cut short")
    return plain


def decompress_file(source: Path) -> Iterator[bytes]:
    """Undoes `--compression-mode file`, piece by piece."""
    with _zstandard() as zstandard, source.open("rb") as file:
        yield from zstandard.ZstdDecompressor().read_to_iter(file)


@contextmanager
def _zstandard() -> Iterator[ModuleType]:
    """The optional package, whose errors become DamageError."""
    zstandard = require("zstandard", package="zstandard", purpose="reading a zstd bag")
    try:
        yield zstandard
    except zstandard.ZstdError as error:
        raise DamageError(str(error)) from error
