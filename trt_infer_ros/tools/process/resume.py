"""Runs a recording unless it is finished. A hidden note beside its output tells which."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from trt_infer_ros.bags import is_bag
from trt_infer_ros.errors import InferenceError, SetupError, TrtInferError
from trt_infer_ros.images.listing import PICTURE_SUFFIXES
from trt_infer_ros.inputs import pictures_in
from trt_infer_ros.storage import file_sha256, real_path, save_result
from trt_infer_ros.tools.process import earlier
from trt_infer_ros.tools.process.configuration import LIVE_ONLY
from trt_infer_ros.tools.process.destination import Destination, is_hidden_folder
from trt_infer_ros.tools.process.outcome import Outcome
from trt_infer_ros.tools.process.request import Request
from trt_infer_ros.tools.process.run import Progress, process_into

MOST_NOTE_BYTES = 16 << 20
# Without their prefixes. A run may resume with other values of these, since no result changes.
_CHANGE_NO_RESULT = (*LIVE_ONLY, "allow_build", "cache_max_mb")
_BAG_SUFFIXES = (".mcap", ".db3", ".zstd")
_REPLACE_IT = "Remove it, choose another --output, or add --overwrite."


class Finished(NamedTuple):
    """A recording that an earlier run has finished."""

    outcome: Outcome


Result = Outcome | Finished | TrtInferError


@dataclass(frozen=True)
class Note:
    """What made the output beside it. It is written only once that output is there."""

    asked: dict[str, Any]
    outcome: Outcome | None = None  # if it is finished
    fingerprint: str | None = None  # of the output, if that has been closed

    @classmethod
    def read(cls, output: Path) -> "Note | None":
        """The note beside `output`. None if there is none, or if it has any other shape."""
        try:
            if not _note_path(output).is_file():
                return None
            with _note_path(output).open("rb") as file:
                document = json.loads(file.read(MOST_NOTE_BYTES))
            note = cls(**document)
            if not isinstance(note.asked["source"], str):
                return None
            outcome = None
            if note.outcome is not None:
                outcome = Outcome.from_json(document["outcome"])
            return cls(note.asked, outcome, note.fingerprint)
        except (OSError, ValueError, TypeError, KeyError, RecursionError):
            return None

    def save(self, output: Path) -> None:
        """Writes the note beside `output`."""
        path = _note_path(output)
        if path.is_symlink() or path.is_fifo():  # what it leads to is not a note's to replace
            path.unlink()
        outcome = self.outcome.as_json() if self.outcome else None
        document = {"asked": self.asked, "outcome": outcome, "fingerprint": self.fingerprint}
        save_result(path, [json.dumps(document).encode()])


def _note_path(output: Path) -> Path:
    return output.with_name(f".{output.name}.trt-infer.json")


class _NotedDestination(Destination):
    """Updates the note. With `only_if_unfinished`, the old output must be the new one's start."""

    def __init__(
        self,
        path: Path,
        asked: dict[str, Any],
        *,
        overwrite: bool,
        only_if_unfinished: bool = False,
    ) -> None:
        super().__init__(path, overwrite=overwrite)
        self._asked = asked
        self._only_if_unfinished = only_if_unfinished

    def on_begun(self) -> None:
        Note(self._asked).save(self.path)

    def on_stopped(self) -> None:
        with suppress(OSError, SetupError):  # the disk may be full
            if os.path.lexists(self.path):
                Note(self._asked, None, earlier.fingerprint(self.path)).save(self.path)
            else:
                _note_path(self.path).unlink()

    def before_replacing(self, new: Path) -> None:
        if self._only_if_unfinished and not earlier.is_start_of(self.path, new):
            raise SetupError(f"{self.path} holds what this run does not make.\n{_REPLACE_IT}")

    def on_finished(self, outcome: Outcome) -> None:
        Note(self._asked, outcome, earlier.fingerprint(self.path)).save(self.path)


def resume(request: Request, overwrite: bool, progress: Progress = lambda *_: None) -> Result:
    """Returns its error instead of raising it, so that one recording's costs no other."""
    try:
        return _resume(request, overwrite, progress)
    except TrtInferError as error:
        return InferenceError(str(error))  # a plain one, which any process can unpickle
    except OSError as error:
        return InferenceError(
            f"cannot use {error.filename or request.output}: {error.strerror}.\n"
            "Check the path, its permissions and the disk's free room."
        )


