"""Which Jetson module this is, and how many DLA cores its hardware has."""

import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Module:
    """One kind of Jetson module, such as the Orin NX 16 GB."""

    name: str
    dla_cores: int | None
    """None where the device tree names the chip but not a module that is known here."""
    is_xavier: bool = False


# The first match wins: part numbers, then the chips that several modules share.
_MODULES = {
    r"p3701-0004": Module("AGX Orin 32 GB", 2),
    r"p3701-0005": Module("AGX Orin 64 GB", 2),
    r"p3701": Module("AGX Orin", 2),
    r"p3767-0000": Module("Orin NX 16 GB", 2),
    r"p3767-0001": Module("Orin NX 8 GB", 1),
    r"p3767-000[35]": Module("Orin Nano 8 GB", 0),
    r"p3767-0004": Module("Orin Nano 4 GB", 0),
    r"p2888": Module("AGX Xavier", 2, is_xavier=True),
    r"p3668": Module("Xavier NX", 2, is_xavier=True),
    r"tegra194": Module("Xavier", 2, is_xavier=True),
    r"tegra234": Module("Orin", None),
    r"tegra264": Module("Thor", 0),
    r"tegra186": Module("TX2", 0),
    r"tegra210": Module("Nano or TX1", 0),
    r"nvidia,tegra": Module("Jetson", None),
}

# An AGX Orin developer kit can be flashed to emulate a smaller module: "p3701-0000-as-p3767-0001".
_EMULATING = re.compile(r"p\d{4}-\d{4}-as-(?=p\d{4})")

# The first is a link to the second. Containers often mask one of them.
_DEVICE_TREES = ("proc/device-tree", "sys/firmware/devicetree/base")


def read_module(root: Path = Path("/")) -> Module | None:
    """The module that the device tree under `root` names; None if it names no Jetson."""
    for tree in _DEVICE_TREES:
        try:
            compatible = (root / tree / "compatible").read_bytes().decode(errors="replace")
        except OSError:
            continue
        # An emulating kit also lists its real module, further down.
        emulated = []
        for name in compatible.split("\0"):
            if "-as-" in name:
                emulated.append(_EMULATING.split(name)[-1])
        for names in (*emulated, compatible):
            for pattern, module in _MODULES.items():
                if re.search(pattern, names):
                    return module
    return None
