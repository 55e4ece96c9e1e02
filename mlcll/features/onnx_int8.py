"""An ONNX graph's weights in 8 bits, such that a text's vector does not depend on its batch.

ONNX Runtime's own quantiser gives all the values of a batch one scale. Here each token has its own.
"""

from pathlib import Path
from typing import Any

import numpy as np

from mlcll.features.onnx_folder import weight_files

_CONTRIB = "com.microsoft"
_LARGEST_WEIGHT = 63  # processors without VNNI would overflow on 127
_LARGEST_VALUE = 127
_ZERO = 128
_TINY = 1e-12
_AXES_ARE_INPUTS = 18  # from this opset on


def _rounded(weights: np.ndarray, axis: int, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights in 8 bits, and the scales along `axis` that restore them."""
    scales = np.maximum(np.abs(weights).max(axis, keepdims=True), _TINY) / np.float32(largest)
    return np.rint(weights / scales).astype(np.int8), scales


class _Rewriter:
    """Collects a graph's new nodes, with 8-bit forms of its matrix products and table look-ups."""

    def __init__(self, onnx: Any, model: Any) -> None:
        self._onnx = onnx
        self._graph = model.graph
        self._count = 0
        self._opset = max(opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx"))
        self._tokens: dict[str, tuple[str, str]] = {}
        self.nodes: list[Any] = []

    def _name(self) -> str:
        self._count += 1
        return f"int8/{self._count}"

    def _add(self, operation: str, *inputs: str | np.ndarray | np.generic, output: str = "", **attributes: Any) -> str:
        """Add a node, and return the name of its output. An input is the name of a value, or a constant."""
        names = []
        for operand in inputs:
            if isinstance(operand, str):
                names.append(operand)
            else:
                names.append(self._name())
                self._graph.initializer.append(self._onnx.numpy_helper.from_array(np.asarray(operand), names[-1]))
        output = output or self._name()
        self.nodes.append(self._onnx.helper.make_node(operation, names, [output], **attributes))
        return output

    def _by_token(self, values: str) -> tuple[str, str]:
        """Return the names of the values in 8 bits, as shares of their token's largest, and of that largest."""
        if values not in self._tokens:
            sizes = self._add("Abs", values)
            if self._opset >= _AXES_ARE_INPUTS:
                largest = self._add("ReduceMax", sizes, np.array([-1], np.int64))
            else:
                largest = self._add("ReduceMax", sizes, axes=[-1])
            largest = self._add("Add", largest, np.float32(_TINY))
            shares = self._add("Div", values, largest)
            rounded = self._add("QuantizeLinear", shares, np.float32(1 / _LARGEST_VALUE), np.uint8(_ZERO))
            self._tokens[values] = rounded, largest
        return self._tokens[values]

    def product(self, node: Any, weights: np.ndarray) -> None:
        values, largest = self._by_token(node.input[0])
        rounded, scales = _rounded(weights, 0, _LARGEST_WEIGHT)
        inputs = values, rounded, np.float32(1 / _LARGEST_VALUE), scales[0], np.uint8(_ZERO)
        self._add("Mul", self._add("MatMulIntegerToFloat", *inputs, domain=_CONTRIB), largest, output=node.output[0])

    def look_up(self, node: Any, table: np.ndarray) -> None:
        rounded, scales = (self._add("Gather", array, node.input[1]) for array in _rounded(table, 1, _LARGEST_VALUE))
        self._add("Mul", self._add("Cast", rounded, to=self._onnx.TensorProto.FLOAT), scales, output=node.output[0])


def quantise(path: Path) -> None:
    """Rewrite a graph's file with its fixed matrices and its tables of embeddings in 8 bits."""
    import onnx

    external = weight_files(path)
    model = onnx.load(path)
    graph = model.graph
    rewriter = _Rewriter(onnx, model)
    matrices = {
        tensor.name: tensor
        for tensor in graph.initializer
        if len(tensor.dims) == 2 and tensor.data_type == tensor.FLOAT
    }
    for node in graph.node:
        if node.op_type == "MatMul" and node.input[1] in matrices:
            rewriter.product(node, onnx.numpy_helper.to_array(matrices[node.input[1]]))
        elif node.op_type == "Gather" and node.input[0] in matrices and not any(axis.i for axis in node.attribute):
            rewriter.look_up(node, onnx.numpy_helper.to_array(matrices[node.input[0]]))
        else:
            rewriter.nodes.append(node)
    replaced = matrices.keys() - {name for node in rewriter.nodes for name in node.input}
    kept = [tensor for tensor in graph.initializer if tensor.name not in replaced]
    inputs = [graph_input for graph_input in graph.input if graph_input.name not in replaced]
    opsets = {opset.domain: opset for opset in (onnx.helper.make_opsetid(_CONTRIB, 1), *model.opset_import)}
    small = onnx.helper.make_graph(rewriter.nodes, graph.name, inputs, graph.output, kept)
    model = onnx.helper.make_model(small, opset_imports=list(opsets.values()), ir_version=model.ir_version)
    for name in external:
        path.with_name(Path(name).name).unlink()
    onnx.save(model, path, save_as_external_data=bool(external), location=f"{path.name}_data")
