"""The image stage on a 1080p NV12 frame beside OpenCV: to a normalised NCHW float32 input."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import convserve as cs
from benchmarks import machine
from benchmarks.tables import milliseconds, print_header, print_row, write_json
from benchmarks.timing import interleaved, median_seconds

HEIGHT, WIDTH = 1080, 1920
MEAN, SCALE = (123.7, 116.3, 103.5), 1 / 58
TARGETS = (((224, 224), "stretch"), ((640, 640), "letterbox"), ((HEIGHT, WIDTH), "stretch"))


def smooth_frame() -> np.ndarray:
    coarse = np.random.default_rng(0).integers(64, 192, (3, 18, 32), np.uint8)
    luma = cv2.resize(coarse[0], (WIDTH, HEIGHT))
    chroma = cv2.resize(np.dstack(coarse[1:]), (WIDTH // 2, HEIGHT // 2))
    return np.vstack([luma, chroma.reshape(HEIGHT // 2, WIDTH)])


def opencv_ways(stage: cs.ops.Image, frame: np.ndarray) -> dict[str, Callable[[], np.ndarray]]:
    """The usual order, and the shortcut that scales the planes before converting the colours."""
    x, y, width, height = stage.mapping((HEIGHT, WIDTH)).target
    output = np.empty((1, 3, *stage.size), np.float32)
    output[0] = (stage.fill - np.reshape(MEAN, (3, 1, 1))) * SCALE

    def normalised(rgb: np.ndarray) -> np.ndarray:
        for plane, mean, target in zip(cv2.split(rgb), MEAN, output[0], strict=True):
            box = target[y : y + height, x : x + width]
            cv2.addWeighted(plane, SCALE, plane, 0, -mean * SCALE, box, cv2.CV_32F)
        return output

    def convert_first() -> np.ndarray:
        return normalised(cv2.resize(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12), (width, height)))

    def resize_first() -> np.ndarray:
        luma = cv2.resize(frame[:HEIGHT], (width, height))
        chroma = cv2.resize(frame[HEIGHT:].reshape(HEIGHT // 2, -1, 2), (width // 2, height // 2))
        return normalised(cv2.cvtColorTwoPlane(luma, chroma, cv2.COLOR_YUV2RGB_NV12))

    return {"opencv": convert_first, "opencv, resizing first": resize_first}


def measure(size: tuple[int, int], fit: str, threads: int) -> dict:
    stage, frame = cs.ops.Image("nv12", size, fit=fit, mean=MEAN, scale=SCALE), smooth_frame()
    pipeline = cs.Pipeline("frame", [cs.Node("image", stage, "frame")], "image")
    cv2.setNumThreads(threads)
    calls = {"convserve": partial(cs.prepare(pipeline, threads=threads), frame)}
    calls |= opencv_ways(stage, frame)
    difference = np.abs(calls["convserve"]() - calls["opencv"]()).max() / SCALE
    timers = {name: partial(median_seconds, call, 0.03) for name, call in calls.items()}
    return {
        "target": f"{size[1]}x{size[0]} {fit}",
        "threads": threads,
        "seconds": interleaved(timers, rounds=5),
        "levels_apart": float(difference),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--json", type=Path, help="write the results here too")
    options = parser.parse_args()
    rows = [measure(*target, threads) for threads in options.threads for target in TARGETS]
    print(f"{machine.describe()}; OpenCV {cv2.__version__}; ms\n")
    print_header(["target", "threads", *rows[0]["seconds"], "lead", "levels apart"])
    for row in rows:
        ours, *theirs = row["seconds"].values()
        ratios = f"{min(theirs) / ours:.2f}", f"{row['levels_apart']:.1f}"
        print_row([row["target"], row["threads"], *map(milliseconds, (ours, *theirs)), *ratios])
    write_json(options.json, rows)


if __name__ == "__main__":
    main()
