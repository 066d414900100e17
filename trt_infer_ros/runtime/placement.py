"""Turns measured costs into demands, and finds devices for the models that name none."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from trt_infer_ros.errors import TrtInferError
from trt_infer_ros.runtime.capacity import USUAL_HZ, Demand, place
from trt_infer_ros.runtime.cost import CostCurve
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.runtime.loading import LoadedModel
from trt_infer_ros.settings import Device, Settings
from trt_infer_ros.settings.groups import MAX_CAMERAS
from trt_infer_ros.settings.values import Tiles

log = logging.getLogger(__name__)

Load = Callable[[Settings], LoadedModel]


def demands_of(
    lanes: Sequence[Lane], rates: Mapping[Lane, float] | None = None
) -> dict[str, list[Demand]]:
    """By device. `rates` are those that each lane's cameras have shown, in place of usual ones."""
    demands: dict[str, list[Demand]] = {}
    for lane in lanes:
        if rates is not None and not rates[lane]:
            continue
        workers = [each for each in lane.workers if not each.error]
        own = [_demand(lane.settings, each.state.cost) for each in workers]
        speed = sum(1 / each.seconds for each in own)
        for worker, demand in zip(workers, own, strict=True):
            hz = demand.hz if rates is None else rates[lane]
            share = 1 / demand.seconds / speed  # its devices take frames by their speeds
            demands.setdefault(worker.name, []).append(demand._replace(hz=hz * share))
    return demands


class RateMeter:
    """The rates at which lanes are given frames. It counts, so a burst after a stall is no rate."""

    def __init__(self) -> None:
        self._frames: dict[Lane, int] = {}

    def read(self, lanes: Sequence[Lane], seconds: float) -> dict[Lane, float]:
        """The mean of each lane's cameras, over the `seconds` since the last call."""
        rates = {}
        for lane in lanes:
            frames = 0
            for stats in lane.stats.values():
                counts = stats.counts()
                frames += counts.received - counts.dropped["rate_limited"]
            rates[lane] = (frames - self._frames.get(lane, frames)) / len(lane.stats) / seconds
            self._frames[lane] = frames
        return rates


def _demand(settings: Settings, cost: CostCurve) -> Demand:
    regions = 0
    rates = []
    for camera in settings.cameras:
        regions += (settings.for_camera("tiles", camera) or Tiles()).regions
        rates.append(settings.for_camera("max_rate_hz", camera) or USUAL_HZ)
    counted = min(regions, MAX_CAMERAS)
    seconds = cost.seconds_to_drain(counted, as_measured=True) * regions / counted
    hz = sum(rates) / len(rates)
    return Demand(settings.name, hz, seconds, settings.priority, settings.deadline_ms)


def choose_devices(
    models: Sequence[Settings], devices: Sequence[Device], running: Sequence[Lane], load: Load
) -> dict[str, Device]:
    """By the model's name. Each is tried on the GPU and on one of the DLA cores, which are alike.

    A model that runs on neither is left out.
    """
    options: dict[str, dict[str, Demand]] = {}
    for settings in models:
        by_kind: dict[str, Demand | None] = {}
        for device in devices:
            if device.kind not in by_kind:
                by_kind[device.kind] = _measure(settings, device, load)
            if demand := by_kind[device.kind]:
                options.setdefault(settings.name, {})[str(device)] = demand
    chosen = place(options, demands_of(running))
    for model, device_name in chosen.items():
        costs = (f"{each.seconds * 1e3:.1f} ms on {name}" for name, each in options[model].items())
        log.info("%s goes to %s. It takes %s", model, device_name, ", ".join(costs))
    return {model: Device.parse(name) for model, name in chosen.items()}


def _measure(settings: Settings, device: Device, load: Load) -> Demand | None:
    try:
        loaded = load(replace(settings, device=(device,)))
    except TrtInferError as error:
        log.info("%s cannot go to %s: %s", settings.name, device, error)
        return None
    try:
        if loaded.unused:  # the GPU has taken the DLA's place
            return None
        return _demand(settings, loaded.runners[0].cost)
    finally:
        loaded.close()
