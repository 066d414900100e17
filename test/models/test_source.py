import hashlib

import onnx
import pytest
from support.models import colour_classifier, colour_yolo

from trt_infer_ros import Detector, backends
from trt_infer_ros.errors import ModelError, SettingsError
from trt_infer_ros.images.files import PHOTOS
from trt_infer_ros.models.builtin import BUILTINS
from trt_infer_ros.models.hub import download
from trt_infer_ros.models.source import checksum_of, locate_model
from trt_infer_ros.settings import Settings
from trt_infer_ros.tools.cli.main import main

DETR = BUILTINS["detr-resnet-50"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("detr-resnet50", "Did you mean 'detr-resnet-50'"),
        ("best.pt", "yolo export model=best.pt format=onnx"),
        ("hf://owner/repo", "hf://owner/repo/file.onnx"),
        ("absent.onnx", "'/.*absent.onnx' is neither"),
        ("/", "neither a file nor a built-in"),
    ],
)
def test_a_model_that_cannot_be_found_is_explained(model, message):
    with pytest.raises(ModelError, match=message):
        locate_model(Settings(model=model))


@pytest.mark.hub
def test_a_download_is_checked_repaired_and_then_needs_no_network(tmp_path, monkeypatch):
    def fetch(sha256=DETR.config_sha256):
        return download(DETR.repo, "config.json", tmp_path, revision=DETR.revision, sha256=sha256)

    with pytest.raises(ModelError, match="expected checksum"):
        fetch("0" * 64)
    fetch().write_text("damaged")
    assert hashlib.sha256(fetch().read_bytes()).hexdigest() == DETR.config_sha256
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    address = f"hf://{DETR.repo}@{DETR.revision}/config.json"
    assert locate_model(Settings(model=address, cache_dir=tmp_path)) == fetch()


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def test_a_detector_shows_its_file_s_checksum_and_refuses_another(colour_model):
    right = sha256(colour_model.read_bytes())
    for pin in (None, right.upper()):
        with Detector(colour_model, device="cpu", model_sha256=pin) as detector:
            assert detector.facts["model_sha256"] == right
    with pytest.raises(ModelError, match=f"has the SHA-256 {right}, and model_sha256 is a{{64}}"):
        Detector(colour_model, device="cpu", model_sha256="a" * 64)


@pytest.mark.parametrize("verb", ["detect --model", "inspect", "build", "bench --model"])
def test_a_verb_refuses_another_file(colour_model, capsys, verb):
    pictures = [str(PHOTOS)] if "detect" in verb else []
    flags = "--device=cpu", f"--model-sha256={'1' * 64}"
    assert main([*verb.split(), str(colour_model), *pictures, *flags]) == 2
    assert sha256(colour_model.read_bytes()) in capsys.readouterr().err


def test_the_second_stage_has_a_checksum_of_its_own(colour_model, tmp_path):
    classifier = colour_classifier(tmp_path / "classifier.onnx")
    options = {"model_sha256": sha256(colour_model.read_bytes()), "secondary.model": classifier}
    Detector(colour_model, device="cpu", **options).close()
    options["secondary.model_sha256"] = options["model_sha256"]
    with pytest.raises(ModelError, match=r"^secondary: .*classifier.onnx has the SHA-256"):
        Detector(colour_model, device="cpu", **options)


def test_a_plan_has_its_own_checksum_and_a_built_in_that_of_its_weights(tmp_path):
    plan = tmp_path / "model.engine"
    plan.write_bytes(b"\xff no ONNX file, whatever it holds: \x0a\x08location")
    assert checksum_of(Settings(model=str(plan))) == sha256(plan.read_bytes())
    assert checksum_of(Settings(model=DETR.name, input_size=(320, 320))) == DETR.weights_sha256
    for model in (str(plan), DETR.name):
        with pytest.raises(ModelError, match="has the SHA-256"):
            locate_model(Settings(model=model, model_sha256="a" * 64, cache_dir=tmp_path))
    assert list(tmp_path.iterdir()) == [plan], "nothing was downloaded"


def test_weights_in_a_file_of_their_own_count_too(colour_model, tmp_path):
    model = tmp_path / "model.onnx"
    weights = tmp_path / "model.data"
    onnx.save(onnx.load(colour_model), model, save_as_external_data=True, location=weights.name)
    both = sha256(model.read_bytes() + weights.read_bytes())
    settings = Settings(model=str(model), model_sha256=both)
    assert locate_model(settings) == model
    weights.write_bytes(bytes(weights.stat().st_size))
    with pytest.raises(ModelError, match=r"followed by model\.data"):
        locate_model(settings)


def test_a_file_that_is_replaced_while_it_loads_gets_no_false_checksum(tmp_path, monkeypatch):
    model = colour_yolo(tmp_path / "model.onnx", size=(32, 32))
    open_runner = backends.open_runner

    def open_then_replace(settings, device):
        runner = open_runner(settings, device)
        colour_yolo(model, size=(64, 64))
        return runner

    monkeypatch.setattr(backends, "open_runner", open_then_replace)
    with Detector(model, device="cpu") as detector:
        assert detector.model.preprocessing.size == (64, 64)
        assert detector.facts["model_sha256"] == sha256(model.read_bytes())


def test_a_stale_copy_from_the_hub_is_fetched_again(tmp_path, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    repo = tmp_path / "hub/models--owner--repo"
    published = [b"old"]

    def fetch(filename, **_):
        if not published:
            raise ConnectionError("no network")
        commit = sha256(published[0])[:40]
        file = repo / "snapshots" / commit / filename
        for path, content in ((file, published[0]), (repo / "refs/main", commit.encode())):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return str(file)

    def located(content=None):
        pin = content and sha256(content)
        settings = Settings(model="hf://owner/repo/a/b.onnx", model_sha256=pin, cache_dir=tmp_path)
        return locate_model(settings).read_bytes()

    monkeypatch.setattr(hub, "hf_hub_download", fetch)
    assert located() == b"old"
    published[0] = b"new"
    assert located() == b"old"
    assert located(b"new") == b"new"
    with pytest.raises(ModelError, match=f"b.onnx has the SHA-256 {sha256(b'new')}"):
        located(b"other")
    published.clear()
    assert located(b"old") == b"old"
    with pytest.raises(ModelError, match=r"no cached copy .* has model_sha256, .* no network"):
        located(b"other")


def test_a_checksum_that_has_become_a_number_is_whole_or_refused():
    digits = "1234567890" * 6 + "1234"
    assert Settings.parse({"model_sha256": int(digits)}).model_sha256 == digits
    for number in (float(digits), int("0" + digits[1:])):
        with pytest.raises(SettingsError, match="in quotes"):
            Settings.parse({"model_sha256": number})
