"""Things that happen in the middle of `trt-infer process`."""

from contextlib import contextmanager

import pytest

from trt_infer_ros.errors import InferenceError
from trt_infer_ros.tools.process.writer import ResultWriter

OUTPUTS = ["out", "out.mp4", "out.jsonl", "out.json"]


@contextmanager
def at_frame(number, act):
    """Calls `act` once that frame is written."""
    write = ResultWriter._write

    def write_and_act(writer, entry, jobs):
        write(writer, entry, jobs)
        if entry.number == number:
            act()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ResultWriter, "_write", write_and_act)
        yield


def fail():
    raise InferenceError("the device has failed.")


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
