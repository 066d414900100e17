import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from support import expected
from support.models import assert_finds, colour_detr, colour_yolo, scene

from trt_infer_ros import Detector
from trt_infer_ros.errors import FrameError, InferenceError, SettingsError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.results.detections import overlap

BOXES = {"red": (30, 81, 210, 189), "blue": (300, 243, 420, 378)}


@pytest.mark.parametrize("make", [colour_yolo, colour_detr])
@pytest.mark.parametrize("size", [(1920, 1080), (641, 479), (427, 640)])
def test_boxes_are_in_source_pixels(tmp_path, make, size):
    with Detector(make(tmp_path / "model.onnx"), device="cpu") as detector:
        assert_finds(detector.detect(scene(*size, **BOXES)), BOXES)


@pytest.mark.parametrize("size", [(1920, 1080), (641, 479)])
def test_a_real_model_s_boxes_follow_the_photo_into_a_larger_frame(samples, size):
    photo = expected.photos(samples)["000000041888.jpg"]
    gain = min(size[0] / 640, size[1] / 480)
    scaled = cv2.resize(photo, None, fx=gain, fy=gain)
    frame = np.full((size[1], size[0], 3), 114, np.uint8)
    left = (size[0] - scaled.shape[1]) // 2
    frame[: len(scaled), left : left + scaled.shape[1]] = scaled
    with Detector(expected.model_setting(samples, "yolo11n"), device="cpu") as detector:
        wanted, found = detector.detect_batch([photo, frame])
    assert len(wanted) == len(found) == 3
    assert all(overlap(box * gain + [left, 0] * 2, found.boxes).max() > 0.9 for box in wanted.boxes)


@pytest.mark.parametrize("batch", ["batch", 1, 4])
def test_any_number_of_images_whatever_the_model_s_batch(tmp_path, batch):
    scenes = [{"green": (n, 0, 30, 30)} for n in range(7)]
    model = colour_yolo(tmp_path / "model.onnx", size=(64, 64), batch=batch)
    with Detector(model, device="cpu", max_batch=3) as detector:
        results = detector.detect_batch(scene(64, 64, **boxes) for boxes in scenes)
        assert detector.detect_batch([]) == []
    for found, boxes in zip(results, scenes, strict=True):
        assert_finds(found, boxes, within=0)


def test_a_failure_raises_and_the_detector_goes_on(tmp_path):
    with Detector(colour_yolo(tmp_path / "model.onnx", poison=True), device="cpu") as detector:
        with pytest.raises(InferenceError, match="not a number"):
            detector.detect(scene(640, 480, **BOXES))
        assert len(detector.detect(scene(640, 480, red=BOXES["red"]))) == 1
    with pytest.raises(SettingsError, match="closed"):
        detector.detect(scene(8, 8))


@pytest.mark.usefixtures("no_gpu")
def test_auto_says_that_it_falls_back_to_the_cpu(colour_model, caplog):
    with Detector(colour_model) as detector:
        assert detector.facts["device"] == "cpu"
    assert "running on the CPU, because" in caplog.text


def test_slips_of_the_hand_are_not_answered_with_wrong_results(colour_model, caplog):
    picture = scene(640, 480, red=BOXES["red"])
    with Detector(colour_model, device="cpu", camera_encodings="rgb8") as detector:
        assert detector.detect(picture)[0].label == "blue"
        with pytest.raises(FrameError, match="given one image"):
            detector.detect_batch(picture)
        with pytest.raises(FrameError, match="imread"):
            detector.detect(None)
        assert len(detector.detect(picture.astype(np.uint16) * 16, "bgr16")) == 1
    with Detector(colour_model, device="cpu", bit_depth=16) as detector:
        assert len(detector.detect(picture.astype(np.uint16) * 16)) == 0


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    model = colour_yolo(tmp_path_factory.mktemp("models") / "small.onnx", size=(64, 64))
    with Detector(model, device="cpu", max_batch=3) as detector:
        yield detector


def run_program(program, *words):
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", program, *words],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr.count("Traceback")) == (0, 0), done.stderr
    return done.stdout.splitlines()


def test_a_forked_child_never_hangs(colour_model):
    program = """
import gc, os, signal, sys, numpy
from trt_infer_ros import Detector
from trt_infer_ros.errors import SettingsError

red = numpy.full((1080, 1920, 3), (0, 0, 255), numpy.uint8)
detector = Detector(sys.argv[1], device="cpu")
detector.detect(red)
for action in (
    "detector.detect(red)",
    "detector.close()",
    "del detector; gc.collect()",
    "pass",
    "print(Detector(sys.argv[1], device='cpu').detect(red)[0].label)",
):
    if not os.fork():
        signal.alarm(20)
        try:
            exec(action)
        except SettingsError as error:
            print("forked" in str(error))
        sys.exit()
    assert os.wait()[1] == 0, action
print(detector.detect(red)[0].label)
"""
    assert run_program(program, colour_model) == ["True", "red", "red"]


