"""The options for the model, its device and the cameras. `options.py` joins all the groups.

Each option is the source of a parameter, a flag, a launch argument and a line of the reference.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.settings import parsers as read
from trt_infer_ros.settings import values
from trt_infer_ros.settings.device import Device
from trt_infer_ros.settings.option import OptionGroup, option
from trt_infer_ros.settings.values import ClassThreshold
from trt_infer_ros.storage import default_cache_dir

MAX_CAMERAS = 64
# Each overrules the field of the same name in a head's `Preprocessing`.
PREPROCESSING_OPTIONS = ("resize", "channel_order", "mean", "std")


@dataclass(frozen=True, kw_only=True)
class ModelSettings(OptionGroup):
    """Which model, how it is read, and which results are kept. None is "found from the model"."""

    # fmt: off
    model: str = option(
        "model", "detr-resnet-50", read.text, "detr-resnet-50",
        "A built-in name, an .onnx, .engine or .plan file, or hf://owner/repo/file.onnx")
    model_sha256: str | None = option(
        "model", None, read.sha256, "any file",
        "The SHA-256 that the model must have, as its status shows it")
    head: str | None = option(
        "model", None, read.text, "from the model",
        "The layout of the outputs, such as yolov8, yolox or rtdetr_hf; or package.module:Class")
    labels: Path | None = option(
        "model", None, read.path, "from the model",
        "A file of class names: lines, indexed lines, a table, YAML, JSON or .pbtxt")
    input_size: tuple[int, int] | None = option(
        "model", None, read.size, "from the model, else 640",
        "The network's input as WIDTHxHEIGHT, for a model with a dynamic size")
    resize: str | None = option(
        "model", None, read.choice("letterbox", "corner", "stretch", "crop"), "the family's own",
        "letterbox pads around the picture, corner below and right of it; stretch and crop do not")
    channel_order: str | None = option(
        "model", None, read.choice("rgb", "bgr"), "the family's own",
        "The order of the model's input planes: rgb or bgr. The camera's order does not matter")
    mean: tuple[float, float, float] | None = option(
        "model", None, read.per_channel(-1, 1), "the family's own",
        "Subtracted from each channel, on a scale where white is 1")
    std: tuple[float, float, float] | None = option(
        "model", None, read.per_channel(1e-6, 1), "the family's own",
        "Divides each channel after mean, on the same scale")
    cache_dir: Path | None = option(
        "model", None, read.path, "~/.cache/trt_infer_ros",
        "Where built-in models, calibrations and engines are kept")
    cache_max_mb: int = option(
        "model", 10_000, read.integer(0, 100_000_000), "10000",
        "Past this size, what was built here and used longest ago is removed; 0 is no limit")
    allow_build: bool = option(
        "device", True, read.boolean, "true",
        "false fails at once, with the reason, where an engine would have to be built")
    prompts: tuple[str, ...] = option(
        "results", (), values.prompts, "none",
        "For owlvit-base-patch32: what to find, in words, as in a pallet,a safety vest")
    score_threshold: float | None = option(
        "results", None, read.number(0, 1), "by the head: YOLOv8 0.25, DETR 0.5",
        "A box must score more than this")
    iou_threshold: float | None = option(
        "results", None, read.number(0, 1), "YOLO 0.45, DETR none",
        "Of two boxes of one class that overlap more than this, the better is kept")
    max_detections: int = option(
        "results", 300, read.integer(1, 10_000), "300",
        "The most boxes for one frame; the best are kept")
    classes: tuple[str, ...] = option(
        "results", (), read.list_of(read.text), "all",
        "The names or indices of the classes to report")
    class_thresholds: tuple[ClassThreshold, ...] = option(
        "results", (), values.class_thresholds, "none",
        "Score thresholds for single classes, as in person=0.3,cup=0.6")
    # fmt: on

    @property
    def cache(self) -> Path:
        """The cache's folder."""
        return self.cache_dir or default_cache_dir()


