"""The annotations that lie with a folder of pictures, where none are given."""

import os
from collections.abc import Sequence
from pathlib import Path

from trt_infer_ros.errors import SetupError
from trt_infer_ros.settings.documents import load_yaml, read_text
from trt_infer_ros.text import printable, some
from trt_infer_ros.tools.evaluate.yolo_data import YAML_SUFFIXES
from trt_infer_ros.tools.evaluate.yolo_labels import label_files_in
from trt_infer_ros.tools.evaluate.yolo_splits import SPLITS

_COCO_FILES = (
    "_annotations.coco.json",  # Roboflow's, in a split's folder
    "[!.]*/_annotations.coco.json",
    "annotations/instances_*.json",  # CVAT's
)
# As LabelImg, Label Studio, CVAT's YOLO 1.1 and Roboflow's Darknet export name it.
_NAMES_FILES = "classes.txt", "obj.names", "classes.names", "_darknet.labels"


def find_annotations(folder: Path) -> Path | None:
    """A COCO file, a data.yaml or a file of names; `folder` itself for labels without names."""
    if not os.path.isdir(folder):
        return None
    labels = label_files_in(folder)
    if not labels:
        coco_files: list[Path] = []
        for pattern in _COCO_FILES:
            coco_files += sorted(folder.glob(pattern))
        return _only(coco_files)
    for place in dict.fromkeys([folder, labels[0].parent, *_folders_above(folder)]):
        if found := _description_in(place):
            return found
    return folder


def names_pictures(file: Path) -> bool:
    """Whether `file` is a data.yaml with a split."""
    return not _keys_of(file).isdisjoint(SPLITS)


def _folders_above(folder: Path) -> Sequence[Path]:
    """Up to the set's root, which is at most two above images/, as in ROOT/valid/images."""
    above = Path(os.path.abspath(folder)).parents
    if os.path.basename(os.path.abspath(folder)) == "images":
        return above[:2]
    names = [each.name for each in above]
    if "images" in names[:2]:
        return above[: names.index("images") + 3]
    return above[:1]


def _description_in(place: Path) -> Path | None:
    if os.path.lexists(place / "data.yaml"):
        return place / "data.yaml"
    descriptions = []
    for suffix in YAML_SUFFIXES:
        for file in sorted(place.glob(f"[!.]*{suffix}")):
            if "names" in _keys_of(file):
                descriptions.append(file)
    if descriptions:
        return _only(descriptions)
    for name in _NAMES_FILES:
        if os.path.lexists(place / name):
            return place / name
    return None


def _keys_of(file: Path) -> set[str]:
    """Nothing for a file that is not a YAML mapping."""
    if file.suffix.lower() not in YAML_SUFFIXES or not file.is_file():
        return set()
    try:
        settings = load_yaml(read_text(file))
    except ValueError:
        return set()
    if not isinstance(settings, dict):
        return set()
    return set(map(str.lower, settings))


def _only(files: Sequence[Path]) -> Path | None:
    if not files:
        return None
    if len(files) > 1:
        names = [printable(file) for file in files]
        raise SetupError(
            f"several files could hold the annotations: {some(names)}.\n"
            "Give one as --annotations, or add --no-annotations."
        )
    return files[0]
