"""Whether the devices can meet the models' rates and deadlines, and where a model should go."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trt_infer_ros.telemetry.findings import Finding, Level

USUAL_HZ = 30.0  # of a camera that has sent nothing yet
FULL = 0.95  # of a device's time; above that, frames queue up


class Demand(NamedTuple):
    """What one model asks of one device."""

    model: str  # its name, if the node has several
    hz: float
    seconds: float  # for one frame of each of its cameras
    priority: int = 0
    deadline_ms: float | None = None

    @property
    def load(self) -> float:
        return self.hz * self.seconds

    @property
    def title(self) -> str:
        return self.model or "the model"

    def option(self, name: str) -> str:
        return f"{self.model}.{name}" if self.model else name


def find_shortfalls(demands: Mapping[str, Sequence[Demand]]) -> list[Finding]:
    """The rates and deadlines that cannot be met. `demands` are by device."""
    findings = []
    for device, own in demands.items():
        if sum(each.load for each in own) > FULL:
            findings.append(_overload(device, own))
        for demand in own:
            if demand.deadline_ms and _worst_ms(device, demand, own) > demand.deadline_ms:
                findings.append(_missed_deadline(device, demand, own))
    return findings


def _overload(device: str, demands: Sequence[Demand]) -> Finding:
    load = sum(each.load for each in demands)
    shares = ", ".join(f"{each.title} {each.load:.0%} at {each.hz:.3g} Hz" for each in demands)
    # The least urgent models give way first, each as far as is needed.
    excess = load - FULL
    least_load = FULL / (10 * len(demands))  # that is left to each
    changes = []
    for demand in sorted(demands, key=lambda each: (each.priority, -each.load)):
        if excess <= 0:
            break
        spared = min(excess, demand.load - min(0.1 * demand.load, least_load))
        excess -= spared
        hz = (demand.load - spared) / demand.seconds
        changes.append(f"{demand.option('max_rate_hz')} to {0.95 * hz:.2g}")
    return Finding(
        f"load of {device}",
        Level.WARN,
        f"{device} cannot keep up: the rates need {load:.0%} of its time ({shares}).",
        f"Lower {' and '.join(changes)}, or use a faster model or another device.",
    )


def _ahead_of(device: str, demand: Demand, demands: Sequence[Demand]) -> list[Demand]:
    """The models that a frame of this one may have to wait for."""
    others = [each for each in demands if each is not demand]
    ahead = [each for each in others if each.priority >= demand.priority]
    lesser = [each for each in others if each.priority < demand.priority]
    if lesser and not device.startswith("gpu"):  # only a GPU sets a running batch aside
        ahead.append(max(lesser, key=lambda each: each.seconds))
    return ahead


def _worst_ms(device: str, demand: Demand, demands: Sequence[Demand]) -> float:
    waiting_s = sum(each.seconds for each in _ahead_of(device, demand, demands))
    return (waiting_s + demand.seconds) * 1e3


def _missed_deadline(device: str, demand: Demand, demands: Sequence[Demand]) -> Finding:
    assert demand.deadline_ms
    own_ms = demand.seconds * 1e3
    worst_ms = _worst_ms(device, demand, demands)
    cause = f"it takes {own_ms:.1f} ms on {device}"
    fix = "use a faster model, precision or device"
    if own_ms <= demand.deadline_ms:
        ahead = _ahead_of(device, demand, demands)
        rival = max(ahead, key=lambda each: each.seconds)
        names = " and ".join(each.title for each in ahead)
        cause += f", and may wait {worst_ms - own_ms:.1f} ms for {names}"
        fix = f"give {rival.option('device')} another device"
        if rival.priority >= demand.priority and device.startswith("gpu"):
            fix = f"set {demand.option('priority')} to {rival.priority + 1}"
    return Finding(
        f"deadline of {demand.title}",
        Level.WARN,
        f"{demand.title} can miss its deadline of {demand.deadline_ms:g} ms: {cause}.",
        f"Raise {demand.option('deadline_ms')} above {worst_ms:.1f}, or {fix}.",
    )


def place(
    options: Mapping[str, Mapping[str, Demand]], fixed: Mapping[str, Sequence[Demand]]
) -> dict[str, str]:
    """A device for each model, from its demand on each of those that can run it.

    The most urgent and then the heaviest model chooses first. It takes the device that breaks the
    fewest rates and deadlines, and among those the one that would answer it soonest.
    """
    placed = {device: list(demands) for device, demands in fixed.items()}

    def urgency(model: str) -> tuple[int, float]:
        lightest = min(options[model].values(), key=lambda each: each.load)
        return -lightest.priority, -lightest.load

    def badness(device: str, demand: Demand) -> tuple[int, float]:
        together = [*placed.get(device, ()), demand]
        shortfalls = len(find_shortfalls({device: together}))
        load = sum(each.load for each in together)
        if load > FULL:
            return shortfalls, load
        return shortfalls, demand.seconds / (1 - load)  # with the time in the queue

    chosen = {}
    for model in sorted(options, key=urgency):
        device, demand = min(options[model].items(), key=lambda pair: badness(*pair))
        placed.setdefault(device, []).append(demand)
        chosen[model] = device
    return chosen