@dataclass(frozen=True, kw_only=True)
class BuildSettings(ModelSettings):
    """How that model is built into an engine."""

    # fmt: off
    precision: str = option(
        "device", "auto", read.choice("auto", "fp32", "fp16", "int8"), "auto",
        "fp32, fp16 or int8; auto is the fastest that the device and the calibration allow")
    calibration: Path | None = option(
        "device", None, read.path, "none",
        "For INT8: a bag, a folder of pictures, or a TensorRT calibration cache")
    calibration_frames: int = option(
        "device", 200, read.integer(2, 100_000), "200",
        "The most frames taken from calibration, evenly spread")
    min_agreement: float = option(
        "device", 0.95, read.number(0, 1), "0.95",
        "The share of FP32's confident results that INT8 must keep; layers stay in FP16 for it")
    allow_gpu_fallback: bool = option(
        "device", True, read.boolean, "true",
        "false makes it an error for the GPU to run any of a DLA's layers, or to replace the DLA")
    dla_sram_kib: int | None = option(
        "device", None, read.power_of_two, "1024, shared among the DLA subgraphs",
        "The DLA's on-chip memory for each subgraph")
    dla_local_dram_kib: int | None = option(
        "device", None, read.power_of_two, "TensorRT's 1 GiB",
        "The DLA's memory for intermediate tensors")
    dla_global_dram_kib: int | None = option(
        "device", None, read.power_of_two, "TensorRT's 512 MiB",
        "The DLA's memory for weights")
    optimization_level: int | None = option(
        "device", None, read.integer(0, 5), "TensorRT's 3",
        "How hard TensorRT searches: 0 builds soonest, 5 may run fastest")
    # fmt: on


@dataclass(frozen=True, kw_only=True)
class RuntimeSettings(BuildSettings):
    """Where and how that engine runs: all that a backend needs, and so all that a model needs."""

    # fmt: off
    device: tuple[Device, ...] = option(
        "device", (Device("auto"),), read.devices, "auto",
        "auto (GPU, else CPU), cpu, gpu, gpu:N or dla:N; several as gpu,dla:0,dla:1")
    max_batch: int | None = option(
        "device", None, read.integer(1, 256), "one for each camera and tile, at most 8",
        "The most frames in one batch")
    memory: str = option(
        "device", "auto", read.choice("auto", "mapped", "pinned", "pageable"), "auto",
        "mapped reads frames in place, pinned by DMA, pageable by copying; auto picks the fastest")
    cuda_graph: bool = option(
        "device", True, read.boolean, "true",
        "Replay each batch as a CUDA graph where the engine allows it")
    gpu_stages: bool = option(
        "device", True, read.boolean, "true",
        "Preprocess and decode on the GPU; false does both on the CPU")
    wait: str = option(
        "device", "auto", read.choice("auto", "sleep", "spin"), "auto",
        "How to wait for the GPU: sleep or spin; auto sleeps on Jetson, else polls between naps")
    # fmt: on

    urgency: int = 0  # how many lower priorities there are among the node's models

    @property
    def usual_batch(self) -> int:
        """The largest batch, where `max_batch` is not set."""
        return 1

    def batch_for(self, device: Device) -> int:
        """The largest batch that `device` should be ready for."""
        if device.kind != "dla":
            return self.max_batch or self.usual_batch
        # A DLA gains nothing from a batch, and would pad every frame up to its static size.
        only_dla = all(each.kind == "dla" for each in self.device)
        if only_dla and self.max_batch:
            return self.max_batch
        return 1


