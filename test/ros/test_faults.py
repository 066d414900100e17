"""A device that fails or hangs, a node that dies, and a parent that is killed."""

import re
import time

import psutil
import pytest
from support.encodings import encode
from support.models import scene
from support.ros import image_message

pytestmark = pytest.mark.ros

RED = encode(scene(64, 48, red=(0, 0, 30, 30)), "bgr8")
FATAL = encode(scene(13, 13), "bgr8")
# The node, on a device that is lost for good once it is given a frame 13 pixels wide.
FAULTY_NODE = """
import sys, time
from trt_infer_ros.backends.cpu import CpuRunner
from trt_infer_ros.tools.cli.main import node_main
from trt_infer_ros.backends.cuda.bindings import CudaError

submit, lost = CpuRunner.submit, []

def submit_until_lost(self, regions, selection):
    if lost or regions[0].width == 13:
        lost.append(True)
        {fault}
    return submit(self, regions, selection)

CpuRunner.submit = submit_until_lost
sys.exit(node_main())
"""


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise CudaError('CUDA_ERROR_ILLEGAL_ADDRESS')", "CUDA_ERROR_ILLEGAL_ADDRESS"),
        ("time.sleep(3600)", "has hung"),
    ],
)
def test_a_lost_device_ends_the_process_with_status_1(peer, colour_model, fault, message):
    flags = f"--model={colour_model}", "--device=cpu", "--hang-timeout-s=3"
    namespace = "--ros-args", "-r", f"__ns:={peer.namespace}"
    node = peer.run("-c", FAULTY_NODE.format(fault=fault), *flags, *namespace)
    peer.detect(RED)
    while node.poll() is None:
        peer.camera().publish(image_message(FATAL))
        time.sleep(0.1)
    assert node.returncode == 1
    assert "exiting, because nothing can run any more" in peer.log and message in peer.log
    assert "Traceback" not in peer.log


def test_respawn_brings_back_a_node_that_died_but_not_one_set_up_wrongly(
    peer, colour_model, tmp_path
):
    model = tmp_path / "model.onnx"
    model.write_bytes(colour_model.read_bytes())
    launch = peer.launch("cpu", model=model, respawn="true")
    peer.detect(RED)
    psutil.Process(launch.pid).children()[0].kill()
    peer.wait(lambda: peer.log.count("ready:") == 2)
    assert len(peer.detect(RED)) == 1
    model.unlink()
    psutil.Process(launch.pid).children()[0].kill()
    assert launch.wait(60) != 0
    assert peer.log.count("neither a file") == 1


def test_a_camera_that_returns_meets_a_new_subscription(peer, colour_model):
    def subscriptions():
        found = peer.node.get_subscriptions_info_by_topic(f"{peer.namespace}/image")
        return {bytes(each.endpoint_gid) for each in found}

    peer.start_node(model=colour_model)
    peer.detect(RED)
    peer.status("image"), peer.status("image")
    old = subscriptions()
    peer.unplug()
    peer.wait(lambda: subscriptions() and subscriptions().isdisjoint(old))
    assert len(peer.detect(RED)) == 1


def test_a_killed_demo_leaves_no_node_behind(peer, colour_model, tmp_path):
    flags = f"--model={colour_model}", "--device=cpu", "--duration=600", f"--output={tmp_path}"
    demo = peer.run("-m", "trt_infer_ros", "demo", *flags)
    peer.wait(lambda: "ready:" in peer.log)
    children = psutil.Process(demo.pid).children(recursive=True)
    demo.kill()
    _, left = psutil.wait_procs(children, timeout=60)
    assert len(children) == 2
    assert [each for each in left if each.status() != psutil.STATUS_ZOMBIE] == []


def test_the_soak_accounts_for_every_frame_of_cameras_that_come_and_go(peer, colour_model):
    flags = f"--model={colour_model}", "--device=cpu", "--frames=1500", "--hz=100"
    assert peer.run("-m", "benchmarks.soak", *flags).wait(300) == 0, peer.log
    *_, (received, published, dropped) = re.findall(r"^ +(\d+) +(\d+) +(\d+) ", peer.log, re.M)
    assert int(received) >= 1500 and int(published) > 0 and int(dropped) > 0
