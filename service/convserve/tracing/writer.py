"""Writes the statements that build a traced result, and compiles them."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import is_dataclass
from functools import lru_cache
from inspect import isroutine
from itertools import groupby
from typing import Any, NamedTuple

from convserve.tracing.numbers import MARK, Trace, Traced, Untraceable

_BLOCK = 100  # statements compiled at a time, since compiling holds the interpreter's lock


class Variable(NamedTuple):
    """What the statement at this position has made."""

    position: int


class _Statement(NamedTuple):
    code: str  # with a {} for each operand. Nothing of the result's own enters it.
    operands: Sequence[Any]  # Variables and constants


class Block(NamedTuple):
    """It returns False at a guard that fails. `made` passes Variables on to later blocks."""

    run: Callable[[Sequence[int], dict[int, Any], tuple[Any, ...]], bool]
    constants: tuple[Any, ...]


class Writer:
    """A length may lie in tuples, lists, dicts, dataclasses and text."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._statements: list[_Statement] = []
        self._variables: dict[Hashable, Variable] = {}  # so that equal things are made once
        self._seen: dict[int, tuple[Any, Variable | None]] = {}  # the object keeps its id taken

    def guard(self, test: Traced) -> None:
        failure = f"not ({test.code})" if test.value else test.code
        operands = self._operands(test.operands)
        self._statements.append(_Statement(f"if {failure}: return False", operands))

    def variable(self, item: Any) -> Variable | None:
        """None for what depends on no length."""
        if type(item) is int:
            return None
        if id(item) not in self._seen:
            for it in self._unwritten(item) if type(item) is Traced else (item,):
                statement = self._statement(it)
                self._seen[id(it)] = it, statement and self._made_by(statement)
        return self._seen[id(item)][1]

    def blocks(self, result: Variable | None) -> Iterator[Block]:
        statements = self._statements
        passed = {result} | {
            it
            for position, (_, operands) in enumerate(statements)
            for it in operands
            if type(it) is Variable and it.position // _BLOCK != position // _BLOCK
        }
        for first in range(0, len(statements), _BLOCK):
            yield _block(first, statements[first : first + _BLOCK], passed)

    def _unwritten(self, number: Traced) -> list[Traced]:
        """With those behind it, oldest first. A sum over all layers is too deep to recurse into."""
        found, waiting = {}, [number]
        while waiting:
            it = waiting.pop()
            if type(it) is Traced and id(it) not in self._seen and it.position not in found:
                found[it.position] = it
                waiting += it.operands
        return [found[at] for at in sorted(found)]

    def _made_by(self, statement: _Statement) -> Variable:
        code, operands = statement
        key = code, *(it if type(it) in (int, Variable) else (id(it), None) for it in operands)
        if key not in self._variables:
            self._variables[key] = Variable(len(self._statements))
            self._statements.append(statement)
        return self._variables[key]

    def _operands(self, items: Iterable[Any]) -> list[Any]:
        return [self.variable(it) or it for it in items]

    def _statement(self, item: Any) -> _Statement | None:
        if type(item) is Traced:
            return _Statement(item.code, self._operands(item.operands))
        if type(item) is str and MARK in item:
            parts = item.replace("%", "%%").split(MARK)
            numbers = tuple(self._trace.numbers[int(it)] for it in parts[1::2])
            return _Statement("{} % {}", ["%s".join(parts[::2]), self.variable(numbers)])
        if isinstance(item, tuple | list) and any(map(self.variable, item)):
            return self._sequence(item)
        if type(item) is dict and (pairs := self.variable(list(item.items()))):
            return _Statement("dict({})", [pairs])
        if is_dataclass(item) and not isinstance(item, type):
            return self._dataclass(item)
        return None

    def _sequence(self, item: Sequence[Any]) -> _Statement:
        code, operands = "", list[Any]()
        for varies, group in groupby(self._operands(item), lambda it: type(it) is Variable):
            run = tuple(group)
            spread = not varies and len(run) > 8
            code += "*{}, " if spread else "{}, " * len(run)
            operands += [run] if spread else run
        if type(item) in (tuple, list):
            return _Statement(f"({code})" if type(item) is tuple else f"[{code}]", operands)
        return _Statement(f"new_tuple({{}}, ({code}))", [type(item), *operands])

    def _dataclass(self, item: Any) -> _Statement | None:
        fields = getattr(item, "__dict__", {})
        changed = {name: it for name, field in fields.items() if (it := self.variable(field))}
        if not changed:
            return None
        if any(map(isroutine, fields.values())):  # it may hide a length
            raise Untraceable
        same = {name: it for name, it in fields.items() if name not in changed}
        code = "instance({}, dict({}, " + "".join(f"{name}={{}}, " for name in changed) + "))"
        return _Statement(code, [type(item), same, *changed.values()])


def _block(first: int, statements: Sequence[_Statement], passed: set[Variable | None]) -> Block:
    constants: list[Any] = []

    def name(operand: Any) -> str:
        if type(operand) is Variable:
            return f"v{operand.position}" if operand.position >= first else f"made[{operand[0]}]"
        constants.append(operand)
        return f"c{len(constants) - 1}"

    lines = []
    for position, (code, operands) in enumerate(statements, first):
        target = "" if code.startswith("if ") else f"v{position} = "
        if Variable(position) in passed:
            target += f"made[{position}] = "
        lines.append(target + code.format(*map(name, operands)))
    names = "".join(f"c{at}, " for at in range(len(constants)))
    body = "\n    ".join([f"({names}) = constants", *lines, "return True"])
    return Block(_compiled(f"def run(lengths, made, constants):\n    {body}"), tuple(constants))


@lru_cache(maxsize=128)  # layers of one kind differ only in their constants
def _compiled(source: str) -> Any:
    names: dict[str, Any] = {"new_tuple": tuple.__new__, "instance": _instance}
    exec(source, names)
    return names.pop("run")


def _instance(kind: type, fields: dict[str, Any]) -> object:
    made: object = object.__new__(kind)
    object.__setattr__(made, "__dict__", fields)
    return made
