"""A loaded engine: its tensors, their buffers, and a context for each batch size."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.memory import Buffer, DeviceBuffer, PinnedBuffer
from trt_infer_ros.backends.cuda.stream import Stream
from trt_infer_ros.backends.cuda.tensor import TensorView
from trt_infer_ros.building.tensorrt.api import Api
from trt_infer_ros.building.tensorrt.plan import Plan
from trt_infer_ros.errors import InferenceError, ModelError, SettingsError
from trt_infer_ros.models.heads import find_head
from trt_infer_ros.models.model import constant_inputs, image_input
from trt_infer_ros.models.signature import PADDED, Signature, Tensor
from trt_infer_ros.settings import Device, RuntimeSettings

_DTYPES = {"FLOAT": "float32", "HALF": "float16"}  # NumPy names the others as TensorRT does
_USABLE_DTYPES = ("float32", "float16", "int8", "uint8", "int32", "int64")


class Engine:
    """A plan loaded on a device. One thread at a time uses it, with its GPU current."""

    def __init__(
        self, api: Api, gpu: Gpu, plan: Plan, settings: RuntimeSettings, device: Device
    ) -> None:
        self.api = api
        self._gpu = gpu
        self.plan = plan
        self.device = device
        self._plan_bytes = len(plan.data)
        self._plan_checksum = zlib.crc32(plan.data)
        self._runtime = api.trt.Runtime(api.logger)
        if device.kind == "dla":
            # TensorRT reads the core at load time; without this the engine runs on core 0.
            self._runtime.DLA_core = device.index
        self._engines: list[Any] = []
        self._contexts: dict[int, Any] = {}
        self._addresses: dict[str, int] = {}  # of every input and output, once they are bound
        self._buffers: list[Buffer] = []  # all that a context may point to
        self._bound: list[Buffer] = []  # those of them that the next binding replaces
        gpu.callback(self.close)
        try:
            self._load()
            self._read_tensors(settings)
        except BaseException:
            self.close()
            raise

    def _read_tensors(self, settings: RuntimeSettings) -> None:
        declared = self._declared()
        image = image_input(declared)
        self._input = image.name
        # Where the batch, the channels, the height and the width are among the input's axes.
        self._axes = (0, 3, 1, 2) if image.is_channels_last else (0, 1, 2, 3)
        self.min_batch, self.max_batch, self._picture = self._shapes(settings)
        self._others = {each.name: self._range(each.name)[1] for each in declared.other_inputs}
        self._work = self._allocate(DeviceBuffer, self.api.activation_bytes(self.handle))
        context = self.context(self.max_batch)
        self._views = {each.name: self._view(context, each) for each in (image, *declared.outputs)}
        inputs = _as_shaped_by(context, declared.inputs)
        outputs = _as_shaped_by(context, declared.outputs)
        if PADDED in self.plan.metadata:  # its head reads the outputs as the model had them
            outputs = tuple(replace(each, shape=each.shape[1:]) for each in outputs)
        self.signature = Signature(inputs, outputs, self.plan.metadata)
        if self._others:
            self._addresses = self._upload_constants(settings)

    @property
    def handle(self) -> Any:
        return self._engines[0]

    @property
    def input(self) -> TensorView:
        return self._views[self._input]

    @property
    def outputs(self) -> dict[str, TensorView]:
        return {name: view for name, view in self._views.items() if name != self._input}

    @property
    def weight_bytes(self) -> int:
        """What the loaded engines take on the device. A plan holds little but their weights."""
        return self._plan_bytes * len(self._engines)

    def forget_plan(self) -> None:
        """Lets the plan's bytes go, if its file has them. Only a new context can need them."""
        if self.plan.path:
            self.plan = replace(self.plan, data=b"")

    def bind(self, *, zero_copy: bool) -> None:
        """Allocates the input and the outputs, in mapped host memory or on the device."""
        replaced = list(self._bound)
        for name, view in self._views.items():
            size = view.size()
            if self.device.kind == "dla":
                size = max(size, view.padded_size())
            buffer = self._allocate(PinnedBuffer if zero_copy else DeviceBuffer, size)
            self._bound.append(buffer)
            self._views[name] = replace(view, address=buffer.address)
        self._addresses |= {name: view.address for name, view in self._views.items()}
        for frames in range(self.min_batch, self.max_batch + 1):
            self._set_addresses(self.context(frames))
        for buffer in replaced:
            self._bound.remove(buffer)
            buffer.free()

    def _allocate(self, kind: type[DeviceBuffer | PinnedBuffer], size: int) -> Buffer:
        buffer = kind(self._gpu, size)
        self._buffers.append(buffer)
        # The GPU releases the last thing first, and a context must go before any of its memory.
        self._gpu.callback(self.close)
        return buffer

    def run_once(self, stream: Stream, values: np.ndarray) -> dict[str, np.ndarray]:
        """The raw outputs for one frame's input. It allocates and waits, so it is for checks."""
        host = {name: PinnedBuffer(self._gpu, view.size(1)) for name, view in self._views.items()}
        try:
            self.input.write(host[self._input].array, 0, values)
            stream.copy(self.input.address, host[self._input].address, self.input.size(1))
            self.enqueue(stream, 1)
            for name, view in self.outputs.items():
                stream.copy(host[name].address, view.address, view.size(1))
            stream.wait()
            outputs = {}
            for name, view in self.outputs.items():
                outputs[name] = view.read(host[name].array, 0).copy()
            return outputs
        finally:
            with suppress(InferenceError):
                stream.wait()
            for buffer in host.values():
                buffer.free()

    def context(self, frames: int) -> Any:
        """A captured graph is valid only while its context keeps its shape, so each has its own."""
        batch = max(frames, self.min_batch)
        if batch not in self._contexts:
            self._contexts[batch] = self._new_context(batch)
        return self._contexts[batch]

    def enqueue(self, stream: Stream, frames: int) -> None:
        self._execute(self.context(frames), stream)

    def profile(self, stream: Stream, frames: int, runs: int) -> dict[str, float]:
        """Each layer's mean time. A profiler cannot be detached, so it gets a context to itself."""
        context = self._new_context(max(frames, self.min_batch))
        times: dict[str, float] = {}
        try:
            self._set_addresses(context)
            self._execute(context, stream)
            stream.wait()
            context.profiler = _profiler = self.api.create_profiler(times)
            for _ in range(runs):
                self._execute(context, stream)
                stream.wait()
        finally:
            self._unregister(context)
        return {layer: ms / runs for layer, ms in times.items()}

    def _execute(self, context: Any, stream: Stream) -> None:
        if not context.execute_async_v3(int(stream.handle)):
            raise InferenceError(f"TensorRT cannot run the engine: {self.api.last_error}")

    def _new_context(self, batch: int) -> Any:
        work = self._work.address, self._work.size
        # TensorRT 8 gives one context the shape profile, unless the plan was built to share it.
        context = self.api.create_context(self._engines[-1], *work)
        if context is None and self._contexts:
            context = self.api.create_context(self._load(), *work)
        if context is not None and batch == 1 and self.plan.record.get("single_frame_profile"):
            stream = Stream(self._gpu)  # if TensorRT refuses, the first profile runs this too
            context.set_optimization_profile_async(1, int(stream.handle))
            stream.wait()
        shapes = {self._input: (batch, *self._picture)}
        for name, best in self._others.items():
            if -1 in tuple(self.handle.get_tensor_shape(name)):
                shapes[name] = (batch, *best[1:])
        if context is None or not all(context.set_input_shape(*each) for each in shapes.items()):
            raise InferenceError(f"TensorRT cannot prepare a batch: {self.api.last_error}")
        return context

    def _set_addresses(self, context: Any) -> None:
        if not self._unregister(context):
            raise InferenceError(f"TensorRT does not give a buffer back: {self.api.last_error}")
        for name, address in self._addresses.items():
            if not context.set_tensor_address(name, address):
                raise InferenceError(f"TensorRT refuses a buffer: {self.api.last_error}")

    def _unregister(self, context: Any) -> bool:
        """A DLA holds on to a tensor's buffer, and takes no other, until the address is null."""
        if self.device.kind != "dla":
            return True
        held = filter(context.get_tensor_address, self._addresses)
        refused = [name for name in held if not context.set_tensor_address(name, 0)]
        return not refused

    def _upload_constants(self, settings: RuntimeSettings) -> dict[str, int]:
        """The address of each input besides the image, for a plan that was built elsewhere."""
        head = find_head(self.signature, settings.head)
        height, width = self.input.shape[2:]
        constants = constant_inputs(self.signature, head, (width, height))
        stream = Stream(self._gpu)
        addresses = {}
        for tensor in self.signature.other_inputs:
            values = np.stack([constants[tensor.name]] * (tensor.shape[0] or 1))
            addresses[tensor.name] = self._allocate(DeviceBuffer, values.nbytes).address
            stream.upload(addresses[tensor.name], values.ctypes.data, values.nbytes)
            stream.wait()
        return addresses

    def _load(self) -> Any:
        data = self.plan.data
        if self._engines and not data:
            data = self._read_plan_again()
        engine = self._runtime.deserialize_cuda_engine(data) if data else None
        if engine is None:
            raise ModelError(
                f"TensorRT {self.api.version} cannot load {self.plan.path}: "
                f"{self.api.last_error or 'it is empty'}\nA plan runs only on the TensorRT "
                "version and the kind of GPU that built it. Give the ONNX file instead."
            )
        self._engines.append(engine)
        return engine

    def _read_plan_again(self) -> bytes | memoryview:
        assert self.plan.path
        with suppress(OSError):
            plan = Plan.read(self.plan.path)
            if zlib.crc32(plan.data) == self._plan_checksum:
                return plan.data
        raise ModelError(f"{self.plan.path} has changed since it was loaded.\nRun this again.")

    def _declared(self) -> Signature:
        engine = self.handle
        is_input = self.api.trt.TensorIOMode.INPUT
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        inputs = [name for name in names if engine.get_tensor_mode(name) == is_input]
        outputs = self.plan.record.get("outputs") or [n for n in names if n not in inputs]

        def tensor(name: str) -> Tensor:
            shape = tuple(size if size > 0 else None for size in engine.get_tensor_shape(name))
            kind = engine.get_tensor_dtype(name).name
            return Tensor(name, shape, _DTYPES.get(kind, kind.lower()))

        return Signature(tuple(map(tensor, inputs)), tuple(map(tensor, outputs)))

    def _range(self, name: str) -> list[tuple[int, ...]]:
        """An input's smallest, best and largest shape."""
        shape = tuple(self.handle.get_tensor_shape(name))
        if -1 not in shape:
            return [shape] * 3
        return list(map(tuple, self.handle.get_tensor_profile_shape(name, 0)))

    def _shapes(self, settings: RuntimeSettings) -> tuple[int, int, tuple[int, ...]]:
        """The smallest and largest batch to run, and the shape of one picture."""
        shapes = self._range(self._input)
        if len(shapes[0]) != 4:
            raise ModelError(f"{self.plan.path} has no batch axis.\nGive the ONNX file instead.")
        low, best, high = map(self._planar, shapes)
        width, height = settings.input_size or (best[3], best[2])
        if not (low[3] <= width <= high[3] and low[2] <= height <= high[2]):
            raise SettingsError(
                f"input_size is {width}x{height}, and this plan is for {best[3]}x{best[2]}.\n"
                "Leave input_size out, or give the ONNX file instead."
            )
        picture = (best[1], height, width) if self._axes[1] == 1 else (height, width, best[1])
        largest = min(high[0], settings.batch_for(self.device))
        return low[0], max(low[0], largest), picture

    def _planar(self, values: tuple[int, ...]) -> tuple[int, ...]:
        """The input's shape or strides, in the order of batch, channels, height and width."""
        return tuple(values[axis] for axis in self._axes)

    def _view(self, context: Any, tensor: Tensor) -> TensorView:
        name = tensor.name
        engine = self.handle
        shape = tuple(context.get_tensor_shape(name))
        blocked_axis = engine.get_tensor_vectorized_dim(name)
        scale = 1.0
        if tensor.dtype == "int8":
            scale = self.plan.record.get("io_scales", {}).get(name)
        usable = len(shape) > 0 and min(shape) > 0 and shape[0] == self.max_batch
        if not (usable and scale and blocked_axis in (-1, 1) and tensor.dtype in _USABLE_DTYPES):
            raise ModelError(
                f"the engine's tensor {tensor} cannot be used.\nEach must start with the batch "
                "and have a known size (for YOLOv7, export without --max-wh), "
                "and an INT8 one must come from 'trt-infer build'."
            )
        block = engine.get_tensor_components_per_element(name) if blocked_axis == 1 else 1
        # TensorRT's strides count whole blocks of channels.
        strides = tuple(stride * block for stride in context.get_tensor_strides(name))
        if len(strides) != len(shape) or min(strides) < 0 or max(strides) < 1 or block < 1:
            raise ModelError(
                f"TensorRT {self.api.version} gives no usable strides for the tensor {tensor}.\n"
                "Give the ONNX file, or build the plan with linear inputs and outputs."
            )
        if name == self._input:
            shape = self._planar(shape)
            strides = self._planar(strides)
        elif len(shape) == 1:  # one value for each frame
            shape = (*shape, 1)
            strides = (*strides, 1)
        dtype = np.dtype(tensor.dtype)
        return TensorView(dtype=dtype, shape=shape, strides=strides, block=block, scale=scale)

    def close(self) -> None:
        """Releases the contexts, then the engines, then the memory. It may be called again."""
        while self._contexts:
            # An error's traceback can keep a context alive, so it is made to let go of its buffers.
            self._unregister(self._contexts.popitem()[1])
        self._engines.clear()
        self._runtime = None
        while self._buffers:
            self._buffers.pop().free()


def _as_shaped_by(context: Any, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    shaped = []
    for tensor in tensors:
        shape = tuple(context.get_tensor_shape(tensor.name))
        shaped.append(replace(tensor, shape=shape))
    return tuple(shaped)
