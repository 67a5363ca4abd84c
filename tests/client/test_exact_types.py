"""Indices and masks travel as they are, beside real numbers."""

import numpy as np
import pytest

import convserve as cs
from convserve import errors, ops

MIXED = cs.Pipeline(
    [cs.Input("x"), cs.Input("index", dtype="int64"), cs.Input("mask", dtype="bool")],
    [
        cs.Node("whole", ops.Cast("int32"), "x"),
        cs.Node("real", ops.Cast("float32"), "mask"),
        cs.Node("below", ops.Binary("less"), ["x", "real"]),
    ],
    ["whole", "real", "below", "index"],
)
GIVEN = {
    "x": np.array([-3, 0, 7], np.float32),
    "index": np.array([2**24 + 1, -1, 2**31 - 1]),
    "mask": np.array([True, False, True]),
}
EXPECTED = {
    "whole": np.array([-3, 0, 7], np.int32),
    "real": np.array([1, 0, 1], np.float16),
    "below": np.array([True, False, False]),
    "index": GIVEN["index"],
}


@pytest.mark.parametrize("shared", [False, True])
def test_each_output_keeps_its_type_and_dtype_sets_only_the_real_ones(server, shared):
    with server.client(shared_memory=shared) as client:
        client.register("mixed", MIXED)
        empty = client.empty if shared else np.empty
        out = {name: empty(it.shape, it.dtype) for name, it in EXPECTED.items()}
        (frame,) = client.stream("mixed", [GIVEN], dtype="float16")
        client.run("mixed", GIVEN, out=out)
        for got in (client.run("mixed", GIVEN, dtype="float16"), frame.output, out):
            for name, expected in EXPECTED.items():
                np.testing.assert_array_equal(got[name], expected, strict=True)
        with pytest.raises(errors.InvalidArgument, match="'float16'; expected bool"):
            client.run("mixed", GIVEN, out={**out, "below": empty(3, "float16")})
        with pytest.raises(errors.InvalidArgument, match="0 or 1"):
            client.run("mixed", {**GIVEN, "mask": np.uint8([0, 1, 2]).view(bool)})


def test_outputs_whose_length_the_values_decide_arrive_even_when_empty(client):
    client.register("where", cs.Pipeline("x", [cs.Node("at", ops.NonZero(), "x")], "at"))
    inputs = [np.float32(it) for it in ([0, 2, 3], [0, 0, 0], [0, 0, 0], [5, 0, 0], [0, 2, 3])]
    for x, streamed in zip(inputs, client.stream("where", inputs), strict=True):
        for got in (client.run("where", x), streamed.output):
            np.testing.assert_array_equal(got, np.array(np.nonzero(x)), strict=True)
    out = np.empty((1, 2), np.int64)
    assert client.run("where", inputs[0], out=out).tolist() == [[1, 2]]
