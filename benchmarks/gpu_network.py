"""ResNet-50 on an NVIDIA GPU beside eager PyTorch: python -m benchmarks.gpu_network

Host array to host array, in fp32 with TF32 off. PyTorch has cuDNN's benchmark mode, its batch
normalisations folded into the convolutions, and the better of its layouts.
"""

import argparse
import copy
from functools import partial

import numpy as np
import torch
import torchvision
from torch.fx.experimental.optimization import fuse

import convserve as cs
from benchmarks.gpu_layers import wall_and_cpu_seconds
from benchmarks.tables import milliseconds, print_header, print_row
from benchmarks.timing import interleaved, median_seconds
from examples.resnet import resnet

_IMAGE = 3, 224, 224
_LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}


def models(batch: int) -> tuple[cs.Pipeline, torch.nn.Module]:
    """With the same seeded weights."""
    torch.manual_seed(0)
    theirs = torchvision.models.resnet50().eval()
    weights = theirs.state_dict()
    ours = resnet(50, lambda name, _: weights[name].numpy(), (batch, *_IMAGE))
    return cs.from_onnx(ours), fuse(theirs)


def eager(model: torch.nn.Module, layout: torch.memory_format, x: np.ndarray) -> np.ndarray:
    with torch.inference_mode():
        return model(torch.from_numpy(x).cuda().contiguous(memory_format=layout)).cpu().numpy()


def compare(batch: int, tune: str) -> None:
    pipeline, model = models(batch)
    x = np.random.default_rng(0).standard_normal((batch, *_IMAGE), np.float32)
    run = cs.prepare(pipeline, device="opencl", tune=tune)
    calls = {"ours": partial(run, x)}
    for name, layout in _LAYOUTS.items():
        on_card = copy.deepcopy(model).to("cuda", memory_format=layout)
        calls[name] = partial(eager, on_card, layout, x)
    expected = calls["nchw"]()
    np.testing.assert_allclose(run(x), expected, atol=1e-4 * np.abs(expected).max(), rtol=0)
    timers = {name: partial(median_seconds, call, 0.2) for name, call in calls.items()}
    seconds = interleaved(timers, rounds=3)
    ours, theirs = seconds["ours"], min(seconds[name] for name in _LAYOUTS)
    _, cpu = wall_and_cpu_seconds(calls["ours"], least=0.3)
    times = map(milliseconds, (ours, theirs, run.replay(10) / 10, cpu))
    print_row((batch, *times, f"{theirs / ours:.2f}"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--tune", choices=("off", "fast", "full"), default="full")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, ms\n")
    print_header(("batch", "ours", "PyTorch", "our kernels alone", "our CPU time", "speed ratio"))
    for batch in options.batches:
        compare(batch, options.tune)


if __name__ == "__main__":
    main()
