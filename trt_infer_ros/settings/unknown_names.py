"""Parameters that this node does not have: a mistake, or another node's in a shared file."""

import logging
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.settings.options import OPTIONS, options_for, refuse_option
from trt_infer_ros.settings.other_names import advice, other_name
from trt_infer_ros.settings.several import ROS_NAMES

log = logging.getLogger(__name__)

_MODEL_FILES = (".onnx", ".engine", ".plan", ".trt")


def check_unknown_names(values: Mapping[str, Any], models: Sequence[str]) -> None:
    """Raises SettingsError for a name that is meant for this node, and warns of the others."""
    known = options_for(models)
    for name in values:
        prefix, _, rest = name.partition(".")
        if name in known or prefix in ROS_NAMES:
            continue
        outer, _, inner = name.rpartition(".")
        if prefix == "models":
            raise _nested_model(rest.partition(".")[0])
        if prefix in OPTIONS:
            raise _nested(prefix, rest)
        if outer in known:
            raise _nested(outer, inner)
        if prefix in models or (rest in OPTIONS and _is_a_model(prefix, values, models)):
            raise refuse_option(name, models)
        hint = advice(name, OPTIONS, cutoff=0.8)
        if _is_a_typo(name):
            raise SettingsError(
                f"there is no parameter '{name}'.{hint}\n"
                "Correct it; if it is another node's, put it under that node's name."
            )
        log.warning("ignoring the parameter '%s', which this node does not have.%s", name, hint)


def _nested(outer: str, inner: str) -> SettingsError:
    return SettingsError(f"{outer} has '{inner}' nested under it.\nWrite it as '{outer}: VALUE'.")


def _nested_model(model: str) -> SettingsError:
    return SettingsError(
        f"models has '{model}' nested under it.\n"
        f"Write 'models: [{model}, ...]', and indent '{model}:' as far as 'models:'."
    )


def _is_a_model(prefix: str, values: Mapping[str, Any], models: Sequence[str]) -> bool:
    """Whether a prefix that is not in `models` names a model, unlike camera in camera.model."""
    model = str(values.get(f"{prefix}.model", ""))
    if not models:
        return model.lower().endswith(_MODEL_FILES) and "model" not in values
    if get_close_matches(prefix.lower(), list(map(str.lower, models)), cutoff=0.75):
        return True
    return bool(model)


def _is_a_typo(name: str) -> bool:
    close = get_close_matches(name.lower().replace("-", "_"), OPTIONS, n=1, cutoff=0.8)
    if not close:
        return False
    # Another detector's name may be meant for that one, whose file this node shares.
    return not (other_name(name) and OPTIONS[close[0]].group == "robot")
