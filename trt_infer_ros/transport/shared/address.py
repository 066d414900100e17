"""Where a topic's shared frames are offered, and to which group. It needs no NumPy."""

import grp
import os
import re
from pathlib import Path

from trt_infer_ros.errors import SettingsError

FOLDER = Path("/dev/shm")  # containers share it for DDS
_TOPIC = re.compile(r"(/[A-Za-z_]\w*)+", re.ASCII)


def full_topic_name(topic: str) -> str:
    """With its leading slash."""
    name = topic if topic.startswith("/") else f"/{topic}"
    if not _TOPIC.fullmatch(name):
        raise SettingsError(
            f"{name[:100]!r} is not a full topic name.\nGive one such as /camera/image_raw."
        )
    return name


def socket_path(topic: str, domain: int | None = None) -> Path:
    """The domain is by default that of ROS_DOMAIN_ID."""
    if domain is None:
        given = os.environ.get("ROS_DOMAIN_ID") or "0"
        if not given.strip().isdecimal():
            raise SettingsError(f"ROS_DOMAIN_ID is {given!r}.\nSet it to a whole number.")
        domain = int(given)
    digest = 0xCBF29CE484222325  # FNV-1a: a topic's name can be longer than a socket's
    for byte in full_topic_name(topic).encode():
        digest = (digest ^ byte) * 0x100000001B3 % (1 << 64)
    return FOLDER / f"trt_infer_frames.{domain}.{digest:016x}"


def group_id(group: str | int) -> int:
    """Of a Unix group, given by its name or its number."""
    try:
        if str(group).isdecimal() and int(group) < (1 << 32) - 1:
            return int(group)
        return grp.getgrnam(str(group)).gr_gid
    except (KeyError, ValueError):
        raise SettingsError(
            f"this machine has no group '{group}'.\nName one that 'id' lists for both users."
        ) from None
