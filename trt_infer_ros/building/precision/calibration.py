"""All that a model needs to run in INT8, and the cache file that holds it."""

import base64
import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from trt_infer_ros.building.precision.channels import correct_biases, equalise
from trt_infer_ros.building.precision.int8_nodes import (
    int8_nodes,
    int8_tensors,
    keep_in_fp16,
    with_scales,
)
from trt_infer_ros.building.precision.judge import Tally
from trt_infer_ros.building.precision.scales import Scales, damaged, format_cache, read_cache
from trt_infer_ros.images.preprocessing import Preprocessing

# What is not a scale is written as one, for a tensor that TensorRT will never ask about.
MODEL_MARK = "trt_infer_ros/model/"
NOTE_MARK = "trt_infer_ros/note/"  # then a field's name, a space and its JSON


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """A model's INT8 scales. A cache that TensorRT wrote has none of the other fields."""

    scales: Scales
    model: str | None = None  # its SHA-256: retrained weights keep their tensors' names
    preprocessing: dict[str, Any] | None = None
    fp16: list[str] = field(default_factory=list)  # the nodes that INT8 would harm too much
    gains: Mapping[str, np.ndarray] = field(default_factory=dict, compare=False)
    means: Mapping[str, np.ndarray] = field(default_factory=dict, compare=False)
    tally: Tally | None = None  # of the simulated DLA, on frames that set none of the scales
    judged_at: tuple[int, int] | None = None  # the input's width and height
    int8_share: float | None = None  # of the multiply-adds
    path: Path | None = None  # a cache file, which `calibration` accepts on any machine

    def apply(self, proto: onnx.ModelProto) -> tuple[onnx.ModelProto, Scales]:
        """A copy with the weights and the FP16 layers chosen here, and its INT8 tensors' scales."""
        proto = equalise(proto, self.gains)
        keep_in_fp16(proto, self.fp16)
        nodes = with_scales(proto, self.scales, int8_nodes(proto))
        scales = {}
        for name in int8_tensors(proto, nodes):
            if name in self.scales:
                scales[name] = self.scales[name]
        return correct_biases(proto, self.means, nodes), scales

    @property
    def key(self) -> list[Any]:
        """All that changes an engine, for its name in the cache."""
        key: list[Any] = sorted(self.scales.items())
        if self.fp16 or self.gains or self.means:
            choices = json.dumps([self.fp16, _encoded(self.gains), _encoded(self.means)])
            key.append(hashlib.sha256(choices.encode()).hexdigest())
        return key

    def to_bytes(self) -> bytes:
        """The cache file, in TensorRT's text format."""
        notes = {
            "preprocessing": self.preprocessing,
            "tally": asdict(self.tally) if self.tally else None,
            "judged_at": self.judged_at,
            "int8_share": self.int8_share,
            "fp16": self.fp16,
            "gains": _encoded(self.gains),
            "means": _encoded(self.means),
        }
        # The notes come first: a file that is cut short then lacks scales, which is noticed.
        names = []
        for name, value in notes.items():
            names.append(f"{NOTE_MARK}{name} {json.dumps(value)}")
        if self.model:
            names.insert(0, MODEL_MARK + self.model)
        return format_cache(dict.fromkeys(names, 1.0) | self.scales)

    @classmethod
    def read(cls, path: Path) -> "Calibration":
        """Reads a cache file that this package or TensorRT wrote."""
        scales = {}
        notes: dict[str, Any] = {}
        try:
            for name, scale in read_cache(path).items():
                if name.startswith(MODEL_MARK):
                    notes["model"] = name.removeprefix(MODEL_MARK)
                elif name.startswith(NOTE_MARK):
                    key, text = name.removeprefix(NOTE_MARK).split(" ", 1)
                    notes[key] = _READERS[key](json.loads(text))
                else:
                    scales[name] = scale
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise damaged(path, f"one of its notes cannot be read ({error!r})") from error
        return cls(scales=scales, path=path, **notes)


def input_values(preprocessing: Preprocessing) -> dict[str, Any]:
    """The parts of the preprocessing that decide the values of the input."""
    return {
        "mean": [round(value, 6) for value in preprocessing.mean],
        "std": [round(value, 6) for value in preprocessing.std],
        "channel_order": preprocessing.channel_order,
    }


def _encoded(arrays: Mapping[str, np.ndarray]) -> dict[str, str]:
    texts = {}
    for name, values in arrays.items():
        data = values.astype("<f2").tobytes()
        texts[name] = base64.b64encode(data).decode()
    return texts


def _decoded(texts: Mapping[str, str]) -> dict[str, np.ndarray]:
    arrays = {}
    for name, text in texts.items():
        data = base64.b64decode(text, validate=True)
        arrays[name] = np.frombuffer(data, "<f2")
    return arrays


def _read_tally(counts: Mapping[str, Any] | None) -> Tally | None:
    if not counts:
        return None
    return Tally(**{name: int(count) for name, count in counts.items()})


# How each note is read from its JSON. A note that is null stays None.
_READERS: dict[str, Any] = {
    "preprocessing": lambda values: values and dict(values),
    "tally": _read_tally,
    "judged_at": lambda size: size and tuple(map(int, size)),
    "int8_share": lambda share: share and float(share),
    "fp16": lambda names: list(map(str, names)),
    "gains": _decoded,
    "means": _decoded,
}
