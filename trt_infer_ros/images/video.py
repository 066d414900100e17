"""The one loop over a video's frames, which goes on past damaged ones and says what it lost."""

from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

import cv2
import numpy as np

MOST_FAILED_READS = 1000  # in a row; OpenCV reports a damaged frame as it reports the end
WHOLE_SHARE = 0.9  # of the frames that a video states, which is often only an estimate

Picture = TypeVar("Picture")


class VideoFrame(NamedTuple):
    """Where a frame lies in its video."""

    number: int  # among the frames that can be read, from 0
    time_ms: float  # as the video states it; not every video's times rise


def retrieve_array(video: cv2.VideoCapture) -> np.ndarray | None:
    """The grabbed frame as a new BGR array; None if it cannot be decoded."""
    is_read, image = video.retrieve()
    return image if is_read else None


class VideoReader(Generic[Picture]):
    """Reads an open video once, and releases it. `retrieve` decodes each grabbed frame."""

    def __init__(
        self,
        video: cv2.VideoCapture,
        retrieve: Callable[[cv2.VideoCapture], Picture | None],
        *,
        most_failed_reads: int = MOST_FAILED_READS,
    ) -> None:
        self._video = video
        self._retrieve = retrieve
        self._most_failed_reads = most_failed_reads
        self._stated_count = video.get(cv2.CAP_PROP_FRAME_COUNT)
        self._has_gap = False
        self.count = 0  # of the frames read so far

    def __iter__(self) -> Iterator[tuple[VideoFrame, Picture]]:
        failed_reads = 0
        try:
            while failed_reads < self._most_failed_reads:
                picture = self._retrieve(self._video) if self._video.grab() else None
                if picture is None:
                    failed_reads += 1
                    continue
                if failed_reads:
                    self._has_gap = True
                    failed_reads = 0
                yield VideoFrame(self.count, self._video.get(cv2.CAP_PROP_POS_MSEC)), picture
                self.count += 1
        finally:
            self._video.release()

    def damage(self) -> str | None:
        """After the last frame: the end of a sentence about the video, if frames were lost."""
        if self._has_gap or self.count < WHOLE_SHARE * self._stated_count:
            return f"may be damaged or cut short: only {self.count} frames can be read"
        return None
