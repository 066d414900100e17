"""One list of objects from several cameras."""

import math

import numpy as np
import pytest
from support.driving import SCENES, Drive, Person, score
from support.tracks import as_detections

from trt_infer_ros.settings import Settings
from trt_infer_ros.steps.fusion.fuser import Fuser
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.spatial import Boxes3D

PERSON = 0.3, 0.5, 1.7


class Cameras:
    """Objects are given by their y, 3 m ahead. Times are seconds."""

    def __init__(self, **options):
        self.fuser = Fuser(Settings(image_topics=("/a", "/b"), **options))

    def see(self, camera, time_s, *places, stamp_s=None, frame=b"odom", size=PERSON, class_ids=0):
        stamp_s = 100 + time_s if stamp_s is None else stamp_s
        found = as_detections([(0, 0, 90, 300)] * len(places), class_ids=class_ids)
        centres = np.array([(3, y, 0.85) for y in places]).reshape(-1, 3)
        sizes = np.tile(size, (len(places), 1))
        header = Header.at(round(stamp_s * 1e9), frame)
        self.fuser.add(camera, Boxes3D(header, found, centres, sizes, 0.0, None), int(time_s * 1e9))
        return [each.id for each in self.objects]

    @property
    def objects(self):
        return self.fuser.objects().objects

    @property
    def problem(self):
        return self.fuser.find_problem((0, 1))


@pytest.mark.parametrize("name", SCENES)
def test_each_person_has_one_id_and_the_right_velocity_after_a_second(name):
    drive = SCENES[name]
    result = score(drive, hz=10)
    assert result.doubles == 0 and result.ids == len(drive.people)
    assert len(result.errors) > 20 and max(result.speed_errors) < 0.15
    assert max(result.errors) < (0.35 if "comes into view" in name else 0.15)
    if "half a metre" in name:
        assert result.missing == 0


@pytest.mark.parametrize("on_floor", [(0, 1), (1,)], ids=["no depth", "one camera has depth"])
@pytest.mark.parametrize(("places", "speed"), [([(2.3, 0)], 0.8), ([(1, 0.25), (1, -0.25)], -0.6)])
def test_feet_that_leave_or_enter_the_picture_give_no_velocity_or_double(places, speed, on_floor):
    drive = Drive(tuple(map(Person, places)), speed=speed, seconds=2, on_floor=on_floor)
    result = score(drive, hz=10)
    assert (result.doubles, result.missing, result.ids) == (0, 0, len(places))
    assert max(result.errors) < 0.3


def test_one_whose_feet_are_out_of_view_is_listed_at_the_nearest():
    drive = Drive((Person((2, 1)),), speed=0.8, seconds=1.8, on_floor=(0, 1))
    *_, (_, (person,)) = drive.lists(hz=10)
    camera = drive.camera_at(0, 1.7)[:2, 3]
    assert math.dist(person.centre[:2], camera) < math.dist((2, 1), camera) - 0.2
    assert np.isnan(person.velocity).all()


def test_two_who_are_each_seen_by_only_one_camera_stay_two():
    cameras = Cameras()
    for time_s in np.arange(0, 1, 0.1):
        cameras.see(0, time_s, 0.25)
        assert cameras.see(1, time_s, -0.25) == [1, 2]


def test_two_who_were_in_one_picture_are_not_merged_when_each_camera_misses_one():
    cameras = Cameras()
    cameras.see(0, 0, 0.15, -0.15)
    cameras.see(0, 0.1, 0.15)
    assert cameras.see(1, 0.1, -0.15) == [1, 2]


def test_a_double_from_one_bad_first_view_is_merged_into_the_older_id():
    cameras = Cameras()
    cameras.see(0, 0, 0)
    assert cameras.see(1, 0, 0.5) == [1, 2]
    cameras.see(1, 0.1, 0.3)
    assert cameras.see(0, 0.1, 0) == [1]


def test_cameras_that_disagree_on_the_class_give_one_object_unless_the_sizes_differ():
    cameras = Cameras()
    cameras.see(0, 0, 0)
    assert cameras.see(1, 0, 0.05, class_ids=1) == [1]
    cameras.see(0, 0.1, 0)
    assert cameras.see(1, 0.1, 0, class_ids=1, size=(0.3, 0.5, 0.5)) == [1, 2]
    assert [each.label for each in cameras.objects] == ["person", "dog"]


