"""A replay as a test in someone else's package."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from trt_infer_ros.errors import InferenceError, SetupError
from trt_infer_ros.settings import OPTIONS
from trt_infer_ros.storage import child_environment


def assert_replay_passes(bag: str | os.PathLike[str], **options: Any) -> dict[str, Any]:
    """Runs `trt-infer replay` and returns its report. `options` are its flags, with underscores.

    One of several models has its own under its name, as in `people={"max_p99_ms": 20}`.
    The replay has its own process, so the caller's rclpy context and environment stay as they are.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    flags = []
    for name, value in options.items():
        flags += _flag(name, value)
    with subprocess.Popen(
        [sys.executable, "-m", "trt_infer_ros", "replay", "--json", *flags, "--", os.fspath(bag)],
        env=child_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as process:
        try:
            output, log = process.communicate()
        except BaseException:  # such as a test's timeout; a kill would leave the node running
            process.terminate()
            process.communicate()
            raise
    sys.stderr.write(log)
    if not output or process.returncode not in (0, 1):
        message = "the replay could not run:\n" + "\n".join(log.splitlines()[-20:])
        if process.returncode == 2:
            raise SetupError(message)
        raise InferenceError(message)
    report = json.loads(output)
    if not report["passed"]:
        lines = [f"the replay of {bag} failed"]
        for check in report["checks"]:
            if not check["passed"]:
                lines.append(f"{check['name']}: {check['message']}")
        for advice in report["advice"]:
            lines.append(f"advice: {advice['message']} {advice['fix']}")
        raise AssertionError("\n".join(lines))
    return report


def _is_model(name: str) -> bool:
    """Of a keyword whose value is a mapping."""
    return "." not in name and name not in (*OPTIONS, "remap", "max_stage_ms")


def _flag(name: str, value: Any) -> list[str]:
    flag = "--" + name.replace("_", "-")
    is_switch = name in ("attach", "find_max_rate", "shared_frames")
    if value is None or (is_switch and not value):
        return []
    if value is True:
        return [flag]
    if isinstance(value, Mapping) and _is_model(name):
        flags = []
        for option, own in value.items():
            flags += _flag(f"{name}.{option}", own)
        return flags
    if isinstance(value, Mapping):
        sign = ":=" if name == "remap" else "="
        value = [f"{key}{sign}{each}" for key, each in value.items()]
    if isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    return [f"{flag}={value}"]
