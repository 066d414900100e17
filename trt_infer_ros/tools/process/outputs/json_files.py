"""A recording's results as JSON lines, or as COCO's list of results."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from trt_infer_ros.errors import SetupError
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.tasks.selection import Detail
from trt_infer_ros.results.strict_json import strict_json
from trt_infer_ros.runtime.json_line import describe_result, name_line
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.tools.evaluate.coco import coco_results
from trt_infer_ros.tools.process.outputs.base import Output, ProcessedFrame
from trt_infer_ros.tools.process.recordings import Entry


class JsonLines(Output):
    """A line for each frame and model, with the keys of `trt-infer detect --json`."""

    detail = Detail.ALL
    opening = b""
    closing = b""

    def _open(self) -> None:
        self._file = self.path.open("wb", buffering=0)
        start = self._file.write(self.opening)
        self._ends = [start, start]  # of the last two whole writes

    def write(self, lane: Lane, processed: ProcessedFrame) -> None:
        entry, header, frame, result, boxes, objects = processed
        line = name_line(lane.name, self._source.topics[entry.camera])
        line["frame"] = entry.number
        if entry.file:
            line["image"] = entry.file
        line["time_ns"] = entry.time_ns
        line |= describe_result(lane.model, header, (frame.width, frame.height), result, boxes)
        if objects:
            line["objects"] = objects.as_json()
        self._append(strict_json(line) + "\n")

    def _append(self, text: str) -> None:
        data = memoryview(text.encode())
        while data:
            written = self._file.write(data)
            data = data[written:]
        self._ends = [self._ends[1], self._file.tell()]

    def close(self) -> None:
        """A full disk may have cut the last write short, and may leave no room for the closing."""
        with self._file:
            for end in reversed(self._ends):
                with suppress(OSError):
                    self._file.truncate(end)
                    written = os.pwrite(self._file.fileno(), self.closing, end)
                    if written == len(self.closing):
                        return


class CocoJson(JsonLines):
    """COCO's list of results."""

    holds_one_model = True
    opening = b"["
    closing = b"\n]\n"

    @classmethod
    def check(cls, topics: Sequence[str], model: Model) -> None:
        if not model.task.has_boxes:
            raise SetupError(
                "COCO results are of objects, and this model gives none.\nWrite .jsonl."
            )
        if len(topics) > 1:
            raise SetupError(
                f"COCO results are of one camera, and there are {len(topics)}.\n"
                f"Write .jsonl, or choose with --image-topics, from {', '.join(topics)}."
            )

    def _open(self) -> None:
        self._categories: list[int | None] | None = None
        if annotations := self._extras.annotations:
            model = self._lanes[0].model
            self._categories = annotations.categories_of(
                model.names, are_prompts=model.takes_prompts
            )
        self._number_uses: Counter[int] = Counter()  # of the numbers that name the files
        for file in self._source.files:
            if file.stem.isdecimal():
                self._number_uses[int(file.stem)] += 1
        super()._open()

    def _image_id(self, entry: Entry) -> Any:
        if not entry.file:
            return entry.number
        file = self._source.files[entry.number]
        if annotations := self._extras.annotations:
            return annotations.id_of(file)
        if file.stem.isdecimal() and self._number_uses[int(file.stem)] == 1:
            return int(file.stem)
        return entry.file

    def write(self, lane: Lane, processed: ProcessedFrame) -> None:
        image_id = self._image_id(processed.entry)
        if image_id is None:
            return
        results = coco_results(processed.result, image_id, self._categories)
        if not results:
            return
        text = ",".join(f"\n{strict_json(each)}" for each in results)
        has_earlier_results = self._ends[1] > len(self.opening)
        if has_earlier_results:
            text = "," + text
        self._append(text)
