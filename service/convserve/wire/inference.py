"""The Open Inference Protocol's messages and tensors.

Its descriptors are in a pool of their own: tritonclient puts the same names in the default one.
"""

import math
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import numpy as np
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessages

from convserve import checks
from convserve.checks import Array
from convserve.errors import InvalidArgument, Unimplemented, invalid, shown
from convserve.wire import payloads, tensors
from convserve.wire.calls import MAX_TENSORS
from convserve.wire.payloads import Payload, Places

_POOL = DescriptorPool()
_FILES = FileDescriptorSet.FromString((files("convserve.wire") / "inference.binpb").read_bytes())
_MESSAGES: dict[str, Any] = GetMessages(_FILES.file, _POOL)

SERVICE = _POOL.FindServiceByName("inference.GRPCInferenceService")

# Each datatype's dtype, and its field of InferTensorContents.
_DATATYPES: dict[str, tuple[np.dtype[Any], str | None]] = {
    "FP32": (np.dtype("float32"), "fp32_contents"),
    "FP16": (np.dtype("float16"), None),
    "UINT8": (np.dtype("uint8"), "uint_contents"),
    "UINT16": (np.dtype("uint16"), "uint_contents"),
    "FP64": (np.dtype("float64"), "fp64_contents"),
    "UINT32": (np.dtype("uint32"), "uint_contents"),
    "UINT64": (np.dtype("uint64"), "uint64_contents"),
    "INT8": (np.dtype("int8"), "int_contents"),
    "INT16": (np.dtype("int16"), "int_contents"),
    "INT32": (np.dtype("int32"), "int_contents"),
    "INT64": (np.dtype("int64"), "int64_contents"),
}
_OUTPUT_DTYPES = {name: it for name, (it, _) in _DATATYPES.items() if it in tensors.DTYPE_NUMBERS}
_OUTPUT_NAMES = {dtype: name for name, dtype in _OUTPUT_DTYPES.items()}
_UNSERVED_PARAMETERS = ("shared_memory_region", "classification")
_PLACES: Places = {5: {5: {}}, 7: None}  # inputs.contents, raw_input_contents
_RAW_OUTPUTS, _STREAMED_RESPONSE = 6, 2  # field numbers


def message(kind: str, /, **fields: object) -> Any:
    return _MESSAGES[f"inference.{kind}"](**fields)


def parse_request(data: bytes) -> tuple[Any, Payload]:
    return payloads.parse_request(_MESSAGES["inference.ModelInferRequest"], data, _PLACES)


def parameter(request: Any, name: str, default: str) -> str:
    return request.parameters[name].string_param if name in request.parameters else default


def output_dtype(request: Any) -> str:
    wanted = parameter(request, "output_datatype", "FP32")
    return _OUTPUT_DTYPES[checks.one_of("output_datatype", wanted, _OUTPUT_DTYPES)].name


def decode_inputs(request: Any, payload: Payload) -> dict[str, Array]:
    count = checks.whole("the number of inputs", len(request.inputs), 1, MAX_TENSORS)
    raw = request.raw_input_contents
    if len(raw) not in (0, count):
        raise invalid("the number of raw_input_contents", len(raw), f"0 or {count}, one an input")
    inputs = {}
    for position, tensor in enumerate(request.inputs):
        field = f"input {shown(tensor.name)}"
        _check_parameters(tensor)
        if tensor.name in inputs:
            raise InvalidArgument(f"two inputs are named {shown(tensor.name)}.")
        dtype, typed = _DATATYPES[checks.one_of(f"{field}.datatype", tensor.datatype, _DATATYPES)]
        shape = tensors.checked_shape(field, tensor.shape)
        if not raw:
            inputs[tensor.name] = _typed_array(field, tensor, dtype, typed)
        elif tensor.contents.ListFields():
            raise InvalidArgument(f"{field} has both contents and raw_input_contents.")
        else:
            inputs[tensor.name] = tensors.view(field, payload(raw[position]), shape, dtype)
    return inputs


def requested_outputs(request: Any, available: list[str]) -> list[str]:
    checks.whole("the number of requested outputs", len(request.outputs), 0, len(available))
    for output in request.outputs:
        _check_parameters(output)
        if output.name not in available:
            raise invalid("a requested output", output.name, f"one of {shown(available)}")
    return list(dict.fromkeys(output.name for output in request.outputs)) or available


def encode_response(
    request: Any, version: str, outputs: Mapping[str, Array], streamed: bool
) -> bytes:
    """Always raw, since tritonclient reads nothing else."""
    response = message(
        "ModelInferResponse", model_name=request.model_name, model_version=version, id=request.id
    )
    pieces: list[Any] = []
    for name, array in outputs.items():
        response.outputs.add(name=name, datatype=_OUTPUT_NAMES[array.dtype], shape=array.shape)
        pieces += payloads.header(_RAW_OUTPUTS, array.nbytes), array
    pieces.append(response.SerializeToString())
    outer = payloads.header(_STREAMED_RESPONSE, sum(memoryview(it).nbytes for it in pieces))
    return b"".join([outer, *pieces] if streamed else pieces)


def _check_parameters(tensor: Any) -> None:
    for name in _UNSERVED_PARAMETERS:
        if name in tensor.parameters:
            raise Unimplemented(
                f"{shown(tensor.name)} has the parameter {name}, which is Triton's."
            )


def _typed_array(field: str, tensor: Any, dtype: np.dtype[Any], typed: str | None) -> Array:
    if typed is None:
        raise InvalidArgument(f"{field} is {tensor.datatype}, which needs raw_input_contents.")
    shape, values = tuple(tensor.shape), getattr(tensor.contents, typed)
    if len(values) != (count := math.prod(shape)):
        raise invalid(
            f"the number of {typed} of {field}", len(values), f"{count} for {list(shape)}"
        )
    try:
        return np.fromiter(values, dtype, count).reshape(shape)
    except OverflowError as error:
        raise InvalidArgument(
            f"{field} has a value that is no {tensor.datatype}: {error}."
        ) from None
