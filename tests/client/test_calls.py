import asyncio
import inspect
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from tempfile import TemporaryDirectory

import numpy as np
import pytest

import convserve as cs
from convserve import errors
from tests.support.certificates import issue
from tests.support.filters import assert_result, small_input, small_layer, whole_numbers
from tests.support.server import running_server
from tests.support.sharing import CAMERA, LAYER

DTYPES = ["float32", "float16", "uint8", "uint16"]


def test_a_result_is_the_callers_own(client):
    inputs = [small_input(seed) for seed in range(3)]
    results = [client.run("layer", x) for x in inputs]
    for y, x in zip(results, inputs, strict=True):
        assert_result(y, LAYER, x)
        y += 1


def test_channels_last_and_arrays_that_do_not_lie_as_they_travel(client):
    x = small_input()
    last = client.run("layer", x.transpose(0, 2, 3, 1), layout="nhwc")
    assert_result(last.transpose(0, 3, 1, 2), LAYER, x)
    for given in (x.tolist(), x.astype(">f4"), x.astype(np.int64), np.asfortranarray(x)):
        assert_result(client.run("layer", given), LAYER, x)


@pytest.mark.parametrize("sent", DTYPES)
@pytest.mark.parametrize("wanted", DTYPES)
def test_every_dtype_in_either_direction(client, sent, wanted):
    x = np.arange(0, 252, 7).reshape(1, 1, 4, 9).astype(sent)
    np.testing.assert_array_equal(
        client.run("identity", x, dtype=wanted), x.astype(wanted), strict=True
    )


@pytest.mark.parametrize(("dtype", "most"), [(np.uint8, 255), (np.uint16, 65535)])
def test_whole_numbers_are_rounded_and_saturated(client, dtype, most):
    x = np.array([[[[-1e9, -0.6, 0.4, 0.6, 2.5, 3.5, most + 0.6, 1e9]]]], np.float32)
    assert client.run("identity", x, dtype=dtype).ravel().tolist() == [0, 0, 0, 1, 2, 4, most, most]


def test_a_tensor_far_beyond_grpcs_default_limit(client):
    x = np.arange(3 * 1080 * 1920, dtype=np.float32).reshape(3, 1, 1080, 1920)
    assert np.array_equal(client.run("identity", x), x)


def test_out_is_filled_and_returned(client):
    x = whole_numbers((1, 1, 3, 4)) + 9
    for out in (np.empty(x.shape, np.uint8), np.empty((1, 1, 3, 8), np.float32)[..., ::2]):
        assert client.run("identity", x, out=out) is out
        assert np.array_equal(out, x)


def test_several_inputs_and_outputs(client):
    a, b = whole_numbers((3, 5), 1), whole_numbers((5,), 2)
    out = {name: np.empty((3, 5), np.float32) for name in ("sum", "difference")}
    client.run("both", {"b": b, "a": a}, out=out)
    for y in (out, client.run("both", {"b": b, "a": a})):
        assert y.keys() == out.keys()
        assert np.array_equal(y["sum"], a + b) and np.array_equal(y["difference"], a - b)


def test_weight_and_bias_for_one_call(client):
    other, x = small_layer(seed=5), small_input()
    assert_result(client.run("layer", x, weight=other.weight, bias=other.bias), other, x)
    assert_result(client.run("layer", x), LAYER, x)


def test_a_frame_with_a_pitch_and_a_crop(client):
    frame = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    pitched = np.pad(frame.reshape(6, 24), [(0, 0), (0, 8)], constant_values=255)
    for x, width in ((frame, None), (pitched, 8), ({"frame": pitched}, {"frame": 8})):
        reply = client.run_detailed("camera", x, crop=(3, 1, 4, 2), frame_width=width)
        assert np.array_equal(reply.output[0, :, 1:3], frame[1:3, 3:7].transpose(2, 0, 1))
        mapping = reply.mappings["frame"]
        assert (mapping.source, mapping.target) == ((3, 1, 4, 2), (0, 1, 4, 2))


