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

LARGE_LAYER = "resnet-3x3-56"  # 800 KB in, and as much out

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
    """A call to `echo-threads|asyncio|convolving`, or `onnxruntime|detector MODEL THREADS`."""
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


def _convolving_handler():
    """An echo that first runs the layer, on an array of its own."""
    import convserve as cs
    from benchmarks.shapes import load_shapes

    (shape,) = load_shapes(patterns=[LARGE_LAYER])
    run, x = cs.prepare(shape.layer(), device="cpu"), shape.data()

    def echo(request, context):
        run(x)
        return request

    return echo


def _session(model: str, threads: str):
    """With 0 threads, ONNX Runtime chooses."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _onnxruntime_handler(model: str, threads: str):
    session = _session(model, threads)
    (wanted,) = session.get_inputs()

    def infer(request, context):
        x = np.frombuffer(request, np.float32).reshape(-1, *wanted.shape[1:])
        return session.run(None, {wanted.name: x})[0].tobytes()

    return infer


def _detector_handler(model: str, threads: str):
    """From a 1080p NV12 frame to rows of x1, y1, x2, y2, score and class."""
    import cv2

    cv2.setNumThreads(int(threads) or -1)
    session = _session(model, threads)
    (wanted,) = session.get_inputs()
    height, width = wanted.shape[2:]
    ratio = min(width / 1920, height / 1080)
    across, down = round(1920 * ratio), round(1080 * ratio)
    left, top = (width - across) // 2, (height - down) // 2

    def detect(request, context):
        frame = np.frombuffer(request, np.uint8).reshape(1620, 1920)
        small = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12), (across, down))
        x = np.full((1, 3, height, width), 114 / 255, np.float32)
        inside = x[0, :, top : top + down, left : left + across]
        np.multiply(small.transpose(2, 0, 1), np.float32(1 / 255), out=inside)
        y = session.run(None, {wanted.name: x})[0][0]
        scores = y[4:].max(0)
        passing = np.flatnonzero(scores > 0.25)
        scores, classes, boxes = scores[passing], y[4:, passing].argmax(0), y[:4, passing].T.copy()
        boxes[:, :2] -= boxes[:, 2:] / 2
        # Its time grows with the square of the boxes, so it gets only the best thousand.
        kept = cv2.dnn.NMSBoxesBatched(boxes, scores, classes, 0.25, 0.45, top_k=1000)[:300]
        boxes[:, 2:] += boxes[:, :2]
        boxes = ((boxes - (left, top) * 2) / ratio).clip(0, (1920, 1080) * 2)
        return np.column_stack([boxes, scores, classes])[list(kept)].astype(np.float32).tobytes()

    return detect


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["time", kind, nbytes]:
            _time_echoes(kind, int(nbytes))
        case ["echo-threads"]:
            _serve_on_threads(lambda request, context: request)
        case ["echo-asyncio"]:
            asyncio.run(_echo_on_asyncio())
        case ["echo-convolving"]:
            _serve_on_threads(_convolving_handler())
        case ["onnxruntime", model, threads]:
            _serve_on_threads(_onnxruntime_handler(model, threads))
        case ["detector", model, threads]:
            _serve_on_threads(_detector_handler(model, threads))
