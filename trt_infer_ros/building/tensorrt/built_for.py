"""What a cached engine was built for, and how that differs from what is wanted.

An engine's name holds only a hash of this, so its record holds it in words.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trt_infer_ros.building.tensorrt.plan import read_record
from trt_infer_ros.cache.entries import ENGINE_NAME
from trt_infer_ros.errors import ModelError

BUILT_FOR = "built_for"  # the key in a record
GRAPH = "graph"
SCALES = "scales"
_DIGESTS = {
    GRAPH: "it is from another version of the model's file",
    SCALES: "it has other INT8 scales",
}

Facts = dict[str, str]


def read_built_for(engine: Path) -> Facts:
    """Of an engine whose record lacks these facts, those that its name and the rest show."""
    facts: Facts = {}
    if name := ENGINE_NAME.fullmatch(engine.name):
        facts = {key: name[key] for key in ("model", "device", "precision", "max_batch")}
    try:
        record = read_record(engine)
    except (OSError, ModelError):
        return facts
    for key in ("tensorrt", "hardware"):
        if record.get(key):
            facts[key] = str(record[key])
    stored: Any = record.get(BUILT_FOR)
    if isinstance(stored, dict):
        facts |= {key: str(value) for key, value in stored.items()}
    return facts


def why_none_fits(entry: Path, wanted: Facts) -> str:
    """Why the cache cannot give this entry, by the engine that is most like it."""
    if os.path.exists(entry):
        return f"{entry} does not match its checksum, or lacks the .sha256 file beside it"
    cached = {path: read_built_for(path) for path in engines_in(entry.parent)}
    alike = [path for path, facts in cached.items() if _is_same_model(facts, wanted)]
    if not alike:
        models = sorted({facts["model"] for facts in cached.values()})
        return f"{entry.parent} has engines only for {', '.join(models) or 'no model'}"
    differences = {path: _differences(cached[path], wanted) for path in alike}

    def distance(path: Path) -> tuple[bool, int]:
        return cached[path]["device"] != wanted["device"], len(differences[path])

    nearest = min(alike, key=distance)
    found = "; ".join(differences[nearest])
    if not found and GRAPH in cached[nearest]:
        found = "it is one of a DLA's other ways to build this model"
    elif not found:
        found = "its model's file or one of its options differs, and its record does not say which"
    return f"the nearest, {nearest.name}, does not fit: {found}"


def engines_in(folder: Path) -> list[Path]:
    """The files that are named as cached engines are."""
    return sorted(path for path in folder.glob("*.engine") if ENGINE_NAME.fullmatch(path.name))


def _is_same_model(facts: Facts, wanted: Facts) -> bool:
    return facts["model"] == wanted["model"] or facts.get(GRAPH) == wanted[GRAPH]


def _differences(facts: Mapping[str, str], wanted: Mapping[str, str]) -> list[str]:
    differing = [key for key, value in wanted.items() if facts.get(key, value) != value]
    # These follow from others, which are what the user can change.
    if GRAPH in differing and "input_size" in differing:
        differing.remove(GRAPH)
    if SCALES in differing and "precision" in differing:
        differing.remove(SCALES)
    texts = []
    for key in differing:
        texts.append(_DIGESTS.get(key) or f"its {key} is '{facts[key]}', not '{wanted[key]}'")
    return texts
