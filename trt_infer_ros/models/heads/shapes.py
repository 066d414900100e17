"""Questions about a model's tensors that several families ask."""

from trt_infer_ros.models.signature import Signature, Tensor

STRIDES = (8, 16, 32, 64)  # the last in P6 models only
ANCHORS_PER_CELL = 3  # in YOLOv5 and YOLOv7


def only_table(signature: Signature) -> Tensor | None:
    """The model's output, if it has just one, of three axes."""
    outputs = signature.outputs
    if len(outputs) == 1 and len(outputs[0].shape) == 3:
        return outputs[0]
    return None


def cell_counts(signature: Signature) -> tuple[int, ...]:
    """How many cells a YOLO's three or four grids have in all; nothing for an open input size."""
    if not signature.image:
        return ()
    height, width = signature.image.planar_shape[2:]
    if not height or not width:
        return ()
    return cells_at(width, height)


def anchor_counts(signature: Signature) -> list[int]:
    """How many anchors those grids have in YOLOv5."""
    return [ANCHORS_PER_CELL * cells for cells in cell_counts(signature)]


def cells_at(width: int, height: int) -> tuple[int, ...]:
    """How many cells three grids, and four, have in all at this input size."""
    cells = [(height // stride) * (width // stride) for stride in STRIDES]
    return sum(cells[:3]), sum(cells)


def may_be(tensor: Tensor, *sizes: int | None) -> bool:
    """Whether the sizes after the batch can be these. None, on either side, matches any size."""
    if len(tensor.shape) != 1 + len(sizes):
        return False
    for size, wanted in zip(tensor.shape[1:], sizes, strict=True):
        if size is not None and wanted is not None and size != wanted:
            return False
    return True
