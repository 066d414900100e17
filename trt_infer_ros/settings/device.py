"""A place where a model can run, by the name that users give it."""

import re
from dataclasses import dataclass
from typing import Literal, cast

Kind = Literal["auto", "cpu", "gpu", "dla"]


@dataclass(frozen=True)
class Device:
    """The CPU, one GPU or one DLA core; or `auto`, for a GPU if there is one."""

    kind: Kind
    index: int = 0

    @classmethod
    def parse(cls, text: object) -> "Device":
        """Reads a name such as gpu or dla:1. Raises ValueError for any other text."""
        match = re.fullmatch(
            r"(auto|cpu)|(gpu|cuda|dla)(?:[:_ ]?(\d{1,9}))?", str(text).lower().strip()
        )
        if not match:
            raise ValueError("Use auto, cpu, gpu, gpu:N or dla:N; several as gpu,dla:0,dla:1")
        kind = (match[1] or match[2]).replace("cuda", "gpu")
        return cls(cast(Kind, kind), int(match[3] or 0))

    @property
    def gpu_index(self) -> int:
        """A DLA's engine lives in the context of the GPU beside it."""
        if self.kind == "gpu":
            return self.index
        return 0

    def __str__(self) -> str:
        if self.kind in ("auto", "cpu"):
            return self.kind
        return f"{self.kind}:{self.index}"
