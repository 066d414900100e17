"""One sqlite3 file of a bag."""

import errno
import math
import os
import shutil
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from trt_infer_ros.bags.compression import MAX_BYTES
from trt_infer_ros.bags.contents import DamageError, Message, Topic, Warn
from trt_infer_ros.bags.layout import temporary_folder
from trt_infer_ros.bags.qos import QOS_KEY

# A damaged schema reaches Python as an error message that is not UTF-8, and a damaged length as
# SQLite's refusal to allocate that much.
_DAMAGE_ERRORS = (sqlite3.Error, UnicodeDecodeError, MemoryError, DamageError)
_VALID_ROW = "typeof(topic_id) = 'integer' AND typeof(timestamp) = 'integer'"


class SqliteSplit:
    """The `Split` for sqlite3. A damaged file is read through a temporary index of intact rows."""

    def __init__(self, path: Path, warn: Warn, cleanup: ExitStack) -> None:
        self._warn = warn
        try:
            self._path = self._with_journal_applied(path, cleanup)
            self._index = self._path  # the database that lists the messages
            topics = _read_topics(self._path)
            try:
                if self._path.stat().st_size < math.prod(_declared_pages(self._path)):
                    raise DamageError("it is cut short")
                counts = self._count_messages()
            except _DAMAGE_ERRORS:
                warn("is cut short or damaged, as by a power loss: what survives is read")
                self._index = self._index_intact_rows(cleanup)
                counts = self._count_messages()
        except _DAMAGE_ERRORS as error:
            raise DamageError(f"is damaged, or is a database but no bag ({error})") from error
        self._names: dict[int, str] = {}
        self.topics: list[Topic] = []
        for key, (name, type, serialization, qos) in topics.items():
            self.topics.append(Topic(name, type, counts.get(key, 0), serialization, qos))
            if key in counts:
                self._names[key] = name

    def messages(self, names: frozenset[str]) -> Iterator[Message]:
        """Those of the named topics, in time order."""
        keys = []
        for key, name in self._names.items():
            if name in names:
                keys.append(str(int(key)))
        # The data is fetched apart, so that it never passes through SQLite's sorter.
        query = (
            "SELECT rowid, topic_id, timestamp FROM messages "
            f"WHERE topic_id IN ({', '.join(keys)}) AND {_VALID_ROW} ORDER BY timestamp, rowid"
        )
        try:
            with closing(_connect(self._index)) as index, closing(_connect(self._path)) as database:
                for row, key, time_ns in index.execute(query):
                    try:
                        yield Message(self._names[key], time_ns, _read_data(database, row))
                    except _DAMAGE_ERRORS as error:
                        self._warn(f"is damaged, and some messages are skipped: {error}")
        except _DAMAGE_ERRORS as error:
            self._warn(f"cannot be read to its end: {error}")

    def _count_messages(self) -> dict[int, int]:
        with closing(_connect(self._index)) as index:
            rows = index.execute(
                "SELECT topic_id, count(*), min(timestamp) FROM messages NOT INDEXED "
                f"WHERE {_VALID_ROW} GROUP BY topic_id"
            ).fetchall()
            # A bare count walks the index of times, which a crash can leave behind the table.
            (indexed,) = index.execute("SELECT count(*) FROM messages").fetchone()
        counts = {key: count for key, count, _ in rows}
        if indexed != sum(counts.values()):
            raise DamageError("its index and its table disagree")
        self.start_ns: int = min((start_ns for _, _, start_ns in rows), default=0)
        return counts

    def _with_journal_applied(self, path: Path, cleanup: ExitStack) -> Path:
        """SQLite must write to apply a journal, so it gets a copy."""
        path = path.resolve()
        journals = []
        for suffix in ("-wal", "-journal"):
            journal = path.with_name(path.name + suffix)
            if journal.is_file() and journal.stat().st_size:
                journals.append(journal)
        if not journals:
            return path
        self._warn(f"was not closed properly: it is recovered with {journals[0].name}")
        with temporary_folder(cleanup, f"recover {path.name}") as folder:
            for file in (path, *journals):
                shutil.copyfile(file, folder / file.name)
            with _connect_writable(folder / path.name) as database:
                database.execute("PRAGMA writable_schema = ON")
                database.execute("PRAGMA journal_mode = DELETE")
        return folder / path.name

    def _index_intact_rows(self, cleanup: ExitStack) -> Path:
        with (
            temporary_folder(cleanup, "index a damaged bag") as folder,
            _connect_writable(folder / "index") as index,
            closing(_connect(self._path)) as database,
        ):
            index.execute("CREATE TABLE messages(id INTEGER PRIMARY KEY, topic_id, timestamp)")
            index.execute("CREATE INDEX times ON messages(timestamp)")
            index.executemany("INSERT INTO messages VALUES (?, ?, ?)", _intact_rows(database))
            page_bytes, _ = _declared_pages(self._path)
            if self._path.stat().st_size % page_bytes:
                # SQLite pads half a page with zeros, which would pass for the last message's end.
                index.execute("DELETE FROM messages WHERE id = (SELECT max(id) FROM messages)")
            index.commit()
        return folder / "index"


