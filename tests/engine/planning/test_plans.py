"""Whole graphs: fusion, forms, views, the arena and shared Resources."""

import gc
import random
from itertools import pairwise

import numpy as np
import pytest

import convserve as cs
from convserve import ops
from convserve.engine.backend.plan import ArenaRef
from convserve.engine.lower.lowering import lower
from convserve.engine.lower.signature import Signature
from convserve.engine.planning import memory
from convserve.ir import problems
from convserve.model.pipeline import as_pipeline
from tests.support.devices import open_test_device, prepare_on

NUMBERS = np.random.default_rng(0)


def normal(*shape):
    return NUMBERS.standard_normal(shape, np.float32)


def conv(channels, out_channels, kernel=3, **options):
    weight = normal(out_channels, channels, kernel, kernel) / (kernel * channels**0.5)
    return cs.Conv2d(weight, normal(out_channels), padding="same", **options)


def node_by_node(pipeline, inputs):
    """Each node alone through the float64 reference, so with nothing fused or rearranged."""
    values = dict(inputs)
    for node in pipeline.nodes:
        values[node.name] = node.op.reference(*(values[name] for name in node.inputs))
    return {name: values[source] for name, source in pipeline.outputs.items()}


def random_graph(seed, shape):
    pick, nodes, channels = random.Random(seed), [], {"x": shape[1]}

    def add(op, *inputs, count=None):
        nodes.append(cs.Node(f"n{len(nodes)}", op, inputs))
        channels[nodes[-1].name] = count or (channels[inputs[0]] if inputs else None)
        return nodes[-1].name

    images = ["x"]
    for _ in range(12):
        source = pick.choice(images[-3:])
        count = channels[source]
        match pick.choice(["conv", "conv", "add", "add", "relu", "gate", "scale", "join", "view"]):
            case "conv":
                out = pick.choice([count, 8, 5])
                made = add(conv(count, out, pick.choice([1, 3])), source, count=out)
            case "add":
                twin = pick.choice([name for name in images if channels[name] == count])
                made = add(ops.Binary("add"), *pick.sample([source, twin], 2))
            case "relu":
                made = add(ops.Activation(pick.choice(["relu", "hard_swish"])), source)
            case "gate":
                gate = add(ops.Activation("sigmoid"), add(ops.GlobalPool(), source))
                made = add(ops.Binary("multiply"), source, gate)
            case "scale":
                made = add(ops.Binary("subtract"), source, add(ops.Constant(normal(count, 1, 1))))
            case "join":
                other = pick.choice(images)
                total = count + channels[other]
                made = add(ops.Split(2, 1), add(ops.Concat(), source, other), count=total // 2)
            case "view":
                made = add(ops.Reshape((0, count, *shape[2:])), add(ops.Flatten(), source))
        images.append(made)
    outputs = {"last": images[-1], "any": pick.choice(images), "again": pick.choice(images[-2:])}
    return cs.Pipeline("x", nodes, outputs)


def test_random_graphs_match_their_nodes_run_one_by_one(device):
    for seed in range(60 if device.info.name == "cpu" else 3):
        x = normal(2, 4, *((1, 1) if seed % 10 == 9 else (6, 7)))
        pipeline = random_graph(seed, x.shape)
        run, expected = prepare_on(device, pipeline), node_by_node(pipeline, {"x": x})
        for layout, dtype in [("nchw", "float32"), ("nhwc", "float32"), ("nhwc", "float16")]:
            order = (0, 1, 2, 3) if layout == "nchw" else (0, 2, 3, 1)
            if device.info.name != "cpu" and layout == "nhwc" and seed:
                continue
            run(np.full_like(x, np.nan).transpose(order), layout=layout, dtype=dtype)
            for name, y in run(x.transpose(order), layout=layout, dtype=dtype).items():
                wanted, rounding = expected[name].transpose(order), np.finfo(dtype).eps
                np.testing.assert_allclose(y, wanted, rounding, 5e-4, err_msg=f"{seed} {name}")


def residual_block(channels=8):
    nodes = [
        cs.Node("first", conv(channels, channels, activation="relu"), "x"),
        cs.Node("second", conv(channels, channels), "first"),
        cs.Node("sum", ops.Binary("add"), ["x", "second"]),
        cs.Node("y", ops.Activation("relu"), "sum"),
        cs.Node("unused", ops.Softmax(), "y"),
    ]
    return cs.Pipeline("x", nodes, "y")


def test_a_residual_add_and_its_activation_fuse_into_the_convolution():
    block = residual_block()
    first, second = lower(block, Signature.of_shapes(block, [(1, 8, 5, 5)])).tasks
    assert (first.node, first.problem.residual) == ("first", False)
    assert (second.node, second.reads) == ("second", (first.writes, "x"))
    assert second.problem.residual
    assert second.problem.activation == ("clip", 0, np.inf)


def test_an_integer_output_does_not_round_the_residual(device):
    block, x = residual_block(), normal(1, 8, 9, 9) * 20
    exact = node_by_node(block, {"x": x})["y"]
    assert np.abs(prepare_on(device, block)(x, dtype="uint8") - exact.clip(0, 255)).max() < 0.51


def test_scratch_grows_with_the_live_tensors_and_not_with_the_depth(device):
    layer, x = conv(16, 16, 1), normal(1, 16, 32, 32)

    def plan_of(depth):
        nodes = [cs.Node(str(i + 1), layer, str(i)) for i in range(depth)]
        run = prepare_on(device, cs.Pipeline("0", nodes, str(depth)))
        run(x)
        return run.plan

    shallow, deep = plan_of(4), plan_of(40)
    assert deep.arena_bytes <= shallow.arena_bytes + x.nbytes
    for step in deep.steps:
        touched = sorted(
            {it for it in (*step.reads, step.writes, *step.workspace) if isinstance(it, ArenaRef)}
        )
        assert all(a.offset + a.nbytes <= b.offset for a, b in pairwise(touched))


def test_an_elementwise_step_writes_over_only_an_input_that_is_spent():
    nodes = [
        cs.Node("a", conv(16, 16, 1), "x"),
        cs.Node("gate", ops.GlobalPool("average"), "a"),
        cs.Node("kept", ops.Binary("multiply"), ["a", "gate"]),  # `a` is read again below
        cs.Node("b", conv(16, 16, 1), "kept"),
        cs.Node("spent", ops.Binary("multiply"), ["b", "a"]),
        cs.Node("y", conv(16, 16, 1), "spent"),
    ]
    pipeline, x = cs.Pipeline("x", nodes, "y"), normal(1, 16, 9, 9)
    run = cs.prepare(pipeline)
    np.testing.assert_allclose(run(x), node_by_node(pipeline, {"x": x})["y"], atol=1e-4)
    assert [step.node for step in run.plan.steps if step.writes in step.reads] == ["spent"]


def test_equal_layers_in_two_pipelines_share_a_resource_that_goes_with_the_last(device):
    weight, x = normal(8, 8, 3, 3), normal(1, 8, 6, 6)
    gc.collect()
    before, packed = len(device.resources), device.resources.times_packed
    nodes = [cs.Node("c", cs.Conv2d(weight.copy()), "x"), cs.Node("y", ops.Activation("relu"), "c")]
    runs = [prepare_on(device, it) for it in (cs.Conv2d(weight), cs.Pipeline("x", nodes, "y"))]
    np.testing.assert_array_equal(runs[0](x).clip(0), runs[1](x))
    assert (len(device.resources), device.resources.times_packed) == (before + 1, packed + 1)
    runs.pop()
    assert len(device.resources) == before + 1
    runs.pop()
    assert len(device.resources) == before


def test_a_transposed_convolution_is_the_adjoint_of_a_convolution(device):
    weight, geometry = normal(6, 2, 3, 4), {"stride": (2, 3), "padding": (1, 2), "groups": 2}
    image, small = normal(1, 4, 9, 12), normal(1, 6, 5, 5)
    down = prepare_on(device, cs.Conv2d(weight, **geometry))(image)
    up = prepare_on(device, ops.ConvTranspose2d(weight, **geometry))(small)
    assert np.vdot(down, small) == pytest.approx(np.vdot(image, up), rel=1e-4)


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_only_a_true_outer_product_counts_as_separable(noise):
    bell = np.exp(-(np.arange(-3, 4) ** 2) / 4)
    layer = as_pipeline(cs.Conv2d(np.outer(bell, bell[1:]) + noise * normal(3, 1, 7, 6), groups=3))
    (task,) = lower(layer, Signature.of_shapes(layer, [(1, 3, 9, 9)])).tasks
    assert task.problem.structure.rank == (noise == 0)


def test_a_reshape_costs_no_step():
    nodes = [
        cs.Node("pooled", ops.GlobalPool(), "x"),
        cs.Node("flat", ops.Flatten(), "pooled"),
        cs.Node("column", ops.Reshape((0, -1, 1, 1)), "flat"),
        cs.Node("scores", conv(8, 10, 1), "column"),
        cs.Node("y", ops.Flatten(), "scores"),
    ]
    run = prepare_on(open_test_device("cpu"), cs.Pipeline("x", nodes, "y"))
    assert run(normal(2, 5, 5, 8), layout="nhwc").shape == (2, 10)
    assert [type(step.problem) for step in run.plan.steps] == [problems.Pool, problems.Convolve]


def test_packing_that_would_add_much_memory_takes_leaner_algorithms(monkeypatch):
    weights = np.random.default_rng(0).standard_normal((2, 256, 256, 3, 3), np.float32)
    nodes = [
        cs.Node(f"n{at + 1}", cs.Conv2d(it, padding=1), f"n{at}") for at, it in enumerate(weights)
    ]

    def planned_bytes():
        run = cs.prepare(cs.Pipeline("n0", nodes, "n2"), threads=1, tune="off")
        run(np.zeros((1, 256, 20, 20), np.float32))
        return run.plan.nbytes

    fastest = planned_bytes()
    monkeypatch.setattr(memory, "_MOST_GROWTH", 1 << 20)
    assert planned_bytes() < 0.8 * fastest
