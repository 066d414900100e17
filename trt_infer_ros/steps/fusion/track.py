"""One real object: a constant-velocity Kalman filter that allows for partial views."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from trt_infer_ros.transport.messages.objects import FusedObject
from trt_infer_ros.transport.messages.spatial import Boxes3D

NOISE_M = 0.02  # of a box's centre, however near it is
NOISE_PIXELS = 1.5
ACCELERATION_NOISE = 0.05  # m²/s³
FIRST_SPEED = 2.0  # m/s: the standard deviation of a new object's velocity
RESUMED_SPEED = 0.3  # and of one whose distance was unknown, which must not seem to leap
SIZE_MEMORY_S = 1.0  # over which a smaller size is believed
SIZE_NOISE = 0.1  # of a side: a box that differs by less than this is the same view
GATE_WIDTHS = 0.65  # how far two views of one object may differ, in its widths
SMALLEST_GATE_M = 0.05
LIKE_SIZE = 0.7  # the least ratio of sizes, at which an object may change its class
CLASS_MEMORY = 0.9  # what each new view leaves of the earlier votes
WIDTHS_PER_S = 3.5  # how fast an object of unknown distance may move sideways
WALKING_SPEED = 1.5  # and in m/s, however wide it may be
LIKE_LEEWAY = 1.1  # the ratio up to which one view of an unknown distance is as good as another
COAST_NS = 250_000_000  # for how long a better view of the distance is preferred to a newer one
_NEAR_TO_FAR = np.linspace(0, 1, 24)[:, None] ** 2


class Observation(NamedTuple):
    """One object in one camera's frame."""

    time_ns: int
    centre: np.ndarray
    size: np.ndarray
    yaw: float
    noise_m: float
    class_id: int
    label: str
    score: float
    secondary: tuple[str, float] | None
    # Its distance is unknown if it has this centre and size too: it is anywhere between the two.
    furthest: tuple[np.ndarray, np.ndarray] | None

    @property
    def leeway_m(self) -> float:
        if self.furthest is None:
            return 0.0
        return math.dist(self.centre, self.furthest[0])

    def possible_boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """Centres and sizes, [n, 3]."""
        if self.furthest is None:
            return self.centre[None], self.size[None]
        centre, size = self.furthest
        centres = self.centre + _NEAR_TO_FAR * (centre - self.centre)
        return centres, self.size + _NEAR_TO_FAR * (size - self.size)


def observations_of(boxes: Boxes3D, time_ns: int) -> list[Observation]:
    """A far object has fewer pixels for each metre, and so more noise."""
    observations = []
    furthest = boxes.furthest or {}
    for index, found in enumerate(boxes.objects):
        size = boxes.sizes[index].astype(float)
        pixels = max(*found.cxcywh[2:], 1)
        observation = Observation(
            time_ns=time_ns,
            centre=boxes.centres[index].astype(float),
            size=size,
            yaw=boxes.yaw_of(index),
            noise_m=NOISE_M + NOISE_PIXELS * float(size.max()) / pixels,
            class_id=found.class_id,
            label=found.label,
            score=found.score,
            secondary=boxes.objects.secondary(index),
            furthest=furthest.get(index),
        )
        observations.append(observation)
    return observations


