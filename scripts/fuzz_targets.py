"""Each parser as fuzz.py calls it, with sound inputs to start from."""

import io
import json
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from trt_infer_ros.bags import Bag
from trt_infer_ros.bags.contents import IMAGE, DamageError, Topic
from trt_infer_ros.bags.metadata import FILE_NAME, read_metadata, write_metadata
from trt_infer_ros.building.precision.scales import format_cache, read_cache
from trt_infer_ros.building.tensorrt.placement import Placement
from trt_infer_ros.building.tensorrt.plan import RECORD_KEY, Plan
from trt_infer_ros.errors import SettingsError
from trt_infer_ros.images.compressed import decode_compressed
from trt_infer_ros.images.encodings import ENCODINGS
from trt_infer_ros.models.labels import class_names
from trt_infer_ros.models.signature import Signature
from trt_infer_ros.replay.baseline import compare, pace_warnings, require_same_bag
from trt_infer_ros.replay.checks import Limits
from trt_infer_ros.replay.report import read_report
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.ros.params_file import format_parameters, parameters_for
from trt_infer_ros.settings import OPTIONS, Settings
from trt_infer_ros.settings.documents import load_yaml
from trt_infer_ros.transport.messages import image, results
from trt_infer_ros.transport.messages.cdr import Header, Writer
from trt_infer_ros.transport.messages.diagnostics import Status, read_diagnostics, write_diagnostics

T = TypeVar("T")

HEADER = Header(1, 2, b"camera")
REPORT = read_report(Path(__file__).resolve().parents[1] / "test/replay/report_v1.json")


class Target(NamedTuple):
    parse: Callable[[bytes, Path], object]  # of the input, and a file that it may write
    seeds: Callable[[], Iterable[bytes]]


def in_memory(read: Callable[[bytes], object]) -> Callable[[bytes, Path], object]:
    return lambda data, _: read(data)


def in_a_file(read: Callable[[Path], T]) -> Callable[[bytes, Path], T]:
    def parse(data: bytes, file: Path) -> T:
        file.unlink(missing_ok=True)  # ext4 flushes a file that is overwritten
        file.write_bytes(data)
        return read(file)

    return parse


def images() -> Iterator[bytes]:
    for name in ENCODINGS:
        writer = Writer().header(HEADER).uint32(4).uint32(4).string(name.encode()).uint8(0)
        yield writer.uint32(32).uint32(384).message(bytes(384))


def pictures() -> Iterator[bytes]:
    for suffix in (".jpg", ".png", ".tiff", ".bmp", ".webp"):
        for shape in ((8, 8), (8, 8, 3), (8, 8, 4)):
            yield cv2.imencode(suffix, np.full(shape, 99, np.uint8))[1].tobytes()
    yield cv2.imencode(".png", np.full((8, 8), 999, np.uint16))[1].tobytes()
    stripes = np.arange(32 * 32 * 3).reshape(32, 32, 3).astype(np.uint8)
    yield cv2.imencode(".ppm", stripes)[1].tobytes()
    for option in (cv2.IMWRITE_JPEG_PROGRESSIVE, cv2.IMWRITE_JPEG_RST_INTERVAL):
        yield cv2.imencode(".jpg", stripes, [option, 1])[1].tobytes()


def compressed_images() -> Iterator[bytes]:
    for format in ("jpeg", "rgb8; jpeg compressed bgr8", "16UC1; compressedDepth png", "h264"):
        yield from (image.write_compressed_image(HEADER, data, format) for data in pictures())


def detections() -> Detections:
    boxes, scores = np.array([[1, 2, 30, 40]] * 2, np.float32), np.array([0.9, 0.5], np.float32)
    return Detections(boxes, scores, np.array([0, 1]), ("car", "person"), False)


def read_bag(file: Path) -> None:
    with Bag(file) as bag:
        for _ in bag.messages():
            pass
        bag.image_topics()


