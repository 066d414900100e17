"""A YOLO data set as a COCO document: the classes' names, and a text file for each picture."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from trt_infer_ros.errors import SetupError
from trt_infer_ros.images.files import read_picture
from trt_infer_ros.images.listing import Listing
from trt_infer_ros.models.labels.formats import parse_labels
from trt_infer_ros.settings.documents import load_yaml, read_text
from trt_infer_ros.text import counted, printable, some
from trt_infer_ros.tools.evaluate import yolo_labels

YAML_SUFFIXES = ".yaml", ".yml"
NAMES_SUFFIXES = ".txt", ".names", ".labels"
MOST_CLASSES = 100_000  # of a set that has no names


def read_description(path: Path) -> tuple[list[str], dict[str, Any]]:
    """The names in a data.yaml or a classes.txt, and all that the former says."""
    try:
        text = read_text(path)
        names = parse_labels(text, path.suffix.lower()).names
        if path.suffix.lower() not in YAML_SUFFIXES:
            return names, {}
        settings = load_yaml(text)
    except ValueError as error:
        raise ValueError(f"it {error}") from None
    if not isinstance(settings, dict):
        return names, {}
    return names, settings


def read_yolo(
    listings: Sequence[Listing], names: Sequence[str] | None, settings: dict[str, Any]
) -> tuple[dict[str, Any], dict[Any, Path]]:
    """Without `names`, each class is named by its number. Raises ValueError."""
    pictures: dict[Path, None] = {}  # in order, and each once
    for listing in listings:
        pictures |= dict.fromkeys(listing.files)
    files = dict(enumerate(pictures, 1))
    labels = {}
    for id_, file in files.items():
        if found := yolo_labels.label_file_of(file):  # a picture without objects needs none
            labels[id_] = found
    _refuse_unmatched_labels(listings, list(labels.values()))
    lines = {}
    for id_, label_file in labels.items():
        lines[id_] = yolo_labels.read_lines(label_file)
    shape = [int(each) for each in settings.get("kpt_shape") or ()]
    if not shape:
        shape = yolo_labels.keypoint_shape(chain(*lines.values()))
    classes = MOST_CLASSES if names is None else len(names)
    images = []
    objects: list[dict[str, Any]] = []
    for id_, file in files.items():
        height, width, _ = read_picture(file).shape
        images.append({"id": id_, "file_name": file.name, "width": width, "height": height})
        size = np.array([width, height])
        for line in lines.get(id_, ()):
            try:
                each = yolo_labels.read_object(line, size, shape, classes)
            except ValueError as error:
                raise ValueError(
                    f"{labels[id_]} has the line '{line[:60]}', {error}.\nCorrect it"
                ) from None
            objects.append(each | {"id": len(objects) + 1, "image_id": id_, "iscrowd": 0})
    if names is None:
        last = max((each["category_id"] for each in objects), default=0)
        names = list(map(str, range(last + 1)))
    categories = [{"id": index, "name": name} for index, name in enumerate(names)]
    document = {"info": {}, "images": images, "categories": categories, "annotations": objects}
    return document, files


def _refuse_unmatched_labels(listings: Sequence[Listing], used: Sequence[Path]) -> None:
    """The picture that such a file was meant for would pass for one without objects."""
    folders: dict[Path, None] = {}
    for listing in listings:
        if listing.folder.is_dir():
            folders[listing.folder] = None
        elif listing.files != [listing.folder]:  # a list of pictures, and not one picture alone
            folders |= dict.fromkeys(file.parent for file in listing.files)
    if unmatched := yolo_labels.labels_without_picture(folders, used):
        names = some([printable(file.name) for file in unmatched])
        raise SetupError(
            f"no picture matches {counted(len(unmatched), 'label file')}, such as in "
            f"{printable(unmatched[0].parent)}: {names}.\n"
            "Name each as its picture, with .txt, and put it beside the picture or under labels/ "
            "in place of images/. Otherwise remove it."
        )
