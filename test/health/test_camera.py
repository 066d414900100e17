"""A camera's health, on a clock that the test turns."""

from itertools import cycle

import cv2
import numpy as np
import pytest

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.region import Region
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.telemetry import stats
from trt_infer_ros.telemetry.health import pictures
from trt_infer_ros.telemetry.health.camera import CameraWatch, FramePeriod
from trt_infer_ros.telemetry.health.words import Health
from trt_infer_ros.telemetry.stamps import find_stamp_problem
from trt_infer_ros.transport.messages.cdr import Header

BLACK = np.zeros((120, 160), np.uint8)
SQUARES = np.uint8(np.indices((6, 8)).sum(0) % 2 * 120 + 60).repeat(20, 0).repeat(20, 1)
SMEARED = cv2.GaussianBlur(SQUARES, (0, 0), 4)


class Camera:
    def __init__(self):
        self.now = 100.0
        self.stats = stats.CameraStats(stats.Arrivals("/image"))
        self.period = FramePeriod()
        self.switch_on()
        self.timeout_s = None
        self._noise = np.random.default_rng(0)

    def switch_on(self):
        self.watch = CameraWatch(self.stats, self.period, self.now)

    def word(self, *others):
        health = self.watch.judge(
            self.now, stale_timeout_s=self.timeout_s, explain_silence=str, others=others
        )
        return health.word

    def after(self, seconds):
        self.now += seconds
        return self.word()

    def answer(self, picture=SQUARES, *, noise=2, has_objects=False, took_s=0.01, part=None):
        frame = Frame.from_array(picture + self._noise.integers(0, noise + 1, picture.shape, "u1"))
        job = Job(0, Header.at(0), frame, self.now - took_s)
        job.regions = [Region(frame, *part)] if part else job.regions
        self.stats.arrivals.count()
        self.stats.publish({}, truncated=False)
        self.watch.note_result(job.regions[0], job.received_at, self.now, has_objects)

    def run(self, seconds, send=None, *, hz=30, **options):
        """The words that it goes through."""
        words = []
        for _ in range(round(seconds * hz)):
            self.now += 1 / hz
            (send or self.answer)(**options)
            if (word := self.word()) not in words[-1:]:
                words.append(word)
        return words

    def drop(self, reason):
        self.stats.arrivals.count()
        self.stats.reject(reason, FrameError(reason, "why"))


@pytest.fixture
def camera(monkeypatch):
    camera = Camera()
    monkeypatch.setattr(stats, "perf_counter", lambda: camera.now)
    return camera


def test_results_that_are_only_counted_between_glances_keep_it_ok_and_a_cover_is_noticed(camera):
    noted = []

    def answer_if_needed(**options):
        if camera.now >= camera.watch.next_note_at:
            noted.append(camera.now)
            camera.answer(**options)
        else:
            camera.stats.arrivals.count()
            camera.stats.publish_raw(dict, (), False)

    assert camera.run(4, answer_if_needed) == ["ok"] and len(noted) < 15
    assert min(camera.watch.deadlines()) == pytest.approx(camera.now + 0.5)
    assert camera.run(0.5, answer_if_needed, picture=BLACK)[-1] == "dark"
    camera.timeout_s = 0.2
    camera.word()
    assert camera.watch.next_note_at < camera.now  # a result after that long is news


def test_the_first_result_after_switching_on_is_news_despite_an_earlier_raw_row(camera):
    camera.run(1)
    camera.stats.arrivals.count()
    camera.stats.publish_raw(dict, (), False)
    camera.now += 0.3
    camera.switch_on()
    assert camera.watch.note_result(Region.whole(Frame.from_array(SQUARES)), 0, camera.now, False)


def test_a_camera_that_never_sends_is_starting_and_then_an_error(camera):
    assert [camera.after(2.9), camera.after(0.2)] == ["starting", "no_frames"]
    assert camera.run(1) == ["ok"]


