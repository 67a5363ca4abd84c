"""Single layers on the CPU beside the peers: fp32, an NCHW array in and out."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks import contest
from benchmarks.engines import OURS, UNTUNED
from benchmarks.engines.process import EngineProcess
from benchmarks.machine import Ceilings
from benchmarks.shapes import HELD_OUT, STANDARD, LayerShape, load_shapes
from benchmarks.tables import milliseconds, print_header, print_row, write_json
from convserve.ir import reference
from convserve.ir.functions import Activation
from convserve.ir.problems import Convolve
from convserve.ir.tensors import Tensor

_CLIPS = {"none": (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6)}


def onnx_model(shape: LayerShape) -> onnx.ModelProto:
    layer = shape.layer()
    constants = {"weight": layer.weight, "bias": layer.bias}
    geometry = {"strides": shape.stride, "dilations": shape.dilation, "pads": shape.pads}
    nodes = [
        helper.make_node(
            "Conv",
            ["x", *constants],
            ["sum"],
            kernel_shape=shape.kernel,
            group=shape.groups,
            **geometry,
        )
    ]
    if shape.activation == "relu":
        nodes.append(helper.make_node("Relu", ["sum"], ["y"]))
    elif shape.activation == "relu6":
        constants |= {"low": np.array(0, np.float32), "high": np.array(6, np.float32)}
        nodes.append(helper.make_node("Clip", ["sum", "low", "high"], ["y"]))
    graph = helper.make_graph(
        nodes,
        shape.id,
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape.input)],
        [
            helper.make_tensor_value_info(
                *nodes[-1].output, onnx.TensorProto.FLOAT, shape.output_shape
            )
        ],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def exact_output(shape: LayerShape) -> np.ndarray:
    layer = shape.layer()
    problem = Convolve(
        reads=(Tensor(shape.input),),
        writes=Tensor(shape.output_shape),
        kernel=shape.kernel,
        stride=shape.stride,
        dilation=shape.dilation,
        pads=shape.pads,
        groups=shape.groups,
        activation=Activation("clip", *_CLIPS[shape.activation]),
    )
    return reference.solve(problem, [shape.data()], [layer.weight, layer.bias])


def measure(
    shape: LayerShape,
    processes: Sequence[EngineProcess],
    ceilings: Ceilings,
    folder: Path,
    rounds: int,
) -> dict:
    model, data = folder / f"{shape.id}.onnx", folder / "input.npy"
    onnx.save(onnx_model(shape), model)
    np.save(data, shape.data())
    exact, errors = exact_output(shape), {}
    for process in processes:
        process.ask("load", process.ask("convert", model), data)
        output = process.ask("output").reshape(exact.shape)
        errors[process.engine] = float(np.abs(output - exact).max())
    seconds = contest.race(processes, rounds, seconds=0.02)
    ours, peak = processes[0], ceilings.flops()
    return {
        "layer": shape.id,
        "seconds": seconds,
        "errors": errors,
        "speed_up": seconds[contest.best_peer(seconds)] / seconds[OURS],
        "algorithm": ", ".join(ours.ask("profile")["algorithms"]),
        "fma_peak": peak,
        "share_of_fma_peak": shape.operations / seconds[OURS] / peak,
        "share_of_bandwidth": (
            shape.moved_bytes / seconds[OURS] / ceilings.bandwidth(shape.moved_bytes)
        ),
    }


def print_layer(row: dict) -> None:
    fma, bandwidth = row["share_of_fma_peak"], row["share_of_bandwidth"]
    share = f"{fma:.0%} FMA" if fma > bandwidth else f"{bandwidth:.0%} copy"
    times = map(milliseconds, row["seconds"].values())
    print_row([row["layer"], row["algorithm"], *times, f"{row['speed_up']:.2f}", share])


def print_summary(rows: Sequence[dict], engines: Sequence[str]) -> None:
    def relative_time(engine: str) -> float:
        times = [row["seconds"] for row in rows]
        return geometric_mean(it[engine] / it[contest.best_peer(it)] for it in times)

    errors = (f"{np.max([row['errors'][engine] for row in rows]):.0e}" for engine in engines)
    print_row(["time / best peer", "", *(f"{relative_time(it):.2f}" for it in engines), "", ""])
    print_row(["largest error", "", *errors, "", ""])
    worst = min(rows, key=lambda row: row["speed_up"])
    print(
        f"\nSpeed-up over the best peer on each layer: {1 / relative_time(OURS):.2f} as a "
        f"geometric mean, {worst['speed_up']:.2f} at worst ({worst['layer']}). "
        f"Untuned takes {relative_time(UNTUNED) / relative_time(OURS):.2f} times as long. "
        f"FMA peak: {rows[-1]['fma_peak'] / 1e9:.0f} GFLOP/s."
    )


def run(shapes: Sequence[LayerShape], peers: Sequence[str], threads: int, rounds: int) -> dict:
    engines, ceilings, rows = [OURS, UNTUNED, *peers], Ceilings(threads), []
    print(f"\n{threads} thread(s), ms\n")
    print_header(["layer", "algorithm", *engines, "speed-up", "of ceiling"], labels=2)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        processes = [stack.enter_context(EngineProcess(it, threads, folder)) for it in engines]
        for shape in shapes:
            rows.append(measure(shape, processes, ceilings, folder, rounds))
            print_layer(rows[-1])
    print_summary(rows, engines)
    return {"threads": threads, "layers": rows}


def main() -> None:
    parser = contest.parser(__doc__)
    parser.add_argument("layers", nargs="*", default=["*"], help="ids, or patterns such as '*dw*'")
    parser.add_argument("--held-out", action="store_true", help="those held out from development")
    options = parser.parse_args()
    shapes = load_shapes(HELD_OUT if options.held_out else STANDARD, options.layers)
    results = contest.setting(options.peers)
    peers = list(results["peers"])
    results["runs"] = [run(shapes, peers, count, options.rounds) for count in options.threads]
    write_json(options.json, results)


if __name__ == "__main__":
    main()
