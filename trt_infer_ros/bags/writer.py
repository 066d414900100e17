"""Writing an mcap bag that `ros2 bag play` reads; on Humble, once its mcap plugin is installed."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from trt_infer_ros.bags.contents import Topic
from trt_infer_ros.bags.definitions import full_definition
from trt_infer_ros.bags.metadata import FILE_NAME, write_metadata
from trt_infer_ros.bags.qos import QOS_KEY, offers_to_write
from trt_infer_ros.errors import SetupError, require


class BagWriter:
    """Writes a bag, from one thread at a time, in the folder `path`, which must be new or empty."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        mcap = require("mcap.writer", package="mcap", purpose="writing a bag")
        self.path = Path(os.path.expanduser(path))
        self.topics: dict[str, Topic] = {}
        self._channels: dict[str, int] = {}
        self._schemas: dict[str, int] = {}
        self._times: tuple[int, int] | None = None
        with self._reporting_errors():
            if self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
                raise SetupError(f"{self.path} already exists.\nChoose another name, or remove it.")
            self.path.mkdir(parents=True, exist_ok=True)
            self._name = f"{self.path.resolve().name}_0.mcap"
            self._file = (self.path / self._name).open("xb")
            # As rosbag2 does by default. A frame can then be read with a single copy.
            self._writer = mcap.Writer(
                self._file, compression=mcap.CompressionType.NONE, enable_crcs=False
            )
            self._writer.start(profile="ros2")

    def __enter__(self) -> "BagWriter":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            self.close()
        except SetupError:
            if failure is None:  # otherwise the first error is the true cause
                raise

    def write(self, topic: str, type: str, time_ns: int, data: bytes, *, qos: str = "") -> None:
        """Adds a CDR message of a `type` such as `sensor_msgs/msg/Image`.

        `qos` is a `Topic.qos` of any distribution. That of a topic's first message counts.
        """
        known = self.topics.get(topic) or self._add_topic(topic, type, qos)
        if known.type != type:
            raise SetupError(f"{topic} holds {known.type}, not {type}.\nGive each type a topic.")
        if not 0 <= time_ns < 1 << 63:
            raise SetupError(f"a bag cannot hold the time {time_ns}.\nGive nanoseconds since 1970.")
        time_ns = int(time_ns)
        with self._reporting_errors():
            self._writer.add_message(self._channels[topic], time_ns, data, time_ns)
        self.topics[topic] = replace(known, count=known.count + 1)
        first, last = self._times or (time_ns, time_ns)
        self._times = min(first, time_ns), max(last, time_ns)

    def close(self) -> None:
        """Finishes the bag, and writes its metadata.yaml."""
        if self._file.closed:
            return
        with self._reporting_errors():
            with self._file:
                self._writer.finish()
            start_ns, end_ns = self._times or (0, 0)
            write_metadata(self.path, self._name, self.topics.values(), start_ns, end_ns)

    def discard(self) -> None:
        """Removes the files that this writer made, and no others."""
        with suppress(OSError):
            self._file.close()
        for name in (self._name, FILE_NAME):
            (self.path / name).unlink(missing_ok=True)

    def _add_topic(self, topic: str, type: str, qos: str) -> Topic:
        if not re.fullmatch(r"\w+/msg/\w+", type):
            raise SetupError(f"{type!r} is not a message type.\nWrite it as package/msg/Name.")
        if type not in self._schemas:
            # Playing needs only the type's name, so one that is not installed is no obstacle.
            text = full_definition(type)
            if text is None:
                self._schemas[type] = self._writer.register_schema(type, "", b"")
            else:
                self._schemas[type] = self._writer.register_schema(type, "ros2msg", text.encode())
        offers = offers_to_write(topic, qos)
        self._channels[topic] = self._writer.register_channel(
            topic, "cdr", self._schemas[type], {QOS_KEY: offers}
        )
        return self.topics.setdefault(topic, Topic(topic, type, 0, qos=offers))

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SetupError(
                f"cannot write {self.path}: {error.strerror}.\n"
                "Choose a folder that you can write, on a disk with room."
            ) from error
