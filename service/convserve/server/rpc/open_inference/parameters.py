"""The parameters of a request and its tensors. Each is obeyed or refused."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from convserve import checks
from convserve.errors import InvalidArgument, Unimplemented, invalid, shown
from convserve.wire import inference
from convserve.wire.calls import MAX_TENSORS, Span

_Kinds = Mapping[str, type]

_FRAME: _Kinds = {"crop": str, "frame_width": int, "frame_height": int}
_SHARED: _Kinds = {
    "shared_memory_region": str,
    "shared_memory_offset": int,
    "shared_memory_byte_size": int,
}
# Clients may send these at their defaults, which ask for nothing.
_UNSERVED: _Kinds = {
    "priority": int,
    "sequence_id": int,
    "sequence_start": bool,
    "sequence_end": bool,
}
_REQUEST: _Kinds = {
    "layout": str,
    "device": str,
    "output_datatype": str,
    **_FRAME,
    "score": float,
    "classes": str,
    "timeout": int,
    "triton_enable_empty_final_response": bool,  # every response here is final, and none is empty
    **_UNSERVED,
}
_INPUT: _Kinds = {**_FRAME, **_SHARED}
_OUTPUT: _Kinds = {"classification": int, **_SHARED}
_WORDS: Mapping[type, str] = {
    str: "a string",
    float: "a number",
    int: "a whole number",
    bool: "true or false",
}


class Parameters(NamedTuple):
    options: dict[str, Any]  # the runner's
    timeout: float | None  # seconds
    shared_inputs: dict[str, Span]
    shared_outputs: dict[str, Span]
    classes: dict[str, int]  # how many of each output's best to name, in place of its values


def read_parameters(request: Any) -> Parameters:
    checks.whole("the number of inputs", len(request.inputs), 1, MAX_TENSORS)
    checks.whole("the number of requested outputs", len(request.outputs), 0, MAX_TENSORS)
    given = _values("the request", request, _REQUEST)
    for name in given.keys() & _UNSERVED.keys():
        if given[name]:
            raise Unimplemented(f"the parameter {name} is Triton's; convserve cannot obey it.")
    inputs = {it.name: _values(f"input {shown(it.name)}", it, _INPUT) for it in request.inputs}
    outputs = {it.name: _values(f"output {shown(it.name)}", it, _OUTPUT) for it in request.outputs}
    for name in given.keys() & _FRAME.keys():
        if len(inputs) > 1 or name in (only := next(iter(inputs.values()))):
            raise InvalidArgument(f"give {name} once, as a parameter of the input that it is for.")
        only[name] = given[name]
    options = {
        "device": given.get("device", "auto"),
        "layout": given.get("layout", "nchw"),
        "output_dtype": inference.output_dtype(given.get("output_datatype", "FP32")),
        "crops": {name: _crop(it) for name, it in _each(inputs, "crop").items()},
        "frame_widths": _each(inputs, "frame_width"),
        "frame_heights": _each(inputs, "frame_height"),
        "score": given.get("score"),
        "classes": [it.strip() for it in given["classes"].split(",")]
        if "classes" in given
        else None,
    }
    microseconds = checks.whole("timeout", given.get("timeout", 0), 0, 2**64)
    counts = _each(outputs, "classification").items()
    classes = {name: checks.whole("classification", it, 0) for name, it in counts if it}
    return Parameters(options, microseconds / 1e6 or None, _spans(inputs), _spans(outputs), classes)


def _values(owner: str, message: Any, kinds: _Kinds) -> dict[str, Any]:
    values = {}
    for name, parameter in message.parameters.items():
        if name not in kinds:
            raise invalid(f"a parameter of {owner}", name, "one of " + ", ".join(kinds))
        choice = parameter.WhichOneof("parameter_choice")
        values[name] = value = choice and getattr(parameter, choice)
        if type(value) is not kinds[name] and (type(value), kinds[name]) != (int, float):
            raise invalid(f"the parameter {name}", value, _WORDS[kinds[name]])
    return values


def _each(tensors: Mapping[str, Mapping[str, Any]], parameter: str) -> dict[str, Any]:
    return {name: values[parameter] for name, values in tensors.items() if parameter in values}


def _crop(text: str) -> list[int] | list[list[int]]:
    try:
        boxes = [[int(side) for side in box.split(",")] for box in text.split(";")]
    except ValueError:
        raise invalid("crop", text, '"X,Y,WIDTH,HEIGHT", or several with ";" between') from None
    return boxes if len(boxes) > 1 else boxes[0]


def _spans(tensors: Mapping[str, Mapping[str, Any]]) -> dict[str, Span]:
    spans = {}
    for name, values in tensors.items():
        if values.keys() & _SHARED.keys():
            region, offset, size = (values.get(it) for it in _SHARED)
            if region is None or size is None:
                raise InvalidArgument(
                    f"{shown(name)} needs both shared_memory_region and shared_memory_byte_size."
                )
            offset = checks.whole("shared_memory_offset", offset or 0, 0, 2**62)
            spans[name] = Span(region, offset, checks.whole("shared_memory_byte_size", size, 0))
    return spans