def test_details(client):
    version, x = client.get("layer").version, small_input()
    reply = client.run_detailed("layer", x, kernel_times=True, version=version, algorithm="gemm")
    assert_result(reply.output, LAYER, x)
    assert (reply.device, reply.algorithms, reply.version) == ("cpu", ("gemm",), version)
    assert 0 < reply.phases.compute < reply.phases.total
    assert "gemm" in {it.algorithm for it in reply.kernels if it.seconds > 0}
    assert client.run_detailed("layer", x).kernels == ()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ({"name": "absent"}, "NOT_FOUND", "absent"),
        ({"name": ["a"]}, "INVALID_ARGUMENT", "name is"),
        ({"x": np.ones((1, 6, 6, 2), "f")}, "INVALID_ARGUMENT", 'layout="nhwc"'),
        ({"x": np.ones((1, 2, 0, 6), "f")}, "INVALID_ARGUMENT", "none empty"),
        ({"x": "text"}, "INVALID_ARGUMENT", "real numbers"),
        ({"x": {}}, "INVALID_ARGUMENT", "x is"),
        ({"x": {"other": 1}}, "INVALID_ARGUMENT", "list of inputs"),
        ({"layout": "chw"}, "INVALID_ARGUMENT", "layout is 'chw'"),
        ({"device": 0}, "INVALID_ARGUMENT", "device is 0"),
        ({"device": "opencl"}, "FAILED_PRECONDITION", "not available"),
        ({"dtype": "int32"}, "INVALID_ARGUMENT", "dtype is 'int32'"),
        ({"crop": (0, 0, 1)}, "INVALID_ARGUMENT", "crop is"),
        ({"crop": (0, 0, 1, 1)}, "INVALID_ARGUMENT", "no image stage"),
        ({"out": np.empty(3, "f")}, "INVALID_ARGUMENT", "out.shape is"),
        ({"out": np.empty(3, "f"), "dtype": "uint8"}, "INVALID_ARGUMENT", "out.dtype is"),
        ({"out": []}, "INVALID_ARGUMENT", "writable NumPy array"),
        ({"version": "old"}, "FAILED_PRECONDITION", "version is 'old'"),
        ({"timeout": "soon"}, "INVALID_ARGUMENT", "timeout is"),
        ({"timeout": 0}, "DEADLINE_EXCEEDED", "(?i)deadline"),
    ],
)
def test_every_error_is_ours(client, arguments, code, message):
    with pytest.raises(cs.Error, match=message) as caught:
        client.run(**{"name": "layer", "x": small_input(), **arguments})
    assert (caught.value.code.name, caught.value.retryable) == (code, False)
    assert_result(client.run("layer", small_input(), timeout=float("inf")), LAYER, small_input())


def test_threads_share_a_client(client):
    inputs = [small_input(seed, size=6 + seed % 3) for seed in range(48)]
    with ThreadPoolExecutor(8) as pool:
        for y, x in zip(pool.map(lambda x: client.run("layer", x), inputs), inputs, strict=True):
            assert_result(y, LAYER, x)


@pytest.mark.parametrize("shared", [False, True])
def test_the_asynchronous_client(server, shared):
    name, x, seen = f"async-{shared}", small_input(), []

    async def use():
        async with cs.AsyncClient(server.address, shared_memory=shared) as client:
            info = await client.register(name, LAYER, policy="cpu", batch_delay=0.001)
            assert (info.policy, info.batch_delay, info.outputs) == ("cpu", 0.001, ("output",))
            assert info in await client.list()
            (plan,) = await client.tune(name, [x.shape], progress=seen.append)
            assert plan.shapes == {"input": x.shape} and seen[-1].done == seen[-1].total
            for y in await asyncio.gather(*(client.run(name, x) for _ in range(4))):
                assert_result(y, LAYER, x)
            assert (await client.get(name)).nodes[0].arguments["weight"] == LAYER.weight.shape
            devices = await client.devices()
            assert [it.name for it in devices] == ["cpu"] and devices.notes
            with pytest.raises(errors.AlreadyExists):
                await client.register(name, CAMERA)
            await client.delete(name)
            with pytest.raises(errors.NotFound):
                await client.run(name, x)
        with pytest.raises(errors.FailedPrecondition, match="closed"):
            await client.list()

    asyncio.run(use())


