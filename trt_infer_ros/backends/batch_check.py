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
    if (most := runner.model.most_frames) and most < max(wanted, runner.max_batch):
        cause = f"its export answers only {counted(most, 'picture')} of a batch"
        _cap(runner, min(most, runner.max_batch), wanted, cause)
    asked, size = runner.max_batch, runner.max_batch
    if asked == 1:
        return
    selection = replace(runner.model.selection(ModelSettings()), score_threshold=LOWEST_SCORE)
    photos = photo_frames()
    alone = [runner.run([photo], selection).values[0] for photo in photos]
    while size > 1:
        order = [place % len(photos) for place in range(size)]
        try:
            results = runner.run([photos[n] for n in order], selection).values
        except InferenceError as error:
            size, cause = 1, f"it fails on a batch of {size} ({str(error).splitlines()[0]})"
            break
        wrong = [
            place
            for place, n in enumerate(order)
            if not _agree(runner.model.task, alone[n], results[place])
        ]
        if not wrong:
            break
        cause = f"a picture gets another result in place {wrong[0] + 1} of a batch than alone"
        size = max(wrong[0], 1)
    if size < asked:
        _cap(runner, size, asked, cause)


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
