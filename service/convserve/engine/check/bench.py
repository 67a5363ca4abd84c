"""Runs one problem's candidates on made-up data, to check them and to time them."""

import math
import weakref
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.assemble.arena import Arena
from convserve.engine.assemble.assembly import solve
from convserve.engine.backend.algorithm import Candidate
from convserve.engine.backend.device import Device, Execution
from convserve.engine.backend.plan import InputRef, OutputRef, Plan
from convserve.engine.backend.resource import Budget
from convserve.engine.check.periodic import Abridged
from convserve.engine.check.stopwatch import Stopwatch
from convserve.ir import reference
from convserve.ir.constants import Constants
from convserve.ir.graph import Task
from convserve.ir.problems import Convolve, Problem
from convserve.ir.problems.convolve import SAMPLE_IMAGES
from convserve.ir.tensors import Tensor, aligned_bytes
from convserve.model.precision import TOLERANCES

_HALF_TOLERANCE = 2e-3  # a few roundings to half
_BAND_ROWS = 16  # of a large result, compared at a time


def _host_bytes(problem: Problem, checked: Problem) -> int:
    """A bench's arrays, and at the peak about three float64 copies of those that are checked."""
    batch = problem.output_shape[0] if isinstance(problem, Convolve) else 1
    return problem.moved_bytes + 6 * checked.moved_bytes * min(batch, SAMPLE_IMAGES) // batch


def _sample_constants(problem: Problem) -> Constants | None:
    arrays = problem.sample_constants()
    return Constants.of(object(), *arrays) if arrays else None


def _repeated(
    whole: Array, sample: Array, tensor: Tensor, picks: Sequence[Array] | None
) -> Iterator[tuple[Array, Array]]:
    """Each part of an array, with its values: the sample's images in turn, at the picked pixels."""
    whole, sample = np.atleast_1d(whole, sample)
    if picks is None:
        for first in range(0, len(whole), len(sample)):
            yield whole[first : first + len(sample)], sample[: len(whole) - first]
        return
    if tensor.form.layout != "nhwc":  # so that rows and columns are axes 1 and 2
        whole, sample = (np.moveaxis(it, 1, 3) for it in (whole, sample))
    rows, columns = picks
    wide = sample[:, :, columns]
    for first in range(0, len(rows), _BAND_ROWS):
        band = wide[:, rows[first : first + _BAND_ROWS]]
        for image, values in enumerate(whole[:, first : first + _BAND_ROWS]):
            yield values, band[image % len(band)]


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
        host: Budget | None = None,
    ) -> None:
        self.device = device
        self.problem = problem
        self._abridged = Abridged(problem, whole=reads is not None)
        host, reserved = host or device.budget, _host_bytes(problem, self._abridged.short)
        host.reserve(reserved)
        weakref.finalize(self, host.release, reserved)
        self._task = Task("bench", problem, (), None, constants or _sample_constants(problem))
        self._reads = self._abridged.sample_reads() if reads is None else reads
        self._worker = device.open_context()
        self._inputs = list(map(self._stored, range(len(problem.reads))))
        self.output = self._buffer(problem.writes)
        self._latest: tuple[Candidate, Execution] | None = None

    def _buffer(self, tensor: Tensor) -> Array:
        return aligned_bytes(tensor.nbytes).view(tensor.form.dtype).reshape(tensor.stored_shape)

    def _stored(self, position: int) -> Array:
        tensor = self.problem.reads[position]
        buffer, arranged = self._buffer(tensor), tensor.form.arrange(self._reads[position])
        picks = self._abridged.read_picks(position, tensor)
        for part, values in _repeated(buffer, arranged, tensor, picks):
            part[...] = values
        return buffer

    def bind(self, candidate: Candidate) -> Execution:
        # The last candidate's Resource lives until this one has had the chance to share it.
        if self._latest is None or self._latest[0] != candidate:
            arena, inputs = Arena(self.device.alignment), self.problem.reads
            reads = tuple(map(InputRef, range(len(inputs))))
            solution = solve(self.device, self._task, candidate)
            workspace = tuple(map(arena.take, solution.recipe.workspace))
            step = solution.step(self._task, (reads, OutputRef(0), workspace))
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

    def stopwatch(self, candidate: Candidate) -> Stopwatch:
        return Stopwatch(self.bind(candidate), self._inputs, [self.output])

    def time(self, candidate: Candidate, samples: int = 3) -> float:
        """The best of a few samples, in seconds."""
        stopwatch = self.stopwatch(candidate)
        return min(stopwatch() for _ in range(samples))

    @cached_property
    def _constants(self) -> Sequence[Array]:
        return self._task.constants.load() if self._task.constants else ()

    @cached_property
    def _expected(self) -> Array:
        """The reference in the output's layout."""
        pairs = zip(self._reads, self.problem.reads, strict=True)
        reads = [values.astype(tensor.form.dtype, copy=False) for values, tensor in pairs]
        exact = reference.solve(self._abridged.short, reads, self._constants)
        if self.output.dtype.name in ("uint8", "uint16", "int16"):
            limits = np.iinfo(self.output.dtype)
            exact = np.clip(np.nan_to_num(exact), limits.min, limits.max)
        form = self.problem.dst
        return (form._replace(dtype="float32") if self.problem.writes.is_real else form).arrange(
            exact
        )

    def _error(self) -> float:
        """Beyond what rounding to the output's own type explains."""
        error, picks = 0.0, self._abridged.result_picks()
        parts = _repeated(self.output, self._expected, self.problem.writes, picks)
        if self.problem.writes.quantisation:
            gap = max(np.abs(got.astype(int) - wanted).max() for got, wanted in parts)
            return 0.0 if gap <= self.problem.step_tolerance else math.inf
        if not self.problem.writes.is_real:
            same = all(got.tobytes() == wanted.tobytes() for got, wanted in parts)
            return 0.0 if same else math.inf
        for got, wanted in parts:
            with np.errstate(invalid="ignore"):
                gap = np.abs(got - wanted)
                if got.dtype != np.float32:
                    gap -= 0.5 if got.dtype.kind != "f" else np.abs(wanted) * 2.0**-11 + 2.0**-25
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
            return max(largest, 1.0) * (_HALF_TOLERANCE if problem.in_half else problem.tolerance)
        weight, bias = self._reads[-2:] if problem.call_weights else self._constants
        x = self._reads[0][np.isfinite(self._reads[0])].reshape(-1)[: 1 << 16]
        input_size = math.sqrt(np.square(x, dtype=np.float64).mean()) if x.size else 1.0
        filters = weight.reshape(len(weight), -1)
        gain = math.sqrt(np.einsum("ij,ij->i", filters, filters, dtype=np.float64).max())
        size = max(input_size * gain, max(float(np.abs(bias).max()), largest) / 8)
        return TOLERANCES[problem.precision].standard * size