def mcap_files() -> Iterator[bytes]:
    import zstandard
    from mcap.writer import CompressionType, IndexType, Writer

    layouts: list[dict] = [{"compression": codec} for codec in CompressionType]
    layouts += [{"use_chunking": False}, {"index_types": IndexType.NONE}, {"crcs": True}]
    for layout in layouts:
        file = io.BytesIO()
        writer = Writer(file, chunk_size=100, enable_crcs=layout.pop("crcs", False), **layout)
        writer.start("ros2")
        channel = writer.register_channel("/image", "cdr", writer.register_schema(IMAGE, "", b""))
        for time_ns, data in enumerate([b"\0\1\0\0frame", zstandard.compress(b"\0\1\0\0")] * 2):
            writer.add_message(channel, time_ns, data, time_ns)
        writer.finish()
        yield file.getvalue()
    yield zstandard.compress(file.getvalue())


def sqlite_files() -> Iterator[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "bag.db3")
        with closing(sqlite3.connect(file)) as database:
            database.executescript(f"""
                PRAGMA page_size = 512;
                CREATE TABLE topics(id INTEGER PRIMARY KEY, name, type, serialization_format);
                CREATE TABLE messages(id INTEGER PRIMARY KEY, topic_id, timestamp, data);
                CREATE INDEX timestamp_idx ON messages(timestamp);
                INSERT INTO topics VALUES (1, '/image', '{IMAGE}', 'cdr');
            """)
            for size in (10, 200, 200, 700):
                with database:
                    database.execute(
                        "INSERT INTO messages VALUES (NULL, 1, ?, ?)", (size, bytes(size))
                    )
                yield file.read_bytes()


def read_bag_metadata(file: Path) -> None:
    with suppress(DamageError):  # which a bag turns into a warning
        read_metadata(file)


