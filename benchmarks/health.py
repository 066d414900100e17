"""What watching a camera's health adds to the node's CPU time, with shared 1080p frames at 30 Hz.

scripts/run python -m benchmarks.health MODEL PHOTOS [SECONDS]

Two runs differ by more than that share, so it is timed within one node.
"""

import signal
import sys
import tempfile
import time
from pathlib import Path
from threading import Timer
from typing import Any
from unittest.mock import patch

from trt_infer_ros.ros.node.configured import ConfiguredNode
from trt_infer_ros.ros.node.health_topics import HealthTopics
from trt_infer_ros.ros.node.model_health import ModelHealth
from trt_infer_ros.tools.cli.main import node_main

HZ = 30
SETTLE_S = 1  # at each end, where the camera's start and stop change its health


def timed_node() -> int:
    """The node. On SIGUSR1 it prints the seconds so far: of health's two parts, and of all."""
    spent_s = {"looking": 0.0, "judging": 0.0}

    def time_calls(owner: type, name: str, part: str) -> None:
        method = getattr(owner, name)

        def call(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = method(*arguments)
            spent_s[part] += time.perf_counter() - start
            return result

        patch.object(owner, name, call).start()

    def report(*_: object) -> None:
        print(*spent_s.values(), time.process_time(), flush=True)

    signal.signal(signal.SIGUSR1, report)
    time_calls(ModelHealth, "note_result", "looking")
    time_calls(ConfiguredNode, "update_health", "judging")
    time_calls(ConfiguredNode, "next_deadline", "judging")
    time_calls(HealthTopics, "tend", "judging")
    return node_main()


def main(model: str, photos: str, seconds: str = "30") -> None:
    import numpy as np

    from benchmarks.contenders import HEALTH_TIMED, Rig
    from benchmarks.shared_cameras import open_shared_cameras
    from trt_infer_ros.ros.confinement import confine_to_this_machine

    confine_to_this_machine()
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(model), Path(photos), Path(folder))
        with open_shared_cameras(rig, 1, contender=HEALTH_TIMED) as cameras:
            for delay_s in (SETTLE_S, SETTLE_S + float(seconds)):
                Timer(delay_s, cameras.node.process.send_signal, [signal.SIGUSR1]).start()
            cameras.trial(HZ, float(seconds) + 2 * SETTLE_S)
            before, after = np.loadtxt(cameras.node.printed)
    looking, judging, whole = (after - before) * 1e3 / float(seconds)
    print(f"ms of CPU a second: looking {looking:.2f}, judging {judging:.2f}, all {whole:.1f}")
    rest = whole - looking - judging
    print(f"looking adds {looking / rest:.1%}, and judging {judging / rest:.1%}")


if __name__ == "__main__":
    if sys.argv[1] == "node":
        del sys.argv[1]
        sys.exit(timed_node())
    main(*sys.argv[1:])
