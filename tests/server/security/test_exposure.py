"""What a server lets beyond loopback, and what callers without credentials can make it hold."""

import socket
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import grpc
import numpy as np
import pytest

import convserve as cs
from convserve import errors
from convserve.server.observe.monitoring import MOST_CONNECTIONS
from convserve.server.rpc.gate import MOST_ANONYMOUS_STREAMS
from convserve.server.rpc.listeners import parse_listener
from convserve.server.security.access import Access
from convserve.server.settings import Settings
from tests.support.certificates import issue
from tests.support.filters import small_input, small_layer
from tests.support.server import admits, eventually, running_server

TOKEN = "a" * 32
CPU = "--devices", "cpu"


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0"])
def test_beyond_loopback_a_server_needs_credentials_and_tls_for_tokens(tmp_path, address):
    """Nothing is bound."""

    def access(**settings):
        return Access(Settings(**settings), map(parse_listener, ("127.0.0.1:0", address)))

    issue(tmp_path, "own")
    (tmp_path / "tokens").write_text(f"run {TOKEN}")
    tokens = {"token_file": tmp_path / "tokens"}
    tls = {"tls_cert": tmp_path / "own.pem", "tls_key": tmp_path / "own.key"}
    for unauthenticated in ({}, tls, {"allow_cleartext_tokens": True}):
        with pytest.raises(errors.InvalidArgument, match="--allow-unauthenticated"):
            access(**unauthenticated)
    for cleartext in ({}, {"allow_unauthenticated": True}):
        with pytest.raises(errors.InvalidArgument, match="--allow-cleartext-tokens"):
            access(**tokens, **cleartext)
    for settings, guards in [
        ({"allow_unauthenticated": True}, ""),
        ({**tokens, **tls}, "tokens certificate"),
        ({**tokens, "allow_cleartext_tokens": True}, "tokens"),
        ({**tls, "tls_client_ca": tmp_path / "own.pem"}, "authorities certificate"),
    ]:
        assert list(access(**settings).reloaders) == guards.split()
        assert (
            list(access(**settings, credentials_dir=tmp_path / "made").reloaders) == guards.split()
        )
    assert not (tmp_path / "made").exists()
    assert access(**tokens, credentials_dir=tmp_path / "made").tls()
    assert {it.name for it in (tmp_path / "made").iterdir()} == {"server.pem", "server.key"}


def test_a_client_keeps_a_token_without_tls_on_the_box():
    """No call is made, so nothing is contacted."""
    near = (
        "localhost:1",
        "127.0.0.2:1",
        "[::1]:1",
        "dns:///localhost:1",
        "unix:/a",
        "unix-abstract:a",
    )
    for address in (*near, ["127.0.0.1:1", "localhost:2"]):
        cs.Client(address, token=TOKEN)
    far = "box.test:1", "192.0.2.1:1", "localhost.test:1", "dns://127.0.0.1/box.test:1"
    for address in (*far, "ipv4:127.0.0.1:1,192.0.2.1:1", ["127.0.0.1:1", "192.0.2.1:1"]):
        with pytest.raises(errors.InvalidArgument, match="allow_cleartext_tokens"):
            cs.AsyncClient(address, token=TOKEN)
        cs.Client(address, token=TOKEN, tls=True)
        cs.Client(address, token=TOKEN, allow_cleartext_tokens=True)


def test_credentials_made_at_first_start_close_the_server_and_last(tmp_path):
    folder = tmp_path / "credentials"
    flags = *CPU, "--credentials-dir", folder
    open_umask = "sh", "-c", 'umask 0 && exec "$@"', "sh", sys.executable, "-m", "convserve"
    with running_server(tmp_path, *flags, launcher=open_umask) as server:
        tokens = dict(map(str.split, (folder / "tokens").read_text().splitlines()))
        trust = {"ca_file": folder / "server.pem"}
        assert not admits(server.client(**trust)) and not admits(server.client(token=tokens["run"]))
        with server.client(**trust, token=tokens["admin"]) as owner:
            owner.register("edges", small_layer())
            owner.tune("edges", [small_input().shape])
    assert not any(token in server.log() for token in tokens.values())
    made = [it for it in tmp_path.rglob("*") if it.suffix != ".log"]
    assert len(made) > 8 and [it for it in made if it.stat().st_mode & 0o007] == []
    with running_server(tmp_path, *flags) as server:
        assert admits(server.client(**trust, token=tokens["run"], server_name="convserve"))
        delete = "delete", "edges", "--server", server.address, "--credentials-dir", folder
        subprocess.run([sys.executable, "-m", "convserve", *delete], check=True)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    (folder / "tokens").write_text(f"admin {TOKEN}")
    flags = "--token-file", folder / "tokens", "--memory-budget", "64M"
    with running_server(folder, *CPU, *flags) as server:
        yield server


def peak_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def test_large_requests_without_a_token_are_not_taken_in(small):
    before, large = peak_bytes(small), bytes(4 << 20)
    with grpc.insecure_channel(small.address, [("grpc.enable_retries", 0)]) as channel:
        for path, code in [
            ("/grpc.health.v1.Health/Check", grpc.StatusCode.OK),
            ("/inference.GRPCInferenceService/ServerReady", grpc.StatusCode.OK),
            ("/convserve.v1.ConvService/Run", grpc.StatusCode.UNAUTHENTICATED),
        ]:
            calls = [channel.unary_unary(path).future(large) for _ in range(40)]
            assert {it.code() for it in calls} == {code}
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")
        watches, outcomes = [watch(b"") for _ in range(MOST_ANONYMOUS_STREAMS + 5)], Counter()
        for it in watches:
            try:
                outcomes[next(it) and "open"] += 1
            except grpc.RpcError as error:
                outcomes[error.code().name] += 1
        assert outcomes == {"open": MOST_ANONYMOUS_STREAMS, "UNIMPLEMENTED": 5}
        assert next(watch(b"", metadata=[("authorization", f"Bearer {TOKEN}")]))
    assert peak_bytes(small) - before < 32 << 20


def test_idle_connections_to_the_metrics_port_are_few_and_do_not_shut_probes_out(small):
    def is_closed(link):
        with suppress(BlockingIOError):
            return not link.recv(1, socket.MSG_DONTWAIT)

    host, port = small.metrics_address.split(":")
    with ExitStack() as stack:
        count = MOST_CONNECTIONS + 10
        links = [stack.enter_context(socket.create_connection((host, port))) for _ in range(count)]
        assert small.get("/livez")[0] == 200
        assert all(map(is_closed, links[:10]))
        links[-1].sendall(b"GET /livez HTTP/1.0\r\nLong: " + b"a" * (16 << 10))
        assert eventually(lambda: links[-1].recv(12)) == b"HTTP/1.0 200"


def test_the_message_limit_follows_the_budget(small):
    with small.client(token=TOKEN) as client:
        client.register("copy", cs.Conv2d(np.ones((1, 1, 1, 1))))
        assert client.run("copy", np.ones((1, 1, 2000, 2000), np.uint8)).all()
        with pytest.raises(errors.ResourceExhausted, match=str(16 << 20)):
            client.run("copy", np.ones((1, 1, 4200, 4200), np.uint8))
