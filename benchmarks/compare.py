"""Runs the engine alone, the usual Python node and this node side by side, on the same frames.

scripts/run python -m benchmarks.compare yolo11n.plan PHOTOS
"""

import argparse
import faulthandler
import json
import multiprocessing
import os
import shlex
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.contenders import MOST_PHOTOS, SHOW_STACKS, STOP_S, VGA, Rig
from benchmarks.scenarios import DEFAULT, SCENARIOS, Plan
from benchmarks.summary import Results, disagreeing, gather, scenario_tables, targets_table
from benchmarks.tasks import SELECTIONS
from trt_infer_ros.errors import InferenceError, TrtInferError
from trt_infer_ros.ros.confinement import confine_to_this_machine
from trt_infer_ros.storage import file_sha256
from trt_infer_ros.telemetry.machine.snapshot import read_machine


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add, extras = parser.add_argument, [name for name in SCENARIOS if name not in DEFAULT]
    some: dict = {"nargs": "+", "choices": list(SCENARIOS), "metavar": "NAME"}
    add("model", type=Path, help="a YOLOv8/11 plan with batches up to 8; or ONNX, for the CPU")
    add("photos", type=Path, help=f"a folder of photos, of which the first {MOST_PHOTOS} are used")
    add("--only", **some, default=DEFAULT, help=f"default: {' '.join(DEFAULT)}")
    add("--also", **some, default=[], help=f"more scenarios: {' '.join(extras)}")
    pair: dict = {"nargs": 2, "action": "append", "default": [], "metavar": ("TASK", "MODEL")}
    add("--task-model", **pair, help=f"for the scenario tasks: {', '.join(SELECTIONS)}")
    add("--baseline", type=Path, help="another checkout, for tasks and the scenarios baseline*")
    add("--frames", type=int, default=100, help="from a camera, in each repeat (default: 100)")
    add("--hz", type=float, default=30, help="each camera's rate (default: 30)")
    add("--repeats", type=int, default=3)
    add("--node-flags", type=shlex.split, default=[], help="as --node-flags='--wait=spin'")
    add("--timeout", type=float, default=90, help="extra seconds allowed for a figure (90)")
    add("--json", type=Path, default=Path("trt-infer-compare.json"), help="for every repeat")
    args = parser.parse_args()
    if not args.model.is_file():
        parser.error(f"there is no model file {args.model}")
    args.task_model = {task: Path(model) for task, model in args.task_model}
    for task, model in args.task_model.items():
        if task not in SELECTIONS or not model.is_file():
            parser.error(f"--task-model takes one of {', '.join(SELECTIONS)}, then a model file")
    if args.frames < 8 or args.repeats < 1 or not args.hz > 0 or not args.timeout > 0:
        parser.error("give at least 8 frames, 1 repeat, and a rate and a timeout above 0")
    if args.json.exists():
        parser.error(f"{args.json} holds an earlier run: remove it, or name another with --json")
    return args


def _serve(name: str, rig: Rig, plan: Plan, pipe: Connection) -> None:
    os.setpgid(0, 0)  # so that all that it starts can be stopped with it
    faulthandler.register(SHOW_STACKS)
    try:
        for figures in SCENARIOS[name](rig, plan):
            pipe.send(figures)
        pipe.send(None)
    except KeyboardInterrupt:
        pass
    except Exception as error:
        pipe.send(str(error) if isinstance(error, TrtInferError) else traceback.format_exc())


def measure(
    name: str, rig: Rig, plan: Plan, timeout_s: float
) -> Iterator[tuple[str, dict[str, float]]]:
    """Runs a scenario in a process of its own, whose crash or hang costs no other."""
    context = multiprocessing.get_context("spawn")
    pipe, far_end = context.Pipe()
    process = context.Process(target=_serve, args=(name, rig, plan, far_end))
    process.start()
    far_end.close()
    assert process.pid
    reply = ""
    try:
        while pipe.poll(timeout_s):
            if (reply := pipe.recv()) is None:
                return
            if isinstance(reply, str):
                raise InferenceError(reply)
            yield reply
        os.killpg(process.pid, SHOW_STACKS)
        raise InferenceError(f"no figure came in {timeout_s:.0f} s")
    except EOFError:
        raise InferenceError("its process has died") from None
    finally:
        with suppress(ProcessLookupError):
            if reply is not None:
                os.killpg(process.pid, signal.SIGINT)
            process.join(STOP_S)
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()


def main() -> int:
    args, began = _arguments(), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    confine_to_this_machine()
    plan, results = Plan(args.frames, args.hz, args.repeats), Results()
    seconds: dict[str, float] = {}
    errors: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(
            args.model, args.photos, Path(folder), args.node_flags, args.task_model, args.baseline
        )
        run = plan._asdict() | {"device": rig.device, "machine": read_machine().as_dict()}
        run |= {"model": file_sha256(args.model), "photos": len(rig.pictures(VGA))}
        run |= {"node_flags": rig.flags, "seconds": seconds, "errors": errors, "scenarios": results}
        for name in dict.fromkeys([*args.only, *args.also]):
            print(f"{name}: {SCENARIOS[name].__doc__}\n", flush=True)
            start, measured = time.monotonic(), []
            try:
                for figures in measure(name, rig, plan, args.timeout + plan.frames / plan.hz):
                    measured.append(figures)
                    results[name] = gather(measured)
                    args.json.write_text(json.dumps(run, indent=1))
            except InferenceError as error:
                errors[name] = str(error)
            if wrong := disagreeing(results.get(name, {})):
                errors.setdefault(name, f"other boxes were found by {', '.join(wrong)}")
            seconds[name] = round(time.monotonic() - start, 1)
            args.json.write_text(json.dumps(run, indent=1))
            print(f"{scenario_tables(results[name])}\n" if name in results else "")
            outcome = f"FAILED: {errors[name]}" if name in errors else "finished"
            print(f"{name} took {seconds[name]:.0f} s, and {outcome}\n", flush=True)
    print(targets_table(results, rig.device))
    print(f"\n{time.monotonic() - began:.0f} s in all. Failed: {', '.join(errors) or 'none'}.")
    return bool(errors)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (TrtInferError, KeyboardInterrupt) as error:
        sys.exit(str(error) or "interrupted")
