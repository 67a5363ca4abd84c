import gc
import os
import socket
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import numpy as np
import pytest

import convserve as cs
from convserve import errors
from convserve.v1 import service_pb2 as pb
from convserve.v1.tensor_pb2 import Attachment, Span, Tensor
from convserve.wire import memfd
from convserve.wire.failures import error_of
from tests.support.server import PATIENCE, eventually, running_server
from tests.support.sharing import IDENTITY, sharing_server
from tests.support.tools import missing

MFD_HUGETLB, F_SEAL_WRITE = 4, 8  # which conda's Python does not name
X = np.arange(4, dtype=np.float32).reshape(1, 1, 2, 2)


class Caller(ExitStack):
    """Speaks the protocol as tensor.proto describes it, without our client."""

    def __init__(self, server):
        super().__init__()
        self.path = str(server.socket)
        channel = self.enter_context(grpc.insecure_channel(server.address))
        self.call = channel.unary_unary("/convserve.v1.ConvService/Run")

    def sealed(self, size=4096, seals=memfd.SEAL_SHRINK, flags=0):
        file = memfd.create("test", flags)
        self.callback(os.close, file)
        os.ftruncate(file, size)
        memfd.seal(file, seals)
        return file

    def attach(self, *files):
        self.link = self.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        self.link.settimeout(PATIENCE)
        self.link.connect(self.path)
        socket.send_fds(self.link, [b"\0"], files)
        return Attachment.FromString(self.link.recv(4096))

    def run(self, source, *destinations, name="identity"):
        """The response, or the error. Spans are (region, offset, length)."""
        source, *spans = (Span(region=r, offset=o, length=n) for r, o, n in (source, *destinations))
        request = pb.RunRequest(
            name=name,
            inputs=[Tensor(shape=X.shape, shared=source)],
            destinations=[pb.Destination(span=span) for span in spans],
        )
        try:
            return pb.RunResponse.FromString(self.call(request.SerializeToString()))
        except grpc.RpcError as failed:
            return error_of(failed)


@pytest.fixture
def caller(server):
    with Caller(server) as caller:
        yield caller


def mapped(server):
    return Path(f"/proc/{server.process.pid}/maps").read_text().count("memfd:")


def test_a_call_reads_and_writes_its_spans_and_nothing_else(caller):
    file = caller.sealed()
    region = caller.attach(file).region
    os.pwrite(file, X.tobytes(), 4)
    (output,) = caller.run((region, 4, 16), (region, 20, 100)).outputs
    assert output.shared == Span(region=region, offset=20, length=16)
    assert os.pread(file, 4096, 0) == bytes(4) + X.tobytes() * 2 + bytes(4060)
    assert caller.run((region, 4, 16)).outputs[0].data == X.tobytes()


@pytest.mark.parametrize(
    ("source", "destination", "message"),
    [
        ((4084, 16), (0, 16), "its region has only 4096"),
        ((2**64 - 8, 16), (0, 16), "its region has only 4096"),
        ((0, 16), (64, 2**64 - 1), "its region has only 4096"),
        ((0, 12), (64, 16), "has 12 bytes; expected 16"),
        ((2, 16), (64, 16), "a multiple of 4"),
        ((0, 16), (65, 16), "a multiple of 4"),
        ((0, 16), (12, 16), "overlaps"),
        ((64, 16), (0, 100), "overlaps"),
        ((0, 16), (64, 12), "it needs 16"),
    ],
)
def test_a_bad_span_is_an_error(caller, source, destination, message):
    file = caller.sealed()
    region = caller.attach(file).region
    os.pwrite(file, b"\1" * 4096, 0)
    assert message in caller.run((region, *source), (region, *destination)).message
    assert os.pread(file, 4096, 0) == b"\1" * 4096


def test_one_memfd_attached_twice_still_overlaps(caller):
    file = caller.sealed()
    first, second = caller.attach(file).region, caller.attach(file).region
    assert "overlaps" in caller.run((first, 0, 16), (second, 0, 16)).message
    other = caller.attach(caller.sealed()).region
    assert caller.run((first, 0, 16), (other, 0, 16)).outputs


def test_only_a_sealed_writable_memfd_within_the_limit_is_taken(caller):
    for files, message in [
        ([caller.sealed(seals=memfd.SEAL_GROW)], "not sealed"),
        ([caller.sealed(size=0)], "is empty"),
        ([caller.sealed(seals=memfd.SEAL_SHRINK | F_SEAL_WRITE)], "cannot be mapped"),
        ([caller.sealed(size=1 << 40)], "--shared-memory-max-bytes"),
        ([caller.enter_context(socket.socket()).fileno()], "not a memfd"),
        ([], "no descriptor"),
    ]:
        assert message in caller.attach(*files).failure.message


