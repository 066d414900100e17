"""What a reader refuses, from a camera that these tests play by hand."""

import gc
import shutil
import socket
import subprocess
import time
from contextlib import closing, contextmanager, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.checkout import ROOT
from support.shared import Pins, frame_at, held_by, new_topic, send_ring

from trt_infer_ros import FramePublisher
from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.coding import Coding, Yuv
from trt_infer_ros.images.encodings import ENCODINGS
from trt_infer_ros.transport.messages.image import read_image
from trt_infer_ros.transport.shared.address import socket_path
from trt_infer_ros.transport.shared.protocol import Descriptor, Release, Ring, parse
from trt_infer_ros.transport.shared.reader import RingReader


@contextmanager
def connected():
    """The camera's end and the reader. Afterwards no registration may be left."""
    camera, other = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with camera, closing(RingReader(other, pins := Pins())) as reader:
        yield camera, reader
    assert pins.live == 0


def refusal_by(reader):
    with pytest.raises(FrameError) as error:
        reader.receive(wait=False)
    assert len(str(error.value).splitlines()) == 2
    return f"{error.value.reason}: {error.value}"


@pytest.mark.parametrize(
    "wrong",
    [{"offset": 4096 - 47}, {"size": 4097}, {"offset": 2**64 - 1}, {"stamp_ns": -1}],
    ids=str,
)
def test_a_frame_outside_the_ring_is_refused_and_released_and_the_next_is_read(wrong):
    with connected() as (camera, reader):
        send_ring(camera)
        camera.send(frame_at(**wrong))
        camera.send(frame_at(4096 - 48, sequence=2))
        assert refusal_by(reader).startswith("bad_descriptor")
        assert parse(camera.recv(100)) == Release(1)
        frame = reader.receive()
        assert frame.device_address == Pins.ADDRESS + 4096 - 48 and frame.image.data.readonly
        frame.lease.release()


@pytest.mark.parametrize(
    ("offer", "cause"),
    [
        (lambda camera: send_ring(camera, sealed=False), "not sealed"),
        (lambda camera: send_ring(camera, claimed=4097), "claims 4097 bytes"),
        (lambda camera: send_ring(camera, claimed=0), "claims 0 bytes"),
        (lambda camera: send_ring(camera, 1 << 35), "claims"),
        (lambda camera: send_ring(camera, files=5), "sending its memory"),
        (lambda camera: camera.send(Ring(4096).pack()), "sending its memory"),
        (lambda camera: camera.send(frame_at()), "sending its memory"),
        (lambda camera: camera.send(b"TRTF\2" + frame_at()[5:]), "version 2"),
        (lambda camera: camera.send(frame_at() + bytes(256)), "kind 2"),
        (lambda camera: camera.send(b"hello, node"), "not a message"),
    ],
)
def test_a_bad_offer_is_refused_and_leaves_no_file_open(offer, cause):
    gc.collect()
    before = held_by()
    with connected() as (camera, reader):
        offer(camera)
        refusal = refusal_by(reader)
    assert refusal.startswith("bad_offer") and cause in refusal and held_by() == before


def test_a_link_to_another_topics_camera_is_not_followed(topic):
    with FramePublisher(other := new_topic()):
        socket_path(topic).symlink_to(socket_path(other))
        assert RingReader.connect(socket_path(topic)) is None


def test_the_bytes_are_those_of_the_manual():
    frame = Descriptor(1, 2, 3, 4, 5, 6, 7, 8, True, "rgb8", b"cam").pack()
    wide = b"".join(n.to_bytes(8, "little") for n in (1, 2, 3, 4, 5))
    narrow = b"".join(n.to_bytes(4, "little") for n in (6, 7, 8, 1))
    assert frame == b"TRTF\1\0\2\0" + wide + narrow + b"rgb8" + bytes(28) + b"cam"
    coded = parse(frame)._replace(coding=Coding(12, Yuv("bt2020", True)))
    assert coded.pack() == frame[:60] + bytes([3, 12, 2, 0]) + frame[64:]
    assert Ring(9).pack() == b"TRTF\1\0\1\0\x09" + bytes(7)
    assert Release(9).pack() == b"TRTF\1\0\3\0\x09" + bytes(7)


