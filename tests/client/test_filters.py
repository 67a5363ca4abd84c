"""A Filter through a real server: its shapes and types, by every transport."""

from functools import partial

import numpy as np
import tritonclient.grpc as triton

import convserve as cs

SHIFT = cs.Filter([[0, 0, 1]], "circular")
PICTURE = np.arange(4 * 5 * 3).reshape(4, 5, 3)


def test_the_result_has_the_inputs_shape_and_type(client):
    client.register("shift", SHIFT)
    for dtype in ("uint8", "int16", "float32", "float64", "int64"):
        for x in (PICTURE.astype(dtype), PICTURE[..., 0].astype(dtype)):
            (streamed,) = client.stream("shift", [x])
            for y in (client.run("shift", x), streamed.output):
                assert y.dtype == dtype
                np.testing.assert_array_equal(y, np.roll(x, -1, 1))
    assert client.run("shift", PICTURE, dtype="float32").dtype == np.float32


def test_a_filters_own_type_holds_unless_the_call_names_one(client):
    client.register("step", cs.Filter([1, -1], "zeros", anchor=0, dtype="int16"))
    x = np.array([0, 255, 0], np.uint8)
    assert (y := client.run("step", x)).dtype == np.int16
    assert y.tolist() == [-255, 255, 0]
    assert client.run("step", x, dtype="uint8").tolist() == [0, 255, 0]


def test_a_long_signal_in_blocks(client):
    fir = cs.Filter(np.hanning(501) / 250)
    client.register("fir", fir)
    x = np.random.default_rng(0).standard_normal(20_000, np.float32)
    pieces = fir.stream(partial(client.run, "fir"), np.split(x, 10))
    np.testing.assert_allclose(np.concatenate(list(pieces)), client.run("fir", x), atol=1e-6)


def test_tritons_client_filters_a_picture(server, client):
    client.register("shift", SHIFT)
    x = PICTURE.astype(np.int16)
    with triton.InferenceServerClient(server.address) as other:
        assert [it.name for it in other.get_model_metadata("shift").outputs] == ["output"]
        assert other.get_model_config("shift").config.max_batch_size == 0
        given = triton.InferInput("input", x.shape, "INT16").set_data_from_numpy(x)
        y = other.infer("shift", [given], parameters={"output_datatype": "INT16"})
    np.testing.assert_array_equal(y.as_numpy("output"), np.roll(x, -1, 1), strict=True)
