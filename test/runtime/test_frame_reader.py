import numpy as np
import pytest
from support.encodings import encode, noise

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.runtime.receiver import Arrival
from trt_infer_ros.settings import Settings
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import write_image

SECOND = 10**9
NOW = 1_800_000_000 * SECOND
FRAME = encode(noise(8, 8), "bgr8")


class Camera:
    """A camera with one lane, which has no model and keeps the jobs that it is offered."""

    def __init__(self, **options):
        pipeline = Pipeline(Settings.parse(options | {"device": "cpu"}), ["/image"])
        pipeline.adjust(pipeline.settings)
        self._camera, self._jobs = pipeline.cameras[0], []
        self.stats = pipeline.lanes[0].stats[0]
        pipeline.lanes[0].offer = self._jobs.append

    def send(self, frame=FRAME, *, stamp=NOW - SECOND // 100, clock=NOW, at=0.0):
        self.stats.arrivals.count()
        self._camera.receive(Arrival(write_image(Header.at(stamp), frame), {}, clock, at))
        return self._jobs.pop() if self._jobs else None


@pytest.mark.parametrize(
    ("limit", "wanted"), [(0, 300), (10, 100), (20, 200), (30, 300), (45, 300)]
)
def test_a_jittery_30_hz_camera_gives_the_limited_rate(limit, wanted):
    camera, jitter = Camera(max_rate_hz=limit), np.random.default_rng(0).uniform(0, 0.003, 300)
    passed = sum(bool(camera.send(at=n / 30 + jitter[n])) for n in range(300))
    assert passed == pytest.approx(wanted, rel=0.03)
    assert camera.stats.counts().dropped["rate_limited"] == 300 - passed


@pytest.mark.parametrize(
    ("stamp", "clock", "age", "text"),
    [
        (0, NOW, None, "stamps are zero"),
        (NOW + 37 * SECOND, NOW, None, "37.00 s ahead of"),
        (5000 * SECOND, NOW, None, "s behind"),
        (NOW, 0, None, "nothing publishes /clock"),
        (NOW - 9 * SECOND // 10, NOW, 900, "0.90 s old when"),
    ],
)
def test_an_odd_stamp_is_processed_with_one_warning(caplog, stamp, clock, age, text):
    camera = Camera(max_age_ms=1000)
    for _ in range(3):
        job = camera.send(stamp=stamp, clock=clock)
        assert (job.header.stamp_ns, job.age_on_arrival_ms) == (stamp, age)
    assert caplog.text.count(text) == 1 and text in camera.stats.arrivals.stamp_problem.text
    assert camera.send().age_on_arrival_ms == 10
    assert camera.stats.arrivals.stamp_problem is None


def test_an_age_limit_never_drops_in_silence(caplog):
    camera = Camera(max_age_ms=100)
    assert camera.send()
    assert camera.send(stamp=NOW - SECOND // 5) is None
    assert camera.stats.counts().dropped == {"too_old": 1}
    assert "200 ms old" in caplog.text and "max_age_ms" in camera.stats.last_fault[1]


def test_a_looping_bag_starts_the_latencies_over_and_keeps_the_counts():
    camera = Camera()
    camera.send(stamp=9 * SECOND, clock=9 * SECOND)
    camera.stats.publish({"total": 5.0}, truncated=False)
    assert camera.send(stamp=SECOND, clock=SECOND)
    assert (camera.stats.times.summary(), camera.stats.counts().published) == ({}, 1)


def test_a_guessed_encoding_is_said_once_and_can_be_overruled(caplog):
    generic = encode(noise(8, 8), "8UC3")
    camera = Camera()
    guessed, _, _ = (camera.send(frame) for frame in (generic, FRAME, generic))
    overruled = Camera(camera_encodings="RGB8").send(generic)
    assert caplog.text.count("read as bgr8") == 1
    np.testing.assert_array_equal(overruled.frame.rgb(), guessed.frame.rgb()[..., ::-1])
    with pytest.raises(SettingsError, match="Did you mean 'bayer_rggb8'"):
        Camera(camera_encodings="bayer_rggb")


@pytest.mark.parametrize(("bit_depth", "level"), [(None, 255), ("auto", 255), (12, 64), (16, 4)])
def test_a_10_bit_camera_is_white_unless_the_user_says_otherwise(bit_depth, level):
    infrared = Frame.from_array(np.full((4, 4), 1023, np.uint16))
    assert Camera(bit_depth=bit_depth).send(infrared).frame.rgb().max() == level
