"""A server's peak memory under a 512 MiB limit, with large callers and stalled streams.

    python -m benchmarks.memory_limit

The server is told the limit in place of finding it in a cgroup, so that this needs no root. Nothing
enforces the limit, and the peak is the kernel's count of the server's resident memory.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np

import convserve as cs
from benchmarks.tables import print_header, print_row
from convserve.client.exchange import Exchange, Options
from convserve.wire.failures import error_of
from tests.support.server import running_server, stalled_stream, with_memory_limit

LIMIT = 512 << 20
CALLERS, STREAMS = 32, 20
X = np.ones((1, 6, 1024, 1024), np.float32)  # 24 MiB in, and as much out
FRAME = np.ones((1, 1, 512, 512), np.uint8)  # 256 KiB in, 16 MiB out
PAUSE_SECONDS = 0.05  # after a refusal, as its RetryInfo asks


def load(call, seconds: float) -> Counter:
    def caller(_) -> Counter:
        outcomes = Counter()
        while time.monotonic() < ends:
            try:
                call()
                outcomes["served"] += 1
            except cs.Error as error:
                outcomes["retryable" if error.retryable else "other"] += 1
                time.sleep(PAUSE_SECONDS)
        return outcomes

    ends = time.monotonic() + seconds
    with ThreadPoolExecutor(CALLERS) as callers:
        return sum(callers.map(caller, range(CALLERS)), Counter())


def bare_call(server, held: ExitStack):
    """As a client in another language makes it: with no size announced."""
    options = [("grpc.max_receive_message_length", -1)]
    channel = held.enter_context(grpc.insecure_channel(server.address, options))
    run = channel.unary_unary("/convserve.v1.ConvService/Run")
    request = Exchange(X, Options("large")).encode()

    def call() -> None:
        try:
            run(request)
        except grpc.RpcError as failed:
            raise error_of(failed) from None

    return call


def measure(kind: str, seconds: float) -> bool:
    with ExitStack() as held:
        folder = held.enter_context(tempfile.TemporaryDirectory())
        flags = "--devices", "cpu", "--tune-share", 0
        server = held.enter_context(
            running_server(folder, *flags, launcher=with_memory_limit(LIMIT))
        )
        client = held.enter_context(server.client())
        client.register("large", cs.Conv2d(np.ones((6, 1, 3, 3)), padding=1, groups=6))
        client.register("wide", cs.Conv2d(np.ones((16, 1, 1, 1))))
        call = bare_call(server, held) if kind == "bare gRPC" else lambda: client.run("large", X)
        rates = []
        for streams in (0, STREAMS):
            for _ in range(streams):
                held.enter_context(stalled_stream(server, "wide", FRAME))
            outcomes = load(call, seconds)
            peak = server.metrics().total("convserve_memory_peak_bytes")
            rates.append(outcomes["served"] / seconds)
            ended = len(server.events("reader_stalled"))
            shed = outcomes["retryable"], outcomes["other"]
            print_row((kind, streams, f"{rates[-1]:.1f}", *shed, ended, round(peak / 2**20)))
    return peak < LIMIT and not outcomes["other"] and rates[1] >= rates[0] / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15.0, help="for each row")
    seconds = parser.parse_args().seconds
    columns = "callers", "stalled streams", "calls/s", "shed", "failed", "streams ended", "peak MiB"
    print_header(columns, labels=1)
    sys.exit(not all([measure(kind, seconds) for kind in ("cs.Client", "bare gRPC")]))  # noqa: C419


if __name__ == "__main__":
    main()
