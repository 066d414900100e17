"""Label maps, depth and raw outputs on a picture."""

import cv2
import numpy as np

from trt_infer_ros.images.frame import Frame
from trt_infer_ros.results.draw import Canvas, colour_of
from trt_infer_ros.results.maps import DepthMap, LabelMap, Tensors, pixel_counts

MOST_NAMED = 10
_WHITE = (255, 255, 255)
_PALE_RED = (150, 160, 255)
_PALE_BLUE = (255, 190, 160)
_UNTINTED = ("background", "bg", "unlabeled", "0")


def annotate_labels(frame: Frame, result: LabelMap) -> np.ndarray:
    """Each class as a tint, but for the background. The legend names the largest."""
    canvas = Canvas(frame)
    colours = {}
    legend = []
    for class_id in pixel_counts(result):
        name = result.names[class_id]
        if name.strip("_").lower() not in _UNTINTED:
            colours[class_id] = colour_of(name)
            legend.append((name, colours[class_id]))
    if colours:
        canvas.tint(result.labels, colours)
        canvas.legend(legend[:MOST_NAMED])
    return canvas.image


def annotate_depth(frame: Frame, result: DepthMap) -> np.ndarray:
    """A colour map over the frame's own range. Red is near, or high on a relative scale."""
    canvas = Canvas(frame)
    seen = np.isfinite(result.values)
    if not seen.any():
        return canvas.image
    sample = result.values[seen][:: 1 + seen.size // 50_000]
    limits = np.percentile(sample, [1, 99]).tolist()
    if result.is_metric:
        red, blue = limits
        unit = "m"
    else:
        blue, red = limits
        unit = "(relative)"
    shares = (np.nan_to_num(result.values) - blue) / (red - blue or 1)
    levels = (20 + 215 * shares.clip(0, 1)).astype(np.uint8)  # the map's ends are too dark
    layer = cv2.applyColorMap(levels, cv2.COLORMAP_TURBO)
    blended = cv2.addWeighted(canvas.image, 0.25, layer, 0.75, 0)
    cv2.copyTo(blended, seen.view(np.uint8), canvas.image)
    canvas.legend([(f"{red:.3g} {unit}", _PALE_RED), (f"{blue:.3g} {unit}", _PALE_BLUE)])
    return canvas.image


def annotate_tensors(frame: Frame, result: Tensors) -> np.ndarray:
    """A legend of the outputs' names and shapes."""
    canvas = Canvas(frame)
    shapes = [(f"{name} {list(values.shape)}", _WHITE) for name, values in result.items()]
    canvas.legend(shapes[:MOST_NAMED])
    return canvas.image
