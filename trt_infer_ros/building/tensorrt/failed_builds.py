"""Notes in the cache of the builds that have failed, so that the next start is spared them."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trt_infer_ros.errors import DeviceError
from trt_infer_ros.storage import write_atomically

log = logging.getLogger(__name__)

# These come from the state of the machine, and the same build may work the next time.
_TRANSIENT_CAUSE = re.compile(
    r"ended by SIG(KILL|TERM|INT|HUP)|out.?of.?memory|insufficient memory|no usable GPU",
    re.IGNORECASE,
)


def earlier_failure(entry: Path) -> str:
    """The error of the last build of this cache entry; empty if there is no note of one."""
    try:
        return _note_of(entry).read_text("utf-8", errors="replace").strip()
    except OSError:
        return ""


@contextmanager
def noting_failure(entry: Path) -> Iterator[None]:
    """Goes around a build, under its entry's lock."""
    try:
        yield
    except DeviceError as error:
        cause = str(error).splitlines()[0]
        if not _TRANSIENT_CAUSE.search(cause):
            try:
                write_atomically(_note_of(entry), str(error).encode())
            except OSError as unwritten:
                log.debug("the next start will try this build again: %s", unwritten)
        raise


def _note_of(entry: Path) -> Path:
    return entry.with_suffix(".failed")
