"""The image stage beside OpenCV and Pillow: a 1080p frame to a normalised NCHW float32 input."""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from skimage import data

import convserve as cs
from benchmarks import machine
from benchmarks.tables import milliseconds, print_header, print_row, write_json
from benchmarks.timing import interleaved, median_seconds
from convserve.model.frames import jpeg_reduction
from tests.support.frames import encode, jpeg

HEIGHT, WIDTH = 1080, 1920
MEAN, SCALE = (123.7, 116.3, 103.5), 1 / 58
FORMATS = ("bgr", "rgba", "grey", "nv12", "i420", "yuyv", "jpeg")
TARGETS = (((224, 224), "stretch"), ((640, 640), "letterbox"), ((HEIGHT, WIDTH), "stretch"))


def peer(stage: cs.ops.Image, frame: np.ndarray) -> Callable[[], np.ndarray]:
    """Converts only what it must, and writes into a buffer whose bars are already filled."""
    mapping = stage.mapping((HEIGHT, WIDTH))
    x, y, width, height = mapping.target
    output = np.empty((1, 3, *stage.size), np.float32)
    output[0] = (stage.fill - np.reshape(MEAN, (3, 1, 1))) * SCALE
    inside = output[0, :, y : y + height, x : x + width]
    yuv = getattr(cv2, f"COLOR_YUV2RGB_{stage.format.upper()}", None)
    reduction = f"IMREAD_REDUCED_COLOR_{jpeg_reduction([mapping], stage)}"
    order = {"grey": (0, 0, 0), "bgr": (2, 1, 0), "jpeg": (2, 1, 0)}.get(stage.format, (0, 1, 2))

    def run() -> np.ndarray:
        pixels = frame if yuv is None else cv2.cvtColor(frame, yuv)
        if stage.format == "jpeg":
            pixels = cv2.imdecode(frame, getattr(cv2, reduction, cv2.IMREAD_COLOR))
        if stage.antialias:
            picture = Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR)
            pixels = np.asarray(picture)
        elif pixels.shape[:2] != (height, width):
            pixels = cv2.resize(pixels, (width, height))
        planes = cv2.split(pixels)
        for index, mean, target in zip(order, MEAN, inside, strict=True):
            cv2.addWeighted(
                planes[index], SCALE, planes[index], 0, -mean * SCALE, target, cv2.CV_32F
            )
        return output

    return run


def measure(format: str, size: tuple[int, int], fit: str, threads: int, antialias: bool) -> dict:
    rgb = cv2.resize(data.coffee(), (WIDTH, HEIGHT))
    frame = np.frombuffer(jpeg(rgb), np.uint8) if format == "jpeg" else encode(rgb, format)[0]
    options = {"matrix": "bt601"} if format in ("nv12", "i420") else {}  # OpenCV has no other
    stage = cs.ops.Image(
        format,
        size,
        fit=fit,
        channels="rgb",
        mean=MEAN,
        scale=SCALE,
        antialias=antialias,
        **options,
    )
    cv2.setNumThreads(threads)
    calls = {"convserve": partial(cs.prepare(stage, threads=threads), frame)}
    calls["peer"] = peer(stage, frame)
    timers = {name: partial(median_seconds, call, 0.02) for name, call in calls.items()}
    return {
        "case": f"{format} to {size[1]}x{size[0]}",
        "threads": threads,
        "levels_apart": float(np.abs(calls["convserve"]() - calls["peer"]()).max() / SCALE),
        "seconds": interleaved(timers, rounds=5),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", default=FORMATS)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--antialias", action="store_true", help="smooth, beside Pillow")
    parser.add_argument("--json", type=Path, help="write the results here too")
    options = parser.parse_args()
    cases = product(options.threads, options.formats, TARGETS[: 2 if options.antialias else 3])
    rows = [measure(format, *target, count, options.antialias) for count, format, target in cases]
    print(f"{machine.describe()}; OpenCV {cv2.__version__}; ms\n")
    print_header(["case", "threads", "convserve", "peer", "speed-up", "levels apart"])
    for row in rows:
        ours, theirs = row["seconds"].values()
        ratios = f"{theirs / ours:.2f}", f"{row['levels_apart']:.1f}"
        print_row([row["case"], row["threads"], milliseconds(ours), milliseconds(theirs), *ratios])
    write_json(options.json, rows)


if __name__ == "__main__":
    main()
