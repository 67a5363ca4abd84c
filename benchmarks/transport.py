"""What a caller feels: each case through a real server, beside its baseline in the same run."""

import argparse
import statistics
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import convserve as cs
from benchmarks import machine
from benchmarks.shapes import load_shapes
from benchmarks.tables import milliseconds, print_header, print_row, write_json
from benchmarks.timing import median_seconds
from benchmarks.transport_peers import LARGE_LAYER, echo_timer, peer
from convserve.cli.commands.bench_load import Load, drive
from convserve.engine.devices import default_cache_dir
from tests.support.server import ServerProcess, running_server

Timer = Callable[[float], float]  # from seconds to spend to a call's median time

CALLERS = 16
SERVERS_EACH = 3
SCRAPE_SECONDS = 1.0  # Prometheus's default is 60


class Row(NamedTuple):
    case: str
    ours: str
    baseline: str
    ratio: float
    target: str


class Bench(ExitStack):
    """One case's servers, and its time."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def server(self, *flags: object) -> ServerProcess:
        data = tempfile.mkdtemp(dir=self.folder)
        # The servers and `cs.prepare` share one tuning cache, and so run the same kernels.
        cache = "--cache-dir", default_cache_dir()
        return self.enter_context(running_server(data, "--devices", "cpu", *cache, *flags))

    def client(self, server: ServerProcess, layer: object, x: np.ndarray, **options) -> cs.Client:
        client = self.enter_context(server.client(**options))
        client.register("layer", layer)
        client.tune("layer", [x.shape])
        return client

    def echoes(self, x: np.ndarray, tuned: bool = False) -> list[Timer]:
        kinds = "echo-threads", "echo-asyncio"
        return [self.enter_context(echo_timer(kind, x.nbytes, tuned)) for kind in kinds]

    def race(self, *timers: Timer, turn: float = 0.05) -> list[float]:
        """Medians. They take short turns, so a slow spell of the machine hits all alike."""
        rounds = max(3, round(self.seconds / turn / len(timers)))
        turns = [[timer(turn) for timer in timers] for _ in range(rounds)]
        return list(map(statistics.median, zip(*turns, strict=True)))

    def take_turns(self, groups: Mapping[str, list], turn: float) -> dict[str, Load]:
        """Each group of callers' load, after a turn that warms it up."""
        loads = {name: Load() for name in groups}
        for callers in groups.values():
            drive(callers, turn)
        for _ in range(max(2, round(self.seconds / turn / len(groups)))):
            for name, callers in groups.items():
                loads[name].extend(drive(callers, turn))
        return loads


def tiny_layer() -> tuple[cs.Conv2d, np.ndarray]:
    random = np.random.default_rng(0)
    layer = cs.Conv2d(random.standard_normal((1, 1, 3, 3)), padding="same")
    return layer, random.standard_normal((1, 1, 8, 8), np.float32)


def resnet18(folder: Path) -> tuple[Path, np.ndarray]:
    import onnx

    from tests.support.networks import NETWORKS

    onnx.save(NETWORKS["resnet18"](("batch", 3, 224, 224)), folder / "resnet18.onnx")
    x = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    return folder / "resnet18.onnx", x


def _ms(seconds: float) -> str:
    return f"{milliseconds(seconds)} ms"


def _timer(call: Callable[..., object], *arguments: object, **options: object) -> Timer:
    return partial(median_seconds, partial(call, *arguments, **options))


def tiny(bench: Bench) -> list[Row]:
    layer, x = tiny_layer()
    client = bench.client(bench.server(), layer, x)
    ours, *echoes = bench.race(_timer(client.run, "layer", x), *bench.echoes(x))
    echo = min(echoes)
    return [Row("tiny layer, one caller", _ms(ours), f"echo {_ms(echo)}", ours / echo, "≤ 1.4")]


def tcp(bench: Bench) -> list[Row]:
    (shape,) = load_shapes(patterns=[LARGE_LAYER])
    layer, x = shape.layer(), shape.data()
    client = bench.client(bench.server(), layer, x)
    run = cs.prepare(layer, device="cpu", tune="fast")
    np.testing.assert_allclose(client.run("layer", x), run(x), atol=4e-4)
    baselines = *bench.echoes(x), *bench.echoes(x, tuned=True)
    bare = bench.enter_context(echo_timer("echo-convolving", x.nbytes, tuned=True))
    timers = _timer(client.run, "layer", x), _timer(run, x), bare, *baselines
    ours, local, convolving, *echoes = bench.race(*timers)
    case = f"{shape.id} over TCP"

    def row(name: str, echo: float, target: str) -> Row:
        baseline = f"{name} {_ms(echo)} + in process {_ms(local)}"
        return Row(case, _ms(ours), baseline, ours / (echo + local), target)

    return [
        row("echo", min(echoes[:2]), "≤ 1.15"),
        row("echo with malloc tuned", min(echoes[2:]), "≤ 1.25"),
        Row(
            case,
            _ms(ours),
            f"that echo, running the layer {_ms(convolving)}",
            ours / convolving,
            "none",
        ),
    ]


