import cv2
import numpy as np
import pytest

from trt_infer_ros.bags.make import FROM_BGR, START_NS, make_bag
from trt_infer_ros.errors import SetupError
from trt_infer_ros.transport.messages.image import read_compressed_image, read_image

pytest.importorskip("mcap")


def picture(red):
    return np.full((16, 24, 3), (0, 100, red), np.uint8)


def reds(messages, topic):
    return [read_image(data)[1].rgb()[0, 0, 0] for name, _, data in messages if name == topic]


@pytest.fixture
def source(tmp_path):
    (tmp_path / "pictures").mkdir()
    for red in (110, 120, 130):
        cv2.imwrite(str(tmp_path / f"pictures/{red}.png"), picture(red))
    return tmp_path / "pictures"


def test_the_source_loops_and_each_camera_starts_elsewhere(source, tmp_path, read):
    made = make_bag(source, tmp_path / "bag", topics=["a", "/b"], frames=5, hz=10)
    messages, warnings = read(made.path)
    assert (made.frames, made.duration_s, warnings) == (5, 0.4, "")
    assert reds(messages, "/a") == [110, 120, 130, 110, 120]
    assert reds(messages, "/b") == [120, 130, 110, 120, 130]
    times = [START_NS + index // 2 * 100_000_000 for index in range(10)]
    assert [time for _, time, _ in messages] == times
    assert [read_image(data)[0].stamp_ns for _, _, data in messages] == times


@pytest.mark.parametrize("cameras", [1, 2, 3, 8])
def test_by_default_each_camera_sees_each_picture_once(cameras, source, tmp_path, read):
    topics = [f"/camera{index}" for index in range(cameras)]
    messages, _ = read(make_bag(source, tmp_path / "bag", topics=topics).path)
    assert [sorted(reds(messages, topic)) for topic in topics] == [[110, 120, 130]] * cameras


@pytest.mark.parametrize("encoding", FROM_BGR)
def test_size_and_encoding(encoding, source, tmp_path, read):
    made = make_bag(source, tmp_path / "bag", size=(10, 6), encoding=encoding, frames=1)
    _, frame = read_image(read(made.path)[0][0][2])
    assert (frame.width, frame.height, frame.encoding.name) == (10, 6, encoding)
    assert list(frame.rgb()[0, 0]) == ([92] * 3 if encoding == "mono8" else [110, 100, 0])


def test_compressed_topics_are_named_as_the_node_expects(source, tmp_path, read):
    made = make_bag(source, tmp_path / "bag", topics=["/a", "/b/compressed"], compressed=True)
    assert [t.name for t in made.topics if t.compressed] == ["/a/compressed", "/b/compressed"]
    _, frame = read_compressed_image(read(made.path)[0][0][2])
    np.testing.assert_allclose(frame.rgb()[0, 0], [110, 100, 0], atol=3)


def test_a_video(tmp_path, read):
    video = cv2.VideoWriter(str(tmp_path / "a.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 5, (24, 16))
    for red in (50, 150):
        video.write(picture(red))
    video.release()
    messages, _ = read(make_bag(tmp_path / "a.avi", tmp_path / "bag", frames=3).path)
    np.testing.assert_allclose(reds(messages, "/image"), [50, 150, 50], atol=6)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"hz": 0}, "the rate is 0"),
        ({"hz": float("nan")}, "the rate is nan"),
        ({"frames": 0}, "0 frames"),
        ({"size": (0, 5)}, "0x5"),
        ({"size": (99999, 99999)}, "99999x99999"),
        ({"encoding": "jpeg"}, "bgr8, rgb8"),
        ({"topics": []}, "no topic"),
        ({"topics": ["/a", "a"]}, "named twice"),
        ({"topics": ["/cam/0"]}, "not a topic name"),
        ({"topics": ["/a/compressed"]}, "Add --compressed"),
        ({"source": "0"}, "never ends"),
        ({"source": "absent.mp4"}, "does not exist"),
    ],
)
def test_bad_input_leaves_nothing_behind(options, cause, source, tmp_path):
    with pytest.raises(SetupError, match=cause):
        make_bag(**{"source": source, "output": tmp_path / "bag", **options})
    assert not (tmp_path / "bag").exists()


def test_a_failure_midway_removes_only_its_own_work(source, tmp_path, read):
    make_bag(source, tmp_path / "old")
    (source / "z.png").write_text("no picture")
    with pytest.raises(SetupError, match=r"z\.png is damaged"):
        make_bag(source, tmp_path / "new")
    with pytest.raises(SetupError, match="already exists"):
        make_bag(source, tmp_path / "old")
    assert not (tmp_path / "new").exists()
    assert len(read(tmp_path / "old")[0]) == 3


def test_pictures_come_in_the_order_of_their_numbers(tmp_path, read, caplog):
    (tmp_path / "in/.old").mkdir(parents=True)
    for name, red in (("frame10", 10), ("frame2", 2), (".old/frame1", 1)):
        cv2.imwrite(str(tmp_path / f"in/{name}.png"), picture(red))
    make_bag(tmp_path / "in", tmp_path / "bag", frames=5)
    assert reds(read(tmp_path / "bag")[0], "/image") == [2, 10, 2, 10, 2]
    assert caplog.text.count("Skipped hidden folders") == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"hz": 1e-10}, "the rate is 1e-10"),
        ({"hz": 1e300}, "the rate is"),
        ({"hz": float("nan")}, "the rate is nan"),
        ({"frames": 10**30}, "cannot have"),
        ({"hz": 0.001, "frames": 500_000}, "end after 2038"),
    ],
)
def test_absurd_numbers_are_refused_before_anything_is_written(options, cause, source, tmp_path):
    with pytest.raises(SetupError, match=cause):
        make_bag(source, tmp_path / "bag", **options)
    assert not (tmp_path / "bag").exists()


def test_a_bag_never_replaces_its_source(source):
    before = {file: file.read_bytes() for file in source.iterdir()}
    for output in (source, *before):
        with pytest.raises(SetupError, match="already exists"):
            make_bag(source, output)
    assert {file: file.read_bytes() for file in source.iterdir()} == before
