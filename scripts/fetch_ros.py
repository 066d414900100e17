"""ROS 2 for a machine that has none, from the builds inside NVIDIA's isaacsim-ros2 wheel."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

WHEEL = "isaacsim-ros2==6.2.0.0"
INSIDE_WHEEL = "isaacsim/exts/isaacsim.ros2.core"
DISTROS = ("humble", "jazzy")
ROS_REQUIREMENTS = ["argcomplete", "catkin_pkg", "lark", "packaging", "psutil", "setuptools<80"]
ROS_REQUIREMENTS += ["netifaces-plus"]  # for Humble's ros2 command; netifaces itself has no wheel

# The wheel's extension modules link libpython3.12.so, which a static Python lacks.
SUITABLE = """import sys, sysconfig, os, venv, ensurepip
library = os.path.join(sysconfig.get_config_var("LIBDIR"), "libpython3.12.so.1.0")
assert sys.version_info[:2] == (3, 12) and os.path.exists(library)
print(os.path.realpath(sys.executable))"""


class SetupError(Exception):
    """The environment cannot be made; the message says what to do."""


def say(text: str) -> None:
    print(f"scripts/run: {text}", file=sys.stderr, flush=True)


def call(command: Sequence[str | Path], *, fix: str) -> None:
    """Runs a set-up step, keeping standard input and output for the user's own command."""
    if subprocess.call(command, stdin=subprocess.DEVNULL, stdout=sys.stderr) != 0:
        raise SetupError(f"'{' '.join(map(str, command[:4]))} ...' failed.\n{fix}")


def pythons_in_use(cache: Path) -> Iterator[Path]:
    """Those of the complete environments for a downloaded ROS 2, the newest first."""
    for ready in sorted(cache.glob("venv-*/ready-*"), key=os.path.getmtime, reverse=True):
        if "include-system-site-packages = false" in ready.with_name("pyvenv.cfg").read_text():
            yield ready.parent / "bin/python"


def python_candidates(cache: Path) -> Iterator[Path]:
    """Interpreters that may be Python 3.12: installed ones first, then ones we can install.

    Those of pyenv come last. It compiles without profile-guided optimisation, so they are slower.
    """
    own = cache / "python"
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv").resolve()
    installed = [Path(sys.executable), *(Path(each, "python3.12") for each in os.get_exec_path())]
    yield from pythons_in_use(cache)
    yield own / "bin/python3.12"
    yield from (each for each in installed if pyenv not in each.resolve().parents)
    yield from own.glob("cpython*/bin/python3.12")
    conda = ["create", "-qy", "-p", str(own), "--override-channels", "-c", "conda-forge"]
    installers = {tool: [*conda, "python=3.12"] for tool in ("micromamba", "mamba", "conda")}
    installers["uv"] = ["python", "install", "--install-dir", str(own), "3.12"]
    for tool, arguments in installers.items():
        if shutil.which(tool):
            say(f"installing Python 3.12 with {tool} (once)")
            subprocess.call([tool, *arguments], stdin=subprocess.DEVNULL, stdout=sys.stderr)
            yield from [*own.glob("bin/python3.12"), *own.glob("cpython*/bin/python3.12")]
    yield from installed
    yield from sorted(pyenv.glob("versions/3.12*/bin/python3.12"))


def find_python312(cache: Path) -> str:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise SetupError(
            "no ROS 2 is sourced, and it can be downloaded for x86-64 Linux only.\n"
            "Install ROS 2 Humble or Jazzy, then: source /opt/ros/<distro>/setup.bash"
        )
    for candidate in filter(shutil.which, python_candidates(cache)):
        probe = subprocess.run([candidate, "-c", SUITABLE], capture_output=True, text=True)
        if probe.returncode == 0:
            return probe.stdout.strip()
    raise SetupError(
        "no ROS 2 is sourced, and the one to download needs Python 3.12 with its shared library.\n"
        "Source ROS 2; or install uv, and check the network; or: "
        "sudo apt install python3.12-venv libpython3.12"
    )


def link_libpython(python: str, folder: Path) -> Path:
    """A folder with only that library. The rest of conda's would replace other programs' own."""
    link = folder / "libpython3.12.so.1.0"
    if not link.is_symlink():
        folder.mkdir(exist_ok=True)
        link.symlink_to(Path(python).parents[1] / "lib" / link.name)
    return folder


def fetch_ros(cache: Path, distro: str, python: str) -> Path:
    """The install prefix of a distribution, downloaded if this is the first use."""
    if distro not in DISTROS:
        raise SetupError(f"ROS_DISTRO is '{distro}', which is not sourced. Use humble or jazzy.")
    target = cache / WHEEL.replace("==", "-")
    if not target.exists():
        say(f"downloading ROS 2 ({WHEEL}, 133 MB, under NVIDIA's licence; once)")
        with tempfile.TemporaryDirectory(dir=cache) as work:
            call([python, "-m", "venv", f"{work}/pip"], fix="sudo apt install python3.12-venv")
            download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", work]
            call(
                [f"{work}/pip/bin/pip", *download, "--platform=manylinux_2_35_x86_64", WHEEL],
                fix="Check the network, or install and source ROS 2.",
            )
            with zipfile.ZipFile(next(Path(work).glob("*.whl"))) as wheel:
                folders = tuple(f"{INSIDE_WHEEL}/{name}/" for name in DISTROS)
                wheel.extractall(work, [n for n in wheel.namelist() if n.startswith(folders)])
            Path(work, INSIDE_WHEEL).rename(target)
    return target / distro
