"""The model families, and how a model is matched to one."""

from collections.abc import Iterable
from dataclasses import replace

from trt_infer_ros.errors import ModelError, SettingsError, did_you_mean
from trt_infer_ros.models.heads import yolo_extras
from trt_infer_ros.models.heads.anchor_rows import (
    BoxesAndScores,
    CentresAndScores,
    DeepStream,
    YoloV8Transposed,
)
from trt_infer_ros.models.heads.base import Head
from trt_infer_ros.models.heads.box_lists import EfficientNms, RtDetr, Torchvision
from trt_infer_ros.models.heads.classification import Classification
from trt_infer_ros.models.heads.detectnet import DetectNet
from trt_infer_ros.models.heads.detr import Detr, RfDetr, RtDetrHf
from trt_infer_ros.models.heads.external import (
    import_head,
    installed_heads,
    is_import_path,
    registered,
)
from trt_infer_ros.models.heads.maps import MapHead, MetricDepth, Raw, RelativeDepth, Semantic
from trt_infer_ros.models.heads.nearest import describe_outputs, nearest_family
from trt_infer_ros.models.heads.owlvit import OwlVit
from trt_infer_ros.models.heads.rfdetr_masks import RfDetrSeg
from trt_infer_ros.models.heads.rtdetr_ultralytics import RtDetrUltralytics, RtDetrUltralyticsScores
from trt_infer_ros.models.heads.rtmdet import RtmDet
from trt_infer_ros.models.heads.ultralytics import is_detector
from trt_infer_ros.models.heads.yolov5 import YoloV5
from trt_infer_ros.models.heads.yolov8 import YoloV8
from trt_infer_ros.models.heads.yolov8_maps import YoloV8Maps, YoloV10Maps
from trt_infer_ros.models.heads.yolov10 import YoloV10
from trt_infer_ros.models.heads.yolox import YoloX, YoloXDecoded, YoloXMaps
from trt_infer_ros.models.signature import RECOGNISED, Signature
from trt_infer_ros.settings import ModelSettings

_FAMILIES: tuple[type[Head], ...] = (
    YoloV5,
    YoloV8,
    YoloV8Maps,
    YoloV10,
    YoloV10Maps,
    YoloX,
    YoloXDecoded,
    YoloXMaps,
    Detr,
    RtDetr,
    RtDetrHf,
    RtDetrUltralytics,
    RtDetrUltralyticsScores,
    RfDetr,
    RfDetrSeg,
    YoloV8Transposed,
    DeepStream,
    BoxesAndScores,
    CentresAndScores,
    EfficientNms,
    Torchvision,
    RtmDet,
    DetectNet,
    OwlVit,
    Classification,
    *yolo_extras.FAMILIES,
    Semantic,
    MetricDepth,
    RelativeDepth,
    Raw,
)
HEADS = {family.name: family for family in _FAMILIES}
_ALIASES = {
    "yolov7": "yolov5",
    "yolov9": "yolov8",
    "yolo_nas": "boxes_and_scores",
    "yolo11": "yolov8",
    "yolo26": "yolov10",
    "dfine": "rtdetr",
    "detectnet": "detectnet_v2",
    "peoplenet": "detectnet_v2",
    "yolo11_seg": "yolov8_seg",
    "yolo11_pose": "yolov8_pose",
    "yolo11_obb": "yolov8_obb",
}
# What a head becomes when its model is cut for a DLA.
CUT_HEADS = {name.removesuffix("_maps"): name for name in HEADS if name.endswith("_maps")}
CUT_HEADS[YoloXDecoded.name] = YoloXMaps.name
RAW_ADVICE = "For its outputs as they are, such as an embedding, set head:=raw."
_YOLOV7_LIST = (
    "YOLOv7's end-to-end [n, 7] changes size with every frame, and cannot be read: "
    "export it again with 'python export.py --weights WEIGHTS.pt --grid --simplify'."
)
_MMDEPLOY = (
    "MMDeploy gives all detectors these outputs, but they take different inputs. For RTMDet, set "
    "head:=rtmdet. For another, also set channel_order, mean and std as docs/models.md shows."
)


class AmbiguousHeadError(ModelError):
    """The shapes fit one head or more, but none for certain."""

    def __init__(self, signature: Signature, heads: list[str]) -> None:
        self._signature = signature
        cause = f"this model's head cannot be told from its outputs: {signature}."
        super().__init__(f"{cause}\n{self.fix(heads)}")

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return ModelError, (str(self),)

    def fix(self, heads: list[str]) -> str:
        """What to set, if the model may be any of these heads."""
        choices = head_choices(heads)
        if _may_be_yolov7_list(self._signature):
            return f"For a classifier, set {choices}. {_YOLOV7_LIST}"
        if heads == [Classification.name]:
            return f"For a classifier, set {choices}. {RAW_ADVICE}"
        if heads == [RtmDet.name]:
            return _MMDEPLOY
        if len(heads) == 1:
            return f"Set {choices}, if that is what it is; docs/models.md describes it."
        return f"Set {choices}, whichever it is; docs/models.md tells them apart."


