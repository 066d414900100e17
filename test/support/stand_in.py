"""TensorRT on a Jetson, of which only the libraries are faked, since no DLA is at hand.

Enums, the logger, class members and signatures come from NVIDIA's bindings of each generation. The
"engines" run in ONNX Runtime, and read and write the documented tensor formats.
"""

import ctypes
import json
from types import SimpleNamespace
from weakref import WeakSet

import numpy as np
import onnxruntime

from support import layouts
from support.conform import conforming
from support.stand_in_builder import DLA_OPS, define_builder
from support.tensorrt_bindings import real_bindings

DTYPES = {"FLOAT": np.float32, "HALF": np.float16, "INT8": np.int8}


def stand_in(generation, driver=None, *, cores=2):
    """The module, and the `world` through which a test steers and watches it."""
    real = real_bindings(generation)
    world = SimpleNamespace(
        generation=generation,
        cores=cores,
        calls=[],
        driver=driver,
        dla_ops=set(DLA_OPS),
        dla_formats={"DLA_HWC4", "DLA_LINEAR", "CHW16"},  # any other fails a DLA's build
        dla_takes_int8=True,
        int8_is_broken=False,  # True makes an INT8 engine read zeros
        # False refuses it, and "stale" reads zeros from it. "spoils the context" and "spoils the
        # core" make that one read zeros from then on, from any memory.
        dla_takes_pinned=True,
        broken_cores=set(),  # these read zeros
        dla_contexts=WeakSet(),
        freed_in_use=[],  # the addresses that were freed while a DLA's context had them
        capturable=True,
        placement_severity="INFO" if generation == 8 else "VERBOSE",  # None logs no placement
        inspector=lambda layers: json.dumps({"Layers": layers}),
        strides=lambda strides, layout: strides,  # what it reports, for the true ones
        warnings=[],  # logged by each build
    )

    def before_free(address):
        if any(address in each._addresses.values() for each in world.dla_contexts):
            world.freed_in_use.append(address)

    if driver:
        driver.before_free = before_free
    trt = SimpleNamespace(**{name: getattr(real, name) for name in dir(real) if name[0] != "_"})
    trt.real, trt.__version__ = real, real.__version__
    trt.init_libnvinfer_plugins = lambda logger, namespace: True
    for each in (*define_builder(trt, world), *_define_runtime(trt, world)):
        setattr(trt, each.__name__, conforming(each, trt, world.calls))
    return trt, world


