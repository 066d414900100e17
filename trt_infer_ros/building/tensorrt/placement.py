"""Where TensorRT really put each layer, and why, as its build log tells."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from trt_infer_ros.text import some

_PLACED = re.compile(r"\[(Dla|Gpu)Layer\] (.*)")
REFORMAT = re.compile(r"Reformatting CopyNode|^COPY: |\b(?:to|from) nvm\b| copy finish$")
_CONSTANT = re.compile(r"^CONSTANT: ")
_FALLBACKS = [
    re.compile(pattern)
    for pattern in (
        r"Layer '(?P<layer>.+)' \(\w+\): (?P<reason>.+?)\.? Switching this layer's device type",
        r"Default DLA is enabled but layer (?P<layer>.+) is (?P<reason>not supported on DLA)",
        r"(?P<reason>DLA supports only .+?)\. Switching to GPU for layer (?P<layer>.+)",
    )
]
# The precise cause comes first, as "LAYER: DLA only supports ...", and the vague verdict after it.
_CAUSE = re.compile(r"(?P<layer>.+?): (?P<reason>.*\bDLA\b.*)")
_LOG_PREFIX = re.compile(r"^(?:\[[\d/:\- ]+\] ?|\[TRT\] ?|\[[A-Z]\] ?)+")


def may_tell_placement(message: str) -> bool:
    """Its severity is no guide: TensorRT 8 logs the placement as INFO, and 10 as VERBOSE."""
    return "DLA" in message or "Layer] " in message


def is_fallback_notice(message: str) -> bool:
    """Whether TensorRT says here that a layer falls back from the DLA to the GPU."""
    return _match_fallback(message) is not None


def _match_fallback(message: str) -> re.Match[str] | None:
    for form in _FALLBACKS:
        if match := form.match(message):
            return match
    return None


@dataclass(frozen=True)
class Placement:
    """The parts of a DLA's engine. With no subgraph and no GPU layer, it is unknown."""

    dla_subgraphs: list[str] = field(default_factory=list)
    gpu_layers: list[str] = field(default_factory=list)
    reformats: list[str] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)  # by the layer that fell back

    @classmethod
    def from_log(cls, messages: Iterable[str]) -> "Placement":
        """The placement that a build's messages describe."""
        found = cls()
        causes: dict[str, str] = {}
        for message in messages:
            for raw_line in message.splitlines():
                line = _LOG_PREFIX.sub("", raw_line.strip())
                if placed := _PLACED.match(line):
                    found._place(placed[1], placed[2])
                elif fallback := _match_fallback(line):
                    layer = fallback["layer"]
                    found.reasons[layer] = causes.get(layer) or fallback["reason"]
                elif cause := _CAUSE.match(line):
                    causes[cause["layer"]] = cause["reason"].rstrip(".")
        return found

    def _place(self, side: str, layer: str) -> None:
        if layer in self.dla_subgraphs:  # a log may list them twice
            return
        if side == "Dla":
            self.dla_subgraphs.append(layer)
        elif REFORMAT.search(layer):
            self.reformats.append(layer)
        elif not _CONSTANT.match(layer):
            self.gpu_layers.append(layer)

    @property
    def known(self) -> bool:
        return bool(self.dla_subgraphs or self.gpu_layers)

    def __str__(self) -> str:
        headline = "unknown"
        if self.known:
            headline = (
                f"DLA subgraphs: {len(self.dla_subgraphs)}, "
                f"layers on the GPU: {len(self.gpu_layers)}, reformats: {len(self.reformats)}"
            )
        lines = [headline]
        for subgraph in self.dla_subgraphs:
            lines.append(f"  on the DLA: {subgraph}")
        by_reason: dict[str, list[str]] = {}
        for layer, reason in self.reasons.items():
            by_reason.setdefault(reason, []).append(layer)
        for reason, layers in by_reason.items():
            lines.append(f"  on the GPU: {some(layers)}: {reason}")
        if self.gpu_layers and not by_reason:
            lines.append(f"  on the GPU: {some(self.gpu_layers)}")
        for layer in self.reformats:
            lines.append(f"  reformat: {layer}")
        return "\n".join(lines)
