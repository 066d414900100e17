"""vision_msgs/Detection2DArray and vision_msgs/Classification."""

import struct
from collections.abc import Sequence

import numpy as np

from trt_infer_ros.results.detections import Detection, Detections
from trt_infer_ros.transport.messages.cdr import LITTLE_ENDIAN, Header, Reader, Writer

DETECTIONS = "vision_msgs/msg/Detection2DArray"
CLASSIFICATION = "vision_msgs/msg/Classification"
LABEL_INFO = "vision_msgs/msg/LabelInfo"
# A Detection2D from its score on: score, position, quaternion (w is given), covariance, centre,
# angle, size, and an empty id. It is a multiple of 8 bytes, so the next detection starts aligned.
_TAIL = struct.Struct("<d 24x 24xd 288x 2d d 2d I4x")
_BLANK_TAIL = np.frombuffer(_TAIL.pack(0, 1.0, 0, 0, 0, 0, 0, 1), "<f8")
# Places in that, as doubles.
_SCORE = 0
_CENTRE = slice(44, 46)
_ANGLE = 46
_SIZE = slice(47, 49)
_COVARIANCE = bytes(36 * 8)
_ONE = struct.pack("<I", 1)
_STAMP = struct.Struct("<iII")  # and the length of the frame id
_RECORD = struct.Struct("<5fi8x")  # a box's corners, its score and its class
CROWD = 64  # for fewer detections, NumPy's calls cost more than they save


def pack_header(sec: int, nanosec: int, frame_id: bytes) -> bytes:
    """A header at the start of a message, with its id's final zero, padded to four bytes."""
    return _STAMP.pack(sec, nanosec, len(frame_id) + 1) + frame_id + bytes(4 - len(frame_id) % 4)


class DetectionArrayWriter:
    """Packs detections with one call each; building the message objects costs 40 times more."""

    def __init__(self, class_ids: Sequence[str]) -> None:
        self._class_ids = class_ids
        strings = [bytes(Writer().string(name.encode()).body) for name in class_ids]
        # Each class_id padded up to the score after it, for the two offsets it can start at.
        self._padded = {
            start: [string + bytes(-(start + len(string)) % 8) for string in strings]
            for start in (0, 4)
        }

    def __call__(self, header: Header, detections: Detections) -> bytes:
        if (
            detections.track_ids is not None
            or detections.secondary_ids is not None
            or detections.positions is not None
        ):
            return self._with_additions(header, detections)
        packed_header = pack_header(*header)
        class_ids = detections.class_ids.tolist()
        lead = packed_header + _ONE  # the header again, and one hypothesis
        parts = [LITTLE_ENDIAN, packed_header, len(class_ids).to_bytes(4, "little")]
        tails = _tails_at_once(detections) if len(class_ids) > CROWD else _tails(detections)
        names = self._padded[2 * len(lead) % 8]  # the first starts after the array's own header
        for class_id, tail in zip(class_ids, tails, strict=True):
            parts += lead, names[class_id], tail
            names = self._padded[len(lead) % 8]
        return b"".join(parts)

    def from_records(self, packed_header: bytes, records: memoryview) -> bytes:
        """The same message, from upright boxes as the GPU's kernels leave them."""
        lead = packed_header + _ONE
        count = len(records) // _RECORD.size
        parts = [LITTLE_ENDIAN, packed_header, count.to_bytes(4, "little")]
        names = self._padded[2 * len(lead) % 8]
        later_names = self._padded[len(lead) % 8]
        for x0, y0, x1, y1, score, class_id in _RECORD.iter_unpack(records):
            tail = _TAIL.pack(score, 1.0, (x0 + x1) / 2, (y0 + y1) / 2, 0.0, x1 - x0, y1 - y0, 1)
            parts += lead, names[class_id], tail
            names = later_names
        return b"".join(parts)

    def _with_additions(self, header: Header, found: Detections) -> bytes:
        """Ids and second hypotheses differ in length, so each field must find its own place."""
        count = len(found)
        writer = Writer().header(header).uint32(count)
        angles = [0.0] * count if found.angles is None else found.angles.tolist()
        places = [[0.0] * 3] * count if found.positions is None else found.positions.tolist()
        for index, (x0, y0, x1, y1) in enumerate(found.boxes.tolist()):
            write_hypotheses(writer.header(header), self._class_ids, found, index, places[index])
            writer.doubles((x0 + x1) / 2, (y0 + y1) / 2, angles[index], x1 - x0, y1 - y0)
            writer.string(track_name(found, index).encode())
        return writer.message()


