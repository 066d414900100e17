"""An engine that disagrees with the CPU never runs, and whatever takes its place says so."""

import json
from contextlib import closing

import pytest
from backends.test_dla import EVERY_BOX, PHOTO, builds, model, share_found, with_qdq  # noqa: F401

from trt_infer_ros import Detector
from trt_infer_ros.errors import DeviceError
from trt_infer_ros.images.files import PHOTOS
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.settings import Settings
from trt_infer_ros.tools.cli.main import main
from trt_infer_ros.transport.messages.cdr import Header

# ruff: noqa: F811 - the fixtures are imported

WRONG = "does not give the results that its model gives on the CPU"


def runs_as(detector):
    return tuple(map(detector.facts.get, ("device", "precision", "instead_of")))


@pytest.mark.parametrize(("precision", "instead_of"), [("auto", None), ("int8", "dla:0 in int8")])
def test_wrong_int8_gives_way_to_fp16(jetson, model, precision, instead_of, caplog):
    world = jetson()
    world.int8_is_broken = True
    options = {"device": "dla:0", "calibration": PHOTOS, "precision": precision, **EVERY_BOX}
    for _ in range(2):
        caplog.clear()
        with Detector(model, **options) as detector:
            assert share_found(model, detector) > 0.97
        assert runs_as(detector) == ("dla:0", "fp16", instead_of)
        assert "a simpler, slower engine (fp16" in caplog.text and WRONG in caplog.text
        assert "is ignored" not in caplog.text and "To use INT8" not in caplog.text
        assert builds(world) == 3


def test_a_quantised_model_gives_way_to_fp16_too(jetson, model, tmp_path):
    world = jetson()
    quantised, _ = with_qdq(model, tmp_path)
    world.int8_is_broken = True
    with Detector(quantised, device="dla:0", **EVERY_BOX) as detector:
        assert runs_as(detector) == ("dla:0", "fp16", None)
        assert share_found(model, detector) > 0.9
    assert all(layer.get_output(0)._range is None for layer in world.network)


def test_wrong_fp16_gives_way_to_the_gpu_s_own_engine(jetson, model, caplog):
    world = jetson()
    world.broken_cores = {0}
    for _ in range(2):
        caplog.clear()
        with Detector(model, device="dla:0", **EVERY_BOX) as detector:
            assert share_found(model, detector) > 0.97
        assert runs_as(detector) == ("gpu:0", "fp16", "dla:0")
        assert "placement" not in detector.facts
        assert "gpu:0 runs this model instead of dla:0" in caplog.text and WRONG in caplog.text
    with Detector(model, device="gpu") as on_gpu:
        assert on_gpu.facts["engine"] == detector.facts["engine"]
    assert builds(world) == 3


def test_a_failed_build_after_a_wrong_engine_is_not_repeated_on_the_way_to_the_gpu(jetson, model):
    world = jetson()
    world.broken_cores = {0}
    world.dla_takes_int8 = False
    for _ in range(2):
        with Detector(model, device="dla:0", calibration=PHOTOS) as detector:
            assert detector.facts["device"] == "gpu:0"
        assert builds(world) == 4


@pytest.mark.parametrize("device", ["dla:0", "gpu,dla:0"])
def test_without_fallback_it_is_refused(jetson, model, device):
    jetson().broken_cores = {0}
    settings = Settings.parse({"model": model, "device": device, "allow_gpu_fallback": False})
    with pytest.raises(DeviceError, match=f"dla:0 is refused, .*{WRONG}.\nUse device:=gpu"):
        Pipeline(settings).start()


def test_a_given_plan_is_refused_even_in_the_usual_formats(jetson, model, caplog):
    world = jetson()
    world.dla_formats.remove("DLA_HWC4")
    with Detector(model, device="dla:0") as detector:
        plan = detector.facts["engine"]
    caplog.clear()
    Detector(plan, device="dla:0").close()
    assert "give the ONNX file" in caplog.text and "delete" not in caplog.text
    world.broken_cores = {0}
    with pytest.raises(DeviceError, match=f"{WRONG}.\nGive the ONNX file"):
        Detector(plan, device="dla:0")


class OneFrame(list):
    lossless = False


@pytest.mark.parametrize(
    ("devices", "broken", "working", "unused"),
    [
        ("gpu,dla:0,dla:1", {0, 1}, ["gpu:0"], ["dla:0", "dla:1"]),
        ("dla:1,gpu", {1}, ["gpu:0"], ["dla:1"]),
        ("dla:0,dla:1", {0, 1}, ["gpu:0"], ["dla:0", "dla:1"]),
        ("dla:0,dla:1", {1}, ["dla:0"], ["dla:1"]),
        ("dla:0,dla:1", {0}, ["gpu:0", "dla:1"], ["dla:0"]),
    ],
)
def test_a_list_of_devices_gets_one_engine_on_the_gpu(
    jetson, model, devices, broken, working, unused
):
    jetson().broken_cores = broken
    options = {"model": model, "device": devices, "camera_devices": unused[-1], **EVERY_BOX}
    job = Job(0, Header(1), Frame.from_array(PHOTO))
    with closing(Pipeline(Settings.parse(options))) as pipeline:
        pipeline.start()
        pipeline.consume(OneFrame([job]), done=lambda _: None)
        assert [worker.name for worker in pipeline.lanes[0].workers] == working
        assert [worker.runner.facts["device"] for worker in pipeline.lanes[0].workers] == working
        assert list(pipeline.lanes[0].unused) == unused
    assert job.device in working and len(job.result) > 50


@pytest.mark.ros
def test_the_statuses_name_the_device_that_runs_and_those_that_do_not(jetson, model):
    from trt_infer_ros.ros.node.diagnostics import Level, device_statuses

    jetson().broken_cores = {0, 1}
    with closing(Pipeline(Settings.parse({"model": model, "device": "dla:0,dla:1"}))) as pipeline:
        pipeline.start()
        statuses = {each.name: each for each in device_statuses("node", pipeline.lanes[0])}
    gpu = statuses["node: gpu:0"]
    assert (gpu.level, gpu.values["device"], gpu.values["instead_of"]) == (
        Level.WARN,
        "gpu:0",
        "dla:0",
    )
    for core in ("dla:0", "dla:1"):
        assert statuses[f"node: {core}"].level == Level.WARN
        assert statuses[f"node: {core}"].message.startswith(f"{core} is not used, because")


def accepted(model, folder, *flags):
    report = folder / "report.json"
    every_box = [f"--{name.replace('_', '-')}={value}" for name, value in EVERY_BOX.items()]
    status = main(["accept", f"--model={model}", f"--report={report}", *every_box, *flags])
    return status, json.loads(report.read_text())["devices"]


def test_accept_fails_a_core_whose_place_the_gpu_would_take(jetson, model, tmp_path):
    jetson().broken_cores = {1}
    status, (good, bad) = accepted(model, tmp_path)
    assert (status, good["device"], good["passed"]) == (1, "dla:0", True)
    assert (bad["device"], bad["passed"]) == ("dla:1", False)
    assert "gpu:0 runs it in fp16 instead" in bad["error"]


def test_accept_does_not_pass_fp16_where_int8_was_asked_for(jetson, model, tmp_path):
    jetson().int8_is_broken = True
    flags = "--device=dla:0", "--precision=int8", f"--calibration={PHOTOS}"
    status, (core,) = accepted(model, tmp_path, *flags)
    assert status == 1 and "no engine for dla:0 in int8" in core["error"]
