"""A bag, opened for reading."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from trt_infer_ros.bags.compression import decompress_file, decompress_message
from trt_infer_ros.bags.contents import (
    IMAGE_TYPES,
    DamageError,
    Message,
    Split,
    Topic,
    Warn,
    merge_by_time,
)
from trt_infer_ros.bags.layout import GIVE_A_BAG, find_files, storage_of, temporary_folder
from trt_infer_ros.bags.metadata import FILE_NAME, Metadata
from trt_infer_ros.bags.sqlite_split import SqliteSplit
from trt_infer_ros.errors import SetupError, did_you_mean, require
from trt_infer_ros.text import printable

_MAX_LISTED = 20
CONVERT_ROS1 = "Convert it: pip install rosbags, then rosbags-convert --src OLD --dst NEW"


class Bag:
    """A ROS 2 bag, opened for reading from any thread. Close it, or use it in a `with`.

    What cannot be read is skipped and listed in `warnings`, which grows during `messages`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.topics: dict[str, Topic] = {}
        self.warnings: list[str] = []
        self._non_cdr: dict[str, Topic] = {}
        self._splits: list[Split] = []
        self._cleanup = ExitStack()  # removes temporary files
        try:
            files, metadata = find_files(self.path, self._warn)
            self._open(files)
            self._collect_topics(metadata)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise self._read_error(error) from error
            raise

    def __enter__(self) -> "Bag":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    def image_topics(self, wanted: Sequence[str] = ()) -> list[Topic]:
        """The `wanted` topics, or else all that hold images. Never empty."""
        images = []
        for topic in self.topics.values():
            if topic.type in IMAGE_TYPES and topic.count:
                images.append(topic)
        named = map(self._find_topic, wanted)
        chosen = list(dict.fromkeys(named)) or images
        if not chosen:
            raise self._topic_error(
                "holds no images", "Record an Image or CompressedImage topic, or use make-bag."
            )
        for topic in chosen:
            if topic not in images:
                raise self._topic_error(
                    f"holds no images on {topic.name}", "Name a topic that does."
                )
        return chosen

    def messages(self, topics: Iterable[str] | None = None) -> Iterator[Message]:
        """In time order. Each call starts again, from any thread, and disturbs no other."""
        if topics is None:
            return self._stream(frozenset(self.topics))
        names = [self._find_topic(name).name for name in topics]
        return self._stream(frozenset(names))

    def _stream(self, names: frozenset[str]) -> Iterator[Message]:
        counts: Counter[str] = Counter()
        try:
            runs = ((split.start_ns, split.messages(names)) for split in self._splits)
            for message in merge_by_time(runs):
                try:
                    data = decompress_message(message.data)
                except DamageError as error:
                    self._warn(f"messages on {message.topic} cannot be decompressed: {error}")
                    continue
                counts[message.topic] += 1
                if data is message.data:
                    yield message
                else:
                    yield replace(message, data=data)
        except OSError as error:
            raise self._read_error(error) from error
        for name in sorted(names):
            expected = self.topics[name].count
            if counts[name] != expected:
                self._warn(f"{name}: {counts[name]} messages were read, of {expected}")

    def _open(self, files: list[Path]) -> None:
        faults = []
        for file in files:
            warn = partial(self._warn, file.name)
            try:
                self._splits.append(_open_split(file, warn, self._cleanup))
            except DamageError as error:
                faults.append(f"{file} {error}")
                warn(f"{error}, and is left out")
        if not self._splits:
            raise SetupError(f"{printable(faults[0])}.\n{GIVE_A_BAG}")
        self._splits.sort(key=lambda split: split.start_ns)  # stable: ties stay in numeric order

    def _collect_topics(self, metadata: Metadata | None) -> None:
        counts: Counter[str] = Counter()
        listed_qos = metadata.qos if metadata else {}  # rosbag2 plays by these, and users edit them
        for split in self._splits:
            for topic in split.topics:
                self._add_topic(topic, listed_qos.get(topic.name))
                counts[topic.name] += topic.count
        for topic in self._non_cdr.values():
            if not self.topics or topic.name in self.topics:
                raise self._not_cdr_error(topic)
            self._warn(f"{topic.name} is left out: it is {topic.serialization}, not CDR")
        if metadata is None:
            return
        for name in sorted({*counts, *metadata.counts}):
            promised = metadata.counts[name]
            if counts[name] != promised:
                self._warn(f"{name} has {counts[name]} messages, but {FILE_NAME} says {promised}")

    def _add_topic(self, topic: Topic, listed_qos: str | None) -> None:
        """Adds one file's part of a topic to the parts in the files before it."""
        known = self.topics if topic.serialization == "cdr" else self._non_cdr
        first = known.get(topic.name, replace(topic, count=0))
        if first.type != topic.type:
            self._warn(f"{topic.name} is recorded as both {first.type} and {topic.type}")
        qos = listed_qos or first.qos or topic.qos
        known[topic.name] = replace(first, count=first.count + topic.count, qos=qos)

    def _find_topic(self, name: str) -> Topic:
        for spelling in (name, "/" + name):
            if spelling in self.topics:
                return self.topics[spelling]
            if spelling in self._non_cdr:
                raise self._not_cdr_error(self._non_cdr[spelling])
        hint = printable(did_you_mean(name, self.topics))
        raise self._topic_error(f"has no topic {name}", f"Name a topic that it holds.{hint}")

    def _warn(self, *words: str) -> None:
        warning = printable(" ".join(words))
        if warning not in self.warnings:
            self.warnings.append(warning)

    def _topic_error(self, cause: str, fix: str) -> SetupError:
        topics = sorted(self.topics.values(), key=lambda topic: topic.type not in IMAGE_TYPES)
        lines = ["Its topics:" if topics else "It has no topics."]
        for topic in topics[:_MAX_LISTED]:
            lines.append(f"  {topic.name} ({topic.type}): {topic.count} messages")
        if len(topics) > _MAX_LISTED:
            lines.append(f"  and {len(topics) - _MAX_LISTED} more")
        for warning in self.warnings[:_MAX_LISTED]:
            lines.append(f"Note: {warning}.")
        return SetupError("\n".join([f"{self.path} {cause}.", fix, *map(printable, lines)]))

    def _not_cdr_error(self, topic: Topic) -> SetupError:
        cause = f"{topic.name} in {self.path} is serialised as {topic.serialization!r}, not as CDR."
        fix = "Record it with 'ros2 bag record'."
        if topic.serialization == "ros1":
            fix = CONVERT_ROS1
        return SetupError(f"{printable(cause)}\n{fix}")

    def _read_error(self, error: OSError) -> SetupError:
        return SetupError(
            f"cannot read {error.filename or self.path}: {error.strerror}.\n"
            "Check that the bag is in place, and that you may read it."
        )


