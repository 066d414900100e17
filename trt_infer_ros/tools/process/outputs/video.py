"""A recording's results, drawn on its frames, as a video."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from trt_infer_ros.errors import SetupError
from trt_infer_ros.models.model import Model
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.tools.process.outputs.base import Output, ProcessedFrame

LONGEST_STILL_S = 5  # of a pause in the source, in its video


class VideoOutput(Output):
    """Annotated frames as MPEG-4, which any OpenCV can write. A gap repeats the last frame."""

    holds_one_model = True

    @classmethod
    def check(cls, topics: Sequence[str], model: Model) -> None:
        if len(topics) > 1:
            raise SetupError(
                f"a video shows one camera, and there are {len(topics)}.\n"
                f"Choose with --image-topics, from {', '.join(topics)}."
            )

    def _open(self) -> None:
        self._video: Any = None
        self._last_picture: np.ndarray | None = None
        self._last_time_ns = 0
        hz = self._source.rate_of(self._lanes[0].settings.cameras[0])
        self._hz = round(min(max(hz, 1), 240), 2)
        self._count = 0

    def write(self, lane: Lane, processed: ProcessedFrame) -> None:
        picture = lane.model.task.draw(processed.frame, processed.result)
        time_ns = processed.entry.time_ns
        if self._last_picture is None:
            height, width = picture.shape[:2]
            self._size = (width + width % 2, height + height % 2)  # MPEG-4 needs even sides
            self._start_video()
        else:
            self._fill_gap(self._last_picture, time_ns)
        height, width = picture.shape[:2]
        if (width, height) != self._size:
            picture = cv2.resize(picture, self._size)
        self._add(picture)
        self._last_picture = picture
        self._last_time_ns = time_ns

    def _start_video(self) -> None:
        fourcc = int.from_bytes(b"mp4v", "little")
        self._video = cv2.VideoWriter(str(self.path.absolute()), fourcc, self._hz, self._size)
        if not self._video.isOpened():
            raise SetupError(f"OpenCV cannot write {self.path}.\nCheck its folder, or write a bag.")

    def _fill_gap(self, picture: np.ndarray, until_ns: int) -> None:
        gap_s = min((until_ns - self._last_time_ns) / 1e9, LONGEST_STILL_S)
        periods = round(gap_s * self._hz - 0.25)
        for _ in range(periods - 1):
            self._add(picture)

    def _add(self, picture: np.ndarray) -> None:
        self._video.write(picture)
        self._count += 1

    def close(self) -> None:
        if self._video and self._count:
            self._video.release()
            video = cv2.VideoCapture(str(self.path.absolute()))  # OpenCV reports no failed write
            is_whole = video.get(cv2.CAP_PROP_FRAME_COUNT) == self._count
            video.release()
            if not is_whole:
                raise SetupError(f"{self.path} could not be written whole.\nMake room on its disk.")
