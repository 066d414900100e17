"""The files in deploy/, read as Docker and systemd read them, under a root of the test's own."""

import configparser
import json
import re
import shlex
import signal
import subprocess

import yaml

from support.checkout import copy_checkout

SYSTEM_PATHS = re.compile(r"/opt/(ros|src|trt_infer)\b|/(etc|var/lib)/trt_infer\b")
UNIT = "trt-infer@.service"


class Deployment:
    """A checkout whose files in deploy/ name paths under `root`."""

    def __init__(self, root, checkout):
        self.root = root
        self.checkout = checkout
        for file in (checkout / "deploy").iterdir():
            file.write_text(SYSTEM_PATHS.sub(lambda path: f"{root}{path[0]}", file.read_text()))

    @classmethod
    def of_this_checkout(cls, root):
        return cls(root, copy_checkout(root / "context"))

    def add_ros(self, distro, setup):
        """In the place of apt's packages. `setup` is the text of its setup.bash."""
        prefix = self.root / "opt/ros" / distro
        prefix.mkdir(parents=True)
        (prefix / "setup.bash").write_text(setup)

    def add_parameters(self, **parameters):
        folder = self.root / "etc/trt_infer"
        folder.mkdir(parents=True)
        (folder / "params.yaml").write_text(yaml.dump({"/**": {"ros__parameters": parameters}}))

    def build(self, dockerfile, environment, *, without=()):
        """Runs all but apt's step, `without` some words. Returns how a container would start."""
        text = (self.checkout / "deploy" / dockerfile).read_text()
        lines = re.sub(r"^#.*\n", "", text, flags=re.MULTILINE).replace("\\\n", " ").splitlines()
        image = Service([], dict(environment), signal.SIGTERM)
        for line in filter(None, lines):
            instruction, _, rest = line.partition(" ")
            if instruction == "RUN" and "apt-get" in rest:
                subprocess.run(["sh", "-n", "-c", rest], check=True)
            elif instruction == "RUN":
                # The test's own downloads are worth keeping.
                left_out = (*without, "PIP_NO_CACHE_DIR")
                kept = [word for word in rest.split() if not word.startswith(left_out)]
                self._run(" ".join(kept), image.environment)
            elif instruction == "COPY":
                self._run(f"mkdir -p {rest.split()[1]} && cp -r {rest}", image.environment)
            elif instruction == "ENV":
                name, _, value = rest.partition("=")
                image.environment[name] = value
            elif instruction in ("ENTRYPOINT", "CMD"):
                image.command += json.loads(rest)
            elif instruction == "STOPSIGNAL":
                image.stop_signal = signal.Signals[rest]
            else:
                assert instruction in ("FROM", "ARG", "ADD"), f"{instruction} is not rehearsed"
        return image

    def _run(self, command, environment):
        how = {"cwd": self.checkout, "env": environment, "capture_output": True, "text": True}
        done = subprocess.run(["sh", "-c", command], **how)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]

    def unit(self, environment, launch_arguments):
        """How systemd would start the unit, with those LAUNCH_ARGUMENTS in its environment."""
        unit = configparser.ConfigParser(interpolation=None)
        unit.read_string((self.checkout / "deploy" / UNIT).read_text().replace("\\\n", " "))
        service = unit["Service"]
        command = shlex.split(service["ExecStart"].replace("$LAUNCH_ARGUMENTS", launch_arguments))
        return Service(command, environment, signal.Signals[service["KillSignal"]])


class Service:
    """A process that Docker or systemd would start, and stop by a signal to that process alone."""

    def __init__(self, command, environment, stop_signal):
        self.command = command
        self.environment = environment
        self.stop_signal = stop_signal

    def start(self, peer):
        before = peer.log.count("ready:")
        # Tests that a shell runs in the background ignore SIGINT, and so would their children.
        command = ["env", "--default-signal=INT", *self.command]
        self._process = peer.execute(command, cwd="/", env=self.environment)
        peer.wait(lambda: peer.log.count("ready:") > before, timeout=1500)

    def stop(self, peer):
        before = peer.log.count("has finished cleanly")
        self._process.send_signal(self.stop_signal)
        assert self._process.wait(120) == 0, peer.log
        assert peer.log.count("has finished cleanly") > before and "Traceback" not in peer.log
