"""Keeps a replay's files from being lost, and from showing an earlier run's verdict.

Every verb imports this, so it needs neither ROS nor NumPy.
"""

import argparse
import logging
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from trt_infer_ros.errors import SetupError, TrtInferError
from trt_infer_ros.replay.outputs.junit import junit
from trt_infer_ros.settings import parsers
from trt_infer_ros.storage import is_stream, same_file, save_result

log = logging.getLogger(__name__)

UNFINISHED = TrtInferError(
    "the replay reached no verdict: it was refused, stopped or killed.\nSee its log."
)


def forget_last_verdict(words: Sequence[str]) -> None:
    """Replaces an earlier --junit file, before the other flags are read and perhaps refused."""
    if {"-h", "--help"} & set(words):
        return
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--junit", "--juni", "--jun", "--ju", nargs="?", type=parsers.path)
    with suppress(argparse.ArgumentError, OSError):
        path = parser.parse_known_args(words)[0].junit
        if path and not is_stream(path) and _is_junit(path):  # by mistake, it may name an input
            save_error(path, UNFINISHED)


def report_path(args: argparse.Namespace, *, passed: bool) -> Path | None:
    """Only a run that passes may replace its own baseline."""
    path = args.report
    beside = failed_report_path(args)
    if passed or not beside:
        return path
    log.warning("this run failed, so the baseline %s is kept. The report goes to %s", path, beside)
    return beside


def failed_report_path(args: argparse.Namespace) -> Path | None:
    """None unless the report is its own baseline."""
    path = args.report
    if path and args.baseline and same_file(path, args.baseline):
        return path.with_name(f"{path.stem}.failed{path.suffix}")
    return None


def save(path: Path, pieces: Iterable[str]) -> list[SetupError]:
    """Returns its error, if any, so that one file that cannot be written costs no other."""
    try:
        save_result(path, (piece.encode(errors="replace") for piece in pieces))
    except SetupError as error:
        return [error]
    return []


def save_error(path: Path, error: Exception) -> None:
    """As a JUnit file. Where that cannot be written, no file is better than the last run's."""
    errors = save(path, [junit([], [error])])
    if errors and not is_stream(path):
        with suppress(OSError):
            os.truncate(path, 0)  # which also works where the file cannot be removed
        with suppress(OSError):
            path.unlink()


def _is_junit(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(1000).lstrip()
    return start.startswith(b"<") and b"<testsuite" in start
