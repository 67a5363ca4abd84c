"""Tunes for the GPU benchmarks in several processes at once: python -m benchmarks.gpu_tuning

Nearly all of tuning is the driver's compiler, so this fills the cache several times sooner than the
benchmarks would by themselves. The processes run the usual tuner, and take turns on the card.
"""

import argparse
import os
import time
from concurrent.futures import as_completed
from functools import partial

import numpy as np

import convserve as cs
from benchmarks.gpu_cases import Case, add_selection, our_input, selected
from benchmarks.gpu_turns import turn_taking_pool
from benchmarks.shapes import LayerShape
from tests.support.networks import resnet50


def tune_layer(shape: LayerShape, case: Case) -> str:
    run = cs.prepare(shape.layer(), device="opencl", precision=case.precision, tune="full")
    run(our_input(shape, case), layout=case.layout(shape), dtype=case.dtype)
    return f"{shape.id} {case.name}: {', '.join(run.plan.algorithms)}"


def tune_network(batch: int) -> str:
    """What is tuned depends on the shapes, and not on the weights."""
    shape = batch, 3, 224, 224
    model = cs.from_onnx(resnet50(shape))
    cs.prepare(model, device="opencl", tune="full")(np.zeros(shape, np.float32))
    return f"ResNet-50 at batch {batch}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_selection(parser)
    parser.add_argument("--batches", nargs="*", type=int, default=[1, 32], help="of ResNet-50")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    cases, shapes = selected(options)
    work = [partial(tune_network, batch) for batch in options.batches]
    work += [partial(tune_layer, shape, case) for case in cases for shape in shapes]
    began = time.monotonic()
    with turn_taking_pool(options.jobs) as pool:
        for future in as_completed(map(pool.submit, work)):
            print(f"{time.monotonic() - began:4.0f} s  {future.result()}", flush=True)


if __name__ == "__main__":
    main()
