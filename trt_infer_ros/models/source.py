"""From the `model` parameter to a file on this machine."""

import os
from pathlib import Path

from trt_infer_ros.cache.use import use_given
from trt_infer_ros.errors import ModelError, did_you_mean
from trt_infer_ros.models.builtin import BUILTINS
from trt_infer_ros.models.checksum import check_file, model_checksum, wrong_checksum
from trt_infer_ros.models.heads import head_named
from trt_infer_ros.models.hub import cached_copies, download
from trt_infer_ros.settings import ModelSettings, parsers

PLAN_SUFFIXES = (".engine", ".plan", ".trt")


def is_plan(path: Path) -> bool:
    """Whether the file's suffix is that of a TensorRT engine."""
    return path.suffix.lower() in PLAN_SUFFIXES


def locate_model(settings: ModelSettings) -> Path:
    """The ONNX file or plan that the settings name, fetched and assembled if need be.

    Raises ModelError if it is not the model that `model_sha256` asks for.
    """
    if settings.head:
        head_named(settings.head)  # a misspelt head fails now, not after a download
    name = settings.model
    wanted = settings.model_sha256
    if builtin := BUILTINS.get(name.lower()):
        if wanted and wanted != builtin.weights_sha256:
            raise wrong_checksum(f"the built-in {builtin.name}", builtin.weights_sha256, wanted)
        return builtin.onnx(settings)
    if Path(name).suffix.lower() in (".pt", ".pth"):
        raise ModelError(
            f"{name} is a PyTorch checkpoint, which is code as well as data and is never loaded.\n"
            f"Export it first; for Ultralytics: yolo export model={name} format=onnx dynamic=True"
        )
    if name.startswith("hf://"):
        return use_given(_from_hub(name, settings.cache, wanted))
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
    if wanted:
        check_file(path, wanted)
    return use_given(path)


def checksum_of(settings: ModelSettings) -> str:
    """The model's SHA-256, as `model_sha256` takes it.

    A built-in has that of its published weights. Its ONNX file is made on each machine, and
    differs with `input_size`.
    """
    if builtin := BUILTINS.get(settings.model.lower()):
        return builtin.weights_sha256
    path = locate_model(settings)
    return settings.model_sha256 or model_checksum(path)


def _from_hub(address: str, cache: Path, wanted: str | None) -> Path:
    parts = address.removeprefix("hf://").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise ModelError(f"'{address}' names no file.\nWrite it as hf://owner/repo/file.onnx.")
    owner, name, file = parts
    name, _, revision = name.partition("@")
    repo = f"{owner}/{name}"
    if not wanted:
        return download(repo, file, cache, revision=revision or None)
    # Of any revision: the hub may have moved on since the right one was fetched.
    copies = cached_copies(repo, file, cache)
    for copy in copies:
        if model_checksum(copy) == wanted:
            return copy
    try:
        path = download(repo, file, cache, revision=revision or None, afresh=bool(copies))
    except ModelError as error:
        if not copies:
            raise
        raise ModelError(f"no cached copy of {address} has model_sha256, and {error}") from error
    found = model_checksum(path)
    if found != wanted:
        raise wrong_checksum(address, found, wanted)
    return path
