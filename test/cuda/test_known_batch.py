"""Frames with a format token: the fast way must do just what the slow way does, in few calls."""

import random
import sys
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from support.encodings import encode
from support.marks import REAL
from support.models import assert_finds, colour_yolo, scene

import trt_infer_ros
from trt_infer_ros.backends import open_runner
from trt_infer_ros.backends.cuda.memory import PinnedBuffer
from trt_infer_ros.backends.cuda.preprocessor import KernelPreprocessor
from trt_infer_ros.backends.cuda.stager import Stager
from trt_infer_ros.backends.tensorrt.batch import GpuBatch
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.region import Region
from trt_infer_ros.settings import Device, Settings

FORMATS = [(192, 192, "bgr8", 4), (256, 256, "rgba8", 0), (64, 64, "nv12", 0)]
TOKENS = [[] for _ in FORMATS]  # equal and unhashable: only their identity tells them apart
PACKAGE = str(Path(trt_infer_ros.__file__).parent)


@pytest.fixture
def load(tmp_path):
    model = colour_yolo(tmp_path / "model.onnx", size=(64, 64))

    def load(**options):
        quick = {"model": model, "cache_dir": tmp_path, "optimization_level": 0}
        return open_runner(Settings.parse(quick | options), Device("gpu"))

    return load


def shared_frame(runner, kind, place=0):
    """A frame as a camera's ring holds it, and its boxes, which depend on `place`."""
    width, height, encoding, padding = FORMATS[kind]
    unit = width // 8
    boxes = {"red": (place * unit, unit, (place + 3) * unit, 5 * unit)}
    plain = encode(scene(width, height, **boxes), encoding)
    step = width * plain.encoding.pixel_bytes + padding
    ring = PinnedBuffer(runner.context, step * plain.encoding.rows(height))
    frame = Frame.from_buffer(
        ring.array.data, width=width, height=height, step=step, encoding=encoding
    )
    frame.pixels[:] = plain.pixels
    if frame.chroma is not None:
        frame.chroma[:] = plain.chroma
    return replace(frame, device_address=ring.address, format_token=TOKENS[kind]), boxes


def run(runner, frames, selection):
    runner.grow_buffers()
    batch = runner.submit([Region.whole(frame) for frame in frames], selection)
    batch.results()
    return batch


def parameter_bytes(batch, frames):
    """The rules, the thresholds, and the records that a batch of that size reads."""
    whole, records = batch._parameters._array, batch._parameters.records
    used = len(records) // batch._engine.max_batch * frames
    return whole[: 16 + used].tobytes(), whole[16 + len(records) :].tobytes()


@pytest.mark.parametrize(
    ("machine", "memory", "shares_addresses"),
    [
        ("emulated", "mapped", True),
        ("emulated", "pinned", True),
        ("emulated", "pinned", False),
        pytest.param("real", "mapped", True, marks=REAL.marks),
        pytest.param("real", "pinned", True, marks=REAL.marks),
    ],
)
def test_the_fast_way_gives_the_slow_way_s_parameters_and_boxes(
    request, load, monkeypatch, machine, memory, shares_addresses
):
    if machine == "emulated":
        request.getfixturevalue("driver").shares_addresses = shares_addresses
    choose = random.Random(0)
    orders = [[0], [1], [2], [0, 0], [1, 0], [0, 1], [0] * 8, [2, 1, 0, 1, 2]]
    with load(memory=memory, max_batch=8) as runner:
        selection = runner.model.selection(Settings())
        selections = [selection, replace(selection, score_threshold=0.3, max_detections=5)]
        slots = [[shared_frame(runner, kind, place) for place in range(4)] for kind in range(3)]
        for order in orders * 2:  # until the memory has grown, and both batches know each order
            for _ in range(2):
                run(runner, [slots[kind][0][0] for kind in order], selection)
        slow_stages = []
        stage = KernelPreprocessor.stage
        monkeypatch.setattr(KernelPreprocessor, "stage", lambda *a: slow_stages.append(stage(*a)))

        for order in choose.sample(orders, len(orders)):
            frames, boxes = zip(*(choose.choice(slots[kind]) for kind in order), strict=True)
            selection = choose.choice(selections)
            fast = run(runner, frames, selection)
            assert not slow_stages
            assert (fast.timing().stage_ms["upload"] > 0) == (memory == "pinned")
            fast_bytes, fast_results = parameter_bytes(fast, len(frames)), fast.results()
            for _ in range(2):  # the second time, in the same buffers
                slow = run(runner, [replace(f, format_token=None) for f in frames], selection)
            assert slow is fast and len(slow_stages) == 2
            assert parameter_bytes(slow, len(frames)) == fast_bytes
            for found, same, wanted in zip(fast_results, slow.results(), boxes, strict=True):
                assert np.array_equal(found.boxes, same.boxes)
                assert_finds(found, wanted, within=5)
            slow_stages.clear()
            run(runner, [slots[choose.randrange(3)][0][0]], selections[0])


