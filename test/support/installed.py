"""For tests of an installed copy of the package."""

import os
from pathlib import Path


def without_this_checkout():
    def is_ours(folder):
        return any(Path(folder, inner, "trt_infer_ros").exists() for inner in ("", "share"))

    environment = dict(os.environ)
    for name in ("PYTHONPATH", "AMENT_PREFIX_PATH"):
        folders = environment.get(name, "").split(os.pathsep)
        environment[name] = os.pathsep.join(each for each in folders if not is_ours(each))
    return environment
