"""diagnostic_msgs/DiagnosticArray and DiagnosticStatus."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from trt_infer_ros.transport.messages.cdr import Header, Reader, Writer


class Status(NamedTuple):
    """A diagnostic_msgs/DiagnosticStatus."""

    level: int  # 0 OK, 1 WARN, 2 ERROR
    name: str
    message: str
    hardware_id: str
    values: Mapping[str, str]

    def stage_ms(self) -> dict[str, float]:
        """The `<stage>_ms` values of a frame's timing, by stage."""
        times = {key: value for key, value in self.values.items() if key.endswith("_ms")}
        return {key.removesuffix("_ms"): float(value) for key, value in times.items()}


def write_diagnostics(
    header: Header, statuses: Sequence[Status], pause: Callable[[], None] | None = None
) -> bytes:
    """`pause` is called after each status."""
    writer = Writer().header(header).uint32(len(statuses))
    for status in statuses:
        _write(writer, status)
        if pause:
            pause()
    return writer.message()


def write_status(status: Status) -> bytes:
    return _write(Writer(), status).message()


def _write(writer: Writer, status: Status) -> Writer:
    writer.uint8(status.level).texts((status.name, status.message, status.hardware_id))
    return writer.uint32(len(status.values)).texts(chain.from_iterable(status.values.items()))


def read_diagnostics(message: bytes) -> tuple[Header, list[Status]]:
    reader = Reader(message)
    header = reader.header()
    statuses = []
    for _ in range(reader.uint32()):
        fields = reader.uint8(), reader.text(), reader.text(), reader.text()
        values = {reader.text(): reader.text() for _ in range(reader.uint32())}
        statuses.append(Status(*fields, values))
    return header, statuses
