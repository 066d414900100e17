"""`trt-infer share` as a command."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from trt_infer_ros.storage import default_cache_dir
from trt_infer_ros.transport.shared.library import NAME, library

SHOW = "import json, sys; print(json.dumps([sys.argv[1:], open('/proc/self/maps').read()]))"


def share(*words, **environment):
    command = sys.executable, "-m", "trt_infer_ros", "share", *map(str, words)
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


@pytest.mark.parametrize("separator", [["--"], []])
def test_the_command_gets_its_words_untouched(separator):
    words = ["model:=a b", "--topics", "--ros-args", "-p", "device:=0", "--", "--help", ""]
    given, maps = json.loads(share(*separator, sys.executable, "-c", SHOW, *words).stdout)
    assert given == words and NAME in maps


def test_the_exit_status_the_signals_and_other_preloads_are_the_command_s():
    assert share("--", "sh", "-c", "exit 7").returncode == 7
    assert share("--", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE
    nested = sys.executable, "-m", "trt_infer_ros", "share", "--", "printenv", "LD_PRELOAD"
    preloaded = share("--", *nested, LD_PRELOAD="libm.so.6").stdout.strip()
    assert preloaded == f"libm.so.6:{library(default_cache_dir())}"


def test_a_cache_needs_no_compiler_and_may_have_a_space_in_its_name(tmp_path):
    cache = tmp_path / "my cache"
    refused = share(f"--cache-dir={cache}", "--", "true", PATH=str(tmp_path), CXX="")
    assert refused.returncode == 2 and "apt install g++" in refused.stderr
    shutil.copytree(library(default_cache_dir()).parent, cache / "share", dirs_exist_ok=True)
    done = share(f"--cache-dir={cache}", "--", sys.executable, "-c", SHOW, PATH=str(tmp_path))
    assert str(cache) in json.loads(done.stdout)[1] and not done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "no command to run"),
        (["--"], "no command to run"),
        (["--", "no-such-driver"], "cannot run 'no-such-driver'"),
        (["--topics", "/a b", "--", "true"], "not a full topic name"),
        (["--topics", "/a", "/b", "--", "true"], "commas between the topics"),
        (["--group", "no-such-group", "--", "true"], "has no group"),
    ],
)
def test_bad_input_is_named(words, message):
    done = share(*words)
    assert done.returncode == 2 and message in done.stderr


def test_a_compiler_that_fails_is_quoted(tmp_path):
    done = share(f"--cache-dir={tmp_path}", "--", "true", CXX="g++ --no-such-flag")
    assert done.returncode == 2 and "--no-such-flag" in done.stderr and "C++17" in done.stderr


def test_the_library_brings_no_c_plus_plus_runtime_and_exports_only_its_hooks():
    def words_of(*command):
        return subprocess.check_output([*command, library(default_cache_dir())], text=True).split()

    assert not [word for word in words_of("readelf", "-d") if "stdc++" in word or "gcc" in word]
    exported = words_of("nm", "-D", "--defined-only")[2::3]
    assert [name for name in exported if not name.startswith("rcl_")] == ["connect"]


def test_a_compiler_s_command_that_cannot_be_read_is_named(tmp_path):
    done = share(f"--cache-dir={tmp_path}", "--", "true", CXX='"')
    assert done.returncode == 2 and "CXX is not a command" in done.stderr
