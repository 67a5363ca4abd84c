"""How often a quantised ImageNet classifier keeps its best class, beside ONNX Runtime's quantiser.

    python -m benchmarks.int8_accuracy MODEL.onnx... --calibrate PHOTO... --test PHOTO...

Both calibrate on the same 32 seeded crops, and are compared with the float model on 200 crops of
the other photographs.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime import quantization
from PIL import Image

import convserve as cs

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def crops(paths, count, side=224):
    random, photos = np.random.default_rng(0), [Image.open(it).convert("RGB") for it in paths]
    for at in range(count):
        photo = photos[at % len(photos)]
        size = min(photo.size) * random.uniform(0.4, 1)
        left, top = (random.uniform(0, length - size) for length in photo.size)
        crop = photo.resize((side, side), box=(left, top, left + size, top + size))
        pixels = (np.asarray(crop, np.float32) / 255 - MEAN) / DEVIATION
        yield np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])


class Reader(quantization.CalibrationDataReader):
    def __init__(self, name, samples):
        self._feeds = ({name: x} for x in samples)

    def get_next(self):
        return next(self._feeds, None)


def by_onnxruntime(path, name, samples):
    """Min-max, with a scale for each output channel, and run with exact sums."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")
    with tempfile.TemporaryDirectory() as folder:
        small = Path(folder, "int8.onnx")
        quantization.quant_pre_process(path, small, skip_symbolic_shape=True)
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            small, small, Reader(name, samples), activation_type=unsigned, per_channel=True
        )
        session = onnxruntime.InferenceSession(small, options)
    return lambda x: session.run(None, {name: x})[0]


def compare(path, calibration, test):
    model, reports, start = cs.from_onnx(path), [], time.monotonic()
    small = cs.quantize(model, calibration, threads=1, report=reports.append)
    seconds = time.monotonic() - start
    runs = [cs.prepare(it, threads=1) for it in (model, small)]
    runs.append(by_onnxruntime(path, model.inputs[0].name, calibration))
    exact, *others = ([run(x).argmax() for x in test] for run in runs)
    ours, theirs = (int(np.equal(exact, it).sum()) for it in others)
    return f"| {path.stem} | {ours} | {theirs} | {reports[0].int8_share:.0%} | {seconds:.0f} s |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--calibrate", nargs="+", required=True, metavar="PHOTO")
    parser.add_argument("--test", nargs="+", required=True, metavar="PHOTO")
    given = parser.parse_args()
    calibration, test = list(crops(given.calibrate, 32)), list(crops(given.test, 200))
    print("| model | convserve | ONNX Runtime | work in int8 | time to quantise |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for path in given.models:
        print(compare(path, calibration, test), flush=True)


if __name__ == "__main__":
    main()
