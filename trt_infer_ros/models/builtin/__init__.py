"""Models that need only a name. Their ONNX is assembled here from the published weights."""

import importlib
import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from trt_infer_ros.cache.use import use_or_make
from trt_infer_ros.errors import require
from trt_infer_ros.models.hub import download
from trt_infer_ros.models.signature import KEEP_FP16
from trt_infer_ros.settings import ModelSettings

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
    config_sha256: str
    keep_fp16: tuple[str, ...] = ()

    @property
    def calibration(self) -> Path:
        """The INT8 scales that ship with the model."""
        return Path(__file__).with_name(f"{self.name}.cache")

    def has_made(self, file_name: str) -> bool:
        """Whether that is the name of its ONNX file, or of an engine that was built from it."""
        return bool(re.match(rf"{self.name}-\d+x\d+-{self.revision[:8]}-v\d", file_name))

    def onnx(self, settings: ModelSettings) -> Path:
        """Its ONNX file in the cache, which is assembled the first time."""
        size = settings.input_size or self.size
        width, height = size
        name = f"{self.name}-{width}x{height}-{self.revision[:8]}-v{GRAPH_VERSION}.onnx"
        return use_or_make(
            settings.cache / "models" / name, lambda: self._assemble(size, settings.cache), settings
        )

    def _assemble(self, size: tuple[int, int], cache: Path) -> bytes:
        def fetch(file: str, sha256: str) -> Path:
            return download(self.repo, file, cache, revision=self.revision, sha256=sha256)

        safetensors = require("safetensors.numpy", package="safetensors", purpose=self.name)
        labels = json.loads(fetch("config.json", self.config_sha256).read_bytes())["id2label"]
        weights = safetensors.load_file(fetch("model.safetensors", self.weights_sha256))
        log.info("assembling %s into ONNX", self.name)
        module = importlib.import_module(f"{__name__}.{self.module}")
        proto = module.assemble(weights, size)
        names = []
        for index in range(len(labels)):
            name, _, _ = labels[str(index)].partition(",")  # ImageNet's synonyms follow
            names.append(name)
        proto.metadata_props.add(key="names", value=repr(names))
        if self.keep_fp16:
            proto.metadata_props.add(key=KEEP_FP16, value=",".join(self.keep_fp16))
        return proto.SerializeToString()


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
)
BUILTINS = {builtin.name: builtin for builtin in _ALL}
