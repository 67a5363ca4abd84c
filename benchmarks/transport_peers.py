"""The servers that the transport is measured against, each in a process of its own."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np

from benchmarks.timing import median_seconds

_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]
_THREADS = 16
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "32000000", "MALLOC_TRIM_THRESHOLD_": "64000000"}


@contextmanager
def echo_timer(kind: str, nbytes: int, tuned: bool) -> Iterator[Callable[[float], float]]:
    """From seconds to spend to an echo's median time. Both ends are processes of their own.

    Our client and server make glibc keep freed memory. A `tuned` echo has the same benefit.
    """
    command = [sys.executable, "-m", "benchmarks.transport_peers", "time", kind, str(nbytes)]
    env = {**os.environ, **(_KEEP_FREED_MEMORY if tuned else {})}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, env=env) as process:

        def timer(seconds: float) -> float:
            print(seconds, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield timer


def _time_echoes(kind: str, nbytes: int) -> None:
    data = os.urandom(nbytes)
    with peer(kind) as call:
        for seconds in sys.stdin:
            print(median_seconds(lambda: call(data), float(seconds)), flush=True)


@contextmanager
def peer(*arguments: object) -> Iterator[Callable[[bytes], bytes]]:
    """A call to `echo-threads`, `echo-asyncio` or `onnxruntime MODEL THREADS`, in raw bytes."""
    command = [sys.executable, "-m", "benchmarks.transport_peers", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = f"127.0.0.1:{int(process.stdout.readline())}"
            with grpc.insecure_channel(address, _OPTIONS) as channel:
                yield channel.unary_unary("/peer.Peer/Call", _registered_method=True)
        finally:
            process.kill()


def _listen(server, handler) -> None:
    methods = {"Call": grpc.unary_unary_rpc_method_handler(handler)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("peer.Peer", methods)])
    print(server.add_insecure_port("127.0.0.1:0"), flush=True)


def _serve_on_threads(handler) -> None:
    server = grpc.server(ThreadPoolExecutor(_THREADS), options=_OPTIONS)
    _listen(server, handler)
    server.start()
    server.wait_for_termination()


async def _echo_on_asyncio() -> None:
    async def echo(request, context):
        return request

    server = grpc.aio.server(options=_OPTIONS)
    _listen(server, echo)
    await server.start()
    await server.wait_for_termination()


def _onnxruntime_handler(model: str, threads: str):
    """With 0 threads, ONNX Runtime chooses."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    (wanted,) = session.get_inputs()

    def infer(request, context):
        x = np.frombuffer(request, np.float32).reshape(-1, *wanted.shape[1:])
        return session.run(None, {wanted.name: x})[0].tobytes()

    return infer


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["time", kind, nbytes]:
            _time_echoes(kind, int(nbytes))
        case ["echo-threads"]:
            _serve_on_threads(lambda request, context: request)
        case ["echo-asyncio"]:
            asyncio.run(_echo_on_asyncio())
        case ["onnxruntime", model, threads]:
            _serve_on_threads(_onnxruntime_handler(model, threads))
