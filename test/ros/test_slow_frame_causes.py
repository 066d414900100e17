"""A real node that is stopped says so."""

from diagnostic_msgs.msg import DiagnosticArray
from support.models import colour_yolo, scene
from support.ros import STALL_S, Status, image_message

from trt_infer_ros.images.frame import Frame


def test_a_frame_that_met_a_stopped_node_has_its_cause_on_timing(peer, tmp_path):
    node = peer.start_node(model=colour_yolo(tmp_path / "model.onnx", size=(64, 64)))
    timings = peer.listen(DiagnosticArray, "trt_infer/timing")
    frame = Frame.from_array(scene(64, 64, red=(8, 8, 24, 40)))
    for _ in range(25):
        peer.detect(frame)
    peer.status("image", lambda status: status.number("published") >= 25)
    peer.status("image")  # by now the usual frame is known
    peer.wait(lambda: timings)

    def send():
        message = image_message(frame)
        peer.camera().publish(message)
        return message

    message = peer.send_while_stopped(node, send)

    (timing,) = peer.wait(lambda: [each for each in timings if each.header == message.header])
    values = Status(timing.status[0])
    assert (values["cause"], values["cause_text"]) == ("not_scheduled", "the process was stopped")
    assert values["slow_stage"] == "transport" and values.number("slow_by") > 900 * STALL_S
    assert peer.status("image", lambda status: status.number("slow") >= 1)
