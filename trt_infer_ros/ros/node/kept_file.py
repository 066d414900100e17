"""The file in which a node's changed parameters wait for its next process. Imports no ROS."""

import hashlib
import json
import logging
import os
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from trt_infer_ros.board import read_text
from trt_infer_ros.storage import fix_for, write_atomically

log = logging.getLogger(__name__)

VERSION = 1
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Kept(NamedTuple):
    """What one process leaves for the next."""

    parameters: dict[str, Any]  # only those that differ from what the node was started with
    starts: int = 0  # with these, since a frame was last answered
    given: str = ""  # a digest of what the node was started with
    starter: str = ""
    refused: Sequence[str] = ()  # the SHA-256 of each model that has failed to replace another


class KeptFile:
    """One node's. Its content is for a respawn, and never for a start that asks for more."""

    def __init__(self, folder: Path, node: str, given: Mapping[str, Any]) -> None:
        """`node` is the full name, and `given` are the parameters that it was started with."""
        domain = os.environ.get("ROS_DOMAIN_ID") or "0"
        # Two nodes that were left with one name still have cameras of their own.
        identity = _digest([socket.gethostname(), domain, node, given.get("image_topics")])
        self.path = folder / f"trt_infer_kept_{identity[:16]}.json"
        self._given = _digest(given)
        self._starter = _starter()

    def read(self) -> Kept | None:
        """What the process before this one has left, if this is its respawn."""
        try:
            kept = self._parse()
        except FileNotFoundError:
            return None
        except (OSError, ValueError, TypeError) as error:
            log.warning("ignoring the changed parameters in %s: %s", self.path, error)
            self.remove()
            return None
        if kept.given != self._given:
            cause = "it now has other parameters"
        elif kept.starter != self._starter:
            cause = "this is a new launch"
        else:
            return kept
        if kept.parameters:
            changes = listed(kept.parameters)
            log.warning("not keeping %s from the node's last run, because %s", changes, cause)
        self.remove()
        return None

    def _parse(self) -> Kept:
        if self.path.stat().st_uid != os.geteuid():
            raise ValueError("it is another user's file")
        content = json.loads(self.path.read_text())
        if not isinstance(content, dict) or content.pop("version", None) != VERSION:
            raise ValueError(f"its format is not version {VERSION}")
        kept = Kept(**content)
        kinds = (kept.parameters, dict), (kept.starts, int), (kept.refused, Sequence)
        if not all(isinstance(value, kind) for value, kind in kinds):
            raise ValueError("it is damaged")
        return kept

    def write(
        self, parameters: Mapping[str, Any], starts: int = 0, refused: Sequence[str] = ()
    ) -> None:
        """A failure is only logged: the node itself can go on."""
        if not (parameters or refused):
            self.remove()
            return
        kept = Kept(dict(parameters), starts, self._given, self._starter, refused)
        text = json.dumps({"version": VERSION, **kept._asdict()}, indent=2, default=str)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.path, text.encode())
        except OSError as error:
            self.remove()  # or a respawn would bring back an older change
            log.warning(
                "%s would be lost in a respawn, because %s cannot be written: %s.\n%s",
                listed(parameters),
                self.path,
                error.strerror,
                fix_for(error),
            )

    def remove(self) -> None:
        with suppress(OSError):
            self.path.unlink()


def listed(parameters: Mapping[str, Any]) -> str:
    """Parameters for the log."""
    return ", ".join(f"{name}={value!r}" for name, value in parameters.items())


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def _starter() -> str:
    """The same for a node's respawn, and different after a new command or a new boot.

    Commands from one script share a process group, and those from one terminal a parent.
    systemd starts the launch itself again. A desktop's terminals inherit its variables.
    """
    boot = read_text(_BOOT_ID) or ""
    if os.environ.get("SYSTEMD_EXEC_PID") == str(os.getpgrp()):
        return f"systemd, in boot {boot}"
    return f"process {os.getppid()} of group {os.getpgrp()}, in boot {boot}"
