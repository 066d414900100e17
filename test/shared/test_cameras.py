"""What a camera guarantees, in Python and in C++ alike."""

import gc
import mmap
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from support.encodings import fields_of, noise
from support.shared import Pins, held_by, is_intact

from trt_infer_ros.images.encodings import ENCODINGS
from trt_infer_ros.transport.messages.image import read_image
from trt_infer_ros.transport.shared.address import socket_path
from trt_infer_ros.transport.shared.protocol import MAX_HELD, MAX_READERS, Release
from trt_infer_ros.transport.shared.reader import RingReader


def waiting(reader):
    return list(iter(partial(reader.receive, wait=False), None))


def passes(camera, reader, stamp_ns, *size):
    """Sends one frame, which the reader must get whole, and releases it."""
    camera.send(stamp_ns, *size)
    (frame,) = waiting(reader)
    assert is_intact(frame) and frame.image.header.stamp_ns == stamp_ns
    frame.lease.release()
    return frame.missed


def test_every_encoding_arrives_with_its_padding_at_the_start_of_a_page(camera, language, connect):
    reader = connect(register=Pins())
    ways = [("loan", 0), ("loan", 6)] + [("copy", 6)] * (language == "c++")
    for stamp, encoding in enumerate(ENCODINGS):
        for way, padding in ways:
            fields = fields_of(noise(10, 6), encoding, padding=padding)
            camera(way, 10, 6, encoding, fields["step"] if padding else 0, stamp, "cam")
            (frame,) = waiting(reader)
            header, picture = read_image(frame.image)
            assert header == (0, stamp, b"cam") and is_intact(frame)
            assert (picture.width, picture.height, picture.step) == (10, 6, fields["step"])
            assert (picture.encoding.name, len(frame.image.data)) == (encoding, len(fields["data"]))
            assert (frame.device_address - Pins.ADDRESS) % mmap.PAGESIZE == 0
            frame.lease.release()


def test_a_frame_carries_its_bit_depth_and_its_yuv(camera, connect):
    reader = connect()
    camera.send(1)
    camera("coded", 12, 1, 1)
    plain, coded = (frame.image for frame in waiting(reader))
    assert (plain.coding, coded.coding) == ((None, ("bt601", False)), (12, ("bt709", True)))
    assert read_image(coded)[1].encoding.yuv == ("bt709", True)
    assert "8 to 16" in camera.ask("coded", 17, 0, 0)


def test_a_socket_file_that_is_removed_comes_back(camera, connect, topic):
    old = connect()
    passes(camera, old, 1)
    socket_path(topic).unlink()
    while not socket_path(topic).exists():
        passes(camera, old, 2)
        time.sleep(0.05)
    passes(camera, connect(), 3)
    assert camera.ask("readers") == "2"
    camera("close")
    assert not socket_path(topic).exists()


def test_jpegs_of_changing_size_share_one_ring(camera, connect):
    reader = connect(register=(pins := Pins()))
    for size in (10_000, 3_000, 19_000):
        camera("jpeg", size, 5)
        (frame,) = waiting(reader)
        assert (frame.image.encoding, len(frame.image.data)) == ("jpeg", size) and is_intact(frame)
        frame.lease.release()
    assert pins.made == 1


def test_a_held_slot_is_not_rewritten_and_slow_readers_starve_nobody(camera, connect):
    quick, slow, held = connect(), [], []
    for stamp in range(100):
        if stamp in (0, 20, 40):  # each holds other slots, which is more than the first ring has
            slow.append(connect())
        assert passes(camera, quick, stamp) == 0
        held += [frame for reader in slow for frame in waiting(reader)]
    assert len(held) == 3 * MAX_HELD and all(map(is_intact, held))
    assert camera.ask("readers") == "4"
    held[0].lease.release()
    assert passes(camera, slow[0], 100) == 100 - MAX_HELD
    for frame in held[1:]:
        frame.lease.release()


def test_a_closed_readers_frames_stay_whole_until_they_are_released(camera, connect):
    leaving, staying = connect(), connect()
    passes(camera, staying, 1)
    (frame,) = waiting(leaving)
    leaving.close()
    leaving.close()
    for stamp in range(2, 30):
        passes(camera, staying, stamp)
    assert is_intact(frame) and camera.ask("readers") == "2"
    frame.lease.release()
    assert camera.ask("readers") == "1"


def test_a_frozen_or_killed_reader_blocks_nobody_and_leaks_nothing(camera, start, connect, topic):
    reader, other = connect(), start()
    passes(camera, reader, 0)
    before = held_by(camera.process.pid)
    other("connect", topic)
    other.freeze()
    for stamp in range(1, 1000):  # more than its socket could hold
        passes(camera, reader, stamp)
    other.process.send_signal(signal.SIGCONT)
    assert other.ask("take") == str(list(range(1, MAX_HELD + 1)))
    other.kill()
    assert passes(camera, reader, 1000) == 0 and camera.ask("readers") == "1"
    assert held_by(camera.process.pid) == before


def test_readers_that_come_and_go_and_unsent_loans_use_up_no_slots(camera, connect, topic):
    reader = connect(register=(pins := Pins()))
    for stamp in range(50):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as brief:
            brief.connect(str(socket_path(topic)))
            camera("abandon")
            assert passes(camera, reader, stamp) == 0
    assert pins.made == 1


