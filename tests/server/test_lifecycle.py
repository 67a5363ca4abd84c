import os
import queue
import resource
import signal
import socket
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import convserve as cs
from convserve import errors
from convserve.catalog.store import Store
from convserve.model.options import LayerOptions
from convserve.model.pipeline import as_pipeline
from convserve.server.rpc.listeners import claim_socket
from tests.support.filters import assert_result, small_input, small_layer
from tests.support.server import PATIENCE, ServerProcess, eventually, running_server
from tests.support.tools import require

X = small_input()
CPU = "--devices", "cpu"
Health = health_pb2.HealthCheckResponse


@pytest.fixture
def socket_path():
    """Short, as a socket's path must be."""
    with TemporaryDirectory() as folder:
        yield Path(folder, "api.sock")


def refusal(folder, *flags, **options):
    server = ServerProcess(folder, *flags, **options)
    try:
        assert server.process.wait(PATIENCE) == 1
    finally:
        server.process.kill()
    assert "Traceback" not in server.log()
    return server.log()


def test_sigterm_ends_streams_drains_calls_and_exits_0(tmp_path):
    with running_server(tmp_path, *CPU) as server, ExitStack() as stack:
        client, calls = (
            stack.enter_context(server.client()),
            stack.enter_context(ThreadPoolExecutor()),
        )
        health = health_pb2_grpc.HealthStub(
            stack.enter_context(grpc.insecure_channel(server.address))
        )
        watch, frames = health.Watch(health_pb2.HealthCheckRequest()), queue.Queue()
        stack.callback(frames.put, None)
        assert next(watch).status == Health.SERVING
        assert (server.get("/livez")[0], server.get("/readyz")[0]) == (200, 200)

        client.register("quick", small_layer())
        frames.put(X)
        stream = client.stream("quick", _until_none(frames))
        assert_result(next(stream).output, small_layer(), X)
        client.register("slow", small_layer(), batch_delay=1.0)
        call = calls.submit(client.run, "slow", X)
        eventually(lambda: server.metrics().total("convserve_queue_depth") or call.done())

        server.process.send_signal(signal.SIGTERM)
        assert [it.status for it in watch] == [Health.NOT_SERVING]
        with pytest.raises(errors.Unavailable, match="stopping"):
            next(stream)
        assert_result(call.result(), small_layer(), X)
        assert server.process.wait(PATIENCE) == 0
        assert server.events("stopped")


def _until_none(frames):
    while (frame := frames.get()) is not None:
        yield frame


def test_a_taken_port_fails_loudly(tmp_path, server):
    port = server.address.rpartition(":")[2]
    assert f"listen on {server.address}" in refusal(tmp_path, *CPU, "--listen", f"localhost:{port}")
    taken = "--metrics-listen", server.metrics_address
    assert f"metrics on {server.metrics_address}" in refusal(tmp_path, *CPU, *taken)


def test_a_socket_is_held_while_its_server_lives_and_a_restart_keeps_layers(tmp_path, socket_path):
    flags = *CPU, "--listen", f"unix:{socket_path}"
    with (
        running_server(tmp_path, *flags, "--socket-mode", "666") as first,
        first.client() as client,
    ):
        assert stat.S_IMODE(socket_path.stat().st_mode) == 0o666
        assert "another server has it" in refusal(tmp_path, *flags)
        client.register("edges", small_layer())
        first.kill()
    (first.data_dir / "torn.safetensors").write_bytes(b"\x10" + bytes(9))
    with running_server(tmp_path, *flags) as second, second.client() as client:
        assert_result(client.run("edges", X), small_layer(), X)
        assert [it["file"] for it in second.events("store_file_damaged")] == ["torn.safetensors"]
        assert second.metrics().total("convserve_store_damaged_files") == 1
    assert not socket_path.exists()


def test_a_file_or_another_programs_socket_is_left_alone(socket_path):
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(socket_path))
        other.listen()
        with pytest.raises(errors.FailedPrecondition), claim_socket(socket_path):
            pass
    socket_path.unlink()
    socket_path.write_text("notes")
    with pytest.raises(errors.FailedPrecondition), claim_socket(socket_path):
        pass
    assert socket_path.read_text() == "notes"


def test_without_opencl_it_says_why_and_can_be_told_not_to_start(tmp_path):
    (tmp_path / "no-drivers").mkdir()
    env = {"OCL_ICD_VENDORS": str(tmp_path / "no-drivers"), "OCL_ICD_FILENAMES": None}
    with running_server(tmp_path, env=env) as server, server.client() as client:
        devices = client.devices()
        assert [it.name for it in devices] == ["cpu"] and devices.notes
    assert devices.notes[0] in refusal(tmp_path, env={**env, "CONVSERVE_REQUIRE_DEVICE": "gpu"})


def test_the_operator_can_put_any_opencl_runtime_in_the_rotation(tmp_path, opencl):
    flags = "--devices", "opencl", "--require-device", opencl
    with running_server(tmp_path, *flags) as server, server.client() as client:
        client.register("edges", small_layer(), policy="prefer-gpu")
        assert client.run_detailed("edges", X).device == "cpu"
        eventually(lambda: client.run_detailed("edges", X).device == opencl)
        assert_result(client.run("edges", X), small_layer(), X)
        assert server.metrics().total("convserve_kernel_duration_seconds_sum", device=opencl) > 0


