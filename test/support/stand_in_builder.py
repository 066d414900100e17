"""The building half of the TensorRT stand-in: it refuses what NVIDIA documents as an error."""

import json
from itertools import groupby

import onnx

DLA_OPS = {"Conv", "Relu", "Sigmoid", "Mul", "Add", "Concat", "AveragePool", "MaxPool", "Resize"}
# From TensorRT 10 on, these pools of ResNet-50 pass its check of each layer, and then fail in the
# DLA's compiler, as NVIDIA's cuDLA sample tells. Each is an operator, its window and its input.
FAILING_POOLS = [("MaxPool", [3, 3], [64, 112, 112]), ("AveragePool", [7, 7], [2048, 7, 7])]


def _fails_in_the_compiler(node, graph):
    window = next((list(each.ints) for each in node.attribute if each.name == "kernel_shape"), None)
    types = {info.name: info.type for info in (*graph.input, *graph.value_info)}
    shape = [dim.dim_value for dim in types[node.input[0]].tensor_type.shape.dim[1:]]
    return (node.op_type, window, shape) in FAILING_POOLS


def _scaled_throughout(graph):
    """The nodes of a Q/DQ graph that a DLA runs in INT8: each of their tensors has a scale."""
    pairs = [node for node in graph.node if node.op_type.endswith("uantizeLinear")]
    scaled = {name for node in pairs for name in (node.input[0], node.output[0])}
    unscaled = {node.output[0] for node in graph.node} | {graph.input[0].name}
    unscaled -= scaled
    nodes = [node for node in graph.node if node not in pairs]
    return {node.name for node in nodes if unscaled.isdisjoint([*node.input, *node.output])}


