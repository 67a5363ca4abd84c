"""convserve in process, with the cost model's pick."""

from functools import partial

from benchmarks.engines import convserve as tuned

convert = tuned.convert
load = partial(tuned.load, tune="off")
profile = tuned.profile
