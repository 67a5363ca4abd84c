"""A real server process on free loopback ports."""

import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

import grpc
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

import convserve as cs
from convserve import errors
from convserve.client.exchange import Exchange, Options
from convserve.v1 import service_pb2 as pb

PATIENCE = 120.0  # for things that must happen; a loaded machine may be very slow


def eventually(condition, what="the condition"):
    """The first true value that `condition` gives."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.02)
    return value


def admits(client):
    try:
        return client.list(timeout=PATIENCE) is not None
    except (errors.Unauthenticated, errors.Unavailable):
        return False


def http_get(address, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://{address}{path}", timeout=PATIENCE) as page:
            return page.status, page.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


class Samples:
    """One scrape."""

    def __init__(self, text):
        self.text = text
        self.samples = [
            it for family in text_string_to_metric_families(text) for it in family.samples
        ]

    def select(self, name, **labels):
        return [
            it for it in self.samples if it.name == name and labels.items() <= it.labels.items()
        ]

    def total(self, name, **labels):
        """Of the samples with this name and at least these labels."""
        return sum(it.value for it in self.select(name, **labels))


class ServerProcess:
    """`flags` override the defaults: free ports, and data and cache folders under `folder`.

    A variable that is None in `env` is unset.
    """

    def __init__(self, folder, *flags, env=None, launcher=(sys.executable, "-m", "convserve")):
        folder, flags = Path(folder), [str(flag) for flag in flags]
        folder.mkdir(parents=True, exist_ok=True)
        defaults = {
            "--listen": "127.0.0.1:0",
            "--metrics-listen": "127.0.0.1:0",
            "--data-dir": str(folder / "data"),
            "--cache-dir": str(folder / "cache"),
        }
        for flag, value in defaults.items():
            flags += [] if flag in flags else [flag, value]
        self.data_dir = Path(flags[flags.index("--data-dir") + 1])
        merged = {**os.environ, **(env or {})}
        variables = {name: value for name, value in merged.items() if value is not None}
        with NamedTemporaryFile(dir=folder, prefix="server-", suffix=".log", delete=False) as log:
            self.log_path = Path(log.name)
            self.process = subprocess.Popen([*launcher, "serve", *flags], stderr=log, env=variables)
        self.addresses = []
        self.address = self.metrics_address = None

    def wait_until_serving(self):
        eventually(lambda: self.events("serving") or self.process.poll() is not None, "a start")
        assert self.events("serving"), f"the server did not start:\n{self.log()}"
        (serving,) = self.events("serving")
        self.addresses, self.metrics_address = serving["addresses"], serving["metrics"]
        self.address = self.addresses[0]
        return self

    def client(self, **options):
        return cs.Client(self.address, **options)

    def log(self):
        return self.log_path.read_text(errors="replace")

    def events(self, name):
        lines = (line for line in self.log().splitlines(True) if line[0] + line[-2:] == "{}\n")
        return [entry for entry in map(json.loads, lines) if entry["event"] == name]

    def get(self, path):
        """The status and body of a page on the metrics port."""
        return http_get(self.metrics_address, path)

    def metrics(self):
        return Samples(self.get("/metrics")[1])

    def resident_bytes(self):
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    @contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def stop(self, how=signal.SIGTERM):
        """The exit status."""
        self.process.send_signal(how)
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()

    def kill(self):
        return self.stop(signal.SIGKILL)


@contextmanager
def running_server(folder, *flags, **options):
    """Fails the test if the server met a bug of its own. `--devices cpu` starts soonest."""
    server = ServerProcess(folder, *flags, **options)
    try:
        yield server.wait_until_serving()
    finally:
        server.stop()
    bugs = server.events("internal_error") + server.events("task_failed")
    assert not bugs, bugs[0]["traceback"]


def rpc_methods(channel, metadata=()):
    """The descriptor of every method that the server's reflection describes, by path."""

    def ask(**question):
        request = reflection_pb2.ServerReflectionRequest(**question)
        return next(stub.ServerReflectionInfo(iter([request]), metadata=metadata))

    stub, pool = reflection_pb2_grpc.ServerReflectionStub(channel), DescriptorPool()
    names = [it.name for it in ask(list_services="").list_services_response.service]
    for name in names:
        files = ask(file_containing_symbol=name).file_descriptor_response.file_descriptor_proto
        _add_files(pool, {FileDescriptorProto.FromString(it).name: it for it in files}, files[0])
    services = map(pool.FindServiceByName, names)
    return {f"/{it.full_name}/{method.name}": method for it in services for method in it.methods}


def _add_files(pool, files, file):
    for dependency in FileDescriptorProto.FromString(file).dependency:
        _add_files(pool, files, files[dependency])
    pool.AddSerializedFile(file)


def with_memory_limit(nbytes):
    """A launcher for a server that finds this limit, as if in its cgroup."""
    script = f"""if True:
        from convserve.server import process_memory
        process_memory.memory_bytes = lambda: {nbytes}
        from convserve.cli import main
        main()"""
    return sys.executable, "-c", script


@contextmanager
def stalled_stream(server, name, x, frames=20):
    """A stream on a connection of its own, whose results nobody reads."""
    options = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
    request = Exchange(x, Options(name)).encode(pb.RunStreamRequest())
    with grpc.insecure_channel(server.address, [*options, ("grpc.http2.bdp_probe", 0)]) as channel:
        run = channel.stream_stream("/convserve.v1.ConvService/RunStream")
        call = run(iter([request] * frames))  # held here, or collecting it would cancel it
        yield call
