"""Helpers for tests of shared frames."""

import atexit
import itertools
import mmap
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from support.encodings import fields_of
from trt_infer_ros.transport.shared.linux import sealed_file
from trt_infer_ros.transport.shared.protocol import Descriptor, Ring

ROOT = Path(__file__).parents[2]
_numbers = itertools.count()


def send_fields(
    frames, bgr, encoding, *, padding=0, big_endian=False, frame_id="", stamp_ns=None, **coding
):
    """Publishes the very bytes that a driver would put in an Image."""
    fields = fields_of(bgr, encoding, padding=padding, big_endian=big_endian, **coding)
    data = np.frombuffer(fields.pop("data"), np.uint8)
    slot = frames.reserve(len(data))
    slot.data[:] = data
    frames.send(slot, big_endian=big_endian, frame_id=frame_id, stamp_ns=stamp_ns, **fields)


def new_topic():
    return f"/shared_{os.getpid()}_{next(_numbers)}/image"


def pattern(size, stamp_ns):
    """What a puppet writes in the frame with that stamp."""
    return ((np.arange(size) + stamp_ns) % 251).astype(np.uint8).tobytes()


def is_intact(frame):
    return frame.image.data == pattern(len(frame.image.data), frame.image.header.stamp_ns)


def held_by(pid="self"):
    """How many rings that process has mapped, and how many files it has open."""
    rings = Path(f"/proc/{pid}/maps").read_text().count("memfd:trt_infer_frames")
    return rings, len(os.listdir(f"/proc/{pid}/fd"))


@cache
def compiled(source):
    """The program made from a C++ file of this repository. Any warning fails the test."""
    if not shutil.which("g++"):
        pytest.skip("g++ is not installed")
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    flags = "-std=c++17 -pthread -Wall -Wextra -Wpedantic -Werror -D_GLIBCXX_ASSERTIONS -Iinclude"
    subprocess.run(["g++", *flags.split(), source, "-o", f"{folder}/program"], cwd=ROOT, check=True)
    return f"{folder}/program"


class Puppet:
    """A camera or a reader in a process of its own. test/shared/puppet.py lists its commands."""

    def __init__(self, language):
        python = [sys.executable, ROOT / "test/shared/puppet.py"]
        command = python if language == "python" else [compiled("test/shared/puppet.cpp")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(command, start_new_session=True, **pipes)

    def ask(self, *words):
        """Its answer, which for an error is the cause, " | " and the fix."""
        print(*words, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def __call__(self, *words):
        assert (answer := self.ask(*words)) == "ok", answer

    def send(self, stamp_ns, width=64, height=48):
        self("loan", width, height, "rgb8", 0, stamp_ns)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)  # with any child that it has forked
        self.process.communicate()


class Pins:
    """Stands in for CUDA's registration of a ring, and counts."""

    ADDRESS = 1 << 40

    def __init__(self):
        self.made = self.live = 0

    @contextmanager
    def __call__(self, memory):
        assert memory.ctypes.data % mmap.PAGESIZE == 0 and memory.flags.writeable
        self.made, self.live = self.made + 1, self.live + 1
        yield self.ADDRESS
        self.live -= 1


def frame_at(offset=0, size=48, *, sequence=1, stamp_ns=1):
    """The message for a 4x4 rgb8 frame."""
    return Descriptor(sequence, offset, size, stamp_ns, 0, 4, 4, 12, False, "rgb8", b"").pack()


def send_ring(connection, size=4096, *, claimed=None, sealed=True, files=1):
    """Offers memory by hand, as a faulty camera would."""
    with open(sealed_file(size), "rb") if sealed else tempfile.TemporaryFile() as file:
        if not sealed:
            file.truncate(size)
        message = Ring(size if claimed is None else claimed).pack()
        socket.send_fds(connection, [message], [file.fileno()] * files)