def _open_split(path: Path, warn: Warn, cleanup: ExitStack) -> Split:
    """Warnings, and the DamageError for a file of no use, are phrases to follow its name."""
    try:
        readable = path
        if storage_of(path) == "zstd":
            readable = _decompressed_copy(path, warn, cleanup)
        storage = storage_of(readable)
        if storage == "mcap":
            require("mcap", package="mcap", purpose="reading an mcap bag")
            from trt_infer_ros.bags.mcap_split import McapSplit

            return McapSplit(readable, warn)
        if storage == "sqlite3":
            return SqliteSplit(readable, warn, cleanup)
        if storage == "ros1":
            raise SetupError(f"{path} is a ROS 1 bag.\n{CONVERT_ROS1}")
        if readable.stat().st_size:
            raise DamageError("is neither mcap nor sqlite3")
        if readable == path:
            raise DamageError("is empty")
        raise DamageError("is cut short before its first block")
    except OSError as error:
        raise DamageError(f"cannot be read ({error.strerror})") from error


def _decompressed_copy(path: Path, warn: Warn, cleanup: ExitStack) -> Path:
    with temporary_folder(cleanup, f"decompress {path.name}") as folder:
        copy = folder / "plain"
        try:
            with copy.open("wb") as file:
                file.writelines(decompress_file(path))
        except DamageError as error:
            if not copy.stat().st_size:
                raise DamageError(f"cannot be decompressed ({error})") from error
            warn(f"cannot be decompressed to its end: {error}")
    return copy
