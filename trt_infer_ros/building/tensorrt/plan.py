"""A serialised engine with its metadata.

The file is a 4-byte little-endian length, that much JSON, then TensorRT's plan: the layout that
Ultralytics uses. A bare plan, as trtexec writes, is read too.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trt_infer_ros.errors import ModelError

FORMAT_VERSION = 1
RECORD_KEY = "trt_infer"


@dataclass(frozen=True)
class Plan:
    """A serialised engine, its metadata, and the file that it was read from, if any."""

    data: bytes | memoryview
    metadata: dict[str, Any] = field(default_factory=dict)
    path: Path | None = None

    @property
    def record(self) -> dict[str, Any]:
        """What this package noted while building the plan; empty for anyone else's."""
        return self.metadata.get(RECORD_KEY, {})

    @classmethod
    def read(cls, path: Path) -> "Plan":
        """Reads a plan file, with or without a header."""
        return cls.parse(path.read_bytes(), path)

    @classmethod
    def parse(cls, content: bytes, path: Path) -> "Plan":
        """The plan in the `content` of that file."""
        end = 4 + int.from_bytes(content[:4], "little")
        if end > len(content) or content[4:5] != b"{":
            return cls(content, {}, path)
        try:
            metadata = json.loads(content[4:end])
            plan = cls(memoryview(content)[end:], metadata, path)
            is_later = plan.record.get("format_version", FORMAT_VERSION) > FORMAT_VERSION
        except (ValueError, RecursionError, AttributeError, TypeError) as error:
            raise ModelError(f"{path} has a damaged header.\nBuild or copy it again.") from error
        if is_later:
            raise ModelError(
                f"{path} was built by a later release of trt_infer_ros.\n"
                "Upgrade this one, or give the ONNX file instead."
            )
        return plan

    def to_bytes(self) -> bytes:
        header = json.dumps(self.metadata).encode()
        return b"".join((len(header).to_bytes(4, "little"), header, self.data))


def read_record(path: Path) -> dict[str, Any]:
    """A plan file's record, without reading its engine."""
    with path.open("rb") as file:
        start = file.read(5)
        if start[4:] != b"{":
            return {}
        length = min(int.from_bytes(start[:4], "little"), path.stat().st_size)
        return Plan.parse(start + file.read(length), path).record
