"""What a C++ driver on the real rcl offers under `trt-infer share`, and what it must not notice."""

import platform
import struct
import threading
import time
from contextlib import suppress
from functools import partial

import pytest
from support.shared import is_intact, pattern

from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import ImageFields
from trt_infer_ros.transport.shared.address import socket_path
from trt_infer_ros.transport.shared.library import compile_library

pytestmark = pytest.mark.ros

FRAME_ID = b"a_frame_id_that_is_too_long_to_lie_in_the_string"


@pytest.fixture
def driver(share, program, topic):
    driver = share("--", program())
    driver("open", "a", topic, "plain")
    return driver


def waiting(reader):
    return list(iter(partial(reader.receive, wait=False), None))


def stamps(reader):
    frames = waiting(reader)
    assert all(map(is_intact, frames))
    for frame in frames:
        frame.lease.release()
    return [frame.image.header.stamp_ns for frame in frames]


def serialised(stamp, order="<"):
    head = b"\0\1\0\0" if order == "<" else bytes(4)
    fields = 0, stamp, 4, b"cam", 2, 3, 6, b"16UC1", 1, 6, 12, pattern(12, stamp)
    return head + struct.pack(f"{order}iII4sIII6sBxII12s", *fields)


@pytest.mark.parametrize("size", [(64, 48), (1920, 1080)])
def test_a_message_arrives_whole_and_dds_is_spared(driver, connect, size):
    reader = connect()
    driver("send", "a", 5, *size)
    (frame,) = waiting(reader)
    assert frame.image[:6] == (Header(0, 5, FRAME_ID), *size[::-1], "rgb8", False, 3 * size[0])
    assert is_intact(frame) and len(frame.image.data) == 3 * size[0] * size[1]
    assert driver.ask("given_to_dds") == "0"


def test_loaned_and_serialised_messages_in_either_byte_order(driver, connect):
    reader = connect()
    driver("loan", "a", 1, 64, 48)
    assert stamps(reader) == [1] and driver.ask("given_to_dds") == "1"
    for order in "<>":
        driver("serialised", "a", serialised(2, order).hex())
        assert [each.image for each in waiting(reader)] == [ImageFields.read(serialised(2))]


def test_readers_are_counted_as_subscribers(driver, connect, topic):
    counts = [(driver.ask("subscribers", "a"), driver.ask("count", topic))]
    readers = connect(), connect()
    counts.append((driver.ask("subscribers", "a"), driver.ask("count", topic)))
    readers[0].close()
    counts.append((driver.ask("subscribers", "a"), driver.ask("count", topic)))
    assert counts == [("0", "0"), ("2", "2"), ("1", "1")]


@pytest.mark.parametrize("kind", ["latched", "deadline"])
def test_dds_gets_every_message_where_it_has_a_promise_to_keep(driver, connect, topic, kind):
    reader = connect()
    driver("open", "b", topic, kind)
    driver("send", "b", 1, 64, 48)
    assert stamps(reader) == [1] and driver.ask("given_to_dds") == "1"


def test_publishers_of_one_topic_share_its_offer_until_the_last_goes(driver, connect, topic):
    reader = connect()
    driver("open", "b", topic, "plain")
    driver("send", "a", 1, 64, 48)
    driver("send", "b", 2, 32, 48)
    driver("close", "a")
    driver("send", "b", 3, 32, 48)
    assert stamps(reader) == [1, 2, 3]
    driver("close", "b")
    assert not socket_path(topic).exists()


@pytest.mark.parametrize(
    ("format", "is_shared"),
    [
        ("jpeg", True),
        ("rgb8; jpeg compressed bgr8", True),
        ("mono8; jpeg compressed ", True),
        ("rgb8; jpeg compressed rgb8", False),
        ("bayer_rggb8; jpeg compressed ", False),
        ("bgr8; png compressed bgr8", False),
        ("16UC1; compressedDepth png", False),
    ],
)
def test_a_jpeg_is_shared_if_it_needs_no_format(share, program, connect, topic, format, is_shared):
    driver = share("--", program())
    driver("open", "a", topic, "jpeg")
    reader = connect()
    for stamp in (1, 2):
        driver("jpeg", "a", stamp, format)
    if is_shared:
        assert [(f.image.encoding, is_intact(f)) for f in waiting(reader)] == [("jpeg", True)] * 2
    else:
        with pytest.raises(EOFError):
            reader.receive()
    assert driver.ask("given_to_dds") == ("0" if is_shared else "2")
    assert driver.log.count("not plain JPEG") == (not is_shared)