def test_both_clients_have_the_same_methods_and_each_takes_a_timeout():
    names = {name for name in dir(cs.Client) if not name.startswith("_")}
    assert names == {name for name in dir(cs.AsyncClient) if not name.startswith("_")}
    for name in names:
        one, other = (inspect.signature(getattr(it, name)) for it in (cs.Client, cs.AsyncClient))
        assert list(one.parameters) == list(other.parameters)
        assert "timeout" in one.parameters or name in ("close", "empty")


def test_a_dead_address_is_unavailable_alone_and_passed_over_in_a_list(server):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{dead.getsockname()[1]}"
        with cs.Client(address) as client, pytest.raises(errors.Unavailable) as caught:
            client.list()
        assert caught.value.retryable
        with cs.Client([address, server.address.replace("127.0.0.1", "localhost")]) as client:
            for _ in range(4):
                assert_result(client.run("layer", small_input()), LAYER, small_input())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"address": ""}, "address is"),
        ({"address": "http://localhost:1"}, "without a scheme"),
        ({"address": ["localhost", "localhost:1"]}, "HOST:PORT"),
        ({"address": ["localhost:1", "localhost:2"], "shared_memory": True}, "one address"),
        ({"token": "two\nlines"}, "token is not"),
        ({"ca_file": __file__}, "cannot load ca_file"),
        ({"cert_file": "a.pem"}, "go together"),
    ],
)
def test_bad_settings_are_refused_at_once(arguments, message):
    with pytest.raises(errors.InvalidArgument, match=message):
        cs.Client(**arguments)


def test_a_client_loads_no_engine(server):
    script = f"""if True:
        import sys, convserve as cs
        assert cs.Client({server.address!r}).run("identity", [[[[2]]]]) == 2
        print([it for it in sys.modules if it.startswith(("convserve.engine", "pyopencl"))])"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_lists_of_addresses_with_tls_and_of_sockets(tmp_path):
    issue(tmp_path, "server", issue(tmp_path, "authority"))
    tls = "--tls-cert", tmp_path / "server.pem", "--tls-key", tmp_path / "server.key"
    with TemporaryDirectory() as short:
        listen = "--listen", "127.0.0.1:0", "--listen", f"unix:{short}/a"
        with running_server(tmp_path, "--devices", "cpu", *listen, *tls) as server:
            named = [server.address.replace("127.0.0.1", "localhost"), server.address]
            with cs.Client(named, ca_file=tmp_path / "authority.pem") as client:
                assert client.list() == []
            with cs.Client([f"unix:{short}/absent", f"unix://{short}/a"]) as client:
                assert client.list() == []


def test_closing_during_calls_gives_errors_of_ours(server):
    def call_until_closed(client):
        with pytest.raises(cs.Error):
            while True:
                client.run("layer", small_input())

    for _ in range(5):
        with ThreadPoolExecutor(4) as pool, server.client() as client:
            callers = [pool.submit(call_until_closed, client) for _ in range(4)]
            client.list()
        for caller in callers:
            caller.result()

    async def close_early():
        async with cs.AsyncClient(server.address) as client:
            dropped, cut = (asyncio.create_task(client.list()) for _ in range(2))
            await asyncio.sleep(0)
            dropped.cancel()
        return await asyncio.gather(dropped, cut, return_exceptions=True)

    assert list(map(type, asyncio.run(close_early()))) == [asyncio.CancelledError, errors.Cancelled]


def test_calls_whose_messages_have_one_length_keep_their_own_options_and_values(client):
    x = np.arange(24, dtype=np.float32)
    for turn in range(9):
        shape, dtype = [
            ((1, 1, 4, 6), "float32"),
            ((1, 1, 6, 4), "float32"),
            ((1, 1, 4, 6), "uint8"),
        ][turn // 3]
        for given in (x.reshape(shape) + turn, x.reshape(1, 1, 2, 12)):
            y = client.run("identity", given, dtype=dtype)
            np.testing.assert_array_equal(y, given.astype(dtype), strict=True)
