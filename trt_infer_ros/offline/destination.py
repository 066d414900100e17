"""Whether an output may be written, making way for it, and keeping room to close it."""

import os
import shutil
from pathlib import Path

from trt_infer_ros.bags.metadata import FILE_NAME
from trt_infer_ros.errors import SetupError

SPARE_BYTES, LARGEST_WRITE = 1 << 20, 32 << 20
INDEX_SHARE = 0.005  # of what is written: the index with which a bag or a video ends


def check_way(source: Path, output: Path, *, overwrite: bool) -> None:
    """Only a file or a bag is ever replaced, only when that is asked for, and never the source."""
    real, source = output.resolve(), source.resolve()
    if real in (source, *source.parents) or (
        real.parent == source and (source / FILE_NAME).exists()
    ):
        raise SetupError(f"{output} would spoil its own source.\nChoose another --output.")
    held = list(output.iterdir()) if output.is_dir() else []
    if (held or (os.path.lexists(output) and not output.is_dir())) and not overwrite:
        raise SetupError(f"{output} already exists.\nChoose another --output, or add --overwrite.")
    if any(each.name not in (f"{real.name}_0.mcap", FILE_NAME) for each in held):
        raise SetupError(
            f"{output} holds more than an earlier output.\n"
            "Remove it yourself, or choose another --output."
        )


def clear_way(output: Path) -> None:
    if output.is_dir():
        shutil.rmtree(output.resolve())
    else:
        output.unlink(missing_ok=True)
    output.parent.mkdir(parents=True, exist_ok=True)


class DiskWatch:
    """Stops a run while its disk still has the room that closing the output needs."""

    def __init__(self, output: Path) -> None:
        self._output, self._free, self._most_free = output, 0, 0

    def check(self) -> None:
        """Call it before each write."""
        free = shutil.disk_usage(self._output.parent).free
        last_write = min(max(self._free - free, 0), LARGEST_WRITE)
        self._free, self._most_free = free, max(self._most_free, free)
        if free < SPARE_BYTES + 2 * last_write + INDEX_SHARE * (self._most_free - free):
            raise SetupError(f"the disk of {self._output} is full.\nMake room on it.")