def _resume(request: Request, overwrite: bool, progress: Progress) -> Outcome | Finished:
    """A recording with several outputs is run again unless all of them are finished."""
    asked = _asked(request)
    finished = []
    destinations = []
    for output in request.outputs:
        note = Note.read(output)
        was_killed = False
        if note and not overwrite and not earlier.is_empty(output):
            _check_note(note, output, asked)
            if note.outcome:
                finished.append(note.outcome)
            was_killed = not note.fingerprint  # nothing then shows that this run wrote the file
        destination = _NotedDestination(
            output, asked, overwrite=overwrite or bool(note), only_if_unfinished=was_killed
        )
        destinations.append(destination)
    if len(finished) == len(destinations):
        return Finished(finished[0])
    return process_into(destinations, request, progress)


def _check_note(note: Note, output: Path, asked: dict[str, Any]) -> None:
    """Raises unless the output is this run's: finished, or to be started again."""
    if note.fingerprint:
        has_changed = note.fingerprint != earlier.fingerprint(output)
    elif note.outcome:  # a note of release 0.1.0 has no fingerprint
        has_changed = not earlier.is_whole(output, note.outcome.frames)
    else:
        has_changed = False
    if has_changed:
        raise SetupError(f"{output} has changed since it was written.\n{_REPLACE_IT}")
    if note.asked["source"] != asked["source"]:
        raise SetupError(f"{output} was made from {note.asked['source']}.\n{_REPLACE_IT}")
    was_stopped = note.fingerprint and not note.outcome
    if _what_decides(note.asked) != _what_decides(asked) and not was_stopped:
        raise SetupError(
            f"{output} was made with other options, or from a source or a model "
            f"that has changed.\n{_REPLACE_IT}"
        )


def _asked(request: Request) -> dict[str, Any]:
    return {
        "source": str(real_path(request.source)),
        "options": request.options,
        "extras": list(request.extras._replace(annotations=None)),
        "hz": request.hz,
        "contents": [_source_size(request), _digest(request)],
    }


def _what_decides(asked: dict[str, Any]) -> dict[str, Any]:
    """`asked`, without the options that change no result. A note's may have any shape."""
    if not isinstance(asked.get("options"), dict):
        return asked
    options = {}
    for name, value in asked["options"].items():
        if name.rpartition(".")[2] not in _CHANGE_NO_RESULT:
            options[name] = value
    return asked | {"options": options}


def _digest(request: Request) -> str:
    """A hash of the model, labels and annotations. A retrained model may have its old name."""
    digest = hashlib.sha256()
    for name, value in sorted(request.options.items()):
        without_prefix = name.rpartition(".")[2]
        if without_prefix in ("model", "labels") and os.path.isfile(value):
            digest.update(file_sha256(Path(value)).encode())
    if annotations := request.extras.annotations:
        document = annotations.document
        digest.update(json.dumps([document["images"], document["categories"]]).encode())
    return digest.hexdigest()


def _source_size(request: Request) -> int:
    """In bytes, to notice a recording that has grown. Outputs in its folder are not counted."""
    source = request.source
    if source.is_file():
        return source.stat().st_size
    files = set(source.rglob("*"))
    if source.is_dir() and not is_bag(source):
        files.update(pictures_in(source))  # also those behind links
    size = 0
    for file in files:
        if _is_recorded(file) and not _is_output(file, request) and file.is_file():
            size += file.stat().st_size
    return size


def _is_output(file: Path, request: Request) -> bool:
    """Whether a file in the source's folder belongs to an output."""
    output_folder = request.output.parent
    if request.source in output_folder.parents:
        return output_folder in file.parents
    if request.source == output_folder:
        return file.suffix == ".mcap" and os.path.exists(_note_path(file.parent))
    return False


def _is_recorded(file: Path) -> bool:
    is_partial = any(map(is_hidden_folder, file.parts))
    return file.suffix.lower() in (*_BAG_SUFFIXES, *PICTURE_SUFFIXES) and not is_partial
