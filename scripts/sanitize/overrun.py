"""Gives a kernel too little scratch. If that goes unreported, the sanitised run proves nothing."""

from dataclasses import replace

import numpy as np

import convserve as cs
from convserve.engine.cpu.device import CpuDevice

x = np.ones((1, 8, 12, 12), np.float32)
run = cs.prepare(
    cs.Conv2d(np.ones((8, 8, 3, 3), np.float32)),
    device="cpu",
    threads=1,
    tune="off",
    algorithm="gemm",
)
y = run(x)
steps = tuple(
    step._replace(launches=tuple(it._replace(scratch=min(it.scratch, 64)) for it in step.launches))
    for step in run.plan.steps
)
CpuDevice(threads=1).open_context().bind(replace(run.plan, steps=steps)).run([x], [y])
