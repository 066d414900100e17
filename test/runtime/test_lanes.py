"""Several models on the same cameras and devices."""

import queue
import threading
import time
from contextlib import closing
from dataclasses import replace
from itertools import islice

import pytest
from support.encodings import encode
from support.models import assert_finds, colour_classifier, colour_yolo, scene
from support.scripted import FRAME, Scripted, fail, until

from trt_infer_ros import backends
from trt_infer_ros.backends.cuda.stager import Stager
from trt_infer_ros.errors import DeviceError, ModelError, SettingsError
from trt_infer_ros.images.frame import Lease
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.runtime import loading
from trt_infer_ros.runtime.cost import CostCurve
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.placement import RateMeter, demands_of
from trt_infer_ros.runtime.receiver import Arrival
from trt_infer_ros.runtime.roles import Sink
from trt_infer_ros.runtime.worker import FAILURES_TO_RETIRE
from trt_infer_ros.settings import Device, Settings
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import write_image

BOXES = {"red": (8, 8, 24, 40)}


class Log(Sink, list):
    def publish(self, job, result):
        pass

    def follow_up(self, job, result):
        self.append(job)

    def of(self, lane):
        return [job.header.sec for job in self if job.lane == lane]


@pytest.fixture
def start():
    made = []

    def start(options, load=lambda *_: Scripted(1)):
        log = Log()
        made.append(Pipeline(Settings.parse({"device": "cpu"} | options), sinks=[log], load=load))
        made[-1].start()
        return made[-1], log

    yield start
    for pipeline in made:
        pipeline.close()


def hold(lane):
    gate = queue.Queue()
    lane.workers[0].runner.on_collect = lambda: gate.get(timeout=60)
    return gate


def send(pipeline, number, camera=0, frame=FRAME):
    pipeline.offer(Job(camera, Header(number), frame))


def test_the_higher_priority_goes_first_and_then_the_earlier_deadline(start):
    options = {"image_topics": "a,b", "models": "busy,idle,soon,late,urgent"}
    options |= {f"{name}.image_topics": "b" for name in ("idle", "soon", "late", "urgent")}
    options |= {"busy.image_topics": "a", "soon.deadline_ms": 1, "late.deadline_ms": 500}
    pipeline, log = start(options | {"urgent.priority": 1})
    gate = hold(pipeline.lanes[0])
    send(pipeline, 0)
    until(lambda: pipeline.lanes[0].workers[0].runner.submitted)
    returned = []
    send(
        pipeline, 1, camera=1, frame=replace(FRAME, lease=Lease(lambda: returned.append(len(log))))
    )
    time.sleep(0.05)
    gate.put(None)
    until(lambda: returned)
    assert [job.lane for job in log] == ["busy", "urgent", "soon", "late", "idle"]
    assert returned == [5], "the frame goes back once, after its last model"
    soon = pipeline.lanes[2].stats[1]
    assert soon.counts().late == 1 and soon.counts().published == 1
    assert soon.last_late.waited_for == "busy" and soon.last_late.waited_ms >= 50


def test_an_urgent_model_that_never_rests_leaves_no_other_s_result_on_the_device(start):
    options = {"image_topics": "a,b", "models": "low,urgent", "urgent.priority": 1}
    pipeline, log = start(options | {"low.image_topics": "a", "urgent.image_topics": "b"})
    low, urgent = (lane.workers[0].runner for lane in pipeline.lanes)
    numbers = iter(range(20))

    def send_urgent():
        for number in islice(numbers, 1):
            send(pipeline, number, camera=1)

    submit = low.submit
    low.submit = lambda *given: send_urgent() or submit(*given)
    urgent.on_collect = send_urgent
    send(pipeline, 0)
    until(lambda: len(log) == 21)
    assert log[0].lane == "low"


def test_models_with_one_rate_take_the_same_frames_and_each_counts_the_rest(start):
    pipeline, log = start({"models": "all,a,b", "a.max_rate_hz": 7, "b.max_rate_hz": 7})
    camera, now = pipeline.cameras[0], time.perf_counter()
    for number in range(30):
        camera.arrivals.count()
        camera.receive(Arrival(write_image(Header(number), FRAME), {}, 0, now - 1 + number / 30))
        until(lambda: all(lane.is_idle for lane in pipeline.lanes))
    assert log.of("all") == list(range(30))
    assert log.of("a") == log.of("b") and len(log.of("a")) in (7, 8)
    for lane in pipeline.lanes:
        counts = lane.stats[0].counts()
        assert counts.received == 30 == counts.published + counts.dropped["rate_limited"]


