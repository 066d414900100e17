"""The copies that cameras' threads make of their frames."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support.preprocessor_rig import Rig, noise

from trt_infer_ros.backends.cuda.context import GpuContext
from trt_infer_ros.backends.cuda.stager import Stager
from trt_infer_ros.models.heads import YoloV8


def stretching_to(height):
    return replace(YoloV8.preprocessing, size=(32, height), resize="stretch")


def blanked(frame):
    """Only its copy has the picture."""
    return replace(frame, pixels=np.zeros_like(frame.pixels))


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize(("encoding", "rows"), [("bgr8", 36), ("nv12", 108), ("bayer_rggb16", 108)])
def test_any_thread_stages_the_rows_or_the_whole_frame(kernels, split, encoding, rows):
    frame = noise(96, 108, encoding, padding=4)
    stager = Stager(GpuContext(0), split=split)
    with ThreadPoolExecutor(1) as thread:
        some = thread.submit(stager.rows, frame, 36).result()
        whole = thread.submit(stager.whole, frame).result()
    assert bool(some.copy) == split and whole.copy is None
    if split:
        some.copy.finish()
    assert some.frame.pixels is frame.pixels and some.frame.staged.height == rows
    assert whole.frame.pixels is frame.pixels and whole.frame.staged.is_on_device
    rig = Rig(kernels, stretching_to(36), 2)
    rig.check([blanked(some.frame), blanked(whole.frame)], like=[frame, frame])
    some.lease.release()
    assert stager.rows(frame, 36).frame.staged.device_address == some.frame.staged.device_address


@pytest.mark.parametrize("height", [18, 27, 54])  # 18 reads as many rows as 36, but other ones
def test_rows_that_were_staged_for_another_model_are_ignored(kernels, height):
    frame = noise(96, 108)
    staged = Stager(GpuContext(0)).rows(frame, 36)
    Rig(kernels, stretching_to(height), 1).check([staged.frame], like=[frame])


def test_a_lack_of_memory_is_logged_once_for_each_kind(kernels_on_cpu, caplog):
    def out_of_memory(*_):
        return (kernels_on_cpu.CUresult.CUDA_ERROR_OUT_OF_MEMORY,)

    kernels_on_cpu.cuMemAlloc = kernels_on_cpu.cuMemHostAlloc = out_of_memory
    stager, frame = Stager(GpuContext(0)), noise(8, 8)
    for _ in range(2):
        assert stager.rows(frame, 8) is None and stager.whole(frame) is None
    assert caplog.text.count("OUT_OF_MEMORY") == 2


def test_closing_frees_each_copy_once_its_frame_has_gone(kernels_on_cpu):
    stager, frame = Stager(GpuContext(0)), noise(8, 8)
    stager.whole(frame).lease.release()
    held = stager.rows(frame, 8)
    stager.close()
    assert len(kernels_on_cpu.buffers) == 1
    held.lease.release()
    del held, stager
    assert not kernels_on_cpu.buffers and not kernels_on_cpu.retained
