"""convserve in process, fully tuned."""

import numpy as np

import convserve as cs


def convert(model, threads):
    return model


def load(converted, threads, tune="full"):
    return cs.prepare(cs.from_onnx(converted), device="cpu", threads=threads, tune=tune)


def profile(run):
    """The convolution algorithms in use, and the share of the kernels' time that is not theirs."""
    algorithms = run.plan.algorithms
    seconds = np.median([[time for _, time in run.kernel_times()] for _ in range(5)], axis=0)
    others = [kernel.algorithm not in algorithms for kernel in run.plan.kernels]
    return {"algorithms": algorithms, "not_convolution": seconds[others].sum() / seconds.sum()}
