"""Computers of a test's own: network namespaces, which reach nothing but each other."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress

import pytest

from trt_infer_ros.telemetry.machine.dds import PROFILE_VARIABLES

# Each gets a /dev/shm too, or Fast DDS could pass frames between them without the network.
_ENTER = 'mount --bind "$0" /dev/shm && exec "$@"'


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


class Computer:
    def __init__(self, name):
        self.name = f"trt-{os.getpid()}-{name}"
        if not shutil.which("ip"):
            pytest.skip("iproute2 is not installed")
        try:
            ip("netns", "add", self.name)
        except subprocess.CalledProcessError:
            pytest.skip("this user cannot make a network namespace")
        ip("-n", self.name, "link", "set", "lo", "up")
        self._shm = tempfile.TemporaryDirectory(dir="/dev/shm")
        confining = (*PROFILE_VARIABLES, "ROS_LOCALHOST_ONLY", "ROS_AUTOMATIC_DISCOVERY_RANGE")
        self.environment = {k: v for k, v in os.environ.items() if k not in confining}

    def connect(self, other):
        far_end = "peer", "name", "eth0", "netns", other.name
        ip("link", "add", "name", "eth0", "netns", self.name, "type", "veth", *far_end)
        for host, each in enumerate((self, other), start=1):
            ip("-n", each.name, "address", "add", f"192.0.2.{host}/24", "dev", "eth0")
            ip("-n", each.name, "link", "set", "eth0", "up")
            ip("-n", each.name, "route", "add", "224.0.0.0/4", "dev", "eth0")

    def command(self, *words):
        enter = "ip", "netns", "exec", self.name, "sh", "-c", _ENTER, self._shm.name
        return [*enter, *map(str, words)]

    def kill(self):
        """Ends every process on it, as a power cut would."""
        listed = subprocess.run(["ip", "netns", "pids", self.name], capture_output=True, text=True)
        for pid in listed.stdout.split():
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        ip("netns", "delete", self.name)
        self._shm.cleanup()
