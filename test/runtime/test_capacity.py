"""Whether the models' rates and deadlines fit their devices, and where each should go."""

import pytest

from trt_infer_ros.runtime.capacity import Demand, find_shortfalls, place

PEOPLE, FLOOR = Demand("people", 30, 0.004, 1, 20), Demand("floor", 30, 0.025)


def test_rates_and_deadlines_that_fit_bring_no_finding():
    assert find_shortfalls({"gpu:0": [PEOPLE, FLOOR]}) == []


@pytest.mark.parametrize(
    ("device", "people", "floor", "cause", "fix"),
    [
        ("gpu:0", PEOPLE, FLOOR._replace(hz=60), "need 162%", "Lower floor.max_rate_hz to 32"),
        ("gpu:0", PEOPLE._replace(priority=0), FLOOR, "25.0 ms for floor", "people.priority to 1"),
        ("dla:0", PEOPLE, FLOOR, "25.0 ms for floor", "give floor.device another"),
        ("gpu:0", PEOPLE._replace(deadline_ms=3), FLOOR, "takes 4.0 ms", "deadline_ms above 4.0"),
    ],
)
def test_a_shortfall_says_what_to_change(device, people, floor, cause, fix):
    (finding,) = find_shortfalls({device: [people, floor]})
    assert cause in finding.message and fix in finding.fix


def on_each(demand, gpu_ms, dla_ms):
    times = {"gpu:0": gpu_ms, "dla:0": dla_ms, "dla:1": dla_ms}
    return {device: demand._replace(seconds=ms / 1e3) for device, ms in times.items()}


def test_the_urgent_model_keeps_the_gpu_and_others_leave_it_as_it_fills():
    light = {"people": on_each(PEOPLE, 3, 9), "floor": on_each(FLOOR, 3, 9)}
    assert set(place(light, {}).values()) == {"gpu:0"}
    heavy = {"floor": on_each(FLOOR, 14, 20), "depth": on_each(FLOOR, 13, 20)}
    heavy["people"] = on_each(PEOPLE, 15, 30)
    assert place(heavy, {}) == {"people": "gpu:0", "floor": "dla:0", "depth": "dla:1"}
    assert place({"floor": light["floor"]}, {"gpu:0": [FLOOR._replace(hz=36)]})["floor"] == "dla:0"
