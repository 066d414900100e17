"""Everything that decides what an engine will be, and so also its place in the cache."""

import hashlib
from dataclasses import dataclass, fields, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import onnx

from trt_infer_ros import child
from trt_infer_ros.building.dla.reference import prove_on_cpu
from trt_infer_ros.building.precision.calibration import Calibration
from trt_infer_ros.building.precision.qdq import has_qdq
from trt_infer_ros.building.precision.source import UnfitCalibrationError
from trt_infer_ros.building.standard_model import StandardModel
from trt_infer_ros.building.tensorrt.built_for import GRAPH, SCALES, Facts
from trt_infer_ros.building.tensorrt.rejections import why_rejected
from trt_infer_ros.cache.entries import ENGINES
from trt_infer_ros.errors import DeviceError, SettingsError
from trt_infer_ros.images.preprocessing import Preprocessing
from trt_infer_ros.models.heads import name_of
from trt_infer_ros.models.heads.base import Certainty
from trt_infer_ros.models.heads.external import is_import_path
from trt_infer_ros.models.onnx_file import load_onnx, resolved_signature
from trt_infer_ros.models.onnx_graph.view import POOLS
from trt_infer_ros.models.onnx_runtime import abort_problem
from trt_infer_ros.settings import Device, RuntimeSettings
from trt_infer_ros.settings.groups import PREPROCESSING_OPTIONS
from trt_infer_ros.settings.option import spelling

# Raise it whenever the engines that are already in caches must not be used.
BUILDER_VERSION = 1
_REWRITTEN_AS_POOLS = frozenset({"ReduceMean", "ReduceMax"})
_DLA_POOLS = ("dla_sram_kib", "dla_local_dram_kib", "dla_global_dram_kib")
_NAMED_IN_WORDS = ("plain", "pools_on_gpu")  # the options that a file's digest leaves out


