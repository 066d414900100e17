"""`process --ray` on two Ray nodes, each a computer of its own. They share the test's folder."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

import pytest
from support.computers import Computer
from support.models import colour_yolo
from support.recordings import lines_of, make_bag

from trt_infer_ros.bags import Bag

pytest.importorskip("ray")

HEAD_ADDRESS = "192.0.2.1:6379"
FRAMES = 600
PATIENCE_S = 300  # only a failing test waits this long
# On the doomed node it stops in the middle of a recording. On the other, it waits for that death.
STALLING = f"""
import os, pathlib, time
from trt_infer_ros.models.heads import YoloV8

FOLDER = pathlib.Path(__file__).parent

class Stalling(YoloV8):
    calls = 0

    def decode(self, outputs, size, threshold):
        Stalling.calls += 1
        if Stalling.calls == {FRAMES - 100} and "DOOMED" in os.environ:
            (FOLDER / f"stalled-{{os.getpid()}}").touch()
            time.sleep({PATIENCE_S})
        while "SURVIVOR" in os.environ and not (FOLDER / "killed").exists():
            time.sleep(0.1)
        return super().decode(outputs, size, threshold)
"""


class Cluster:
    """The head runs one recording at a time, and the other node three."""

    def __init__(self, folder, stack):
        self.folder = folder
        self.model = colour_yolo(folder / "small.onnx", size=(160, 160))
        (folder / "stalling.py").write_text(STALLING)
        # The path of a socket in pytest's folder would be too long.
        state = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        self.head = stack.enter_context(Computer("head"))
        self.other = stack.enter_context(Computer("other"))
        self.head.connect(self.other)
        for computer in (self.head, self.other):
            computer.environment["PYTHONPATH"] += f":{folder}"
            computer.environment["RAY_USAGE_STATS_ENABLED"] = "0"
        as_head = "--head", "--include-dashboard=false", f"--temp-dir={state}"
        self._start_node(self.head, "SURVIVOR", "192.0.2.1", *as_head, "--num-cpus=1")
        as_other = f"--address={HEAD_ADDRESS}", "--num-cpus=3"
        self._start_node(self.other, "DOOMED", "192.0.2.2", *as_other)

    def _start_node(self, computer, role, address, *flags):
        ray = sys.executable, "-m", "ray.scripts.scripts"
        own = f"--node-ip-address={address}", "--object-store-memory=100000000"
        log = self.folder / f"{role}.log"
        with log.open("w") as file:
            status = subprocess.call(
                computer.command(*ray, "start", *own, *flags),
                env=computer.environment | {role: "1"},
                stdout=file,
                stderr=file,
            )
        assert status == 0, log.read_text()

    def process(self, *words, prefix=()):
        """Starts the command on the head."""
        flags = f"--model={self.model}", "--device=cpu", "--json"
        verb = sys.executable, "-m", "trt_infer_ros", "process"
        command = self.head.command(*prefix, *verb, *words, *flags)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=self.head.environment, **pipes)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack)


def recordings_of(run, status=0):
    printed, logged = run.communicate(timeout=PATIENCE_S)
    assert run.returncode == status, printed + logged
    return json.loads(printed)["recordings"]


def messages_in(path):
    with Bag(path) as bag:
        assert not bag.warnings
        return [(each.topic, each.time_ns, bytes(each.data)) for each in bag.messages()]


def test_no_output_is_written_where_the_user_would_not_find_it(cluster):
    folder = cluster.folder / "private"
    folder.mkdir()
    own_disk = "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', folder
    source = make_bag(cluster.folder / "short", 2)
    run = cluster.process(source, f"--ray={HEAD_ADDRESS}", f"--output={folder}", prefix=own_disk)
    (recording,) = recordings_of(run, status=1)
    assert f"does not see this computer's {folder}.\n" in recording["error"]
    assert not list(folder.iterdir())


def test_nothing_is_lost_or_doubled_when_a_node_is_killed(cluster):
    """It leaves the cluster with one node, so it comes last."""
    shared = cluster.folder
    sources = [make_bag(shared / name, FRAMES + more, jpeg=False) for more, name in enumerate("ab")]
    formats = {"bag": ("--format=bag", "--copy-source"), "jsonl": ("--format=jsonl",)}
    on_ray = f"--ray={HEAD_ADDRESS}", "--head=stalling:Stalling"
    runs = []
    for name, flags in formats.items():
        runs.append(cluster.process(*sources, *flags, *on_ray, f"--output={name}"))
    deadline = time.monotonic() + PATIENCE_S
    while len(list(shared.glob("stalled-*"))) < 3:
        assert time.monotonic() < deadline
        for run in runs:
            assert run.poll() is None, run.communicate()
        time.sleep(0.1)
    for begun in ("bag/*/*.mcap", "jsonl/*.jsonl"):
        assert any(file.stat().st_size for file in shared.glob(begun))
    cluster.other.kill()
    (shared / "killed").touch()

    for run in runs:
        reported = [(each["status"], each["frames"]) for each in recordings_of(run)]
        assert reported == [("finished", FRAMES), ("finished", FRAMES + 1)]
    for name, flags in formats.items():
        recordings_of(cluster.process(*sources, *flags, f"--output=alone/{name}"))
        files = [
            sorted(each.relative_to(folder) for each in folder.rglob("*"))
            for folder in (shared / name, shared / "alone" / name)
        ]
        assert files[0] == files[1]
    for name in "ab":
        assert messages_in(shared / "bag" / name) == messages_in(shared / "alone/bag" / name)
        lines = lines_of(shared / f"jsonl/{name}.jsonl")
        assert lines == lines_of(shared / f"alone/jsonl/{name}.jsonl")
