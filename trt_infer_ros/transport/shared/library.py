"""The library that `trt-infer share` preloads into a driver, compiled on first use."""

import hashlib
import logging
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from trt_infer_ros.errors import MissingDependencyError, SetupError
from trt_infer_ros.storage import cached, include_dir

log = logging.getLogger(__name__)

SOURCES = Path(__file__).with_name("preload")
NAME = "libtrt_infer_share"
FLAGS = "-std=c++17", "-O2", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden"
# The first C++ library that a process loads is the one that it keeps, and a driver may need a
# newer one than the system's.
OWN_RUNTIME = "-static-libstdc++", "-static-libgcc"
_INSTALL = "Install one with: sudo apt install g++"


def library(cache: Path) -> Path:
    """Its file in the cache. A hit needs no compiler."""
    header = include_dir() / "trt_infer_ros/frame_publisher.hpp"
    digest = hashlib.sha256(repr((FLAGS, OWN_RUNTIME, platform.machine())).encode())
    digest.update(os.confstr("CS_GNU_LIBC_VERSION").encode())  # type: ignore[union-attr]
    for file in (header, *sorted(SOURCES.glob("*.*"))):
        digest.update(file.read_bytes())
    return cached(cache.absolute() / f"share/{NAME}-{digest.hexdigest()[:16]}.so", _build)


def _build() -> bytes:
    compiler = find_compiler()
    log.info("compiling the library for shared frames (once)")
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, f"{NAME}.so")
        compile_library([*compiler, *OWN_RUNTIME], output)
        return output.read_bytes()


def find_compiler() -> list[str]:
    """The command in CXX, or else the system's."""
    try:
        given = shlex.split(os.environ.get("CXX", ""))
    except ValueError as error:
        raise SetupError(f"CXX is not a command: {error}.\nCorrect it, or unset it.") from None
    commands = [["g++"], ["c++"], ["clang++"]]
    where = "none is on the PATH"
    if given:
        commands = [given]
        where = f"CXX names {given[0]}, which does not exist"
    for command in commands:
        if shutil.which(command[0]):
            return command
    raise MissingDependencyError(f"this needs a C++ compiler, and {where}.\n{_INSTALL}")


def compile_library(compiler: Sequence[str], output: Path) -> None:
    """`compiler` is a command, with any further flags."""
    exports = "-Xlinker", f"--version-script={SOURCES / 'exports.map'}"
    files = f"-I{include_dir()}", str(SOURCES / "hooks.cpp"), "-o", str(output)
    done = subprocess.run(
        [*compiler, *FLAGS, *exports, *files, "-ldl"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise SetupError(
            f"{compiler[0]} cannot compile the library for shared frames:\n"
            f"{done.stderr[-2000:].strip()}\n"
            f"It needs a compiler for C++17 with a static libstdc++. {_INSTALL}"
        )


def preloading(library: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that load it into a process, and into those that it starts."""
    if ":" in str(library) or ";" in str(library):
        raise SetupError(
            f"a library cannot be preloaded from {library.parent}, which has ':' or ';' in it.\n"
            "Name another folder with --cache-dir."
        )
    variables = {}
    entry = str(library)
    if " " in entry:  # which separates LD_PRELOAD's entries, but not those of the search path
        entry = library.name
        variables["LD_LIBRARY_PATH"] = _joined(environment.get("LD_LIBRARY_PATH"), library.parent)
    others = environment.get("LD_PRELOAD", "").replace(":", " ").split()
    variables["LD_PRELOAD"] = _joined(*(each for each in others if NAME not in each), entry)
    # A driver that was built with the address sanitiser would refuse to start.
    variables["ASAN_OPTIONS"] = _joined("verify_asan_link_order=0", environment.get("ASAN_OPTIONS"))
    return variables


def _joined(*entries: object) -> str:
    return ":".join(str(each) for each in entries if each)
