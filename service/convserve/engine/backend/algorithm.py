"""One way to solve one kind of problem on one kind of device."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from convserve.checks import Array
from convserve.engine.backend.resource import Packed
from convserve.ir.problems import Problem
from convserve.ir.tensors import REAL_DTYPES

P = TypeVar("P", bound=Problem)
V = TypeVar("V", bound=Hashable)
D = TypeVar("D")


class Launch(Protocol):
    """One timed piece of a step. Each back end has its own kind, with what it needs to run it."""

    @property
    def stage(self) -> str:
        """A metric label from a small fixed set, such as "source_transform"."""

    @property
    def operations(self) -> int:
        """The arithmetic that this launch really does."""

    @property
    def detail(self) -> str:
        """Free text for a caller who asks for timings, such as a GEMM's sizes."""


class Recipe(NamedTuple):
    launches: tuple[Any, ...]  # the back end's own kind of Launch
    workspace: tuple[int, ...] = ()  # bytes of each scratch buffer; their content is arbitrary


class Algorithm(ABC, Generic[P, V, D]):
    """Stateless. It describes work as data; shared code packs, binds, times and tunes it.

    A variant is an immutable value whose `repr` identifies it in the tuning cache.
    """

    name: str  # what `algorithm=` takes, and a metric label
    solves: ClassVar[type[Problem]]
    # What it opts in to. No problem that needs more is put to it.
    requires: frozenset[str] = frozenset()  # of the device's features
    dtypes: ClassVar[tuple[str, ...]] = REAL_DTYPES  # of its input and output
    takes_quantised: ClassVar[bool] = False
    takes_pitched: ClassVar[bool] = False
    works_in_place: ClassVar[bool] = False  # it may write over an input that is like its output

    def takes(self, problem: Problem) -> bool:
        """Whether it has opted in to this kind of problem and to its operands."""
        if not isinstance(problem, self.solves):
            return False
        operands = *problem.reads, problem.writes
        coded = any(tensor.quantisation for tensor in operands)
        if coded and not (self.takes_quantised and problem.takes_codes):
            return False
        if not self.takes_pitched and any(tensor.form.pitch for tensor in operands):
            return False
        if problem.mixes_forms:
            return all(tensor.form.dtype in self.dtypes for tensor in operands)
        src, dst = problem.src, problem.dst
        typed = src.dtype in self.dtypes and dst.dtype in self.dtypes
        return typed and problem.reads == problem.reads_in(src, dst)

    @abstractmethod
    def usable(self, problem: P, device: D) -> bool:
        """Whether it is right for this problem, in its forms and at its precision.

        Correctness only: speed is the tuner's question.
        """

    @abstractmethod
    def variants(self, problem: P, device: D) -> Sequence[V]:
        """What the cost model chooses from. None of them compiles anew for a new image size."""

    def suits(self, problem: P, variant: V, device: D) -> bool:
        """Whether a variant that was chosen for this problem at another size is still right."""
        return self.usable(problem, device) and variant in self.variants(problem, device)

    def refinements(self, problem: P, variant: V, device: D) -> Sequence[V]:
        """Neighbours to time once `variant` has proved fast: work sizes, sizes compiled in."""
        return ()

    @abstractmethod
    def cost(self, problem: P, variant: V, device: D) -> float:
        """Modelled seconds."""

    def packing(self, problem: P, variant: V, device: D) -> Hashable:
        """All that `pack` depends on besides constants and groups. Equals share a Resource."""
        return self.name

    def pack(
        self, constants: Sequence[Array], problem: P, variant: V, device: D
    ) -> Sequence[Packed]:
        """The problem's constants as the kernels read them."""
        return list(constants)

    def growth(self, problem: P, variant: V, device: D) -> float:
        """About how many times larger `pack` makes the constants, to reserve memory first."""
        return 1.0

    @abstractmethod
    def plan(self, problem: P, variant: V, device: D) -> Recipe: ...


AnyAlgorithm = Algorithm[Any, Any, Any]


@dataclass(frozen=True)
class Candidate:
    algorithm: AnyAlgorithm
    variant: Hashable

    def __str__(self) -> str:
        return f"{self.algorithm.name} {self.variant!r}"


class Choice(NamedTuple):
    candidate: Candidate
    seconds: float  # measured or modelled
