"""Annotated pictures, in COCO's form or in YOLO's, as one kind of data set."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from trt_infer_ros.errors import SetupError
from trt_infer_ros.images.listing import find_pictures
from trt_infer_ros.settings.values import Rectangle
from trt_infer_ros.text import counted, printable, some
from trt_infer_ros.tools.evaluate.coco_data import MOST_NAMED, find_files, read_coco
from trt_infer_ros.tools.evaluate.yolo_data import (
    NAMES_SUFFIXES,
    YAML_SUFFIXES,
    read_description,
    read_yolo,
)
from trt_infer_ros.tools.evaluate.yolo_splits import split_in_folder, split_named_in

log = logging.getLogger(__name__)

USUAL_CROWDS = 0.05  # of the objects; COCO itself has 0.01
WITHIN_ROI = 0.95  # of an object's box: the strictest overlap that AP asks for
NAME_THE_CLASSES = "Give --annotations a data.yaml, or a classes.txt with a name on each line."
_EXPORT = "Export the annotations again, as COCO or for Ultralytics' YOLO."


@dataclass
class DataSet:
    """A COCO document, and the file of each of its pictures by id."""

    document: dict[str, Any]
    files: dict[Any, Path]
    split: str | None = None  # of a YOLO set, where the user did not choose the folder
    skipped: list[str] = field(default_factory=list)  # a sentence for each kind
    has_names: bool = True  # false for YOLO labels alone, whose numbers must be the model's

    @cached_property
    def _ids(self) -> dict[Path, Any]:
        return {file.resolve(): id_ for id_, file in self.files.items()}

    def id_of(self, file: Path) -> Any:
        """The id of a picture. None if the annotations do not list it."""
        return self._ids.get(file.resolve())

    def objects_of(self, categories: Sequence[int | None]) -> list[dict[str, Any]]:
        """The annotated objects of these categories, crowds included."""
        return [each for each in self.document["annotations"] if each["category_id"] in categories]

    def count_objects(self, categories: Sequence[int | None]) -> int:
        """The number of objects that AP counts: all of these categories but the crowds."""
        return sum(not each["iscrowd"] for each in self.objects_of(categories))

    def within(self, roi: Rectangle) -> "DataSet":
        """Objects that `roi` cuts or leaves out become crowds, which are neither hit nor missed."""
        objects = []
        for each in self.document["annotations"]:
            if _lies_within(each["bbox"], roi):
                objects.append(each)
            else:
                objects.append(each | {"iscrowd": 1})
        return replace(self, document=self.document | {"annotations": objects})

    def check_crowds(self, categories: Sequence[int | None]) -> None:
        """COCO's AP ignores a crowd, and an export may mark every painted mask as one."""
        crowds = [each["iscrowd"] for each in self.objects_of(categories)]
        if not crowds:
            raise SetupError(
                "no annotated object is of a class that classes names.\n"
                "Name one that is annotated, or leave classes out."
            )
        text = (
            f"{sum(crowds)} of the {len(crowds)} objects are marked as crowds, which AP ignores.\n"
            'If they are single objects, set their "iscrowd" to 0.'
        )
        if all(crowds):
            raise SetupError(text)
        if sum(crowds) > USUAL_CROWDS * len(crowds):
            log.warning("%s", text)

    def categories_of(self, names: Sequence[str], *, are_prompts: bool = False) -> list[int | None]:
        """The category of each of a model's classes, matched by name. Warns of a mismatch."""
        if not self.has_names:
            return self._by_number(len(names))
        counts = Counter(each["category_id"] for each in self.document["annotations"])
        # Roboflow repeats a name for the parent of all classes, which has no objects.
        by_count = sorted(self.document["categories"], key=lambda each: counts[each["id"]])
        known = {_normalised(each["name"]): each["id"] for each in by_count}
        found = []
        for name in map(_normalised, names):
            without_article = re.sub("^an? ", "", name)  # a prompt has one
            found.append(known.get(name, known.get(without_article)))
        rename = "set labels to a file that names them as the annotations do"
        if are_prompts:
            rename = "write each prompt as the name in the annotations, with or without 'a'"
        missing = []
        for category in reversed(by_count):
            if counts[category["id"]] and category["id"] not in found:
                missing.append(category["name"])
        if not any(counts[each] for each in found):
            raise SetupError(
                f"the model has none of the annotated classes, {_quoted(missing)}: its own are "
                f"{_quoted(names)}.\n{rename.capitalize()}."
            )
        if missing:
            spare = []
            for name, category_id in zip(names, found, strict=True):
                if category_id is None:
                    spare.append(name)
            fix = ""
            if spare:
                fix = f"\nIf they are among its {_quoted(spare)}, {rename}."
            log.warning(
                "the model has no class %s, so those objects are not counted.%s",
                _quoted(missing),
                fix,
            )
        return found

    def _by_number(self, classes: int) -> list[int | None]:
        last = self.document["categories"][-1]["id"]
        if last >= classes:
            raise SetupError(
                f"the labels have no class names, and their class {last} is beyond the model's "
                f"{classes}.\n{NAME_THE_CLASSES}"
            )
        return list(range(classes))