def numbers(bits, likely):
    return st.integers(0, likely) | st.integers(0, 2**bits - 1)


@st.composite
def descriptors(draw):
    """Most fields agree with each other, so that the checks behind the first are reached."""
    encoding = draw(st.sampled_from(list(ENCODINGS.values())))
    width, height = 2 * draw(st.integers(0, 8)), 2 * draw(st.integers(0, 8))
    step = width * encoding.pixel_bytes + draw(st.integers(0, 3))
    place = draw(numbers(64, 9)), draw(st.integers(0, 5000)), step * encoding.rows(height)
    picture = width, height, step, draw(st.booleans()), encoding.name, draw(st.binary(max_size=255))
    wrong = {name: numbers(64, 5000) for name in ("offset", "size")}
    wrong |= {name: numbers(32, 99) for name in ("width", "height", "step")}
    wrong |= {name: st.integers(-(2**63), 2**63 - 1) for name in ("stamp_ns", "sent_ns")}
    names = draw(st.lists(st.sampled_from(sorted(wrong)), max_size=2))
    return Descriptor(*place, 1, 1, *picture)._replace(**{n: draw(wrong[n]) for n in names})


messages = descriptors() | st.builds(Ring, numbers(64, 5000)) | st.builds(Release, numbers(64, 9))


@st.composite
def damaged(draw):
    message, at = draw(messages).pack(), draw(st.integers(0, 100))
    return message[:at] + draw(st.binary(max_size=4)) + message[at + draw(st.integers(0, 4)) :]


@given(messages)
def test_a_message_is_parsed_as_it_was_packed(message):
    parsed = parse(message.pack())
    assert parsed == message and type(parsed) is type(message)


@settings(max_examples=300)
@given(damaged() | st.binary(max_size=400))
def test_any_bytes_are_one_whole_message_or_are_refused(message):
    try:
        parsed = parse(message)
    except FrameError as error:
        assert error.reason == "bad_offer"
    else:
        head = 60 if isinstance(parsed, Descriptor) else None  # then come flags and padded text
        assert parsed.pack()[:head] == message[:head]


@settings(max_examples=150)
@given(st.lists(descriptors().map(Descriptor.pack) | damaged() | st.booleans(), max_size=8))
def test_no_conversation_makes_the_reader_leave_the_ring_or_leak(conversation):
    """True and False stand for a new ring that is sealed or not."""
    before = held_by()
    with connected() as (camera, reader):
        for message in [True, *conversation]:
            if isinstance(message, bool):
                send_ring(camera, sealed=message)
            else:
                camera.send(message)
            with suppress(FrameError):
                check_next_frame(reader)
    assert all(now <= then for now, then in zip(held_by(), before, strict=True))


def check_next_frame(reader):
    if frame := reader.receive(wait=False):
        try:
            size = len(frame.image.data)
            assert 0 <= frame.device_address - Pins.ADDRESS <= 4096 - size
            picture = read_image(frame.image)[1]
            assert picture.step * picture.encoding.rows(picture.height) <= size
            assert picture.rgb().shape == (frame.image.height, frame.image.width, 3)
        finally:
            frame.lease.release()


def test_a_camera_built_with_the_header_of_release_0_1_is_read(topic, tmp_path):
    name = "trt_infer_ros/frame_publisher.hpp"
    old = subprocess.run(["git", "show", f"6d35cc2:include/{name}"], cwd=ROOT, capture_output=True)
    if old.returncode or not shutil.which("g++"):
        pytest.skip("this needs the repository's history, and g++")
    (tmp_path / name).parent.mkdir()
    (tmp_path / name).write_bytes(old.stdout)
    build = "g++", "-std=c++17", "-pthread", "-I.", ROOT / "examples/camera.cpp", "-o", "camera"
    subprocess.run(build, cwd=tmp_path, check=True)
    with subprocess.Popen([tmp_path / "camera", topic]) as camera:
        while not (reader := RingReader.connect(socket_path(topic))):
            time.sleep(0.01)
        frame = reader.receive()
        camera.terminate()
    reader.close()
    assert frame.image.coding == Coding()
    assert read_image(frame.image)[1].rgb().sum(axis=(0, 1)).tolist() == [255 * 120 * 120, 0, 0]
