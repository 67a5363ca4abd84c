"""Runs one problem's candidates on made-up data, to check them and to time them."""

import math
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.assemble.arena import Arena
from convserve.engine.assemble.assembly import make_step
from convserve.engine.backend.algorithm import Candidate
from convserve.engine.backend.device import Device, Execution
from convserve.engine.backend.plan import InputRef, OutputRef, Plan
from convserve.ir import reference
from convserve.ir.constants import Constants
from convserve.ir.graph import Task
from convserve.ir.problems import Convolve, Problem
from convserve.ir.problems.convolve import SAMPLE_IMAGES
from convserve.ir.tensors import Tensor, aligned_bytes
from convserve.model.precision import TOLERANCES

_TIMED_SECONDS = 2e-3  # of one sample: long enough to hide the wait for a GPU


def _host_bytes(problem: Problem) -> int:
    """A bench's arrays, and at the peak about three float64 copies of those that are checked."""
    batch = problem.output_shape[0] if isinstance(problem, Convolve) else 1
    return problem.moved_bytes + 6 * problem.moved_bytes * min(batch, SAMPLE_IMAGES) // batch


def _sample_constants(problem: Problem) -> Constants | None:
    arrays = problem.sample_constants()
    return Constants.of(object(), *arrays) if arrays else None


class Verdict(NamedTuple):
    error: float  # the largest, against float64; infinite for a stray NaN or an unwritten value
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


class CandidateBench:
    """`constants` and `reads` (NCHW) default to the accuracy contract's standard data."""

    def __init__(
        self,
        device: Device,
        problem: Problem,
        constants: Constants | None = None,
        reads: Sequence[Array] | None = None,
    ) -> None:
        self.device = device
        self.problem = problem
        reserved = _host_bytes(problem)
        device.budget.reserve(reserved)
        weakref.finalize(self, device.budget.release, reserved)
        self._task = Task("bench", problem, (), None, constants or _sample_constants(problem))
        self._reads = problem.sample_reads() if reads is None else reads
        self._worker = device.open_context()
        self._inputs = list(map(self._stored, problem.reads, self._reads))
        self.output = self._buffer(problem.writes)
        self._latest: tuple[Candidate, Execution] | None = None

    def _buffer(self, tensor: Tensor) -> Array:
        return aligned_bytes(tensor.nbytes).view(tensor.form.dtype).reshape(tensor.stored_shape)

    def _stored(self, tensor: Tensor, values: Array) -> Array:
        buffer, arranged = self._buffer(tensor), tensor.form.arrange(values)
        if arranged.shape == buffer.shape:
            buffer[...] = arranged
        else:  # a long batch repeats a few images, to keep the reference quick
            for image in range(len(buffer)):
                buffer[image] = arranged[image % len(arranged)]
        return buffer

    def bind(self, candidate: Candidate) -> Execution:
        # The last candidate's Resource lives until this one has had the chance to share it.
        if self._latest is None or self._latest[0] != candidate:
            arena, inputs = Arena(self.device.alignment), self.problem.reads
            reads = [InputRef(position) for position in range(len(inputs))]
            step = make_step(self.device, self._task, candidate, reads, OutputRef(0), arena)
            self.device.compile(step.launches)
            # An arena that never shrinks leaves the inputs where the device already has them.
            nbytes = max(arena.nbytes, self._latest[1].plan.arena_bytes if self._latest else 0)
            plan = Plan(inputs, (self.problem.writes,), (step,), nbytes, 0.0)
            self._latest = candidate, self._worker.bind(plan)
        return self._latest[1]

    def run(self, candidate: Candidate, timed: bool = False) -> Sequence[float]:
        """Leaves the result in `output`, and gives each launch's seconds if `timed`."""
        return self.bind(candidate).run(self._inputs, [self.output], timed).kernels

    def check(self, candidate: Candidate) -> Verdict:
        """Runs with scratch and output full of NaN, and compares the result with the reference."""
        self.run(candidate)  # so that the worker has all the memory that it will use
        self._worker.poison()
        self.output.reshape(-1).view(np.uint8).fill(0xFF)
        self.run(candidate)
        return Verdict(self._error(), self._tolerance)

    def time(self, candidate: Candidate, samples: int = 3, cutoff: float = math.inf) -> float:
        """The best of a few samples, in seconds. It stops early if slower than `cutoff`."""
        execution = self.bind(candidate)
        execution.rehearse(self._inputs, [self.output])
        best = execution.replay(1)
        count = max(1, min(200, round(_TIMED_SECONDS / max(best, 1e-9))))
        for _ in range(samples):
            best = min(best, execution.replay(count) / count)
            if best > cutoff:
                break
        return best

    @cached_property
    def _constants(self) -> Sequence[Array]:
        return self._task.constants.load() if self._task.constants else ()

    @cached_property
    def _expected(self) -> Array:
        """The reference in the output's layout."""
        pairs = zip(self._reads, self.problem.reads, strict=True)
        reads = [values.astype(tensor.form.dtype, copy=False) for values, tensor in pairs]
        exact = reference.solve(self.problem, reads, self._constants)
        if self.output.dtype.kind == "u":
            exact = np.clip(np.nan_to_num(exact), 0, np.iinfo(self.output.dtype).max)
        form = self.problem.dst
        return (form._replace(dtype="float32") if self.problem.writes.is_real else form).arrange(
            exact
        )

    def _error(self) -> float:
        """Beyond what rounding to the output's own type explains."""
        error, expected = 0.0, np.atleast_1d(self._expected)
        output = np.atleast_1d(self.output)
        if not self.problem.writes.is_real:
            return (
                0.0 if np.array_equal(output.view(np.uint8), expected.view(np.uint8)) else math.inf
            )
        for first in range(0, len(output), len(expected)):
            got = output[first : first + len(expected)]
            wanted = expected[: len(got)]
            with np.errstate(invalid="ignore"):
                gap = np.abs(got - wanted)
                if got.dtype != np.float32:
                    gap -= 0.5 if got.dtype.kind == "u" else np.abs(wanted) * 2.0**-11 + 2.0**-25
            if np.isnan(worst := gap.max()):
                gap[(got == wanted) | (np.isnan(got) & np.isnan(wanted))] = 0
                worst = np.nan_to_num(gap.max(), nan=np.inf, posinf=np.inf)
            error = max(error, float(worst))
        return error

    @cached_property
    def _tolerance(self) -> float:
        """The contract's bound on standard data, scaled to the size of this data."""
        problem = self.problem
        largest = float(np.abs(self._expected).max(initial=0, where=np.isfinite(self._expected)))
        if not isinstance(problem, Convolve):
            return max(largest, 1.0) * problem.tolerance
        weight, bias = self._reads[-2:] if problem.call_weights else self._constants
        x = self._reads[0][np.isfinite(self._reads[0])].reshape(-1)[: 1 << 16]
        input_size = math.sqrt(np.square(x, dtype=np.float64).mean()) if x.size else 1.0
        filters = weight.reshape(len(weight), -1)
        gain = math.sqrt(np.einsum("ij,ij->i", filters, filters, dtype=np.float64).max())
        size = max(input_size * gain, max(float(np.abs(bias).max()), largest) / 8)
        return TOLERANCES[problem.precision].standard * size
