"""No guess about a Jetson ends a run that could work, or loses an engine, or passes in silence."""

import json
import sys
from pathlib import Path

import onnx
import pytest
from backends.test_dla import EVERY_BOX, builds, model, share_found, split_model  # noqa: F401

from trt_infer_ros import Detector, storage
from trt_infer_ros.backends.tensorrt import cache
from trt_infer_ros.building.dla import reference
from trt_infer_ros.building.tensorrt.api import installed_api
from trt_infer_ros.building.tensorrt.plan import Plan
from trt_infer_ros.building.tensorrt.recipe import Recipe
from trt_infer_ros.errors import DeviceError, MissingDependencyError
from trt_infer_ros.images.files import PHOTOS
from trt_infer_ros.settings import Device, Settings
from trt_infer_ros.tools.cli.main import main

# ruff: noqa: F811 - the fixtures are imported


def names_only(layers):
    return json.dumps({"Layers": [layer["Name"] for layer in layers]})


def fails(_):
    raise RuntimeError("no inspector")


SILENT_INSPECTORS = {
    "names only": names_only,
    "other types": lambda layers: json.dumps({"Layers": [x | {"LayerType": "?"} for x in layers]}),
    "no layers": lambda _: "{}",
    "not JSON": lambda _: "",
    "fails": fails,
}


def counts(detector):
    return detector.facts["dla_subgraphs"], detector.facts["gpu_layers"]


@pytest.mark.parametrize("severity", ["VERBOSE", "INFO", "WARNING"])
def test_the_placement_is_read_from_the_log_at_any_severity(jetson, split_model, severity):
    world = jetson()
    world.placement_severity, world.inspector = severity, fails
    with Detector(split_model, device="dla:0") as detector:
        assert counts(detector) == (2, 1)


def test_without_the_log_it_is_read_from_the_inspector(jetson, split_model):
    jetson().placement_severity = None
    with Detector(split_model, device="dla:0") as detector:
        assert counts(detector) == (2, 1)
        assert "odd: Unsupported on DLA" in detector.facts["placement"]


def test_copies_into_the_dla_s_memory_show_a_subgraph_in_a_list_of_names(jetson, model):
    world = jetson()
    names = ["x to nvm", "{ForeignNode[Conv_0...Concat_9]}", "y from nvm", "y copy finish"]
    world.placement_severity, world.inspector = None, lambda _: json.dumps({"Layers": names})
    with Detector(model, device="dla:0") as detector:
        assert (*counts(detector), detector.facts["reformats"]) == (1, 0, 3)


@pytest.mark.parametrize("inspector", SILENT_INSPECTORS.values(), ids=SILENT_INSPECTORS)
def test_an_unknown_placement_is_reported_and_the_engine_runs(jetson, model, inspector, caplog):
    world = jetson()
    world.placement_severity, world.inspector = None, inspector
    with Detector(model, device="dla:0", **EVERY_BOX) as detector:
        assert share_found(model, detector) > 0.97
    assert detector.facts["placement"] == "unknown" and "dla_subgraphs" not in detector.facts
    assert "the placement is unknown" in caplog.text and builds(world) == 1


def test_without_fallback_an_unknown_placement_is_refused_and_the_engine_kept(
    jetson, model, tmp_path
):
    world = jetson()
    world.placement_severity, world.inspector = None, names_only
    for _ in range(2):
        with pytest.raises(DeviceError, match="allow_gpu_fallback is false, but neither") as caught:
            Detector(model, device="dla:0", allow_gpu_fallback=False)
    (engine,) = tmp_path.rglob("*.engine")
    assert f"model:={engine}" in str(caught.value) and builds(world) == 1
    Detector(engine, device="dla:0").close()