@pytest.mark.parametrize(("hz", "timeout_s"), [(30, 0.5), (10, 0.5), (2, 2.5), (0.2, 25)])
def test_a_dead_camera_is_told_after_five_periods_or_half_a_second(camera, hz, timeout_s):
    assert camera.run(10 / hz, hz=hz) == ["ok"]
    assert [camera.after(timeout_s - 0.02), camera.after(0.04)] == ["ok", "no_frames"]


@pytest.mark.parametrize("has_died", [False, True])
def test_a_silence_while_the_node_stood_still_is_the_node_s_own(camera, has_died):
    camera.run(1)
    camera.watch.note_stall(camera.now, camera.now + 2)
    assert [camera.after(2), camera.after(0.48)] == ["late", "late"]
    if has_died:
        assert camera.now + 0.02 == pytest.approx(max(camera.watch.deadlines()))
        assert camera.after(0.04) == "no_frames"
    else:
        assert camera.run(1) == ["ok"]


def test_further_stalls_do_not_excuse_a_dead_camera(camera):
    camera.run(1)
    words = []
    for _ in range(3):
        camera.watch.note_stall(camera.now, camera.now + 2)
        words.append(camera.after(2))
    assert words == ["late", "no_frames", "no_frames"]


def test_a_pause_does_not_lengthen_the_timeout(camera):
    camera.run(1)
    camera.after(60)
    assert camera.run(1 / 30) == ["ok"]
    assert camera.after(0.51) == "no_frames"


def limp(camera, gaps_s):
    """One frame after each gap. Gives the word at the end of each gap."""
    words = []
    for gap_s in gaps_s:
        words.append(camera.after(gap_s))
        camera.answer()
        camera.word()
    return words


@pytest.mark.parametrize("gaps_s", [[4.2] * 9, [2, 4, 3] * 10])
def test_a_loose_cable_does_not_lengthen_the_timeout(camera, gaps_s):
    camera.run(9, hz=5)
    assert set(limp(camera, gaps_s)) == {"no_frames"}
    assert camera.after(1.01) == "no_frames"


def test_a_steady_new_rate_is_learnt(camera):
    camera.run(1)
    assert limp(camera, [2] * 12) == ["no_frames"] * 10 + ["ok"] * 2
    assert [camera.after(9.9), camera.after(0.2)] == ["ok", "no_frames"]


def test_lost_frames_do_not_lengthen_the_timeout(camera):
    for _ in range(8):
        camera.now += 1
        camera.stats.arrivals.missed += 3
        camera.answer()
        camera.word()
    assert [camera.after(1.24), camera.after(0.02)] == ["ok", "no_frames"]


def test_a_slow_camera_is_still_known_after_it_was_switched_off(camera):
    camera.run(20, hz=0.2)
    for _ in range(4):
        camera.now += 600
        camera.switch_on()
        assert camera.after(4) == "starting"
        camera.answer()
        assert camera.after(4.9) == "ok"
    assert camera.after(21) == "no_frames"


def test_a_timeout_that_is_set_wins(camera):
    camera.timeout_s = 4
    camera.run(1)
    assert [camera.after(3.9), camera.after(0.2)] == ["ok", "no_frames"]


@pytest.mark.parametrize(
    ("picture", "noise", "word", "within_s"),
    [
        (BLACK, 2, "dark", 0.5),
        (BLACK, 0, "dark", 0.5),
        (BLACK + 253, 2, "blinded", 0.5),
        (SMEARED, 2, "blurred", 3.8),
        (SQUARES, 0, "frozen", 3),
    ],
)
def test_a_picture_that_shows_nothing_and_its_recovery(camera, picture, noise, word, within_s):
    assert camera.run(5) == ["ok"]
    assert camera.run(within_s, picture=picture, noise=noise)[-1] == word
    assert camera.run(5, picture=picture, noise=noise) == [word]
    assert camera.run(0.5)[-1] == "ok"


@pytest.mark.parametrize("count", [2, 3, 4, 12])
def test_a_short_loop_of_pictures_is_not_frozen(camera, count):
    loop = cycle([SQUARES + n for n in range(count)])
    assert camera.run(10, lambda: camera.answer(next(loop), noise=0)) == ["ok"]


