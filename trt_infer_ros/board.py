"""Reads this computer's /sys, /proc and /etc, where a file may be absent, forbidden or asleep."""

import os
import re
from pathlib import Path

_LARGEST_FILE = 16 << 20


def read_text(path: Path) -> str | None:
    """A file's stripped text; None if it cannot be read at once."""
    # An unpowered thermal zone answers EAGAIN, which Python's text files turn into a TypeError.
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            content = bytearray()
            while len(content) < _LARGEST_FILE and (chunk := os.read(descriptor, 1 << 16)):
                content += chunk
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return content.decode(errors="replace").strip("\0 \t\r\n")


def read_int(path: Path) -> int | None:
    try:
        return int(read_text(path) or "")
    except ValueError:
        return None


def read_match(path: Path, pattern: str) -> str | None:
    """The first group of `pattern`, in which ^ and $ match at each line."""
    match = re.search(pattern, read_text(path) or "", re.MULTILINE)
    return match[1] if match else None


def entries(folder: Path, pattern: str) -> list[Path]:
    """What the folder holds whose whole name matches the regular expression."""
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return []
    return [folder / name for name in names if re.fullmatch(pattern, name)]


def is_this_machine(root: Path) -> bool:
    """Whether `root` is this machine's own, and not a copy or a test's folder."""
    return root.resolve() == Path("/")


def read_l4t(root: Path = Path("/")) -> str | None:
    """The release of Jetson Linux, such as 36.4.3; None on another computer."""
    release = read_text(root / "etc/nv_tegra_release") or ""
    match = re.search(r"R(\d+) .*?REVISION: (\d+(?:\.\d+)*)", release)
    if not match:
        return None
    return f"{match[1]}.{match[2]}"


def cpu_cores(root: Path = Path("/")) -> dict[Path, bool]:
    """Each CPU core's folder in /sys, and whether the core is switched on."""
    cores = entries(root / "sys/devices/system/cpu", r"cpu\d+")
    return {core: read_text(core / "online") != "0" for core in cores}


def offline_cores(root: Path = Path("/")) -> list[int]:
    """The CPU cores that are switched off, as some are in an Orin's lower power modes."""
    return sorted(int(core.name[3:]) for core, online in cpu_cores(root).items() if not online)
