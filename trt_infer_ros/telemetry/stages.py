"""The names of the stages that a frame passes."""

# These are each measured on their own, and `other` is what they leave of `total`.
MEASURED = (
    "decode",
    "queue",
    "copy",
    "upload",
    "preprocess",
    "inference",
    "postprocess",
    "download",
    "publish",
)
# These overlap the stages, or lie outside `total`.
NOT_SUMMED = ("enqueue", "sync_wait", "take", "transport", "age")
STAGES = (*MEASURED, "other", "total", *NOT_SUMMED)
