"""One call's arrays on their way to the server and back, in the message or in shared memory."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from convserve import checks
from convserve.checks import Array
from convserve.client.region import Region
from convserve.client.regions import Regions
from convserve.client.session import text
from convserve.errors import InvalidArgument, invalid, shown
from convserve.ir.tensors import EXACT_DTYPES, REAL_DTYPES, rounded_to
from convserve.model.options import checked_layer_name
from convserve.ops.detect import checked_classes
from convserve.ops.frame_mapping import Crops, checked_crops
from convserve.v1 import service_pb2 as pb
from convserve.v1.tensor_pb2 import DataType, Frame, Span, Tensor
from convserve.wire import calls, payloads, tensors
from convserve.wire.enums import LAYOUTS
from convserve.wire.payloads import Buffer, Payload

Inputs: TypeAlias = ArrayLike | Mapping[str, ArrayLike]
Out: TypeAlias = Array | Mapping[str, Array] | None
Crop: TypeAlias = Crops | Mapping[str, Crops] | None
Width: TypeAlias = int | Mapping[str, int] | None


class Options(NamedTuple):
    """The arguments of `run`, as given."""

    name: str
    layout: str = "nchw"
    device: str = "auto"
    dtype: DTypeLike | None = None
    out: Out = None
    crop: Crop = None
    frame_width: Width = None
    weight: ArrayLike | None = None
    bias: ArrayLike | None = None
    version: str | None = None
    algorithm: str | None = None
    kernel_times: bool = False
    frame_height: Width = None
    score: float | None = None
    classes: Sequence[int | str] | None = None


class Exchange:
    def __init__(self, x: Inputs, options: Options) -> None:
        self.layer = options.name
        self._out = _checked_out(options.out)
        self._request = pb.RunRequest(
            name=checked_layer_name(options.name),
            output_dtype=_output_dtype(options.dtype, self._out),
            device=text("device", options.device),
            version=text("version", options.version),
            algorithm=text("algorithm", options.algorithm),
            kernel_times=bool(options.kernel_times),
        )
        if options.score is not None or options.classes is not None:
            _select(self._request, options.score, options.classes)
        self._tensors = _described(x, options)
        self._first = next(iter(x.values())) if isinstance(x, Mapping) else x
        # By their names in `out`, the arrays that the server writes to itself.
        self.in_place: dict[str, tuple[Region, calls.Span]] = {}
        self._scratch: Region | None = None

    def encode(self, envelope: pb.RunStreamRequest | None = None) -> bytes:
        pieces: list[Any] = [self._request.SerializeToString()]
        at = calls.start_of(envelope) + len(pieces[0])
        for field, tensor, array in self._tensors:
            before = tensors.before_data(field, tensor, array.nbytes, at)
            inline = not tensor.HasField("shared")
            pieces += (before, array) if inline else (before,)
            at += len(before) + inline * array.nbytes
        payloads.check_length(at)
        return calls.join(pieces, envelope)

    def regions_in_use(self, regions: Regions) -> list[Region]:
        """To attach before `share_in_place`."""
        arrays = (*(array for _, _, array in self._tensors), *self._out.values())
        return [it for it in map(regions.region_of, arrays) if it is not None]

    def share_in_place(self, regions: Regions) -> None:
        """Refers to the arrays that already lie in shared memory."""
        for _, tensor, array in self._tensors:
            if (region := regions.region_of(array)) is not None:
                tensor.shared.CopyFrom(region.span_of(array).encode())
        for name, array in self._out.items():
            if (region := regions.region_of(array)) is not None:
                self.in_place[name] = region, (span := region.span_of(array))
                self._request.destinations.add(name=name, span=span.encode())

    def scratch_bytes(self, room: int) -> int:
        """For the other inputs and `room` bytes of outputs; 0 if all arrays are in place."""
        sizes = [array.nbytes for _, array in self._unshared()]
        return calls.packed_offsets(sizes)[1] + room if sizes or not self.writes_in_place else 0

    def share_the_rest(self, scratch: Region) -> None:
        self._scratch, rest = scratch, self._unshared()
        offsets, end = calls.packed_offsets(array.nbytes for _, array in rest)
        for (tensor, array), offset in zip(rest, offsets, strict=True):
            np.copyto(np.ndarray(array.shape, array.dtype, scratch, offset), array)
            tensor.shared.CopyFrom(scratch.span(offset, array.nbytes).encode())
        if not self.writes_in_place:
            self._request.destinations.add(span=scratch.span(end, len(scratch) - end).encode())

    def _unshared(self) -> list[tuple[Tensor, Array]]:
        return [(tensor, it) for _, tensor, it in self._tensors if not tensor.HasField("shared")]

    @property
    def writes_in_place(self) -> bool:
        return bool(self._out) and len(self.in_place) == len(self._out)

    def outputs(self, response: pb.RunResponse, payload: Payload) -> dict[str, Array]:
        given = response.outputs
        if not self._out and self._scratch is None:
            return typed_like(self._first, owned_outputs(response, payload), response)
        if not self._out:  # the scratch is used again
            copies = {tensor.name: self._view(tensor, payload).copy() for tensor in given}
            return typed_like(self._first, copies, response)
        names = [tensor.name for tensor in given]
        keys = [""] if len(names) == 1 and "" in self._out else names
        if set(keys) != self._out.keys():
            raise InvalidArgument(f"out must be a dict with an array for each of {shown(names)}.")
        for key, tensor in zip(keys, given, strict=True):
            array = self._out[key]
            if array.shape != tuple(tensor.shape):
                raise invalid("out.shape", array.shape, str(list(tensor.shape)))
            if array.dtype != (dtype := tensors.call_dtype("output.dtype", tensor.dtype)):
                raise invalid("out.dtype", str(array.dtype), str(dtype))
            if key not in self.in_place:
                np.copyto(array, self._view(tensor, payload))
        return {name: self._out[key] for name, key in zip(names, keys, strict=True)}

    def _view(self, tensor: Tensor, payload: Payload) -> Array:
        data = self._read(tensor.shared) if tensor.HasField("shared") else payload(tensor.data)
        return _output_view(tensor, data)

    def _read(self, span: Span) -> memoryview:
        assert self._scratch is not None
        return memoryview(self._scratch)[span.offset : span.offset + span.length]


def owned_outputs(response: pb.RunResponse, payload: Payload) -> dict[str, Array]:
    """Arrays to write to. Only a lone one stays in the message, which it then keeps alive."""
    views = {it.name: _output_view(it, payload(it.data)) for it in response.outputs}
    lone = len(views) == 1
    return {name: it if lone and it.flags.carray else it.copy() for name, it in views.items()}


def typed_like(x: object, outputs: dict[str, Array], response: pb.RunResponse) -> dict[str, Array]:
    """A Filter's results have its input's type, even one that cannot travel, such as float64."""
    if response.keeps_type and isinstance(x, np.ndarray):
        return {name: rounded_to(it, x.dtype) for name, it in outputs.items()}
    return outputs


def _output_view(tensor: Tensor, data: Buffer) -> Array:
    return np.ndarray(tensor.shape[:], tensors.call_dtype("output.dtype", tensor.dtype), data)


def _by_name(value: Any, names: Sequence[str], field: str) -> Mapping[str, Any]:
    if value is None:
        return {}
    if isinstance(value, Mapping):
        if names == [""] and len(value) == 1:
            return {"": next(iter(value.values()))}
        if not value.keys() <= set(names):
            raise invalid(f"the names in {field}", list(value), f"some of {shown(names)}")
        return value
    if len(names) > 1:
        raise invalid(field, value, "a dict by input name, since there are several inputs")
    return {names[0]: value}


def _described(x: Inputs, options: Options) -> list[tuple[int, Tensor, Array]]:
    named = x if isinstance(x, Mapping) else {"": x}
    names = [text("an input's name", name) for name in named]
    if not names:
        raise invalid("x", x, "an array, or arrays by input name")
    crops = _by_name(options.crop, names, "crop")
    widths = _by_name(options.frame_width, names, "frame_width")
    heights = _by_name(options.frame_height, names, "frame_height")
    layout = LAYOUTS.number("layout", options.layout)
    described = []
    for name, value in zip(names, named.values(), strict=True):
        tensor, array = _tensor(name or "input", value)
        tensor.name, tensor.layout = name, layout
        if crops or widths or heights:
            tensor.frame.CopyFrom(_frame(crops.get(name), widths.get(name), heights.get(name)))
        described.append((pb.RunRequest.INPUTS_FIELD_NUMBER, tensor, array))
    if options.weight is not None:
        described.append((pb.RunRequest.WEIGHT_FIELD_NUMBER, *_tensor("weight", options.weight)))
    if options.bias is not None:
        described.append((pb.RunRequest.BIAS_FIELD_NUMBER, *_tensor("bias", options.bias)))
    return described


def _tensor(field: str, value: ArrayLike) -> tuple[Tensor, Array]:
    array = tensors.sendable(field, value)
    shape = tensors.checked_shape(field, array.shape)
    return Tensor(shape=shape, dtype=tensors.DTYPE_NUMBERS[array.dtype]), array


def _frame(crop: Crops | None, width: int | None, height: int | None) -> Frame:
    frame = Frame(
        width=None if width is None else checks.whole("frame_width", width, 1),
        height=None if height is None else checks.whole("frame_height", height, 1),
    )
    boxes = None if crop is None else checked_crops(crop)
    if isinstance(boxes, list):
        frame.crops.extend(map(calls.encode_box, boxes))
    elif boxes is not None:
        frame.crop.CopyFrom(calls.encode_box(boxes))
    return frame


def _select(request: pb.RunRequest, score: float | None, classes: object) -> None:
    if score is not None:
        request.score = checks.real("score", score)
    if classes is not None:
        for item in checked_classes(classes):
            if isinstance(item, str):
                request.labels.append(text("an item of classes", item))
            else:
                request.classes.append(item)


def _checked_out(out: Out) -> Mapping[str, Array]:
    if out is None:
        return {}
    named = out if isinstance(out, Mapping) else {"": out}
    for name, array in named.items():
        text("a name in out", name)
        if not isinstance(array, np.ndarray) or not array.flags.writeable:
            raise invalid("out", array, "a writable NumPy array")
    return named


def _output_dtype(dtype: DTypeLike | None, out: Mapping[str, Array]) -> DataType.ValueType:
    """Of the outputs that hold real numbers. The others have their own."""
    free = (it for name, it in out.items() if name != "masks" or "count" not in out)  # see Detect
    real = [array.dtype for array in free if array.dtype.name not in EXACT_DTYPES]
    if dtype is None and not real:
        return DataType.DATA_TYPE_UNSPECIFIED
    given = real[0] if dtype is None else dtype
    wanted = tensors.checked_dtype("dtype", given, REAL_DTYPES)
    for other in real:
        if other != wanted:
            raise invalid("out.dtype", str(other), str(wanted))
    return DataType.ValueType(tensors.DTYPE_NUMBERS[wanted])
