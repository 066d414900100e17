"""Times a model on each device, precision and batch size. 'bench transfer' times copies instead."""

import argparse
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from trt_infer_ros.backends import available_devices, resolve_devices
from trt_infer_ros.backends.cuda.gpu import Gpu, gpu_names
from trt_infer_ros.errors import DeviceError, SettingsError
from trt_infer_ros.inputs import protect_inputs
from trt_infer_ros.models.builtin import ships_scales
from trt_infer_ros.settings import OPTIONS, Device, Settings, parsers
from trt_infer_ros.telemetry.advice import Figures, advise
from trt_infer_ros.telemetry.findings import Finding
from trt_infer_ros.telemetry.machine.snapshot import Machine, read_machine
from trt_infer_ros.tools.bench.plots import check_can_plot, plot_sweep, plot_transfers
from trt_infer_ros.tools.bench.sweep import Measurement, Sweep, sweep, together
from trt_infer_ros.tools.bench.transfer import MEMORIES, Transfer, time_transfers, transfer_verdicts
from trt_infer_ros.tools.bench.verdict import advice, verdicts
from trt_infer_ros.tools.cli.flags import add_json, add_settings, between
from trt_infer_ros.tools.cli.one_model import (
    add_params_for_one_model,
    named_inputs,
    one_model_settings,
)
from trt_infer_ros.tools.cli.show import print_json, print_table, say