def test_use_after_the_main_thread_has_ended_works(colour_model):
    program = """
import sys, threading, numpy
from trt_infer_ros import Detector

def late(detector):
    threading.main_thread().join()
    with detector:
        print(len(detector.detect(numpy.zeros((8, 8), numpy.uint8))))

threading.Thread(target=late, args=[Detector(sys.argv[1], device="cpu")]).start()
"""
    assert run_program(program, colour_model) == ["0"]


@pytest.mark.parametrize("wrap", [lambda buffer: buffer, lambda b: b[:], Frame.from_array])
def test_a_generator_may_reuse_its_buffer(small, wrap):
    scenes, buffer = [{"green": (n, 0, 30, 30)} for n in range(7)], scene(64, 64)

    def camera():
        for boxes in scenes:
            buffer[:] = scene(64, 64, **boxes)
            yield wrap(buffer)

    for found, boxes in zip(small.detect_batch(camera()), scenes, strict=True):
        assert_finds(found, boxes, within=0)


def test_a_reused_buffer_s_colour_plane_is_kept_too(small):
    buffer = np.empty((96, 64), np.uint8)

    def camera():
        for luma, chroma in ((81, (90, 240)), (41, (240, 110))):
            buffer[:64], buffer[64:] = luma, chroma * 32
            yield buffer

    assert [found[0].label for found in small.detect_batch(camera(), "nv12")] == ["red", "blue"]


def test_a_generator_may_use_the_detector_itself(small):
    pictures = [scene(64, 64), scene(64, 64, red=(0, 0, 30, 30))]
    assert len(small.detect_batch(each for each in pictures if len(small.detect(each)))) == 1


@pytest.mark.parametrize(("kind", "most_frames"), [(list, 1), (iter, 10)])
def test_a_list_is_not_copied_and_a_generator_not_held_whole(small, kind, most_frames):
    picture = scene(1920, 1080, red=BOXES["red"])
    tracemalloc.start()
    found = small.detect_batch(kind([picture] * 40))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == 40 and peak < most_frames * picture.nbytes


def test_closing_in_the_middle_of_a_call_refuses_the_rest(small):
    detector = Detector(settings=small.settings)

    def camera():
        yield scene(64, 64)
        detector.close()

    with pytest.raises(SettingsError, match="closed"):
        detector.detect_batch(camera())


def test_threads_may_close_while_others_detect(small):
    detector, started = Detector(settings=small.settings), threading.Semaphore(0)

    def detect():
        with pytest.raises(SettingsError, match="is closed"):
            while True:
                started.release()
                assert len(detector.detect(scene(64, 64, red=(0, 0, 30, 30)))) == 1

    with ThreadPoolExecutor(6) as threads:
        calls = [threads.submit(detect) for _ in range(4)]
        for _ in range(20):
            started.acquire(timeout=5)
        calls += [threads.submit(detector.close) for _ in range(2)]
    assert [call.result() for call in calls] == [None] * 6


@pytest.mark.parametrize(
    ("encoding", "shape", "dtype"),
    [("bgr8", (48, 64, 3), "u1"), ("mono16", (48, 64), "u2"), ("nv12", (72, 64), "u1")],
)
def test_allocate_gives_an_array_that_detect_reads(colour_model, encoding, shape, dtype):
    with Detector(colour_model, device="cpu") as detector:
        array = detector.allocate(64, 48, encoding)
        assert (array.shape, array.dtype, array.any()) == (shape, dtype, False)
        assert detector.frame(array, encoding).height == 48
        with pytest.raises(FrameError, match="0x48"):
            detector.allocate(0, 48, encoding)


@pytest.mark.timeout(120)
def test_ctrl_c_at_any_call_ends_the_batch_and_leaves_the_detector_working(tmp_path):
    boxes, calls, interrupted = {"red": (8, 8, 40, 40)}, 0, 0

    def interrupt(frame, event, _):
        """Python notices a signal as a function starts, among other places."""
        nonlocal calls
        if event == "call" and frame.f_code.co_filename.endswith(("batcher.py", "threading.py")):
            calls += 1
            if calls > interrupted:
                raise KeyboardInterrupt

    model = colour_yolo(tmp_path / "model.onnx", size=(64, 64))
    with Detector(model, device="cpu", max_batch=2) as detector:
        for interrupted in range(24):  # noqa: B007 - `interrupt` reads it
            calls = 0
            with pytest.raises(KeyboardInterrupt):
                sys.setprofile(interrupt)
                detector.detect_batch([scene(64, 64)] * 40)
            assert_finds(detector.detect(scene(64, 64, **boxes)), boxes)
