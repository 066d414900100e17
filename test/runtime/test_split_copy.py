"""A lone camera's frame, which its own thread and the device's copy side by side."""

import threading
from contextlib import closing

import numpy as np
import pytest
from support.encodings import encode
from support.models import assert_finds, scene

from trt_infer_ros.backends.cuda.split_copy import SplitCopy
from trt_infer_ros.images.frame import Lease
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.settings import Settings
from trt_infer_ros.transport.messages.cdr import Header


@pytest.mark.parametrize("shape", [(360, 1, 8, 3), (1, 481, 8, 3), (1, 1, 1, 1), (2, 2, 3, 2)])
@pytest.mark.parametrize("calls", [("begin", "finish"), ("finish",), ("finish", "begin")])
def test_the_frame_is_whole_whichever_thread_comes_first(shape, calls):
    source, returned = np.random.default_rng(0).integers(1, 256, shape, np.uint8), []
    target, lease = np.zeros_like(source), Lease(lambda: returned.append(True))
    copy = SplitCopy([(target, source)], lease)
    for name in calls:
        getattr(copy, name)()
    assert (target == source).all() and not returned
    lease.release()
    assert returned == [True]


def test_the_memory_is_kept_and_the_device_waits_while_the_camera_s_thread_copies():
    copying, go_on, returned = threading.Event(), threading.Event(), []

    class Slow(np.ndarray):
        def __setitem__(self, part, values):
            if part.start == 0:
                copying.set()
                go_on.wait(60)
            super().__setitem__(part, values)

    target, lease = np.zeros((10, 1, 1, 1)).view(Slow), Lease(lambda: returned.append(True))
    copy = SplitCopy([(target, np.ones(target.shape))], lease)
    camera, device = threading.Thread(target=copy.begin), threading.Thread(target=copy.finish)
    camera.start()
    assert copying.wait(60)
    lease.release()  # as when the frame is dropped
    device.start()
    device.join(0.1)
    assert device.is_alive() and not returned
    go_on.set()
    camera.join(), device.join()
    assert target.all() and returned == [True]


class Camera(list):
    lossless = False


@pytest.mark.parametrize(
    "machine", ["emulated", pytest.param("real", marks=[pytest.mark.gpu, pytest.mark.tensorrt])]
)
def test_each_frame_gets_its_own_boxes(request, machine, colour_model, tmp_path):
    if machine == "emulated":
        request.getfixturevalue("jetson")(kernels=request.getfixturevalue("cpu_kernels"))
    options = {"device": "gpu", "optimization_level": 0, "cache_dir": tmp_path, "max_batch": 1}
    options |= {"model": colour_model, "precision": "fp32"}
    frames = [
        ((1920, 1080), "bgr8", {"red": (192, 96, 960, 960)}),
        ((1920, 1080), "bgr8", {"green": (960, 240, 1728, 1008)}),
        ((640, 480), "nv12", {"red": (32, 64, 208, 448)}),
    ]
    for memory in ("pinned", "mapped", "auto"):
        settings = Settings.parse(options | {"memory": memory})
        with closing(Pipeline(settings)) as pipeline:
            pipeline.start()
            for size, encoding, boxes in frames * 2:
                job = Job(0, Header(), encode(scene(*size, **boxes), encoding))
                pipeline.consume(Camera([job]))
                assert job.split_copy
                assert_finds(job.result, boxes)
            uses_dma = memory == "pinned"
            if memory == "auto":  # a lone frame goes the way that the trial has found faster
                uses_dma = pipeline.lanes[0].workers[0].runner.facts["shared_frames"] == "dma"
            assert (job.stage_ms["upload"] > 0) == uses_dma
