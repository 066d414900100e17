"""Calibrates a model, and keeps layers in FP16 until a simulated DLA agrees with FP32."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TypeVar

import numpy as np
import onnx

from trt_infer_ros.building.precision.calibration import Calibration, input_values
from trt_infer_ros.building.precision.channels import choose_gains, correct_biases, equalise
from trt_infer_ros.building.precision.frames import CalibrationFrames, view_of
from trt_infer_ros.building.precision.int8_nodes import int8_nodes, with_scales
from trt_infer_ros.building.precision.judge import (
    FEWEST_IN_WHOLE_FRAMES,
    Judge,
    on_cpu,
    results_needed,
)
from trt_infer_ros.building.precision.layers import Layer, fp16_choices, group_layers, measure_work
from trt_infer_ros.building.precision.noise import NoiseMeter
from trt_infer_ros.building.precision.ranges import measure_channels, measure_scales
from trt_infer_ros.building.precision.scales import unify_for_dla
from trt_infer_ros.building.precision.simulation import round_every_tensor, simulate
from trt_infer_ros.errors import SetupError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.models.model import Model
from trt_infer_ros.text import counted, printable

log = logging.getLogger(__name__)

Item = TypeVar("Item")

FEW_FRAMES = 32  # of fewer, a second view is calibrated on too
# Each layer's harm is measured on this many pictures; on fewer, if that would take minutes more.
HARM_PICTURES = 4
HARM_MULTIPLY_ADDS = 8e12
# Fewer boxes cannot tell a loss of 3% from one of 7%, so the noise must then be low too.
# On photos that they have not seen, YOLO detectors with this much noise keep the floor.
ENOUGH_IN_WHOLE_FRAMES = 100
NOISE_FOR_EACH_LOSS = 1.5
PROGRESS_PERIOD_S = 10


def calibrate(
    proto: onnx.ModelProto, model: Model, frames: CalibrationFrames, floor: float
) -> Calibration:
    """`proto` is in the standard form, and `floor` is `min_agreement`."""
    total = frames.counts.calibration
    log.info("calibrating for INT8 on %d frames of %s, on the CPU", total, frames.path)
    held_out = _with_progress(frames.held_out(), frames.counts.held_out, "reading held-out frame")
    judge = Judge(model, on_cpu(proto, model), held_out)
    if not judge.can_judge(floor):
        raise _too_few_results(frames, judge, floor)
    views = 2 if total < FEW_FRAMES else 1

    def pictures(work: str, every: int = 1) -> Iterator[np.ndarray]:
        each_frame = _with_progress(frames.calibration(), total, f"{work}, frame")
        for frame in islice(each_frame, 0, None, every):
            for view in range(views):
                yield model.preprocessing.apply(view_of(frame, view))

    channel_step = max(total // FEW_FRAMES, 1)
    channels = measure_channels(proto, pictures("measuring channels", channel_step))
    gains = choose_gains(proto, channels.peaks)
    equalised = equalise(proto, gains)
    if gains:
        sample = pictures("measuring equalised channels", channel_step)
        channels = measure_channels(equalised, sample)
    calibration = Calibration(
        scales=measure_scales(equalised, pictures("measuring ranges")),
        preprocessing=input_values(model.preprocessing),
        gains=gains,
        means={name: _as_stored(means) for name, means in channels.means.items()},
    )
    harm_step = max(total // HARM_PICTURES, 1)
    spread = islice(frames.calibration(), 0, None, harm_step)
    harm_frames = islice(spread, HARM_PICTURES)
    return choose_fp16(proto, model, calibration, judge, harm_frames, floor)


def choose_fp16(
    proto: onnx.ModelProto,
    model: Model,
    calibration: Calibration,
    judge: Judge,
    frames: Iterable[Frame],
    floor: float,
) -> Calibration:
    """The first choice of further FP16 layers that the judge approves. `frames` rank the layers."""
    pictures = [model.preprocessing.apply(frame) for frame in frames]
    work = measure_work(proto, pictures[0])
    total_work = sum(work.values())
    calibration = replace(calibration, judged_at=model.preprocessing.size)
    nodes = with_scales(proto, calibration.scales, int8_nodes(proto)) - set(calibration.fp16)
    layers = group_layers(proto, nodes)
    affordable = int(HARM_MULTIPLY_ADDS / len(layers) / total_work)
    equalised = equalise(proto, calibration.gains)
    meter = NoiseMeter(equalised, nodes, pictures[: max(affordable, 1)])
    has_few_boxes = model.task.has_boxes and judge.in_whole_frames < ENOUGH_IN_WHOLE_FRAMES
    must_be_quiet = floor > 0 and has_few_boxes

    def choices() -> Iterator[set[str]]:
        yield set()
        harms = _harms(equalised, calibration, layers, meter)
        yield from fp16_choices(layers, harms, work)

    for fp16 in choices():
        if fp16 == nodes:
            break
        share = sum(work.get(name, 0) for name in nodes - fp16) / total_work
        fp16_layers = sum(layer[0] in fp16 for layer in layers)
        log.info(
            "simulating a DLA with %s in FP16, and %.0f%% of the multiply-adds in INT8",
            counted(fp16_layers, "layer"),
            100 * share,
        )
        in_fp16 = sorted(fp16.union(calibration.fp16))
        choice = replace(calibration, fp16=in_fp16, int8_share=round(share, 4))
        simulated = simulate(*choice.apply(proto))
        if must_be_quiet and meter.noise_of(simulated) > NOISE_FOR_EACH_LOSS * (1 - floor):
            continue
        if tally := judge.approves(on_cpu(simulated, model), floor):
            return replace(choice, tally=tally)
    tally = judge.tally(on_cpu(proto, model))
    in_fp16 = sorted(nodes.union(calibration.fp16))
    return replace(calibration, fp16=in_fp16, int8_share=0.0, tally=tally)


def _harms(
    proto: onnx.ModelProto, calibration: Calibration, layers: Sequence[Layer], meter: NoiseMeter
) -> list[float]:
    """For each layer, the noise that its rounding alone makes."""
    nodes: set[str] = set().union(*layers)
    scales = unify_for_dla(proto, calibration.scales, nodes)
    harms = []
    for layer in _with_progress(layers, len(layers), "measuring the harm of layer"):
        corrected = correct_biases(proto, calibration.means, set(layer))
        rounded = round_every_tensor(corrected, scales, set(layer))
        harms.append(meter.noise_of(rounded))
    return harms


def _as_stored(values: np.ndarray) -> np.ndarray:
    largest = np.finfo(np.float16).max
    return np.clip(values, -largest, largest).astype(np.float16)


def _with_progress(items: Iterable[Item], total: int, what: str) -> Iterator[Item]:
    last = time.monotonic()
    for number, item in enumerate(items, start=1):
        if time.monotonic() - last > PROGRESS_PERIOD_S:
            last = time.monotonic()
            log.info("%s %d of %d", what, number, total)
        yield item


def _too_few_results(frames: CalibrationFrames, judge: Judge, floor: float) -> SetupError:
    return SetupError(
        f"{printable(frames.path)} has too few results to judge INT8 by: FP32 is confident of "
        f"{judge.in_whole_frames} in the held-out {counted(frames.counts.held_out, 'frame')}.\n"
        "Record a hundred or more frames that show what the model is to find, from the robot's "
        f"own cameras, with {max(results_needed(floor), FEWEST_IN_WHOLE_FRAMES)} or more such "
        "objects among every fifth frame. Or use precision:=fp16."
    )
