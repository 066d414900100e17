"""The baseline: a YOLOv8/11 node as it is usually written, which shares no code with the package.

Typed messages, OpenCV's letterbox and NMS, NumPy's normalisation and decoding, pageable copies,
and one frame at a time. It prints each frame's milliseconds, from callback to publish.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rclpy
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

SIDE = 640
Infer = Callable[[np.ndarray], np.ndarray]


def on_cpu(path: Path) -> Infer:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda blob: session.run(None, {name: blob})[0]


def on_gpu(path: Path) -> Infer:
    import tensorrt as trt
    from cuda.bindings import driver as cu

    cu.cuInit(0)
    cu.cuCtxSetCurrent(cu.cuDevicePrimaryCtxRetain(cu.cuDeviceGet(0)[1])[1])
    plan = path.read_bytes()
    if plan[4:5] == b"{":
        plan = plan[4 + int.from_bytes(plan[:4], "little") :]
    runtime = trt.Runtime(trt.Logger())
    engine = runtime.deserialize_cuda_engine(plan)
    context, stream = engine.create_execution_context(), cu.cuStreamCreate(0)[1]
    names = [engine.get_tensor_name(index) for index in range(2)]
    context.set_input_shape(names[0], (1, 3, SIDE, SIDE))
    types = {trt.float32: np.float32, trt.float16: np.float16}
    image, output = (
        np.empty(tuple(context.get_tensor_shape(name)), types[engine.get_tensor_dtype(name)])
        for name in names
    )
    source, result = (int(cu.cuMemAlloc(array.nbytes)[1]) for array in (image, output))
    context.set_tensor_address(names[0], source)
    context.set_tensor_address(names[1], result)

    def infer(blob: np.ndarray, _alive: Any = (runtime, engine)) -> np.ndarray:
        blob = blob.astype(image.dtype, copy=False)
        cu.cuMemcpyHtoDAsync(source, blob.ctypes.data, blob.nbytes, stream)
        context.execute_async_v3(int(stream))
        cu.cuMemcpyDtoHAsync(output.ctypes.data, result, output.nbytes, stream)
        cu.cuStreamSynchronize(stream)
        return output

    return infer


class UsualNode(Node):
    def __init__(self, infer: Infer, topics: list[str], threshold: float) -> None:
        super().__init__("usual")
        self._infer, self._threshold = infer, threshold
        infer(np.zeros((1, 3, SIDE, SIDE), np.float32))
        for topic in topics:
            publisher = self.create_publisher(Detection2DArray, f"{topic}/detections", 10)
            callback = partial(self._on_image, publisher)
            self.create_subscription(Image, topic, callback, qos_profile_sensor_data)

    def _on_image(self, publisher: Any, message: Image) -> None:
        start = time.perf_counter()
        image = np.frombuffer(message.data, np.uint8).reshape(message.height, message.width, 3)
        gain = SIDE / max(image.shape[:2])
        width, height = round(message.width * gain), round(message.height * gain)
        left, top = (SIDE - width) // 2, (SIDE - height) // 2
        padded = np.full((SIDE, SIDE, 3), 114, np.uint8)
        padded[top : top + height, left : left + width] = cv2.resize(image, (width, height))
        blob = np.ascontiguousarray(padded[..., ::-1].transpose(2, 0, 1)[None], np.float32)
        blob /= 255

        rows = self._infer(blob)[0]
        scores = rows[4:].max(axis=0)
        passed = scores > self._threshold
        scores, classes, boxes = scores[passed], rows[4:, passed].argmax(axis=0), rows[:4, passed].T
        boxes[:, :2] -= boxes[:, 2:] / 2 + (left, top)
        boxes /= gain
        kept = cv2.dnn.NMSBoxesBatched(boxes.tolist(), scores.tolist(), classes.tolist(), 0, 0.45)

        result = Detection2DArray(header=message.header)
        for index in kept[:300]:
            x, y, w, h = boxes[index].tolist()
            x0, y0 = max(x, 0.0), max(y, 0.0)
            x1, y1 = min(x + w, float(message.width)), min(y + h, float(message.height))
            found, hypothesis = Detection2D(header=message.header), ObjectHypothesisWithPose()
            found.bbox.center.position.x, found.bbox.center.position.y = (
                (x0 + x1) / 2,
                (y0 + y1) / 2,
            )
            found.bbox.size_x, found.bbox.size_y = x1 - x0, y1 - y0
            hypothesis.hypothesis.class_id = str(classes[index])
            hypothesis.hypothesis.score = float(scores[index])
            found.results.append(hypothesis)
            result.detections.append(found)
        publisher.publish(result)
        print((time.perf_counter() - start) * 1e3, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--image-topics", required=True)
    parser.add_argument("--score-threshold", type=float, default=0.25)
    args = parser.parse_args()
    infer = (on_cpu if args.model.suffix == ".onnx" else on_gpu)(args.model)
    rclpy.init(args=[])
    node = UsualNode(infer, args.image_topics.split(","), args.score_threshold)
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(node)


if __name__ == "__main__":
    main()
