"""Compares a replay of an incident with the results that the incident holds.

Only exact frames decide. A JPEG is another picture, so its results may rightly differ.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from trt_infer_ros.errors import FrameError, SetupError
from trt_infer_ros.incidents.incident import RecordedResult
from trt_infer_ros.incidents.incident_bag import IncidentBag
from trt_infer_ros.replay import extras
from trt_infer_ros.replay.baseline import change_in_frame
from trt_infer_ros.replay.checks import Check
from trt_infer_ros.replay.recording import FrameLog, Recording, as_rows
from trt_infer_ros.text import counted, printable
from trt_infer_ros.transport.messages.results import (
    CLASSIFICATION,
    DETECTIONS,
    read_classification,
    read_detection_array,
)

KEY = "incident_detections"
FASTEST_RETRY_HZ = 30.0


class _Expected(NamedTuple):
    boxes: list[list[Any]]
    digests: dict[str, Any]
    is_exact: bool


class IncidentResults:
    """What the node published in the field, in the form in which a replay keeps results."""

    def __init__(self, bag: IncidentBag) -> None:
        incident = bag.incident
        exact = {camera.topic: camera.exact_frames for camera in incident.cameras}
        places: set[tuple[str, int]] = set()
        for result in incident.results:
            places.update(result.messages.values())
        messages = {}
        for message in bag.messages(bag.topics.keys() & {topic for topic, _ in places}):
            messages[message.topic, message.time_ns] = message.data
        self._expected: dict[tuple[str, str], dict[int, _Expected]] = {}
        for result in incident.results:
            frames = self._expected.setdefault((result.model, result.topic), {})
            if not result.messages:
                continue
            try:
                boxes, digests = _read(result, messages, bag)
            except (KeyError, FrameError):
                raise SetupError(
                    f"the bag of {printable(bag.path)} lacks results that its incident.json "
                    "lists.\nCopy the incident's whole folder again."
                ) from None
            is_exact = result.frame in exact.get(result.topic, ())
            frames[result.frame] = _Expected(boxes, digests, is_exact)

    def _of(self, log: FrameLog) -> dict[int, _Expected]:
        """An only model may have gained or lost its name since."""
        models = {model for model, _ in self._expected}
        if len(models) == 1 and "" in (log.model, *models):
            return self._expected.get((models.pop(), log.topic), {})
        return self._expected.get((log.model, log.topic), {})

    def _exact_places(self, log: FrameLog) -> list[int]:
        return [place for place, expected in self._of(log).items() if expected.is_exact]

    def lacks_exact_frames(self, recording: Recording) -> bool:
        """Whether a running model has dropped or skipped a frame that must be compared."""
        for log in recording.logs:
            missing = set(self._exact_places(log)) - log.detections.keys()
            if missing and log.answered and not log.failure:
                return True
        return False

    def can_compare(self, recording: Recording) -> bool:
        """Whether it has the result of an exact frame for any of those models and cameras."""
        return any(map(self._exact_places, recording.logs))

    def compare(
        self, recording: Recording, threshold: float | None, allowed: float, *, must: bool
    ) -> tuple[list[Check], list[str]]:
        """One model's checks. What cannot be compared fails if it `must`, or is a warning."""
        checks = []
        warnings = []
        for log in recording.logs:
            if self._exact_places(log):
                checks.append(self._check(log, threshold, allowed))
                continue
            lack = f"the incident has no result of an exact frame of {log.topic!r}"
            if must:
                fix = "replay its own models and cameras, or give a --baseline"
                checks.append(Check(KEY, log.topic, False, f"{lack}: {fix}", 0))
            else:
                warnings.append(f"{lack}, so its results were not compared")
        return checks, warnings

    def _check(self, log: FrameLog, threshold: float | None, allowed: float) -> Check:
        exact = self._exact_places(log)
        changes = []
        compressed = 0
        changed_compressed = 0
        for place, expected in self._of(log).items():
            change: str | None = "there was no answer"
            if place in log.detections:
                old = (expected.boxes, expected.digests)
                new = (log.detections[place], log.extras.get(place, {}))
                change = change_in_frame(old, new, threshold)
            if expected.is_exact and change:
                changes.append(f"in frame {place}, {change}")
            elif not expected.is_exact and place in log.detections:
                compressed += 1
                changed_compressed += bool(change)
        message = f"results changed in {len(changes)} of {counted(len(exact), 'exact frame')}"
        if changes:
            message += f"; {changes[0]}"
        if compressed:
            message += f"; and in {changed_compressed} of {compressed} JPEGs, which do not count"
        return Check(KEY, log.topic, len(changes) / len(exact) <= allowed, message, len(exact))


def unhurried_hz(recording: Recording, max_rates_hz: Sequence[float]) -> float:
    """A rate at which every frame should be answered."""
    slowest_s = max(log.slowest_s for log in recording.logs)
    rates = [FASTEST_RETRY_HZ, 0.5 / max(slowest_s, 0.001)]
    rates += [0.8 * hz for hz in max_rates_hz]
    return min(rates)


def add_missing_answers(recording: Recording, again: Recording) -> None:
    """Gives `recording` the results that only the second run got. Its times stay its own."""
    for log, other in zip(recording.logs, again.logs, strict=True):
        for place in other.detections.keys() - log.detections.keys():
            log.detections[place] = other.detections[place]
            if place in other.extras:
                log.extras[place] = other.extras[place]


def _read(
    result: RecordedResult, messages: dict[tuple[str, int], bytes], bag: IncidentBag
) -> tuple[list[list[Any]], dict[str, Any]]:
    boxes = []
    digests = {}
    for name, place in result.messages.items():
        message = messages[place]
        type_name = bag.topics[place[0]].type
        if type_name == DETECTIONS:
            boxes = as_rows(read_detection_array(message, first=True)[1])
            if angles := extras.digest_angles(message):
                digests["angles"] = angles
        elif type_name == CLASSIFICATION:
            boxes = as_rows(read_classification(message)[1])
        elif name.partition("/")[0] in extras.TYPES:
            digests[name] = extras.digest(name, message)
    return boxes, digests
