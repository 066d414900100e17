"""Times every device, precision and batch size that was asked for, alone and at once."""

import logging
import statistics
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import cycle, islice
from time import perf_counter
from typing import Any

from trt_infer_ros.backends import open_runner
from trt_infer_ros.backends.runner import Runner
from trt_infer_ros.backends.substitute import refuse_substitute
from trt_infer_ros.errors import SetupError, TrtInferError
from trt_infer_ros.images.files import PHOTOS, read_source
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.settings import Device, Settings
from trt_infer_ros.telemetry.machine.power import PowerMeter

log = logging.getLogger(__name__)

FEWEST_RUNS = 3
PROFILED_RUNS = 10
POWER_PERIOD_S = 0.05


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The speed of one engine at one batch size."""

    device: str
    precision: str
    batch: int
    batches_per_s: float  # back to back, each staged while the one before runs
    ms_per_batch: float  # one at a time, from frames to detections: the median
    device_ms: float  # the engine's share of that
    enqueue_ms: float | None  # the host's time in handing the work over
    sync_wait_ms: float | None
    watts: float | None
    gpu_memory_mib: float | None = None  # the model's own, without CUDA's and TensorRT's libraries
    host_memory_mib: float | None = None

    @property
    def images_per_s(self) -> float:
        return self.batches_per_s * self.batch

    def as_dict(self) -> dict[str, Any]:
        per_image = self.ms_per_batch / self.batch
        return asdict(self) | {"images_per_s": self.images_per_s, "ms_per_image": per_image}


@dataclass
class Sweep:
    """Everything that `sweep` measured, and what it could not."""

    rows: list[Measurement] = field(default_factory=list)
    engines: list[dict[str, Any]] = field(default_factory=list)  # each one's facts
    layers: dict[str, dict[str, float]] = field(default_factory=dict)  # by engine, then by layer
    skipped: list[str] = field(default_factory=list)


def sweep(
    settings: Settings,
    devices: Sequence[Device],
    precisions: Sequence[str],
    batches: Sequence[int],
    *,
    seconds: float,
    layers: bool = False,
) -> Sweep:
    """A combination that cannot run is skipped with its reason, unless none can."""
    result = Sweep()
    errors = []
    for device, precision, sizes in _engines(devices, precisions, batches):
        one = replace(settings, device=(device,), precision=precision, max_batch=max(sizes))
        try:
            _time_engine(result, one, sizes, seconds, layers)
        except TrtInferError as error:
            errors.append(error)
            result.skipped.append(f"{device} {precision}: {str(error).splitlines()[0]}")
    if not result.rows:
        raise errors[0]
    return result


def _engines(
    devices: Sequence[Device], precisions: Sequence[str], batches: Sequence[int]
) -> Iterator[tuple[Device, str, Sequence[int]]]:
    """Each engine's device, its precision, and the batch sizes that it serves."""
    for device in dict.fromkeys(devices):
        if device.kind == "cpu":
            yield device, "auto", batches
            continue
        for precision in precisions:
            if device.kind == "dla":  # its engine has one batch size
                for size in batches:
                    yield device, precision, [size]
            else:
                yield device, precision, batches


def _time_engine(
    result: Sweep, settings: Settings, sizes: Sequence[int], seconds: float, layers: bool
) -> None:
    with open_runner(settings, settings.device[0]) as runner:
        refuse_substitute(runner.facts)
        name = f"{runner.facts['device']} {runner.facts['precision']}"
        if runner.max_batch < min(sizes):
            raise SetupError(f"the model's largest batch is {runner.max_batch}.\nLower --batch.")
        for size in sizes:
            if size > runner.max_batch:
                result.skipped.append(f"{name} batch {size}: the most is {runner.max_batch}.")
                continue
            log.info("timing %s, batch %d", name, size)
            result.rows.append(measure(runner, settings, size, seconds))
        result.engines.append(runner.facts | {"gpu_fallback_layers": runner.gpu_fallback_layers})
        if layers:
            result.layers[f"{name} batch {min(sizes)}"] = runner.layer_ms(min(sizes), PROFILED_RUNS)


def together(
    settings: Settings, devices: Sequence[Device], batches: Sequence[int], seconds: float
) -> list[Measurement]:
    """Each device's figures at the smallest batch, on its engine of the sweep, while all run."""
    batch = min(batches)
    loading = threading.Lock()
    loaded = threading.Barrier(len(devices))

    def run(device: Device) -> Measurement:
        try:
            most = batch if device.kind == "dla" else max(batches)
            with loading:
                runner = open_runner(replace(settings, device=(device,), max_batch=most), device)
            with runner:
                loaded.wait()
                row = measure(runner, settings, min(batch, runner.max_batch), seconds)
                loaded.wait()  # releasing a device stalls the others
                return row
        except BaseException:
            loaded.abort()
            raise

    with ThreadPoolExecutor(len(devices)) as threads:
        futures = [threads.submit(run, device) for device in devices]
    for future in futures:
        error = future.exception()
        if error and not isinstance(error, threading.BrokenBarrierError):
            raise error
    return [future.result() for future in futures]


def measure(runner: Runner, settings: Settings, batch: int, seconds: float) -> Measurement:
    """Spends half of `seconds` on latency, and half on throughput."""
    size = runner.model.preprocessing.size
    selection = runner.model.selection(settings)
    photos = [Frame.from_array(image).resized(*size) for image in read_source(str(PHOTOS))]
    frames = list(islice(cycle(photos), batch))

    def batches(duration: float, fewest: int = FEWEST_RUNS) -> Iterator[list[Frame]]:
        end = perf_counter() + duration
        count = 0
        while count < fewest or perf_counter() < end:
            count += 1
            yield frames

    runner.run_all(batches(seconds / 5, fewest=1), selection)  # lets the clocks rise
    latencies = []
    stages = []
    for _ in batches(seconds / 2):
        start = perf_counter()
        stages.append(runner.run(frames, selection).stage_ms)
        latencies.append((perf_counter() - start) * 1e3)
    with _watts(Device.parse(runner.facts["device"])) as watts:
        start = perf_counter()
        count = len(runner.run_all(batches(seconds / 2), selection))
        rate = count / (perf_counter() - start)
    median = {}
    for stage in stages[0]:
        median[stage] = statistics.median(each[stage] for each in stages)
    return Measurement(
        device=runner.facts["device"],
        precision=runner.facts["precision"],
        batch=batch,
        batches_per_s=rate,
        ms_per_batch=statistics.median(latencies),
        device_ms=median["inference"],
        enqueue_ms=median.get("enqueue"),
        sync_wait_ms=median.get("sync_wait"),
        # The sensors average over up to a second, so the last readings are the truest.
        watts=statistics.mean(watts[-3:]) if watts else None,
        gpu_memory_mib=runner.facts.get("gpu_memory_mib"),
        host_memory_mib=runner.facts.get("host_memory_mib"),
    )


@contextmanager
def _watts(device: Device) -> Iterator[list[float]]:
    readings: list[float] = []
    done = threading.Event()
    with PowerMeter(gpu=device.gpu_index) as meter:
        # A discrete GPU's meter says nothing of the CPU.
        relevant = meter.source and not (device.kind == "cpu" and meter.source.startswith("GPU"))

        def sample() -> None:
            while relevant and not done.wait(POWER_PERIOD_S):
                watts = meter.watts()
                if watts is not None:
                    readings.append(watts)

        sampler = threading.Thread(target=sample, name="watts")
        sampler.start()
        try:
            yield readings
        finally:
            done.set()
            sampler.join()
