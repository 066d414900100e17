"""Vision models on TensorRT, as a ROS 2 node or as the `Detector` class."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trt_infer_ros.detector import Detector
    from trt_infer_ros.errors import (
        DeviceError,
        FrameError,
        InferenceError,
        MissingDependencyError,
        ModelError,
        SettingsError,
        SetupError,
        TrtInferError,
    )
    from trt_infer_ros.results.detections import Detection, Detections
    from trt_infer_ros.results.maps import DepthMap, LabelMap, Tensors
    from trt_infer_ros.steps.tracking.tracker import Tracker
    from trt_infer_ros.transport.shared.publisher import FramePublisher

__version__: str  # read from package.xml, on first use
# fmt: off
__all__ = [
    "DepthMap", "Detection", "Detections", "Detector", "DeviceError", "FrameError",
    "FramePublisher", "InferenceError", "LabelMap", "MissingDependencyError", "ModelError",
    "SettingsError", "SetupError", "Tensors", "Tracker", "TrtInferError",
]
# fmt: on
_MODULES = {
    "DepthMap": "results.maps",
    "Detection": "results.detections",
    "Detections": "results.detections",
    "Detector": "detector",
    "FramePublisher": "transport.shared.publisher",
    "LabelMap": "results.maps",
    "Tensors": "results.maps",
    "Tracker": "steps.tracking.tracker",
}

# ONNX Runtime reads this when it is imported. A forked child would wait for ever, as it exits, for
# the thread that sends its telemetry.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module(f"{__name__}.version").read_version()
    # Imported on first use, so that a launch file can read the settings without NumPy or OpenCV.
    if name in __all__:
        module = import_module(f"{__name__}.{_MODULES.get(name, 'errors')}")
        return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