WRONG_STRIDES = {
    "counted in scalars": lambda s, layout: [4 * n for n in s] if layout == "DLA_HWC4" else s,
    "rows too long": lambda s, layout: [s[0] * 2, s[1], s[2] + 8, 1] if "DLA" in layout else s,
    "rows too short": lambda s, layout: [n // 2 or 1 for n in s] if "DLA" in layout else s,
    "outputs": lambda s, layout: [s[0], 1, s[2] * 4, 4] if layout == "CHW16" else s,
    "one map": lambda s, layout: [*s[:2], 8, 1] if (layout, s[2]) == ("CHW16", 12) else s,
    "none": lambda s, layout: [0] * 4 if "DLA" in layout else s,
}


@pytest.mark.parametrize("strides", WRONG_STRIDES.values(), ids=WRONG_STRIDES)
def test_misread_strides_give_way_to_the_usual_formats(jetson, model, strides, caplog):
    world = jetson()
    world.strides = strides
    for _ in range(2):
        caplog.clear()
        with Detector(model, device="dla:0", **EVERY_BOX) as detector:
            assert share_found(model, detector) > 0.97
        assert "a simpler, slower engine (fp16, in TensorRT's usual tensor formats)" in caplog.text
    assert builds(world) == 2


@pytest.mark.parametrize("fallback", [True, False])
def test_a_format_that_the_builder_refuses_is_given_up_once(jetson, model, fallback, caplog):
    world = jetson()
    world.dla_formats.remove("DLA_HWC4")
    for _ in range(2):
        caplog.clear()
        with Detector(model, device="dla:0", allow_gpu_fallback=fallback, **EVERY_BOX) as detector:
            assert share_found(model, detector) > 0.97
        assert "an I/O format is not supported" in caplog.text
        assert f"delete {Path(detector.facts['engine']).parent}/model-dla-*" in caplog.text
    assert builds(world) == 2


def test_int8_that_cannot_be_built_gives_way_to_fp16_unless_it_was_asked_for(jetson, model, caplog):
    jetson(11).dla_takes_int8 = False
    with Detector(model, device="dla:0", calibration=PHOTOS) as detector:
        assert detector.facts["precision"] == "fp16"
    assert "a simpler, slower engine (fp16" in caplog.text
    with pytest.raises(DeviceError, match="Could not find any implementation"):
        Detector(model, device="dla:0", calibration=PHOTOS, precision="int8")


def test_a_plan_is_checked_with_the_preprocessing_that_it_was_built_with(jetson, model):
    world = jetson()
    engine = engine_of(model)
    Detector(engine, device="dla:0", resize="stretch").close()
    world.strides = WRONG_STRIDES["rows too short"]
    with pytest.raises(DeviceError, match="does not give the results"):
        Detector(engine, device="dla:0", resize="stretch")


def test_a_cache_that_cannot_be_written_stops_only_the_build_verb(jetson, model, tmp_path, caplog):
    jetson()
    (cache := tmp_path / "a file").touch()
    with Detector(model, device="dla:0", cache_dir=cache) as detector:
        assert detector.facts["engine"] == "not cached" and "must build it again" in caplog.text
    assert main(["build", str(model), "--device=dla:0", f"--cache-dir={cache}"]) == 2


def test_an_engine_that_cannot_be_cached_still_runs(jetson, model, monkeypatch, caplog):
    def full(*_):
        raise OSError(28, "No space left on device")

    jetson()
    monkeypatch.setattr(storage, "write_atomically", full)
    with Detector(model, device="dla:0", **EVERY_BOX) as detector:
        assert share_found(model, detector) > 0.97
    assert "the next start must build it again" in caplog.text and "No space left" in caplog.text


def test_the_same_engine_is_built_without_onnx_runtime(jetson, model, monkeypatch, caplog):
    def unusable(_):
        raise MissingDependencyError("it aborts here.\nInstall another.")

    jetson()
    monkeypatch.setattr(reference, "load_runtime", unusable)
    monkeypatch.setattr(reference, "_runtime", reference._runtime.__wrapped__)
    with Detector(model, device="dla:0", **EVERY_BOX) as detector:
        assert share_found(model, detector) > 0.97
    assert (detector.model.head.name, detector.facts["deviation"] < 0.05) == ("yolov8_maps", True)
    assert "checked in NumPy" in caplog.text and "Install another." in caplog.text


def test_tensorrt_s_warnings_are_shown_but_not_for_every_layer(jetson, split_model, caplog):
    world = jetson()
    world.warnings = [f"Missing scale and zero-point for tensor /conv{n}" for n in range(50)]
    world.warnings.append("Using an engine plan file across different models of devices")
    Detector(split_model, device="dla:0").close()
    shown = [each.message for each in caplog.records if "TensorRT warning" in each.message]
    assert len(shown) == 4 and "debug log" in shown[2] and "across different models" in shown[3]


def engine_of(model, device="dla:0"):
    with Detector(model, device=device) as detector:
        return Path(detector.facts["engine"])


@pytest.mark.parametrize("device", ["gpu", "dla:0"])
def test_an_engine_is_for_one_count_of_multiprocessors_and_one_l4t(
    jetson, model, monkeypatch, device, caplog
):
    world = jetson()
    engines = []
    for count, l4t in ((16, "36.4.3"), (8, "36.4.3"), (16, "36.4.4"), (16, "36.4.3")):
        world.driver.multiprocessors = count
        monkeypatch.setattr(cache, "read_l4t", lambda l4t=l4t: l4t)
        engines.append(engine_of(model, device))
    assert (len(set(engines)), builds(world)) == (3, 3) and "was built on" not in caplog.text
    engine_of(engines[1], device)
    assert "built on Orin sm_87, 8 multiprocessors, L4T 36.4.3, and this is" in caplog.text


@pytest.mark.parametrize(
    ("integrated", "writable", "reused"), [(0, True, True), (1, True, False), (1, False, True)]
)
def test_a_cache_from_the_first_release_is_used_where_it_is_safe_or_the_only_way(
    jetson, model, monkeypatch, integrated, writable, reused, caplog
):
    world = jetson()
    world.driver.integrated = integrated
    new = engine_of(model, "gpu")
    recipe = Recipe.of(model, Settings(), Device("gpu"))
    old = new.with_name(recipe.file_name(tensorrt=installed_api().version, hardware="Orin sm_87"))
    plan = Plan.read(new)
    for key in ("hardware", "fallback", "plain", "spot_check"):
        del plan.record[key]
    storage.cached(old, plan.to_bytes)
    new.unlink()
    monkeypatch.setattr(cache.os, "access", lambda _, mode: writable or mode != cache.os.W_OK)
    assert engine_of(model, "gpu") == (old if reused else new)
    assert ("another power mode" in caplog.text) == (not writable)


def test_the_missing_dla_compiler_is_named_with_its_package(monkeypatch, tmp_path):
    cause = "libnvdla_compiler.so: cannot open shared object file"
    (tmp_path / "tensorrt.py").write_text(f"raise ImportError({cause!r})")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tensorrt", raising=False)
    with pytest.raises(MissingDependencyError, match="apt install nvidia-l4t-dla-compiler"):
        installed_api.__wrapped__()


def test_a_file_newer_than_onnx_runtime_knows_still_runs_on_the_cpu(model):
    proto = onnx.load(model)
    proto.ir_version = 99
    onnx.save(proto, model)
    with Detector(model, device="cpu") as detector:
        assert detector.facts["device"] == "cpu" and len(detector.model.names) > 1
