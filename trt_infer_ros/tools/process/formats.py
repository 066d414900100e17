"""The outputs that are one file, by their suffixes. Any other is a bag."""

from trt_infer_ros.tools.process.data_set import CocoDataSet
from trt_infer_ros.tools.process.outputs import CocoJson, JsonLines, Output, VideoOutput

FORMATS: dict[str, type[Output]] = {
    ".mp4": VideoOutput,
    ".jsonl": JsonLines,
    ".json": CocoJson,
    ".zip": CocoDataSet,
}
