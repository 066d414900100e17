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
    return require(f"pycocotools.{module}", package="pycocotools", purpose="COCO's masks and AP")


def coco_results(
    found: Detections, image_id: Any, categories: Sequence[int | None] | None = None
) -> list[dict[str, Any]]:
    """Without `categories`, a category is the class's index. A class without one is left out."""
    results, rows = [], zip(found, found.extents.tolist(), strict=True)
    for index, (each, (left, top, right, bottom)) in enumerate(rows):
        if (category := categories[each.class_id] if categories else each.class_id) is None:
            continue
        box = [round(value, 2) for value in (left, top, right - left, bottom - top)]
        result = {"image_id": image_id, "category_id": category, "bbox": box}
        result["score"] = round(each.score, 5)
        if found.keypoints is not None:
            result["keypoints"] = found.keypoints[index].astype(float).round(3).ravel().tolist()
        if found.mask_patches is not None:
            rle = pycocotools("mask").encode(np.asfortranarray(found[[index]].masks[0], np.uint8))
            result["segmentation"] = {"size": rle["size"], "counts": rle["counts"].decode()}
        if found.track_ids is not None:
            result["track_id"] = int(found.track_ids[index])
        results.append(result)
    return results


def score(
    data: DataSet, results: list[dict[str, Any]], categories: Sequence[int | None]
) -> dict[str, Any]:
    """`ap` and `ap50` of the boxes, and of masks or keypoints where both sides have them."""
    figures: dict[str, Any] = {"ap": 0.0, "ap50": 0.0, "worst_classes": [], "best_f1": None}
    for kind, (key, prefix) in KINDS.items():
        objects = data.document["annotations"]
        if not (results and key in results[0] and any(each.get(key) for each in objects)):
            continue
        if kind != "bbox" and not all(
            each.get(key) for each in objects if each["category_id"] in categories
        ):
            figures[f"{prefix}note"] = f"some objects have no {key}, so its AP is not measured"
            continue
        if kind == "keypoints":
            own = len(results[0][key]) // 3
            theirs = {len(each[key]) // 3 for each in objects if each["category_id"] in categories}
            if other := theirs - {own}:
                figures[f"{prefix}note"] = (
                    f"the model has {own} keypoints and an object has {min(other)}, "
                    "so their AP is not measured"
                )
                continue
        judged = _evaluate(data, results, categories, kind)
        precision = judged.eval["precision"][..., 0, -1]  # overlaps, recalls, classes
        is_known = precision[0, 0] >= 0
        if not is_known.any():
            figures[f"{prefix}note"] = f"no object has labelled {key}, so its AP is not measured"
            continue
        by_class = precision.mean(axis=(0, 1))
        figures[f"{prefix}ap"] = round(float(by_class[is_known].mean()), 4)
        figures[f"{prefix}ap50"] = round(float(precision[0][:, is_known].mean()), 4)
        if kind == "bbox":
            names = [judged.cocoGt.cats[id_]["name"] for id_ in judged.params.catIds]
            order = [n for n in by_class.argsort(kind="stable") if is_known[n]][:WORST_CLASSES]
            figures["worst_classes"] = [
                {"name": names[n], "ap": round(float(by_class[n]), 4)} for n in order
            ]
            figures["best_f1"] = _best_f1(judged)
    return figures


def _evaluate(
    data: DataSet, results: list[dict[str, Any]], categories: Sequence[int | None], kind: str
) -> Any:
    key = KINDS[kind][0]
    # pycocotools needs ids of one type. It breaks ties between scores in the order of the ids.
    image_ids = _ranks(each["id"] for each in data.document["images"])
    category_ids = _ranks(each for each in categories if each is not None)

    def renumbered(each: dict[str, Any]) -> dict[str, Any]:
        return each | {
            "image_id": image_ids[each["image_id"]],
            "category_id": category_ids[each["category_id"]],
        }

    names = {each["id"]: each["name"] for each in data.document["categories"]}
    objects = [
        renumbered(each)
        for each in data.document["annotations"]
        if each["category_id"] in category_ids
    ]
    with redirect_stdout(io.StringIO()):
        truth = pycocotools("coco").COCO()
        truth.dataset = {
            "info": {},
            "images": [each | {"id": image_ids[each["id"]]} for each in data.document["images"]],
            "categories": [{"id": n, "name": names.get(id_)} for id_, n in category_ids.items()],
            "annotations": objects,
        }
        truth.createIndex()
        keys = "image_id", "category_id", "score", key
        found = truth.loadRes([renumbered({n: each[n] for n in keys}) for each in results])
        judged = pycocotools("cocoeval").COCOeval(truth, found, kind)
        params = judged.params
        params.maxDets = params.maxDets[-1:]
        per_class = Counter((each["image_id"], each["category_id"]) for each in objects)
        if max(per_class.values(), default=0) > params.maxDets[0]:
            params.maxDets = [len(results)]  # under COCO's cap, a perfect model would miss some
        params.areaRng, params.areaRngLbl = params.areaRng[:1], params.areaRngLbl[:1]
        if kind == "keypoints":
            for each in objects:
                each.setdefault("num_keypoints", sum(flag > 0 for flag in each[key][2::3]))
            if (points := len(results[0][key]) // 3) != len(params.kpt_oks_sigmas):
                params.kpt_oks_sigmas = np.full(points, 1 / points)  # as Ultralytics does
        judged.evaluate()
        judged.accumulate()
    return judged


def _ranks(ids: Iterable[Any]) -> dict[Any, int]:
    """Numbers in their order, even if they are written as text, and then names."""

    def order(id_: Any) -> tuple[bool, Any]:
        plain = plain_id(id_)
        return isinstance(plain, str), plain

    return {id_: rank for rank, id_ in enumerate(sorted(set(ids), key=order), 1)}


def _best_f1(judged: Any) -> dict[str, float] | None:
    """The score threshold with the best F1 at an IoU of 0.5, over all classes together."""
    parts = [each for each in judged.evalImgs if each]
    objects = sum(int((~np.asarray(each["gtIgnore"], bool)).sum()) for each in parts)
    counted = ~np.concatenate([each["dtIgnore"][0] for each in parts]).astype(bool)
    scores = np.concatenate([each["dtScores"] for each in parts])[counted]
    hits = np.concatenate([each["dtMatches"][0] > 0 for each in parts])[counted][
        np.argsort(-scores)
    ]
    if not hits.any():
        return None
    f1 = 2 * hits.cumsum() / (np.arange(1, len(hits) + 1) + objects)
    best, falling = int(f1.argmax()), np.append(np.sort(scores)[::-1], 0)
    threshold = falling[best : best + 2].mean()  # between the last that is kept and the next
    return {"f1": round(float(f1[best]), 4), "score_threshold": round(float(threshold), 3)}
