"""Each frame is let in once, whichever ways it comes."""

import pytest

from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.route import OVERLAP_NS, Route

START_NS, PERIOD_NS, DDS_LATER_NS = 10**18, 33_000_000, 4_000_000


@pytest.fixture
def route():
    return Route()


def admitted(route, numbers, *, shared, stamp=None, later_ns=0):
    """A camera sends each frame in shared memory, and a moment later over DDS."""

    def admits(number):
        sent_ns = START_NS + number * PERIOD_NS + later_ns + (0 if shared else DDS_LATER_NS)
        return route.admits(Header.at(number if stamp is None else stamp), sent_ns, shared=shared)

    return list(filter(admits, numbers))


def test_a_shared_frame_closes_dds_until_the_camera_leaves():
    changes = []
    route = Route(lambda: changes.append(route.is_shared))
    route.leave_shared()
    assert admitted(route, [1], shared=False) == [1] and route.admits(None, 0, shared=False)
    assert admitted(route, [2, 3], shared=True) == [2, 3]
    assert admitted(route, [4], shared=False) == [] and not route.admits(None, 0, shared=False)
    route.leave_shared()
    assert admitted(route, [5], shared=False) == [5] and changes == [True, False]


@pytest.mark.parametrize("stamp", [None, 0], ids=["stamped", "zero stamps"])
def test_what_came_one_way_is_not_let_in_the_other(route, stamp):
    admitted(route, [1, 3], shared=False, stamp=stamp)
    assert admitted(route, [1, 2, 3, 4, 5], shared=True, stamp=stamp) == [2, 4, 5]
    route.leave_shared()
    assert admitted(route, [4, 5, 6], shared=False, stamp=stamp) == [6]
    assert route.duplicates == 4


def test_a_bag_that_is_played_again_later_is_answered_again(route):
    admitted(route, [1, 2], shared=False)
    assert admitted(route, [1, 2], shared=True, later_ns=2 * OVERLAP_NS) == [1, 2]


@pytest.mark.parametrize("stamp", [0, 77])
def test_new_frames_of_a_camera_whose_headers_are_all_alike_are_all_answered(route, stamp):
    assert len(admitted(route, range(40), shared=False, stamp=stamp)) == 40
    assert len(admitted(route, range(40, 60), shared=True, stamp=stamp)) == 20


def test_beside_another_publisher_dds_stays_open_and_only_copies_are_left_out(route):
    route.has_other_publishers = True
    assert admitted(route, [1, 3], shared=True) == [1, 3] and route.needs_dds
    assert admitted(route, [1, 2, 3, 4, 5], shared=False) == [2, 4, 5]
    assert admitted(route, [5, 7], shared=True) == [7]
