"""The words in which a camera's health says whether an empty result can be trusted."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from trt_infer_ros.telemetry.findings import Level
from trt_infer_ros.text import one_line

# Each in the order in which they are reported, when several are true.
ERRORS = ("model_failed", "no_frames", "unreadable", "dark", "blinded", "no_depth", "bad_geometry")
WARNINGS = (
    "starting",
    "disabled",
    "idle",
    "losing_frames",
    "late",
    "objects_without_depth",
    "frozen",
    "blurred",
)
WORDS = (*ERRORS, *WARNINGS, "ok")

_NUMBER = re.compile(r"[\d.]+")


class Health(NamedTuple):
    """One of those words, then its cause and what to do."""

    word: str
    text: str = ""

    @property
    def level(self) -> Level:
        if self.word in ERRORS:
            return Level.ERROR
        return Level.WARN if self.word in WARNINGS else Level.OK

    @property
    def message(self) -> str:
        if not self.text:
            return self.word
        return f"{self.word}: {one_line(self.text)}"

    def is_like(self, other: "Health") -> bool:
        """Whether only the figures in the texts differ, which is no change of health."""
        return _NUMBER.sub("", self.message) == _NUMBER.sub("", other.message)


def most_serious(troubles: Iterable[Health]) -> Health:
    return min(troubles, key=lambda each: WORDS.index(each.word), default=Health("ok"))


def of_all_models(healths: Mapping[str, Health]) -> Health:
    """One camera's health from that of each model. A trouble of only some names the first."""
    worst = most_serious(healths.values())
    if all(each.word == worst.word for each in healths.values()):
        return worst
    model = next(name for name, each in healths.items() if each is worst)
    if worst.text.startswith(f"{model}: "):
        return worst
    return Health(worst.word, f"{model}: {worst.text}")
