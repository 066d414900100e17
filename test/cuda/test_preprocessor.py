"""The preprocessing kernel against its NumPy reference."""

from dataclasses import replace

import numpy as np
import pytest
from support import encodings
from support.encodings import encode
from support.layouts import pack, unpack
from support.preprocessor_rig import Rig, noise

from trt_infer_ros.backends.cuda.bindings import CudaError
from trt_infer_ros.backends.cuda.context import GpuContext
from trt_infer_ros.backends.cuda.stager import Stager
from trt_infer_ros.images.coding import Yuv
from trt_infer_ros.images.encodings import ENCODINGS
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.heads import Detr, YoloV8

SIZES = [(1920, 1080), (641, 479), (1280, 720), (2560, 1440), (640, 640), (37, 300), (1, 1)]


@pytest.mark.parametrize("head", [YoloV8, Detr])
@pytest.mark.parametrize("memory", ["mapped", "pinned", "pageable"])
def test_one_batch_of_every_size(kernels, head, memory):
    names = ["rgb8", "bgr8", "rgba8", "bgra8", "mono8", "rgb16", "mono16"]
    frames = [noise(*size, names[n], padding=n) for n, size in enumerate(SIZES)]
    rig = Rig(kernels, head.preprocessing, len(frames), memory=memory)
    rig.check(frames)
    rig.preprocessor.grow()
    rig.check(frames[::-1])


@pytest.mark.parametrize("order", ["rgb", "bgr"])
@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((128, 96), {}),
        ((202, 150), {"padding": 3, "big_endian": True}),
        ((384, 288), {"padding": 2, "bit_depth": 12}),
        ((4, 4), {}),
    ],
)
def test_every_encoding_in_one_batch_is_within_two_levels_of_opencv(kernels, order, size, options):
    preprocessing = replace(YoloV8.preprocessing, size=(128, 128), channel_order=order)
    picture, depth = encodings.noise(*size), options.get("bit_depth", 16)
    wanted = [encodings.opencv_rgb(picture, name, bit_depth=depth) for name in ENCODINGS]
    rig = Rig(kernels, preprocessing, len(ENCODINGS), memory="mapped")
    frames = [encode(picture, name, **options) for name in ENCODINGS]
    rig.check(frames)
    rig.check(frames, like=[Frame.from_array(rgb, "rgb8") for rgb in wanted], tolerance=1 / 255)


@pytest.mark.parametrize("encoding", encodings.YUV_ENCODINGS)
def test_each_frame_of_a_batch_has_its_own_yuv_matrix_and_range(kernels, encoding):
    picture = encodings.patches(128, 96)
    kinds = [Yuv(matrix, full) for matrix in encodings.STANDARDS for full in (False, True)]
    frames = [encode(picture, encoding, yuv=yuv) for yuv in kinds]
    rig = Rig(kernels, replace(YoloV8.preprocessing, size=(128, 128)), len(frames))
    rig.check(frames)
    rig.check(frames, like=[Frame.from_array(picture)] * len(frames), tolerance=1 / 255)


@pytest.mark.parametrize("encoding", ["nv24", "bayer_rggb16", "yuyv"])
def test_a_frame_too_large_for_staging_is_right_before_and_after_it_grows(kernels, encoding):
    rig, frame = Rig(kernels, YoloV8.preprocessing, 1), noise(2048, 1536, encoding)
    rig.check([frame])
    assert rig.preprocessor.outgrown
    rig.preprocessor.grow()
    rig.check([frame])


@pytest.mark.parametrize("kernel", [True, False])
@pytest.mark.parametrize(
    ("layout", "dtype"),
    [
        ("LINEAR", np.float16),
        *((each, t) for each in ("DLA_HWC4", "DLA_LINEAR") for t in (np.float16, np.int8)),
    ],
)
def test_it_writes_the_dla_s_layouts_and_leaves_their_padding_zero(kernels, layout, dtype, kernel):
    scale = 2.7 / 127 if dtype == np.int8 else 1.0
    preprocessing = replace(Detr.preprocessing, size=(100, 36))  # rows of no multiple of 64 bytes
    rig = Rig(kernels, preprocessing, 2, layout=layout, dtype=dtype, scale=scale, kernel=kernel)
    rounding = scale / 2 if dtype == np.int8 else 2e-3
    memory = rig.check([noise(320, 240), noise(99, 77)], tolerance=rounding)
    assert pack(unpack(memory, *rig.format), layout).tobytes() == memory.tobytes()


def test_one_graph_serves_every_size_and_survives_growth(kernels):
    rig = Rig(kernels, YoloV8.preprocessing, 1, memory="mapped")
    replay = kernels.stream.capture(rig.enqueue)
    rig.check([noise(640, 480)], replay)
    assert not rig.preprocessor.outgrown
    large = noise(2048, 1536, "rgba8")
    rig.check([large], replay)
    assert rig.preprocessor.outgrown
    rig.preprocessor.grow()
    rig.check([large], replay)
    assert not rig.preprocessor.outgrown


def test_it_goes_on_where_staging_cannot_grow(kernels, monkeypatch, caplog):
    def out_of_memory(*_):
        raise CudaError("CUDA_ERROR_OUT_OF_MEMORY")

    rig, frames = Rig(kernels, YoloV8.preprocessing, 2), [noise(2048, 1536), noise(1600, 1200)]
    monkeypatch.setattr("trt_infer_ros.backends.cuda.staging.DeviceBuffer", out_of_memory)
    rig.check(frames)
    rig.preprocessor.grow()
    rig.check(frames[::-1])
    assert not rig.preprocessor.outgrown and "shrunk on the CPU" in caplog.text


@pytest.mark.parametrize("order", ["rgb", "grey"])
def test_a_crop_and_a_grey_plane(kernels, order):
    frames = [noise(*size) for size in SIZES]
    wanted = replace(YoloV8.preprocessing, size=(224, 224), resize="crop", channel_order=order)
    rig = Rig(kernels, wanted, len(frames))
    rig.preprocessor.stage(frames)
    rig.preprocessor.grow()
    rig.check(frames)


@pytest.mark.parametrize("kernel", [True, False])
def test_uint8_levels(kernels, kernel):
    levels = replace(YoloV8.preprocessing, std=(1 / 255,) * 3)
    Rig(kernels, levels, 1, dtype=np.uint8, kernel=kernel).check([noise(641, 479)])


def test_a_frame_in_device_memory_is_read_in_place(kernels):
    frame, other = noise(641, 479), noise(640, 480, "rgb8")
    blank = replace(frame, pixels=np.zeros_like(frame.pixels, order="C"))
    on_device = replace(blank, device_address=kernels.put(np.ascontiguousarray(frame.pixels)))
    Rig(kernels, YoloV8.preprocessing, 2).check([on_device, other], like=[frame, other])


@pytest.mark.parametrize("turn", [0, 90, 180, 270])
def test_regions_of_every_encoding_are_cut_from_one_upload(kernels, turn):
    preprocessing = replace(YoloV8.preprocessing, size=(96, 64))
    rig, stager = Rig(kernels, preprocessing, 3), Stager(GpuContext(0))
    for name in ENCODINGS:
        frame = noise(202, 150, name, padding=2)
        blank = replace(frame, pixels=frame.pixels * 0, staged=stager.whole(frame).frame.staged)
        places = (0, 0, 201, 150), (33, 17, 41, 120), (199, 149, 3, 1)
        like = [Region(frame, *place, turn).picture() for place in places]
        rig.check([Region(blank, *place, turn) for place in places], like=like)
        rig.check([Region(frame, *place, turn) for place in places], like=like)  # cut on the CPU
