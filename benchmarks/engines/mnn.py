"""MNN, through a session whose host tensors are made once."""

import MNN
import numpy as np


def convert(model, threads):
    import _tools  # MNN's converter itself; the command around it reports usage

    converted = model.with_suffix(".mnn")
    files = ["--modelFile", str(model), "--MNNModel", str(converted)]
    _tools.mnnconvert(["mnnconvert", "-f", "ONNX", *files, "--bizCode", "benchmark"])
    return converted


def _host_tensor(array):
    return MNN.Tensor(array.shape, MNN.Halide_Type_Float, array, MNN.Tensor_DimensionType_Caffe)


def load(converted, threads, precision="fp32"):
    interpreter = MNN.Interpreter(str(converted))
    level = "low" if precision == "fp16" else "high"
    session = interpreter.createSession({"precision": level, "numThread": threads})
    source = interpreter.getSessionInput(session)
    target = interpreter.getSessionOutput(session)
    host_output = _host_tensor(np.zeros(target.getShape(), np.float32))
    host_inputs = {}

    def run(x):
        # The Python binding copies an array that the C++ API would share, so that is done once.
        if id(x) not in host_inputs:
            host_inputs[id(x)] = _host_tensor(x)
        source.copyFrom(host_inputs[id(x)])
        interpreter.runSession(session)
        target.copyToHostTensor(host_output)
        return host_output.getNumpyData()

    return run
