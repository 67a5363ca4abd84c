"""Chains of functions and strided loops, as kernels/ops/chain.cl and loops.cl take them."""

from collections.abc import Sequence

from convserve.engine.backend.strided import Loops
from convserve.engine.opencl.runtime.launch import OUTPUT, Argument, Launch, Slot
from convserve.ir.functions import FUNCTIONS
from convserve.ir.problems.elementwise import Instruction, Literal
from convserve.ir.tensors import EXACT_DTYPES, Form

Options = dict[str, int | str]


def chain_options(
    inputs: Sequence[tuple[Form, bool]], chain: Sequence[Instruction], integer: bool, width: int
) -> tuple[Options, list[float]]:
    """Each input is a form and whether it repeats. Numbers become arguments, to share programs."""
    numbers: list[float] = []

    def name(operand: int | Literal) -> str:
        if not isinstance(operand, Literal):
            return f"r{operand}"
        numbers.append(float(operand.value))
        return f"number{len(numbers) - 1}"

    steps = []
    for result, (function, operands, *parameters) in enumerate(chain, len(inputs)):
        given = *operands, *map(Literal, parameters[: len(FUNCTIONS[function].parameters)])
        steps.append(
            f"STEP(r{result}, F_{function}, {', '.join([*map(name, given), '0', '0'][:3])})"
        )
    each = (
        f"each({at}, {form.dtype.upper()}, {form.layout.upper()}, {int(repeats)})"
        for at, (form, repeats) in enumerate(inputs)
    )
    options: Options = {
        "INPUTS(each)": " ".join(each),
        "CHAIN": " ".join(steps),
        "RESULT": f"r{len(inputs) + len(chain) - 1}",
        "LITERALS": "".join(f", float number{at}" for at in range(len(numbers))),
        "INTEGER": integer,
        "WIDTH": width,
    }
    return options, numbers


def loop_options(count: int) -> Options:
    names = [f"v##{axis}" for axis in range(count)]
    return {"LOOPS": count, "AXES(v)": "int " + ", int ".join(names), "LIST(v)": ", ".join(names)}


def _in_quads(loops: Loops, forms: Sequence[Form]) -> bool:
    """Whether every walk meets four neighbours at a time, from a multiple of four, or repeats."""
    walks = [it for it in (loops.dst, *loops.sources) if it.strides[-1]]
    aligned = all(n % 4 == 0 for it in walks for n in (it.first, *it.strides[:-1]))
    real = all(form.dtype not in EXACT_DTYPES for form in forms)
    return (
        real and aligned and loops.lengths[-1] % 4 == 0 and all(it.strides[-1] == 1 for it in walks)
    )


def strided_launch(
    loops: Loops,
    inputs: Sequence[tuple[Slot, Form]],
    dst: Form,
    chain: Sequence[Instruction],
    integer: bool,
) -> Launch:
    forms = [Form(dtype=form.dtype) for _, form in inputs]
    width = 4 if _in_quads(loops, [*forms, dst]) else 1
    repeats = [width == 4 and not walk.strides[-1] for walk in loops.sources]
    options, numbers = chain_options([*zip(forms, repeats, strict=True)], chain, integer, width)
    options["CAST"] = "float" if integer and dst.dtype not in EXACT_DTYPES else "Value"
    arguments: list[Argument] = [*loops.lengths, OUTPUT, loops.dst.first, *loops.dst.strides]
    for (slot, _), walk in zip(inputs, loops.sources, strict=True):
        arguments += slot, walk.first, *walk.strides
    return Launch(
        file="ops/strided",
        options={**options, **loop_options(len(loops.lengths)), "DST_TYPE": dst.dtype.upper()},
        arguments=(*arguments, *numbers),
        grid=(loops.steps // width,),
        stage="compute",
        operations=loops.steps * max(1, len(chain)),
    )
