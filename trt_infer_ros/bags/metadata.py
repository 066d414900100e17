"""metadata.yaml. Only the fields that every version shares are read, and QoS."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import yaml

from trt_infer_ros.bags.contents import DamageError, Topic
from trt_infer_ros.bags.qos import QOS_KEY

FILE_NAME = "metadata.yaml"
ROOT_KEY = "rosbag2_bagfile_information"


@dataclass(frozen=True)
class Metadata:
    """What metadata.yaml lists. `Bag` warns where the files differ from it."""

    files: list[str]  # bare names: version 4 and renamed bags carry stale folders
    counts: Counter[str]
    qos: dict[str, str]  # as YAML, of the topics that have any


def read_metadata(path: Path) -> Metadata:
    """Raises DamageError, with a phrase that says why, if the file is of no use."""
    try:
        info = yaml.safe_load(path.read_bytes())[ROOT_KEY]
        counts: Counter[str] = Counter()
        qos = {}
        for entry in info["topics_with_message_count"] or ():
            topic = str(entry["topic_metadata"]["name"])
            counts[topic] += int(entry["message_count"])
            offers = entry["topic_metadata"].get(QOS_KEY)
            if offers and isinstance(offers, str):
                qos[topic] = offers
            elif offers:  # a list from version 9 on
                qos[topic] = yaml.safe_dump(offers)
        files = []
        for listed in info["relative_file_paths"] or ():
            with_slashes = listed.replace("\\", "/")
            files.append(with_slashes.rpartition("/")[2])
        return Metadata(files, counts, qos)
    except OSError as error:
        raise DamageError(error.strerror) from error
    except Exception as error:  # whatever YAML, or a document of the wrong shape, can raise
        raise DamageError("it is cut short or damaged") from error


def _topic_entry(topic: Topic) -> dict[str, object]:
    return {
        "topic_metadata": {
            "name": topic.name,
            "type": topic.type,
            "serialization_format": topic.serialization,
            QOS_KEY: topic.qos,
        },
        "message_count": topic.count,
    }


def write_metadata(
    folder: Path, file: str, topics: Collection[Topic], start_ns: int, end_ns: int
) -> None:
    """Writes version 5, Humble's: later distributions read it, and Humble cannot read theirs."""

    def time_range_and_count() -> dict[str, object]:  # made twice, or YAML would write an alias
        return {
            "starting_time": {"nanoseconds_since_epoch": start_ns},
            "duration": {"nanoseconds": end_ns - start_ns},
            "message_count": sum(topic.count for topic in topics),
        }

    info = {
        "version": 5,
        "storage_identifier": "mcap",
        **time_range_and_count(),
        "topics_with_message_count": [_topic_entry(topic) for topic in topics],
        "compression_format": "",
        "compression_mode": "",
        "relative_file_paths": [file],
        "files": [{"path": file, **time_range_and_count()}],
    }
    (folder / FILE_NAME).write_text(yaml.safe_dump({ROOT_KEY: info}, sort_keys=False))