def test_a_full_disk_fails_that_registration_alone(tmp_path):
    with running_server(tmp_path, *CPU, "--no-metrics") as server, server.client() as client:
        client.register("edges", small_layer())
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))
        with pytest.raises(errors.ResourceExhausted, match="cannot store layer 'edges'"):
            client.register("edges", cs.Conv2d(np.ones((200, 200, 1, 1))), replace=True)
        client.register("other", small_layer(1))
        assert_result(client.run("edges", X), small_layer(), X)
        assert sorted(os.listdir(server.data_dir)) == ["edges.safetensors", "other.safetensors"]
        assert "convserve_" not in server.metrics().text


def test_a_read_only_folder_is_served(tmp_path):
    store = Store(tmp_path / "data")
    store.write("edges", as_pipeline(small_layer()), LayerOptions())
    store.folder.chmod(0o555)
    launcher = [*_without_override(), sys.executable, "-m", "convserve"]
    with running_server(tmp_path, *CPU, launcher=launcher) as server, server.client() as client:
        client.register("edges", small_layer())
        for change in (
            lambda: client.register("new", small_layer()),
            lambda: client.delete("edges"),
        ):
            with pytest.raises(errors.FailedPrecondition, match="Permission denied"):
                change()
        assert_result(client.run("edges", X), small_layer(), X)


def _without_override():
    """Root may write anywhere, unless it gives that up."""
    return [] if os.geteuid() else [require("setpriv"), "--bounding-set=-dac_override"]


def test_replicas_are_interchangeable_and_one_may_die_under_load(tmp_path):
    flags = *CPU, "--cpu-threads", 1, "--rescan-seconds", 0.2
    with ExitStack() as stack:
        replicas = [stack.enter_context(running_server(tmp_path, *flags)) for _ in range(3)]
        each = [stack.enter_context(it.client()) for it in replicas]
        balanced = stack.enter_context(cs.Client([it.address for it in replicas]))
        each[0].register("edges", small_layer(1))
        assert_result(each[1].run("edges", X), small_layer(1), X)
        version = each[2].register("edges", small_layer(), replace=True).version
        eventually(lambda: all(it.get("edges").version == version for it in each))

        stop, answered = threading.Event(), []

        def load():
            while not stop.is_set():
                assert_result(balanced.run("edges", X), small_layer(), X)
                answered.append(1)

        def calls_to(replica):
            return replica.metrics().total("convserve_layer_calls_total")

        with ThreadPoolExecutor(4) as threads, ExitStack() as ending:
            ending.callback(stop.set)
            callers = [threads.submit(load) for _ in range(4)]
            eventually(
                lambda: min(map(calls_to, replicas)) > 20 or any(it.done() for it in callers)
            )
            replicas[0].kill()
            enough = len(answered) + 200
            eventually(lambda: len(answered) > enough or any(it.done() for it in callers))
        for caller in callers:
            caller.result()

        each[1].delete("edges")
        eventually(lambda: not each[2].list())


def test_a_rolling_restart_under_load_fails_no_call(tmp_path):
    """A slow call keeps each replica draining, and the other has only just come back."""
    flags = *CPU, "--cpu-threads", 1
    stop, foreign_codes = threading.Event(), set()

    def load():
        while not stop.is_set():
            assert_result(balanced.run("edges", X), small_layer(), X)

    def foreign_load(address):
        with grpc.insecure_channel(address) as channel:
            while not stop.is_set():
                call = channel.unary_unary("/convserve.v1.ConvService/ListLayers")
                foreign_codes.update(it.code().name for it in [call.future(b"") for _ in range(8)])
                stop.wait(0.002)

    with ExitStack() as stack:
        replicas = [stack.enter_context(running_server(tmp_path, *flags)) for _ in range(2)]
        balanced = stack.enter_context(cs.Client([it.address for it in replicas]))
        balanced.register("edges", small_layer())
        balanced.register("slow", small_layer(), batch_delay=0.5)
        threads = stack.enter_context(ThreadPoolExecutor(12))
        stack.callback(stop.set)
        calls = [threads.submit(load) for _ in range(8)]
        calls.append(threads.submit(foreign_load, replicas[0].address))
        for old in replicas:
            threads.submit(stack.enter_context(old.client()).run, "slow", X)
            stop.wait(0.2)
            assert old.stop() == 0
            if old is replicas[0]:
                stack.enter_context(running_server(tmp_path, *flags, "--listen", old.address))
        stop.wait(0.2)
        stop.set()
        for call in calls:
            call.result()
    assert foreign_codes == {"OK", "UNAVAILABLE"}


def test_a_large_reply_is_sent_whole_before_the_server_exits(tmp_path):
    with running_server(tmp_path, *CPU) as server, server.client() as client:
        client.register("wide", cs.Conv2d(np.ones((64, 1, 1, 1))), batch_delay=0.3)
        with ThreadPoolExecutor(1) as thread:
            call = thread.submit(client.run, "wide", np.ones((1, 1, 512, 512), np.uint8))
            eventually(lambda: server.metrics().total("convserve_queue_depth") or call.done())
            assert server.stop() == 0
        assert call.result().all()
