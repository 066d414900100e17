"""A few of a model's values from the CPU, which its DLA engine must reproduce.

The DLA reads and writes tensor formats of its own. Were their strides misread, the engine would
run without an error and find the wrong things. What is compared is how each output changes between
two photos, where it changes most: that survives INT8, and does not survive a scrambled tensor.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from trt_infer_ros.errors import ModelError
from trt_infer_ros.images.preprocessing import Preprocessing
from trt_infer_ros.models.photos import photo_inputs

if TYPE_CHECKING:
    import onnx

log = logging.getLogger(__name__)

VALUES_KEPT = 64  # of each output
TOLERANCE = 0.7  # of the change; a scrambled tensor is off by all of it

Run = Callable[[np.ndarray], Mapping[str, np.ndarray]]  # from one frame's input to its outputs


def expected_values(
    model: "onnx.ModelProto", preprocessing: Preprocessing, batch: int
) -> dict[str, Any] | None:
    """What an engine's record keeps; None if the CPU cannot run the model, or nothing changes."""
    # Imported late, so that a prebuilt plan starts without loading onnx.
    from trt_infer_ros.building.dla.reference import evaluate
    from trt_infer_ros.models.onnx_file import read_signature

    signature = read_signature(model)
    image = signature.inputs[0]
    names = [output.name for output in signature.outputs]

    def run(values: np.ndarray) -> dict[str, np.ndarray]:
        pictures = np.stack([values] * batch).astype(image.dtype)
        outputs = evaluate(model, {image.name: pictures})
        first_frame = {}
        for name, output in zip(names, outputs, strict=True):
            if np.size(output):
                first_frame[name] = output[0]
        return first_frame

    try:
        changes = _changes(run, preprocessing)
    except (ModelError, LookupError, ValueError) as error:  # or the outputs' sizes vary
        log.debug("no spot check: %s", error)
        return None
    kept = {}
    for name, change in changes.items():
        sizes = np.nan_to_num(np.abs(change.ravel()), posinf=0)
        places = np.argsort(-sizes)[:VALUES_KEPT]
        places = places[sizes[places] > sizes.max() / 4]
        if len(places):
            kept[name] = {"at": places.tolist(), "change": change.flat[places].tolist()}
    if not kept:
        return None
    return {"preprocessing": asdict(preprocessing), "outputs": kept}


def deviation(expected: Mapping[str, Any], run: Run) -> float:
    """How far the engine is from the CPU, to compare with TOLERANCE."""
    built_with: dict[str, Any] = dict(expected["preprocessing"])
    for key, value in built_with.items():
        if isinstance(value, list):  # JSON has no tuples
            built_with[key] = tuple(value)
    changes = _changes(run, Preprocessing(**built_with))
    maps: list[float] = []
    others: list[float] = []
    for name, kept in expected["outputs"].items():
        ratios = changes[name].flat[kept["at"]] / kept["change"]
        errors = np.nan_to_num(np.abs(ratios - 1), nan=1.0)
        error = float(np.median(errors))
        if changes[name].ndim == 3:
            maps.append(error)
        else:
            others.append(error)
    # Each map has strides of its own. Another output may be a sorted list, which rounding reorders.
    return max([*maps, min(others, default=0.0)])


def _changes(run: Run, preprocessing: Preprocessing) -> dict[str, np.ndarray]:
    first, second = map(run, photo_inputs(preprocessing))
    with np.errstate(invalid="ignore"):
        return {name: first[name].astype(np.float32) - second[name] for name in first}
