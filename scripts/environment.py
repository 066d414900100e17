"""Usage: scripts/run COMMAND [ARGUMENT...]

Runs COMMAND with ROS 2, this checkout and its dependencies at hand. A sourced ROS 2 is used as it
is. Without one, ROS 2 is downloaded once; ROS_DISTRO chooses humble or jazzy (the default).
"""

from __future__ import annotations

import configparser
import ctypes
import fcntl
import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from fetch_ros import (
    ROS_REQUIREMENTS,
    SetupError,
    call,
    fetch_ros,
    find_python312,
    link_libpython,
    say,
)

CHECKOUT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trt_infer_ros" / "env"
PACKAGE = "trt_infer_ros"
# Set for the command, so that a nested scripts/run does not mistake our ROS 2 for a sourced one.
FETCHED = "TRT_INFER_FETCHED_ROS"
PIP_LINES_SHOWN = 25
NODES = {"inference_node": "node", "camera_node": "camera"}  # each executable's verb


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def cuda_major() -> int | None:
    """The CUDA generation of this machine's driver, if it has one."""
    try:
        version = ctypes.c_int()
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return min(version.value // 1000, 13) if version.value >= 12000 else None


def requirements(cuda: int | None) -> list[str]:
    config = configparser.ConfigParser(interpolation=None)
    config.read(CHECKOUT / "setup.cfg")
    # Without a driver, the tests of the GPU and DLA paths still take their enums from the bindings.
    extras = ["cpu", "bags", "evaluate", "plots", "words", "test", f"cuda{cuda or 13}"]
    lists = [config["options"]["install_requires"]]
    lists += [config["options.extras_require"][extra] for extra in extras]
    return [line for text in lists for line in text.splitlines() if line]


def keep_system_packages(wanted: list[str]) -> list[str]:
    """Keeps the system's OpenCV and series of NumPy: ROS and JetPack were built against them."""
    kept = [line for line in wanted if not line.startswith("opencv")]
    if not importlib.util.find_spec("cv2"):
        kept.append("opencv-python-headless")
    if importlib.util.find_spec("numpy"):
        version = importlib.import_module("numpy").__version__
        # A later patch is allowed: Ubuntu 22.04 has 1.21.5, and ONNX Runtime needs 1.21.6.
        kept.append(f"numpy~={version}")
        if not version.startswith("1."):  # the ONNX Runtime that we choose for Arm needs NumPy 1
            kept = [line for line in kept if not (line.startswith("onnxruntime") and "<" in line)]
    return kept


def pip_install(venv: Path, wanted: list[str]) -> None:
    """Silent unless it fails. pip's own --quiet would hide which requirements conflict."""
    done = subprocess.run(
        [str(venv / "bin/python"), "-m", "pip", "install", *wanted],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode == 0:
        return
    lines = [line for line in done.stdout.splitlines() if line.strip()]
    reason = "\n".join(f"    {line}" for line in lines[-PIP_LINES_SHOWN:])
    fix = "Check the network, the free space and pip's configuration, then run this again."
    if "ResolutionImpossible" in done.stdout:
        fix = "Those versions conflict. Upgrade or remove the one that is installed on the system."
    raise SetupError(f"pip cannot install the Python packages. It ends with:\n{reason}\n{fix}")


def make_venv(python: str, wanted: list[str], *, system_packages: bool, cuda: int | None) -> Path:
    venv = CACHE / f"venv-{digest(python, system_packages)}"
    ready = venv / f"ready-{digest(wanted)}"
    if ready.exists():
        return venv
    say(f"installing Python packages into {venv} (once)")
    flags = ["--system-site-packages"] if system_packages else []
    call([python, "-m", "venv", *flags, venv], fix="On Ubuntu: sudo apt install python3-venv")
    pip_install(venv, wanted)
    has_tensorrt = system_packages and importlib.util.find_spec("tensorrt")
    if cuda and not has_tensorrt and platform.machine() == "x86_64":
        say("installing TensorRT for this machine's GPU (once, a few GB)")
        nvrtc = "nvidia-cuda-nvrtc-cu12" if cuda == 12 else "nvidia-cuda-nvrtc>=13,<14"
        nvjpeg = "nvidia-nvjpeg-cu12" if cuda == 12 else "nvidia-nvjpeg>=13,<14"
        try:
            pip_install(venv, [f"tensorrt-cu{cuda}", nvrtc, nvjpeg])
        except SetupError as error:
            say(f"{error}\nOnly the CPU backend will work.")
    ready.touch()
    return venv


def write_script(path: Path, *command: str | Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    path.chmod(0o755)


def make_overlay(venv: Path, *, with_ros2_command: bool) -> Path:
    """An ament prefix that points into the checkout, as `colcon build --symlink-install` makes."""
    # Each file has its own link: `ros2 launch` does not look inside a folder that is a link.
    shared = sorted(
        str(file.relative_to(CHECKOUT))
        for pattern in ("launch/*.py", "config/*", "package.xml")
        for file in CHECKOUT.glob(pattern)
    )
    overlay = CACHE / f"overlay-{digest(CHECKOUT, venv, shared, NODES)}"
    if (overlay / "ready").exists():
        return overlay
    shutil.rmtree(overlay, ignore_errors=True)
    links = {f"share/{PACKAGE}/{name}": name for name in shared}
    links[f"share/ament_index/resource_index/packages/{PACKAGE}"] = f"resource/{PACKAGE}"
    links[f"python/{PACKAGE}"] = PACKAGE
    for link, target in links.items():
        (overlay / link).parent.mkdir(parents=True, exist_ok=True)
        (overlay / link).symlink_to(CHECKOUT / target)
    python = venv / "bin/python"
    for folder in ("bin", f"lib/{PACKAGE}"):
        write_script(overlay / folder / "trt-infer", python, "-m", PACKAGE)
    for name, verb in NODES.items():
        write_script(overlay / f"lib/{PACKAGE}/{name}", python, "-m", PACKAGE, verb)
    # A system pytest would otherwise win, and run without the packages installed here.
    write_script(overlay / "bin/pytest", python, "-m", "pytest")
    if with_ros2_command:
        write_script(overlay / "bin/ros2", python, CHECKOUT / "scripts/ros2_command.py")
    (overlay / "ready").touch()
    return overlay


def prepend(variable: str, *folders: Path) -> None:
    existing = os.environ.get(variable)
    os.environ[variable] = os.pathsep.join([*map(str, folders), *([existing] if existing else [])])


def prepare() -> None:
    cuda = cuda_major()
    wanted = requirements(cuda)
    sourced = (
        FETCHED not in os.environ
        and "AMENT_PREFIX_PATH" in os.environ
        and importlib.util.find_spec("rclpy") is not None
    )
    if sourced:
        if sys.version_info[:2] < (3, 10):  # noqa: UP036 - JetPack 5 gets this far on Python 3.8
            raise SetupError("Python 3.10 or later is needed. On a Jetson, use JetPack 6 or later.")
        wanted = keep_system_packages(wanted)
        venv = make_venv(sys.executable, wanted, system_packages=True, cuda=cuda)
    else:
        distro = os.environ.setdefault("ROS_DISTRO", "jazzy")
        python = os.environ.get(FETCHED) or find_python312(CACHE)
        ros = fetch_ros(CACHE, distro, python)
        venv = make_venv(python, wanted + ROS_REQUIREMENTS, system_packages=False, cuda=cuda)
        os.environ[FETCHED] = python
        prepend("AMENT_PREFIX_PATH", ros)
        prepend("LD_LIBRARY_PATH", ros / "lib", link_libpython(python, venv / "libpython"))
        prepend("PYTHONPATH", ros / "rclpy")
    overlay = make_overlay(venv, with_ros2_command=not sourced)
    prepend("AMENT_PREFIX_PATH", overlay)
    prepend("PYTHONPATH", overlay / "python")
    prepend("PATH", overlay / "bin", venv / "bin")


def main(command: list[str]) -> int:
    if not command or command[0] in ("-h", "--help"):
        print(__doc__, file=sys.stderr)
        return 0 if command else 2
    try:
        CACHE.mkdir(parents=True, exist_ok=True)
        with open(CACHE / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            prepare()
    except (SetupError, OSError, subprocess.SubprocessError) as error:
        say(str(error))
        return 2
    except KeyboardInterrupt:
        return 130
    try:
        os.execvp(command[0], command)
    except OSError as error:
        say(f"cannot run '{command[0]}': {error.strerror}")
        return 127


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
