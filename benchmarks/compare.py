"""Runs the engine alone, the usual Python node and this node side by side, on the same frames.

scripts/run python -m benchmarks.compare yolo11n.engine PHOTOS
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.contenders import MOST_PHOTOS, Rig
from benchmarks.scenarios import SCENARIOS, Plan
from benchmarks.summary import Results, figures_table, gather, targets_table
from trt_infer_ros.errors import TrtInferError
from trt_infer_ros.health.machine import read_machine
from trt_infer_ros.ros.dds import confine_to_this_machine
from trt_infer_ros.storage import file_sha256


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add, names = parser.add_argument, list(SCENARIOS)
    add("model", type=Path, help="a YOLOv8/11 plan with batches up to 8; or ONNX, for the CPU")
    add("photos", type=Path, help=f"a folder of photos, of which the first {MOST_PHOTOS} are used")
    add("--only", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    add("--frames", type=int, default=1000, help="for each figure (default: 1000)")
    add("--hz", type=float, default=30, help="each camera's rate (default: 30)")
    add("--repeats", type=int, default=3)
    add("--json", type=Path, default=Path("trt-infer-compare.json"), help="for every repeat")
    args = parser.parse_args()
    if not args.model.is_file():
        parser.error(f"there is no model file {args.model}")
    if args.frames < 32 or args.repeats < 1 or not args.hz > 0:
        parser.error("give at least 32 frames, 1 repeat, and a rate above 0")
    if args.json.exists():
        parser.error(f"{args.json} holds an earlier run: remove it, or name another with --json")
    return args


def main() -> None:
    args = _arguments()
    confine_to_this_machine()
    plan, results = Plan(args.frames, args.hz, args.repeats), Results()
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(args.model, args.photos, Path(folder))
        method = plan._asdict() | {"device": rig.device, "machine": read_machine().as_dict()}
        method["model"] = file_sha256(args.model)
        for scenario in args.only:
            results[scenario] = gather(SCENARIOS[scenario](rig, plan))
            table = figures_table(results[scenario])
            print(f"{scenario}: {SCENARIOS[scenario].__doc__}\n\n{table}\n", flush=True)
            args.json.write_text(json.dumps(method | {"scenarios": results}, indent=1))
    print(targets_table(results, rig.device))


if __name__ == "__main__":
    try:
        main()
    except (TrtInferError, KeyboardInterrupt) as error:
        sys.exit(str(error) or "interrupted")
