"""Strided loops and chains of functions, as native/ops/loops.h and chain.h take them."""

import math
from collections.abc import Sequence

from convserve.engine.backend.strided import Loops
from convserve.engine.cpu.ops.base import TASK_VALUES
from convserve.engine.cpu.runtime.launch import OUTPUT, Buffer, Launch
from convserve.engine.cpu.runtime.library import Fields
from convserve.engine.cpu.target import Target
from convserve.ir.access import MOST_RUNS, Walk
from convserve.ir.problems.elementwise import MOST_INPUTS, Instruction, Literal
from convserve.ir.tensors import Form, ceil_div

PIECE_VALUES = 1024  # a few such rectangles stay in L1


def padded(values: Sequence[int], filler: int) -> tuple[int, ...]:
    return (filler,) * (MOST_RUNS - len(values)) + tuple(values)


def walk(buffer: Buffer, form: Form, path: Walk) -> Fields:
    strides = padded(path.strides, 0)
    return {"data": buffer, "dtype": form.dtype, "first": path.first, "strides": strides}


def pieces(lengths: Sequence[int], rows: int, columns: int) -> tuple[Fields, int]:
    """The loops, cut into rectangles of at most this size; and how many tasks those make."""
    piece = padded((min(rows, lengths[-2]), min(columns, lengths[-1])), 1)
    count = math.prod(map(ceil_div, padded(lengths, 1), piece))
    per_task = max(1, TASK_VALUES // math.prod(piece))
    fields = {"lengths": padded(lengths, 1), "piece": piece, "pieces_per_task": per_task}
    return fields, ceil_div(count, per_task)


def chain(inputs: Sequence[Fields], instructions: Sequence[Instruction]) -> Fields:
    last_use = {at: step for step, it in enumerate(instructions) for at in it.operands}
    held: list[int] = []  # the register in each slot
    steps = []
    for step, (function, operands, alpha, beta) in enumerate(instructions):
        spent = (slot for slot, at in enumerate(held) if last_use.get(at, 0) <= step)
        slot = next(spent, len(held))
        held[slot : slot + 1] = [len(inputs) + step]
        registers = [
            -1
            if isinstance(at, Literal)
            else at + (at >= len(inputs)) * (MOST_INPUTS - len(inputs))
            for at in operands
        ]
        steps.append(
            {
                "function": function,
                "arity": len(operands),
                "slot": slot,
                "operands": registers,
                "literals": [at.value if isinstance(at, Literal) else 0 for at in operands],
                "alpha": alpha,
                "beta": beta,
            }
        )
    return {
        "input_count": len(inputs),
        "length": len(steps),
        "inputs": inputs,
        "instructions": steps,
    }


def elementwise_launch(
    device: Target, loops: Loops, dst: Form, steps: Fields, integer: bool
) -> Launch:
    columns = min(loops.lengths[-1], PIECE_VALUES)
    cut, tasks = pieces(loops.lengths, PIECE_VALUES // columns, columns)
    return device.library.launch(
        "elementwise_integers" if integer else "elementwise_floats",
        {"loops": cut, "dst": walk(OUTPUT, dst, loops.dst), "chain": steps},
        tasks,
        loops.steps * max(1, steps["length"]),
    )
