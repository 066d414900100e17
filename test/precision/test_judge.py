import numpy as np
import pytest
from support.models import colour_yolo, scene

from trt_infer_ros import Detector
from trt_infer_ros.building.precision.judge import Judge, Tally
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.models.tasks import task_named
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.settings import ModelSettings

FRAMES = [Frame.from_array(scene(64, 64, red=(20, 20, 30 + n, 40))) for n in range(6)]
EMPTY = Frame.from_array(scene(64, 64))


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    path = colour_yolo(tmp_path_factory.mktemp("judged") / "model.onnx", size=(64, 64))
    with Detector(path, device="cpu") as detector:
        yield detector


def scored(detector, score):
    def run(frame):
        found = detector.detect(frame)
        found.scores[:] = score
        return found

    return run


def test_a_model_agrees_with_itself_in_every_view(detector):
    judge = Judge(detector.model, detector.detect, [*FRAMES, EMPTY])
    assert judge.tally(detector.detect) == Tally(frames=7, views=49, results=48, kept=48)
    assert judge.in_whole_frames == 6 and judge.approves(detector.detect, 0.95)


def test_only_confident_results_must_be_kept_and_at_any_score(detector):
    assert Judge(detector.model, scored(detector, 0.39), FRAMES).tally(detector.detect).results == 0
    assert Judge(detector.model, detector.detect, FRAMES).tally(scored(detector, 0.26)).share == 1


@pytest.mark.parametrize("fails", [False, True], ids=["finds nothing", "is not a number"])
def test_a_hopeless_run_is_given_up_early(detector, fails):
    seen = []

    def blind(frame):
        seen.append(frame)
        return InferenceError("NaN") if fails else detector.detect(EMPTY)

    judge = Judge(detector.model, detector.detect, FRAMES)
    assert judge.approves(blind, 0.95) is None and len(seen) < 4
    assert judge.tally(blind).kept == 0


def test_keeping_everything_does_not_excuse_inventing(detector):
    def with_green(frame):
        pixels = frame.rgb()[..., ::-1].copy()
        pixels[:6, :6] = np.array([0, 255, 0])
        return detector.detect(pixels)

    tally = Judge(detector.model, detector.detect, FRAMES).tally(with_green)
    assert (tally.share, tally.invented, tally.holds(0.95)) == (1, 48, False)


def test_a_higher_floor_needs_more_results_and_views_alone_are_not_enough(detector):
    judge = Judge(detector.model, detector.detect, FRAMES)
    assert judge.can_judge(0.95) and not judge.can_judge(0.99)
    few = Judge(detector.model, detector.detect, FRAMES[:4])
    assert not few.can_judge(0.9) and few.can_judge(0)


@pytest.mark.parametrize(("results", "is_safe"), [(100, False), (10_000, True)])
def test_a_narrow_pass_is_safe_only_on_many_results(results, is_safe):
    tally = Tally(frames=1, views=1, results=results, kept=results * 96 // 100)
    assert tally.holds(0.95) and tally.holds(0.95, standard_errors=1.5) == is_safe


@pytest.mark.parametrize(
    ("scores", "wanted"), [([0.5, 0.1], 1), ([0.5, 0.4], 0), ([0.3], 0), ([], 0)]
)
def test_a_class_is_confident_only_well_ahead_of_the_next(detector, scores, wanted):
    count = len(scores)
    result = Detections(np.zeros((count, 4)), np.array(scores), np.arange(count), ("a", "b"))
    selection = detector.model.selection(ModelSettings())
    assert len(task_named("classify").confident(result, selection)) == wanted


def test_results_that_are_invented_in_empty_frames_count(detector):
    def with_ghosts(frame):
        return detector.detect(frame if frame.pixels.any() else FRAMES[0])

    judge = Judge(detector.model, detector.detect, [*FRAMES, *[EMPTY] * 10])
    assert judge.tally(with_ghosts).invented == 10 and not judge.approves(with_ghosts, 0.95)
