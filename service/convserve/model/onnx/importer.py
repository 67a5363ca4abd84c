"""Takes a model's nodes through the import rules, in running order."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np
import onnx

from convserve.errors import Error, InvalidArgument, ResourceExhausted, Unimplemented, shown
from convserve.model.onnx import (
    dynamic_quantised,
    elementwise,
    evaluation,
    folding,
    indexing,
    inputs,
    integers,
    layers,
    movement,
    normalisations,
    products,
    quantised,
    reductions,
    resizing,
)
from convserve.model.onnx.graph import Graph, Tensor
from convserve.model.onnx.operator import Operator, Pieces, Quantised, Rule, Value
from convserve.model.onnx.reading import STANDARD_DOMAINS, ModelFile, label, revised_in
from convserve.model.onnx.refusals import Refusals, Unsupported
from convserve.model.pipeline import Pipeline
from convserve.ops.image import Image
from convserve.ops.resampling import COORDINATES

# These take only real numbers.
_REAL_RULES = {**layers.RULES, **normalisations.RULES, **products.RULES, **resizing.RULES}
RULES: dict[str, Rule] = {
    **_REAL_RULES,
    **elementwise.RULES,
    **indexing.RULES,
    **integers.RULES,
    **movement.RULES,
    **reductions.RULES,
}
_QUANTISED = quantised.rules(RULES) | dynamic_quantised.rules(RULES)
RULES |= _QUANTISED
_RESIZE = {"mode": resizing.RESIZE_MODES, "coordinate_transformation_mode": COORDINATES}
# The attribute values that the rules take. They are checked even where the inputs are unknown.
_SETTINGS: dict[str, Mapping[str, Collection[Any]]] = {
    "Attention": {"softcap": (0,), "left_window_size": (-1,), "right_window_size": (-1,)},
    "BatchNormalization": {"training_mode": (0,), "spatial": (1,)},
    "Pad": {"mode": movement.PAD_MODES},
    "Resize": _RESIZE,
    **{key: {"reduction": indexing.REDUCTIONS} for key in ("ScatterElements", "ScatterND")},
    "Upsample": _RESIZE,
}
_HEAVY = ("Conv", "ConvTranspose", "Gemm", "MatMul")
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
            real = inputs.only_cast(name, self._nodes, self._outputs.values())
            self._bind(
                name, inputs.declare(self._graph, self._file.inputs[name], stages.get(name), real)
            )
        for node in self._nodes:
            for name, value in zip(node.output, self._results(node), strict=False):
                self._bind(name, value)
        heavy = [self._values[it.output[0]] for it in self._nodes if it.op_type in _HEAVY]
        # Stopping early is of use only if nearly all of the network has run by then.
        self._refusals.check(suggest=sum(isinstance(it, _Lost) for it in heavy) <= len(heavy) / 10)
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
        assert not isinstance(value, _Lost)
        try:
            return integers.exact(Operator(self._graph, name, "", 0, [value], {}, 1))
        except Unsupported as why:
            raise Unimplemented(
                f"a pipeline can have no output, such as {shown(name)}, {why}."
            ) from None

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
            reached = [
                name
                for name, it in given.items()
                if first and isinstance(it, Tensor) and name not in self._file.inputs
            ]
            self._refusals.add(f"{kind!s:.100} {why}".strip(), label(node), reached)
            return [_Lost.TENSOR if computed else _Lost.SIZES] * len(node.output)
        except (ResourceExhausted, *_MALFORMED) as error:
            status = ResourceExhausted if isinstance(error, ResourceExhausted) else InvalidArgument
            raise status(f"node {shown(label(node))} ({kind}): {_reason(error)}") from None

    def _convert(
        self, node: onnx.NodeProto, kind: str, given: Mapping[str, Value | _Lost], computed: bool
    ) -> Sequence[Value | _Lost]:
        known_kind = kind == "Constant" or kind in RULES or (kind in folding.RULES and not computed)
        if not known_kind and not (
            onnx.defs.has(kind) and all(map(self._is_constant, given.values()))
        ):
            raise Unsupported("of anything but constants" if kind in folding.RULES else "")
        standard = node.domain in STANDARD_DOMAINS
        if standard and (opset := revised_in(kind, self._file.opset)):
            raise Unsupported(f"as opset {opset} redefined it")
        attributes = self._attributes(node)
        if kind == "Constant":
            return [_literal(attributes)]
        _check_settings(kind, attributes)
        if (
            kind in RULES
            and kind not in ("DynamicQuantizeLinear", "Split", "TopK")
            and any(name and name in self._used for name in node.output[1:])
        ):
            raise Unsupported("with more than one result")
        known = {name: value for name, value in given.items() if not isinstance(value, _Lost)}
        if len(known) < len(given):
            lost = _Lost.TENSOR if computed and kind not in movement.MEASURES else _Lost.SIZES
            return [lost] * len(node.output)
        if standard:
            self._check_signature(node)
        values, count = [known.get(name) for name in node.input], len(node.output)
        op = Operator(self._graph, label(node), kind, self._file.opset, values, attributes, count)
        if kind not in RULES and kind not in folding.RULES:
            return self._charged(evaluation.evaluate(op, node))
        if kind in folding.RULES and (not computed or self._folds_after_all(op)):
            try:
                return self._charged(_listed(folding.RULES[kind](op)))
            except Unsupported:
                if kind not in RULES:  # else the call's sizes decide it, and it runs as a node
                    raise
        return [self._settled(it) for it in _translated(op)]

    def _is_constant(self, value: Value | _Lost) -> bool:
        if isinstance(value, Tensor):
            return self._graph.value_of(value) is not None
        return isinstance(value, Quantised) or (
            isinstance(value, np.ndarray) and value.dtype != object
        )

    def _folds_after_all(self, op: Operator) -> bool:
        """Real nodes on constants stay nodes, which lowering folds, unless sizes meet them."""
        measures = any(isinstance(it, np.ndarray) and it.dtype == object for it in op.inputs)
        wanted = op.kind not in RULES or (measures and op.kind in elementwise.RULES)
        return wanted and all(self._is_constant(it) for it in op.inputs if isinstance(it, Tensor))

    def _settled(self, value: Value) -> Value:
        """Integers that are made of constants may well be sizes, so they become an array."""
        if isinstance(value, Tensor) and value.dtype != "float32":
            known = self._graph.value_of(value)
            return value if known is None else known
        return value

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
    if (count := len(attributes.get("kernel_shape", ()))) > (2 if kind == "ConvTranspose" else 3):
        raise Unsupported(f"in {count} dimensions")


def _listed(results: Value | list[Value]) -> list[Value]:
    return results if isinstance(results, list) else [results]


def _translated(op: Operator) -> list[Value]:
    first = op.given(0)
    whole = isinstance(first, Tensor | np.ndarray) and integers.onnx_type(first) != "float32"
    if op.kind in _QUANTISED or not whole:
        return _listed(RULES[op.kind](op))
    assert isinstance(first, Tensor | np.ndarray)
    if op.kind in quantised.ON_CODES and integers.onnx_type(first) in integers.NARROW:
        return integers.marked([quantised.on_codes(op, RULES[op.kind])], first)
    if op.kind in _REAL_RULES:
        raise Unsupported("of integers")
    results = _listed(RULES[op.kind](op))
    return integers.marked(results, first) if op.kind in movement.MOVES else results
