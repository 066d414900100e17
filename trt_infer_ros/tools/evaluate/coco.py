"""Results in COCO's form, and their average precision by pycocotools."""

import io
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from trt_infer_ros.errors import require
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.tools.evaluate.coco_data import plain_id
from trt_infer_ros.tools.evaluate.datasets import DataSet

WORST_CLASSES = 3
# COCO's name for each kind of AP, with the key that it needs and the prefix of its figures.
KINDS = {
    "bbox": ("bbox", ""),
    "segm": ("segmentation", "mask_"),
    "keypoints": ("keypoints", "keypoint_"),
}


def pycocotools(module: str) -> Any:
    """Imports one of pycocotools' modules, or says how to install it."""
    return require(f"pycocotools.{module}", package="pycocotools", purpose="COCO's masks and AP")


def coco_results(
    found: Detections, image_id: Any, categories: Sequence[int | None] | None = None
) -> list[dict[str, Any]]:
    """Without `categories`, a category is the class's index. A class without one is left out."""
    results = []
    extents = found.extents.tolist()
    for index, detection in enumerate(found):
        category: int | None = detection.class_id
        if categories:
            category = categories[detection.class_id]
        if category is None:
            continue
        left, top, right, bottom = extents[index]
        box = [round(value, 2) for value in (left, top, right - left, bottom - top)]
        result = {"image_id": image_id, "category_id": category, "bbox": box}
        result["score"] = round(detection.score, 5)
        if found.keypoints is not None:
            keypoints = found.keypoints[index].astype(float)
            result["keypoints"] = keypoints.round(3).ravel().tolist()
        if found.mask_patches is not None:
            result["segmentation"] = _run_lengths(found[[index]].masks[0])
        if found.track_ids is not None:
            result["track_id"] = int(found.track_ids[index])
        results.append(result)
    return results


def _run_lengths(mask: np.ndarray) -> dict[str, Any]:
    encoded = pycocotools("mask").encode(np.asfortranarray(mask, np.uint8))
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}


def score(
    data: DataSet, results: list[dict[str, Any]], categories: Sequence[int | None]
) -> dict[str, Any]:
    """`ap` and `ap50` of the boxes, and of masks or keypoints where both sides have them."""
    figures: dict[str, Any] = {"ap": 0.0, "ap50": 0.0, "worst_classes": [], "best_f1": None}
    if not results:
        return figures
    objects = data.objects_of(categories)
    for kind, (key, prefix) in KINDS.items():
        is_annotated = any(each.get(key) for each in data.document["annotations"])
        if key not in results[0] or not is_annotated:
            continue
        if reason := _why_not_measurable(objects, results[0], key):
            figures[f"{prefix}note"] = reason
            continue
        evaluation = _evaluate(data, results, categories, kind)
        precision = evaluation.eval["precision"][..., 0, -1]  # overlaps, recalls, classes
        has_objects = precision[0, 0] >= 0
        if not has_objects.any():
            figures[f"{prefix}note"] = f"no object has labelled {key}, so its AP is not measured"
            continue
        ap_by_class = precision.mean(axis=(0, 1))
        precision_at_50 = precision[0][:, has_objects]
        figures[f"{prefix}ap"] = round(float(ap_by_class[has_objects].mean()), 4)
        figures[f"{prefix}ap50"] = round(float(precision_at_50.mean()), 4)
        if kind == "bbox":
            figures["worst_classes"] = _worst_classes(evaluation, ap_by_class, has_objects)
            figures["best_f1"] = _best_f1(evaluation)
    return figures


