"""Under qemu, runs the candidates that `fit.py` lists. With no list, it describes the processor."""

import json
import pickle
import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.arm.guest import BlockCounter
from convserve.engine.backend.algorithm import Candidate
from convserve.engine.check.bench import CandidateBench
from convserve.engine.cpu.device import CpuDevice


def main(listing: str | None = None) -> None:
    device, counter = CpuDevice(threads=1), BlockCounter()
    if listing is None:
        print(json.dumps([sorted(device.library.features), device.library._figures]))
        return
    algorithms = {it.name: it for it in device.algorithms}
    for problem, wanted in pickle.loads(Path(listing).read_bytes()):
        zeros = [np.zeros(it.shape, np.float32) for it in problem.reads]
        bench = CandidateBench(device, problem, reads=zeros)
        for name, variant in wanted:
            candidate = Candidate(algorithms[name], variant)
            bench.bind(candidate)
            counter.record(partial(bench.run, candidate), least=2000)


if __name__ == "__main__":
    main(*sys.argv[1:])