def test_both_ends_work_on_a_python_that_has_no_memfds(monkeypatch):
    script = """if True:
        import fcntl, os
        for name in "memfd_create", "F_GET_SEALS", "F_SEAL_SHRINK":
            vars(os).pop(name, None), vars(fcntl).pop(name, None)
        from convserve.cli import main
        main()"""
    for name in "os.memfd_create", "fcntl.F_ADD_SEALS", "fcntl.F_SEAL_SHRINK":
        monkeypatch.delattr(name, raising=False)
    with (
        sharing_server(launcher=(sys.executable, "-c", script)) as server,
        server.client(shared_memory=True) as client,
    ):
        x = client.empty(X.shape)
        x[...] = X
        np.testing.assert_array_equal(client.run("identity", x), X)
        assert mapped(server)


def test_huge_pages_are_refused(caller):
    try:
        file = caller.sealed(size=2 << 20, flags=MFD_HUGETLB)
    except OSError:
        pytest.skip("this kernel has no huge pages")
    assert "huge pages" in caller.attach(file).failure.message


def test_a_region_is_reached_only_by_its_secret_and_only_until_its_socket_closes(server, caller):
    eventually(lambda: not mapped(server), "earlier tests' regions to go")
    region = caller.attach(caller.sealed()).region
    assert len(region) >= 22 and caller.run((region, 0, 16)).outputs
    for other in ("", "0", region[:-1]):
        assert "not attached" in caller.run((other, 0, 16)).message
    caller.link.close()
    eventually(lambda: not mapped(server), "the release")
    assert "released" in caller.run((region, 0, 16)).message
    assert region not in server.log() + server.metrics().text


def test_a_release_during_a_call_is_an_error(server, client, caller):
    client.register("patient", IDENTITY, batch_delay=1.0)

    def released_while_queued():
        region = caller.attach(caller.sealed()).region
        with ThreadPoolExecutor(1) as pool:
            call = pool.submit(caller.run, (region, 0, 16), (region, 64, 16), name="patient")
            eventually(lambda: call.done() or server.metrics().total("convserve_queue_depth"))
            caller.link.close()
        return isinstance(call.result(), errors.FailedPrecondition) and call.result()

    assert "released during the call" in eventually(released_while_queued).message


def test_the_clients_arrays_are_not_copied_and_go_with_their_last_view(server):
    eventually(lambda: not mapped(server), "earlier tests' regions to go")
    with server.client(shared_memory=True) as client:
        both = client.empty((2, 1, 1, 1000, 1000))
        x, y = both
        x[...] = 3
        client.run("identity", x, out=y)
        tracemalloc.start()
        client.run("identity", x, out=y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < x.nbytes / 20 and mapped(server) == 1 and (y == 3).all()
        with pytest.raises(errors.InvalidArgument, match="overlaps"):
            client.run("identity", x, out=x)
        with pytest.raises(errors.InvalidArgument, match="out is too small"):
            client.run("identity", x, out=y[:, :, :10])
        del both, x, y
        gc.collect()
        eventually(lambda: not mapped(server), "the release")


def test_a_caller_under_another_user(server):
    if os.getuid():
        missing("root", "changing user needs it")
    script = f"""if True:
        import os, convserve as cs
        client = cs.Client({server.address!r}, shared_memory=True)
        cs.Client({server.address!r}).run("identity", [[[[1]]]])  # loads modules while it may
        os.setgroups([]), os.setgid(65534), os.setuid(65534)
        print(client.run("identity", [[[[7]]]]).item())"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "7.0\n"


def test_the_limit_on_regions_a_restart_and_a_server_without_shared_memory(tmp_path):
    with sharing_server("--shared-memory-max-regions", 1) as first:
        client = first.client(shared_memory=True)
        x, y = client.empty((2, *X.shape))
        x[...] = X
        client.run("identity", x, out=y)
        with first.client(shared_memory=first.socket) as other:
            with pytest.raises(errors.ResourceExhausted, match="max-regions") as caught:
                other.run("identity", X)
            assert caught.value.retryable
        first.kill()
        same = "--devices", "cpu", "--listen", first.address, "--data-dir", first.data_dir
        with client, running_server(tmp_path, *same, "--shared-memory-socket", first.socket):
            y[...] = 0
            assert np.array_equal(eventually(lambda: _if_up(client, x, y))[0], X)
        with running_server(tmp_path, *same), cs.Client(first.address, shared_memory=True) as late:
            with pytest.raises(errors.FailedPrecondition, match="shared memory is off"):
                late.run("identity", X)
            assert not first.socket.exists()


def _if_up(client, x, y):
    try:
        return [client.run("identity", x, out=y)]
    except errors.Unavailable:
        return None


def test_a_destination_that_was_taken_back_refuses_a_call_still_on_its_way(server, caller):
    file = caller.sealed()
    region = caller.attach(file).region
    os.pwrite(file, X.tobytes(), 0)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as asking:
        asking.connect(caller.path)
        asking.send(Span(region=region, offset=64, length=16, epoch=1).SerializeToString())
        assert Attachment.FromString(asking.recv(4096)).region == region
    assert "taken back" in caller.run((region, 0, 16), (region, 72, 16)).message
    assert os.pread(file, 32, 64) == bytes(32)
    assert caller.run((region, 0, 16), (region, 80, 16)).outputs
