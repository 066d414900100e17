"""The list of objects in rendered scenes with noise: its doubles, ids and velocities, and its time.

PYTHONPATH=test scripts/run python -m benchmarks.objects [SEEDS] [HZ]
"""

import sys
import time

import numpy as np
from support.driving import CAMERAS, SCENES, Drive, Person, score

from trt_infer_ros.settings import Settings
from trt_infer_ros.steps.fusion.fuser import Fuser


def time_ten_objects() -> float:
    """The median milliseconds of CPU time for one camera's result."""
    people = tuple(Person((5, 0.7 * place)) for place in range(10))
    random = np.random.default_rng(0)
    boxes = Drive(people).boxes(0, 0, random)
    while len(boxes.objects) < len(people):  # the detector misses some
        boxes = Drive(people).boxes(0, 0, random)
    fuser = Fuser(Settings(image_topics=CAMERAS))
    spent = []
    for frame in range(200):
        header = boxes.header._replace(nanosec=frame * 10**6)
        start = time.thread_time()
        fuser.add(frame % 2, boxes._replace(header=header), frame * 10**6)
        fuser.objects()
        spent.append(time.thread_time() - start)
    return 1000 * float(np.median(spent))


def main(seeds: int = 10, hz: int = 15) -> None:
    print("| Scene | Doubles | Extra ids | Speed: median error | Worst | Velocity: worst |")
    print("|---|---|---|---|---|---|")
    for name, drive in SCENES.items():
        scores = [score(drive, seed, hz) for seed in range(seeds)]
        doubles = sum(each.doubles for each in scores)
        extra = sum(each.ids - len(drive.people) for each in scores)
        errors = np.concatenate([each.speed_errors for each in scores])
        worst = max(max(each.errors) for each in scores)
        velocity = f"{np.median(errors):.2f} | {errors.max():.2f} | {worst:.2f}"
        print(f"| {name.capitalize()} | {doubles} | {extra} | {velocity} |")
    print(f"\nTen objects take {time_ten_objects():.1f} ms for each result.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
