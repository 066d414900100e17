"""No request ends the node, and each is answered."""

import math

import pytest
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.msg import Parameter as ParameterMessage
from rcl_interfaces.msg import ParameterValue
from rcl_interfaces.srv import (
    DescribeParameters,
    GetParameters,
    GetParameterTypes,
    ListParameters,
    SetParameters,
    SetParametersAtomically,
)
from rclpy.parameter import Parameter
from support.encodings import encode
from support.models import scene

from trt_infer_ros.settings import OPTIONS
from trt_infer_ros.settings.options import LIVE

pytestmark = pytest.mark.ros

SCENE = encode(scene(320, 240, red=(10, 10, 90, 90), blue=(200, 100, 300, 200)), "bgr8")
ALLOWED = {
    "unconfigured": {1, "configure", 5, "shutdown"},
    "inactive": {2, "cleanup", 3, "activate", 6, "shutdown"},
    "active": {4, "deactivate", 7, "shutdown"},
    "finalized": set(),
}
LABELS = {"configure", "cleanup", "activate", "deactivate", "shutdown", "create", "destroy"}
LABELS |= {"transition_success", "transition_failure", "transition_error", "%s%n é", "x" * 5000}
ODD_VALUES = [
    *(True, -1, 2**63 - 1, math.nan, -math.inf, 1e308),
    *("9" * 5000, "gpu:" + "9" * 5000, "x" * 20_000, "²", "[[", "%s%n{0}\x1b[2J"),
    *([b"\0", b"\xff"], [True], [-(2**63)], [math.nan], ["9" * 5000], ["x"] * 1000),
]
# The node, with a fault that no check foresees in each kind of callback.
FAULTY_NODE = """
import sys
from rclpy.node import Node
from trt_infer_ros.tools.cli.main import node_main
from trt_infer_ros.ros.node.changes import ParameterChanges

def fail(*_):
    raise ZeroDivisionError("unforeseen")

ParameterChanges.apply = ParameterChanges.poll = Node.describe_parameter = fail
sys.exit(node_main())
"""


@pytest.fixture
def call(peer):
    """As `Peer.call`, but with one client for each service, so that many calls are quick."""
    clients = {}

    def call(kind, service, **fields):
        if service not in clients:
            clients[service] = peer.node.create_client(kind, f"trt_infer/{service}")
            peer.wait(clients[service].service_is_ready)
            peer.spin(0.3)
        future = clients[service].call_async(kind.Request(**fields))
        peer.wait(future.done)
        return future.result()

    return call


def labels(peer):
    return [found.label for found in peer.detect(SCENE)]


def message(name, value):
    return Parameter(name, value=value).to_parameter_msg()


def change(call, wanted):
    field = "id" if isinstance(wanted, int) else "label"
    return call(ChangeState, "change_state", transition=Transition(**{field: wanted})).success


def set_each(call, *parameters):
    return call(SetParameters, "set_parameters", parameters=parameters).results


def set_all(call, *parameters):
    return call(SetParametersAtomically, "set_parameters_atomically", parameters=parameters).result


def test_every_transition_that_a_state_lacks_is_refused(peer, call, colour_model):
    peer.start_node(model=colour_model, autostart=False)
    for state, way_on in (("unconfigured", 1), ("inactive", 3), ("active", 7), ("finalized", None)):
        wrong = {*range(256), *LABELS} - ALLOWED[state]
        assert [each for each in wrong if change(call, each)] == []
        assert call(GetState, "get_state").current_state.label == state
        if state == "active":
            assert labels(peer) == ["red", "blue"]
        assert way_on is None or change(call, way_on)
    assert "cannot take the transition 'configure' while it is active.\nAsk for deact" in peer.log
    assert "Traceback" not in peer.log


def test_any_value_of_any_parameter_is_answered(peer, call, colour_model):
    peer.start_node(model=colour_model, autostart=False)
    names = [*OPTIONS, "use_sim_time"]
    before = call(GetParameters, "get_parameters", names=names).values
    restore = [ParameterMessage(name=n, value=v) for n, v in zip(names, before, strict=True)]
    for way_on in ("configure", "activate", "deactivate"):
        for value in ODD_VALUES:
            parameters = [message(name, value) for name in names]
            results = set_each(call, *parameters)
            assert len(results) == len(names)
            refusals = [each.reason for each in results if not each.successful]
            assert refusals and all(0 < len(reason) < 1000 for reason in refusals)
            assert not set_all(call, *parameters).successful
        assert all(each.successful for each in set_each(call, *restore))
        assert change(call, way_on)
    assert change(call, "activate")
    for name in LIVE:
        assert not set_each(call, message(name, "9" * 5000))[0].successful
    assert "has no class '999" in set_all(call, message("classes", "9" * 5000)).reason
    assert labels(peer) == ["red", "blue"]
    assert "Traceback" not in peer.log


def test_unknown_names_unknown_types_and_deletions(peer, call, colour_model):
    peer.start_node(model=colour_model, classes="blue")
    unknown_type = ParameterMessage(name="classes", value=ParameterValue(type=42))
    for parameter, reason in (
        (unknown_type, "type 42"),
        (message("", 1), "no parameter ''"),
        (message("threshold", 0.9), "Did you mean 'score_threshold'?"),
        (message("use_sim_time", None), "cannot be"),
    ):
        refused, taken = set_each(call, parameter, message("max_age_ms", 0))
        assert reason in refused.reason and not refused.successful and taken.successful
        assert reason in set_all(call, parameter, message("classes", "red")).reason
    for names in ([""], ["x" * 5000, "model"]):
        assert not call(GetParameters, "get_parameters", names=names).values
        assert not call(GetParameterTypes, "get_parameter_types", names=names).types
        assert not call(DescribeParameters, "describe_parameters", names=names).descriptors
    listed = call(ListParameters, "list_parameters", prefixes=["?", "?."], depth=2**64 - 1)
    assert listed.result.names == []
    assert labels(peer) == ["blue"]

    assert set_each(call, message("classes", None))[0].successful
    assert labels(peer) == ["red", "blue"]
    assert all(change(call, each) for each in ("deactivate", "cleanup", "configure", "activate"))
    assert set_each(call, message("classes", "red"))[0].successful
    assert labels(peer) == ["red"]
    assert "Traceback" not in peer.log


def test_a_topic_of_the_node_s_own_is_refused_as_a_camera_or_for_results(peer, call, colour_model):
    peer.start_node(model=colour_model, autostart=False)
    for name in ("image_topics", "detection_topics"):
        for topic in ("/diagnostics", "/parameter_events", "~/timing"):
            assert set_each(call, message(name, topic))[0].successful
            assert not change(call, "configure")
        assert set_each(call, message(name, ""))[0].successful
    assert change(call, "configure") and change(call, "activate")
    assert labels(peer) == ["red", "blue"]
    assert peer.log.count("carries other messages") == 6
    assert "Traceback" not in peer.log


def test_an_unforeseen_fault_is_logged_and_answered(peer, call, colour_model):
    flags = f"--model={colour_model}", "--device=cpu", "--ros-args", "-r", f"__ns:={peer.namespace}"
    peer.run("-c", FAULTY_NODE, *flags)
    peer.wait(lambda: "ZeroDivisionError" in peer.log)
    (result,) = set_each(call, message("classes", "red"))
    assert not result.successful and "unforeseen" in result.reason
    assert not call(DescribeParameters, "describe_parameters", names=["model"]).descriptors
    assert labels(peer) == ["red", "blue"]
