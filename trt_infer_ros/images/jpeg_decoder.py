"""The calls to simplejpeg, for one JPEG's header and any data after it."""

from typing import NamedTuple

import numpy as np
import simplejpeg

from trt_infer_ros.images.jpeg_layout import END, JpegLayout

OTHER_ENDING = b"\x55" * 16  # a whole picture does not depend on what follows it


class ScanDecoder(NamedTuple):
    """Decodes any data as the last scan of a JPEG that begins with `start`."""

    start: bytes
    width: int
    height: int
    components: int

    @classmethod
    def of(cls, layout: JpegLayout) -> "ScanDecoder":
        parts = []
        for scan in layout.scans:
            parts += [scan.header, scan.data]
        return cls(b"".join(parts[:-1]), layout.width, layout.height, len(layout.sampling))

    def file(self, data: bytes) -> bytes:
        return b"".join([self.start, data, END])

    def decode(self, data: bytes) -> tuple[np.ndarray, str | None]:
        """The grey or BGR picture, and libjpeg's first warning if it has one.

        After a warning at the end, a picture of one scan that is not CMYK has still been filled.
        """
        space = "GRAY"
        shape: tuple[int, ...] = (self.height, self.width)
        if self.components > 1:
            space = "BGR"
            shape = (self.height, self.width, 3)
        image = np.empty(shape, np.uint8)
        try:
            simplejpeg.decode_jpeg(self.file(data), space, buffer=image, strict=True)
        except ValueError as error:
            return image, str(error)
        return image, None

    def decode_leniently(self, data: bytes) -> np.ndarray:
        """The grey or BGR picture, with any gap filled in."""
        if self.components == 1:
            return simplejpeg.decode_jpeg(self.file(data), "GRAY", strict=False)[..., 0]
        return simplejpeg.decode_jpeg(self.file(data), "BGR", strict=False)

    def accepts(self, data: bytes) -> bool:
        _, warning = self.decode(data)
        return warning is None

    def preview(self, data: bytes) -> np.ndarray:
        """One BGR pixel for each block, whatever the verdict."""
        return simplejpeg.decode_jpeg(
            self.file(data), "BGR", min_height=1, min_width=1, strict=False
        )