def test_a_camera_that_was_never_sharp_is_never_ok(camera):
    assert camera.run(2, picture=SMEARED) == ["blurred"]
    camera.run(1, picture=BLACK)
    assert camera.run(3, picture=SMEARED) == ["dark", "blurred"]


def test_a_quick_turn_is_no_blurred_camera(camera):
    camera.run(1)
    assert camera.run(0.6, picture=SMEARED) + camera.run(1) == ["ok", "ok"]


def test_the_frame_in_which_a_cover_hides_the_objects_is_already_dark(camera):
    camera.run(0.5, has_objects=True)
    assert camera.run(1 / 30, picture=BLACK) == ["dark"]


def test_only_the_region_of_interest_is_judged(camera):
    picture = np.hstack([SQUARES, BLACK])
    assert camera.run(1, picture=picture) == ["ok"]
    assert camera.run(1, picture=picture, part=(160, 0, 160, 120))[-1] == "dark"


def test_few_pictures_are_looked_at_although_an_object_flickers(camera, monkeypatch):
    looks = []
    monkeypatch.setattr(pictures, "find_blindness", looks.append)
    monkeypatch.setattr(pictures, "peek", lambda region: None)
    camera.run(10)
    assert 24 <= len(looks) <= 32
    for frame in range(300):
        camera.run(1 / 30, has_objects=frame % 2 == 0)
    assert len(looks) <= 3 * 30


@pytest.mark.parametrize(
    ("reason", "word"),
    [("undecodable", "unreadable"), ("inference_failed", "model_failed"), ("too_old", "late")],
)
def test_frames_that_are_all_dropped(camera, reason, word):
    camera.run(1)
    assert camera.run(1, camera.drop, reason=reason) == ["losing_frames", word]
    assert camera.run(6) == ["losing_frames", "ok"]


def test_a_device_that_stalls_is_late_and_a_slow_one_is_not(camera):
    camera.run(1, took_s=1.0)
    assert camera.run(3, camera.stats.arrivals.count) == ["ok"]
    camera.run(1)
    assert camera.run(1, camera.stats.arrivals.count) == ["ok", "late"]


def test_old_frames_are_late_and_another_clock_is_not(camera):
    camera.run(1)
    camera.stats.arrivals.stamp_problem = find_stamp_problem(10**9, 3 * 10**9, 0, simulated=False)
    assert camera.word() == "late"
    camera.stats.arrivals.stamp_problem = find_stamp_problem(
        10**9, 3000 * 10**9, 0, simulated=False
    )
    assert camera.word() == "ok"


def test_an_error_is_reported_before_a_warning(camera):
    camera.run(4, noise=0)
    assert camera.word(Health("losing_frames"), Health("no_depth")) == "no_depth"


def test_other_figures_are_no_change_of_health():
    assert Health("late", "1.5 s old").is_like(Health("late", "12 s old"))
    assert not Health("no_frames", "no publisher").is_like(Health("no_frames", "wrong type"))


def test_a_model_that_an_urgent_one_leaves_no_time_is_late_and_names_it(camera):
    camera.stats.arrivals.count()
    messages = []
    for _ in range(40):
        camera.now += 0.1
        camera.stats.arrivals.count()
        camera.stats.drop("superseded")
        health = camera.watch.judge(
            camera.now, stale_timeout_s=None, explain_silence=str, ahead=["people"]
        )
        messages.append(health.message)
    assert messages[25].startswith("starting")
    assert messages[-1].startswith("late") and "priority of people" in messages[-1]


def test_a_camera_that_comes_back_is_not_ok_before_its_picture_is_judged(camera):
    assert camera.run(2)[-1] == "ok"
    assert camera.after(1) == "no_frames"
    camera.stats.arrivals.count()
    assert camera.word() == "starting"
    camera.answer(BLACK)
    assert camera.word() == "dark"