def metadata_files() -> Iterator[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        write_metadata(Path(folder), "bag_0.mcap", [Topic("/image", IMAGE, 3)], 1, 2)
        yield Path(folder, FILE_NAME).read_bytes()


def compare_with_report(file: Path) -> None:
    baseline = read_report(file)
    require_same_bag(baseline, REPORT["bag"])
    pace_warnings(REPORT, baseline)
    compare(REPORT, baseline, Limits())


def reports() -> Iterator[bytes]:
    """Only the fields that a baseline is read for, so that most changes land in one."""
    kept = ("topic", "hz", "latency_ms", "stage_ms")
    cameras = [{key: camera[key] for key in kept} for camera in REPORT["cameras"]]
    report = {key: REPORT[key] for key in ("format_version", "bag", "detections")}
    yield json.dumps(report | {"cameras": cameras, "node": {"score_threshold": 0.25}}).encode()


def name_classes(data: bytes, file: Path) -> None:
    """The first byte chooses the file's suffix."""
    file = file.with_suffix((".txt", ".yaml", ".json")[sum(data[:1]) % 3])
    signature = Signature((), (), {"names": "{0: 'bus', 1: 'car', 2: 'van'}"})
    for name in in_a_file(lambda path: class_names(signature, path, 3))(data[1:], file):
        name.encode()


def label_files() -> Iterator[bytes]:
    texts = (
        "\0# vehicles\r\nbus\r\n\r\n猫\r\n",
        "\0id,name\n0,'bus'\n2: van\n1  car\n",
        '\0Cars;;\n;class_id;name;color\n0;1;"bus; red";red\n1;0;car;\n',
        '\0van 2\n"bus, red" 0\ncar - 1,\n',
        "\0item { id: 1 name: 'bus' }\nitem {\n id: 2\n display_name: '\\303\\251' k { id: 0 } }",
        "\0{0: 'bus', 1: 'car', 2: 'van'}",
        "\1nc: 3\nall: &all {0: bus, 1: no}\nnames:\n  <<: *all\n  2: !!str 'van'\n",
        '\1---\n- bus\n- |\n  car\n- "\\u732b"\n',
        '\2{"id2label": {"0": "bus", "2": null}, "label2id": {"bus": 0}}',
        '\2{"categories": [{"id": 1, "name": "bus"}, {"id": 2, "name": "car"}]}',
    )
    yield from (text.encode() for text in texts)
    yield b"\0" + "bus\ncar\nvan".encode("utf-16")


def read_setting(data: bytes) -> None:
    """A name, a space, then a value as a flag gives it, and as Python or ROS might."""
    name, _, text = data.decode(errors="surrogateescape").partition(" ")
    values = [text]
    with suppress(ValueError, RecursionError):
        values.append(json.loads(text))
    for value in values:
        with suppress(SettingsError):
            Settings.parse({name: value}).changed()


def settings() -> Iterator[bytes]:
    for name in OPTIONS:
        for text in ("1", "[0, 0.5, 1]", '["gpu", "dla:0"]', "640x384", "file:///a%20b"):
            yield f"{name} {text}".encode()
    yield from (b"labels package://vision/labels.txt", b"cache_dir ~/cache")


def rewrite_params_file(file: Path) -> None:
    rewritten = format_parameters(parameters_for("/robot/trt_infer", file))
    load_yaml(rewritten)  # what rcl is handed must be YAML


PARAMS_FILE = b"""\
/**:
  ros__parameters: &shared
    use_sim_time: yes
    mean: [0, 0.5, 1]
    classes: []
robot:
  trt_infer:
    ros__parameters:
      <<: *shared
      model: "~/best.onnx"  # a comment
      qos_overrides: {/image: {depth: 5}}
/*/camera: {ros__parameters: {device: [[1], ~]}}
"""
PLACEMENT_LOG = b"""\
[12/30/2022-14:03:16] [TRT] [W] /Split: DLA only supports slicing 4 dimensional tensors.
Layer '/Split' (SLICE): Unsupported on DLA. Switching this layer's device type to GPU.
Default DLA is enabled but layer /pool is not supported on DLA, falling back to GPU.
DLA supports only 8 subgraphs per DLA core. Switching to GPU for layer conv_6
[DlaLayer] {ForeignNode[/Conv.../Relu]}
[GpuLayer] COPY: Reformatting CopyNode for Network Input images
[GpuLayer] CONSTANT: anchors
"""

TARGETS = {
    "image": Target(in_memory(image.read_image), images),
    "compressed_image": Target(in_memory(image.read_compressed_image), compressed_images),
    "picture": Target(in_memory(decode_compressed), pictures),
    "detections": Target(
        in_memory(results.read_detection_array),
        lambda: [results.DetectionArrayWriter(["car", "person"])(HEADER, detections())],
    ),
    "classification": Target(
        in_memory(results.read_classification),
        lambda: [results.ClassificationWriter(["car", "person"])(HEADER, detections())],
    ),
    "diagnostics": Target(
        in_memory(read_diagnostics),
        lambda: [write_diagnostics(HEADER, [Status(0, "camera", "ok", "", {"total_ms": "1.5"})])],
    ),
    "labels": Target(name_classes, label_files),
    "settings": Target(in_memory(read_setting), settings),
    "params_file": Target(in_a_file(rewrite_params_file), lambda: [PARAMS_FILE]),
    "mcap": Target(in_a_file(read_bag), mcap_files),
    "sqlite": Target(in_a_file(read_bag), sqlite_files),
    "metadata": Target(in_a_file(read_bag_metadata), metadata_files),
    "calibration": Target(in_a_file(read_cache), lambda: [format_cache({"a": 0.1, "b: c": 2})]),
    "plan": Target(
        in_a_file(Plan.read),
        lambda: [Plan(b"ftrt", {RECORD_KEY: {"format_version": 1}}).to_bytes(), b"ftrt\0\0"],
    ),
    "placement": Target(
        in_memory(lambda data: str(Placement.from_log([data.decode(errors="replace")]))),
        lambda: [PLACEMENT_LOG],
    ),
    "report": Target(in_a_file(compare_with_report), reports),
}
