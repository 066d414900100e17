"""Heads from other packages, by import path or by entry point."""

import inspect
import logging
import pkgutil
from functools import cache
from importlib.metadata import entry_points

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.models.heads.base import Head

log = logging.getLogger(__name__)

GROUP = "trt_infer_ros.heads"
_REQUIRED = ("name", "preprocessing", "score_threshold")


def registered() -> dict[str, str]:
    """The import path of each head that an installed package offers, by name."""
    paths = {}
    for point in entry_points(group=GROUP):
        paths[point.name] = f"{point.module}:{point.attr}"
    return paths


def is_import_path(head: str | None) -> bool:
    """Whether the option `head` is `package.module:Class`, and not a name."""
    return head is not None and ":" in head


def import_head(path: str) -> type[Head]:
    """The head class at `package.module:Class`. Raises SettingsError if it is none."""
    try:
        found = pkgutil.resolve_name(path)
    except (Exception, SystemExit) as error:  # importing runs the other package's code
        raise SettingsError(
            f"the head '{path}' cannot be imported: {type(error).__name__}: {error}\n"
            "Write it as package.module:Class, and install or source that package."
        ) from error
    if not (inspect.isclass(found) and issubclass(found, Head)):
        raise SettingsError(
            f"'{path}' is not a head.\nDerive it from trt_infer_ros.models.heads.base.Head."
        )
    missing = [name for name in _REQUIRED if not hasattr(found, name)]
    missing += sorted(found.__abstractmethods__)
    if missing:
        raise SettingsError(
            f"the head '{path}' lacks {', '.join(missing)}.\nDefine them as docs/models.md shows."
        )
    return found


@cache  # finding them reads the metadata of every installed package
def installed_heads() -> dict[str, type[Head]]:
    """One broken package must not stop a model that does not need it."""
    heads = {}
    for name, path in registered().items():
        try:
            heads[name] = import_head(path)
        except SettingsError as error:
            log.warning("%s", error)
    return heads
