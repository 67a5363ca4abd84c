"""OpenVINO set for latency, sharing its input and output with the caller."""

import sys

# Its converter reports usage as soon as it is imported, and the runtime does without it.
sys.modules["openvino.tools.ovc"] = None

import openvino  # noqa: E402


def convert(model, threads):
    converted = model.with_suffix(".xml")
    openvino.save_model(openvino.Core().read_model(model), converted, compress_to_fp16=False)
    return converted


def load(converted, threads):
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(converted, "CPU", settings).create_infer_request()
    return lambda x: list(request.infer(x, share_inputs=True, share_outputs=True).values())
