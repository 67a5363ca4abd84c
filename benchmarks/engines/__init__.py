"""The CPU engines. Each has a module here, which only its own process imports.

A module has `convert(model, threads)`, which turns an ONNX file into what the engine deploys, and
`load(converted, threads)`, which returns a function from an NCHW array to the output, or to a list
or dict of outputs. All are held to fp32, unless `load` is given `precision="fp16"`, which ours,
MNN and ONNX Runtime take.
"""

from importlib.metadata import PackageNotFoundError, version

OURS = "convserve"
UNTUNED = "untuned"
PEERS = ("mnn", "ncnn", "onnxruntime", "openvino", "torch")


def installed_version(peer: str) -> str | None:
    try:
        return version(peer)
    except PackageNotFoundError:
        return None
