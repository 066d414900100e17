"""A real node in its own process, and a real rclpy peer that talks to it with typed messages."""

import array
import itertools
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from importlib.util import find_spec

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2DArray

from trt_infer_ros.results.detections import Detection
from trt_infer_ros.storage import share_dir

PATIENCE_S = 120  # only a failing test waits this long
STALL_S = 0.6  # Fast DDS can drop what waits for a process that is stopped for over a second
_numbers = itertools.count(1)


class Peer:
    """Owns a context, a namespace, and the processes started in it."""

    def __init__(self, folder):
        self.namespace = f"/test_{os.getpid()}_{next(_numbers)}"
        self.received = defaultdict(list)
        self.processes = []
        self._log = folder / "node.log"
        self._log.touch()
        self._publishers = {}
        self._context = rclpy.Context()
        rclpy.init(args=[], context=self._context)
        self.node = rclpy.create_node("peer", namespace=self.namespace, context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)

    def run(self, *words, **options):
        return self.execute([sys.executable, *map(str, words)], **options)

    def execute(self, command, **options):
        with self._log.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = subprocess.Popen(command, start_new_session=True, **streams, **options)
        self.processes.append(process)
        return process

    def start_node(self, *ros_args, **parameters):
        words = [f"{name}:={value}" for name, value in ({"device": "cpu"} | parameters).items()]
        flags = [part for word in words for part in ("-p", word)]
        namespace = ("-r", f"__ns:={self.namespace}")
        return self.run("-m", "trt_infer_ros", "node", "--ros-args", *namespace, *flags, *ros_args)

    def launch(self, name, *, env=None, **arguments):
        words = [f"{key}:={value}" for key, value in arguments.items()]
        file = share_dir() / f"launch/{name}.launch.py"
        module = "trt_infer_ros.ros.launch_file"
        return self.run("-m", module, file, f"namespace:={self.namespace}", *words, env=env)

    def ros2_launch(self, name, samples, *, python_path=(), **arguments):
        """By the real verb, which the downloaded ROS 2 lacks, and by the package's name."""
        words = [f"{key}:={value}" for key, value in arguments.items()]
        verb = () if find_spec("ros2launch") else [samples / "ros2launch"]
        path = os.pathsep.join(map(str, [*python_path, os.environ["PYTHONPATH"], *verb]))
        ros2 = "-c", "from ros2cli.cli import main; raise SystemExit(main())"
        launch = "launch", "trt_infer_ros", f"{name}.launch.py", f"namespace:={self.namespace}"
        prefixes = f"{os.environ['AMENT_PREFIX_PATH']}{os.pathsep}{self._prefix()}"
        environment = os.environ | {"PYTHONPATH": path, "AMENT_PREFIX_PATH": prefixes}
        return self.run(*ros2, *launch, *words, env=environment)

    def _prefix(self):
        """One in which ROS finds this checkout, where it is not installed."""
        share = self._log.with_name("prefix") / "share"
        if not share.exists():
            (index := share / "ament_index/resource_index/packages").mkdir(parents=True)
            (index / "trt_infer_ros").touch()
            shutil.copytree(share_dir() / "launch", share / "trt_infer_ros/launch")
        return share.parent

    @property
    def log(self):
        return self._log.read_text()

    def wait(self, condition, *, timeout=PATIENCE_S):
        deadline = time.monotonic() + timeout
        while not (result := condition()):
            assert time.monotonic() < deadline, f"timed out. The log:\n{self.log}"
            assert not self.processes or self.processes[-1].poll() is None, self.log
            self._executor.spin_once(timeout_sec=0.05)
        return result

    def spin(self, seconds):
        end = time.monotonic() + seconds
        self.wait(lambda: time.monotonic() > end, timeout=seconds + PATIENCE_S)

    def send_while_stopped(self, process, send):
        """Stops it for STALL_S after `send`. Gives what that returns."""
        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED)
        sent = send()
        time.sleep(STALL_S)
        process.send_signal(signal.SIGCONT)
        return sent

    def listen(self, kind, topic, qos=1000):
        """The list that the topic's messages arrive in."""
        if topic not in self.received:
            self.node.create_subscription(kind, topic, self.received[topic].append, qos)
        return self.received[topic]

    def camera(self, topic="image", kind=Image, qos=10):
        if topic not in self._publishers:
            publisher = self._publishers[topic] = self.node.create_publisher(kind, topic, qos)
            self.wait(publisher.get_subscription_count)
        return self._publishers[topic]

    def unplug(self, topic="image"):
        self.node.destroy_publisher(self._publishers.pop(topic))

    def ask(self, message, topic="image", *, results=None, kind=Detection2DArray):
        """The answer to a message. It is repeated, as discovery and best effort can lose it."""
        answers = self.listen(kind, results or f"{topic}/detections")
        # Once answers come, a repeat would mostly make a slow model run twice.
        camera, again = self.camera(topic, type(message)), [0.0, 4.0 if answers else 0.5]

        def answer():
            found = [each for each in answers if each.header == message.header]
            if not found and time.monotonic() > again[0]:
                camera.publish(message)
                again[:] = time.monotonic() + again[1], again[1] * 2
            return found

        return self.wait(answer)[0]

    def detect(self, frame, topic="image", **options):
        return detections_of(self.ask(image_message(frame), topic, **options))

    def status(self, name, condition=lambda _: True, *, node="trt_infer"):
        """The first new status of a camera (by relative topic) or device that meets `condition`."""
        arrays = self.listen(DiagnosticArray, "/diagnostics")
        arrays.clear()
        names = (f"{node}: {self.namespace}/{name}", f"{node}: {name}")

        def matching():
            ours = [a for a in arrays if any(self.namespace + "/" in s.name for s in a.status)]
            statuses = [Status(s) for a in ours for s in a.status if s.name in names]
            return next(filter(condition, statuses), None)

        return self.wait(matching)

    def client(self, kind, service):
        client = self.node.create_client(kind, service)
        self.wait(client.service_is_ready)
        self.spin(0.3)  # for the server to find the client's reply topic
        return client

    def call(self, kind, service, **fields):
        client = self.client(kind, service)
        future = client.call_async(kind.Request(**fields))
        self.wait(future.done)
        self.node.destroy_client(client)
        return future.result()

    def set(self, *names_and_values):
        pairs = zip(names_and_values[::2], names_and_values[1::2], strict=True)
        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in pairs]
        return self.call(SetParameters, "trt_infer/set_parameters", parameters=parameters).results[
            0
        ]

    def close(self):
        for process in self.processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        self._executor.shutdown()
        self.node.destroy_node()
        rclpy.shutdown(context=self._context)


