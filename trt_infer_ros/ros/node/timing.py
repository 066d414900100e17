"""Each frame's stage times on ~/timing, for all models."""

from collections.abc import Sequence
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray

from trt_infer_ros.models.tasks.selection import Detail
from trt_infer_ros.ros.node.outputs import Outputs
from trt_infer_ros.ros.topics import private_names
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.roles import Sink
from trt_infer_ros.telemetry.stages import STAGES
from trt_infer_ros.transport.messages.diagnostics import Status, write_diagnostics


class TimingTopic(Sink):
    """It is made and closed under the node's lock, and device threads publish."""

    def __init__(self, outputs: Outputs, images: Sequence[str]) -> None:
        self._node = outputs.node
        self._node_name = outputs.node.get_name()
        self._images = images
        self.publisher = outputs.publisher(DiagnosticArray, private_names("timing"), 100)

    def wants(self, camera: int) -> Detail:
        return Detail.OBJECTS

    def publish(self, job: Job, result: Any) -> None:
        """The timing is complete only after this."""

    def follow_up(self, job: Job, result: Any) -> None:
        if not self.publisher.get_subscription_count():
            return
        values = {}
        for stage in (*STAGES, *job.step_ms):
            if stage in job.stage_ms:
                values[f"{stage}_ms"] = f"{job.stage_ms[stage]:.4f}"
        values["batch_size"] = str(job.batch_size)
        values["device"] = job.device
        if job.late:
            values["late"] = "true"
        if job.waited_for:
            values["waited_for"] = job.waited_for
        if slow := job.slow:
            values["cause"] = slow.cause
            values["cause_text"] = slow.text
            values["cause_fix"] = slow.fix
            values["slow_stage"] = slow.stage
            # Readers take every key that ends in _ms for a stage.
            values["slow_by"] = f"{slow.total_ms - slow.usual_ms:.3f}"
        title = f"{job.lane} {self._images[job.camera]}".lstrip()
        status = Status(0, f"{self._node_name}: {title}", "", job.device, values)
        self.publisher.publish(write_diagnostics(job.header, [status]))

    def close(self) -> None:
        self._node.destroy_publisher(self.publisher)
