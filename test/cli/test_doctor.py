import argparse
import json
from dataclasses import replace

import pytest
from health import trees

from trt_infer_ros.backends.tensorrt.probe import Probe
from trt_infer_ros.errors import SetupError
from trt_infer_ros.tools.cli import doctor

JETPACK_6 = Probe(
    tensorrt="10.3.0", cuda="12.6", nvrtc="12.6", gpus=["Orin"], dla_cores=2, problem=None
)


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    trees.use_dds(monkeypatch, tmp_path, trees.fast_dds_profile())

    def run(root, *flags, probe=JETPACK_6):
        if probe:
            monkeypatch.setattr("trt_infer_ros.tools.cli.doctor.probe", lambda: probe)
        parser = argparse.ArgumentParser()
        doctor.configure(parser)
        status = doctor.run(parser.parse_args(["--root", str(root), *flags]))
        return status, capsys.readouterr().out

    return run


def findings(output):
    return {finding["key"]: finding for finding in json.loads(output)["findings"]}


def test_warnings_pass_and_nothing_is_changed(run, tmp_path):
    def snapshot():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    trees.jetpack6(tmp_path, mode=1)
    before = snapshot()
    status, output = run(tmp_path, "--json")
    assert (status, json.loads(output)["machine"]["module"]) == (0, "AGX Orin 64 GB")
    assert [key for key, f in findings(output).items() if f["level"] != "OK"] == ["power_mode"]
    assert snapshot() == before


def test_the_real_probe_is_reported(run, tmp_path):
    _, output = run(tmp_path, "--json", probe=None)
    healthy = json.loads(output)["tensorrt"]["problem"] is None
    assert (findings(output)["tensorrt"]["level"] == "OK") == healthy


@pytest.mark.parametrize(("gpus", "status"), [(["Orin"], 1), ([], 0)])
def test_broken_tensorrt_fails_only_beside_a_gpu(run, tmp_path, gpus, status):
    broken = replace(JETPACK_6, tensorrt=None, gpus=gpus, problem="It is absent.\nInstall it.")
    result, output = run(tmp_path, "--json", probe=broken)
    assert (result, json.loads(output)["passed"]) == (status, status == 0)
    assert findings(output)["tensorrt"]["fix"] == "Install it."


@pytest.mark.parametrize(
    ("module", "tensorrt", "cores", "level", "words"),
    [
        (trees.ORIN_NX_8, "10.3.0", 1, "OK", "can use: 1"),
        (trees.AGX_ORIN, "10.16.2.10", 0, "WARN", "no DLA support"),
        (trees.AGX_ORIN, "11.3.0", 0, "WARN", "no DLA support"),
        (trees.AGX_ORIN, "10.3.0", 0, "WARN", "--runtime nvidia"),
        (trees.AGX_ORIN, "11.4.1", 0, "WARN", "--runtime nvidia"),
        (trees.AGX_ORIN, "11.5.0", 0, "WARN", "no DLA support"),
    ],
)
def test_dla_cores_against_the_module(run, tmp_path, module, tensorrt, cores, level, words):
    probe = replace(JETPACK_6, tensorrt=tensorrt, dla_cores=cores)
    dla = findings(run(trees.jetpack6(tmp_path, module=module), "--json", probe=probe)[1])["dla"]
    assert dla["level"] == level
    assert words in dla["message"] + dla["fix"]


def test_thor_is_not_blamed_for_having_no_dla(run, tmp_path):
    probe = replace(JETPACK_6, tensorrt="10.13.2", dla_cores=0)
    assert "dla" not in findings(run(trees.jetpack7(tmp_path), "--json", probe=probe)[1])


def test_the_table_shows_read_text_as_it_is(run, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "70")
    trees.use_dds(monkeypatch, tmp_path)
    trees.jetpack6(tmp_path, mode=1, modes=("MAXN", "[/bold]:smile:15W\x1b[2J"))
    _, output = run(tmp_path)
    assert "[/bold]:smile:15W" in output
    assert "\x1b[2J" not in output
    assert any("export FASTRTPS" in line and line.endswith(".xml`") for line in output.split("\n"))


def test_a_root_that_is_no_folder(run, tmp_path):
    with pytest.raises(SetupError, match="is not a folder"):
        run(tmp_path / "absent")