def test_a_model_that_fails_takes_no_other_down_and_can_be_replaced(start):
    def load(settings, _):
        if settings.model == "missing":
            raise ModelError("there is no such file.\nName another.")
        return Scripted(1)

    pipeline, log = start({"models": "good,bad,absent", "absent.model": "missing"}, load)
    good, bad, absent = pipeline.lanes
    assert str(absent.failure).startswith("absent: there is no such file")
    bad.workers[0].runner.on_collect = fail
    for number in range(6):
        send(pipeline, number)
        until(lambda: good.is_idle and bad.is_idle)
    assert bad.failure and not pipeline.failure and log.of("good") == list(range(6))
    assert bad.stats[0].counts().dropped == {"inference_failed": 3, "stopped": 3}
    for lane in (bad, absent):
        settings = replace(lane.settings, model="other")
        pipeline.install(lane, pipeline.load(lane, settings, lambda: False), settings)
    send(pipeline, 6)
    until(lambda: log.of("bad") == log.of("absent") == [6])
    with pytest.raises(ModelError, match=r"^a: there is no such file"):
        start({"models": "a,b", "model": "missing"}, load)


def test_a_model_is_replaced_under_traffic_and_no_model_loses_a_frame(start):
    pipeline, log = start({"models": "kept,changed"})
    lane, stop, sent = pipeline.lanes[1], threading.Event(), []

    def traffic():
        while not stop.is_set():
            send(pipeline, len(sent))
            sent.append(len(sent))
            until(lambda: len(log) == 2 * len(sent))

    sender = threading.Thread(target=traffic)
    sender.start()
    for _ in range(5):
        pipeline.install(lane, pipeline.load(lane, lane.settings, lambda: False), lane.settings)
        until(lambda: any(job.model is lane.model for job in log[-4:]))
    stop.set()
    sender.join()
    assert log.of("kept") == log.of("changed") == sent


def test_the_second_stage_holds_no_device_and_keeps_the_order(start, tmp_path):
    gate = threading.Event()

    def load(settings, device):
        runner = backends.open_runner(settings, device)
        if "secondary" in settings.name:
            submit = runner.submit
            runner.submit = lambda *given: gate.wait(60) and submit(*given)
        return runner

    options = {"model": colour_yolo(tmp_path / "boxes.onnx", size=(64, 64)), "models": "a,b"}
    options |= {"a.secondary.model": colour_classifier(tmp_path / "colours.onnx")}
    pipeline, log = start(options | {"a.secondary.mean": 0, "a.secondary.std": 0.25}, load)
    classifier = pipeline.second_stage_of(pipeline.lanes[0]).lane
    (loaded,) = (
        loading.Loader(classifier.settings, [Device("cpu")], load, measure=False)
        .load(lambda: False)
        .runners
    )
    elsewhere = loading.LoadedModel([loaded._replace(name="dla:0")])
    classifier.install(elsewhere, classifier.settings)
    for number in range(6):
        send(pipeline, number, frame=encode(scene(64, 64, **BOXES), "bgr8"))
        until(lambda: number in log.of("b"))  # noqa: B023
    assert log.of("a") == []
    gate.set()
    until(lambda: 5 in log.of("a"))
    assert log.of("a") == [0, 1, 5], "frames do not queue up behind it"
    assert all(job.result.secondary_ids.tolist() == [0] for job in log if job.lane == "a")


def test_a_second_stage_that_keeps_failing_stops_its_model(start, tmp_path):
    """Otherwise only the frames without objects would be answered."""
    options = {"model": colour_yolo(tmp_path / "boxes.onnx", size=(64, 64)), "models": "a,b"}
    options |= {"a.secondary.model": colour_classifier(tmp_path / "colours.onnx")}
    options |= {"a.secondary.mean": 0, "a.secondary.std": 0.25}
    pipeline, log = start(options, backends.open_runner)
    lane = pipeline.lanes[0]
    classifier = pipeline.second_stage_of(lane).lane
    classifier.workers[0].runner.submit = lambda *_: fail()
    for number in range(FAILURES_TO_RETIRE):
        assert not lane.failure
        send(pipeline, number, frame=encode(scene(64, 64, **BOXES), "bgr8"))
        until(lambda: number in log.of("b") and lane.is_idle and classifier.is_idle)  # noqa: B023
    until(lambda: lane.failure)
    assert "the second stage has failed: CUDA reports" in str(lane.failure)
    send(pipeline, 9, frame=encode(scene(64, 64), "bgr8"))
    until(lambda: 9 in log.of("b"))
    assert log.of("a") == []
    with pytest.raises(ModelError, match=r"second stage has stopped.*\nStart the node again"):
        pipeline.load(lane, lane.settings, lambda: False)