def test_a_readers_wrong_releases_free_nobody_elses_slot(camera, connect, topic):
    holder, quick = connect(), connect()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as faulty:
        faulty.connect(str(socket_path(topic)))
        passes(camera, quick, 0)
        for message in (*[Release(1).pack()] * 2, Release(77).pack(), b"junk", bytes(5000)):
            faulty.send(message)
        for stamp in range(1, 20):
            passes(camera, quick, stamp)
    held = waiting(holder)
    assert len(held) == MAX_HELD and all(map(is_intact, held))
    for frame in held:
        frame.lease.release()


def test_a_reader_beyond_the_limit_waits_for_a_place(camera, connect):
    readers = [connect() for _ in range(MAX_READERS)]
    assert camera.ask("readers") == str(MAX_READERS)
    late = connect()
    passes(camera, readers[0], 1)
    assert waiting(late) == []
    readers[0].close()
    camera.ask("readers")
    passes(camera, late, 2)


def test_a_change_of_size_loses_no_frame_and_leaks_nothing(camera, connect):
    gc.collect()
    reader = connect(register=(pins := Pins()))
    camera.send(0)
    (old,) = waiting(reader)
    before = held_by(), held_by(camera.process.pid)
    for stamp in range(1, 20):
        assert passes(camera, reader, stamp, 64, 48 + 32 * stamp) == 0
        assert passes(camera, reader, stamp, 8, 8) == 0
    assert (pins.made, pins.live) == (20, 2) and is_intact(old)
    old.lease.release()
    del old
    camera.ask("readers")
    assert pins.live == 1 and (held_by(), held_by(camera.process.pid)) == before


def test_a_killed_camera_is_noticed_and_replaced_and_leaks_nothing(start, language, topic):
    pins, cameras = Pins(), [start(language) for _ in range(2)]
    gc.collect()
    before = held_by()
    for stamp, camera in enumerate(cameras):
        assert RingReader.connect(socket_path(topic)) is None
        camera("open", topic)
        reader = RingReader.connect(socket_path(topic), register=pins)
        camera.send(stamp)
        frame = reader.receive()
        camera.kill()
        with pytest.raises(EOFError):
            reader.receive()
        reader.close()
        assert is_intact(frame) and pins.live == 1
        frame.lease.release()
        assert pins.live == 0
    del frame
    assert held_by() == before


def test_one_camera_has_a_topic_and_leaves_nothing_behind(camera, start, language, topic, connect):
    reader, second = connect(), start(language)
    assert second.ask("open", topic).startswith("another camera already offers")
    passes(camera, reader, 1)
    camera("close")
    assert not socket_path(topic).exists() and held_by(camera.process.pid) == (0, 3)
    with pytest.raises(EOFError):
        reader.receive()
    second("open", topic[1:])
    passes(second, connect(), 2)


def test_a_forked_child_neither_publishes_nor_hides_the_cameras_death(camera, connect, topic):
    reader = connect()
    passes(camera, reader, 1)
    assert "the process that forked this one. | Make a new one." in camera.ask("fork")
    assert camera.process.stdout.readline() == "closed\n"
    assert passes(camera, reader, 2) == 0 and socket_path(topic).exists()
    camera.kill()
    with pytest.raises(EOFError):
        reader.receive(wait=False)
    assert RingReader.connect(socket_path(topic)) is None


def test_bad_arguments_get_a_cause_and_a_fix(camera, connect, topic):
    reader = connect()
    for line, cause in {
        "loan 4 4 rgb9 0 1": "not supported",
        "loan 0 4 rgb8 0 1": "frame",
        "loan 40000 1 rgb8 0 1": "frame is",
        "loan 4 4 rgb8 11 1": "step",
        "loan 5 4 yuyv 0 1": "frame",
        "loan 4 5 nv12 0 1": "frame",
        "loan 4 4 rgb8 0 -1": "stamp_ns",
        f"loan 4 4 rgb8 0 {10**9 << 31}": "stamp_ns",
        f"loan 4 4 rgb8 0 1 {'x' * 256}": "frame_id",
        "jpeg 0 1": "Check the camera driver",
    }.items():
        answer = camera.ask(line)
        assert cause in answer and answer.count(" | ") == 1, line
    assert passes(camera, reader, 1) == 0
    for name in ("/", "/a/", "/a//b", "/9a", "/a/9", "/a-b", "~/a", "/caméra"):
        assert "topic name" in camera.ask("open", name)
    for group in ("no_such_group", 2**32 - 1, 2**40):
        assert "has no group" in camera.ask("open", topic, group)


def test_a_cpp_loan_shrinks_is_sent_once_and_may_outlive_its_publisher(start, topic, connect):
    camera = start("c++")
    camera("open", topic)
    reader = connect()
    assert "cannot have that size" in camera.ask("keep", 1001)
    camera("keep", 300)
    camera("send_kept")
    assert "has been published" in camera.ask("send_kept")
    (frame,) = waiting(reader)
    assert len(frame.image.data) == 300 and is_intact(frame)
    frame.lease.release()
    camera("keep", 300)
    camera("close")
    assert "is gone" in camera.ask("send_kept")


def test_cpp_threads_share_a_publisher(start, topic, connect):
    camera = start("c++")
    camera("open", topic)
    reader, intact = connect(), []
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(camera, "threads")
        while True:
            was_done = done.done()
            for frame in waiting(reader):
                intact.append(is_intact(frame))
                frame.lease.release()
            if was_done:
                break
    assert done.exception() is None and all(intact) and len(intact) >= MAX_HELD
