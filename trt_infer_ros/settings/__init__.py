"""The typed options, and how people's spellings of them are read."""

from trt_infer_ros.settings.device import Device
from trt_infer_ros.settings.groups import (
    BuildSettings,
    CameraSettings,
    ModelSettings,
    RuntimeSettings,
)
from trt_infer_ros.settings.option import Option
from trt_infer_ros.settings.options import OPTIONS, Settings

__all__ = [
    "OPTIONS",
    "BuildSettings",
    "CameraSettings",
    "Device",
    "ModelSettings",
    "Option",
    "RuntimeSettings",
    "Settings",
]
