"""How a recording went, with the counts that the node has on /diagnostics, by the same names."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.steps.spatial.locator import Locator

Counts = dict[str, int]


@dataclass
class Outcome:
    """How a recording went."""

    frames: int = 0
    skipped: int = 0
    seconds: float = 0.0  # once the model was loaded
    warnings: list[str] = field(default_factory=list)
    cameras: dict[str, Counts] = field(default_factory=dict)  # by topic, with their 3D counts
    devices: dict[str, Counts] = field(default_factory=dict)
    secondary: Counts = field(default_factory=dict)  # empty without a second stage

    def count(self, pipeline: Pipeline, locators: Mapping[int, Locator]) -> None:
        """Takes the counts, once the last frame is done."""
        lane = pipeline.lanes[0]
        for camera, stats in lane.stats.items():
            counts = stats.counts()
            own = {"received": counts.received, "published": counts.published}
            own |= {f"dropped_{reason}": count for reason, count in counts.dropped.items()}
            own["truncated"] = counts.truncated
            if locator := locators.get(camera):
                own |= locator.counts
                if lost := counts.published - locator.counts["frames_located"]:
                    self.warnings.append(f"{lost} frames have no 3D result")
            self.cameras[stats.name] = own
        for each in pipeline.all_lanes:
            for worker in each.workers:
                name = f"{each.name} {worker.name}".lstrip()
                self.devices[name] = {"batches": worker.times.count, "frames": worker.frames}
        if second := pipeline.second_stage_of(lane):
            self.secondary = {"crops": second.crops, "crops_over_cap": second.over_cap}