def test_one_who_is_cut_by_the_picture_s_edge_does_not_seem_to_move():
    cameras = Cameras()
    widths = [*np.linspace(0.1, 0.5, 9), *[0.5] * 10, *np.linspace(0.5, 0.1, 9)]
    for frame, width in enumerate(widths):
        assert cameras.see(0, frame / 20, width / 2, size=(0.3, width, 1.7)) == [1]
        assert math.hypot(*cameras.objects[0].velocity) < 0.1  # its box's centre does 0.5 m/s


def test_a_walker_who_stops_has_no_velocity_a_second_later():
    cameras = Cameras()
    for time_s in np.arange(0, 3.01, 1 / 15):
        assert cameras.see(0, time_s, 1.4 * min(time_s, 2)) == [1]
    assert math.hypot(*cameras.objects[0].velocity) < 0.15


@pytest.mark.parametrize(
    "stamps",
    [
        lambda camera, time_s: 0,
        lambda camera, time_s: 77,
        lambda camera, time_s: time_s + 5 + 10**6 * camera,
        lambda camera, time_s: (time_s + 5) * camera,
    ],
    ids=["zero", "stuck", "two clocks", "one is zero"],
)
def test_stamps_that_are_no_shared_time_still_give_the_speed(stamps):
    cameras = Cameras()
    for time_s in np.arange(0, 1.5, 0.05):
        for camera in (0, 1):
            at_s = time_s + 0.02 * camera
            assert cameras.see(camera, at_s, at_s, stamp_s=stamps(camera, at_s)) == [1]
    assert cameras.objects[0].velocity[1] == pytest.approx(1, abs=0.02) and not cameras.problem


def test_a_late_camera_is_joined_at_its_own_stamp():
    cameras = Cameras()
    for time_s in np.arange(0, 1.5, 0.1):
        cameras.see(0, time_s, 2 * time_s)
        cameras.see(1, time_s, 2 * (time_s - 0.3), stamp_s=99.7 + time_s)
    (walker,) = cameras.objects
    assert (walker.centre[1], walker.velocity[1]) == pytest.approx((2.8, 2), abs=0.02)
    assert cameras.fuser.objects().header.stamp_ns == 101_400_000_000


def test_there_is_no_list_while_a_camera_is_silent_and_its_objects_stay_until_then():
    cameras = Cameras()
    cameras.see(0, 0)
    assert "/b has no recent" in cameras.problem
    cameras.see(1, 0, 1)
    assert cameras.see(0, 0.45) == [1] and not cameras.problem
    cameras.see(0, 0.55)
    assert "/b has no recent" in cameras.problem
    assert not cameras.fuser.find_problem([0])


def test_a_slow_camera_is_not_stale():
    cameras = Cameras()
    for frame in range(40):
        if frame % 10 == 0:
            cameras.see(1, frame / 10, 1)
        ids = cameras.see(0, frame / 10)
        assert frame < 10 or (ids == [1] and not cameras.problem)


@pytest.mark.parametrize(("memory_s", "again"), [(None, [1]), (0.5, [2])])
def test_one_who_is_not_found_leaves_the_list_and_keeps_the_id_for_a_while(memory_s, again):
    cameras = Cameras(track_memory_s=memory_s)
    cameras.see(0, 0, 0)
    assert cameras.see(0, 0.1) == [1]
    assert cameras.see(0, 0.3) == []
    assert cameras.see(0, 1, 0) == again


def test_cameras_in_different_frames_are_not_joined():
    cameras = Cameras()
    cameras.see(0, 0, 0, frame=b"a")
    assert not cameras.fuser.find_problem([0])
    cameras.see(1, 0, 0, frame=b"b")
    assert cameras.problem.endswith("frames a and b.\nSet target_frame.")


def test_a_bag_that_loops_starts_anew():
    cameras = Cameras()
    cameras.see(0, 0, 0)
    assert cameras.see(0, 0.1, 0.2, stamp_s=50) == [2]
    assert not cameras.objects[0].velocity.any()
