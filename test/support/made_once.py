"""Files that all the processes of a test run share."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

from filelock import FileLock

_VARIABLE = "TRT_INFER_TEST_FILES"
if _VARIABLE not in os.environ:  # the first process makes it, and its workers inherit it
    os.environ[_VARIABLE] = tempfile.mkdtemp(prefix="trt_infer_tests_")
    atexit.register(shutil.rmtree, os.environ[_VARIABLE], ignore_errors=True)


def made_once(name, fill):
    """The folder of that name, which the first caller's `fill` has filled."""
    folder = Path(os.environ[_VARIABLE], name)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            fill(unfinished := Path(tempfile.mkdtemp(dir=folder.parent)))
            unfinished.rename(folder)
    return folder
