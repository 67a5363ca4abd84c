"""A traced result as straight-line code that builds it again for other lengths."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from convserve.errors import Cancelled
from convserve.tracing.numbers import Trace
from convserve.tracing.writer import Variable, Writer

T = TypeVar("T")

_log = logging.getLogger(__name__)


class Formula(Generic[T]):
    """Its results share every part of the traced one that depends on no length."""

    def __init__(self, trace: Trace, result: T, guarded: bool = True) -> None:
        """Without guards it holds only where a guarded formula of the same trace does."""
        writer = Writer(trace)
        for test in trace.guards.values() if guarded else ():
            writer.guard(test)
        variable = writer.variable(result)
        self._result = variable or result
        self._blocks = list(writer.blocks(variable))

    @property
    def is_constant(self) -> bool:
        return not self._blocks

    def __call__(self, lengths: Sequence[int]) -> T | None:
        """None if the traced code would have taken another branch for these lengths."""
        made: dict[int, T] = {}
        for run, constants in self._blocks:
            if not run(lengths, made, constants):
                return None
        result = self._result
        return made[result.position] if isinstance(result, Variable) else result


@contextmanager
def tracing(lengths: Sequence[int]) -> Iterator[tuple[Trace, list[Any]]]:
    """For code that has worked on these lengths themselves. It ends at what cannot be traced."""
    trace = Trace()
    try:
        yield trace, [trace.record(it, "lengths[{}]", at) for at, it in enumerate(lengths)]
    except Cancelled:
        raise
    except Exception as error:  # code refuses a number that is no int in many ways
        _log.debug("not_traced", extra={"cause": repr(error)})
    finally:
        trace.close()


def formula_of(function: Callable[[Sequence[int]], T], lengths: Sequence[int]) -> Formula[T] | None:
    """None unless the pure function can be traced at these lengths."""
    with tracing(lengths) as (trace, traced):
        return Formula(trace, function(traced))
    return None
