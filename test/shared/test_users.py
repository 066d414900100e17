"""Who may read whose frames. The users are numbers that these tests' own children take."""

import os

import pytest

from trt_infer_ros.errors import FrameError
from trt_infer_ros.transport.shared.address import socket_path

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become other users")

DRIVER, ROBOT, VIDEO = 61_001, 61_002, 61_100


def test_another_user_is_refused_both_ways(start, language, topic, connect):
    camera, reader = start(language), start()
    camera("become", DRIVER, VIDEO)
    camera("open", topic)
    reader("become", ROBOT, VIDEO)
    for group in ((), (VIDEO,)):
        assert reader.ask("connect", topic, *group).startswith(f"user {DRIVER} offers")
    # The file's permissions do not stop root, so each side must refuse by itself.
    for group in (None, DRIVER):
        with pytest.raises(FrameError, match=f"user {DRIVER} offers") as refusal:
            connect(group=group)
        assert refusal.value.reason == "bad_offer"
    socket_path(topic).chmod(0o666)
    unwary = connect(group=DRIVER)
    camera.send(1)
    with pytest.raises(EOFError):
        unwary.receive(wait=False)
    assert camera.ask("readers") == "0"


def test_a_group_that_both_name_is_admitted(start, language, topic, connect):
    camera, member, outsider = start(language), start(), start()
    camera("become", DRIVER, VIDEO)
    assert camera.ask("open", topic, VIDEO + 1).startswith("this user is not in the group")
    assert not socket_path(topic).exists()
    camera("open", topic, VIDEO)
    member("become", ROBOT, VIDEO)
    outsider("become", ROBOT + 1)
    assert outsider.ask("connect", topic, VIDEO).startswith(f"user {DRIVER} offers")
    for group in ((), (VIDEO + 1,)):
        assert member.ask("connect", topic, *group).startswith(f"user {DRIVER} offers")
    member("connect", topic, VIDEO)
    camera.send(5)
    assert member.ask("take") == "[5]" and camera.ask("readers") == "1"


def test_another_users_dead_socket_is_explained(camera, start, language, topic):
    camera.kill()
    other = start(language)
    other("become", DRIVER)
    assert other.ask("open", topic).endswith("stop their camera and remove it.")
