import itertools
import struct
import tracemalloc
from pathlib import Path

import pytest

from trt_infer_ros.bags import Bag, Message
from trt_infer_ros.errors import SetupError
from trt_infer_ros.replay.pace import Pace, Schedule
from trt_infer_ros.replay.report import read_report
from trt_infer_ros.replay.senders import restamp
from trt_infer_ros.replay.source import READ_AHEAD_FRAMES, BagCamera, ReadAhead
from trt_infer_ros.transport.messages.cdr import BIG_ENDIAN, Header, Reader, Writer


@pytest.mark.parametrize(
    ("recorded", "pace", "due", "mended"),
    [
        ([0, 0.1, 0.3], Pace(), [0, 0.1, 0.3], 0),
        ([0.02, 0.12], Pace(), [0.02, 0.12], 0),
        ([0, 0.1, 0.3], Pace(rate=2), [0, 0.05, 0.15], 0),
        ([0, 7, 7], Pace(hz=4), [0, 0.25, 0.5], 0),
        ([0, 0.1, 1.7e9, 1.7e9 + 0.5], Pace(), [0, 0.1, 2.1, 2.6], 1),
        ([1.7e9], Pace(), [2], 0),
        ([0, 0, 0], Pace(), [0, 0.1, 0.2], 2),
        ([0, 0.5, 0.2], Pace(), [0, 0.5, 1], 1),
        ([0, 0.2, 0.4], Pace(loops=2), [0, 0.2, 0.4, 0.6, 0.8, 1], 0),
    ],
)
def test_schedule(recorded, pace, due, mended):
    schedule = Schedule(pace, origin_ns=0)
    frames = [*enumerate(recorded)] * pace.most_loops
    assert [schedule.due_s(place, round(s * 1e9)) for place, s in frames] == pytest.approx(due)
    assert schedule.replaced_gaps == mended


def test_restamping_changes_only_the_stamp_in_either_byte_order():
    little = Writer().header(Header(1, 2, b"lens")).message(b"rest")
    big = BIG_ENDIAN + struct.pack(">iII5s", 1, 2, 5, b"lens") + b"rest"
    for message in (little, big):
        restamp(message, 1_700_000_000_000_000_123)
        assert Reader(message).header() == Header(1_700_000_000, 123, b"lens")
        assert message.endswith(b"rest")


def test_reading_ahead_is_bounded_and_stops():
    numbers = itertools.count()
    endless = ((number, Message("/image", 0, b"")) for number in numbers)
    with ReadAhead(endless, frame_bytes=1) as frames:
        assert [place for place, _ in itertools.islice(frames, 5)] == [0, 1, 2, 3, 4]
    assert READ_AHEAD_FRAMES <= next(numbers) <= READ_AHEAD_FRAMES + 7


def test_a_readers_error_reaches_the_player():
    def failing():
        yield 0, Message("/image", 0, b"")
        raise SetupError("the disk is gone")

    with pytest.raises(SetupError, match="gone"), ReadAhead(failing(), frame_bytes=1) as frames:
        list(frames)


def test_a_bag_ten_times_longer_needs_no_more_memory(write_bag):
    def peak(frames):
        with Bag(write_bag({"/image": (320, 240)}, frames=frames)) as bag:
            source = BagCamera.open(bag, bag.topics["/image"])
            tracemalloc.start()
            with ReadAhead(source.looped(1), frame_bytes=16 << 20) as ahead:
                assert sum(1 for _ in ahead) == frames
            size = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return size

    assert peak(200) < 1.5 * peak(20)


def test_the_same_frames_keep_their_fingerprint_from_release_to_release(write_bag):
    stored = read_report(Path(__file__).with_name("report_v1.json"))["bag"]["topics"]["/image"]
    for options, same in (({"hz": 30}, True), ({"shift": 1}, False), ({"frames": 7}, False)):
        with Bag(write_bag({"/image": (160, 160)}, **options)) as bag:
            fingerprint = BagCamera.open(bag, bag.topics["/image"]).fingerprint
        assert (fingerprint == stored["fingerprint"]) == same
