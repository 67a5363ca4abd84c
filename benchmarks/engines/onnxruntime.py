"""ONNX Runtime with all graph optimisations, which include its blocked layout."""

import onnxruntime


def convert(model, threads):
    return model


def load(converted, threads, precision="fp32"):
    """It runs a float32 file in fp32, whatever the precision."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(converted, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})