def shared(bench: Bench) -> list[Row]:
    (shape,) = load_shapes(patterns=["blur-1080p"])
    layer, data = shape.layer(), shape.data()
    server = bench.server("--shared-memory-socket", bench.folder / "shm")
    client = bench.client(server, layer, data, shared_memory=True)
    x, y = client.empty(data.shape), client.empty(shape.output_shape)
    x[...] = data
    run = cs.prepare(layer, device="cpu", tune="fast")
    np.testing.assert_allclose(client.run("layer", x, out=y), run(data), atol=4e-4)
    ours, local = bench.race(_timer(client.run, "layer", x, out=y), _timer(run, data), turn=0.1)
    case = "1080p float blur through shared memory"
    return [Row(case, _ms(ours), f"in process {_ms(local)}", ours / local, "≤ 1.5")]


def callers(bench: Bench) -> list[Row]:
    model, x = resnet18(bench.folder)
    client = bench.client(bench.server(), cs.from_onnx(model), x)
    calls = {"ours": lambda: client.run("layer", x).ravel()}
    for name, threads in (("default threads", 0), ("one thread a call", 1)):
        call = bench.enter_context(peer("onnxruntime", model, threads))
        calls[name] = lambda call=call: np.frombuffer(call(x.tobytes()), np.float32)
        logits = calls[name]()
        np.testing.assert_allclose(calls["ours"](), logits, atol=1e-4 * np.abs(logits).max())
    drive([calls["ours"]] * CALLERS, 3.0)  # until it has settled on its batch sizes
    loads = bench.take_turns({name: [call] * CALLERS for name, call in calls.items()}, turn=1.5)
    ours = loads.pop("ours")

    def summary(load: Load) -> str:
        return f"{load.calls_per_second:.1f} calls/s, p99 {load.percentile(99) * 1e3:.0f} ms"

    return [
        Row(
            f"{CALLERS} callers, ResNet-18",
            summary(ours),
            f"ONNX Runtime, {name}: {summary(load)}",
            ours.calls_per_second / load.calls_per_second,
            "≥ 1.5, lower p99",
        )
        for name, load in loads.items()
    ]


@contextmanager
def scraped(server: ServerProcess, seconds: float):
    stop = threading.Event()

    def scrape() -> None:
        while not stop.wait(seconds):
            assert "convserve_kernel_duration_seconds_bucket" in server.get("/metrics")[1]

    thread = threading.Thread(target=scrape)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _metrics_row(case: str, seconds: float, layer: object, x: np.ndarray, turn: float) -> Row:
    """Means, since a scrape delays only a few calls; of several servers, since processes differ."""
    with Bench(seconds) as bench:
        groups = {}
        for number, flag in enumerate(("--metrics", "--no-metrics") * SERVERS_EACH):
            server = bench.server(flag)
            call = partial(bench.client(server, layer, x).run, "layer", x)
            call()
            groups[f"{flag} {number}"] = [call]
            if flag == "--metrics":
                bench.enter_context(scraped(server, SCRAPE_SECONDS))
        means = [statistics.fmean(it.seconds) for it in bench.take_turns(groups, turn).values()]
    on, off = statistics.fmean(means[::2]), statistics.fmean(means[1::2])
    case = f"{case}, metrics scraped each second"
    return Row(case, _ms(on), f"metrics off {_ms(off)}", on / off, "< 1.03")


def metrics(bench: Bench) -> list[Row]:
    model, picture = resnet18(bench.folder)
    return [
        _metrics_row("tiny layer", bench.seconds, *tiny_layer(), turn=0.02),
        _metrics_row("ResNet-18", bench.seconds, cs.from_onnx(model), picture, turn=0.1),
    ]


CASES = {case.__name__: case for case in (tiny, tcp, shared, callers, metrics)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seconds", type=float, default=15.0, help="of timing for each case")
    parser.add_argument("--json", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    print(machine.describe(), end="\n\n")
    print_header(("case", "convserve", "baseline or peer", "ratio", "target"), labels=3)
    rows = []
    for name in arguments.cases:
        with Bench(arguments.seconds) as bench:
            for row in CASES[name](bench):
                print_row(row._replace(ratio=f"{row.ratio:.3f}"))
                rows.append(row._asdict())
    write_json(arguments.json, rows)


if __name__ == "__main__":
    main()