def test_a_default_that_needs_objects_skips_a_model_without_and_its_own_is_refused(start, tmp_path):
    options = {"models": "boxes,kind", "tracking": True}
    options["boxes.model"] = colour_yolo(tmp_path / "boxes.onnx", size=(64, 64))
    options["kind.model"] = colour_classifier(tmp_path / "colours.onnx")
    pipeline, _ = start(options, backends.open_runner)
    assert [len(lane.delivery.steps) for lane in pipeline.lanes] == [1, 0]
    pipeline, _ = start(options | {"kind.tracking": True}, backends.open_runner)
    assert isinstance(pipeline.lanes[1].failure, SettingsError)
    assert "kind: tracking needs objects" in str(pipeline.lanes[1].failure)


@pytest.mark.parametrize(
    "machine", ["emulated", pytest.param("real", marks=[pytest.mark.gpu, pytest.mark.tensorrt])]
)
def test_one_upload_of_a_frame_serves_models_of_any_size(request, machine, tmp_path, monkeypatch):
    if machine == "emulated":
        request.getfixturevalue("jetson")(kernels=request.getfixturevalue("cpu_kernels"))
    copies, whole = [], Stager.whole
    monkeypatch.setattr(Stager, "rows", None)
    monkeypatch.setattr(Stager, "whole", lambda *given: copies.append(1) or whole(*given))
    options = {"device": "gpu", "cache_dir": tmp_path, "optimization_level": 0, "precision": "fp32"}
    options |= {"models": "small,large,part", "part.roi": "64x64+0+0", "large.priority": 1}
    options["model"] = colour_yolo(tmp_path / "small.onnx", size=(64, 64))
    options["large.model"] = colour_yolo(tmp_path / "large.onnx", size=(128, 128))
    with closing(Pipeline(Settings.parse(options), sinks=[log := Log()])) as pipeline:
        pipeline.start()
        for number, encoding in enumerate(("bgr8", "nv12", "yuyv"), 1):
            send(pipeline, number, frame=encode(scene(128, 128, **BOXES), encoding))
            until(lambda: len(log) == 3 * number)  # noqa: B023
    assert len(copies) == 3
    while log:
        assert_finds(log.pop().result, BOXES)


def test_models_that_name_no_device_are_measured_and_placed(start, monkeypatch, caplog):
    ms = {"people": (15, 30), "floor": (14, 20), "odd": (1, None), "named": (1, 1)}

    def load(settings, device):
        runner = Scripted(1)
        runner.ms = ms[settings.name][device.kind == "dla"]
        if runner.ms is None:
            raise DeviceError("no layer can run there.\nUse the GPU.")
        return runner

    monkeypatch.setattr(loading, "measure_cost", lambda runner, _: CostCurve({1: runner.ms}, 1))
    monkeypatch.setattr(backends, "check_device", lambda _: None)
    devices = [Device("gpu"), Device("dla", 0), Device("dla", 1)]
    monkeypatch.setattr(backends, "available_devices", lambda: devices)
    options = {"models": list(ms), "device": "auto", "people.priority": 1, "named.device": "dla:0"}
    with caplog.at_level("INFO", "trt_infer_ros"):
        pipeline, _ = start(options, load)
    placed = [lane.workers[0].name for lane in pipeline.lanes]
    assert placed == ["gpu:0", "dla:1", "gpu:0", "dla:0"]
    assert "floor goes to dla:1. It takes 14.0 ms on gpu:0, 20.0 ms on dla:0" in caplog.text


def test_a_burst_is_no_rate_and_a_silent_model_asks_for_nothing(start):
    options = {"image_topics": "a,b", "models": "x,y", "x.image_topics": "a", "y.image_topics": "b"}
    pipeline, _ = start(options)
    meter = RateMeter()
    meter.read(pipeline.lanes, 10)
    for number in range(80):
        send(pipeline, number)
    (demand,) = demands_of(pipeline.lanes, meter.read(pipeline.lanes, 10))["cpu"]
    assert (demand.model, demand.hz) == ("x", pytest.approx(8))
