"""Models that need only a name. Their ONNX is assembled here from the published weights."""

import importlib
import io
import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trt_infer_ros.cache.entries import MODELS
from trt_infer_ros.cache.use import use_or_make
from trt_infer_ros.errors import SettingsError, require
from trt_infer_ros.models.hub import download
from trt_infer_ros.models.signature import KEEP_FP16
from trt_infer_ros.settings import ModelSettings
from trt_infer_ros.storage import cached

log = logging.getLogger(__name__)

# Part of the cached file's name. Raise it whenever an assembled graph changes.
GRAPH_VERSION = 2


@dataclass(frozen=True, kw_only=True)
class Builtin:
    """A built-in model: where its weights are published, and which module builds its graph."""

    name: str
    module: str  # beside this file, with a function `assemble`
    size: tuple[int, int]
    repo: str
    revision: str
    weights_sha256: str
    config_sha256: str | None = None  # of the file that names its classes
    keep_fp16: tuple[str, ...] = ()

    @property
    def calibration(self) -> Path | None:
        """The INT8 scales that ship with the model, if any do."""
        path = Path(__file__).with_name(f"{self.name}.cache")
        return path if path.exists() else None

    def has_made(self, file_name: str) -> bool:
        """Whether that is the name of its ONNX file, or of an engine that was built from it."""
        return bool(re.match(rf"{self.name}-\d+x\d+-{self.revision[:8]}-v\d", file_name))

    def onnx(self, settings: ModelSettings) -> Path:
        """Its ONNX file in the cache, which is assembled the first time."""
        size = settings.input_size or self.size
        width, height = size
        name = f"{self.name}-{width}x{height}-{self.revision[:8]}-v{GRAPH_VERSION}.onnx"
        path = settings.cache / MODELS / name
        return use_or_make(path, lambda: self._assemble(size, settings.cache), settings)

    def _fetch(self, file: str, sha256: str, cache: Path) -> Path:
        return download(self.repo, file, cache, revision=self.revision, sha256=sha256)

    def _weights(self, cache: Path) -> dict[str, np.ndarray]:
        safetensors = require("safetensors.numpy", package="safetensors", purpose=self.name)
        return safetensors.load_file(self._fetch("model.safetensors", self.weights_sha256, cache))

    def _class_names(self, cache: Path) -> list[str]:
        if not self.config_sha256:
            return []
        config = self._fetch("config.json", self.config_sha256, cache)
        labels = json.loads(config.read_bytes())["id2label"]
        names = []
        for index in range(len(labels)):
            name, _, _ = labels[str(index)].partition(",")  # ImageNet's synonyms follow
            names.append(name)
        return names

    def _assemble(self, size: tuple[int, int], cache: Path) -> bytes:
        names = self._class_names(cache)
        weights = self._weights(cache)
        log.info("assembling %s into ONNX", self.name)
        module = importlib.import_module(f"{__name__}.{self.module}")
        proto = module.assemble(weights, size)
        if names:
            proto.metadata_props.add(key="names", value=repr(names))
        if self.keep_fp16:
            proto.metadata_props.add(key=KEEP_FP16, value=",".join(self.keep_fp16))
        return proto.SerializeToString()


@dataclass(frozen=True, kw_only=True)
class PromptedBuiltin(Builtin):
    """One that also has a text half, which is kept in a file of its own."""

    vocabulary_sha256: str
    merges_sha256: str

    def onnx(self, settings: ModelSettings) -> Path:
        if settings.input_size not in (None, self.size):
            raise SettingsError(
                f"{self.name} is fixed at {self.size[0]}x{self.size[1]}.\n"
                "Leave input_size out. For small objects, set tiles."
            )
        text_half = self._text_half_path(settings.cache)
        if not text_half.exists():  # made now, so that new words never wait for a download
            self._text_half(settings.cache)
        return super().onnx(settings)

    def embed(self, prompts: Sequence[str], cache: Path) -> bytes:
        """Their vectors, as a .npy file."""
        from trt_infer_ros.models.builtin import clip_text

        saved = io.BytesIO()
        np.save(saved, clip_text.embed(self._text_half(cache), prompts))
        return saved.getvalue()

    def _text_half_path(self, cache: Path) -> Path:
        return cache / MODELS / f"{self.name}-text-{self.revision[:8]}.safetensors"

    def _text_half(self, cache: Path) -> Path:
        from trt_infer_ros.models.builtin import clip_text

        def pack() -> bytes:
            vocabulary = self._fetch("vocab.json", self.vocabulary_sha256, cache)
            merges = self._fetch("merges.txt", self.merges_sha256, cache)
            return clip_text.pack(self._weights(cache), vocabulary, merges)

        clip_text.tokenizers()  # its absence shows before the download
        return cached(self._text_half_path(cache), pack)


def ships_scales(model: str) -> bool:
    """Whether that is the name of a built-in that runs in INT8 without the user's calibration."""
    builtin = BUILTINS.get(model.lower())
    return builtin is not None and builtin.calibration is not None


OWLVIT = PromptedBuiltin(
    name="owlvit-base-patch32",
    module="owlvit",
    size=(768, 768),
    repo="google/owlvit-base-patch32",
    revision="cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    weights_sha256="4dbe0399f0b7d7c8dddf1535a98769cc30743bebc877aea681998c8d984ce52b",
    vocabulary_sha256="e089ad92ba36837a0d31433e555c8f45fe601ab5c221d4f607ded32d9f7a4349",
    merges_sha256="9fd691f7c8039210e0fced15865466c65820d09b63988b0174bfe25de299051a",
)
_ALL = (
    Builtin(
        name="detr-resnet-50",
        module="detr",
        size=(640, 640),
        repo="facebook/detr-resnet-50",
        revision="1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
        weights_sha256="830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81",
        config_sha256="e7bcf3992363f27717a863f14b193140ad2e41d4338ee012730e58a92cae17e6",
        # Rounding the stem, or its output, moves DETR's results more than any other layer.
        keep_fp16=(
            "backbone/stem/",
            "backbone/stage0/block0/Conv_1",
            "backbone/stage0/block0/Relu_1",
            "backbone/stage0/block0/Conv_4",
        ),
    ),
    Builtin(
        name="resnet-50",
        module="classifier",
        size=(224, 224),
        repo="microsoft/resnet-50",
        revision="34c2154c194f829b11125337b98c8f5f9965ff19",
        weights_sha256="9c6061af1f450bb0847e529fd742aa5066017be379c71bbf5546b198e5b13a1e",
        config_sha256="a1be0f56d516d0b55f9844ce0fbfe5fb359195cba6c6c102d41ae6c202c84d5e",
    ),
    OWLVIT,
)
BUILTINS = {builtin.name: builtin for builtin in _ALL}
