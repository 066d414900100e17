"""A copied bag is played with the QoS that it was recorded with."""

import pytest
import yaml
from support.recordings import offers_in

from trt_infer_ros.bags import Bag, BagWriter
from trt_infer_ros.bags.qos import _POLICIES

pytest.importorskip("mcap")
STRING = "std_msgs/msg/String"


def copy(source, target):
    with Bag(source) as bag, BagWriter(target) as writer:
        for topic in bag.topics.values():
            writer.write(topic.name, topic.type, 1, b"data", qos=topic.qos)
    return offers_in(target)


@pytest.mark.parametrize(
    "name", ["talker_mcap", "zstd_message_db3", "zstd_file_db3", "zstd_file_mcap"]
)
def test_each_distribution_s_offers_are_read_from_the_metadata_or_the_file(samples, tmp_path, name):
    folder = samples / "bags" / name
    file = min(path for path in folder.iterdir() if path.name != "metadata.yaml")
    for source in (folder, file):
        topics = copy(source, tmp_path / source.name)
        offers = [(name, offer) for name, each in topics.items() for offer in each]
        assert {offer["reliability"] for _, offer in offers} == {1}
        assert all(offer["durability"] == (1 if name == "/rosout" else 2) for name, offer in offers)


def test_an_edited_metadata_file_wins_as_it_does_in_rosbag2(tmp_path):
    with BagWriter(tmp_path / "bag") as writer:
        writer.write("/map", STRING, 1, b"data", qos="[{durability: volatile}]")
    file = tmp_path / "bag/metadata.yaml"
    document = yaml.safe_load(file.read_text())
    (entry,) = document["rosbag2_bagfile_information"]["topics_with_message_count"]
    entry["topic_metadata"]["offered_qos_profiles"] = [{"durability": "transient_local"}]
    file.write_text(yaml.safe_dump(document))
    assert copy(tmp_path / "bag", tmp_path / "copy")["/map"][0]["durability"] == 1


@pytest.mark.parametrize("qos", ["[", "7", "[7]", "[{durability: for_ever}]", "[{deadline: 1}]"])
def test_offers_that_make_no_sense_are_left_out_aloud(tmp_path, caplog, qos):
    with BagWriter(tmp_path) as writer:
        writer.write("/notes", STRING, 1, b"data", qos=qos)
    assert offers_in(tmp_path) == {"/notes": []}
    assert "the QoS of /notes cannot be read" in caplog.text


@pytest.mark.ros
def test_the_numbers_are_those_of_rmw():
    from rclpy import qos

    for policy, numbers in _POLICIES.items():
        theirs = getattr(qos, f"{policy.title()}Policy")
        for name in numbers.keys() - {"best_available"}:
            assert numbers[name] == theirs[name.upper()]
