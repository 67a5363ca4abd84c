"""Run convolutions and convolutional networks, in process or through a server."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from convserve import ops
    from convserve.client import AsyncClient, Client
    from convserve.engine.quantise.calibration import quantize
    from convserve.engine.run.prepared import algorithms, prepare
    from convserve.errors import Error
    from convserve.model.onnx import from_onnx
    from convserve.model.pipeline import Input, Node, Pipeline
    from convserve.ops.conv import Conv2d
    from convserve.ops.filter import Filter
    from convserve.ops.volumes import Conv3d

__all__ = [
    "AsyncClient",
    "Client",
    "Conv2d",
    "Conv3d",
    "Error",
    "Filter",
    "Input",
    "Node",
    "Pipeline",
    "algorithms",
    "from_onnx",
    "ops",
    "prepare",
    "quantize",
]

# Loaded on first use, so that a client needs neither OpenCL nor the native kernels.
_HOMES = {
    "AsyncClient": "client",
    "Client": "client",
    "Conv2d": "ops.conv",
    "Conv3d": "ops.volumes",
    "Error": "errors",
    "Filter": "ops.filter",
    "Input": "model.pipeline",
    "Node": "model.pipeline",
    "Pipeline": "model.pipeline",
    "algorithms": "engine.run.prepared",
    "from_onnx": "model.onnx",
    "prepare": "engine.run.prepared",
    "quantize": "engine.quantise.calibration",
}


def __getattr__(name: str) -> object:
    if name == "ops":
        return import_module("convserve.ops")
    if name not in _HOMES:
        raise AttributeError(f"module 'convserve' has no attribute {name!r}")
    if _HOMES[name].startswith("engine.") and find_spec("convserve.engine") is None:
        raise AttributeError(
            f"convserve.{name} needs the engine, and only the client is installed."
        )
    return getattr(import_module(f"convserve.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
