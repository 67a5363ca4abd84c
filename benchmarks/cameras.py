"""Four 1080p cameras through a YOLO model, beside a grpcio server on OpenCV and ONNX Runtime.

usage: python -m benchmarks.cameras yolo11n.onnx    (as Ultralytics exports it)

Each camera sends an NV12 frame, waits for its boxes and sends the next. Both servers share this
machine's cores with the cameras, and take turns.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter

import cv2
import numpy as np
from skimage import data

import convserve as cs
from benchmarks import machine
from benchmarks.tables import milliseconds, print_header, print_row, write_json
from benchmarks.transport import Bench
from benchmarks.transport_peers import peer
from convserve.cli.commands.bench_load import drive
from convserve.engine.detect.candidates import Selection
from convserve.engine.detect.results import detect_in
from tests.support.frames import encode

HEIGHT, WIDTH = 1080, 1920
PHOTOGRAPHS = data.coffee, data.astronaut, data.chelsea, data.rocket
PEERS = {"default threads": 0, "one thread a call": 1}


def cameras(bench: Bench, file: Path, model: cs.Pipeline, frames: list[np.ndarray]) -> list[dict]:
    client = bench.client(bench.server("--tune-share", 0), model, frames[0])
    calls: dict[str, Callable] = {"convserve": partial(client.detect, "layer")}
    for name, threads in PEERS.items():
        call = bench.enter_context(peer("detector", file, threads))
        calls[f"OpenCV and ONNX Runtime, {name}"] = partial(_ask_peer, call)
        _check_alike(client.detect("layer", frames[0]), _ask_peer(call, frames[0]))
    groups = {name: [partial(call, it) for it in frames] for name, call in calls.items()}
    drive(groups["convserve"], 3.0)  # until it has settled on its batch sizes
    return [
        {"server": name, "frames_per_second": load.calls_per_second, "p99": load.percentile(99)}
        for name, load in bench.take_turns(groups, turn=1.5).items()
    ]


def _ask_peer(call: Callable[[bytes], bytes], frame: np.ndarray) -> np.ndarray:
    return np.frombuffer(call(frame.tobytes()), np.float32).reshape(-1, 6)


def _check_alike(ours: list, theirs: np.ndarray) -> None:
    """Loosely, since OpenCV rounds the pixels, which moves scores that are nearly equal."""
    assert abs(len(ours) - len(theirs)) <= 2 + len(theirs) / 10, (len(ours), len(theirs))
    for found in ours[:1]:
        assert np.abs(theirs[:, :5] - (*found.box, found.score)).max(1).min() < WIDTH / 100


def detection_share(model: cs.Pipeline, frame: np.ndarray, score: float) -> dict:
    """In process. The stage follows each call of the network, and finds the caches as it would."""
    network, times = cs.prepare(model.changed(detect=None)), []
    (stage,) = model.image_stages.values()
    for _ in range(30):
        began, outputs, between = perf_counter(), [network(frame)], perf_counter()
        results, _ = detect_in(model, outputs, stage.size, network.mappings, Selection(score, None))
        times.append((between - began, perf_counter() - between))
    call, added = np.median(times, 0)
    return {"score": score, "boxes": int(results["count"][0]), "call": call, "added": added}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--json", type=Path, help="write the results here too")
    options = parser.parse_args()
    size = cs.from_onnx(options.model).inputs[0].shape[2:]
    # OpenCV has no other matrix.
    stage = cs.ops.Image("nv12", size, fit="letterbox", scale=1 / 255, matrix="bt601")
    model = cs.from_onnx(options.model, image=stage, detect=cs.ops.Detect())
    frames = [encode(cv2.resize(it(), (WIDTH, HEIGHT)), "nv12")[0] for it in PHOTOGRAPHS]
    with Bench(options.seconds) as bench:
        rows = cameras(bench, options.model, model, frames)
    print(f"{machine.describe()}; {options.model.name} at {size[1]}x{size[0]}\n")
    print_header(["server", "frames/s", "p99 ms", "convserve's speed-up"])
    for it in rows:
        rate, ours = it["frames_per_second"], rows[0]["frames_per_second"]
        print_row([it["server"], f"{rate:.1f}", milliseconds(it["p99"]), f"{ours / rate:.2f}"])
    shares = [detection_share(model, frames[0], score) for score in (0.25, 0.0)]
    print()
    print_header(["threshold", "boxes", "call without Detect, ms", "Detect adds, ms", "share"])
    for it in shares:
        times = milliseconds(it["call"]), milliseconds(it["added"])
        print_row([it["score"], it["boxes"], *times, f"{it['added'] / it['call']:.1%}"])
    write_json(options.json, {"servers": rows, "detection": shares})


if __name__ == "__main__":
    main()
