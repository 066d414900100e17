"""`min_agreement`, from the frames to a simulated or a stand-in DLA."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from dla.graphs import yolo
from precision.fragile import SIZE, fragile_yolo, write_scenes
from support.models import assert_finds, scene
from support.task_models import sample_model

from trt_infer_ros import Detector
from trt_infer_ros.building.precision import source
from trt_infer_ros.building.precision.calibration import Calibration
from trt_infer_ros.building.precision.judge import Tally
from trt_infer_ros.building.precision.scales import format_cache
from trt_infer_ros.building.tensorrt.recipe import Recipe
from trt_infer_ros.building.tensorrt.rejections import note_rejection
from trt_infer_ros.errors import DeviceError, ModelError, SettingsError, SetupError
from trt_infer_ros.images.files import PHOTOS
from trt_infer_ros.results.detections import count_matches
from trt_infer_ros.settings import Device, Settings
from trt_infer_ros.tools.cli.main import main

RED = {"red": (8, 12, 40, 36)}
PICTURE = scene(*SIZE, **RED)
SIMULATED = {"device": "cpu", "precision": "int8"}


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return fragile_yolo(tmp_path / "fragile.onnx")


@pytest.fixture
def frames(tmp_path):
    return write_scenes(tmp_path / "frames")


@pytest.fixture
def command(capsys):
    def command(*words, status=0):
        assert main([*map(str, words), "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return command


@pytest.fixture
def build(command, model):
    def build(*flags, status=0):
        return command("build", model, *flags, status=status)["engines"][0]

    return build


def test_layers_stay_in_fp16_until_the_results_are_kept(build, model, frames):
    with Detector(model, **SIMULATED, calibration=frames, min_agreement=0) as unguarded:
        assert len(unguarded.detect(PICTURE)) == 0
    report = build("--device=cpu", f"--calibration={frames}")
    (run,) = report["int8"]["fp16_runs"]
    assert "join" in run and "sturdy1" not in run
    assert 0.3 < report["int8"]["multiply_adds"] < 0.7
    assert report["int8"]["tally"]["kept"] == report["int8"]["tally"]["results"] > 50
    with Detector(model, **SIMULATED, calibration=report["calibration"]) as detector:
        assert_finds(detector.detect(PICTURE), RED)
    assert (detector.facts["precision"], detector.facts["simulated"]) == ("int8", "dla")


def test_the_report_is_in_words_too(model, frames, capsys):
    assert main(["build", str(model), "--device=cpu", f"--calibration={frames}"]) == 0
    said = capsys.readouterr().out
    assert all(each in said for each in ("of the multiply-adds", "confident results", "in FP16"))


def test_frames_without_results_are_refused_with_what_to_record(model, tmp_path):
    empty = write_scenes(tmp_path / "empty", empty=True)
    with pytest.raises(SetupError, match=r"too few results .*\nRecord a hundred"):
        Detector(model, **SIMULATED, calibration=empty)


def test_the_cpu_does_not_pass_fp32_off_as_int8(model):
    with pytest.raises(SettingsError, match="int8 needs calibration"):
        Detector(model, **SIMULATED)


@pytest.mark.parametrize("verb", ["detect", "evaluate", "process"])
def test_each_verb_says_that_it_simulates(model, frames, tmp_path, verb, caplog):
    flags = f"--model={model}", "--device=cpu", "--precision=int8", f"--calibration={frames}"
    output = [f"--output={tmp_path / 'out.jsonl'}"] * (verb == "process")
    assert main([verb, str(frames), *flags, *output]) == 0
    assert "simulation of a DLA" in caplog.text


def test_evaluate_tells_the_cost_of_simulated_int8_and_no_time(command, model, frames):
    flags = f"--model={model}", "--device=cpu", f"--calibration={frames}", "--min-agreement=0"
    (cost,) = command("evaluate", frames, *flags, "--precision=fp32,int8")["int8"]
    assert cost == "Simulated DLA INT8 costs 100.0 points of agreement against FP32 on cpu."


def test_the_saved_graph_reads_as_any_model_and_keeps_its_fp16_layers_on_a_dla(
    build, frames, tmp_path, jetson
):
    saved = tmp_path / "simulated.onnx"
    report = build("--device=cpu", f"--calibration={frames}", f"--save-onnx={saved}")
    graph = onnx.load(saved).graph
    rounded = {node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    assert "sturdy1" in rounded and "join" not in rounded and report["int8"]["rounded_tensors"] > 3
    with Detector(saved, device="cpu") as detector:
        assert_finds(detector.detect(PICTURE), RED)
    assert detector.facts["simulated"] == "dla"
    world = jetson()
    Detector(saved, device="dla:0").close()
    precisions = {layer.name: layer.precision for layer in world.network}
    assert (precisions["pick"].name, precisions["sturdy1"].name) == ("HALF", "INT8")


def test_saving_replaces_only_an_earlier_simulation(model, frames, tmp_path):
    def save(file):
        flags = "--device=cpu", f"--calibration={frames}", f"--save-onnx={file}"
        return main(["build", str(model), *flags])

    (tmp_path / "weights.data").write_bytes(b"weights")
    for file in model, shutil.copy(model, tmp_path / "other.onnx"), tmp_path / "weights.data":
        before = file.read_bytes()
        assert save(file) == 2 and file.read_bytes() == before
    assert save(tmp_path / "new.onnx") == save(tmp_path / "new.onnx") == 0


def test_a_saved_simulation_is_not_judged_against_itself(build, command, frames, tmp_path):
    saved = tmp_path / "simulated.onnx"
    build("--device=cpu", f"--calibration={frames}", f"--save-onnx={saved}")
    (report,) = command("build", saved, "--device=cpu", f"--check-on={frames}")["engines"]
    assert report["agreement"] is None


def test_a_cache_that_was_judged_on_nothing_does_not_pass_as_good(build, frames, tmp_path, caplog):
    poor = build("--device=cpu", f"--calibration={frames}", "--min-agreement=0")["calibration"]
    unjudged = replace(Calibration.read(Path(poor)), tally=Tally(frames=6, views=6, results=0))
    (cache := tmp_path / "unjudged.cache").write_bytes(unjudged.to_bytes())
    report = build("--device=cpu", f"--calibration={cache}", f"--check-on={frames}", status=1)
    assert report["confident"]["kept"] == 0 and "what INT8 loses with" in caplog.text


def test_a_covered_lens_calibrates_no_model_of_pixels(model, tmp_path):
    (tmp_path / "dark").mkdir()
    for n, noise in enumerate(np.random.default_rng(0).integers(0, 9, (10, 64, 64, 3), np.uint8)):
        cv2.imwrite(str(tmp_path / f"dark/{n}.png"), noise)
    with pytest.raises(SetupError, match="too few results"):
        Detector(model, **SIMULATED, head="raw", std=1, calibration=tmp_path / "dark")


def test_a_cache_that_is_cut_short_is_refused(build, model, frames, tmp_path):
    lines = Path(build("--device=cpu", f"--calibration={frames}")["calibration"]).read_text()
    (tmp_path / "cut.cache").write_text("\n".join(lines.splitlines()[:-1]))
    with pytest.raises(ModelError, match="cut short"):
        Detector(model, **SIMULATED, calibration=tmp_path / "cut.cache")


def test_a_tally_from_another_input_size_is_not_believed(build, model, frames, tmp_path, caplog):
    made = Calibration.read(Path(build("--device=cpu", f"--calibration={frames}")["calibration"]))
    assert made.judged_at == SIZE and "is not known" not in caplog.text
    (tmp_path / "small.cache").write_bytes(replace(made, judged_at=(32, 32)).to_bytes())
    Detector(model, **SIMULATED, calibration=tmp_path / "small.cache").close()
    assert "is not known" in caplog.text


def test_a_cache_without_int8_layers_is_refused_at_any_size(
    build, model, frames, tmp_path, monkeypatch
):
    made = Calibration.read(Path(build("--device=cpu", f"--calibration={frames}")["calibration"]))
    every_node = [node.name for node in onnx.load(model).graph.node]
    hopeless = replace(made, fp16=every_node, int8_share=0.0, judged_at=(32, 32))
    (tmp_path / "hopeless.cache").write_bytes(hopeless.to_bytes())
    monkeypatch.setattr(source, "PHOTOS", frames)
    monkeypatch.setattr(source.child, "run_in_child", lambda work, _: work())
    with pytest.raises(ModelError, match="with any convolution in INT8"):
        Detector(model, **SIMULATED, calibration=tmp_path / "hopeless.cache")


def test_a_rejected_fallback_is_not_tried(model, frames, jetson):
    jetson().dla_takes_int8 = False
    settings = Settings.parse({"model": model, "calibration": frames, "device": "dla:0"})
    half = Recipe.of(model, settings, Device("dla")).fallbacks()[-1]
    note_rejection(half.rejection_note(settings.cache), Tally(frames=9, views=9, results=99))
    with pytest.raises(DeviceError, match="Could not find any implementation"):
        Detector(settings=settings)


@pytest.mark.parametrize(("device", "precision"), [("gpu", "FLOAT"), ("dla:0", "HALF")])
def test_an_fp16_convolution_s_silu_is_kept_from_fusing_on_a_gpu(
    tmp_path, jetson, device, precision
):
    world = jetson()
    proto = yolo()
    onnx.save(proto, tmp_path / "yolo.onnx")
    options = {"calibration": PHOTOS, "min_agreement": 0}
    settings = Settings.parse({"model": tmp_path / "yolo.onnx", **options})
    made = Recipe.of(tmp_path / "yolo.onnx", settings, Device("gpu")).calibration
    layer = [node.name for node in proto.graph.node[1:4]]
    (tmp_path / "mixed.cache").write_bytes(replace(made, fp16=layer).to_bytes())
    options["calibration"] = tmp_path / "mixed.cache"
    with Detector(tmp_path / "yolo.onnx", device=device, **options) as detector:
        assert detector.facts["precision"] == "int8"
    precisions = [each.precision.name for each in world.network if each.name in layer]
    assert precisions == ["HALF", precision, precision]


@pytest.mark.parametrize("generation", [10, 11])
def test_a_dla_s_engine_has_the_simulation_s_fp16_layers(model, frames, jetson, generation):
    world = jetson(generation)
    with Detector(model, device="dla:0", calibration=frames) as detector:
        assert_finds(detector.detect(PICTURE), RED)
    assert detector.facts["precision"] == "int8"
    layers = {layer.name: layer for layer in world.network}
    if generation == 10:
        assert layers["join"].precision.name == "HALF"
        assert layers["sturdy1"].get_output(0)._range == pytest.approx(1, rel=0.1)
    else:
        assert "join/QuantizeLinear" not in layers and "sturdy1/QuantizeLinear" in layers


def test_a_cache_under_the_floor_gives_fp16_or_an_error(build, model, frames, jetson, caplog):
    poor = build("--device=cpu", f"--calibration={frames}", "--min-agreement=0")["calibration"]
    with pytest.raises(ModelError, match=r"keeps 0 of FP32's \d+ .* min_agreement is 0.95"):
        Detector(model, **SIMULATED, calibration=poor)
    jetson()
    with Detector(model, device="dla:0", calibration=poor) as detector:
        assert detector.facts["precision"] == "fp16"
    assert "this engine is FP16, because" in caplog.text and "by design" not in caplog.text
    assert main(["build", str(model), "--device=dla:0", f"--calibration={poor}"]) == 2


def test_a_model_that_no_choice_saves_runs_in_fp16(tmp_path, frames, jetson):
    jetson()
    model = fragile_yolo(tmp_path / "hopeless.onnx", sturdy_layers=0)
    onnx.save(with_metadata(onnx.load(model), keep_fp16="loud,quiet"), model)
    with Detector(model, device="dla:0", calibration=frames) as detector:
        assert detector.facts["precision"] == "fp16"
    with pytest.raises(ModelError, match="with any convolution in INT8"):
        Detector(model, device="dla:0", calibration=frames, precision="int8")


def with_metadata(proto, **entries):
    onnx.helper.set_model_props(proto, entries)
    return proto


def scales_alone(build, frames, path):
    """A cache as TensorRT writes it, or as a release without the floor did."""
    made = build("--device=cpu", f"--calibration={frames}", "--min-agreement=0")["calibration"]
    path.write_bytes(format_cache(Calibration.read(Path(made)).scales))
    return path


def test_scales_that_nobody_has_judged_get_their_fp16_layers(
    build, model, frames, tmp_path, monkeypatch
):
    cache = scales_alone(build, frames, tmp_path / "old.cache")
    before = cache.read_bytes()
    monkeypatch.setattr(source, "PHOTOS", frames)
    monkeypatch.setattr(source.child, "run_in_child", lambda work, _: work())
    with Detector(model, **SIMULATED, calibration=cache) as detector:
        assert_finds(detector.detect(PICTURE), RED)
    assert cache.read_bytes() == before


def test_build_fails_under_the_floor_and_that_engine_never_runs(
    build, model, frames, tmp_path, jetson, monkeypatch, caplog
):
    cache = scales_alone(build, frames, tmp_path / "old.cache")
    monkeypatch.setattr(source, "PHOTOS", write_scenes(tmp_path / "empty", empty=True))
    jetson(11)  # whose stand-in rounds as the graph says
    flags = f"--calibration={cache}", f"--check-on={frames}"
    report = build("--device=gpu", *flags, status=1)
    assert (report["passed"], report["confident"]["kept"]) == (False, 0)
    assert "what INT8 loses with" in caplog.text
    with Detector(model, device="gpu", calibration=cache) as detector:
        assert detector.facts["precision"] == "fp16"
        assert_finds(detector.detect(PICTURE), RED)
    with pytest.raises(ModelError, match="is not run in int8"):
        Detector(model, device="gpu", calibration=cache, precision="int8")
    with Detector(model, device="gpu", calibration=cache, min_agreement=0) as detector:
        assert detector.facts["precision"] == "int8"


@pytest.mark.parametrize(
    ("name", "kept", "multiply_adds", "tensors"),
    [("yolov8n", 0.95, 0.8, 0), ("yolox_nano", 0.9, 0, 1 / 3)],
)
def test_real_detectors_keep_their_boxes_on_photos_that_calibration_has_not_seen(
    samples, tmp_path, command, name, kept, multiply_adds, tensors
):
    model = samples / f"models/{name}.onnx"
    model = model if model.exists() else sample_model(samples, tmp_path, name)
    photos = sorted((samples / "coco/images").iterdir())
    (seen := tmp_path / "seen").mkdir()
    for photo in photos[::2]:
        shutil.copy(photo, seen)
    saved = tmp_path / "simulated.onnx"
    flags = "--device=cpu", f"--calibration={seen}", f"--save-onnx={saved}"
    int8 = command("build", model, *flags, f"--cache-dir={tmp_path}")["engines"][0]["int8"]
    assert int8["multiply_adds"] >= multiply_adds
    assert int8["rounded_tensors"] >= tensors * int8["tensors"]
    unseen = [cv2.imread(str(photo)) for photo in photos[1::2]]
    with Detector(model, device="cpu", score_threshold=0.4) as fp32:
        wanted = fp32.detect_batch(unseen)
    with Detector(saved, device="cpu") as simulated:
        found = simulated.detect_batch(unseen)
    matched = sum(count_matches(*pair, 0.7) for pair in zip(wanted, found, strict=True))
    assert matched >= kept * sum(map(len, wanted)) > 20
