"""From the `model` parameter to a file on this machine."""

import os
from pathlib import Path

from trt_infer_ros.cache.use import use_given
from trt_infer_ros.errors import ModelError, did_you_mean
from trt_infer_ros.models.builtin import BUILTINS
from trt_infer_ros.models.heads import head_named
from trt_infer_ros.models.hub import download
from trt_infer_ros.settings import ModelSettings, parsers

PLAN_SUFFIXES = (".engine", ".plan", ".trt")


def is_plan(path: Path) -> bool:
    """Whether the file's suffix is that of a TensorRT engine."""
    return path.suffix.lower() in PLAN_SUFFIXES


def locate_model(settings: ModelSettings) -> Path:
    """The ONNX file or plan that the settings name, fetched and assembled if need be."""
    if settings.head:
        head_named(settings.head)  # a misspelt head fails now, not after a download
    name = settings.model
    if name.lower() in BUILTINS:
        return BUILTINS[name.lower()].onnx(settings)
    if Path(name).suffix.lower() in (".pt", ".pth"):
        raise ModelError(
            f"{name} is a PyTorch checkpoint, which is code as well as data and is never loaded.\n"
            f"Export it first; for Ultralytics: yolo export model={name} format=onnx dynamic=True"
        )
    if name.startswith("hf://"):
        return use_given(_from_hub(name, settings.cache))
    try:
        path = parsers.path(name)
    except ValueError as error:
        raise ModelError(f"model cannot be {name!r}.\n{parsers.fix(error)}") from None
    if not os.path.isfile(path):
        raise ModelError(
            f"the model '{path.absolute()}' is neither a file nor a built-in name."
            f"{did_you_mean(name, BUILTINS)}\n"
            f"Give an .onnx, .engine or .plan file, or one of {', '.join(BUILTINS)}."
        )
    if not os.access(path, os.R_OK):
        raise ModelError(f"{path} cannot be read by this user.\nCheck its permissions.")
    return use_given(path)


def _from_hub(address: str, cache: Path) -> Path:
    parts = address.removeprefix("hf://").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise ModelError(f"'{address}' names no file.\nWrite it as hf://owner/repo/file.onnx.")
    repo, _, revision = parts[1].partition("@")
    return download(f"{parts[0]}/{repo}", parts[2], cache, revision=revision or None)
