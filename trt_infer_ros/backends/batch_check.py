"""Does a picture get the same result in every place of a batch?

Some exports declare an open batch and fill in only its first places, or mix its pictures. The
other frames would then be published as empty or wrong scenes.
"""

from dataclasses import replace

from trt_infer_ros.backends.runner import Runner
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.models.photos import photo_frames
from trt_infer_ros.models.tasks import Task
from trt_infer_ros.settings import ModelSettings
from trt_infer_ros.text import counted

LOWEST_SCORE = 0.02  # a model that detects other things still has weak boxes to compare


def limit_batch(runner: Runner, wanted: int) -> None:
    """Lowers the runner's `max_batch`, with a warning, to a size at which the model is right."""
    most = runner.model.most_frames
    if most and most < max(wanted, runner.max_batch):
        cause = f"its export answers only {counted(most, 'picture')} of a batch"
        _cap(runner, min(most, runner.max_batch), wanted, cause)
    if runner.max_batch == 1:
        return
    size, cause = _largest_right_batch(runner)
    if size < runner.max_batch:
        _cap(runner, size, runner.max_batch, cause)


def _largest_right_batch(runner: Runner) -> tuple[int, str]:
    """The largest batch that gives the same results as single pictures, and what limits it."""
    selection = replace(runner.model.selection(ModelSettings()), score_threshold=LOWEST_SCORE)
    photos = photo_frames()
    alone = [runner.run([photo], selection).values[0] for photo in photos]
    size = runner.max_batch
    cause = ""
    while size > 1:
        order = [place % len(photos) for place in range(size)]
        try:
            results = runner.run([photos[index] for index in order], selection).values
        except InferenceError as error:
            return 1, f"it fails on a batch of {size} ({str(error).splitlines()[0]})"
        for place, index in enumerate(order):
            if not _agree(runner.model.task, alone[index], results[place]):
                cause = f"a picture gets another result in place {place + 1} of a batch than alone"
                size = max(place, 1)
                break
        else:
            break
    return size, cause


def _cap(runner: Runner, size: int, wanted: int, cause: str) -> None:
    runner.max_batch = size
    runner.warn(
        f"this model runs in batches of {size}, not {wanted}: {cause}.\n"
        f"Export it again for a batch of {wanted}, or set max_batch:={size}."
    )


def _agree(task: Task, alone: object, other: object) -> bool:
    if isinstance(alone, InferenceError) or isinstance(other, InferenceError):
        return type(alone) is type(other)
    return task.is_same(alone, other)
