"""Finding one convolution's arrays among those of a file."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from convserve.checks import Array
from convserve.cli.files.arrays import SUFFIXES, read_array, read_arrays
from convserve.errors import InvalidArgument, invalid, shown

_PARTS = ("weight", "bias", "weight_scale", "weight_zero_point")


def read_layer(path: Path, tensor: str | None, bias: str | None, groups: int) -> dict[str, Array]:
    """Conv2d's array arguments. `bias` is a file, or an array's name."""
    arrays = read_arrays(path)
    key = _weight_key(arrays, tensor)
    # In a state dict, conv1.bias lies beside conv1.weight.
    keys = {part: key.removesuffix("weight") + part for part in _PARTS} | {"weight": key}
    if not key.endswith("weight") and "bias" in arrays:
        keys["bias"] = "bias"
    if bias in arrays:
        keys["bias"] = bias
    found = {part: arrays[name] for part, name in keys.items() if name in arrays}
    if bias is not None and bias not in arrays:
        if Path(bias).suffix.lower() not in SUFFIXES:
            raise invalid("--bias", bias, f"a file, or one of {shown(list(arrays))}")
        found["bias"] = read_array(Path(bias))
    if tensor is None and (unused := [name for name in arrays if name not in keys.values()]):
        raise InvalidArgument(
            f"the file also holds {shown(unused)}. Name the bias with --bias, "
            f"or pass --tensor {shown(key)} to leave the rest out."
        )
    if found["weight"].ndim == 2 and len(arrays) == 1:
        found["weight"] = np.broadcast_to(
            found["weight"], (max(groups, 1), 1, *found["weight"].shape)
        )
    return found


def _weight_key(arrays: Mapping[str, Array], tensor: str | None) -> str:
    names = ("weight",) if tensor is None else (tensor, f"{tensor}.weight")
    named = [name for name in names if name in arrays]
    filters = sorted(name for name in arrays if arrays[name].ndim == 4 or len(arrays) == 1)
    if named or (tensor is None and len(filters) == 1):
        return (named or filters)[0]
    if not filters:
        raise InvalidArgument(f"none of the file's arrays has four axes: {shown(list(arrays))}.")
    if tensor is None:
        raise InvalidArgument(f"choose the weights with --tensor: the file has {shown(filters)}.")
    raise invalid("--tensor", tensor, f"one of {shown(filters)}")