def _why_not_measurable(
    objects: Sequence[dict[str, Any]], result: dict[str, Any], key: str
) -> str | None:
    if key != "bbox" and not all(each.get(key) for each in objects):
        return f"some objects have no {key}, so its AP is not measured"
    if key == "keypoints":
        predicted = len(result[key]) // 3
        annotated = {len(each[key]) // 3 for each in objects}
        if others := annotated - {predicted}:
            return (
                f"the model has {predicted} keypoints and an object has {min(others)}, "
                "so their AP is not measured"
            )
    return None


def _worst_classes(
    evaluation: Any, ap_by_class: np.ndarray, has_objects: np.ndarray
) -> list[dict[str, Any]]:
    order = ap_by_class.argsort(kind="stable")
    order = order[has_objects[order]]
    worst = []
    for index in order[:WORST_CLASSES]:
        category = evaluation.cocoGt.cats[evaluation.params.catIds[index]]
        worst.append({"name": category["name"], "ap": round(float(ap_by_class[index]), 4)})
    return worst


def _evaluate(
    data: DataSet, results: list[dict[str, Any]], categories: Sequence[int | None], kind: str
) -> Any:
    """A COCOeval that has run."""
    key, _ = KINDS[kind]
    # pycocotools needs ids of one type. It breaks ties between scores in the order of the ids.
    image_ids = _ranks(each["id"] for each in data.document["images"])
    category_ids = _ranks(set(categories) - {None})

    def renumbered(each: dict[str, Any]) -> dict[str, Any]:
        return each | {
            "image_id": image_ids[each["image_id"]],
            "category_id": category_ids[each["category_id"]],
        }

    images = []
    for image in data.document["images"]:
        images.append(image | {"id": image_ids[image["id"]]})
    names = {each["id"]: each["name"] for each in data.document["categories"]}
    named_categories = []
    for category, rank in category_ids.items():
        named_categories.append({"id": rank, "name": names.get(category)})
    objects = []
    for each in data.document["annotations"]:
        if each["category_id"] in category_ids:
            objects.append(renumbered(each))
    predictions = []
    for result in results:
        needed = {name: result[name] for name in ("image_id", "category_id", "score", key)}
        predictions.append(renumbered(needed))
    with redirect_stdout(io.StringIO()):
        truth = pycocotools("coco").COCO()
        truth.dataset = {
            "info": {},
            "images": images,
            "categories": named_categories,
            "annotations": objects,
        }
        truth.createIndex()
        evaluation = pycocotools("cocoeval").COCOeval(truth, truth.loadRes(predictions), kind)
        _set_limits(evaluation.params, objects, len(results))
        if kind == "keypoints":
            _prepare_keypoints(evaluation.params, objects, len(results[0][key]) // 3)
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation


def _set_limits(params: Any, objects: Sequence[dict[str, Any]], result_count: int) -> None:
    """One range of areas, which holds all objects, and one limit on a picture's results."""
    params.areaRng = params.areaRng[:1]
    params.areaRngLbl = params.areaRngLbl[:1]
    params.maxDets = params.maxDets[-1:]
    per_class = Counter((each["image_id"], each["category_id"]) for each in objects)
    if max(per_class.values(), default=0) > params.maxDets[0]:
        params.maxDets = [result_count]  # under COCO's cap, a perfect model would miss some


def _prepare_keypoints(params: Any, objects: Sequence[dict[str, Any]], count: int) -> None:
    for each in objects:
        visibilities = each["keypoints"][2::3]
        each.setdefault("num_keypoints", sum(flag > 0 for flag in visibilities))
    if count != len(params.kpt_oks_sigmas):
        params.kpt_oks_sigmas = np.full(count, 1 / count)  # as Ultralytics does


def _ranks(ids: Iterable[Any]) -> dict[Any, int]:
    """Numbers in their order, even if they are written as text, and then names."""

    def order(id_: Any) -> tuple[bool, Any]:
        plain = plain_id(id_)
        return isinstance(plain, str), plain

    ordered = sorted(set(ids), key=order)
    return {id_: rank for rank, id_ in enumerate(ordered, 1)}


def _best_f1(evaluation: Any) -> dict[str, float] | None:
    """The score threshold with the best F1 at an IoU of 0.5, over all classes together."""
    object_count = 0
    score_parts = []
    hit_parts = []
    for part in evaluation.evalImgs:  # one for each picture and class
        if not part:
            continue
        ignored_objects = np.asarray(part["gtIgnore"], bool)
        object_count += int(np.count_nonzero(~ignored_objects))
        counted = ~np.asarray(part["dtIgnore"][0], bool)
        score_parts.append(np.asarray(part["dtScores"])[counted])
        hit_parts.append(part["dtMatches"][0][counted] > 0)
    scores = np.concatenate(score_parts)
    order = np.argsort(-scores)
    hits = np.concatenate(hit_parts)[order]
    if not hits.any():
        return None
    kept = np.arange(1, len(hits) + 1)
    f1 = 2 * hits.cumsum() / (kept + object_count)
    best = int(f1.argmax())
    falling = np.append(scores[order], 0)
    threshold = falling[best : best + 2].mean()  # between the last that is kept and the next
    return {"f1": round(float(f1[best]), 4), "score_threshold": round(float(threshold), 3)}