def head_named(name: str) -> type[Head]:
    """A head of this package, one that another has registered, or `package.module:Class`."""
    if is_import_path(name):
        return import_head(name)
    for key in (*HEADS, *_ALIASES):
        if _plain(key) == _plain(name):
            return HEADS[_ALIASES.get(key, key)]
    others = registered()
    for key, path in others.items():
        if _plain(key) == _plain(name):
            return import_head(path)
    known = [*HEADS, *others]
    raise SettingsError(
        f"there is no head '{name}'.{did_you_mean(name.lower(), known)}\n"
        f"Use one of {', '.join(known)}, or package.module:Class; or leave head out."
    )


def name_of(head: Head) -> str:
    """What `head_named` finds this head by."""
    family = type(head)
    if family in _FAMILIES:
        return head.name
    return f"{family.__module__}:{family.__qualname__}"


def head_choices(names: Iterable[str]) -> str:
    """As in `head:=yolov5 or head:=yolox`."""
    return " or ".join(f"head:={name}" for name in names)


def fitting_heads(signature: Signature) -> dict[str, Head]:
    """Every head that the shapes allow, by name; but for `raw`, which fits any."""
    families = dict(HEADS)
    for name, family in installed_heads().items():
        families.setdefault(name, family)
    del families[Raw.name]
    fitting = {}
    for name, family in families.items():
        if head := family.read(signature):
            fitting[name] = head
    return fitting


def find_head(signature: Signature, name: str | None) -> Head:
    """The named head, or else the only one that certainly fits. It never guesses."""
    if name and (named := head_named(name).read(signature)):
        return named
    fitting = fitting_heads(signature)
    certain = [head for head in fitting.values() if head.is_certain(signature)]
    if name:
        if len(certain) == 1:
            fix = f"Leave head out: it is recognised as head:={name_of(certain[0])}."
        elif signature.lacks_batch_axis and issubclass(head_named(name), MapHead):
            fix = "A map needs a batch axis: export it without squeezing that axis away."
        elif fitting:
            fix = f"Its shapes fit {head_choices(fitting)}."
        else:
            fix = _export_advice(signature)
        raise ModelError(f"the head '{name}' cannot read this model: {signature}.\n{fix}")
    if len(certain) == 1:
        return certain[0]
    task = signature.metadata.get("task")
    if task in ("segment", "pose", "obb"):
        fitting = {key: head for key, head in fitting.items() if head.task == task}
    if not fitting:
        fix = _export_advice(signature)
        raise ModelError(f"no known head has this model's outputs: {signature}.\n{fix}")
    raise AmbiguousHeadError(signature, list(fitting))


def head_for(signature: Signature, settings: ModelSettings) -> Head:
    """`find_head`; but a label file says that a row of many values is not an embedding."""
    head: Classification | None = None
    if settings.labels and not settings.head:
        head = Classification.read(signature)
    if head and "task" not in signature.metadata and "names" not in signature.metadata:
        names = [str(index) for index in range(head.num_classes)]
        signature = replace(signature, metadata={**signature.metadata, "names": names})
    recognised = signature.metadata.get(RECOGNISED)
    if not settings.head and recognised in HEADS:
        return find_head(signature, recognised)
    return find_head(signature, settings.head)


def _export_advice(signature: Signature) -> str:
    if not is_detector(signature):
        return f"Its task is '{signature.metadata['task']}': export it as docs/tasks.md shows."
    if _may_be_yolov7_list(signature):
        return _YOLOV7_LIST
    if signature.gives_a_decision:
        return "Its output is whole numbers: export its scores as floats, without an argmax."
    outputs = signature.outputs
    if len(outputs) % 3 == 0 and Torchvision.read(replace(signature, outputs=outputs[3:6])):
        return "It has torchvision's outputs several times over: export it with one picture."
    nearest = nearest_family(signature)
    return (
        f"Its outputs look like {describe_outputs(signature)}. "
        f"The nearest family is {nearest.name}, which gives {nearest.outputs}. "
        f"Export it so, or add a head as docs/models.md shows. {RAW_ADVICE}"
    )


def _may_be_yolov7_list(signature: Signature) -> bool:
    outputs = signature.outputs
    return len(outputs) == 1 and outputs[0].shape[1:] == (7,)


def _plain(name: str) -> str:
    """YOLOv11, yolo11, RT-DETR and rtdetr are all in use."""
    return name.lower().replace("-", "").replace("_", "").replace("yolov", "yolo")
