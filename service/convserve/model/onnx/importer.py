"""Takes a model's nodes through the import rules, in running order."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from enum import Enum
from typing import Any, cast

import numpy as np
import onnx

from convserve.errors import Error, InvalidArgument, ResourceExhausted, Unimplemented, shown
from convserve.model.onnx import arithmetic, folding, inputs, layers, movement, quantised
from convserve.model.onnx.graph import Graph, Tensor
from convserve.model.onnx.operator import Operator, Pieces, Quantised, Rule, Value
from convserve.model.onnx.reading import STANDARD_DOMAINS, ModelFile, label, revised_in
from convserve.model.onnx.refusals import Refusals, Unsupported
from convserve.model.pipeline import Pipeline
from convserve.ops.image import Image
from convserve.ops.resize import COORDINATES

RULES: dict[str, Rule] = {**arithmetic.RULES, **layers.RULES, **movement.RULES}
_QUANTISED = quantised.rules(RULES)
RULES |= _QUANTISED

_RESIZE = {
    "mode": layers.RESIZE_MODES,
    "coordinate_transformation_mode": COORDINATES,
    "antialias": (0,),
    "keep_aspect_ratio_policy": ("stretch",),
}
# The attribute values that the rules take. They are checked even where the inputs are unknown.
_SETTINGS: dict[str, Mapping[str, Collection[Any]]] = {
    "BatchNormalization": {"training_mode": (0,), "spatial": (1,)},
    "Pad": {"mode": movement.PAD_MODES},
    "Resize": _RESIZE,
    "Swish": {"alpha": (1,)},
    "Upsample": _RESIZE,
}
# What NumPy and the onnx package raise for values that make no sense.
_MALFORMED = (
    ArithmeticError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
    onnx.checker.ValidationError,
)
_SPARE_VALUES = 4 * folding.MAX_GROWTH


class _Lost(Enum):
    """What stands for a result that depends on a refused node."""

    TENSOR = 1
    SIZES = 2


def import_model(
    source: str | os.PathLike[str] | onnx.ModelProto,
    outputs: str | Sequence[str] | None,
    image: Image | Mapping[str, Image] | None,
) -> Pipeline:
    try:
        with np.errstate(all="ignore"):  # whatever is not finite is refused where it is used
            file = ModelFile(source)
            network = _Importer(file, file.outputs(outputs)).run(image)
            return network.changed(metadata=file.metadata) if file.metadata else network
    except Error:
        raise
    except _MALFORMED as error:
        raise InvalidArgument(f"the model is malformed: {_reason(error)}") from None


def _reason(error: Exception) -> str:
    text = repr(error) if isinstance(error, KeyError) else str(error)
    return text.partition("\n")[0][:400]


class _Importer:
    def __init__(self, file: ModelFile, outputs: Mapping[str, str]) -> None:
        self._file = file
        self._outputs = outputs
        self._nodes = file.nodes_for(outputs.values())
        self._graph = Graph(list(file.inputs))
        self._values: dict[str, Value | _Lost] = {}
        self._refusals = Refusals()
        self._spare_values = _SPARE_VALUES
        self._used = {*outputs.values(), *(name for node in self._nodes for name in node.input)}
        self._readers = Counter(outputs.values())
        for node in self._nodes:
            self._readers.update(() if node.op_type in movement.MEASURES else node.input)
        self._context = onnx.checker.C.CheckerContext()
        self._context.ir_version = onnx.IR_VERSION
        self._context.opset_imports = dict.fromkeys(STANDARD_DOMAINS, file.opset)

    def run(self, image: Image | Mapping[str, Image] | None) -> Pipeline:
        names = [name for name in self._file.inputs if name in self._used]
        stages = inputs.stages_by_input(image, names)
        for name in names:
            self._bind(name, inputs.declare(self._graph, self._file.inputs[name], stages.get(name)))
        for node in self._nodes:
            for name, value in zip(node.output, self._results(node), strict=False):
                self._bind(name, value)
        self._refusals.check()
        return self._graph.pipeline({name: self._output(name) for name in self._outputs})

    def _bind(self, name: str, value: Value | _Lost) -> None:
        self._values[name] = value
        if isinstance(value, Tensor) and self._readers[name] > 1:
            self._graph.shared.add(value.node)

    def _value(self, name: str) -> Value | _Lost:
        if name not in self._values:
            self._values[name] = self._stored(self._file.initialisers[name])
        return self._values[name]

    def _stored(self, tensor: onnx.TensorProto) -> Value:
        array = self._file.array(tensor)
        self._spare_values += 8 * array.size
        return array

    def _output(self, name: str) -> Tensor:
        value = self._value(self._outputs[name])
        value = value.floats() if isinstance(value, Quantised) else value
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            return self._graph.constant(name, value)
        if not isinstance(value, Tensor) or (
            value.whole and not quantised.dtype_of(self._graph, value)
        ):
            raise Unimplemented(f"output {shown(name)} is not a tensor of floats.")
        return value

    def _results(self, node: onnx.NodeProto) -> Sequence[Value | _Lost]:
        given = {name: self._value(name) for name in node.input if name}
        kind = node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
        kind = quantised.ALIASES.get(kind, kind)
        computed = any(
            isinstance(it, Tensor | Pieces) or it is _Lost.TENSOR for it in given.values()
        )
        try:
            return self._convert(node, kind, given, computed)
        except Unsupported as why:
            first = not any(isinstance(value, _Lost) for value in given.values())
            reached = [name for name, it in given.items() if first and isinstance(it, Tensor)]
            self._refusals.add(f"{kind!s:.100} {why}".strip(), label(node), reached)
            return [_Lost.TENSOR if computed else _Lost.SIZES] * len(node.output)
        except (ResourceExhausted, *_MALFORMED) as error:
            status = ResourceExhausted if isinstance(error, ResourceExhausted) else InvalidArgument
            raise status(f"node {shown(label(node))} ({kind}): {_reason(error)}") from None

    def _convert(
        self, node: onnx.NodeProto, kind: str, given: Mapping[str, Value | _Lost], computed: bool
    ) -> Sequence[Value | _Lost]:
        if kind != "Constant" and kind not in RULES and (computed or kind not in folding.RULES):
            raise Unsupported("of anything but constants" if kind in folding.RULES else "")
        standard = node.domain in STANDARD_DOMAINS
        if standard and (opset := revised_in(kind, self._file.opset)):
            raise Unsupported(f"as opset {opset} redefined it")
        attributes = self._attributes(node)
        if kind == "Constant":
            return [_literal(attributes)]
        _check_settings(kind, attributes)
        if kind != "Split" and any(name and name in self._used for name in node.output[1:]):
            raise Unsupported("with more than one result")
        known = {name: value for name, value in given.items() if not isinstance(value, _Lost)}
        if len(known) < len(given):
            lost = _Lost.TENSOR if computed and kind not in movement.MEASURES else _Lost.SIZES
            return [lost] * len(node.output)
        if standard:
            self._check_signature(node)
        values, count = [known.get(name) for name in node.input], len(node.output)
        op = Operator(self._graph, label(node), kind, self._file.opset, values, attributes, count)
        if not computed and kind in folding.RULES:
            try:
                return self._charged(_listed(folding.RULES[kind](op)))
            except Unsupported:
                if kind not in RULES:  # else the call's sizes decide it, and it runs as a node
                    raise
        return _translated(op)

    def _check_signature(self, node: onnx.NodeProto) -> None:
        """Against the operator's schema. The checker would look for tensors' files itself."""
        bare = onnx.NodeProto(op_type=node.op_type, input=node.input, output=node.output)
        bare.attribute.extend(it for it in node.attribute if not it.t.external_data)
        onnx.checker.check_node(bare, self._context)

    def _attributes(self, node: onnx.NodeProto) -> dict[str, Any]:
        def plain(value: Any) -> Any:
            if isinstance(value, onnx.TensorProto):
                return self._stored(value)
            return value.decode(errors="replace") if isinstance(value, bytes) else value

        return {it.name: plain(onnx.helper.get_attribute_value(it)) for it in node.attribute}

    def _charged(self, results: list[Value]) -> list[Value]:
        self._spare_values -= sum(it.size for it in results if isinstance(it, np.ndarray))
        if self._spare_values < 0:
            raise ResourceExhausted("the model computes far more constants than it stores.")
        return results


def _literal(attributes: Mapping[str, Any]) -> Value:
    ((name, value),) = attributes.items()
    if name not in ("value", "value_float", "value_floats", "value_int", "value_ints"):
        raise Unsupported(f"with {shown(name)}")
    dtype = np.float32 if "float" in name else np.int64
    return value if isinstance(value, np.ndarray) else np.array(value, dtype)


def _check_settings(kind: str, attributes: Mapping[str, Any]) -> None:
    for name, accepted in _SETTINGS.get(kind, {}).items():
        if name in attributes and attributes[name] not in accepted:
            raise Unsupported(f"with {name} {shown(attributes[name])}")
    if (count := len(attributes.get("kernel_shape", ()))) > 2:
        raise Unsupported(f"in {count} dimensions")


def _listed(results: Value | list[Value]) -> list[Value]:
    return results if isinstance(results, list) else [results]


def _translated(op: Operator) -> list[Value]:
    """Integers may be moved and cast, but a pipeline has no integer arithmetic."""
    if op.kind in _QUANTISED:
        return _listed(RULES[op.kind](op))
    first = op.given(0)
    whole = (isinstance(first, Tensor) and first.whole) or (
        isinstance(first, np.ndarray) and first.dtype.kind in "biu"
    )
    if quantised.casts_to_itself(op):
        return [op.tensor()]
    if whole and op.kind in movement.MOVES:
        results = _listed(RULES[op.kind](op))
        return [replace(it, whole=True) if isinstance(it, Tensor) else it for it in results]
    if whole and op.kind in quantised.ON_INTEGERS:
        return [quantised.whole_result(op, cast(Tensor, RULES[op.kind](op)))]
    if whole and op.kind not in movement.RULES:
        raise Unsupported("of integers")
    return _listed(RULES[op.kind](op))
