import json
import subprocess
import sys

import pytest
from support.models import colour_yolo

from trt_infer_ros.tools.cli.main import main


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return colour_yolo(tmp_path_factory.mktemp("models") / "small.onnx", size=(160, 160))


@pytest.fixture
def command(tmp_path):
    """Runs trt-infer in the test's folder, where ROS cannot be found."""
    script = (
        "import os, sys; os.environ.pop('AMENT_PREFIX_PATH', None); sys.modules['rclpy'] = None\n"
        "{before}\nfrom trt_infer_ros.tools.cli.main import main; sys.exit(main())"
    )

    def run(*words, status=0, before="", device="cpu", wait=True):
        line = [sys.executable, "-c", script.format(before=before), *map(str, words)]
        how = {"cwd": tmp_path, "text": True, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        if not wait:
            return subprocess.Popen([*line, f"--device={device}"], **how)
        done = subprocess.run([*line, f"--device={device}"], **how)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        done.json = json.loads(done.stdout) if "--json" in words else None
        return done

    return run


@pytest.fixture
def run(tmp_path, model, monkeypatch, capsys, caplog):
    """Runs `process` in this process. Returns all that it says, or with --json the recordings."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        caplog.clear()
        try:
            ended = main(["process", f"--model={model}", "--device=cpu", *map(str, words)])
        except SystemExit as refusal:
            ended = refusal.code
        printed, logged = capsys.readouterr()
        assert ended == status, logged + caplog.text
        if "--json" in words:
            return json.loads(printed)["recordings"]
        return printed + logged + caplog.text

    return run
