"""The kinds of result that a model can give. Only tasks and heads ask which task it is."""

from trt_infer_ros.errors import ModelError
from trt_infer_ros.models.tasks.base import Matches, ResultTopic, Task
from trt_infer_ros.models.tasks.boxes import Boxes
from trt_infer_ros.models.tasks.classes import Classes
from trt_infer_ros.models.tasks.depth import Depth, RelativeDepth
from trt_infer_ros.models.tasks.labels import Labels
from trt_infer_ros.models.tasks.masks import Masks
from trt_infer_ros.models.tasks.oriented import OrientedBoxes
from trt_infer_ros.models.tasks.pose import Pose
from trt_infer_ros.models.tasks.tensors import RawTensors

__all__ = ["Matches", "ResultTopic", "Task", "register_task"]

_TASKS: dict[str, Task] = {}


def register_task(task: Task) -> None:
    """Lets a head name this task. Call it in the module that defines the head."""
    _TASKS[task.name] = task


def task_named(name: str) -> Task:
    """The registered task of that name. Raises ModelError if there is none."""
    if name not in _TASKS:
        raise ModelError(
            f"there is no task '{name}'.\nGive the head one of {', '.join(_TASKS)}, or register it."
        )
    return _TASKS[name]


register_task(Boxes())
register_task(OrientedBoxes())
register_task(Masks())
register_task(Pose())
register_task(Classes())
register_task(Labels())
register_task(Depth())
register_task(RelativeDepth())
register_task(RawTensors())