class Track:
    """Its three axes share one covariance, of a position and a velocity.

    When the picture's edge or another object hides a part of it, its box's centre moves by half
    of what its size changes. That much of a movement is not taken for a velocity. Nor is any
    movement of a box whose distance is unknown.
    """

    def __init__(self, track_id: int, seen: Observation) -> None:
        self.id = track_id
        self.latest = seen  # of its most likely class
        self.companions: set[int] = set()  # the ids that were in one picture with it
        self._votes = defaultdict(float, {seen.class_id: seen.score})
        self._secondary = seen.secondary
        self._start_at(seen, FIRST_SPEED)

    def _start_at(self, seen: Observation, speed_noise: float) -> None:
        self.time_ns = seen.time_ns  # of its state, which is that of its newest view
        self.position = seen.centre
        self.velocity = np.zeros(3)
        self.size = seen.size
        self.yaw = seen.yaw
        self.leeway_m = seen.leeway_m
        self._furthest = seen.furthest
        self._covariance = np.diag([seen.noise_m**2, speed_noise**2])

    def position_at(self, time_ns: int) -> np.ndarray:
        return self.position + self.velocity * ((time_ns - self.time_ns) / 1e9)

    def as_object(self, time_ns: int) -> FusedObject:
        return FusedObject(
            id=self.id,
            class_id=self.latest.class_id,
            label=self.latest.label,
            score=self.latest.score,
            secondary=self._secondary,
            centre=self.position_at(time_ns),
            size=self.size,
            yaw=self.yaw,
            velocity=np.full(3, np.nan) if self._furthest else self.velocity,
        )

    def as_observation(self) -> Observation:
        return self.latest._replace(
            time_ns=self.time_ns,
            centre=self.position,
            size=self.size,
            yaw=self.yaw,
            furthest=self._furthest,
        )

    def likelihood(self, seen: Observation, most_uncertainty_m: float) -> float:
        """Above 0 if that may be this object. A track that is sure of its place gains more."""
        if seen.furthest or self._furthest:
            return self._likelihood_at_any_distance(seen)
        size = self._size_in_axes_of(seen)
        residual = self._residual(seen)
        slack = np.abs(size - seen.size) / 2
        distance = math.hypot(*np.maximum(np.abs(residual) - slack, 0))
        width = sorted(np.maximum(size, seen.size))[1]
        variance = self._covariance_at(seen.time_ns)[0, 0] + seen.noise_m**2
        uncertainty = min(2 * math.sqrt(variance), most_uncertainty_m)
        gate = max(GATE_WIDTHS * width, SMALLEST_GATE_M) + uncertainty
        weight = 1.0
        if seen.class_id != self.latest.class_id:
            if not _are_alike(size, seen.size):
                return 0.0
            gate /= 2
            weight = 0.25
        if distance > gate:
            return 0.0
        mismatch = (distance + math.hypot(*residual)) / gate
        return weight * math.exp(-mismatch) / (gate + uncertainty)

    def _likelihood_at_any_distance(self, seen: Observation) -> float:
        """By the two possible boxes that agree best. The gate is in widths, so it fits each."""
        own = self.as_observation()._replace(centre=self.position_at(seen.time_ns))
        own_centres, own_sizes = own.possible_boxes()
        centres, sizes = seen.possible_boxes()
        residuals = (centres[:, None] - own_centres) @ _rotation(seen.yaw)
        slack = np.abs(sizes[:, None] - own_sizes) / 2
        slack[..., 2] = (sizes[:, None, 2] + own_sizes[:, 2]) / 2  # either may lack a top or a base
        distances = np.linalg.norm(np.maximum(np.abs(residuals) - slack, 0), axis=2)
        widths = np.median(np.maximum(sizes[:, None], own_sizes), axis=2)
        elapsed_s = min(abs(seen.time_ns - self.time_ns), COAST_NS) / 1e9
        steps = np.minimum(WIDTHS_PER_S * widths, WALKING_SPEED) * elapsed_s
        gates = np.maximum(widths / 2 + steps, SMALLEST_GATE_M)
        mismatches = distances / gates
        row, column = divmod(int(mismatches.argmin()), len(own_sizes))
        if mismatches[row, column] > 1:
            return 0.0
        if seen.class_id == self.latest.class_id:
            return math.exp(-mismatches[row, column])
        return 0.1 * _are_alike(sizes[row], own_sizes[column])

    def update(self, seen: Observation) -> None:
        """A view may be older than the state: cameras differ in their latency."""
        is_as_good = seen.leeway_m <= LIKE_LEEWAY * self.leeway_m
        if not (seen.furthest or self._furthest):
            self._filter(seen)
        elif is_as_good or seen.time_ns - self.time_ns > COAST_NS:
            self._start_at(seen, RESUMED_SPEED)
        self._vote(seen)

    def _filter(self, seen: Observation) -> None:
        elapsed_s = max(seen.time_ns - self.time_ns, 0) / 1e9
        if elapsed_s:
            self.position = self.position_at(seen.time_ns)
            self._covariance = self._covariance_at(seen.time_ns)
            self.time_ns = seen.time_ns
        size = self._size_in_axes_of(seen)
        residual = self._residual(seen)
        to_frame = _rotation(seen.yaw)

        # More of it has come into view.
        growth = np.maximum(seen.size - size, 0) / 2
        slack = np.where(2 * growth > SIZE_NOISE * size, growth, 0)
        revealed = np.clip(residual, -slack, slack)
        self.position = self.position + to_frame @ revealed
        self._covariance[0, 0] += float(revealed @ revealed) * 4**2  # it may be 4 times that
        residual = residual - revealed

        # A part of it is hidden.
        missing = np.maximum(size - seen.size, 0)
        slack = np.where(missing > SIZE_NOISE * size, missing / 2, 0)
        hidden = np.clip(residual, -slack, slack)
        variance = seen.noise_m**2 + float(hidden @ hidden)
        self._correct(to_frame @ (residual - hidden), variance, seen.time_ns)

        share = 1 - math.exp(-elapsed_s / SIZE_MEMORY_S)
        self.position = self.position + share * (to_frame @ hidden)
        self.size = size + 2 * growth - share * missing
        self.yaw = seen.yaw

    def _correct(self, residual: np.ndarray, variance: float, time_ns: int) -> None:
        measured = np.array([1, (time_ns - self.time_ns) / 1e9])
        cross = self._covariance @ measured
        gain = cross / (measured @ cross + variance)
        self.position = self.position + gain[0] * residual
        self.velocity = self.velocity + gain[1] * residual
        self._covariance = self._covariance - np.outer(gain, cross)

    def _vote(self, seen: Observation) -> None:
        for class_id in self._votes:
            self._votes[class_id] *= CLASS_MEMORY
        self._votes[seen.class_id] += seen.score
        if self._votes[seen.class_id] >= self._votes[self.latest.class_id]:
            self.latest = seen
        self._secondary = seen.secondary or self._secondary

    def _covariance_at(self, time_ns: int) -> np.ndarray:
        step_s = (time_ns - self.time_ns) / 1e9
        motion = np.array([[1, step_s], [0, 1]])
        span_s = abs(step_s)
        noise = np.array([[span_s**3 / 3, span_s**2 / 2], [span_s**2 / 2, span_s]])
        moved: np.ndarray = motion @ self._covariance @ motion.T
        return moved + ACCELERATION_NOISE * noise

    def _residual(self, seen: Observation) -> np.ndarray:
        """From where it should be to where it is seen, along the axes of that box."""
        offset: np.ndarray = seen.centre - self.position_at(seen.time_ns)
        return offset @ _rotation(seen.yaw)

    def _size_in_axes_of(self, seen: Observation) -> np.ndarray:
        """A box that is turned by a quarter may have its length and its width swapped."""
        if abs(math.sin(seen.yaw - self.yaw)) < math.sqrt(0.5):
            return self.size
        swapped = self.size[[1, 0, 2]]
        if math.dist(swapped, seen.size) < math.dist(self.size, seen.size):
            return swapped
        return self.size


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """By their two longest sides: the third is often only as deep as a camera sees."""
    sides = np.sort([first, second])[:, 1:]
    return bool(np.all(sides.min(axis=0) >= LIKE_SIZE * sides.max(axis=0)))


def _rotation(yaw: float) -> np.ndarray:
    cos = math.cos(yaw)
    sin = math.sin(yaw)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
