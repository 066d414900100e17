"""Notes in the cache of the engines that `trt-infer build` has found to be under the floor."""

import json
from dataclasses import asdict
from pathlib import Path

from trt_infer_ros.building.precision.judge import Tally
from trt_infer_ros.storage import save_result


def note_rejection(note: Path, tally: Tally) -> None:
    """Writes down how few results an engine has kept."""
    save_result(note, [json.dumps(asdict(tally)).encode()])


def why_rejected(note: Path, floor: float) -> str | None:
    """None if there is no note that can be read, or if its engine meets this floor."""
    try:
        tally = Tally(**json.loads(note.read_bytes()))
        if tally.holds(floor):
            return None
    except (OSError, ValueError, TypeError):
        return None
    return f"'trt-infer build' found that it keeps {tally}, and min_agreement is {floor:g}"
