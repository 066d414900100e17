"""The nodes that are compared, and what they are all given."""

import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import cv2
import numpy as np

from trt_infer_ros.bags import BagWriter
from trt_infer_ros.bags.contents import COMPRESSED_IMAGE, IMAGE
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.files import read_source
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import write_compressed_image, write_image

MOST_PHOTOS = 32  # each station holds them all in memory
THRESHOLD = 0.25  # both nodes' default
JPEG_QUALITY = 90
STOP_S = 15
SHOW_STACKS = signal.SIGURG  # for a scenario that hangs; other processes ignore it
Size = tuple[int, int]
HD, VGA = (1920, 1080), (640, 480)

USUAL, OURS = "usual node", "this node"
EARLIER = "the other checkout"
HEALTH_TIMED = "this node, with its health timed"
USUAL_FOR = {task: f"usual node, {task}" for task in ("masks", "labels")}
_NODE, _ABLATED = ("trt_infer_ros", "node"), "benchmarks.ablated"
COMMANDS = {
    USUAL: ("benchmarks.usual_node",),
    **{name: ("benchmarks.usual_task_nodes", task) for task, name in USUAL_FOR.items()},
    OURS: _NODE,
    EARLIER: _NODE,
    HEALTH_TIMED: ("benchmarks.health", "node"),
    "without CUDA graphs": (*_NODE, "--cuda-graph=false"),
    "without GPU stages": (*_NODE, "--gpu-stages=false"),
    "without pinned memory": (*_NODE, "--memory=pageable"),
    "without skipping rows": (_ABLATED, "rows"),
    "without packed results": (_ABLATED, "packing"),
    "without its own take": (_ABLATED, "take"),
    "without allocator tuning": (_ABLATED, "allocator"),
    "without polling": (*_NODE, "--wait=sleep"),
}
ABLATIONS = [name for name in COMMANDS if name.startswith("with")]


@dataclass(frozen=True)
class Rig:
    """One model file, and bags of the same photos."""

    model: Path
    photos: Path
    folder: Path
    flags: Sequence[str] = ()  # for every node of this package
    task_models: Mapping[str, Path] = field(default_factory=dict)
    baseline: Path | None = None  # another checkout of this package

    @property
    def device(self) -> str:
        return "cpu" if self.model.suffix == ".onnx" else "gpu"

    def pictures(self, size: Size) -> list[np.ndarray]:
        photos = islice(read_source(str(self.photos)), MOST_PHOTOS)
        return [Frame.from_array(photo).resized(*size).pixels for photo in photos]

    def bag(self, size: Size, *, jpeg: bool = False) -> Path:
        path = self.folder / f"{size[0]}x{size[1]}{'-jpeg' * jpeg}"
        if not path.exists():
            kind, write = (COMPRESSED_IMAGE, _as_jpeg) if jpeg else (IMAGE, _as_image)
            with BagWriter(path) as bag:
                for place, picture in enumerate(self.pictures(size), 1):
                    bag.write("/camera", kind, place * 10**9, write(picture))
        return path


def _as_image(picture: np.ndarray) -> bytes:
    return write_image(Header(), Frame.from_array(picture))


def _as_jpeg(picture: np.ndarray) -> bytes:
    jpeg = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
    return write_compressed_image(Header(), jpeg, "bgr8; jpeg compressed bgr8")


class Contender(NamedTuple):
    """A node's running process."""

    name: str
    process: subprocess.Popen[bytes]
    printed: IO[str]  # the usual node's `total` for each frame, which it publishes nowhere

    def check(self) -> None:
        if self.process.poll() is not None:
            raise InferenceError(f"{self.name} has ended with status {self.process.returncode}")


@contextmanager
def running(rig: Rig, name: str, topics: Sequence[str], *flags: str) -> Iterator[Contender]:
    """The node is in its first topic's namespace. Its log is shown if anything goes wrong."""
    words = [f"--model={rig.model.resolve()}", f"--image-topics={','.join(topics)}"]
    if name.startswith(USUAL):
        words += flags
    else:
        words += [f"--device={rig.device}", "--class-id-format=index", *rig.flags, *flags]
        words += ["--ros-args", "-r", f"__ns:=/{topics[0].split('/')[1]}"]
    command = [sys.executable, "-X", "faulthandler", "-m", *COMMANDS[name], *words]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        tempfile.NamedTemporaryFile() as output,
        Path(output.name).open() as printed,
    ):
        folder = rig.baseline if name == EARLIER else None  # Python looks there first
        process = subprocess.Popen(command, stdout=output, stderr=log, cwd=folder)
        went_well = False
        try:
            yield Contender(name, process, printed)
            went_well = True
        finally:
            process.send_signal(signal.SIGINT)
            try:
                status = process.wait(STOP_S)
            except subprocess.TimeoutExpired:
                process.send_signal(signal.SIGABRT)  # which logs where each thread is
                status = process.wait()
            if status not in (0, -signal.SIGINT) or not went_well:
                log.seek(0)
                print(f"{name} ended with status {status}:\n{log.read()[-3000:]}", file=sys.stderr)