def test_what_cannot_be_shared_sends_readers_to_dds_until_frames_can_be_again(
    driver, connect, topic
):
    reader = connect()
    for _ in range(3):
        driver("send", "a", 1, 64, 48, "before_1970")
    with pytest.raises(EOFError):
        reader.receive()
    assert driver.ask("given_to_dds") == "3" and driver.log.count("stamp is out of range") == 1
    while not socket_path(topic).exists():
        driver("send", "a", 2, 64, 48)
        time.sleep(0.1)
    reader = connect()
    driver("send", "a", 3, 64, 48)
    assert stamps(reader) == [3]


def test_a_ring_that_cannot_be_made_costs_the_driver_nothing(driver, connect):
    reader = connect()
    driver("limit_files")
    driver("send", "a", 1, 64, 48)
    with pytest.raises(EOFError):
        reader.receive()
    assert driver.ask("given_to_dds") == "1" and "larger than a file may be" in driver.log


def test_a_driver_s_own_frame_publisher_gets_the_topic(driver, connect, topic):
    driver("own_frames", topic)
    reader = connect()
    driver("own_frames", topic)
    driver("send", "a", 1, 64, 48)
    assert stamps(reader) == [9] and driver.ask("given_to_dds") == "1"


def test_a_second_process_keeps_to_dds_and_takes_over(driver, share, program, connect, topic):
    second = share("--", program())
    second("open", "a", topic, "plain")
    second("send", "a", 1, 64, 48)
    assert second.ask("given_to_dds") == "1" and "another camera already offers" in second.log
    driver.end()
    while not socket_path(topic).exists():
        second("send", "a", 2, 64, 48)
        time.sleep(0.1)
    reader = connect()
    second("send", "a", 3, 64, 48)
    assert stamps(reader) == [3]


def test_only_the_topics_that_are_named_and_in_a_child_process(share, program, topic):
    driver = share(f"--topics=/unused,{topic[1:]}", "--", "sh", "-c", f"{program()}; true")
    driver("open", "a", topic, "plain")
    driver("open", "b", f"{topic}_raw", "plain")
    assert socket_path(topic).exists() and not socket_path(f"{topic}_raw").exists()
    assert "--topics does not name it" in driver.log


@pytest.mark.parametrize("sanitiser", ["address,undefined", "thread"])
def test_under_a_sanitiser(start, program, connect, topic, tmp_path, sanitiser):
    """Publishers that come and go, threads, forks, and a message that is cut at every byte."""
    flags = f"-fsanitize={sanitiser}", "-fno-sanitize-recover=all"
    warnings = "-Wall", "-Wextra", "-Werror"
    compile_library(["g++", "-g", *flags, *warnings], tmp_path / "share.so")
    # ROS is not instrumented, so its own atomics look like races. It also leaks a little.
    theirs = "libfastrtps", "libfastdds", "libddsc", "librmw_", "librcutils"
    for tool, kinds in {"thread": ("race", "deadlock", "mutex"), "leak": ("leak",)}.items():
        lines = (f"{kind}:{name}\n" for kind in kinds for name in theirs)
        (tmp_path / tool).write_text("".join(lines))
    environment = {
        "ASAN_OPTIONS": "verify_asan_link_order=0:new_delete_type_mismatch=0",
        "LSAN_OPTIONS": f"suppressions={tmp_path}/leak",
        "TSAN_OPTIONS": f"suppressions={tmp_path}/thread",
    }
    # GCC 12's sanitisers cannot start under a newer kernel's wide address randomisation.
    prefix = "setarch", platform.machine(), "-R", "env", f"LD_PRELOAD={tmp_path}/share.so"
    driver = start(*prefix, program(*flags), environment=environment)
    driver("open", "a", topic, "plain")
    reader, intact = connect(), []

    def read():
        with suppress(EOFError):
            while frame := reader.receive():
                intact.append(is_intact(frame))
                frame.lease.release()

    reading = threading.Thread(target=read, daemon=True)
    reading.start()
    driver("fork", "a")
    driver("storm", "a", topic)
    driver("loan", "a", 1, 64, 48)
    for length in reversed(range(4, len(serialised(2)) + 1)):
        driver("serialised", "a", serialised(2)[:length].hex())
    driver.end()
    reading.join()
    assert len(intact) >= 6 and all(intact)
    assert driver.log.count("cut short") == 1 and "Sanitizer" not in driver.log
