"""Triton's system shared memory, and its load generator."""

import os
import re
import secrets
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as triton

import convserve as cs
from tests.support.server import PATIENCE, running_server
from tests.support.tools import require

PREFIX = f"convserve{secrets.token_hex(4)}"
ONE, OTHER = ({"authorization": f"Bearer {letter * 32}"} for letter in "ab")
X = np.arange(6, dtype=np.float32).reshape(1, 1, 2, 3)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    (folder / "tokens").write_text(f"admin {'a' * 32}\nrun {'b' * 32}")
    flags = "--token-file", folder / "tokens", "--triton-shared-memory-prefix", f"/{PREFIX}"
    with running_server(folder, "--devices", "cpu", *flags) as server:
        # perf_analyzer names its files after the tensors.
        nodes = [cs.Node(f"{PREFIX}y", cs.Conv2d(np.full((1, 1, 1, 1), 2)), f"{PREFIX}x")]
        with server.client(token="a" * 32) as client:
            client.register("double", cs.Pipeline(f"{PREFIX}x", nodes, f"{PREFIX}y"))
        yield server
    for path in Path("/dev/shm").glob(f"*{PREFIX}*"):
        path.unlink()


@pytest.fixture
def foreign(server):
    with triton.InferenceServerClient(server.address) as client:
        yield client
        client.unregister_system_shared_memory(headers=ONE)


@pytest.fixture
def file(foreign):
    """X at byte 8 and room for a result, registered from byte 4 on as "region"."""
    path = Path("/dev/shm", PREFIX + secrets.token_hex(4))
    path.write_bytes(bytes(8) + X.tobytes() + bytes(X.nbytes))
    foreign.register_system_shared_memory("region", f"/{path.name}", 52, 4, headers=ONE)
    return path


def double(foreign, headers=ONE, room=X.nbytes):
    given = triton.InferInput(f"{PREFIX}x", X.shape, "FP32")
    given.set_shared_memory("region", X.nbytes, 4)
    wanted = triton.InferRequestedOutput(f"{PREFIX}y")
    wanted.set_shared_memory("region", room, 28)
    return foreign.infer("double", [given], outputs=[wanted], headers=headers)


def refused(words):
    return pytest.raises(triton.InferenceServerException, match=words)


def test_a_call_reads_and_writes_a_region(foreign, file):
    assert list(double(foreign).get_output(f"{PREFIX}y").shape) == list(X.shape)
    assert file.read_bytes() == bytes(8) + X.tobytes() + (2 * X).tobytes()
    assert foreign.get_system_shared_memory_status(headers=ONE).regions["region"].byte_size == 52


def test_a_span_must_fit(foreign, file):
    with refused("it needs 24"):
        double(foreign, room=20)
    with refused("its region has only 52"):
        double(foreign, room=28)
    with refused("at most 56"):
        foreign.register_system_shared_memory("long", file.name, 57, headers=ONE)


@pytest.mark.parametrize("size", [16, 40])
def test_a_file_that_shrinks_fails_only_its_call(foreign, file, size):
    os.truncate(file, size)
    with refused("has shrunk"):
        double(foreign)
    assert file.stat().st_size == size


def test_another_caller_cannot_see_use_or_remove_a_region(foreign, file):
    assert not foreign.get_system_shared_memory_status(headers=OTHER).regions
    with refused("no shared memory region named"):
        double(foreign, OTHER)
    with refused("another caller"):
        foreign.register_system_shared_memory("mine", file.name, 8, headers=OTHER)
    foreign.unregister_system_shared_memory(headers=OTHER)
    double(foreign)


def test_only_files_with_the_prefix_are_opened(foreign):
    outside = Path("/dev/shm", f"not-{PREFIX}")
    outside.write_bytes(bytes(8))
    outside.with_name(f"{PREFIX}soft").symlink_to(outside)
    outside.with_name(f"{PREFIX}hard").hardlink_to(outside)
    for key in (outside.name, f"{PREFIX}/../{outside.name}", f"{PREFIX}soft", f"{PREFIX}hard"):
        with refused("PERMISSION_DENIED|symbolic links"):
            foreign.register_system_shared_memory("region", key, 8, headers=ONE)


@pytest.mark.parametrize("flags", ["-b 4", "-b 2 --shared-memory system", "--async --streaming"])
def test_perf_analyzer(server, flags):
    command = [require("perf_analyzer"), "-i", "grpc", "-u", server.address, "-m", "double"]
    command += ["-H", f"authorization:{ONE['authorization']}", "--shape", f"{PREFIX}x:1,8,8"]
    command += ["--request-count", "20", *flags.split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    batch = int(flags[3]) if flags.startswith("-b") else 1
    assert f"Inference count: {20 * batch}\n" in done.stdout
    assert re.search(r"Avg request latency: \d+ usec .*compute infer", done.stdout)
