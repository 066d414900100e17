"""A COCO file as exporters write it, brought into the one form that pycocotools takes."""

import json
import logging
import math
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from trt_infer_ros.errors import SetupError
from trt_infer_ros.images.listing import Listing
from trt_infer_ros.settings.documents import open_document
from trt_infer_ros.text import printable, some

log = logging.getLogger(__name__)

MOST_BYTES = 2 << 30
MOST_PIPED_BYTES = 256 << 20  # a pipe states no size, so this much is read before it is refused
MOST_NAMED = 10


def read_coco(path: Path) -> dict[str, Any]:
    """Pictures and categories keep their ids. Raises ValueError, LookupError or TypeError."""
    document = _load(path)
    if isinstance(document, list):
        raise ValueError("it is a list of results")
    categories = []
    for each in document["categories"]:
        categories.append({"id": each["id"], "name": str(each["name"])})
    category_ids = _ids_by_plain_id(categories)
    images = [_image(each) for each in document["images"]]
    image_ids = _ids_by_plain_id(images)
    if len(image_ids) < len(images):
        raise ValueError("several pictures have the same id")
    objects: list[dict[str, Any]] = []
    for each in document["annotations"]:
        image_id = plain_id(each["image_id"])
        category_id = plain_id(each["category_id"])
        if image_id not in image_ids:
            continue
        if category_id not in category_ids:
            raise ValueError(f"an object has the category_id {category_id!r}, which is not listed")
        found = _object(each)
        found["id"] = len(objects) + 1  # pycocotools takes the id 0, Roboflow's first, for no match
        found["image_id"] = image_ids[image_id]
        found["category_id"] = category_ids[category_id]
        objects.append(found)
    if lost := len(document["annotations"]) - len(objects):
        log.warning("%d objects are of pictures that %s does not list", lost, printable(path))
    return {"info": {}, "images": images, "categories": categories, "annotations": objects}


def _ids_by_plain_id(entries: Sequence[dict[str, Any]]) -> dict[Any, Any]:
    return {plain_id(each["id"]): each["id"] for each in entries}


def plain_id(given: Any) -> Any:
    """7 for "7" and "7.0". Other text, such as "07" or "7_1", is a name."""
    if isinstance(given, str):
        digits = given.strip().removesuffix(".0")
        with suppress(ValueError):
            if str(int(digits)) == digits:
                return int(digits)
    return given


def find_files(images: Sequence[dict[str, Any]], listing: Listing) -> dict[Any, Path]:
    """Each picture's file by id: at its own path, or else wherever its name is unique."""
    by_name: dict[str, list[Path]] = {}
    for file in listing.files:
        by_name.setdefault(file.name, []).append(file)
    paths = []
    for image in images:
        with_slashes = image["file_name"].replace("\\", "/")
        paths.append(PurePosixPath(with_slashes))
    uses = Counter(path.name for path in set(paths))
    files = {}
    missing = []
    for image, given in zip(images, paths, strict=True):
        found = by_name.get(given.name, [])
        is_below = not given.is_absolute() and ".." not in given.parts
        if is_below and os.path.isfile(listing.folder / given):
            found = [listing.folder / given]
        elif len(found) > 1 or uses[given.name] > 1:
            found = _nearest_ending_in(given, found)
        if len(found) == 1:
            files[image["id"]] = found[0]
        else:
            missing.append(repr(printable(given)))
    if missing:
        raise SetupError(
            f"{len(missing)} of the {len(images)} annotated pictures are not in "
            f"{printable(listing.folder)}, or are there twice: {some(missing, MOST_NAMED)}.\n"
            "Give the folder that holds them."
        )
    return files


def _nearest_ending_in(given: PurePosixPath, files: Sequence[Path]) -> list[Path]:
    """Of the files whose paths end in `given`, those under the fewest folders."""
    length = len(given.parts)
    by_depth: dict[int, list[Path]] = {}
    for file in files:
        if file.parts[-length:] == given.parts:
            by_depth.setdefault(len(file.parts), []).append(file)
    if not by_depth:
        return []
    return by_depth[min(by_depth)]


def _load(path: Path) -> Any:
    with open_document(path) as file:
        size = os.fstat(file.fileno()).st_size
        if size > MOST_BYTES:
            raise ValueError(f"it is larger than {MOST_BYTES >> 30} GB.\nEvaluate a part of it")
        start = file.read(4096)
        if b"{" not in start and b"[" not in start:
            raise ValueError("it is not JSON")
        most = size if path.is_file() else MOST_PIPED_BYTES
        data = start + file.read(most)
    if len(data) > most:
        raise ValueError(f"it has not ended after {most >> 20} MB.\nSave it to a file first")
    return json.loads(data)


def _image(given: dict[str, Any]) -> dict[str, Any]:
    sides = {}
    for side in ("width", "height"):
        if given.get(side):
            sides[side] = round(_number(given[side]))
    return given | sides


def _object(given: dict[str, Any]) -> dict[str, Any]:
    box = _numbers(given["bbox"])
    if len(box) != 4:
        raise ValueError(f"an object's bbox has {len(box)} numbers, not 4")
    found: dict[str, Any] = {"bbox": box}
    found["area"] = _number(given.get("area") or 0) or box[2] * box[3]
    found["iscrowd"] = int(_is_true(given.get("iscrowd") or 0))
    if given.get("keypoints"):
        found["keypoints"] = _numbers(given["keypoints"])
        if given.get("num_keypoints") is not None:
            found["num_keypoints"] = round(_number(given["num_keypoints"]))
    if outline := _segmentation(given.get("segmentation")):
        found["segmentation"] = outline
    attributes = given.get("attributes")
    # CVAT's ellipses have a rotation too, but their masks and boxes are turned already.
    if isinstance(attributes, dict) and attributes.get("rotation") and not outline:
        found["bbox"] = _upright_extent(box, _number(attributes["rotation"]))
    return found


def _upright_extent(box: list[float], degrees: float) -> list[float]:
    """CVAT writes a turned box as it was before it was turned about its centre."""
    left, top, width, height = box
    cos = abs(math.cos(math.radians(degrees)))
    sin = abs(math.sin(math.radians(degrees)))
    across = width * cos + height * sin
    down = width * sin + height * cos
    return [left + (width - across) / 2, top + (height - down) / 2, across, down]


def _segmentation(given: Any) -> Any:
    """Polygons, or run lengths. Compressed run lengths are text, and stay so."""
    if not given:
        return None
    if isinstance(given, str):
        return _segmentation(json.loads(given))
    if isinstance(given, dict):
        counts = given["counts"]
        if isinstance(counts, list):
            counts = list(map(round, _numbers(counts)))
        return {"size": list(map(round, _numbers(given["size"]))), "counts": counts}
    if not isinstance(given[0], list):  # one polygon, without the list around it
        given = [given]
    polygons = []
    for polygon in given:
        if len(polygon) >= 6:  # three corners
            polygons.append(_numbers(polygon))
    return polygons


def _is_true(given: Any) -> bool:
    word = str(given).strip().lower()
    if word in ("true", "false"):
        return word == "true"
    return _number(given) != 0


def _numbers(given: Any) -> list[float]:
    if isinstance(given, str):  # the whole list in one cell of a table
        given = given.strip("[]() ").split(",")
    return list(map(_number, given))


def _number(given: Any) -> float:
    with suppress(ValueError, TypeError, OverflowError):
        value = float(given)
        if math.isfinite(value):
            return value
    raise ValueError(f"it has {repr(given)[:40]} in place of a number")