def _define_runtime(trt, world):
    calls = world.calls

    class IExecutionContext:
        _batch = None
        _is_spoilt = False
        active_optimization_profile, nvtx_verbosity, device_memory = 0, None, 0

        def set_device_memory(self, address, size):
            assert size <= len(world.driver.memory_at(address))

        def __init__(self, engine):
            self._engine, self._addresses = engine, {}
            if engine._dla:
                world.dla_contexts.add(self)

        def set_optimization_profile_async(self, index, stream):
            assert self._batch is None, "a profile must be chosen before the shapes"
            calls.append(f"IExecutionContext.set_optimization_profile_async({index})")
            return True

        def set_input_shape(self, name, shape):
            assert self._batch is None, "changing a context's shape breaks its captured graphs"
            self._batch, self._input_shape = shape[0], shape
            return True

        def get_tensor_shape(self, name):
            if name == self._engine.get_tensor_name(0):
                return trt.Dims(self._input_shape)
            return trt.Dims((self._batch, *self._engine.get_tensor_shape(name)[1:]))

        def get_tensor_strides(self, name):
            shape, dtype, layout = self._describe(name)
            scalars = layouts.scalar_strides(shape, dtype, layout)
            return trt.Dims(world.strides([s // layouts.BLOCKS[layout] for s in scalars], layout))

        def get_tensor_address(self, name):
            return self._addresses.get(name, 0)

        def set_tensor_address(self, name, address):
            # trtexec's rule from 11.0 on. Earlier releases are held to it as well.
            if self._engine._dla and address and self.get_tensor_address(name):
                text = f"{name} is still registered with the DLA"
                self._engine._logger.log(trt.ILogger.Severity.ERROR, text)
                return False
            self._addresses[name] = address
            return True

        def execute_async_v3(self, stream):
            if world.driver.is_capturing:
                assert not self._engine._dla, "a CUDA graph cannot hold DLA work"
                if not world.capturable:
                    return False
            pinned = self._engine._dla and any(
                map(world.driver.is_pinned, self._addresses.values())
            )
            if pinned and not world.dla_takes_pinned:
                return False
            if pinned and world.dla_takes_pinned == "spoils the context":
                self._is_spoilt = True
            if pinned and world.dla_takes_pinned == "spoils the core":
                world.broken_cores.add(self._engine._core)
            self._reads_zeros = self._is_spoilt or (pinned and world.dla_takes_pinned == "stale")
            self._reads_zeros |= self._engine._dla and self._engine._core in world.broken_cores
            self._reads_zeros |= self._engine._int8 and world.int8_is_broken
            return bool(world.driver.do(self._run))

        def _describe(self, name):
            tensor = self._engine._tensors[name]
            return tuple(self.get_tensor_shape(name)), DTYPES[tensor["dtype"]], tensor["layout"]

        def _run(self):
            session, (image, *outputs) = self._engine._session, self._engine._tensors
            memory = world.driver.memory_at(self._addresses[image])
            memory = bytes(len(memory)) if self._reads_zeros else memory
            values = (
                layouts.unpack(memory, *self._describe(image))
                * self._engine._tensors[image]["scale"]
            )
            half = session.get_inputs()[0].type == "tensor(float16)"
            results = session.run(
                outputs, {image: values.astype(np.float16 if half else np.float32)}
            )
            for name, result in zip(outputs, results, strict=True):
                _, dtype, layout = self._describe(name)
                stored = layouts.pack(result.astype(dtype), layout)
                assert stored.nbytes <= len(world.driver.memory_at(self._addresses[name]))
                ctypes.memmove(self._addresses[name], stored.ctypes.data, stored.nbytes)

    class EngineInspector:
        def get_engine_information(self, format):
            return world.inspector(self._layers)

    class ICudaEngine:
        num_io_tensors = property(lambda self: len(self._tensors))
        device_memory_size = device_memory_size_v2 = 256

        def create_execution_context_without_device_memory(self):
            return trt.IExecutionContext(self)

        def create_execution_context(self, strategy):
            return trt.IExecutionContext(self)

        def __init__(self, plan):
            header, _, model = plan[4:].partition(b"\0")
            self._tensors, self._shapes, self._dla, self._layers, self._int8 = json.loads(
                header
            ).values()
            options = onnxruntime.SessionOptions()
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            self._session = onnxruntime.InferenceSession(model, options)

        def get_tensor_name(self, index):
            return list(self._tensors)[index]

        def get_tensor_mode(self, name):
            return (
                trt.TensorIOMode.OUTPUT
                if name != self.get_tensor_name(0)
                else trt.TensorIOMode.INPUT
            )

        def get_tensor_shape(self, name):
            return trt.Dims(self._tensors[name]["shape"])

        def get_tensor_profile_shape(self, name, index):
            return list(map(trt.Dims, self._shapes))

        def get_tensor_dtype(self, name):
            return getattr(trt.DataType, self._tensors[name]["dtype"])

        def get_tensor_vectorized_dim(self, name):
            return 1 if self.get_tensor_components_per_element(name) > 1 else -1

        def get_tensor_components_per_element(self, name):
            return layouts.BLOCKS[self._tensors[name]["layout"]]

        def create_engine_inspector(self):
            inspector = trt.EngineInspector()
            inspector._layers = self._layers
            return inspector

    class Runtime:
        num_DLA_cores, DLA_core = world.cores, -1

        def __init__(self, logger):
            self._logger = logger

        def deserialize_cuda_engine(self, plan):
            calls.append("Runtime.deserialize_cuda_engine")
            if bytes(plan[:4]) != b"ptrt":
                return None
            engine = trt.ICudaEngine(bytes(plan))
            engine._core = max(self.DLA_core, 0)
            engine._logger = self._logger
            return engine

    return IExecutionContext, EngineInspector, ICudaEngine, Runtime