def read_data_set(pictures: Path, annotations: Path) -> DataSet:
    """`annotations` is a COCO file, a data.yaml or a file of YOLO's class names.

    The two are the same for a data.yaml that names its pictures, and for labels without names.
    """
    is_yolo = annotations.suffix.lower() in (*YAML_SUFFIXES, *NAMES_SUFFIXES)
    try:
        if is_yolo or annotations == pictures:
            data = _read_yolo_set(pictures, annotations)
        else:
            data = _read_coco_set(pictures, annotations)
    except OSError as error:
        raise SetupError(
            f"cannot read {printable(error.filename or annotations)}: {error.strerror}.\n"
            "Check the path."
        ) from error
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        MemoryError,
    ) as error:
        cause = _cause_of(error)
        message = f"{printable(annotations)} cannot be read as annotations: {cause}."
        if "\n" not in cause:  # otherwise it has its own fix
            message += f"\n{_EXPORT}"
        raise SetupError(message) from error
    for note in data.skipped:
        log.warning("%s", note)
    if not data.document["annotations"]:
        raise SetupError(f"{printable(annotations)} has no objects in these pictures.\n{_EXPORT}")
    return data


def _read_coco_set(pictures: Path, annotations: Path) -> DataSet:
    document = read_coco(annotations)
    listing = find_pictures(pictures)
    files = find_files(document["images"], listing)
    data = DataSet(document, files, skipped=listing.notes())
    if others := set(listing.files) - set(data.files.values()):
        names = [printable(file.relative_to(pictures)) for file in sorted(others)]
        data.skipped.append(
            f"Skipped {counted(len(names), 'picture')} that {printable(annotations)} "
            f"does not list: {some(names)}."
        )
    return data


def _read_yolo_set(pictures: Path, annotations: Path) -> DataSet:
    names: list[str] | None = None
    settings: dict[str, Any] = {}
    if not annotations.is_dir():
        names, settings = read_description(annotations)
    if pictures == annotations and annotations.suffix.lower() in YAML_SUFFIXES:
        split = split_named_in(annotations, settings)
    else:
        split = split_in_folder(pictures)
    document, files = read_yolo(split.listings, names, settings)
    skipped: list[str] = []
    for listing in split.listings:
        skipped += listing.notes()
    return DataSet(document, files, split.name, skipped, has_names=names is not None)


def _lies_within(box: Sequence[float], roi: Rectangle) -> bool:
    left, top, width, height = box
    across = min(left + width, roi.left + roi.width) - max(left, roi.left)
    down = min(top + height, roi.top + roi.height) - max(top, roi.top)
    return min(across, down) > 0 and across * down >= WITHIN_ROI * width * height


def _cause_of(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"it has no {error}"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, MemoryError):
        return "it does not fit in memory.\nEvaluate a part of it"
    return str(error).rstrip(".")


def _normalised(name: str) -> str:
    name = unicodedata.normalize("NFKC", name)  # macOS writes an accent as a letter of its own
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def _quoted(names: Sequence[str]) -> str:
    return some([repr(printable(name)) for name in names], MOST_NAMED)