@pytest.mark.parametrize("machine", ["emulated", REAL])
def test_a_batch_behind_another_has_its_own_boxes_and_stages(request, load, machine):
    if machine == "emulated":
        request.getfixturevalue("driver")
    with load(memory="pinned") as runner:
        selection = runner.model.selection(Settings())
        slots = [shared_frame(runner, 0, place) for place in range(2)]
        for _ in range(3):
            runner.grow_buffers()
            assert runner.depth == 2
            running = [runner.submit([Region.whole(frame)], selection) for frame, _ in slots]
            for batch, (_, boxes) in zip(running, slots, strict=True):
                assert_finds(batch.results()[0], boxes, within=5)
                assert min(batch.timing().stage_ms.values()) >= 0


def test_a_part_of_a_known_frame_is_not_taken_for_the_whole(driver, load):
    with load(memory="mapped") as runner:
        selection = runner.model.selection(Settings())
        frame, _ = shared_frame(runner, 0)
        for _ in range(2):
            run(runner, [frame], selection)
        assert len(runner.submit([Region(frame, 96, 0, 96, 96)], selection).results()[0]) == 0


def test_the_decoder_is_prepared_again_only_after_an_error(driver, load):
    with load(memory="mapped") as runner:
        selection = runner.model.selection(Settings())
        frame, _ = shared_frame(runner, 0)
        prepared, answers = [], [[None]] * 4 + [[InferenceError("NaN")]] + [[None]] * 4
        for batch in runner.batches:
            batch.decoder.prepare = lambda *_: prepared.append(len(answers))
            batch.decoder.read = lambda *_: answers.pop(0)
        while answers:
            run(runner, [frame], selection)
    assert prepared == [9, 8, 3]  # once in each of the two batches, and after the error


@contextmanager
def python_calls_in(calls):
    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(PACKAGE):
            calls.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("frames", [1, 8])
def test_a_known_batch_takes_few_calls(driver, load, frames):
    with load(memory="mapped", max_batch=frames) as runner:
        selection = runner.model.selection(Settings())
        regions = [Region.whole(shared_frame(runner, 0)[0])] * frames
        for _ in range(2):
            runner.submit(regions, selection).results()
        driver.calls = calls = []
        with python_calls_in(calls):
            runner.grow_buffers()
            assert runner.depth == 2
            batch = runner.submit(regions, selection)
            assert batch.is_done()
            batch.results()
            batch.timing()
        driver.calls = None
    submitted, read, timed = (calls.index(name) for name in ("submit", "is_done", "timing"))
    assert calls[:submitted] == ["grow_buffers", "depth"]
    assert calls.index("cuGraphLaunch") - submitted - 1 <= 8
    in_cuda = [name for name in calls[submitted:read] if name.startswith("cu")]
    assert in_cuda == ["cuEventRecordWithFlags", "cuGraphLaunch", "cuEventRecordWithFlags"]
    assert (
        calls[read:timed]
        == ["is_done", "cuEventQuery", "results", "read"] + ["_detections"] * frames
    )
    assert calls[timed:] == ["timing"] + ["cuEventElapsedTime"] * 5


@pytest.mark.parametrize("memory", ["mapped", "pinned"])
@pytest.mark.parametrize("machine", ["emulated", REAL])
def test_staged_frames_take_the_fast_way_and_keep_their_own_boxes(
    request, load, monkeypatch, machine, memory
):
    if machine == "emulated":
        request.getfixturevalue("driver")
    with load(memory=memory, max_batch=2) as runner:
        selection = runner.model.selection(Settings())
        stager = Stager(runner.context)
        slow_stages = []
        stage = KernelPreprocessor.stage
        monkeypatch.setattr(KernelPreprocessor, "stage", lambda *a: slow_stages.append(stage(*a)))
        ways = {
            "rows": lambda frame: stager.rows(frame, 64).frame,
            "whole": lambda frame: stager.whole(frame).frame,
            "decoded": lambda frame: stager.whole(frame).frame.staged,
            "for another model": lambda frame: stager.rows(frame, 32).frame,
        }
        for (way, copy_of), kind, count in product(ways.items(), (0, 1), (1, 2)):
            for turn in range(6):
                slow_stages.clear()
                shared = [shared_frame(runner, kind, (turn + n) % 4) for n in range(count)]
                frames = [copy_of(Frame(each.pixels, each.encoding)) for each, _ in shared]
                results = run(runner, frames, selection).results()
                for found, (_, wanted) in zip(results, shared, strict=True):
                    assert_finds(found, wanted, within=5)
            assert bool(slow_stages) == (way == "for another model")


def test_a_rival_that_ends_during_the_trial_does_not_choose_how_frames_are_read(
    driver, load, monkeypatch
):
    rival_s = [0.003] * 8

    def time_access(*_, dma_from):
        return (0.0002 if dma_from else 0.0001) + (rival_s.pop() if rival_s else 0)

    monkeypatch.setattr(GpuBatch, "_time_access", time_access)
    with load() as runner:
        assert runner.facts["shared_frames"] == "in place" and not rival_s
