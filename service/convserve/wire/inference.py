"""The Open Inference Protocol's messages and tensors.

Its descriptors are in a pool of their own: tritonclient puts the same names in the default one.
"""

import math
from collections.abc import Container, Mapping
from importlib.resources import files
from typing import Any

import numpy as np
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessages

from convserve import checks
from convserve.checks import Array
from convserve.errors import InvalidArgument, invalid, shown
from convserve.ir.tensors import REAL_DTYPES
from convserve.wire import payloads, tensors
from convserve.wire.payloads import Buffer, Payload, Places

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
    "BOOL": (np.dtype("bool"), "bool_contents"),
}
_OUTPUT_DTYPES = {name: it for name, (it, _) in _DATATYPES.items() if it.name in REAL_DTYPES}
DATATYPE_NAMES = {it: name for name, (it, _) in _DATATYPES.items()} | {np.dtype(object): "BYTES"}
FINAL = {"triton_final_response": {"bool_param": True}}  # a streamed response's parameters
_PLACES: Places = {5: {5: {}}, 7: None}  # inputs.contents, raw_input_contents
_RAW_OUTPUTS, _STREAMED_RESPONSE = 6, 2  # field numbers


def message(kind: str, /, **fields: object) -> Any:
    return _MESSAGES[f"inference.{kind}"](**fields)


def parse_request(data: bytes) -> tuple[Any, Payload]:
    return payloads.parse_request(_MESSAGES["inference.ModelInferRequest"], data, _PLACES)


def output_dtype(datatype: str) -> str:
    return _OUTPUT_DTYPES[checks.one_of("output_datatype", datatype, _OUTPUT_DTYPES)].name


def decode_inputs(request: Any, payload: Payload, shared: Mapping[str, Buffer]) -> dict[str, Array]:
    """`shared` has the bytes of the inputs that are not in the message."""
    count, raw = len(request.inputs) - len(shared), request.raw_input_contents
    if len(raw) not in (0, count):
        raise invalid("the number of raw_input_contents", len(raw), f"0 or {count}, one an input")
    inputs, contents = {}, map(payload, raw)
    for tensor in request.inputs:
        field = f"input {shown(tensor.name)}"
        if tensor.name in inputs:
            raise InvalidArgument(f"two inputs are named {shown(tensor.name)}.")
        checks.one_of(f"{field}.datatype", tensor.datatype, (*_DATATYPES, "BYTES"))
        shape = tensors.checked_shape(field, tensor.shape)
        data = shared[tensor.name] if tensor.name in shared else next(contents, None)
        if tensor.datatype == "BYTES":
            inputs[tensor.name] = _one_file(field, tensor, data)
            continue
        dtype, typed = _DATATYPES[tensor.datatype]
        if data is None:
            inputs[tensor.name] = _typed_array(field, tensor, dtype, typed)
        elif tensor.contents.ListFields():
            raise InvalidArgument(f"{field} has both contents and raw or shared ones.")
        else:
            inputs[tensor.name] = tensors.view(field, data, shape, dtype)
    return inputs


def requested_outputs(request: Any, available: list[str]) -> list[str]:
    for output in request.outputs:
        if output.name not in available:
            raise invalid("a requested output", output.name, f"one of {shown(available)}")
    return list(dict.fromkeys(output.name for output in request.outputs)) or available


def raw_contents(array: Array) -> Array:
    """An array of bytes objects is BYTES, in which each follows its length."""
    if array.dtype != object:
        return array
    return np.frombuffer(b"".join(len(it).to_bytes(4, "little") + it for it in array.flat), "u1")


def encode_response(
    request: Any, version: str, outputs: Mapping[str, Array], shared: Container[str], streamed: bool
) -> bytes:
    """Always raw, since tritonclient reads nothing else. It finds an output's bytes by position."""
    response = message(
        "ModelInferResponse",
        model_name=request.model_name,
        model_version=version,
        id=request.id,
        parameters=FINAL if streamed else None,
    )
    pieces: list[Any] = []
    for name, array in outputs.items():
        response.outputs.add(name=name, datatype=DATATYPE_NAMES[array.dtype], shape=array.shape)
        data = np.empty(0) if name in shared else raw_contents(array)
        pieces += payloads.header(_RAW_OUTPUTS, data.nbytes), data
    pieces.append(response.SerializeToString())
    outer = payloads.header(_STREAMED_RESPONSE, sum(memoryview(it).nbytes for it in pieces))
    return b"".join([outer, *pieces] if streamed else pieces)


def _one_file(field: str, tensor: Any, raw: Buffer | None) -> Array:
    """A BYTES tensor of one item, such as a JPEG, as uint8."""
    items = list(tensor.contents.bytes_contents[:2])
    if raw is not None and int.from_bytes(raw[:4], "little") == len(raw) - 4:
        items.append(raw[4:])
    if len(items) != 1 or math.prod(tensor.shape) != 1 or not len(items[0]):
        raise InvalidArgument(f"{field} is BYTES, so it must hold one item: a JPEG.")
    return np.frombuffer(items[0], np.uint8)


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
