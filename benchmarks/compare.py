"""Runs the engine alone, the usual Python node and this node side by side, on the same frames.

scripts/run python -m benchmarks.compare yolo11n.engine PHOTOS
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.contenders import Rig
from benchmarks.scenarios import SCENARIOS, Plan
from benchmarks.summary import Results, figures_table, gather, targets_table
from trt_infer_ros.health.machine import read_machine
from trt_infer_ros.ros.dds import confine_to_this_machine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("model", type=Path, help="a YOLOv8/11 plan with batches up to 8; or ONNX, for the CPU")
    add("photos", type=Path, help="a folder of photos")
    add("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS), metavar="SCENARIO")
    add("--frames", type=int, default=1000, help="for each figure (default: 1000)")
    add("--hz", type=float, default=30, help="each camera's rate (default: 30)")
    add("--repeats", type=int, default=3)
    add("--json", type=Path, default=Path("trt-infer-compare.json"), help="for every repeat")
    args = parser.parse_args()
    confine_to_this_machine()
    results: Results = {}
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(args.model, args.photos, Path(folder))
        plan = Plan(args.frames, args.hz, args.repeats)
        method = plan._asdict() | {"device": rig.device, "machine": read_machine().as_dict()}
        for scenario in args.only:
            results[scenario] = gather(SCENARIOS[scenario](rig, plan))
            table = figures_table(results[scenario])
            print(f"{scenario}: {SCENARIOS[scenario].__doc__}\n\n{table}\n", flush=True)
            args.json.write_text(json.dumps(method | {"scenarios": results}, indent=1))
    print(targets_table(results, rig.device))


if __name__ == "__main__":
    main()