def write_hypotheses(
    writer: Writer, class_ids: Sequence[str], found: Detections, index: int, place: Sequence[float]
) -> None:
    """One object's class, and the second stage's, each at `place`."""
    own = class_ids[found.class_ids[index]], float(found.scores[index])
    hypotheses = [own]
    if second := found.secondary(index):
        hypotheses.append(second)
    writer.uint32(len(hypotheses))
    for name, score in hypotheses:
        writer.string(name.encode()).doubles(score, *place, 0, 0, 0, 1).body.extend(_COVARIANCE)


def track_name(found: Detections, index: int) -> str:
    """Empty until the object's track is confirmed."""
    if found.track_ids is None or found.track_ids[index] < 0:
        return ""
    return str(found.track_ids[index])


def _tails(detections: Detections) -> list[bytes]:
    scores = detections.scores.tolist()
    angles = [0.0] * len(scores) if detections.angles is None else detections.angles.tolist()
    rows = zip(scores, detections.boxes.tolist(), angles, strict=True)
    return [
        _TAIL.pack(score, 1.0, (x0 + x1) / 2, (y0 + y1) / 2, angle, x1 - x0, y1 - y0, 1)
        for score, (x0, y0, x1, y1), angle in rows
    ]


def _tails_at_once(detections: Detections) -> list[bytes]:
    boxes = detections.boxes.astype(np.float64)
    tails = np.empty((len(boxes), len(_BLANK_TAIL)), "<f8")
    tails[:] = _BLANK_TAIL
    tails[:, _SCORE] = detections.scores
    tails[:, _CENTRE] = (boxes[:, :2] + boxes[:, 2:]) / 2
    if detections.angles is not None:
        tails[:, _ANGLE] = detections.angles
    tails[:, _SIZE] = boxes[:, 2:] - boxes[:, :2]
    return tails.view(f"V{_TAIL.size}").ravel().tolist()


class ClassificationWriter:
    """Packs a classifier's result as a message's bytes."""

    def __init__(self, class_ids: Sequence[str]) -> None:
        self._class_ids = [name.encode() for name in class_ids]

    def __call__(self, header: Header, detections: Detections) -> bytes:
        writer = Writer().header(header).uint32(len(detections))
        for found in detections:
            writer.string(self._class_ids[found.class_id]).double(found.score)
        return writer.message()


def write_label_info(header: Header, names: Sequence[str], threshold: float) -> bytes:
    """The message has 16 bits for an id, and 65535 is "none"."""
    names = names[:65535]
    writer = Writer().header(header._replace(frame_id=b"")).uint32(len(names))
    for index, name in enumerate(names):
        writer.packed("H", index).string(name.encode())
    return writer.packed("f", threshold).message()


def read_detection_array(message: bytes, *, first: bool = False) -> tuple[Header, list[Detection]]:
    """Anyone's detections, each with its best hypothesis. A message names no index: it is -1.

    With `first`, each has its first hypothesis: ours put the second stage's after the detector's.
    """
    return read_oriented_array(message, first=first)[:2]


def read_oriented_array(
    message: bytes, *, first: bool = False
) -> tuple[Header, list[Detection], list[float]]:
    """The same, and the angle of each."""
    reader = Reader(message)
    header = reader.header()
    found = []
    angles = []
    for _ in range(reader.uint32()):
        reader.header()
        hypotheses = [(reader.text(), reader.doubles(44)[0]) for _ in range(reader.uint32())]
        if first:
            hypotheses = hypotheses[:1]
        label, score = max(hypotheses, key=lambda each: each[1], default=("", 0.0))
        x, y, angle, width, height = reader.doubles(5)
        reader.string()
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        found.append(Detection(label, -1, score, box))
        angles.append(angle)
    return header, found, angles


def read_classification(message: bytes) -> tuple[Header, list[Detection]]:
    """The classes as detections with an empty box."""
    reader = Reader(message)
    header = reader.header()
    scored = [(reader.text(), reader.doubles(1)[0]) for _ in range(reader.uint32())]
    return header, [Detection(label, -1, score, (0, 0, 0, 0)) for label, score in scored]


READERS = {DETECTIONS: read_detection_array, CLASSIFICATION: read_classification}
