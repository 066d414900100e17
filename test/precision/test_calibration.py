from dataclasses import replace

import numpy as np
import pytest
from precision.graphs import CLASSIFIER_BODY, classifier

from trt_infer_ros.building.precision.calibration import Calibration
from trt_infer_ros.building.precision.int8_nodes import int8_nodes, int8_tensors
from trt_infer_ros.building.precision.scales import format_cache, read_cache
from trt_infer_ros.building.precision.source import find_calibration
from trt_infer_ros.building.standard_model import StandardModel
from trt_infer_ros.building.tensorrt.recipe import Recipe
from trt_infer_ros.errors import ModelError
from trt_infer_ros.images.files import write_picture
from trt_infer_ros.models.builtin import BUILTINS
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.onnx_file import read_signature
from trt_infer_ros.models.source import locate_model
from trt_infer_ros.settings import Device, Settings

TENSORS = int8_tensors(classifier(), CLASSIFIER_BODY)


@pytest.fixture
def photos(tmp_path):
    for index, image in enumerate(np.random.default_rng(0).integers(0, 256, (6, 20, 30, 3))):
        write_picture(tmp_path / f"photos/{index}.png", image.astype(np.uint8))
    return tmp_path / "photos"


@pytest.fixture
def ask(tmp_path):
    def ask(calibration, *, proto=None, sha256="a" * 64, **options):
        proto = proto or classifier()
        options |= {"model": "net.onnx", "calibration": calibration, "cache_dir": tmp_path / "kept"}
        settings = Settings.parse(options | {"min_agreement": 0})
        model = Model.describe(read_signature(proto), settings)
        return find_calibration(proto, model, sha256, settings)

    return ask


def test_no_calibration_gives_no_scales(ask):
    assert ask(None) is None


def test_pictures_pass_through_the_models_preprocessing(ask, photos):
    plain, halved = ask(photos, mean="0", std="1"), ask(photos, mean="0", std="0.5")
    assert list(plain.scales) == TENSORS
    assert halved.scales["images"] == pytest.approx(2 * plain.scales["images"], rel=0.01)


def test_a_calibration_is_made_once_for_each_model_and_set_of_frames(ask, photos):
    first = ask(photos)
    written = first.path.stat().st_mtime_ns
    assert ask(photos).path.stat().st_mtime_ns == written
    assert ask(photos, proto=classifier(rewritten=True)).path == first.path
    assert ask(photos, sha256="b" * 64).path != first.path
    (photos / "0.png").unlink()
    assert ask(photos).path != first.path


def test_the_cache_file_serves_its_model_and_no_retrained_one(ask, photos):
    made = ask(photos)
    reused = ask(made.path)
    assert reused == made
    with pytest.raises(ModelError, match="belongs to another model"):
        ask(made.path, proto=classifier(seed=1), sha256="b" * 64)


def test_tensorrts_own_cache_is_judged_by_its_names(ask, tmp_path):
    path = tmp_path / "trtexec.cache"
    path.write_bytes(format_cache(dict.fromkeys([*TENSORS, "logits"], 0.5)))
    assert ask(path).scales == dict.fromkeys(TENSORS, 0.5)
    path.write_bytes(format_cache({"images": 0.5, "/model.0/Conv_output_0": 0.5}))
    with pytest.raises(ModelError, match=r"another model: it has scales for 1 of .* 7 INT8"):
        ask(path)


def test_gaps_in_a_cache_are_filled_or_reported(ask, tmp_path, caplog):
    path = tmp_path / "translated.cache"
    path.write_bytes(format_cache({"images": 0.5, "a": 0.25, "shortcut": 0.5}))
    assert ask(path).scales == {"images": 0.5, "stem": 0.25, "a": 0.25, "shortcut": 0.5}
    assert "no scale for 3 tensors" in caplog.text


def test_a_missing_path_is_named(ask, tmp_path):
    with pytest.raises(ModelError, match="absent does not exist"):
        ask(tmp_path / "absent")


@pytest.mark.parametrize("name", ["detr-resnet-50", "resnet-50"])
def test_each_builtin_ships_scales_for_its_weights(name):
    marks = [key for key in read_cache(BUILTINS[name].calibration) if "/model/" in key]
    assert marks == [f"trt_infer_ros/model/{BUILTINS[name].weights_sha256}"]


@pytest.mark.parametrize("name", ["detr-resnet-50", "resnet-50"])
def test_each_builtin_s_scales_were_judged_on_other_photos(name):
    assert Calibration.read(BUILTINS[name].calibration).tally.holds(0.95)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["detr-resnet-50", "resnet-50"])
def test_the_shipped_scales_cover_the_builtin(name):
    settings = Settings.parse({"model": name})
    standard = StandardModel.load(locate_model(settings), settings)
    nodes = int8_nodes(standard.proto)
    assert all(node.startswith("backbone/") for node in nodes)
    assert list(standard.calibration(settings).scales) == int8_tensors(standard.proto, nodes)


@pytest.mark.hub
def test_a_builtin_with_other_preprocessing_gives_up_its_scales():
    settings = Settings.parse({"model": "resnet-50", "mean": 0.5})
    recipe = Recipe.of(locate_model(settings), settings, Device("dla"))
    assert recipe.options.precision == "fp16" and "was made with mean" in recipe.why_not_int8


@pytest.mark.parametrize("change", [{"mean": 0.3}, {"std": 0.3}, {"channel_order": "bgr"}])
def test_a_cache_is_refused_once_the_preprocessing_has_changed(ask, photos, change):
    with pytest.raises(ModelError, match=f"was made with {next(iter(change))}"):
        ask(ask(photos).path, **change)


def test_a_cache_holds_every_choice_even_as_windows_saves_it(ask, photos, tmp_path):
    made = replace(ask(photos), fp16=["größe: 1", "stem"])
    path = tmp_path / "copied.cache"
    path.write_bytes(b"\xef\xbb\xbf" + made.to_bytes().replace(b"\n", b"\r\n"))
    read = Calibration.read(path)
    assert read == replace(made, path=path) and read.key == made.key
    assert read.gains and read.means
    assert read.key != replace(made, fp16=[]).key != replace(made, fp16=[], gains={}).key


def test_a_cache_of_scales_alone_opens_and_keeps_its_engine_s_name(ask, tmp_path):
    scales = dict.fromkeys(TENSORS, 0.5)
    path = tmp_path / "released.cache"
    path.write_bytes(format_cache(scales | {f"trt_infer_ros/model/{'a' * 64}": 1.0}))
    assert ask(path, mean=0.3).key == sorted(scales.items())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"note/fp16 []", b"note/fp16 ["),
        (b"note/fp16 []", b"note/fp16 3"),
        (b"note/fp16", b"note/unknown"),
        (b'note/means {"images": "', b'note/means {"images": "!'),
        (b'note/means {"images": "', b'note/means {"images": "AAAAAAAA'),
        (b'"kept"', b'"lost"'),
    ],
)
def test_a_damaged_note_is_named(ask, photos, tmp_path, old, new):
    content = ask(photos).path.read_bytes()
    assert old in content
    (tmp_path / "edited.cache").write_bytes(content.replace(old, new))
    with pytest.raises(ModelError, match="is damaged"):
        ask(tmp_path / "edited.cache")
