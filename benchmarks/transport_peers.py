"""The servers that the transport is measured against, each in a process of its own."""

import asyncio
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np

_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]
_THREADS = 16


@contextmanager
def peer(*arguments: object) -> Iterator[Callable[[bytes], bytes]]:
    """A call to `echo-threads`, `echo-asyncio` or `onnxruntime MODEL THREADS`, in raw bytes."""
    command = [sys.executable, "-m", __name__, *map(str, arguments)]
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
        x = np.frombuffer(request, np.float32).reshape(wanted.shape)
        return session.run(None, {wanted.name: x})[0].tobytes()

    return infer


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["echo-threads"]:
            _serve_on_threads(lambda request, context: request)
        case ["echo-asyncio"]:
            asyncio.run(_echo_on_asyncio())
        case ["onnxruntime", model, threads]:
            _serve_on_threads(_onnxruntime_handler(model, threads))
