"""A small builder of ONNX graphs from named weights."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 17  # the first with LayerNormalization, which TensorRT 8.6 keeps accurate in FP16


class GraphBuilder:
    """Builds a model layer by layer. Each layer's method returns the name of its result."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self.weights = weights
        self.scope = ""  # the prefix of new names; calibration caches refer to those names
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._counts: Counter[str] = Counter()

    def _name(self, kind: str) -> str:
        name = f"{self.scope}/{kind}"
        self._counts[name] += 1
        return f"{name}_{self._counts[name]}"

    def constant(self, values: Any, dtype: type = np.float32) -> str:
        name = self._name("constant")
        self._constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def op(self, kind: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        """Adds a node of type `kind`. Its output is named after it, unless `output` is given."""
        name = self._name(kind)
        output = output or f"{name}_out"
        self._nodes.append(helper.make_node(kind, inputs, [output], name, **attributes))
        return output

    def parameters(self, layer: str) -> tuple[np.ndarray, np.ndarray]:
        """The layer's weight and bias."""
        return self.weights[f"{layer}.weight"], self.weights[f"{layer}.bias"]

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.constant(shape, np.int64))

    def conv(self, x: str, weight: np.ndarray, bias: np.ndarray, stride: int = 1) -> str:
        side = weight.shape[-1]
        inputs = (x, self.constant(weight), self.constant(bias))
        return self.op(
            "Conv", *inputs, kernel_shape=[side] * 2, strides=[stride] * 2, pads=[side // 2] * 4
        )

    def linear(self, x: str, layer: str, *, output: str | None = None) -> str:
        weight, bias = self.parameters(layer)
        product = self.op("MatMul", x, self.constant(weight.T))
        return self.op("Add", product, self.constant(bias), output=output)

    def layer_norm(self, x: str, layer: str) -> str:
        return self.op("LayerNormalization", x, *map(self.constant, self.parameters(layer)))

    def attention(self, layer: str, inputs: Sequence[str], *, width: int, heads: int) -> str:
        """Multi-head attention. `inputs` give the queries, the keys and the values."""

        def split(tensor: str, order: list[int]) -> str:
            tensor = self.reshape(tensor, 0, 0, heads, width // heads)
            return self.op("Transpose", tensor, perm=order)

        query, key, value = inputs
        # Scaling before the product keeps it within FP16's range.
        scale = self.constant((width // heads) ** -0.5)
        query = split(self.op("Mul", self.linear(query, f"{layer}.q_proj"), scale), [0, 2, 1, 3])
        key = split(self.linear(key, f"{layer}.k_proj"), [0, 2, 3, 1])
        value = split(self.linear(value, f"{layer}.v_proj"), [0, 2, 1, 3])
        shares = self.op("Softmax", self.op("MatMul", query, key), axis=-1)
        mixed = self.op("Transpose", self.op("MatMul", shares, value), perm=[0, 2, 1, 3])
        return self.linear(self.reshape(mixed, 0, 0, width), f"{layer}.out_proj")

    def model(
        self, name: str, size: tuple[int, int], outputs: Mapping[str, Sequence[int]]
    ) -> onnx.ModelProto:
        """The finished model, with the input `images` and a batch axis of any size."""

        def batched(tensor: str, shape: Sequence[int]) -> onnx.ValueInfoProto:
            return helper.make_tensor_value_info(tensor, onnx.TensorProto.FLOAT, ["batch", *shape])

        graph = helper.make_graph(
            self._nodes,
            name,
            [batched("images", (3, size[1], size[0]))],
            [batched(tensor, shape) for tensor, shape in outputs.items()],
            self._constants,
        )
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=8
        )
