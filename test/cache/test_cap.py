"""What the cache's cap and `trt-infer cache` remove, and what they never do."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from filelock import FileLock

from trt_infer_ros.cache.entries import list_entries
from trt_infer_ros.cache.use import use_if_cached, use_or_make
from trt_infer_ros.models.source import locate_model
from trt_infer_ros.settings import ModelSettings
from trt_infer_ros.storage import cached, checksum_path, lock_path
from trt_infer_ros.tools.cli.main import main

MEGABYTE = bytes(1_000_000)
BUILT_IN = "net-64x64-0123abcd-v2"


class Cache:
    """Each entry is a megabyte, and was last used in the order in which it was added."""

    def __init__(self, folder):
        self.folder = folder
        self._clock = 0

    def settings(self, **options):
        return ModelSettings(cache_dir=self.folder, **options)

    def engine(self, model):
        return self.folder / f"engines/{model}-gpu-fp16-b1-{'0' * 16}.engine"

    def add(self, entry, **options):
        path = entry if isinstance(entry, Path) else self.engine(entry)
        with ExitStack() as owner:
            use_or_make(path, lambda: MEGABYTE, self.settings(**options), owner)
        self._clock += 1
        os.utime(checksum_path(path), (self._clock, self._clock))
        return path

    def use(self, model, **options):
        with ExitStack() as owner:
            assert use_if_cached(self.engine(model), self.settings(**options), owner)

    def download(self):
        repository = self.folder / "hub/models--owner--net"
        snapshot = repository / "snapshots" / ("0123abcd" * 5)
        snapshot.mkdir(parents=True)
        (repository / "blobs").mkdir()
        for name in ("config.json", "model.safetensors"):
            (repository / "blobs" / name).write_bytes(MEGABYTE)
            (snapshot / name).symlink_to(f"../../blobs/{name}")
        return snapshot

    @property
    def models(self):
        return sorted(path.name.split("-")[0] for path in self.folder.glob("engines/*.engine"))


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture
def verb(cache, capsys):
    def verb(*words, status=0):
        assert main(["cache", *words, f"--cache-dir={cache.folder}"]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in words else printed.out + printed.err

    return verb


def test_what_was_used_longest_ago_goes_first_with_all_its_files(cache):
    for model in "abc":
        cache.add(model, cache_max_mb=3)
    cache.use("a")
    cache.add("d", cache_max_mb=3)
    assert cache.models == ["a", "c", "d"]
    assert not list(cache.folder.glob("engines/b-*"))
    cache.add("e", cache_max_mb=0)
    assert cache.models == ["a", "c", "d", "e"]


def test_what_another_process_uses_stays_until_that_is_killed(cache):
    program = """import sys, pathlib
