"""JPEG on the GPU. Without one, the counting kernels run on the CPU and OpenCV plays nvJPEG."""

import ctypes
import shutil
import subprocess
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from support.jpegs import DAMAGED, END, KINDS, PHOTO, PLAIN, WHOLE, packed

from trt_infer_ros.backends.cuda import nvjpeg
from trt_infer_ros.backends.cuda.context import GpuContext
from trt_infer_ros.backends.cuda.jpeg import DeviceFrame
from trt_infer_ros.backends.cuda.jpeg_count import code_table, packed_scan
from trt_infer_ros.backends.cuda.program import KERNELS
from trt_infer_ros.errors import FrameError, MissingDependencyError
from trt_infer_ros.images.compressed import decode_compressed
from trt_infer_ros.images.frame import Frame, Lease
from trt_infer_ros.images.region import Region
from trt_infer_ros.images.thumbnail import Thumbnail
from trt_infer_ros.runtime import picture_decoder
from trt_infer_ros.runtime.picture_decoder import PictureDecoder
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import CompressedFields

BASELINE = [kind for kind in KINDS if kind not in ("progressive", "both")]
SAMPLING = 7  # cv2.IMWRITE_JPEG_SAMPLING_FACTOR, which older versions ignore


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("there is no g++")
    source = Path(__file__).with_name("kernels_on_cpu.cpp")
    library = tmp_path_factory.mktemp("kernels") / "jpeg.so"
    flags = "-O2", "-std=c++17", "-shared", "-fPIC", f"-I{KERNELS}"
    subprocess.run(["g++", *flags, source, "-o", library], check=True)
    units_of = ctypes.CDLL(library).units_of
    units_of.restype = ctypes.c_uint64
    units_of = lru_cache(maxsize=4)(units_of)  # a whole picture is sent between the damaged ones
    copy = SimpleNamespace(cuMemcpyDtoH=lambda *arguments: (0, ctypes.memmove(*arguments)))

    def decode(jpeg, encoding):
        if units_of(packed_scan(jpeg), code_table(jpeg.tables).tobytes()) != jpeg.units:
            return None
        whole = np.frombuffer(jpeg.header + jpeg.data + END, np.uint8)
        pixels = cv2.imdecode(whole, cv2.IMREAD_ANYCOLOR)
        memory = SimpleNamespace(address=pixels.ctypes.data, pixels=pixels)
        size = jpeg.width, jpeg.height
        gpu = SimpleNamespace(current=lambda: nullcontext(copy))
        return DeviceFrame(gpu, memory, Lease(list), size, encoding)

    return decode


class Camera:
    def __init__(self, gpu, **options):
        self.warnings = {}
        self.decoder = PictureDecoder(gpu, self.warnings.setdefault, **options)

    def send(self, data, format="jpeg"):
        return self.decoder(CompressedFields(Header(), format, memoryview(data)))

    def check(self, data, format="jpeg"):
        """Where it was decoded, to within a few levels of the CPU's picture."""
        frame, wanted = self.send(data, format), decode_compressed(data, format)
        assert (frame.encoding, frame.step) == (wanted.encoding, wanted.step)
        assert cv2.absdiff(frame.pixels, wanted.pixels).max() <= 5
        if frame.lease:
            frame.lease.release()
        return self.decoder.runs_on


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def camera(request, monkeypatch):
    if request.param == "emulated":
        decode = request.getfixturevalue("emulated")
        monkeypatch.setattr(picture_decoder, "GpuJpegDecoder", lambda _: decode)
        return Camera(object())
    try:
        nvjpeg._library()
    except MissingDependencyError:
        pytest.skip("nvJPEG is not installed")
    return Camera(GpuContext(0))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["plain", "grey"])
def test_a_thumbnail_of_a_frame_on_the_gpu_is_that_of_its_pixels(kind):
    camera = Camera(GpuContext(0))
    frame = camera.send(PLAIN if kind == "plain" else KINDS[kind])
    if not frame.is_on_device:
        pytest.skip("nvJPEG is not installed")
    for part in ((0, 0, frame.width, frame.height), (13, 21, 100, 77)):
        found = Thumbnail.of_region(Region(frame, *part), 30)
        wanted = Thumbnail.of_region(Region(Frame(frame.pixels, frame.encoding), *part), 30)
        assert found.grey.std() > 5 and np.array_equal(found.grey, wanted.grey)


def test_whole_jpegs_give_the_cpu_s_picture(camera):
    for kind in BASELINE:
        ways = {change: camera.check(WHOLE[change](KINDS[kind])) for change in WHOLE}
        assert {change for change in ways if ways[change] != "gpu"} <= {"bytes before the end"}
    assert camera.check(KINDS["progressive"]) == "cpu"
    assert "baseline JPEG" in camera.warnings["odd JPEG"]


