"""The options of the flight recorder."""

import math
from dataclasses import dataclass
from typing import Any

from trt_infer_ros.settings import parsers as read
from trt_infer_ros.settings.option import OptionGroup, option

RECORDER_OPTIONS = ("record_dir", "record_on", "record_seconds", "record_max_mb")
_FORMS = "Give late, health, total_ms>N, class=NAME or score=LOW..HIGH"


@dataclass(frozen=True)
class Rule:
    """One entry of `record_on`."""

    kind: str  # late, health, total_ms, class or score
    name: str = ""  # of the class
    low: float = 0.0
    high: float = math.inf

    @classmethod
    def parse(cls, value: Any) -> "Rule":
        text = str(value).strip()
        if text in ("late", "health"):
            return cls(text)
        kind, _, limit = text.partition(">")
        if kind.strip() == "total_ms":
            return cls("total_ms", low=read.number(0, 1e9)(limit.strip()))
        kind, _, rest = text.partition("=")
        if kind.strip() == "class" and rest.strip():
            return cls("class", rest.strip())
        if kind.strip() == "score" and ".." in rest:
            return cls._of_scores(rest)
        raise ValueError(_FORMS)

    @classmethod
    def _of_scores(cls, text: str) -> "Rule":
        first, _, second = text.partition("..")
        low = read.number(0, 1)(first.strip())
        high = read.number(0, 1)(second.strip())
        if low > high:
            raise ValueError("Give the lower score first, as in score=0.3..0.5")
        return cls("score", low=low, high=high)

    def __str__(self) -> str:
        if self.kind == "total_ms":
            return f"total_ms>{self.low:g}"
        if self.kind == "class":
            return f"class={self.name}"
        if self.kind == "score":
            return f"score={self.low:g}..{self.high:g}"
        return self.kind


USUAL_RULES = (Rule("late"), Rule("health"))


def _folder(value: Any) -> str | None:
    """YAML reads a bare `off` as false."""
    if str(value).strip().lower() in ("off", "false"):
        return None
    return read.text(value)


@dataclass(frozen=True, kw_only=True)
class RecorderSettings(OptionGroup):
    """Where incidents go, what causes one, and how much is kept."""

    # fmt: off
    record_dir: str | None = option(
        "node", None, _folder, "off",
        "Turns the flight recorder on. It writes incidents, with their pictures, in this folder")
    record_on: tuple[Rule, ...] = option(
        "node", USUAL_RULES, read.list_of(Rule.parse), "late, health",
        "What causes an incident: late, health, total_ms>N, class=NAME and score=LOW..HIGH")
    record_seconds: float = option(
        "node", 3.0, read.number(0.1, 60), "3",
        "How much of the time before its trigger an incident holds")
    record_max_mb: float = option(
        "node", 2000.0, read.number(0.001, 1e9), "2000",
        "Beyond this, the oldest incidents in record_dir are removed")
    # fmt: on
