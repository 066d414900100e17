"""One MCAP file of a bag. Imported only when one is opened, because `mcap` is optional."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mcap.opcode import Opcode
from mcap.records import Channel, ChunkIndex, Schema, Statistics
from mcap.writer import MCAP0_MAGIC

from trt_infer_ros.bags.contents import DamageError, Message, Topic, Warn, merge_by_time
from trt_infer_ros.bags.mcap_records import ByteRange, Record, read_records, read_summary
from trt_infer_ros.bags.qos import QOS_KEY


class McapSplit:
    """The `Split` for MCAP. It uses the file's index if that is sound, and else scans the file.

    It reads in blocks: a block is a chunk, or a message outside any chunk.
    """

    def __init__(self, path: Path, warn: Warn) -> None:
        self._path = path
        self._warn = warn
        with self._open() as file:
            try:
                self._inspect(self._start_times_from_summary(file))
                self._indexed = True
            except DamageError:
                self._inspect(self._start_times_from_scan(file))
                self._indexed = False
        self.topics: list[Topic] = []
        for key, channel in self._channels.items():
            type = self._types.get(channel.schema_id, "")
            qos = channel.metadata.get(QOS_KEY, "")
            count = self._counts[key]
            self.topics.append(Topic(channel.topic, type, count, channel.message_encoding, qos))

    def messages(self, names: frozenset[str]) -> Iterator[Message]:
        """Those of the named topics, in time order."""
        wanted = {}
        for key, channel in self._channels.items():
            if channel.topic in names:
                wanted[key] = channel.topic
        with self._open() as file:
            yield from merge_by_time(self._blocks(file, wanted), self._disorder_ns)

    @contextmanager
    def _open(self) -> Iterator[ByteRange]:
        with self._path.open("rb", buffering=0) as file:
            yield ByteRange.of_file(file.fileno())

    def _inspect(self, start_times: Iterable[int]) -> None:
        """Learns the topics, and how far out of order the blocks are: no index is kept."""
        self._types: dict[int, str] = {}
        self._channels: dict[int, Channel] = {}
        self._counts: Counter[int] = Counter()
        self.start_ns = 1 << 64
        self._disorder_ns = 0
        latest = 0
        for start_ns in start_times:
            self.start_ns = min(self.start_ns, start_ns)
            latest = max(latest, start_ns)
            self._disorder_ns = max(self._disorder_ns, latest - start_ns)

    def _update_topics(self, record: Record) -> None:
        if record.opcode == Opcode.SCHEMA:
            schema = record.parse(Schema)
            self._types[schema.id] = schema.name
        elif record.opcode == Opcode.CHANNEL:
            channel = record.parse(Channel)
            self._channels[channel.id] = channel
        elif record.opcode == Opcode.MESSAGE:
            self._counts[record.message()[0]] += 1

    def _start_times_from_summary(self, file: ByteRange) -> Iterator[int]:
        chunks = 0
        statistics = None
        for record in read_summary(file):
            self._update_topics(record)
            if record.opcode == Opcode.STATISTICS:
                statistics = record.parse(Statistics)
            elif record.opcode == Opcode.CHUNK_INDEX:
                chunks += 1
                yield record.parse(ChunkIndex).message_start_time
        # Each part of a summary is optional.
        if not statistics or not chunks or chunks != statistics.chunk_count:
            raise DamageError("the summary has no index")
        self._counts = Counter(statistics.channel_message_counts)
        described = 0
        for key, channel in self._channels.items():
            if channel.schema_id in self._types:
                described += self._counts[key]
        if described != statistics.message_count:
            raise DamageError("the summary does not describe every message")

    def _start_times_from_scan(self, file: ByteRange) -> Iterator[int]:
        for record in self._scan(file):
            with self._skipping_damage(record):
                if record.opcode in (Opcode.CHUNK, Opcode.MESSAGE):
                    yield record.start_ns()
                for inner in record.contents():
                    self._update_topics(inner)

    def _scan(self, file: ByteRange) -> Iterator[Record]:
        with suppress(DamageError):
            for record in read_records(file.after(len(MCAP0_MAGIC))):
                if record.opcode in (Opcode.DATA_END, Opcode.FOOTER):
                    return
                yield record
        self._warn("is cut short, as by a power loss: the messages before the cut are read")

    def _blocks(
        self, file: ByteRange, wanted: dict[int, str]
    ) -> Iterator[tuple[int, Iterator[Message]]]:
        """Each block's start time and its messages, which are read only when they are asked for."""
        for start_ns, offset in self._find_blocks(file, wanted):
            yield start_ns, self._read_block(file.after(offset), wanted)

    def _find_blocks(self, file: ByteRange, wanted: dict[int, str]) -> Iterator[tuple[int, int]]:
        """The start time and the offset of each block that may hold a wanted channel."""
        with self._skipping_damage():
            records = read_summary(file) if self._indexed else self._scan(file)
            for record in records:
                if self._indexed and record.opcode == Opcode.CHUNK_INDEX:
                    index = record.parse(ChunkIndex)
                    channels = index.message_index_offsets or wanted  # the list is optional
                    if any(key in wanted for key in channels):
                        yield index.message_start_time, index.chunk_start_offset
                elif record.opcode in (Opcode.CHUNK, Opcode.MESSAGE):
                    with self._skipping_damage(record):
                        yield record.start_ns(), record.offset

    def _read_block(self, block: ByteRange, wanted: dict[int, str]) -> Iterator[Message]:
        found = []
        with self._skipping_damage():
            record = next(read_records(block), None)
            if record is None:
                raise DamageError("the index points outside the file")
            with self._skipping_damage(record):
                for inner in record.contents():
                    if inner.opcode == Opcode.MESSAGE:
                        found.append(inner.message())
            for channel, time_ns, data in sorted(found, key=lambda message: message[1]):
                if channel in wanted:
                    yield Message(wanted[channel], time_ns, data.read())

    @contextmanager
    def _skipping_damage(self, record: Record | None = None) -> Iterator[None]:
        try:
            yield
        except DamageError as error:
            if record is None or record.is_complete:  # a cut has its own warning
                self._warn(f"is damaged, and the part that cannot be read is skipped: {error}")
