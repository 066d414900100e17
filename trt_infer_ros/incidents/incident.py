"""An incident's folder, as it is read."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from trt_infer_ros.errors import SetupError
from trt_infer_ros.text import printable

VERSION = 1
DESCRIPTION = "incident.json"
BAG = "bag"
TRACE = "trace.json"
PARAMETERS = "params.yaml"
FILES = {DESCRIPTION, TRACE, PARAMETERS, f"{BAG}/metadata.yaml", f"{BAG}/{BAG}_0.mcap"}


class RecordedCamera(NamedTuple):
    """A camera that has pictures in the incident."""

    topic: str
    encoding: str
    exact_frames: frozenset[int]
    exact_topic: str
    jpeg_topic: str


class RecordedResult(NamedTuple):
    """Where the bag has one model's messages for one picture."""

    model: str
    topic: str
    frame: int
    messages: dict[str, tuple[str, int]]  # each one's topic and time, by its name


def is_incident(path: Path) -> bool:
    """Whether `path` is meant as one. If it cannot be read, `Incident` is the one to say why."""
    return os.path.isfile(path / DESCRIPTION) and os.path.isdir(path / BAG)


class Incident:
    """What incident.json says of the bag beside it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.parameters = path / PARAMETERS
        try:
            document = json.loads((path / DESCRIPTION).read_bytes())
            self._check_version(document["version"])
            self.cameras = [_camera(each) for each in document["cameras"]]
            self.results = []
            for each in document["results"]:
                if each["frame"] is not None:
                    self.results.append(_result(each))
        except OSError as error:
            raise SetupError(
                f"{printable(path / DESCRIPTION)} cannot be read: {error.strerror}.\n"
                "An incident is private to the node's user, so copy it as that user."
            ) from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise SetupError(
                f"{printable(path / DESCRIPTION)} is damaged: {printable(repr(error)[:200])}.\n"
                "Copy the incident's whole folder again."
            ) from None
        if not self.cameras:
            raise SetupError(
                f"the incident {printable(path)} has no pictures, as no frame had a result.\n"
                f"Read its health in {DESCRIPTION}."
            )

    def _check_version(self, version: Any) -> None:
        if version != VERSION:
            raise SetupError(
                f"{printable(self.path)} is an incident of version {printable(version)[:20]}, and "
                f"this release reads version {VERSION}.\nUse the release that recorded it."
            )


def _camera(entry: dict[str, Any]) -> RecordedCamera:
    return RecordedCamera(
        topic=str(entry["topic"]),
        encoding=str(entry["encoding"]),
        exact_frames=frozenset(map(int, entry["exact_frames"])),
        exact_topic=str(entry["exact_topic"]),
        jpeg_topic=str(entry["jpeg_topic"]),
    )


def _result(entry: dict[str, Any]) -> RecordedResult:
    messages = {}
    for name, message in entry["messages"].items():
        messages[name] = (str(message["topic"]), int(message["time_ns"]))
    return RecordedResult(str(entry["model"]), str(entry["topic"]), int(entry["frame"]), messages)
