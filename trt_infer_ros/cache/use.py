"""Takes an entry into use: it is held, its use is noted, and a new one makes room for itself."""

import logging
from collections.abc import Callable
from pathlib import Path

from trt_infer_ros.cache.entries import MEGABYTE, Entry, entry_of, list_entries, note_use
from trt_infer_ros.cache.eviction import remove, trim, warn_if_over
from trt_infer_ros.cache.holds import Owner, hold
from trt_infer_ros.cache.origin import NAMED_BY_PATH, NEEDED_WITHOUT_BUILDS, keep, note_made_here
from trt_infer_ros.settings import ModelSettings
from trt_infer_ros.storage import cached, is_intact, real_path

log = logging.getLogger(__name__)


def use_if_cached(path: Path, settings: ModelSettings, owner: Owner | None = None) -> bool:
    """Whether the entry is there and whole. It is held as long as `owner` is open."""
    hold(path, owner)  # first, so that it cannot go between the check and the use
    if not is_intact(path):
        return False
    note_use(path)
    if not settings.allow_build:
        keep(path, NEEDED_WITHOUT_BUILDS)
    return True


def use_or_make(
    path: Path, make: Callable[[], bytes], settings: ModelSettings, owner: Owner | None = None
) -> Path:
    """Returns `path`, after filling it from `make` if need be."""
    if use_if_cached(path, settings, owner):
        return path
    is_made_here = False

    def make_here() -> bytes:
        nonlocal is_made_here
        is_made_here = True
        return make()

    cached(path, make_here)
    hold(path, owner)
    if is_made_here:
        note_made_here(path)
    if not settings.allow_build:  # nothing may go either: the next model could need it
        keep(path, NEEDED_WITHOUT_BUILDS)
    elif is_made_here:
        _make_room(path, settings)
    return path


def use_given(file: Path) -> Path:
    """Returns a file that the settings name. If it lies in a cache, the cap must leave it there."""
    entry = entry_of(file) or entry_of(real_path(file))
    if entry:
        hold(file)
        note_use(entry)
        keep(entry, NAMED_BY_PATH)
    return file


def _make_room(new: Path, settings: ModelSettings) -> None:
    """A cache that cannot be tidied stops no model."""

    def take(entry: Entry) -> bool:
        if entry.path.name.startswith(new.stem):  # a new model's engines are needed next
            return False
        try:
            return remove(entry)
        except OSError as error:
            log.warning("cannot remove %s: %s", entry.path, error.strerror)
            return False

    try:
        entries = list_entries(settings.cache)
    except OSError as error:
        log.warning("cache_max_mb is not applied, because the cache cannot be read: %s", error)
        return
    for entry in trim(entries, settings.cache_max_mb, take):
        log.info("removed %s (%.0f MB), for cache_max_mb", entry.path, entry.size / MEGABYTE)
        entries.remove(entry)
    warn_if_over(entries, settings.cache_max_mb)
