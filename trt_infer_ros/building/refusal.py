"""The error for a build that `allow_build:=false` forbids."""

import shlex

from trt_infer_ros.errors import SetupError
from trt_infer_ros.settings import BuildSettings, Device, RuntimeSettings
from trt_infer_ros.settings.option import options_of


class BuildRefusedError(SetupError):
    """The cache lacks something. This is no DeviceError, so nothing is tried in its place."""


def refuse_build(cause: str, settings: BuildSettings, device: Device | None) -> BuildRefusedError:
    """`cause` says what is missing, and has no full stop."""
    return BuildRefusedError(
        f"allow_build is false, and {cause}.\n"
        "Run 'trt-infer build --params-file FILE' with the node's file, here or on a machine like "
        f"this one, and copy its whole cache to {settings.cache}. Or set allow_build:=true.\n"
        f"For this model alone: {_build_command(settings, device)}"
    )


def _build_command(settings: BuildSettings, device: Device | None) -> str:
    given = settings.changed()
    values = {}
    for name, option in options_of(BuildSettings).items():
        if name in given and option.group != "results" and name != "allow_build":
            values[name] = given[name]
    if device and isinstance(settings, RuntimeSettings):
        values["device"] = str(device)
        values["max_batch"] = str(settings.batch_for(device))
    else:
        values |= {name: given[name] for name in ("device", "max_batch") if name in given}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]
    return shlex.join(["trt-infer", "build", *flags])
