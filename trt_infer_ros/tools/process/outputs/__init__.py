"""Where a recording's results go: one file for each kind of output."""

from trt_infer_ros.tools.process.outputs.base import Output
from trt_infer_ros.tools.process.outputs.data_set import CocoDataSet
from trt_infer_ros.tools.process.outputs.json_files import CocoJson, JsonLines
from trt_infer_ros.tools.process.outputs.video import VideoOutput

# The outputs that are one file, by their suffixes. Any other is a bag.
FORMATS: dict[str, type[Output]] = {
    ".mp4": VideoOutput,
    ".jsonl": JsonLines,
    ".json": CocoJson,
    ".zip": CocoDataSet,
}