def _read_topics(path: Path) -> dict[int, tuple[str, ...]]:
    """By id, each topic's name, type, serialization and QoS."""
    with closing(_connect(path)) as database:
        columns = [row[1] for row in database.execute("PRAGMA table_info(topics)")]
        offers = QOS_KEY if QOS_KEY in columns else "''"  # bags before Foxy have none
        query = f"SELECT id, name, type, serialization_format, {offers} FROM topics"
        return {key: tuple(map(str, rest)) for key, *rest in database.execute(query)}


def _connect(path: Path) -> sqlite3.Connection:
    # Unless it is immutable, even a read-only database gets -shm and -wal files beside it.
    uri = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
    database = sqlite3.connect(uri, uri=True, check_same_thread=False)
    database.text_factory = lambda text: text.decode(errors="replace")
    # Without this, a file that is shorter than its header says is refused outright.
    database.execute("PRAGMA writable_schema = ON")
    return database


@contextmanager
def _connect_writable(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path)) as database:
            yield database
    except sqlite3.OperationalError as error:
        if "disk is full" in str(error):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
        raise


def _read_data(database: sqlite3.Connection, row: int) -> bytes:
    if hasattr(database, "blobopen"):  # from Python 3.11; it saves a copy
        with database.blobopen("messages", "data", row, readonly=True) as blob:
            if len(blob) > MAX_BYTES:
                raise DamageError(f"a row claims to hold {len(blob)} bytes")
            return blob.read()
    found = database.execute("SELECT data FROM messages WHERE rowid = ?", (row,)).fetchone()
    if not found or not isinstance(found[0], bytes):
        raise DamageError("a row has no data")
    return found[0]


def _intact_rows(database: sqlite3.Connection) -> Iterator[tuple[int, int, int]]:
    """The rows that can be read whole. One query each, because an error ends a query."""
    query = "SELECT rowid, topic_id, timestamp FROM messages WHERE rowid >= ? ORDER BY 1 LIMIT 1"
    row = 0
    failures = 0
    while row < 1 << 62:
        try:
            found = database.execute(query, (row,)).fetchone()
            if found is None:
                return
            if not all(isinstance(value, int) for value in found) or found[0] < row:
                raise DamageError
            _read_data(database, found[0])
            yield found
            row = found[0] + 1
            failures = 0
        except _DAMAGE_ERRORS:
            # Row by row past a bad page, then in growing strides past a missing end.
            failures += 1
            row += 1 << max(0, failures - 256)


def _declared_pages(path: Path) -> tuple[int, int]:
    """The size and number of pages that the header declares."""
    with path.open("rb") as file:
        size, count = struct.unpack(">16xH10xI", file.read(32).ljust(32, b"\0"))
    if size <= 1:  # the field has 16 bits, so 1 stands for the largest page
        size = 1 << 16
    return size, count