from trt_infer_ros.cache.holds import hold
hold(pathlib.Path(sys.argv[1]))
print(flush=True)
input()"""
    command = sys.executable, "-c", program, cache.add("a")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        user.stdout.readline()
        cache.add("b")
        cache.add("c", cache_max_mb=1)
        assert cache.models == ["a", "c"]
        user.kill()
    cache.add("d", cache_max_mb=1)
    assert cache.models == ["d"]


def test_a_copied_cache_and_one_from_the_first_release_stay(cache, tmp_path, caplog):
    builder = Cache(tmp_path / "builder")
    builder.add("a")
    shutil.copytree(builder.folder, cache.folder)
    cached(cache.engine("b"), lambda: MEGABYTE)
    cache.add("c", cache_max_mb=1)
    assert cache.models == ["a", "b", "c"]
    assert "holds 3 MB that are in use or could not be got back" in caplog.text


def test_what_a_robot_without_builds_has_used_stays(cache):
    cache.add("a")
    cache.use("a", allow_build=False)
    cache.engine("a").write_bytes(b"damaged")
    cache.add("a")
    cache.add("b")
    cache.add("c", cache_max_mb=1, allow_build=False)
    assert cache.models == ["a", "b", "c"]
    cache.add("d", cache_max_mb=1)
    assert cache.models == ["a", "c", "d"]


def test_an_entry_that_was_given_by_its_path_stays(cache):
    locate = "from trt_infer_ros.models.source import *; import sys\n"
    locate += "locate_model(ModelSettings(model=sys.argv[1]))"
    subprocess.run([sys.executable, "-c", locate, cache.add("a")], check=True)
    cache.add("b", cache_max_mb=1)
    assert cache.models == ["a", "b"]


def test_the_user_s_files_are_neither_counted_nor_removed(cache, verb, tmp_path):
    cache.add("a")
    (cache.folder / "env").mkdir()
    own = [cache.folder / name for name in ("engines/own.engine", "env/python", "notes.partial")]
    own += [cache.engine("unsummed"), tmp_path / "elsewhere"]
    for path in own:
        path.write_bytes(MEGABYTE)
    checksum_path(own[0]).touch()
    cache.engine("linked").symlink_to(own[-1])
    checksum_path(cache.engine("linked")).touch()
    assert verb("list", "--json")["bytes"] == len(MEGABYTE)
    verb("prune", "*")
    assert all(path.exists() for path in own)
    assert cache.models == ["linked", "own.engine", "unsummed"]


def test_a_built_in_model_goes_only_while_its_weights_are_there(cache):
    model = cache.add(cache.folder / f"models/{BUILT_IN}.onnx")
    calibration = cache.add(cache.folder / f"calibrations/net-{'0' * 16}.cache")
    cache.add("a", cache_max_mb=1)
    assert model.exists()
    snapshot = cache.download()
    cache.add("b", cache_max_mb=1)
    assert not model.exists()
    assert calibration.exists() and (snapshot / "model.safetensors").exists()


def test_a_model_that_is_assembled_again_keeps_its_engines(cache):
    cache.add(BUILT_IN)
    cache.add("other")
    cache.add(cache.folder / f"models/{BUILT_IN}.onnx", cache_max_mb=1)
    assert cache.models == ["net"]


def test_what_a_killed_writer_has_left_goes_but_not_what_is_being_written(cache):
    cache.add("a")
    left, growing = (Path(f"{cache.engine(model)}.partial") for model in "bc")
    left.write_bytes(MEGABYTE)
    growing.write_bytes(MEGABYTE)
    with FileLock(lock_path(cache.engine("c"))):
        cache.add("d", cache_max_mb=1)
    assert growing.exists() and not left.exists()


def test_prune_applies_the_cap_and_a_dry_run_only_says_so(cache, verb):
    for model in "abc":
        cache.add(model)
    assert "Removed nothing." in verb("prune")
    assert "Would remove engines/a-gpu" in verb("prune", "--cache-max-mb=2", "--dry-run")
    assert cache.models == ["a", "b", "c"]
    report = verb("prune", "--cache-max-mb=2", "--json")
    assert report["removed"] == [f"engines/{cache.engine('a').name}"]
    assert (report["bytes"], cache.models) == (2_000_000, ["b", "c"])


def test_prune_removes_a_kept_entry_by_name_unless_it_is_in_use(cache, verb, caplog):
    snapshot = cache.download()
    cache.add("a", allow_build=False)
    cache.add("b")
    assert "no entry 'z*'" in verb("prune", "a-*", "z*", status=2)
    with ExitStack() as owner:
        use_if_cached(cache.engine("b"), cache.settings(), owner)
        listed = {each["name"][:9]: each for each in verb("list", "--json")["entries"]}
        assert listed["engines/b"]["in_use"] and listed["hub/model"]["bytes"] == 2_000_000
        assert "kept: needed where allow_build is false" in verb("list", "a-*")
        report = verb("prune", "engines/*", "hub/*", "--json", status=1)
    assert (len(report["removed"]), len(report["in_use"])) == (2, 1)
    assert cache.models == ["b"] and not snapshot.exists()


def test_a_download_that_is_the_model_is_in_use(cache):
    snapshot = cache.download()
    (snapshot / "net.onnx").symlink_to("../../blobs/model.safetensors")
    assert not list_entries(cache.folder)[0].is_in_use()
    locate_model(cache.settings(model=f"hf://owner/net@{snapshot.name}/net.onnx"))
    assert list_entries(cache.folder)[0].is_in_use()


def test_the_robot_s_file_names_the_cache_and_forbids_a_blind_prune(cache, tmp_path, capsys):
    cache.add("a")
    cache.add("b")
    values = f"cache_dir: {cache.folder}, cache_max_mb: 1, allow_build: false"
    (file := tmp_path / "robot.yaml").write_text(f"/**: {{ros__parameters: {{{values}}}}}")
    assert main(["cache", "list", f"--params-file={file}"]) == 0
    assert f"{cache.folder} holds 2.0 MB, of 1 MB." in capsys.readouterr().out
    assert main(["cache", "prune", f"--params-file={file}"]) == 2
    assert cache.models == ["a", "b"]
