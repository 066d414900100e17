import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import pytest
from support.checkout import ROOT
from support.made_once import made_once
from support.shared import new_topic

from trt_infer_ros.transport.shared.address import socket_path
from trt_infer_ros.transport.shared.reader import RingReader

SHARE = sys.executable, "-m", "trt_infer_ros", "share"


class Driver:
    """A process that obeys one command a line, as driver.cpp does."""

    def __init__(self, command, log, environment=None):
        self._log = log
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                env=os.environ | (environment or {}),
            )

    def ask(self, *words):
        print(*words, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def __call__(self, *words):
        assert self.ask(*words) == "ok", self.log

    @property
    def log(self):
        return self._log.read_text()

    def end(self):
        self.process.communicate(timeout=120)
        assert self.process.returncode == 0, self.log

    def close(self):
        self.process.kill()
        self.process.wait()


def compiled_driver(*flags):
    from benchmarks.driver import compile_driver

    def make(folder):
        source = Path(__file__).with_name("driver.cpp")
        compile_driver(source, folder / "driver", [*flags, "-rdynamic", f"-I{ROOT}/include"])

    return made_once(f"driver{''.join(flags).replace('=', '-')}", make) / "driver"


@pytest.fixture(autouse=True)
def compiler():
    if not shutil.which("g++"):
        pytest.skip("g++ is not installed")


@pytest.fixture
def topic():
    topic = new_topic()
    yield topic
    socket_path(topic).unlink(missing_ok=True)


@pytest.fixture
def start(tmp_path):
    """Starts a Driver, given its whole command."""
    with ExitStack() as stack:

        def start(*command, environment=None):
            log = tmp_path / f"driver-{len(list(tmp_path.glob('driver-*')))}.log"
            return stack.enter_context(closing(Driver(command, log, environment)))

        yield start


@pytest.fixture
def share(start):
    """Starts a Driver under the real verb."""
    return partial(start, *SHARE)


@pytest.fixture
def program():
    """Gives driver.cpp, compiled with the flags that it is given."""
    return compiled_driver


@pytest.fixture
def connect(topic):
    with ExitStack() as stack:
        yield lambda name=topic: stack.enter_context(closing(RingReader.connect(socket_path(name))))