LAYERS_SHOWN = 15
USUAL_BATCHES = (1, 2, 4, 8)
WITHOUT_A_GPU = "Without a GPU there is no copy to time; 'trt-infer bench MODEL' times the model."
_COLUMNS = {
    "batches/s": "batches_per_s",
    "images/s": "images_per_s",
    "ms/batch": "ms_per_batch",
    "ms/image": "ms_per_image",
    "enqueue ms": "enqueue_ms",
    "device ms": "device_ms",
    "watts": "watts",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("what", nargs="?", metavar="transfer | MODEL", help="MODEL is the same as --model")
    add(
        "--precision",
        dest="precisions",
        metavar="LIST",
        help="default: fp16, and int8 if calibrated; or that of --params-file",
    )
    add(
        "--batch",
        "--max-batch",
        metavar="LIST",
        help="default: 1,2,4,8; or up to that of --params-file",
    )
    seconds = between(1e-6, 86_400)
    add("--seconds", type=seconds, default=2.0, metavar="S", help="for each row (default: 2)")
    add("--layers", action="store_true", help="also time each layer")
    add("--together", action="store_true", help="also run the devices at once")
    add("--plot", type=Path, metavar="FILE", help="default: trt-infer-bench.png, unless --json")
    add_json(parser)
    add_params_for_one_model(parser)
    add_settings(parser, "model", "results", "device", without=("precision", "max_batch"))


def run(args: argparse.Namespace) -> int:
    if args.plot:
        check_can_plot(args.plot)
    elif not args.json and find_spec("matplotlib"):
        args.plot = Path("trt-infer-bench.png")
    if args.what == "transfer":
        return _time_transfers(args)
    args.model = args.what or args.model
    if args.plot:
        protect_inputs(named_inputs(args), [args.plot], "--plot")
    return _time_model(args)


def _time_model(args: argparse.Namespace) -> int:
    settings = one_model_settings(args)
    precisions = _list("precision", args.precisions) or _default_precisions(settings, args)
    batches = _batches(settings, args)
    names_devices = bool(args.device) or settings.device != (Device("auto"),)
    devices = resolve_devices(settings) if names_devices else available_devices()
    if args.together and len(devices) < 2:
        raise SettingsError("--together needs several devices.\nGive --device gpu,dla:0, say.")
    alone = list(devices)
    if not names_devices:  # the DLA's cores are alike, so one stands for both
        alone = [device for device in devices if not _is_second_dla_core(device)]

    result = sweep(settings, alone, precisions, batches, seconds=args.seconds, layers=args.layers)
    at_once = []
    if args.together:
        shared = settings.updated({"precision": precisions[-1]})
        at_once = together(shared, devices, batches, args.seconds)
    machine = read_machine()
    words = verdicts(result.rows, at_once)
    findings = advice(result.rows, result.engines, machine)
    if args.json:
        said = {"verdicts": words, "advice": findings, "machine": machine}
        print_json({"model": settings.model, **vars(result), "together": at_once, **said})
    else:
        _print_sweep(result, at_once)
        _print_advice(words, findings)
    if args.plot:
        hardware = result.engines[0].get("hardware") or machine.cpu
        plot_sweep(result.rows, f"{Path(settings.model).stem} on {hardware}", args.plot)
    return 0


def _batches(settings: Settings, args: argparse.Namespace) -> list[int]:
    if args.batch is not None:
        return sorted(_list("max_batch", args.batch)) or [1]
    if not args.params_file:
        return list(USUAL_BATCHES)
    largest = settings.max_batch or 1  # so that the node's own engine is timed
    return [size for size in USUAL_BATCHES if size < largest] + [largest]


def _default_precisions(settings: Settings, args: argparse.Namespace) -> list[str]:
    if args.params_file:
        return [settings.precision]
    has_scales = settings.calibration or ships_scales(settings.model)
    if has_scales:
        return ["fp16", "int8"]
    return ["auto"]


def _is_second_dla_core(device: Device) -> bool:
    return device.kind == "dla" and bool(device.index)


def _time_transfers(args: argparse.Namespace) -> int:
    if args.params_file:
        raise SettingsError("'bench transfer' runs no model.\nLeave out --params-file.")
    device, *others = one_model_settings(args).device
    if others or device.kind not in ("auto", "gpu"):
        raise SettingsError(
            f"'bench transfer' times copies to one GPU.\nUse --device gpu:N. {WITHOUT_A_GPU}"
        )
    try:
        gpu_names()
    except DeviceError as error:  # its own advice is the CPU
        raise DeviceError(
            f"{str(error).splitlines()[0]}\n"
            f"Check the driver (in a container: --runtime nvidia). {WITHOUT_A_GPU}"
        ) from error
    with Gpu(device.index) as gpu:
        transfers = time_transfers(gpu)
    machine = read_machine()
    link_gbps = _link_gbps(gpu, machine)
    best = max(each.gbps for each in transfers if each.memory == "pinned")
    words = transfer_verdicts(transfers, link_gbps)
    findings = advise(Figures(copy_gbps=best, link_gbps=link_gbps))
    if args.json:
        said = {"verdicts": words, "advice": findings, "machine": machine}
        print_json({"gpu": gpu.name, "link_gbps": link_gbps, "rows": transfers, **said})
    else:
        _print_transfers(transfers)
        _print_advice(words, findings)
    if args.plot:
        plot_transfers(transfers, link_gbps, f"Host to {gpu.name}", args.plot)
    return 0


def _link_gbps(gpu: Gpu, machine: Machine) -> float | None:
    """The most that the GPU's PCIe link can carry. An integrated GPU has no link."""
    if gpu.integrated:
        return None
    for reading in machine.gpus:
        if reading.name == gpu.name and reading.max_link:
            return reading.max_link.gbps
    return None


def _print_transfers(transfers: list[Transfer]) -> None:
    columns = ["size"]
    for memory in MEMORIES:
        columns += [f"{memory} ms", "GB/s"]
    rows: dict[str, list[str]] = {}
    for each in transfers:
        row = rows.setdefault(each.what, [each.what])
        row += [f"{each.ms:.3f}", f"{each.gbps:.1f}"]
    print_table(columns, rows.values())


def _print_advice(verdicts: list[str], findings: list[Finding]) -> None:
    for verdict in verdicts:
        say(verdict)
    for finding in findings:
        say(f"\n{finding.message}\n{finding.fix}")


def _list(option: str, text: str | None) -> list:
    values = parsers.list_of(OPTIONS[option].read)(text or "")
    return [each for each in dict.fromkeys(values) if each is not None]  # None is a batch of auto


def _print_sweep(result: Sweep, at_once: list[Measurement]) -> None:
    rows = []
    for each in result.rows:
        rows.append(_row(each.device, each))
    for each in at_once:
        rows.append(_row(f"{each.device}, together", each))
    print_table(("device", "precision", "batch", *_COLUMNS), rows, text=2)
    for engine, times in result.layers.items():
        _print_layers(engine, times)
    for reason in result.skipped:
        say(f"Skipped {reason}")


def _row(label: str, measurement: Measurement) -> list[Any]:
    figures = measurement.as_dict()
    cells = [figures[key] or "" for key in _COLUMNS.values()]
    return [label, measurement.precision, measurement.batch, *cells]


def _print_layers(engine: str, times: dict[str, float]) -> None:
    total = sum(times.values())
    slowest = sorted(times, key=times.__getitem__, reverse=True)[:LAYERS_SHOWN]
    say(f"{engine}: the slowest of {len(times)} layers, which take {total:.2f} ms when profiled")
    rows = []
    for name in slowest:
        ms = times[name]
        rows.append((name[:70], f"{ms:.3f}", f"{ms / total:.0%}"))
    print_table(("layer", "ms", "share"), rows)
