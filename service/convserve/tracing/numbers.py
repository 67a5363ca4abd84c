"""Numbers that record the arithmetic done with them, and the branches that they decide."""

import math
import operator
from collections.abc import Callable
from itertools import count
from numbers import Real
from typing import Any, NoReturn, ParamSpec, TypeVar, cast

P = ParamSpec("P")
R = TypeVar("R")

MARK = "\0"  # on both sides of a traced number's position, in text that it was formatted into
_serials = count(1 << 40)


class Untraceable(Exception):
    """The code has used a traced number in a way that cannot be recorded."""


class Trace:
    def __init__(self) -> None:
        self.serial = next(_serials)
        self.numbers: list[Traced] = []
        self.guards: dict[int, Traced] = {}  # the comparisons among them
        self._known: dict[tuple[str, Any], Traced] = {}

    def record(self, value: Any, code: str, *operands: Any) -> "Traced":
        """`code` is Python with a {} for each operand. Equal work gives the same number again."""
        if any(type(it) is Traced and it.trace is not self for it in operands):
            raise Untraceable
        key = code, tuple(it.position if type(it) is Traced else (type(it), it) for it in operands)
        if key not in self._known:
            self._known[key] = Traced(self, len(self.numbers), value, code, operands)
            self.numbers.append(self._known[key])
        return self._known[key]

    def close(self) -> None:
        """Its numbers point back at it, so this frees them."""
        self.numbers.clear()
        self.guards.clear()
        self._known.clear()


def value_of(number: Any) -> Any:
    return number.value if type(number) is Traced else number


def _arithmetic(sign: str, function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def apply(self: "Traced", other: Any) -> Any:
        if not isinstance(other, Traced | Real):
            raise Untraceable
        left, right = (other, self) if reflected else (self, other)
        value = function(value_of(left), value_of(right))
        return self.trace.record(value, f"{{}} {sign} {{}}", left, right)

    return apply


def _comparison(sign: str, function: Callable[[Any, Any], Any]) -> Any:
    compare = _arithmetic(sign, function)

    def decide(self: "Traced", other: Any) -> bool:
        if other is self or not isinstance(other, Traced | Real):
            return bool(function(self.value, value_of(other)))
        result = compare(self, other)
        self.trace.guards[result.position] = result
        return bool(result.value)

    return decide


_add, _subtract = _arithmetic("+", operator.add), _arithmetic("-", operator.sub)
_multiply, _divide = _arithmetic("*", operator.mul), _arithmetic("//", operator.floordiv)


class Traced:
    """It is no `int`, so nothing reads its value unrecorded: `range` and NumPy raise Untraceable.

    Whole constants are gathered, so that a padded convolution's output has its input's own length.
    """

    __slots__ = ("code", "operands", "position", "trace", "value")
    __array_ufunc__ = None

    def __init__(
        self, trace: Trace, position: int, value: Any, code: str, operands: tuple[Any, ...]
    ) -> None:
        self.trace, self.position, self.value = trace, position, value
        self.code, self.operands = code, operands

    def __hash__(self) -> int:
        """Equal within a trace, so a dict compares its keys, and a cache misses in the next."""
        return self.trace.serial

    def _parted(self, code: str, neutral: int) -> tuple["Traced", int]:
        if self.code == code and type(self.operands[1]) is int:
            return self.operands
        return self, neutral

    def __add__(self, other: Any) -> Any:
        if not (type(self.value) is type(other) is int):
            return _add(self, other)
        base, term = self._parted("{} + {}", 0)
        return _add(base, term + other) if term + other else base

    def __sub__(self, other: Any) -> Any:
        if other is self and type(self.value) is int:
            return 0
        return self + -other if type(other) is int else _subtract(self, other)

    def __mul__(self, other: Any) -> Any:
        if not (type(self.value) is type(other) is int):
            return _multiply(self, other)
        base, factor = self._parted("{} * {}", 1)
        return base if factor * other == 1 else other and _multiply(base, factor * other)

    def __floordiv__(self, other: Any) -> Any:
        base, factor = self._parted("{} * {}", 1)
        if type(self.value) is int:
            if type(other) is int and factor % other == 0:
                return base * (factor // other)
            if type(other) is Traced and other._parted("{} * {}", 1)[0] is base and other != 0:
                return factor // other._parted("{} * {}", 1)[1]
        return _divide(self, other)

    def __neg__(self) -> Any:
        return self * -1

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __round__(self) -> Any:
        return opaque(round)(self)

    def __ceil__(self) -> Any:
        return opaque(math.ceil)(self)

    def __abs__(self) -> Any:
        return opaque(abs)(self)

    def __repr__(self) -> str:
        return f"{MARK}{self.position}{MARK}"

    def __index__(self, *_: object, **__: object) -> NoReturn:
        raise Untraceable

    __array__ = __index__
    __radd__, __rmul__ = __add__, __mul__
    __rsub__ = _arithmetic("-", operator.sub, True)
    __rfloordiv__ = _arithmetic("//", operator.floordiv, True)
    __truediv__ = _arithmetic("/", operator.truediv)
    __rtruediv__ = _arithmetic("/", operator.truediv, True)
    __mod__, __rmod__ = _arithmetic("%", operator.mod), _arithmetic("%", operator.mod, True)
    __eq__, __ne__ = _comparison("==", operator.eq), _comparison("!=", operator.ne)
    __lt__, __le__ = _comparison("<", operator.lt), _comparison("<=", operator.le)
    __gt__, __ge__ = _comparison(">", operator.gt), _comparison(">=", operator.ge)


def opaque(function: Callable[P, R]) -> Callable[P, R]:
    """For a pure function from numbers to a number or a tuple: it is recorded as one call."""

    def call(*arguments: Any) -> Any:
        if Traced not in map(type, arguments):
            return function(*arguments)  # type: ignore[call-arg]
        trace = next(it.trace for it in arguments if type(it) is Traced)
        value = function(*map(value_of, arguments))  # type: ignore[call-arg]
        result = trace.record(value, "{}(" + "{}, " * len(arguments) + ")", function, *arguments)
        if isinstance(value, tuple):
            return tuple(trace.record(it, "{}[{}]", result, at) for at, it in enumerate(value))
        return result

    return cast(Callable[P, R], call)


def as_int(value: Any) -> int:
    if type(value) is not Traced:
        return int(value)
    return cast(int, value) if type(value.value) is int else opaque(int)(value)


def as_float(value: Any) -> float:
    return opaque(float)(value) if type(value) is Traced else float(value)