class Status(dict):
    def __init__(self, status):
        super().__init__((pair.key, pair.value) for pair in status.values)
        self.level, self.message = ord(status.level), status.message

    def number(self, key):
        return float(self.get(key, 0))


def image_message(frame, frame_id=None):
    """A typed Image that keeps the frame's row padding, stamped now and named uniquely."""
    message = Image(height=frame.height, width=frame.width, encoding=frame.encoding.name)
    message.step = frame.pixels.strides[0]
    rows = (row.tobytes().ljust(message.step, b"\xab") for row in frame.pixels)
    message.data = array.array("B", b"".join(rows))
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(time.time_ns(), 10**9)
    message.header.frame_id = frame_id or f"frame_{next(_numbers)}"
    return message


def detections_of(message):
    found = []
    for each in message.detections:
        (result,) = each.results
        x, y = each.bbox.center.position.x, each.bbox.center.position.y
        dx, dy = each.bbox.size_x / 2, each.bbox.size_y / 2
        box = x - dx, y - dy, x + dx, y + dy
        found.append(Detection(result.hypothesis.class_id, -1, result.hypothesis.score, box))
    return found


def answer_to(peer, send, topic="image"):
    """`send` takes a `frame_id`. It is repeated: the answers' topic may not be matched yet."""
    answers, name = peer.listen(Detection2DArray, f"{topic}/detections"), f"shared_{next(_numbers)}"

    def answered():
        found = [each for each in answers if each.header.frame_id == name]
        if not found:
            send(frame_id=name)
            peer.spin(0.3)
        return found

    return detections_of(peer.wait(answered)[0])
