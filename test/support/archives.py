"""The samples' archives of models, each unpacked once for all the processes of a test run."""

import atexit
import os
import shutil
import tarfile
import tempfile
from pathlib import Path

from filelock import FileLock

_VARIABLE = "TRT_INFER_TEST_UNPACKED"
if _VARIABLE not in os.environ:  # the first process makes it, and its workers inherit it
    os.environ[_VARIABLE] = tempfile.mkdtemp(prefix="trt_infer_samples_")
    atexit.register(shutil.rmtree, os.environ[_VARIABLE], ignore_errors=True)


def unpacked_onnx(samples, name):
    """The path of a model that tests share, and so must not change."""
    archives = samples.glob("models/*.tar.xz")
    fitting = [each for each in archives if name.startswith(each.name.removesuffix(".tar.xz"))]
    archive = max(fitting, key=lambda each: len(each.name))
    path = Path(os.environ[_VARIABLE], f"{name}.onnx")
    with FileLock(path.with_name(f"{archive.name}.lock")):
        if not path.exists():
            with tarfile.open(archive, "r|xz") as members:
                for member in filter(tarfile.TarInfo.isfile, members):
                    path.with_name(member.name).write_bytes(members.extractfile(member).read())
    return path
