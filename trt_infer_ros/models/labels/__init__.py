"""Class names, from a file or from the model's metadata, held to the model's classes."""

import logging
from pathlib import Path

from trt_infer_ros.errors import ModelError
from trt_infer_ros.models.labels.formats import from_document, parse_labels
from trt_infer_ros.models.labels.names import Labels
from trt_infer_ros.models.labels.tables import is_heading
from trt_infer_ros.models.signature import Signature
from trt_infer_ros.settings.documents import read_text

log = logging.getLogger(__name__)

BACKGROUNDS = ("background", "bg", "unlabeled", "n/a", "???")
_NUMBERS_IN_NAMES = " If the numbers are part of the names, save them as a YAML list."


def read_labels(path: Path) -> list[str]:
    """The names by index. A blank line or an index left out is an empty name, so no id shifts."""
    return _from_file(path).names


def count_classes(path: Path) -> int:
    """The number of classes, for a model whose outputs do not show it."""
    labels = _from_file(path)
    names = labels.by_number or labels.names
    if "" in names:
        # COCO's 80 classes are numbered with gaps by some models, and without by others.
        fix = "Remove the gaps, or give each a name such as 'unused'."
        if labels.by_number:
            fix += _NUMBERS_IN_NAMES
        raise ModelError(
            f"{path} has no name for index {names.index('')}, and the model does not say whether "
            f"its classes have that gap.\n{fix}"
        )
    return len(names)


def class_names(signature: Signature, path: Path | None, count: int) -> tuple[str, ...]:
    """A name for each of `count` classes: the index itself where there is none."""
    if path:
        labels = _from_file(path)
        if len(labels.by_number) == count:
            labels = Labels(list(labels.by_number), "stated")
        names = _fit_to_count(labels, str(path), count)
        if labels.numbering != "stated":
            _refuse_shift(path, names, _from_metadata(signature))
    elif own := _from_metadata(signature):
        names = _fit_to_count(Labels(own, "stated"), "its metadata", count)
    else:
        names = [""] * count
    return tuple(name or str(index) for index, name in enumerate(names))


def _from_file(path: Path) -> Labels:
    try:
        return parse_labels(read_text(path), path.suffix.lower())
    except ValueError as error:
        raise ModelError(f"the label file {path} {error}") from None


def _from_metadata(signature: Signature) -> list[str]:
    names = signature.literal("names")
    if not names:
        return []
    try:
        return from_document(names).names
    except ValueError as error:
        log.warning("ignoring the model's metadata, which %s", str(error).partition(".\n")[0])
        return []


def _fit_to_count(labels: Labels, source: str, count: int) -> list[str]:
    """Exactly `count` names, or a ModelError that says how to correct them."""
    names = labels.names
    named = [name for name in names if name]
    if len(names) == count:
        return names
    if len(named) == count and labels.numbering in ("line", "category"):
        # Every class has a name, so the gaps cannot stand for classes.
        gaps = "blank lines" if labels.numbering == "line" else "gaps in the category ids"
        log.warning("%s has a name for each of the %d classes: %s are skipped", source, count, gaps)
        return named
    held = f"{len(names)} names"
    fix = f"Set labels to a file of {count}, in the order of training."
    if len(named) < len(names) and labels.numbering in ("stated", "category"):
        held = f"{len(named)} names with indices up to {len(names) - 1}"
        fix = f"Number them as the model does, from 0 to {count - 1}."
        if len(named) == count:
            fix += _NUMBERS_IN_NAMES
    elif len(names) == count + 1 and names[0].strip("_").lower() in BACKGROUNDS:
        fix = f"Remove the first, {names[0]!r}, if the model has no such class."
    elif len(names) == count + 1 and is_heading(names[0]):
        fix = f"Remove the first line, {names[0]!r}, if it is a heading."
    elif len(names) == count - 1:
        fix = "Add the missing name; if the model's class 0 is the background, that goes first."
    raise ModelError(f"{source} has {held}, and the model {count} classes.\n{fix}")


def _refuse_shift(path: Path, names: list[str], own: list[str]) -> None:
    """A count that fits can still hide names that are all one place off."""
    given = [name.lower() for name in names]
    known = [name.lower() for name in own]

    def shared(first: list[str], second: list[str]) -> int:
        count = 0
        for one, other in zip(first, second, strict=False):
            if one and one == other:
                count += 1
        return count

    late = shared(given[1:], known)
    early = shared(given, known[1:])
    if max(late, early) > max(shared(given, known), len(given) // 2):
        direction = "later" if late > early else "earlier"
        cause = f"are one place {direction} than the model's own"
        fix = "Leave labels out, or correct the first line."
    elif len(given) == 91 and (given[0], given[89]) == ("person", "toothbrush") and not own:
        cause = "start with 'person', which a COCO model of 91 classes has at index 1"
        fix = "Add a first line 'background', and remove the last."
    else:
        return
    raise ModelError(
        f"the {len(names)} names in {path} {cause}.\n"
        f"{fix} If they are right, number them, as in '0 {names[0]}'."
    )