@dataclass(frozen=True, kw_only=True)
class CameraSettings(OptionGroup):
    """The cameras: how their frames are read and batched, and where their results go."""

    # fmt: off
    image_topics: tuple[str, ...] = option(
        "node", ("image",), read.list_of(read.text), "[image]",
        "The cameras: each may be an Image or a CompressedImage, under any name")
    detection_topics: tuple[str, ...] = option(
        "node", (), read.list_of(read.text), "<image topic>/detections",
        "One result topic for each image topic")
    camera_devices: tuple[Device, ...] = option(
        "node", (), read.list_of(Device.parse), "auto for all",
        "For each image topic, the device that it is pinned to, or auto")
    camera_encodings: tuple[str, ...] = option(
        "node", (), read.list_of(read.text), "auto for all",
        "Overrules the encoding that a camera states: one for all, or one for each image topic")
    bit_depth: tuple[int | str, ...] = option(
        "node", (), read.list_of(read.bit_depth), "auto: from the camera or its pictures",
        "The bits that a 16-bit camera really uses: one for all, or one for each image topic")
    disabled_topics: tuple[str, ...] = option(
        "node", (), read.list_of(read.text), "none",
        "The image topics to leave unsubscribed for now")
    max_rate_hz: tuple[float, ...] = option(
        "node", (), read.list_of(read.number(0, 10_000)), "0, no limit",
        "The most frames a second to process: one for all, or one for each image topic")
    max_age_ms: float | None = option(
        "node", None, read.number(0, 10_000), "0, no limit",
        "A frame whose stamp is credible and older than this on arrival is dropped")
    batch_timeout_ms: float | None = option(
        "node", None, read.number(0, 10_000), "from the measured cost",
        "How long a frame waits for others to fill a batch; if set, they are always batched")
    sync_tolerance_ms: float | None = option(
        "node", None, read.number(0, 10_000), "off",
        "Frames stamped this close together stay in one batch")
    class_id_format: str = option(
        "node", "name", read.choice("name", "index"), "name",
        "name or index; the index when there are no labels")
    reliability: str = option(
        "node", "auto", read.choice("auto", "best_effort", "reliable"), "auto",
        "Of the image subscriptions: best_effort, reliable, or auto, which is reliable after loss")
    shared_frames: str = option(
        "node", "auto", read.auto_or_off, "auto",
        "auto reads a camera from shared memory while it is offered there; off always uses DDS")
    shared_frames_group: str | None = option(
        "node", None, read.text, "only this user's cameras",
        "A Unix group, named by the camera too, whose members' shared frames are also read")
    jpeg_decoder: str = option(
        "node", "auto", read.choice("auto", "cpu"), "auto",
        "auto decodes JPEG with nvJPEG where it can; cpu always uses the CPU")
    stale_timeout_s: float | None = option(
        "node", None, read.number(0.01, 3600), "0.5, or 5 of the camera's frame periods if longer",
        "A camera that sends nothing for this long has the health no_frames")
    hang_timeout_s: int = option(
        "node", 30, read.integer(1, 3600), "30",
        "A device that holds a batch for this long is given up")
    force_model: bool = option(
        "node", False, read.boolean, "false",
        "true takes a new model even if it finds nothing where the old one found its classes")
    autostart: bool = option(
        "node", True, read.boolean, "true",
        "false leaves the node unconfigured, for a lifecycle manager")
    # fmt: on

    def __post_init__(self) -> None:
        cameras = len(self.image_topics)
        if not 1 <= cameras <= MAX_CAMERAS:
            raise SettingsError(f"image_topics has {cameras} names.\nGive 1 to {MAX_CAMERAS}.")
        self.check_counts(each=("detection_topics", "camera_devices"))
        self.check_counts(one_or_each=("camera_encodings", "bit_depth", "max_rate_hz"))

    def check_counts(self, *, each: Sequence[str] = (), one_or_each: Sequence[str] = ()) -> None:
        """Raises SettingsError if an option's number of values does not suit the cameras."""
        cameras = len(self.image_topics)
        for name in each:
            if len(getattr(self, name)) not in (0, cameras):
                raise SettingsError(
                    f"{name} has {len(getattr(self, name))} entries and image_topics {cameras}.\n"
                    f"Give one for each image topic, or leave {name} out."
                )
        for name in one_or_each:
            if len(getattr(self, name)) not in (0, 1, cameras):
                raise SettingsError(
                    f"{name} has {len(getattr(self, name))} entries and image_topics {cameras}.\n"
                    "Give one for all, or one for each image topic."
                )

    def for_camera(self, name: str, camera: int) -> Any:
        """An option that has one value for all cameras, or one for each; None if unset or auto."""
        given = getattr(self, name)
        if not given:
            return None
        if len(given) == 1:
            camera = 0
        if given[camera] == "auto":
            return None
        return given[camera]
