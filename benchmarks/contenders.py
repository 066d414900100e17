"""The nodes that are compared, and what they are all given."""

import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from trt_infer_ros.bags.make import make_bag
from trt_infer_ros.images.files import read_source

MOST_PHOTOS = 50  # each station holds them all in memory
THRESHOLD = 0.25  # both nodes' default
FLOOR, USUAL, OURS = "engine alone", "usual node", "this node"
_NODE, _ABLATED = ("trt_infer_ros", "node"), "benchmarks.ablated"
COMMANDS = {
    USUAL: ("benchmarks.usual_node",),
    OURS: _NODE,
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

    @property
    def device(self) -> str:
        return "cpu" if self.model.suffix == ".onnx" else "gpu"

    def pictures(self) -> list[np.ndarray]:
        return list(islice(read_source(str(self.photos)), MOST_PHOTOS))

    def bag(self, size: tuple[int, int]) -> Path:
        path = self.folder / f"{size[0]}x{size[1]}"
        if not path.exists():
            make_bag(self.photos, path, topics=["/camera"], size=size, frames=len(self.pictures()))
        return path


class Contender(NamedTuple):
    process: subprocess.Popen[bytes]
    printed: IO[str]  # the usual node's `total` for each frame, which it publishes nowhere


@contextmanager
def running(rig: Rig, name: str, topics: Sequence[str], *flags: str) -> Iterator[Contender]:
    words = [f"--model={rig.model}", f"--image-topics={','.join(topics)}", *flags]
    if name != USUAL:
        words += [f"--device={rig.device}", "--class-id-format=index"]
    command = [sys.executable, "-m", *COMMANDS[name], *words]
    with (
        tempfile.TemporaryFile("w+") as log,
        tempfile.NamedTemporaryFile() as output,
        Path(output.name).open() as printed,
    ):
        process = subprocess.Popen(command, stdout=output, stderr=log)
        try:
            yield Contender(process, printed)
        finally:
            process.send_signal(signal.SIGINT)
            if process.wait(timeout=60) not in (0, -signal.SIGINT):
                log.seek(0)
                sys.exit(f"{name} ended with status {process.returncode}:\n{log.read()}")
