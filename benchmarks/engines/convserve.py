"""convserve in process, fully tuned."""

import numpy as np

import convserve as cs
from convserve.catalog.store import Store
from convserve.model.options import LayerOptions


def convert(model, threads):
    """To the file from which a server loads it."""
    return Store(model.parent).write(model.stem, cs.from_onnx(model), LayerOptions()).path


def load(converted, threads, tune="full", precision="fp32"):
    pipeline = Store(converted.parent).read(converted.stem).pipeline
    return cs.prepare(pipeline, device="cpu", threads=threads, precision=precision, tune=tune)


def profile(run):
    """The convolution algorithms in use, and the share of the kernels' time that is not theirs."""
    algorithms = run.plan.algorithms
    seconds = np.median([[time for _, time in run.kernel_times()] for _ in range(5)], axis=0)
    others = [kernel.algorithm not in algorithms for kernel in run.plan.kernels]
    return {"algorithms": algorithms, "not_convolution": seconds[others].sum() / seconds.sum()}
