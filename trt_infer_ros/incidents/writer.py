"""Writes incidents, on a thread of its own."""

import json
import logging
import queue
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from time import sleep
from typing import Any, TypeVar

from trt_infer_ros.bags import BagWriter
from trt_infer_ros.bags.contents import COMPRESSED_IMAGE, IMAGE
from trt_infer_ros.errors import TrtInferError
from trt_infer_ros.incidents.contents import BagMessage, Contents, Item
from trt_infer_ros.incidents.description import describe, picture_topics
from trt_infer_ros.incidents.incident import BAG, DESCRIPTION, PARAMETERS, TRACE
from trt_infer_ros.incidents.parameters import parameter_file
from trt_infer_ros.incidents.picture import Picture, as_jpeg
from trt_infer_ros.incidents.store import Store
from trt_infer_ros.incidents.trace import trace_events
from trt_infer_ros.telemetry.trace_format import trace_text
from trt_infer_ros.transport.messages.image import write_compressed_image, write_image

log = logging.getLogger(__name__)

MOST_UNWRITTEN = 2  # incidents in memory, with the one that is being written
LAST_WAIT_S = 10.0  # for the disk, when the node stops
PAUSE_S = 0.0002

Each = TypeVar("Each")


class IncidentWriter:
    """An incident that the disk has no room or no time for is lost, and the log says so."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._queue: queue.Queue[tuple[Contents, Sequence[Item]] | None] = queue.Queue()
        self._thread = threading.Thread(target=self._run, name="incidents", daemon=True)
        self._thread.start()

    @property
    def is_behind(self) -> bool:
        return self._queue.unfinished_tasks >= MOST_UNWRITTEN

    def put(self, contents: Contents, items: Sequence[Item]) -> None:
        """It never waits."""
        if self.is_behind:
            log.warning(
                "the incident %s is lost, because earlier ones are still being written.\n"
                "Put record_dir on a faster disk.",
                contents.name,
            )
            return
        self._queue.put((contents, items))

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(LAST_WAIT_S)

    def _run(self) -> None:
        while entry := self._queue.get():
            self._save(*entry)
            del entry  # which would keep its pictures in memory until the next incident
            self._queue.task_done()

    def _save(self, contents: Contents, items: Sequence[Item]) -> None:
        try:
            contents.fill(items)
            with self._store.writing(contents.name) as folder:
                _write(contents, folder)
        except Exception as error:
            log.error(
                "the incident %s is lost: %s\nMake room in record_dir, or lower record_max_mb.",
                contents.name,
                str(error).partition("\n")[0],
                exc_info=not isinstance(error, OSError | TrtInferError),
            )
            return
        trigger = contents.triggers[0]
        path = self._store.folder / contents.name
        log.info("recorded %s (%s: %s)", path, trigger.rule, trigger.text)
        try:
            self._store.prune(contents.name)
        except OSError as error:
            log.error("old incidents cannot be removed: %s.\nCheck record_dir's owner.", error)


def _write(contents: Contents, folder: Path) -> None:
    _write_bag(contents, folder / BAG)
    (folder / PARAMETERS).write_text(parameter_file(contents), encoding="utf-8")
    with (folder / TRACE).open("w", encoding="utf-8") as file:
        file.writelines(trace_text(trace_events(contents)))
    _write_json(folder / DESCRIPTION, describe(contents))


def _write_bag(contents: Contents, path: Path) -> None:
    names = picture_topics(contents.cameras)
    items: list[Picture | BagMessage] = [*contents.messages, *contents.pictures]
    for answer in contents.answers:
        items += answer.results.values()
    items.sort(key=lambda each: each.time_ns)
    with BagWriter(path) as bag:
        for item in _with_pauses(items):
            if isinstance(item, Picture):
                _write_picture(bag, item, *names[item.camera])
                continue
            data = item.data
            if callable(data):
                data = data()
            bag.write(item.topic, item.type, item.time_ns, data, qos=item.qos)


def _write_picture(bag: BagWriter, picture: Picture, exact_topic: str, jpeg_topic: str) -> None:
    frame = picture.frame
    jpeg = picture.jpeg
    if frame and not jpeg:
        jpeg = as_jpeg(frame)
    if frame and picture.is_exact:
        bag.write(exact_topic, IMAGE, picture.time_ns, write_image(picture.header, frame))
    message = write_compressed_image(picture.header, jpeg, "jpeg")
    bag.write(jpeg_topic, COMPRESSED_IMAGE, picture.time_ns, message)


def _write_json(path: Path, document: dict[str, Any]) -> None:
    """A line for each entry of a list. One call for the whole would hold the GIL for too long."""
    with path.open("w", encoding="utf-8") as file:
        before_key = "{\n"
        for key, value in document.items():
            file.write(f"{before_key}{json.dumps(key)}: ")
            before_key = ",\n"
            if not isinstance(value, list | Iterator):
                file.write(json.dumps(value))
                continue
            file.write("[")
            before_entry = "\n  "
            for entry in _with_pauses(value):
                file.write(before_entry + json.dumps(entry))
                before_entry = ",\n  "
            file.write("\n]")
        file.write("\n}\n")


def _with_pauses(items: Iterable[Each]) -> Iterator[Each]:
    """Python would keep a device's thread waiting for 5 ms before it took the GIL from this one."""
    for item in items:
        yield item
        sleep(PAUSE_S)