def test_sizes_samplings_even_areas_and_formats(camera):
    large = cv2.resize(PHOTO, (1920, 1080))
    large[:200], large[700:800] = 0, 255
    for picture in (large, large * 0, PHOTO[:211, :333], cv2.resize(PHOTO, (3840, 2160))):
        for sampling in (0x221111, 0x211111, 0x111111):
            assert camera.check(packed(picture, SAMPLING, sampling)) == "gpu"
    assert camera.check(PLAIN, "rgb8; jpeg compressed rgb8") == "gpu"
    assert camera.check(KINDS["grey"], "bayer_rggb8; jpeg compressed bayer_rggb8") == "gpu"
    assert camera.check(cv2.imencode(".png", PHOTO)[1].tobytes(), "png") == "cpu"
    assert not camera.warnings


def test_damage_is_refused_and_costs_the_next_frame_nothing(camera):
    for data in map(KINDS.get, BASELINE):
        for damage in DAMAGED.values():
            for place in (len(data) // 5, len(data) // 2, len(data) * 4 // 5):
                assert camera.check(data) == "gpu"
                with pytest.raises(FrameError, match="not a whole picture"):
                    camera.send(damage(data[:place], data[place:]))


def test_the_gpu_passes_no_loss_that_the_cpu_refuses(camera):
    chance, refused = np.random.default_rng(0), 0
    camera.check(PLAIN)
    for _ in range(200):
        place, lost = chance.integers(700, len(PLAIN) - 400), chance.integers(1, 300)
        data = PLAIN[:place] + PLAIN[place + lost :]
        try:
            decode_compressed(data, "jpeg")
        except FrameError:
            refused += 1
            with pytest.raises(FrameError):
                camera.send(data)
    assert refused > 100


@pytest.mark.parametrize("padding", [b"", bytes(9)], ids=["the same layout", "another"])
def test_restart_markers_out_of_step_are_refused(camera, padding):
    """Such a JPEG can hold the right number of units, each after the damage in a wrong place."""
    data = KINDS["restarts"]
    scan = data.index(b"\xff\xda")
    first, second, third = (data.index(bytes([0xFF, 0xD0 + n]), scan) for n in range(3))
    renumbered = data[:first] + b"\xff\xd2" + data[first + 2 :]
    unmarked = data[:first] + data[first + 2 :]
    swapped = data[:first] + data[second:third] + data[first:second] + data[third:]
    for damaged in (renumbered, unmarked, swapped):
        assert camera.check(data) == "gpu"
        with pytest.raises(FrameError, match="part of the picture is missing"):
            camera.send(damaged + padding)


def test_a_kind_that_the_gpu_gets_wrong_stays_on_the_cpu(emulated, monkeypatch):
    def swapping(jpeg, encoding):
        frame = emulated(jpeg, encoding)
        frame.pixels[:] = frame.pixels[..., ::-1]
        return frame

    monkeypatch.setattr(picture_decoder, "GpuJpegDecoder", lambda _: swapping)
    camera = Camera(object())
    assert [camera.check(PLAIN), camera.check(PLAIN)] == ["cpu", "cpu"] and camera.warnings


def test_without_nvjpeg_the_cpu_decodes_aloud(monkeypatch):
    monkeypatch.setattr(nvjpeg, "_candidates", lambda: ["libnvjpeg.so.0", "libc.so.6"])
    monkeypatch.setattr(picture_decoder, "GpuJpegDecoder", lambda _: nvjpeg._library.__wrapped__())
    camera = Camera(object())
    assert [camera.check(PLAIN), camera.check(PLAIN)] == ["cpu", "cpu"]
    assert (
        list(camera.warnings) == ["no nvJPEG"] and "nvidia-nvjpeg" in camera.warnings["no nvJPEG"]
    )


@pytest.mark.parametrize("camera", [pytest.param("real", marks=pytest.mark.gpu)], indirect=True)
def test_a_gpu_without_a_jpeg_engine(camera, monkeypatch):
    library = nvjpeg._library()
    create = library.nvjpegCreateEx

    def create_without_engine(backend, *others):
        return 7 if backend == nvjpeg._HARDWARE else create(backend, *others)  # ARCH_MISMATCH

    monkeypatch.setattr(library, "nvjpegCreateEx", create_without_engine)
    assert [camera.check(PLAIN) for _ in range(2)] == ["gpu", "gpu"]
    assert not camera.decoder._on_gpu._nvjpeg.has_engine
    with pytest.raises(FrameError):
        camera.send(PLAIN[: len(PLAIN) // 2] + END)
