"""One call of `~/look`, from its request to its reply."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

from trt_infer_ros.results.strict_json import strict_json
from trt_infer_ros.ros.node.sightings import Sighting, Sightings
from trt_infer_ros.runtime.json_line import name_line
from trt_infer_ros.telemetry.findings import Level
from trt_infer_ros.telemetry.health.words import Health

DEPTH_PATIENCE_S = 1.5  # after a 2D result; DDS may still be connecting the depth or its CameraInfo
_NOTHING_WILL_COME = ("model_failed", "disabled", "idle")
_NOTHING_TO_PLACE = ("dark", "blinded")

View = tuple[Sightings, int]  # one model on one camera


class Look:
    """Collects a line for each model on each of its cameras."""

    def __init__(self, views: Sequence[View], timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._asked_at = perf_counter()
        self._views = views
        self._lines: dict[View, dict[str, Any]] = {}
        self._first_seen_at: dict[View, float] = {}

    @property
    def missing(self) -> list[View]:
        return [view for view in self._views if view not in self._lines]

    def advance(self, view: View, health: Health, *, give_up: bool = False) -> None:
        """Writes the view's line, unless a better one is worth waiting for."""
        sightings, camera = view
        now = perf_counter()
        is_due = give_up or now >= self._asked_at + self._timeout_s
        is_due = is_due or health.word in _NOTHING_WILL_COME
        sighting = sightings.latest(camera, self._asked_at)
        if not sighting:
            if is_due:
                self._write(view, None, self._explain_absence(health))
            return
        is_whole = sighting.boxes is not None or not sightings.is_placed(camera)
        waited_s = now - self._first_seen_at.setdefault(view, now)
        if is_whole or is_due or health.word in _NOTHING_TO_PLACE or waited_s > DEPTH_PATIENCE_S:
            if not is_whole and health.word in ("ok", "starting"):
                health = Health("no_depth", "the frame got no 3D result in time.\nAsk again.")
            self._write(view, sighting, health)

    def _explain_absence(self, health: Health) -> Health:
        if health.level == Level.ERROR or health.word in _NOTHING_WILL_COME:
            return health
        return Health(
            "no_frames",
            f"no frame was answered within look_timeout_s ({self._timeout_s:g} s).\n"
            "Check the camera and max_rate_hz, or raise look_timeout_s.",
        )

    def _write(self, view: View, sighting: Sighting | None, health: Health) -> None:
        sightings, camera = view
        model = sightings.model
        fields = name_line(model.lane.name, model.cameras[camera].image)
        if sighting:
            fields |= sighting.as_json()
        fields["health"] = health.word
        fields["health_message"] = health.message
        self._lines[view] = fields

    @property
    def success(self) -> bool:
        """Whether a camera is switched on, and each that is can be trusted."""
        words = {line["health"] for line in self._lines.values()}
        return words - {"disabled"} == {"ok"}

    @property
    def message(self) -> str:
        return strict_json([self._lines[view] for view in self._views])
