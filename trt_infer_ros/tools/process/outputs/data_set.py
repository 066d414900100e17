"""A recording's pictures with the model's results as COCO annotations, to be corrected in CVAT."""

import re
import zipfile
from collections.abc import Sequence
from typing import Any

from trt_infer_ros.errors import SetupError
from trt_infer_ros.incidents.picture import as_jpeg
from trt_infer_ros.models.model import Model
from trt_infer_ros.results.strict_json import strict_json
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.tools.evaluate.coco import coco_results
from trt_infer_ros.tools.process.outputs.base import Output, ProcessedFrame

IMAGES = "images/default"
ANNOTATIONS = "annotations/instances_default.json"
JPEG_QUALITY = 95


class CocoDataSet(Output):
    """A zip file in the layout of CVAT's COCO 1.0. Ids count from 1, as CVAT needs."""

    holds_one_model = True

    @classmethod
    def check(cls, topics: Sequence[str], model: Model) -> None:
        if not model.task.has_boxes:
            raise SetupError(
                "COCO annotations are of objects, and this model gives none.\nWrite .jsonl."
            )

    def _open(self) -> None:
        self._zip = zipfile.ZipFile(self.path, "w")
        self._images: list[dict[str, Any]] = []
        self._annotations: list[dict[str, Any]] = []

    def write(self, lane: Lane, processed: ProcessedFrame) -> None:
        entry = processed.entry
        frame = processed.frame
        topic = self._source.topics[entry.camera]
        camera = re.sub("[^A-Za-z0-9]+", "_", topic).strip("_")[-100:]
        name = f"{entry.camera}_{camera}_{entry.number:06}.jpg"
        self._zip.writestr(f"{IMAGES}/{name}", as_jpeg(frame, JPEG_QUALITY))
        image_id = len(self._images) + 1
        self._images.append(
            {
                "id": image_id,
                "file_name": name,
                "width": frame.width,
                "height": frame.height,
                "topic": topic,
                "stamp_ns": processed.header.stamp_ns,
            }
        )
        for result in coco_results(processed.result, image_id):
            self._annotations.append(_annotation(result, len(self._annotations) + 1))

    def close(self) -> None:
        lane = self._lanes[0]
        model = lane.settings.model.rpartition("/")[2]
        categories = []
        for number, name in enumerate(lane.model.names, start=1):
            categories.append({"id": number, "name": name, "supercategory": ""})
        document = {
            "info": {
                "description": f"Model-labelled by {model}. No person has checked these labels.",
                "model_labelled": True,
            },
            "licenses": [],
            "categories": categories,
            "images": self._images,
            "annotations": self._annotations,
        }
        with self._zip:
            self._zip.writestr(ANNOTATIONS, strict_json(document), zipfile.ZIP_DEFLATED)


def _annotation(result: dict[str, Any], number: int) -> dict[str, Any]:
    width, height = result["bbox"][2:]
    return {
        "id": number,
        "image_id": result["image_id"],
        "category_id": result["category_id"] + 1,
        "bbox": result["bbox"],
        "area": round(width * height, 2),
        "segmentation": result.get("segmentation", []),
        "iscrowd": 0,
        "score": result["score"],
        "attributes": {"model_labelled": True},
    }
