"""A caller's arrays, checked and put in the order that a Plan takes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from convserve import checks
from convserve.checks import Array
from convserve.engine.detect.candidates import Selection
from convserve.engine.detect.results import checked_selection, detect_in
from convserve.engine.lower.signature import Signature, stored_tensor
from convserve.engine.run.frames import StagedFrame, stage_frame
from convserve.errors import InvalidArgument, invalid, shown
from convserve.ir.tensors import REAL_DTYPES
from convserve.model.detections import Legend
from convserve.model.pipeline import Pipeline
from convserve.ops.frame_mapping import Crops, Mappings

# Looking a dtype up is several times quicker than asking for its name.
_WIRE_NAMES = {np.dtype(name): name for name in REAL_DTYPES}


def _readable(array: Array, exact: str | None) -> Array:
    """The array itself if kernels can read it; other number types become float32."""
    if (exact or array.dtype in _WIRE_NAMES) and array.flags.c_contiguous and array.flags.aligned:
        return array
    return np.array(array, dtype=exact or _WIRE_NAMES.get(array.dtype, "float32"), order="C")


@dataclass(slots=True)
class Call:
    signature: Signature
    arrays: list[Array]  # the inputs, then each frame's mapping, then the call's weight and bias
    mappings: Mappings
    selection: Selection | None = None  # for a detector

    def detect(
        self, pipeline: Pipeline, outputs: Sequence[Array]
    ) -> tuple[dict[str, Array], Legend]:
        """A detector's results, from its Plan's outputs."""
        assert self.selection is not None
        if self.signature.layout == "nhwc":
            outputs = [it.transpose(0, 3, 1, 2) if it.ndim == 4 else it for it in outputs]
        size = pipeline.network_size(self.signature.inputs[0].shape)
        return detect_in(pipeline, outputs, size, self.mappings, self.selection)


def in_input_order(pipeline: Pipeline, given: Any) -> list[Any]:
    """One value for each input, from a mapping by name or from the only input's own value."""
    names = [item.name for item in pipeline.inputs]
    named = given if isinstance(given, Mapping) else {names[0]: given}
    if len(named) != len(names) or any(name not in named for name in names):
        raise invalid("the list of inputs", list(named), shown(names))
    return [named[name] for name in names]


def make_call(
    pipeline: Pipeline,
    inputs: ArrayLike | Mapping[str, ArrayLike],
    *,
    layout: str = "nchw",
    output_dtype: str | Mapping[str, str] | None = None,
    crops: Mapping[str, Crops] | None = None,
    frame_widths: Mapping[str, int] | None = None,
    frame_heights: Mapping[str, int] | None = None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    score: float | None = None,
    classes: Sequence[int | str] | None = None,
) -> Call:
    """Checks all but the shapes, which `Signature.shapes` and planning check.

    An input may be a StagedFrame, so that a JPEG can be decoded beforehand.
    """
    checks.one_of("layout", layout, ("nchw", "nhwc"))
    selection = checked_selection(pipeline, score, classes)
    stages = pipeline.image_stages
    framing: list[Mapping[str, Any]] = [crops or {}, frame_widths or {}, frame_heights or {}]
    for name in (name for option in framing for name in option if name not in stages):
        raise InvalidArgument(f"input {shown(name)} has no image stage to crop a frame for.")
    arrays, tensors, frames = [], [], {}
    for item, given in zip(pipeline.inputs, in_input_order(pipeline, inputs), strict=True):
        name = item.name
        if name in stages:
            if not isinstance(given, StagedFrame):
                given = stage_frame(stages[name], given, *(it.get(name) for it in framing))
            frames[name], given = given, given.pixels
        array = checks.typed(name, given, item.dtype) if item.dtype else checks.numbers(name, given)
        arrays.append(_readable(array, item.dtype))
        tensors.append(
            stored_tensor(array.shape, layout, item.dtype or _WIRE_NAMES[arrays[-1].dtype])
        )
    dtypes = _output_dtypes(pipeline, output_dtype, tensors[0].form.dtype)
    if selection is not None and dtypes:
        raise invalid("output dtype", output_dtype, "float32 for a detector")
    arrays += [it.words for it in frames.values()]
    call_weights = weight is not None or bias is not None
    if call_weights:
        arrays += _call_weights(pipeline, weight, bias)
    count = max((len(it.words) // len(it.pixels) for it in frames.values()), default=1)
    signature = Signature(tuple(tensors), layout, dtypes, call_weights, count)
    return Call(signature, arrays, {name: it.mapping for name, it in frames.items()}, selection)


def _output_dtypes(
    pipeline: Pipeline, wanted: str | Mapping[str, str] | None, given: str
) -> tuple[str, ...]:
    """Real outputs get the type that the caller wants. Integers and bools keep their own."""
    own = {name: pipeline.types[source] for name, source in pipeline.outputs.items()}
    if wanted is None:
        wanted = given if pipeline.keeps_type else pipeline.filter_dtypes
    named = dict.fromkeys(own, wanted) if isinstance(wanted, str) else wanted
    dtypes = tuple(
        checks.one_of("output dtype", named.get(name, it), REAL_DTYPES) if it == "float32" else it
        for name, it in own.items()
    )
    return () if dtypes == tuple(own.values()) else dtypes


def _call_weights(
    pipeline: Pipeline, weight: ArrayLike | None, bias: ArrayLike | None
) -> list[Array]:
    """What the call gives stands in for the layer's own; the rest stays the layer's."""
    layer = pipeline.layer
    if layer is None:
        raise InvalidArgument("weight and bias can be sent only to a single Conv2d layer.")
    if weight is None:
        filters = layer.float_weight()
    else:
        filters = checks.finite_floats("weight", weight, layer.weight.shape)
        filters = np.ascontiguousarray(filters[:, :, ::-1, ::-1] if layer.flip else filters)
    if bias is None:
        bias = np.zeros(layer.out_channels) if layer.bias is None else layer.bias
    return [filters, checks.finite_floats("bias", bias, (layer.out_channels,))]
