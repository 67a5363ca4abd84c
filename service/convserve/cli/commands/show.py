"""`convserve show`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from convserve.cli.connection import Connection, connected
from convserve.cli.options import Json, Name, option
from convserve.cli.terminal import (
    print_json,
    print_line,
    print_table,
    shape_text,
    shapes_text,
    timing_cells,
)

if TYPE_CHECKING:
    from convserve.client.records import LayerDetails, NodeInfo, PlanInfo

# Arguments that say nothing when they have these values.
_USUAL = {
    "stride": (1, 1),
    "dilation": (1, 1),
    "padding": (0, 0, 0, 0),
    "output_padding": (0, 0),
    "padding_mode": "zeros",
    "groups": 1,
    "activation": "none",
    "flip": False,
    "matrix": "auto",
    "range": "limited",
    "ceil_mode": False,
    "count_padding": False,
    "size": (),
    "scale": (),
}
_RANKED = 10
_LABELS_SHOWN = 8
_UNNAMED = ("kind", "mode", "format", "fit", "weight", "kernel", "shape")
_UNSHOWN = ("bias", "weight_zero_point", "mean", "scale", "fill", "coordinates", "rounding")


@connected
def show(
    name: Name,
    connection: Connection,
    device: Annotated[
        str | None, option("DEVICE", "The device whose times to show.  [default: the last used]")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print a layer's nodes, with their algorithms and times."""
    with connection.open() as client:
        layer = client.get(name)
    if as_json:
        print_json(layer)
        return
    plans = (it for it in layer.plans if device in (None, it.device, it.device.partition(":")[0]))
    plan = next(plans, None)
    print_line(f"{layer.name}: {layer.precision}, policy {layer.policy}, version {layer.version}")
    frames = {it.inputs[0]: it.arguments["format"] for it in layer.nodes if it.op == "image"}
    inputs = (
        f"{it.name} {f'{frames[it.name]} frames' if it.name in frames else shape_text(it.shape)}"
        for it in layer.inputs
    )
    print_line(f"inputs:  {', '.join(inputs)}")
    print_line(f"outputs: {', '.join(layer.outputs)}")
    if it := layer.detect:
        print_line(
            f"detect:  {it.head} head, task {it.task}, score {it.score:g}, iou {it.iou:g}, "
            f"limit {it.limit}"
        )
    if names := list(layer.labels.values()):
        more = f" and {len(names) - _LABELS_SHOWN} more" if len(names) > _LABELS_SHOWN else ""
        print_line(f"classes: {', '.join(names[:_LABELS_SHOWN])}{more}")
    print()
    columns = "node", "op", *(("algorithm", ">ms", ">GFLOP/s") if plan else ()), "reads"
    print_table(columns, _node_rows(layer, plan))
    print()
    if plan is None:
        where = f" on {device}" if device else ""
        print_line(f"It has not run{where} yet; run or tune it to see algorithms and times.")
    else:
        timed = any(step.seconds for step in plan.steps)
        print_line(plan_summary(plan) + ("" if timed else "; run it to see times"))
        if timed and len(plan.steps) > 1:
            print("\nWhere the time goes, on average:")
            print_table((">share", "node"), _ranking(plan))


def _ranking(plan: "PlanInfo") -> list[tuple[str, str]]:
    total = sum(step.seconds for step in plan.steps)
    ranked = sorted(plan.steps, key=lambda step: -step.seconds)
    shares = [(step.seconds, step.node) for step in ranked[:_RANKED]]
    if rest := ranked[_RANKED:]:
        shares.append((sum(step.seconds for step in rest), f"({len(rest)} more)"))
    return [(f"{seconds / total:.1%}", node) for seconds, node in shares]


def plan_summary(plan: "PlanInfo") -> str:
    seconds = sum(step.seconds for step in plan.steps)
    time = f", {seconds * 1e3:.3f} ms in kernels" if seconds else ""
    return f"{plan.device} at {shapes_text(plan.shapes)}{time}"


def _node_rows(layer: "LayerDetails", plan: "PlanInfo | None") -> Iterator[Sequence[str]]:
    rows = {node.name: (_op_text(node), ", ".join(node.inputs)) for node in layer.nodes}
    if plan is None:
        yield from ((name, *row) for name, row in rows.items())
        return
    steps = {step.node: step for step in plan.steps}
    for name, (op, reads) in (
        rows | {name: ("", "") for name in steps if name not in rows}
    ).items():
        if step := steps.get(name):
            yield name, op, step.algorithm, *timing_cells(step.seconds, step.operations), reads
        else:
            yield name, op, "-", "", "", reads


def _op_text(node: "NodeInfo") -> str:
    words = [] if node.op in ("activation", "binary") else [node.op]
    for name, value in node.arguments.items():
        hidden = name in _UNSHOWN and (name, node.op) != ("scale", "resize")
        name = "shape" if node.op == "constant" else name
        if name == "weight_scale" and value is not None:
            words.append("int8")
        elif value is not None and value != _USUAL.get(name) and not hidden:
            words.append(
                _value_text(name, value)
                if name in _UNNAMED
                else f"{name}={_value_text(name, value)}"
            )
    return " ".join(words)


def _value_text(name: str, value: Any) -> str:
    """A length that the call decides is a question mark."""
    if not isinstance(value, tuple | list):
        return f"{value:g}" if isinstance(value, float) else str(value)
    items = [_value_text(name, it) if isinstance(it, int | float) else "?" for it in value]
    if name in _USUAL and len(set(items)) == 1:
        return items[0]
    return ("x" if name in _UNNAMED else ",").join(items)