def define_builder(trt, world):
    weak, calls = world.generation < 11, world.calls

    class ITensor:
        _range = None
        name, shape, dtype, allowed_formats = "", (), None, 1

        def __init__(self, name, info=None):
            kind = info.type.tensor_type if info else onnx.TypeProto.Tensor()
            self._dtype = trt.float16 if kind.elem_type == onnx.TensorProto.FLOAT16 else trt.float32
            self._name, self._shape = name, trt.Dims([d.dim_value or -1 for d in kind.shape.dim])

        def set_dynamic_range(self, low, high):
            assert low == -high < 0
            self._range = high
            return True

    class ILayer:
        name, type, num_outputs, precision = "", None, 1, None

        def set_output_type(self, index, dtype):
            calls.append("ILayer.set_output_type")

        def get_output(self, index):
            return self._outputs[index]

    class INetworkDefinition:
        num_outputs = property(lambda self: len(self._outputs))
        num_layers = property(lambda self: len(self._layers))

        def get_layer(self, index):
            return self._layers[index]

        def __getitem__(self, index):
            return self._layers[index]

        def get_input(self, index):
            return self._tensors[self._model.graph.input[index].name]

        def get_output(self, index):
            return self._outputs[index]

    class OnnxParser:
        num_errors = 0

        def __init__(self, network, logger):
            self._network = network

        def set_flag(self, flag):
            calls.append(f"OnnxParser.set_flag({flag.name})")

        def parse(self, data):
            calls.append("OnnxParser.parse")
            network = self._network
            network._model = onnx.load_from_string(data)
            graph = network._model.graph
            tensors = {i.name: trt.ITensor(i.name, i) for i in (*graph.input, *graph.output)}
            network._tensors, network._layers = tensors, []
            network._outputs = [tensors[info.name] for info in graph.output]
            for node in graph.node:
                layer = trt.ILayer()
                kind = (
                    trt.LayerType.CONVOLUTION if node.op_type == "Conv" else trt.LayerType.SHUFFLE
                )
                outputs = [tensors.setdefault(name, trt.ITensor(name)) for name in node.output]
                layer._name, layer._type, layer._num_outputs = node.name, kind, len(outputs)
                layer._outputs, layer._node = outputs, node
                network._layers.append(layer)
            return True

    class IOptimizationProfile:
        def set_shape(self, name, low, best, high):
            self._shapes = low, best, high

    class IBuilderConfig:
        _shapes = None
        DLA_core, default_device_type = -1, trt.DeviceType.GPU
        builder_optimization_level, profiling_verbosity = 3, None
        progress_monitor = None

        def __init__(self):
            self._flags, self._pinned = set(), set()

        def set_flag(self, flag):
            calls.append(f"IBuilderConfig.set_flag({flag.name})")
            self._flags.add(flag.name)

        def set_device_type(self, layer, device):
            assert device == trt.DeviceType.GPU and "GPU_FALLBACK" in self._flags
            self._pinned.add(layer.name)

        def set_memory_pool_limit(self, pool, size):
            assert size >= 4096 and not size & (size - 1)
            calls.append(f"IBuilderConfig.set_memory_pool_limit({pool.name}, {size})")

        def add_optimization_profile(self, profile):
            calls.append(f"IBuilderConfig.add_optimization_profile({profile._shapes[1][0]})")
            self._shapes = getattr(self, "_shapes", None) or profile._shapes

        def get_tactic_sources(self):
            return 0b11111

        def set_tactic_sources(self, sources):
            calls.append(f"IBuilderConfig.set_tactic_sources({sources:05b})")

        def set_preview_feature(self, feature, enabled):
            calls.append(f"IBuilderConfig.set_preview_feature({feature.name})")

    class Builder:
        num_DLA_cores = world.cores

        def __init__(self, logger):
            self._logger = logger

        def create_network(self, flags):
            wanted = "EXPLICIT_BATCH" if weak else "STRONGLY_TYPED"
            assert flags == 1 << int(getattr(trt.NetworkDefinitionCreationFlag, wanted))
            return trt.INetworkDefinition()

        def create_builder_config(self):
            return trt.IBuilderConfig()

        def create_optimization_profile(self):
            return trt.IOptimizationProfile()

        def build_serialized_network(self, network, config):
            calls.append("Builder.build_serialized_network")
            world.network = network
            on_dla = config.default_device_type == trt.DeviceType.DLA and world.cores > 0
            tensors = {
                tensor.name: {
                    "shape": tuple(tensor.shape),
                    "dtype": tensor.dtype.name,
                    "layout": trt.TensorFormat(tensor.allowed_formats.bit_length() - 1).name,
                    "scale": tensor._range / 127 if tensor.dtype == trt.int8 else 1,
                }
                for tensor in (network.get_input(0), *network._outputs)
            }
            for text in world.warnings:
                self._log("WARNING", text)
            layers = [{"Name": "{ForeignNode[all]}", "LayerType": "Myelin"}]
            if not on_dla and (convolution := self._fused_without_a_kernel(network, config)):
                return self._log("ERROR", f"Could not find any implementation for {convolution}.")
            if on_dla:
                assert config._shapes is None, "a DLA needs static shapes"
                assert not weak or "FP16" in config._flags, "a DLA has no FP32"
                if error := self._refusal(network, config, tensors):
                    return self._log("ERROR", error)
                layers = self._place(network, config)
                world.in_int8 = _scaled_throughout(network._model.graph)
            if monitor := getattr(config, "progress_monitor", None):
                monitor.phase_start("Building engine", None, 2)
                assert monitor.step_complete("Building engine", 0)
                monitor.phase_finish("Building engine")
            header = {"tensors": tensors, "shapes": config._shapes, "dla": on_dla, "layers": layers}
            header["int8"] = "INT8" in config._flags
            model = network._model.SerializeToString()
            return b"ptrt" + json.dumps(header).encode() + b"\0" + model

        def _log(self, severity, text):
            if severity:
                self._logger.log(getattr(trt.ILogger.Severity, severity), text)

        def _fused_without_a_kernel(self, network, config):
            """TensorRT 8.6 fuses an FP16 convolution with its SiLU in an INT8 build, and fails."""
            if "INT8" not in config._flags:
                return None
            halves = {
                x._node.output[0]: x.name for x in network._layers if x.precision == trt.float16
            }
            sigmoids = [x for x in network._layers if x._node.op_type == "Sigmoid"]
            products = [set(x._node.input) for x in network._layers if x._node.op_type == "Mul"]
            for sigmoid in sigmoids:
                (x,), (gate,) = sigmoid._node.input, sigmoid._node.output
                if x in halves and {x, gate} in products and sigmoid.precision != trt.float32:
                    return halves[x]
            return None

        def _refused(self, network):
            typing = set() if weak else {"QuantizeLinear", "DequantizeLinear", "Cast"}
            ops = world.dla_ops | typing
            return [each.name for each in network._layers if each._node.op_type not in ops]

        def _failing_pools(self, network):
            pools = [each for each in network._layers if each._node.op_type.endswith("Pool")]
            if world.generation < 10 or not pools:
                return []
            graph = onnx.shape_inference.infer_shapes(network._model).graph
            return [each for each in pools if _fails_in_the_compiler(each._node, graph)]

        def _refusal(self, network, config, tensors):
            has_qdq = any("Quantize" in each._node.op_type for each in network._layers)
            assert not (weak and has_qdq)
            if (has_qdq or "INT8" in config._flags) and not world.dla_takes_int8:
                return "Could not find any implementation for node {ForeignNode[all]}."
            if {each["layout"] for each in tensors.values()} - world.dla_formats - {"LINEAR"}:
                return "No conformant implementation: an I/O format is not supported."
            if (refused := self._refused(network)) and "GPU_FALLBACK" not in config._flags:
                return f"Layer '{refused[0]}' is not supported on DLA, and fallback is off"
            for layer in self._failing_pools(network):
                if layer.name not in config._pinned:
                    return f"DLA compiler error code 2 in {{ForeignNode[{layer.name}]}}."
            return None

        def _place(self, network, config):
            """Logs where each layer runs, and returns the inspector's list."""
            refused, layers = self._refused(network), []
            for name in (name for name in refused if name not in config._pinned):
                self._log(
                    "WARNING",
                    f"Layer '{name}' (SHUFFLE): Unsupported on DLA. "
                    "Switching this layer's device type to GPU.",
                )
            off = {*refused, *config._pinned}
            for on_gpu, run in groupby((each.name for each in network._layers), off.__contains__):
                names = list(run)
                subgraph = {
                    "Name": f"{{ForeignNode[{names[0]}...{names[-1]}]}}",
                    "LayerType": "DLA",
                }
                layers += (
                    [{"Name": n, "LayerType": "Shuffle"} for n in names] if on_gpu else [subgraph]
                )
            for side, prefix in (("DLA", "[DlaLayer]"), ("GPU", "[GpuLayer] SHUFFLE:")):
                self._log(
                    world.placement_severity, f"---------- Layers Running on {side} ----------"
                )
                for layer in layers:
                    if (layer["LayerType"] == "DLA") == (side == "DLA"):
                        self._log(world.placement_severity, f"{prefix} {layer['Name']}")
            return layers

    return (
        ITensor,
        ILayer,
        INetworkDefinition,
        OnnxParser,
        IOptimizationProfile,
        IBuilderConfig,
        Builder,
    )
