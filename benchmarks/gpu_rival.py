"""Has other processes use the GPU now and then, and counts the slow frames blamed on them.

scripts/run python -m benchmarks.gpu_rival yolo11n.plan [ROUNDS]
"""

import multiprocessing
import sys
from contextlib import closing
from multiprocessing.synchronize import Event
from pathlib import Path

from benchmarks import contenders
from benchmarks.causes import LEAST_RIGHT, Rig, judge
from benchmarks.floor import engine_alone
from trt_infer_ros.runtime.job import Job

RIVALS = 2  # on a large GPU, one delays a frame by too little to make it slow
START_S = 60
BUSY_FRAMES = 120
REST_FRAMES = 200  # so that the usual frame stays an undisturbed one
CAUSE = "another_process"


def _rival(plan: Path, is_ready: Event, is_busy: Event) -> None:
    with engine_alone(contenders.Rig(plan, Path(), Path()), batch=8) as run:
        is_ready.set()
        while is_busy.wait():
            run()


def main(plan: str, rounds: str = "3") -> None:
    context = multiprocessing.get_context("spawn")
    is_busy = context.Event()
    are_ready = [context.Event() for _ in range(RIVALS)]
    for is_ready in are_ready:
        context.Process(target=_rival, args=(Path(plan), is_ready, is_busy), daemon=True).start()
    if not all(each.wait(START_S) for each in are_ready):
        sys.exit("a rival did not start.\nGive a plan for this GPU, with batches up to 8.")
    quiet: list[Job] = []
    disturbed: list[Job] = []
    with closing(Rig({"model": plan, "device": "gpu"})) as rig:
        for _ in range(int(rounds)):
            quiet += rig.rest(REST_FRAMES)
            is_busy.set()
            disturbed += rig.rest(BUSY_FRAMES)
            is_busy.clear()
        blamed_when_idle = judge("idle rivals", quiet, "unknown", rig)[CAUSE]
        found = judge("busy rivals", disturbed, CAUSE, rig)
    has_passed = found[CAUSE] >= LEAST_RIGHT * max(found.total(), 1) and not blamed_when_idle
    sys.exit(0 if has_passed else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
