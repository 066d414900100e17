"""Whether a camera's stamps can be believed."""

from typing import NamedTuple

# A longer delay, or a negative one, says that the sender's clock is not ours.
CREDIBLE_DELAY_MS = 10_000
USUAL_CAMERA_DELAY_MS = 500
SYNCHRONISED_WITHIN_MS = 10
SLOWEST_TICK_NS = 1_000_000_000  # of a simulator's /clock, which Gazebo sends at 10 Hz
LOOP_NS = 500_000_000  # a stamp that goes back by more shows that a bag has started again


class StampProblem(NamedTuple):
    """Why a frame's age is unknown or too high. Each kind is logged once for a camera."""

    kind: str
    text: str


def delay_ms(then_ns: int, now_ns: int) -> float | None:
    delay = (now_ns - then_ns) / 1e6
    return delay if then_ns > 0 and 0 <= delay < CREDIBLE_DELAY_MS else None


def find_stamp_problem(
    stamp_ns: int, clock_ns: int, in_transit_ms: float, *, simulated: bool
) -> StampProblem | None:
    """What is wrong with a stamp that arrived at `clock_ns`, after `in_transit_ms` on its way."""
    behind_ms = (clock_ns - stamp_ns) / 1e6
    if stamp_ns == 0:
        return StampProblem(
            "zero", "its stamps are zero, so age is unknown.\nHave the driver set them."
        )
    if clock_ns == 0:
        return StampProblem(
            "no clock",
            "use_sim_time is set but nothing publishes /clock, so age is unknown.\n"
            "Play the bag with --clock, or set use_sim_time:=false.",
        )
    if behind_ms < -SYNCHRONISED_WITHIN_MS or behind_ms >= CREDIBLE_DELAY_MS:
        way = "behind" if behind_ms > 0 else "ahead of"
        fix = "Give the camera" if simulated else "Synchronise the clocks; for a bag, give the node"
        return StampProblem(
            "other clock",
            f"its stamps are {abs(behind_ms) / 1e3:.2f} s {way} this node's clock, so age is "
            f"unknown.\n{fix} use_sim_time:=true.",
        )
    if behind_ms - in_transit_ms > USUAL_CAMERA_DELAY_MS:
        return StampProblem(
            "late",
            f"its stamps are {(behind_ms - in_transit_ms) / 1e3:.2f} s old when the frames are "
            "sent, and age includes that.\nCheck the camera's clock, and its driver's buffering.",
        )
    return None
