"""The options for what a robot needs beyond a frame's boxes."""

from dataclasses import dataclass

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.settings import parsers as read
from trt_infer_ros.settings import values
from trt_infer_ros.settings.device import Device
from trt_infer_ros.settings.groups import CameraSettings, RuntimeSettings
from trt_infer_ros.settings.option import option
from trt_infer_ros.settings.values import Rectangle, Tiles


@dataclass(frozen=True, kw_only=True)
class RobotSettings(CameraSettings):
    """Which parts of each camera's picture are run, and what is then made of the objects."""

    # fmt: off
    rotate: tuple[int, ...] = option(
        "regions", (), read.list_of(values.rotation), "0",
        "The clockwise turn that makes the picture upright: 0, 90, 180 or 270. One, or one each")
    roi: tuple[Rectangle, ...] = option(
        "regions", (), read.list_of(Rectangle.parse), "the whole picture",
        "The part to run, as WIDTHxHEIGHT+LEFT+TOP in the picture as it arrives. One, or one each")
    tiles: tuple[Tiles, ...] = option(
        "regions", (), read.list_of(Tiles.parse), "1x1",
        "COLUMNSxROWS: each tile is run, and the whole picture too. One, or one for each camera")
    tile_overlap: float = option(
        "regions", 0.2, read.number(0, 0.9), "0.2",
        "The share of a tile that its neighbour sees too")
    tracking: bool = option(
        "robot", False, read.boolean, "false",
        "Gives each object an id that it keeps from frame to frame")
    track_memory_s: float | None = option(
        "robot", None, read.number(0.001, 600), "1, or 5 of the camera's frame periods if longer",
        "How long an object can go unseen and keep its id")
    depth_topics: tuple[str, ...] = option(
        "robot", (), read.list_of(read.text), "none",
        "For each image topic, a depth topic that is registered to it, or none. Adds 3D results")
    camera_info_topics: tuple[str, ...] = option(
        "robot", (), read.list_of(read.text), "camera_info beside the depth and the picture",
        "For each image topic, the only CameraInfo to read, or auto")
    depth_tolerance_ms: float = option(
        "robot", 50.0, read.number(0, 10_000), "50",
        "The most that the stamps of a picture and its depth may differ by, or else their arrivals")
    depth_scale: tuple[float | str, ...] = option(
        "robot", (), read.list_of(read.or_auto(read.number(1e-9, 1e3))), "by the encoding",
        "Metres for one unit of depth. One for all, or one for each image topic")
    rectified: tuple[bool | str, ...] = option(
        "robot", (), read.list_of(read.or_auto(read.boolean)), "auto: if its name has rect in it",
        "Whether the picture is rectified: true uses P, and false K and D. One, or one each")
    camera_axes: tuple[str, ...] = option(
        "robot", (), read.list_of(read.choice("auto", "optical", "body")), "auto",
        "Which way the pictures' frame points: optical (z forward) or body (x). One, or one each")
    target_frame: str | None = option(
        "robot", None, read.text, "the camera's",
        "The TF frame of the 3D results")
    ground_frame: str | None = option(
        "robot", None, read.text, "none",
        "A TF frame whose plane z = 0 is the floor. Objects without depth are placed on it")
    # fmt: on

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_counts(each=("depth_topics", "camera_info_topics"))
        self.check_counts(one_or_each=("rotate", "roi", "tiles"))
        self.check_counts(one_or_each=("depth_scale", "rectified", "camera_axes"))
        if self.camera_info_topics and not self.has_3d:
            raise SettingsError("camera_info_topics has no use alone.\nSet depth_topics too.")
        if self.ground_frame and len(self.ground_frame.lstrip("/").split()) != 1:
            raise SettingsError(
                "ground_frame is not the name of a frame.\nGive one such as base_footprint."
            )

    @property
    def has_3d(self) -> bool:
        """Whether objects are placed, by depth or on the floor."""
        return bool(self.depth_topics or self.ground_frame)

    @property
    def has_regions(self) -> bool:
        """Whether any picture is turned, cropped or tiled."""
        return bool(self.rotate or self.roi or self.tiles)


@dataclass(frozen=True, kw_only=True)
class SecondarySettings(RuntimeSettings):
    """The second stage: a classifier for the objects' crops. Its names start with `secondary.`."""

    # fmt: off
    model: str = option(
        "model", "", read.text, "none",
        "A classifier that is run on each object's crop")
    classes: tuple[str, ...] = option(
        "results", (), read.list_of(read.text), "all",
        "The detector's classes whose objects are classified")
    device: tuple[Device, ...] = option(
        "device", (), read.devices, "the detector's first",
        "Where the classifier runs")
    max_crops: int = option(
        "results", 16, read.integer(1, 1000), "16",
        "The most objects that are classified in one frame")
    refresh_s: float = option(
        "results", 1.0, read.number(0, 3600), "1",
        "With tracking, how long an object keeps its answer before it is classified again")
    # fmt: on
