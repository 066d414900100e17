"""Which results cause an incident."""

from collections.abc import Collection, Sequence

import numpy as np

from trt_infer_ros.errors import SettingsError, did_you_mean
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.settings.parsers import shortened
from trt_infer_ros.settings.recorder import Rule


class RuleWatch:
    """A rule that holds for frame after frame triggers once, at the first of them."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = [rule for rule in rules if rule.kind != "health"]
        self._holding: set[tuple[Rule, str, int]] = set()

    def triggered(self, job: Job) -> dict[Rule, str]:
        """The rules that begin to hold with this result, each with its evidence."""
        triggered = {}
        for rule in self._rules:
            key = (rule, job.lane, job.camera)
            text = _evidence(rule, job)
            if not text:
                self._holding.discard(key)
            elif key not in self._holding:
                self._holding.add(key)
                triggered[rule] = text
        return triggered


def check_classes(rules: Sequence[Rule], names: Collection[str]) -> None:
    """`names` are those of all the models' classes. A misspelt one would never trigger."""
    for rule in rules:
        if rule.kind == "class" and rule.name not in names:
            raise SettingsError(
                f"record_on names the class '{shortened(rule.name)}', which no model has."
                f"{did_you_mean(rule.name, names)}\nUse a name from the model's labels."
            )


def _evidence(rule: Rule, job: Job) -> str | None:
    total_ms = job.stage_ms["total"]
    if rule.kind == "late" and job.late:
        return f"the result took {total_ms:.1f} ms, and missed deadline_ms"
    if job.slow:  # as `top` shows it: a stall between two frames holds the next before it arrives
        total_ms = job.slow.total_ms
    if rule.kind == "total_ms" and total_ms > rule.low:
        return f"the result took {total_ms:.1f} ms"
    if rule.kind in ("class", "score") and isinstance(job.result, Detections):
        return _object_for(rule, job.result)
    return None


def _object_for(rule: Rule, found: Detections) -> str | None:
    if rule.kind == "score":
        matches = found.scores >= np.float32(rule.low)
        matches &= found.scores <= np.float32(rule.high)
    else:
        matches = np.isin(found.class_ids, _ids_of(rule.name, found.names))
        if found.secondary_ids is not None:
            matches |= np.isin(found.secondary_ids, _ids_of(rule.name, found.secondary_names))
    if not matches.any():
        return None
    first = int(matches.argmax())
    return f"{found.names[found.class_ids[first]]} has a score of {found.scores[first]:.2f}"


def _ids_of(name: str, names: Sequence[str]) -> list[int]:
    return [index for index, each in enumerate(names) if each == name]
