"""Quantised ONNX files in process, untuned, beside the peers and our own fp32.

    python -m benchmarks.int8_networks NAME-int8.onnx...

Each file needs an input in NAME-int8.npy. NAME.onnx is its float version. On an x86 without VNNI
the peers' 8-bit sums saturate, so the only peer there is ONNX Runtime's exact mode.
"""

import argparse
import platform
import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime

import convserve as cs
from convserve.engine.cpu import _native

ROUNDS, CALLS = 15, 5


def convserve(path, threads):
    return cs.prepare(cs.from_onnx(path), threads=threads, tune="off")


def by_onnxruntime(path, threads, exact):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    options.add_session_config_entry("session.force_spinning_stop", "1")  # others run in between
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {session.get_inputs()[0].name: x})


def by_openvino(path, threads):
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda x: request.infer([x])


def engines(path, threads):
    found = {"int8": convserve(path, threads)}
    if (plain := path.with_name(path.name.replace("-int8", ""))).exists():
        found["fp32"] = convserve(plain, threads)
    features, x86 = _native.processor_features(), platform.machine() == "x86_64"
    saturates = x86 and not (features["avx_vnni"] or features["avx512_vnni"])
    found["ONNX Runtime"] = by_onnxruntime(path, threads, saturates)
    if x86 and not saturates:
        try:
            found["OpenVINO"] = by_openvino(path, threads)
        except RuntimeError:  # it cannot compile every form of quantised file
            print(f"{path.stem}: OpenVINO refuses it")
    return found


def milliseconds(runs, x):
    """The median over rounds of each engine's best call. The engines take turns."""

    def timed(run):
        start = time.perf_counter()
        run(x)
        return (time.perf_counter() - start) * 1e3

    rounds = [[min(timed(it) for _ in range(CALLS)) for it in runs.values()] for _ in range(ROUNDS)]
    return dict(zip(runs, np.median(rounds, axis=0), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    given = parser.parse_args()
    for threads in given.threads:
        ratios = []
        for path in given.models:
            times = milliseconds(engines(path, threads), np.load(path.with_suffix(".npy")))
            best = min(it for name, it in times.items() if name not in ("int8", "fp32"))
            ratios.append(best / times["int8"])
            listed = ", ".join(f"{name} {it:.2f} ms" for name, it in times.items())
            print(f"{path.stem}, threads {threads}: {listed}; {ratios[-1]:.2f}x", flush=True)
        print(f"Geometric mean over the best peer: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
