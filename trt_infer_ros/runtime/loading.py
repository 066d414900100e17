"""Loads a model on its devices, on a thread of its own, so that no running model is held up."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trt_infer_ros import backends
from trt_infer_ros.backends.runner import Runner
from trt_infer_ros.backends.substitute import UnusedDeviceError
from trt_infer_ros.errors import InferenceError, ModelError
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.source import checksum_of
from trt_infer_ros.runtime.cost import CostCurve, measure_cost
from trt_infer_ros.settings import Device, RuntimeSettings
from trt_infer_ros.telemetry.activities import LOADING

log = logging.getLogger(__name__)

POLL_S = 0.1
CHECKSUM = "model_sha256"  # among a runner's facts
Cancelled = Callable[[], bool]
OpenRunner = Callable[[RuntimeSettings, Device], Runner]


def open_with_checksum(settings: RuntimeSettings, device: Device) -> Runner:
    """Opens a runner whose facts have the SHA-256 of the very file that it has read."""
    checksum = checksum_of(settings)
    while True:
        runner = backends.open_runner(settings, device)
        try:
            afterwards = checksum_of(settings)
        except BaseException:
            runner.close()
            raise
        if afterwards == checksum:
            runner.facts[CHECKSUM] = checksum
            return runner
        runner.close()
        log.warning("%s was replaced while it loaded: loading it again", settings.model)
        checksum = afterwards


class LoadedRunner(NamedTuple):
    """A model on one device, warmed up."""

    name: str  # of the device that really runs it, such as gpu:0; gpu:0#2 for a second on it
    device: Device  # the one that was asked for
    runner: Runner
    cost: CostCurve


@dataclass
class LoadedModel:
    """A model on all its devices, which no lane runs yet."""

    runners: list[LoadedRunner] = field(default_factory=list)
    unused: dict[str, str] = field(default_factory=dict)  # why a device has no runner, by name

    @property
    def model(self) -> Model:
        return self.runners[0].runner.model

    @property
    def checksum(self) -> str | None:
        """The SHA-256 of its file, unless it is closed or was opened without one."""
        if not self.runners:
            return None
        return self.runners[0].runner.facts.get(CHECKSUM)

    def close(self) -> None:
        while self.runners:
            self.runners.pop().runner.close()


class Loader(threading.Thread):
    """Loads and warms up each device in turn, so that none disturbs another's timing."""

    def __init__(
        self,
        settings: RuntimeSettings,
        devices: Sequence[Device],
        open_runner: OpenRunner,
        *,
        measure: bool,
    ) -> None:
        """Without `measure`, a batch's cost is not measured: only live cameras need it."""
        # A daemon, so that a build does not keep the process alive.
        super().__init__(name="loading", daemon=True)
        self._settings = settings
        self._devices = devices
        self._open_runner = open_runner
        self._measure = measure
        self._loaded = LoadedModel()
        self._error: BaseException | None = None
        self._lock = threading.Lock()
        self._has_ended = False
        self._is_abandoned = False

    def load(self, cancelled: Cancelled) -> LoadedModel:
        """Raises InterruptedError once `cancelled`. A build that has begun goes on by itself."""
        self.start()
        try:
            while self.is_alive():
                self.join(POLL_S)
                if cancelled():
                    raise InterruptedError
            if self._error:
                raise self._error
        except BaseException:
            self._abandon()
            raise
        return self._loaded

    def _abandon(self) -> None:
        with self._lock:
            self._is_abandoned = True
            if self._has_ended:
                self._loaded.close()

    def run(self) -> None:
        try:
            for name, device in zip(_unique_names(self._devices), self._devices, strict=True):
                if not self._is_abandoned:
                    with LOADING.running():
                        self._load_on(name, device)
        except BaseException as error:
            self._error = error
        with self._lock:
            self._has_ended = True
            if self._is_abandoned:
                self._loaded.close()

    def _load_on(self, name: str, device: Device) -> None:
        try:
            runner = self._open_runner(self._settings, device)
        except UnusedDeviceError as error:
            log.warning("%s", error)
            self._loaded.unused[name] = str(error)
            return
        # The GPU may have taken a DLA's place.
        real_name = name.replace(str(device), runner.facts.get("device", str(device)))
        if real_name != name:
            self._loaded.unused[name] = (
                f"{name} is not used, because no engine gives the right results on it.\n"
                f"See the status of {real_name}, which runs in its place."
            )
        try:
            cost = self._warm_up(runner, real_name)
        except BaseException:
            runner.close()
            raise
        self._loaded.runners.append(LoadedRunner(real_name, device, runner, cost))

    def _warm_up(self, runner: Runner, name: str) -> CostCurve:
        if not self._measure:
            return CostCurve({1: 0.0}, runner.max_batch)
        try:
            return measure_cost(runner, runner.model.selection(self._settings))
        except InferenceError as error:
            raise ModelError(
                f"the model fails on a blank frame on {name}: {error}\n"
                "Check input_size, set max_batch:=1, or export the model again."
            ) from error


def _unique_names(devices: Sequence[Device]) -> list[str]:
    seen = Counter[Device]()
    names = []
    for device in devices:
        seen[device] += 1
        names.append(f"{device}#{seen[device]}" if seen[device] > 1 else str(device))
    return names
