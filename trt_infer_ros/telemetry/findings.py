"""The results of health checks: what was checked, how serious it is, and how to fix it."""

from dataclasses import dataclass
from enum import IntEnum


class Level(IntEnum):
    """How serious a finding is. Numbered as in diagnostic_msgs/DiagnosticStatus."""

    OK = 0
    WARN = 1
    ERROR = 2


@dataclass(frozen=True)
class Finding:
    """The result of one check, as `trt-infer doctor` and the node's diagnostics show it."""

    key: str
    """Stable across releases, for scripts to match on. The wording is not."""
    level: Level
    message: str
    fix: str = ""
    """Never empty above OK."""

    def as_dict(self) -> dict[str, str]:
        return {"key": self.key, "level": self.level.name, "message": self.message, "fix": self.fix}
