"""Bags from other projects, with metadata versions 4 to 9."""

import shutil

import pytest

from trt_infer_ros.bags import Bag
from trt_infer_ros.errors import SetupError
from trt_infer_ros.transport.messages.image import read_image

pytest.importorskip("mcap")

COUNTS = {
    "all_types_db3": 188,
    "all_types_mcap": 188,
    "empty_db3": 0,
    "images_db3": 3,
    "no_metadata_mcap": 3177,
    "service_events_mcap": 10,
    "split_db3": 6074,
    "split_mcap": 6074,
    "talker_mcap": 20,
    "zstd_file_db3": 6,
    "zstd_file_mcap": 6,
    "zstd_message_db3": 1127,
}
WITH_IMAGES = {"all_types_db3": 2, "all_types_mcap": 2, "images_db3": 1}


def test_no_sample_is_overlooked(samples):
    assert {path.name for path in (samples / "bags").iterdir()} == set(COUNTS)


@pytest.mark.parametrize("name", COUNTS)
def test_each_is_read_whole_and_left_untouched(name, samples, tmp_path):
    folder = shutil.copytree(samples / "bags" / name, tmp_path / name)
    folder.chmod(0o555)

    def state():  # the mode does not bind root, and a file made and removed changes the folder
        return {path: path.stat().st_mtime_ns for path in (folder, *folder.iterdir())}

    before = state()
    with Bag(folder) as bag:
        messages = list(bag.messages())
        assert len(messages) == sum(topic.count for topic in bag.topics.values()) == COUNTS[name]
        assert messages == sorted(messages, key=lambda message: message.time_ns)
        assert all(message.data[:2] == b"\0\1" for message in messages)
        assert len(bag.warnings) == (name == "no_metadata_mcap")
        if name in WITH_IMAGES:
            assert len(bag.image_topics()) == WITH_IMAGES[name]
        else:
            with pytest.raises(SetupError, match="holds no images") as refusal:
                bag.image_topics()
            assert all(topic in str(refusal.value) for topic in bag.topics)
    assert state() == before


def test_recorded_images_decode(samples, read):
    messages, _ = read(samples / "bags/images_db3")
    assert [time for _, time, _ in messages] == [0, 10**9, 2 * 10**9]
    assert [read_image(data)[1].pixels.shape for _, _, data in messages] == [(2, 2, 1)] * 3
