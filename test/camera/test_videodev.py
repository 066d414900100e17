"""Our structures and numbers, against the kernel's own header."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest

from trt_infer_ros.ros.camera import videodev as v


def members(kind, prefix=""):
    """Each member's name in C, its offset and its size."""
    for name, inner in kind._fields_:
        field = getattr(kind, name)
        if name != "_":
            # Of the capture parameters, only the first members are declared.
            yield prefix + name, field.offset, None if name == "capture" else field.size
            if hasattr(inner, "_fields_"):
                for path, offset, size in members(inner, f"{prefix}{name}."):
                    yield path, field.offset + offset, size


def test_every_layout_request_and_format_is_that_of_videodev2_h():
    if not (shutil.which("cc") and Path("/usr/include/linux/videodev2.h").exists()):
        pytest.skip("this needs a C compiler and the kernel's headers")
    facts = {f"V4L2_PIX_FMT_{name}": v.fourcc(each[0]) for name, each in v.PIXEL_FORMATS.items()}
    for name, value in vars(v).items():
        if name.startswith("_"):
            continue
        if isinstance(value, int):
            facts[name if name.startswith("VIDIOC") else f"V4L2_{name}"] = value
        elif hasattr(value, "_fields_"):
            struct = f"struct {value.__name__}"
            facts[f"sizeof({struct})"] = ctypes.sizeof(value)
            for path, offset, size in members(value):
                facts[f"offsetof({struct}, {path})"] = offset
                if size:
                    facts[f"sizeof((({struct} *)0)->{path})"] = size
    assert len(facts) > 150
    lines = [f"#include <{name}.h>" for name in ("stddef", "sys/time", "linux/videodev2")]
    lines += [f'_Static_assert({text} == {value}u, "{text}");' for text, value in facts.items()]
    command = "cc", "-fsyntax-only", "-xc", "-"
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
