"""Frames that the GPU reads by their address: shared, allocated, or staged by a camera's thread."""

import gc
import os
from dataclasses import replace

import numpy as np
import pytest
from support import encodings
from support.preprocessor_rig import Rig, noise
from support.shared import send_fields

from trt_infer_ros import FramePublisher
from trt_infer_ros.backends.cuda.context import GpuContext, with_device_address
from trt_infer_ros.backends.cuda.memory import BufferPool, PinnedBuffer
from trt_infer_ros.backends.cuda.stager import Stager
from trt_infer_ros.images.encodings import ENCODINGS
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.models.heads import YoloV8
from trt_infer_ros.transport.messages.image import read_image
from trt_infer_ros.transport.shared.address import socket_path
from trt_infer_ros.transport.shared.reader import RingReader

pytestmark = pytest.mark.gpu

SMALL = replace(YoloV8.preprocessing, size=(128, 128))


def rig_for(device, batch, *, dma, preprocessing=SMALL):
    rig = Rig(device, preprocessing, batch, memory="mapped")
    rig.preprocessor.pinned.dma_from = 1 if dma else None
    return rig


def check_without_the_cpu(rig, frames, like):
    """Twice: a first batch is read in place, while there is no memory to copy it to."""
    for _ in range(2):
        rig.preprocessor.grow()
        rig.check(frames, like=like)
    assert rig.preprocessor.upload(rig.device.stream) == bool(rig.preprocessor.pinned.dma_from)
    rig.device.stream.wait()
    assert not rig.preprocessor.outgrown and not rig.preprocessor._staging.array.any()


@pytest.mark.parametrize("dma", [False, True])
@pytest.mark.parametrize(("size", "padding"), [((384, 288), 3), ((512, 384), 0), ((202, 150), 64)])
def test_every_encoding_is_read_from_a_camera_s_ring(device, dma, size, padding):
    rig, picture = rig_for(device, 1, dma=dma), encodings.noise(*size)
    with FramePublisher(f"/test_{os.getpid()}") as camera:
        ring = RingReader.connect(socket_path(camera.topic), register=GpuContext(0).registered)
        for name in ENCODINGS:
            send_fields(camera, picture, name, padding=padding, big_endian=True)
            shared = ring.receive()
            frame = replace(read_image(shared.image)[1], device_address=shared.device_address)
            check_without_the_cpu(rig, [frame], [encodings.encode(picture, name)])
            shared.lease.release()
        ring.close()


@pytest.mark.parametrize("dma", [False, True])
def test_a_camera_s_thread_stages_only_the_rows_that_are_read(device, dma):
    frames = [noise(1920, 1080, padding=4), noise(2560, 1440, "yuyv"), noise(642, 480, "nv12")]
    frames += [noise(640, 480, "bayer_rggb16", padding=2), noise(64, 48, "nv24"), noise(1, 1)]
    stager, geometry = Stager(GpuContext(0)), YoloV8.preprocessing.geometry
    staged = [stager.rows(each, geometry(each).height).frame for each in frames]
    assert [each.staged.height for each in staged] == [360, 720, 480, 480, 48, 1]
    rig = rig_for(device, len(frames), dma=dma, preprocessing=YoloV8.preprocessing)
    check_without_the_cpu(rig, staged, frames)


@pytest.mark.parametrize("dma", [False, True])
def test_a_pinned_array_and_its_crops_are_read_where_they_lie(device, dma):
    array = PinnedBuffer(GpuContext(0), 480 * 640 * 3).array.reshape(480, 640, 3)
    array[:] = encodings.noise(640, 480)
    views = array, array[96:, 256:], array[1::2, 7:300], array[-1:, -1:]
    frames = [with_device_address(Frame.from_array(view)) for view in views]
    check_without_the_cpu(rig_for(device, len(views), dma=dma), frames, None)
    for other in (array[::-1], array[:, ::-1], array.copy()):
        assert with_device_address(Frame.from_array(other)).device_address is None


def test_registrations_and_pools_give_their_memory_back(device):
    gpu, memory = GpuContext(0), np.zeros(1 << 20, np.uint8)
    for _ in range(2):  # CUDA refuses to register the same pages twice
        with gpu.registered(memory) as address, gpu.registered(memory) as again:
            assert address and again is None
    pool = BufferPool(gpu, PinnedBuffer)
    first, lease = pool.lend(1000)
    assert pool.lend(1000)[0] is not first
    lease.release()
    assert pool.lend(500)[0] is first
    host = first.host
    del first, lease
    gc.collect()
    with gpu.current() as cu:
        assert cu.cuMemHostGetDevicePointer(host, 0)[0] != 0
