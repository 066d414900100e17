"""Many recordings: an output for each, and spreading them over a Ray cluster."""

import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from trt_infer_ros.errors import InferenceError, SetupError, require
from trt_infer_ros.inputs import FILE_OPTIONS
from trt_infer_ros.signals import CLEAN_UP_S, handlers_restored
from trt_infer_ros.storage import fix_for
from trt_infer_ros.tools.process.request import Request
from trt_infer_ros.tools.process.resume import Result, resume


def name_outputs(sources: Sequence[Path], folder: Path, suffix: str) -> list[Path]:
    """Names each output after its source, with as many parent folders as make the names differ."""
    paths = [Path(os.path.abspath(each)) for each in sources]
    if len(set(paths)) < len(paths):
        raise SetupError("a recording is given twice.\nGive each once.")
    longest = max(len(each.parts) for each in paths)
    for depth in range(longest):
        for with_suffix in (False, True):
            names = [_output_name(path, depth, with_suffix) for path in paths]
            if len(set(names)) == len(names):
                return [folder / f"{name}{suffix}" for name in names]
    raise SetupError("the recordings' names cannot be told apart.\nRename some.")


def _output_name(source: Path, depth: int, with_suffix: bool) -> str:
    """The source's name, after those of the `depth` nearest folders above it."""
    folders = source.parts[1:-1]
    first = max(len(folders) - depth, 0)
    name = source.name if with_suffix else source.stem
    return "-".join([*folders[first:], name]).replace(".", "_")


def on_ray(
    address: str, requests: Sequence[Request], *, overwrite: bool
) -> Generator[tuple[Request, Result], None, None]:
    """Each recording is a task of Ray's, which asks for one GPU. They come back as they end."""
    ray = require("ray", package="ray", purpose="--ray")
    stdout: Any = _OwnStdout()
    with redirect_stdout(stdout):
        try:
            _connect(ray, address)
            with _marker_in(requests[0].output.parent) as marker:
                yield from _run_tasks(ray, requests, marker, overwrite=overwrite)
        finally:
            with redirect_stdout(sys.stderr):  # it prints the lines that it has held back
                ray.shutdown()


class _OwnStdout:
    """Standard output for the thread that made it, and standard error for the others.

    Ray's threads print its news, such as a node's death, where it would break the JSON.
    """

    def __init__(self) -> None:
        self._stdout = sys.stdout
        self._thread = threading.current_thread()

    def __getattr__(self, name: str) -> Any:
        if threading.current_thread() is self._thread:
            return getattr(self._stdout, name)
        return getattr(sys.stderr, name)


@contextmanager
def _marker_in(folder: Path) -> Iterator[Path]:
    """A new file, by which a worker knows that it has the same output folder."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(prefix=".trt-infer-ray-", dir=folder)
    except OSError as error:
        raise SetupError(f"cannot write in {folder}: {error.strerror}.\n{fix_for(error)}") from None
    os.close(descriptor)
    try:
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)


def _run_tasks(
    ray: ModuleType, requests: Sequence[Request], marker: Path, *, overwrite: bool
) -> Iterator[tuple[Request, Result]]:
    gpus = 0
    if any(map(wants_gpu, requests)) and ray.cluster_resources().get("GPU", 0) > 0:
        gpus = 1
    # A process for each, so that one's crash or leak is no other's.
    task = ray.remote(num_gpus=gpus, max_calls=1, max_retries=1)(_on_worker)
    running: dict[Any, Request] = {}
    try:
        for request in requests:
            running[task.remote(request, marker, overwrite)] = request
        while running:
            ready, _ = ray.wait(list(running))
            done = ready[0]
            try:
                result = ray.get(done)
            except ray.exceptions.RayError as error:
                result = InferenceError(f"its worker has failed: {error}")
            yield running.pop(done), result
    finally:
        _stop_workers(ray, list(running))


def wants_gpu(request: Request) -> bool:
    """Whether any of its models, or of their second stages, may run on anything but the CPU."""
    options = request.options
    for prefix in [f"{model}." for model in request.models] or [""]:
        first = options.get(f"{prefix}device") or options.get("device", "")
        second = options.get(f"{prefix}secondary.device") or options.get("secondary.device")
        if first.lower() != "cpu" or (second or first).lower() != "cpu":
            return True
    return False


def _connect(ray: ModuleType, address: str) -> None:
    # A local cluster inherits the mask, and so outlasts a closed terminal until it is shut down.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    try:
        with handlers_restored():
            ray.init(address=address, logging_level="ERROR")
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise SetupError(
            f"there is no Ray cluster at {address}: {error}\n"
            "Start one with 'ray start --head', or use --ray local."
        ) from error
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _on_worker(request: Request, marker: Path, overwrite: bool) -> Result:
    # Ray cancels a task by SIGINT, which a cluster that was started in the background ignores.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not os.path.exists(marker):  # its output would stay on a disk of its own
        return InferenceError(
            f"the Ray node {socket.gethostname()} does not see this computer's {marker.parent}.\n"
            "Give --output a folder that every node has at that path, such as one on NFS."
        )
    return resume(request, overwrite)


def _stop_workers(ray: ModuleType, tasks: list[Any]) -> None:
    """Lets each close its output, since Ray's shutdown would kill it."""
    if tasks:
        with suppress(ray.exceptions.RayError):  # the cluster may have been stopped too
            for each in reversed(tasks):  # those that wait go first, or they would start
                ray.cancel(each)
            ray.wait(tasks, num_returns=len(tasks), timeout=CLEAN_UP_S)


def with_absolute_paths(request: Request) -> Request:
    """A worker runs in another folder, and so may the run that resumes."""
    path_options = (*FILE_OPTIONS, "cache_dir")
    options = dict(request.options)
    for name, value in request.options.items():
        without_prefix = name.rpartition(".")[2]
        if without_prefix in path_options and os.path.exists(value):
            options[name] = os.path.abspath(value)
    return replace(
        request, source=request.source.absolute(), output=request.output.absolute(), options=options
    )
