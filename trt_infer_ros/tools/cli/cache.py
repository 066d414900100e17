"""Shows what is cached and what it was built for, or removes some of it.

'prune' does what cache_max_mb does after each build: it removes what was built here and used
longest ago, until the rest fits. What could not be got back is kept: downloads, calibrations, and
whatever was copied here, was given by its path, or is needed where allow_build is false.

'prune NAME...' removes those entries instead, even kept ones. Nothing in use is ever removed.
"""

import argparse
import logging
from collections.abc import Callable, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from trt_infer_ros.building.tensorrt.built_for import read_built_for
from trt_infer_ros.cache.entries import ENGINE_NAME, MEGABYTE, Entry, list_entries
from trt_infer_ros.cache.eviction import remove, trim, warn_if_over
from trt_infer_ros.errors import SettingsError, SetupError
from trt_infer_ros.settings import OPTIONS, ModelSettings
from trt_infer_ros.text import printable
from trt_infer_ros.tools.cli.flags import add_json, add_params_file, add_settings, given_settings
from trt_infer_ros.tools.cli.show import print_json, say

log = logging.getLogger(__name__)

Report = dict[str, Any]

_FLAGS = ("cache_dir", "cache_max_mb")
_ALWAYS_SHOWN = ("device", "precision", "max_batch", "input_size", "tensorrt", "hardware")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=("list", "prune"), help="what to do")
    add("names", nargs="*", metavar="NAME", help="only these entries; a name may hold * and ?")
    add("--dry-run", action="store_true", help="only say what prune would remove")
    add_json(parser)
    add_params_file(parser)
    add_settings(parser, "model", without=[name for name in OPTIONS if name not in _FLAGS])


def run(args: argparse.Namespace) -> int:
    given = given_settings(args)
    settings = ModelSettings.parse({name: given.get(name) for name in (*_FLAGS, "allow_build")})
    if settings.cache_dir and not settings.cache_dir.is_dir():
        raise SettingsError(f"{settings.cache_dir} is not a folder.\nCheck cache_dir.")
    if args.action == "list":
        return _list(settings, args)
    return _prune(settings, args)


def _list(settings: ModelSettings, args: argparse.Namespace) -> int:
    if args.dry_run:
        raise SettingsError("--dry-run is for prune.\nLeave it out.")
    entries = list_entries(settings.cache)
    shown = _named(entries, args.names) if args.names else entries
    reports = [_describe(entry) for entry in reversed(shown)]
    if args.json:
        print_json(_totals(entries, settings) | {"entries": reports})
        return 0
    for report in reports:
        _print_entry(report)
    _print_totals(entries, settings)
    return 0


def _prune(settings: ModelSettings, args: argparse.Namespace) -> int:
    entries = list_entries(settings.cache)
    take: Callable[[Entry], bool] = _could_remove if args.dry_run else _remove
    in_use = []
    if args.names:
        named = _named(entries, args.names)
        removed = [entry for entry in named if take(entry)]
        in_use = [entry for entry in named if entry not in removed]
    elif settings.allow_build:
        removed = trim(entries, settings.cache_max_mb, take)
    else:
        raise SettingsError(
            "allow_build is false, so this machine could not get back what is pruned.\n"
            "Name the entries that may go, as 'trt-infer cache list' shows them."
        )
    left = [entry for entry in entries if entry not in removed]
    if not args.names:
        warn_if_over(left, settings.cache_max_mb)
    for entry in in_use:
        log.error("%s is in use, and stays.\nStop the process that uses it first.", entry.name)
    if args.json:
        outcome = {
            "dry_run": args.dry_run,
            "removed": [entry.name for entry in removed],
            "in_use": [entry.name for entry in in_use],
        }
        print_json(_totals(left, settings) | outcome)
    else:
        done = "Would remove" if args.dry_run else "Removed"
        for entry in removed:
            say(f"{done} {printable(entry.name)} ({_megabytes(entry.size)})")
        if not removed:
            say(f"{done} nothing.")
        _print_totals(entries if args.dry_run else left, settings)
    if in_use:
        return 1
    return 0


def _could_remove(entry: Entry) -> bool:
    return not entry.is_in_use()


def _remove(entry: Entry) -> bool:
    try:
        return remove(entry)
    except OSError as error:
        raise SetupError(
            f"cannot remove {entry.path}: {error.strerror}.\n"
            "Run this as the cache's owner, where the cache can be written."
        ) from error


def _named(entries: Sequence[Entry], names: Sequence[str]) -> list[Entry]:
    """An error for a name that fits nothing, before anything is removed."""
    for name in names:
        if not any(_has_name(entry, name) for entry in entries):
            raise SettingsError(
                f"the cache has no entry '{printable(name)}'.\n"
                "Give a name that 'trt-infer cache list' shows, or a pattern such as 'yolo11n-*'."
            )
    return [entry for entry in entries if any(_has_name(entry, name) for name in names)]


def _has_name(entry: Entry, name: str) -> bool:
    """With its folder, without it, or as a path."""
    if Path(name).absolute() == entry.path.absolute():
        return True
    return any(name == own or fnmatchcase(own, name) for own in (entry.name, entry.path.name))


def _describe(entry: Entry) -> Report:
    last_use = datetime.fromtimestamp(entry.last_use).astimezone()
    built_for = None
    if ENGINE_NAME.fullmatch(entry.path.name):
        built_for = read_built_for(entry.path)
    return {
        "name": entry.name,
        "bytes": entry.size,
        "last_use": last_use.isoformat(timespec="seconds"),
        "in_use": entry.is_in_use(),
        "kept": entry.why_kept,
        "built_for": built_for,
    }


def _totals(entries: Sequence[Entry], settings: ModelSettings) -> Report:
    return {
        "cache_dir": str(settings.cache),
        "cache_max_mb": settings.cache_max_mb,
        "bytes": sum(entry.size for entry in entries),
    }


def _print_entry(report: Report) -> None:
    """Not as a table, which would cut the names that `prune` takes."""
    use = f"last used {datetime.fromisoformat(report['last_use']):%Y-%m-%d %H:%M}"
    if report["in_use"]:
        use = "in use"
    lines = [f"{_megabytes(report['bytes'])}, {use}"]
    if report["kept"]:
        lines.append(f"kept: {report['kept']}")
    if report["built_for"]:
        lines.append(f"built for: {_in_words(report['built_for'])}")
    say(printable(report["name"]))
    for line in lines:
        say(f"    {printable(line)}")


def _in_words(facts: dict[str, str]) -> str:
    """The main facts, and the options that were set."""
    names = [name for name in _ALWAYS_SHOWN if name in facts]
    for name, value in facts.items():
        if name in OPTIONS and name not in (*names, "model") and value != "auto":
            names.append(name)
    return "; ".join(f"{name} {facts[name]}" for name in names)


def _print_totals(entries: Sequence[Entry], settings: ModelSettings) -> None:
    size = _megabytes(sum(entry.size for entry in entries))
    limit = "without a limit"
    if settings.cache_max_mb:
        limit = f"of {settings.cache_max_mb} MB"
    say(f"{printable(settings.cache)} holds {size}, {limit}.")


def _megabytes(size: int) -> str:
    return f"{size / MEGABYTE:.1f} MB"
