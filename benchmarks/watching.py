"""The scenario for what `top` and the flight recorder add to a shared frame's time."""

import os
import pty
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from benchmarks import names
from benchmarks.contenders import STOP_S, Rig
from benchmarks.shared_cameras import open_shared_cameras
from trt_infer_ros.errors import InferenceError

TOP_START_S = 4  # for it to find the node


@contextmanager
def _top_in_a_terminal() -> Iterator[None]:
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "trt_infer_ros", "top"]
    environment = os.environ | {"TERM": "xterm"}
    top = subprocess.Popen(command, stdin=terminal, stdout=terminal, env=environment)
    os.close(terminal)
    shown = bytearray()

    def read_screen() -> None:
        with suppress(OSError):
            while text := os.read(screen, 65536):
                shown.extend(text)

    threading.Thread(target=read_screen, daemon=True).start()
    try:
        time.sleep(TOP_START_S)
        yield
    finally:
        top.terminate()  # a background job ignores SIGINT
        top.wait(STOP_S)
    if b"camera_0" not in shown:
        raise InferenceError("top has not shown the camera")


def measure_watching(
    rig: Rig, frames: int, hz: float, repeats: int
) -> Iterator[tuple[str, dict[str, float]]]:
    seconds = frames / hz
    for _ in range(repeats):
        with open_shared_cameras(rig, 1) as cameras:
            yield names.UNWATCHED, cameras.trial(hz, seconds).figures
            with _top_in_a_terminal():
                figures = cameras.trial(hz, seconds).figures
            yield names.WITH_TOP, figures
        with open_shared_cameras(rig, 1, f"--record-dir={rig.folder / 'incidents'}") as cameras:
            yield names.WITH_RECORDER, cameras.trial(hz, seconds).figures
