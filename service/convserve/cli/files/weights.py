"""Finding one convolution's arrays among those of a file."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

from convserve.checks import Array, Shape
from convserve.cli.files.arrays import SUFFIXES, ArrayFile, read_array
from convserve.errors import InvalidArgument, invalid, shown

NO_BIAS = "none"

# What frameworks and people call each of a layer's arrays.
_WEIGHT = r"weights?|kernels?|filters?|w"
_PARTS = {
    "bias": r"bias(?:es)?|b",
    "weight_scale": rf"(?:{_WEIGHT})_scales?",
    "weight_zero_point": rf"(?:{_WEIGHT})_zero_points?",
}
_SCOPE = re.compile(r".*[./]|", re.DOTALL)  # "conv1." of conv1.weight, "conv1/" of conv1/W

Stem = tuple[str, str]


def read_weights(path: Path, tensor: str | None, bias: str | None) -> dict[str, Array]:
    """The weight and, under Conv2d's names for them, the arrays that go with it.

    `tensor` names the weight or its layer. `bias` is a file, an array's name or NO_BIAS.
    """
    arrays = ArrayFile(path)
    key = _weight_key(arrays.shapes, tensor)
    found, names = {"weight": arrays[key]}, {key}
    _check_axes(arrays.shapes, key)
    for part in _PARTS:
        if (part != "bias" or bias is None) and (name := _companion(arrays.shapes, key, part)):
            found[part] = arrays[name]
            names.add(name)
    others = {name: shape for name, shape in arrays.shapes.items() if name not in (*names, bias)}
    if tensor is None and (scales := [it for it in others if _stem(it, "scales?|zero_points?")]):
        raise InvalidArgument(
            f"the file also holds {shown(scales)}. Pass --tensor {shown(key)} to leave that out, "
            "and --weight-scale if it is to multiply the weights."
        )
    if bias is None and "bias" not in found:
        _refuse_a_possible_bias(key, found["weight"].shape, others, chosen=tensor is not None)
    if bias is not None and bias in arrays:
        found["bias"] = arrays[bias]
    elif bias not in (None, NO_BIAS):
        if Path(bias).suffix.lower() not in SUFFIXES:
            raise invalid("--bias", bias, f"a file, {NO_BIAS}, or one of {shown(list(arrays))}")
        found["bias"] = read_array(Path(bias))
    return found


def _scope(name: str) -> str:
    found = _SCOPE.match(name)
    return found[0] if found else ""


def _stem(name: str, words: str) -> Stem | None:
    """What stands before and after one of `words`: conv1_w and conv1_b have the same stem."""
    word = re.compile(rf"(?<![a-z])(?:{words})(?![a-z])", re.IGNORECASE)
    found = word.search(name, len(_scope(name)))
    return found and (name[: found.start()], name[found.end() :])


def _is_companion(name: str) -> bool:
    return any(_stem(name, words) for words in _PARTS.values())


def _weight_key(shapes: Mapping[str, Shape], tensor: str | None) -> str:
    if tensor is not None and tensor in shapes:
        return tensor
    # A bias may have axes of length 1 for broadcasting, and a kernel may be called b.
    small = [name for name in shapes if math.prod(shapes[name]) == max(shapes[name], default=1)]
    own = sorted(shapes.keys() - filter(_is_companion, small)) or sorted(shapes)
    filters = [name for name in own if len(shapes[name]) == 4]
    filters = filters or [name for name in own if len(shapes[name]) == 2 or len(own) == 1]
    named = [name for name in own if _stem(name, _WEIGHT)]
    if tensor is None:
        chosen = [name for name in named if name == "weight"] or filters
    else:
        chosen = [name for name in named if tensor in (_scope(name)[:-1], name.rpartition("_")[0])]
        chosen = [name for name in chosen if name in filters] or chosen
    if len(chosen) == 1:
        return chosen[0]
    if not filters:
        raise InvalidArgument(f"none of the file's arrays has 2 or 4 axes: {shown(list(shapes))}.")
    if tensor is None:
        raise InvalidArgument(f"choose the weights with --tensor: the file has {shown(filters)}.")
    raise invalid("--tensor", tensor, f"one of {shown(filters)}")


def _check_axes(shapes: Mapping[str, Shape], key: str) -> None:
    shape = list(shapes[key])
    if len(shape) == 2 and _scope(key) and any(len(it) == 4 for it in shapes.values()):
        raise InvalidArgument(
            f"{shown(key)} is {shape}, which in a network could be a fully connected layer or one "
            f"kernel. Save it as {[*shape, 1, 1]} or {[1, 1, *shape]}."
        )


def _weight_stem(name: str) -> Stem:
    return _stem(name, _WEIGHT) or (f"{name}_", "")


def _companion(shapes: Mapping[str, Shape], key: str, part: str) -> str | None:
    """The array whose name is the weight's with another word: conv1.bias for conv1.kernel."""
    stems = [_weight_stem(key)]
    alike = [name for name in shapes if len(shapes[name]) == len(shapes[key])]
    if alike == [key] and not _stem(key, _WEIGHT):
        stems.append((_scope(key), ""))  # the only weights in the file, under any name
    names = [name for name in shapes if name != key and _stem(name, _PARTS[part]) in stems]
    if len(names) > 1:
        raise InvalidArgument(f"the {part} of {shown(key)} could be any of {shown(names)}.")
    return names[0] if names else None


def _refuse_a_possible_bias(
    key: str, weight: Shape, others: Mapping[str, Shape], chosen: bool
) -> None:
    """An array that is named like a bias or has a value for each filter.

    Where the user has `chosen` one layer of several, those that are named after another pass.
    """
    counts = (weight[0], weight[-1]) if len(weight) == 4 else None  # in either weight order
    other_layers = set(map(_weight_stem, others))
    for name, shape in others.items():
        fits = len(shape) == 1 and (counts is None or shape[0] in counts)
        stem = _stem(name, _PARTS["bias"])
        elsewhere = _scope(name) != _scope(key) or stem in other_layers
        if (fits or (stem and len(shape) != len(weight))) and not (chosen and elsewhere):
            raise InvalidArgument(
                f"the file also holds {shown(name)}, which could be the bias of {shown(key)}. "
                f"Pass --bias {shown(name)} to use it, or --bias {NO_BIAS} to leave it out."
            )