@dataclass(frozen=True, kw_only=True)
class Options:
    """The settings that reach the builder."""

    on_dla: bool
    precision: str
    shape: tuple[int, int, int, int]  # of the largest batch
    fixed_batch: bool
    optimization_level: int | None = None
    allow_gpu_fallback: bool = True
    dla_pools_kib: tuple[int | None, ...] = (None, None, None)  # SRAM, local DRAM, global DRAM
    plain: bool = False  # leaves a DLA's tensor formats, placement and SRAM to TensorRT
    pools_on_gpu: bool = False  # the DLA's compiler fails on some that TensorRT has accepted

    @property
    def batch_ranges(self) -> list[tuple[int, int]]:
        """Of each profile, which is tuned for its largest. Most live batches hold one frame."""
        batch = self.shape[0]
        if self.fixed_batch or batch == 1:
            return [(batch, batch)]
        return [(1, batch), (1, 1)]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A model and the options for one engine."""

    name: str
    proto: onnx.ModelProto
    sha256: str
    head: str  # its name only: a child process builds the engine, and may be unable to import it
    preprocessing: Preprocessing
    options: Options
    calibration: Calibration | None
    stated_preprocessing: dict[str, str]  # kept in the engine, for when it is given on its own
    found_options: dict[str, str]  # likewise: the mean and std that the ONNX file has shown
    normalised_by: str | None
    needs_normalisation: bool  # its head has none of its own
    why_not_int8: str | None = None  # where the model has scales, but they lose too much

    @classmethod
    def of(cls, path: Path, settings: RuntimeSettings, device: Device) -> "Recipe":
        """The best recipe that is not known to lose results. `precision:=auto` gives up INT8."""
        standard = StandardModel.load(path, settings)
        try:
            return cls._as_asked(path.stem, standard, settings, device)._unless_rejected(settings)
        except UnfitCalibrationError as error:
            if settings.precision != "auto":
                raise
            fp16_settings = replace(settings, precision="fp16")
            fp16 = cls._as_asked(path.stem, standard, fp16_settings, device)
            return replace(fp16._unless_rejected(settings), why_not_int8=str(error))

    @classmethod
    def _as_asked(
        cls, name: str, standard: StandardModel, settings: RuntimeSettings, device: Device
    ) -> "Recipe":
        proto, model, sha256 = standard
        on_dla = device.kind == "dla"
        precision, calibration = _precision(standard, settings, on_dla)
        batch = settings.batch_for(device)
        batch = min(batch, model.most_frames or batch)
        pools = settings.dla_sram_kib, settings.dla_local_dram_kib, settings.dla_global_dram_kib
        options = Options(
            on_dla=on_dla,
            precision=precision,
            shape=(model.input.shape[0] or batch, *model.preprocessing.shape),
            fixed_batch=on_dla or not model.batched or model.input.shape[0] is not None,
            optimization_level=settings.optimization_level,
            allow_gpu_fallback=settings.allow_gpu_fallback or not on_dla,
            dla_pools_kib=pools if on_dla else (None, None, None),
        )
        stated = {}
        for key, value in settings.changed().items():
            if key in PREPROCESSING_OPTIONS:
                stated[key] = value
        return cls(
            name=name,
            proto=proto,
            sha256=sha256,
            head=name_of(model.head),
            preprocessing=model.preprocessing,
            options=options,
            calibration=calibration,
            stated_preprocessing=stated,
            found_options=model.found_options,
            normalised_by=model.normalised_by,
            needs_normalisation=model.head.normalisation is not Certainty.KNOWN,
        )

    def _unless_rejected(self, settings: RuntimeSettings) -> "Recipe":
        if cause := self.rejection(settings):
            note = self.rejection_note(settings.cache)
            error = UnfitCalibrationError if self.calibration else DeviceError
            raise error(
                f"{self.name} is not run in {self.options.precision}: {cause}.\n"
                f"Calibrate it on other frames, or use more bits. To check again, delete {note}"
            )
        return self

    def rejection(self, settings: RuntimeSettings) -> str | None:
        """Why `trt-infer build` has rejected this engine, if it has."""
        return why_rejected(self.rejection_note(settings.cache), settings.min_agreement)

    def rejection_note(self, cache: Path) -> Path:
        """One note serves every batch size and every fallback of this precision."""
        scales = self.calibration.key if self.calibration else None
        digest = _digest(self.sha256, self.preprocessing, scales)
        name = f"{self.file_prefix}-{self._device_kind}-{self.options.precision}-{digest}.rejected"
        return cache / ENGINES / name

    def fallbacks(self) -> list["Recipe"]:
        """What to build for a DLA if this fails, best first.

        Everything else is given up before INT8 is, since FP16 slows every layer on the DLA.
        """
        if not self.options.on_dla:
            return []
        plain = [replace(self.options, plain=True)]
        operators = {node.op_type for node in self.proto.graph.node}
        if self.options.allow_gpu_fallback and operators & (POOLS | _REWRITTEN_AS_POOLS):
            plain.append(replace(self.options, plain=True, pools_on_gpu=True))
        recipes = [replace(self, options=options) for options in plain]
        if self.options.precision == "int8":
            for options in plain:
                fp16 = replace(options, precision="fp16")
                recipes.append(replace(self, options=fp16, calibration=None))
        return recipes

    def without_normalisation(self) -> "Recipe":
        """The same engine, but for its record. INT8 scales have a key of their own."""
        others = dict(self.stated_preprocessing)
        others.pop("mean", None)
        others.pop("std", None)
        return replace(self, stated_preprocessing=others)

    @property
    def file_prefix(self) -> str:
        return self.name[:80]

    @property
    def _device_kind(self) -> str:
        return "dla" if self.options.on_dla else "gpu"

    def file_name(self, *, tensorrt: str, hardware: str) -> str:
        """Both DLA cores share a file: the core is chosen when the engine is loaded."""
        options = []
        for option in fields(Options):
            if option.name not in _NAMED_IN_WORDS:
                options.append(getattr(self.options, option.name))
        scales = self.calibration.key if self.calibration else None
        head = self.head, self.stated_preprocessing
        digest = _digest(BUILDER_VERSION, self.sha256, tensorrt, hardware, head, options, scales)
        kind = self._device_kind
        if self.options.plain:
            kind += "-plain"
        if self.options.pools_on_gpu:
            kind += "-gpupools"
        batch = self.options.shape[0]
        return f"{self.file_prefix}-{kind}-{self.options.precision}-b{batch}-{digest}.engine"

    def built_for(self, *, tensorrt: str, hardware: str) -> Facts:
        """What `file_name` hashes, under the names of the parameters that set it."""
        options = self.options
        batch, _, height, width = options.shape
        facts = {
            "model": self.file_prefix,
            GRAPH: self.sha256[:16],
            "device": self._device_kind,
            "precision": options.precision,
            SCALES: _digest(self.calibration.key) if self.calibration else "none",
            "max_batch": str(batch),
            "input_size": f"{width}x{height}",
            "head": self.head,
            "optimization_level": spelling(options.optimization_level),
            "tensorrt": tensorrt,
            "hardware": hardware,
            "builder_version": str(BUILDER_VERSION),
        }
        for name in PREPROCESSING_OPTIONS:
            facts[name] = self.stated_preprocessing.get(name, "auto")
        if options.on_dla:
            facts["allow_gpu_fallback"] = str(options.allow_gpu_fallback).lower()
            for name, size in zip(_DLA_POOLS, options.dla_pools_kib, strict=True):
                facts[name] = spelling(size)
        return facts


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def check_before_building(path: Path, settings: RuntimeSettings) -> None:
    """Spares the minutes of a build for a model that would then be refused, where that is quick."""
    is_own_head = is_import_path(settings.head)
    if find_spec("onnxruntime") and not abort_problem() and not is_own_head:
        child.run_in_child(partial(_prove, path, settings), f"trying {path.name}")


def _prove(path: Path, settings: RuntimeSettings) -> None:
    proto = load_onnx(path)
    prove_on_cpu(proto, resolved_signature(proto, settings), settings)


def _precision(
    standard: StandardModel, settings: RuntimeSettings, on_dla: bool
) -> tuple[str, Calibration | None]:
    wanted = settings.precision
    if on_dla and wanted == "fp32":
        raise SettingsError("a DLA cannot run fp32.\nUse precision:=int8 or fp16, or device:=gpu.")
    if has_qdq(standard.proto):
        if wanted not in ("auto", "int8"):
            raise SettingsError(
                f"this model is already quantised (it has Q/DQ nodes), so it cannot be {wanted}.\n"
                "Leave precision out, or give the unquantised model."
            )
        return "int8", None
    # On a GPU, INT8 trades accuracy for little speed, so a built-in's scales are not assumed.
    may_be_int8 = wanted == "int8" or (wanted == "auto" and (on_dla or settings.calibration))
    if may_be_int8 and (calibration := standard.calibration(settings)):
        return "int8", calibration
    # The builder refuses a graph that is stored in FP16 unless it may use FP16.
    if wanted == "auto" or standard.model.input.dtype == "float16":
        return "fp16", None
    return wanted, None
