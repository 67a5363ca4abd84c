"""The precisions, batches and arrays in which layers are timed on a GPU."""

import argparse
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks.shapes import HELD_OUT, STANDARD, LayerShape, load_shapes

_DISTINCT_IMAGES = 2


class Case(NamedTuple):
    precision: str
    batch: int
    dtype: str = "float32"  # of our arrays; under fp16, cuDNN's are always halves

    @property
    def name(self) -> str:
        return f"{self.precision}-{self.batch}" + ("-half" if self.dtype == "float16" else "")

    def layout(self, shape: LayerShape) -> str:
        """Our better one for halves, and otherwise the default."""
        dense = shape.groups < shape.input[1]
        return "nhwc" if self.dtype == "float16" and dense else "nchw"


CASES = [
    *(Case(precision, batch) for batch in (1, 32) for precision in ("fp32", "tf32", "fp16")),
    Case("fp16", 32, "float16"),
]


def our_input(shape: LayerShape, case: Case) -> np.ndarray:
    images = replace(shape, input=(_DISTINCT_IMAGES, *shape.input[1:])).data().astype(case.dtype)
    if case.layout(shape) == "nhwc":
        images = images.transpose(0, 2, 3, 1)
    return np.ascontiguousarray(images[np.arange(case.batch) % _DISTINCT_IMAGES])


def add_selection(parser: argparse.ArgumentParser) -> None:
    names = [case.name for case in CASES]
    parser.add_argument("--cases", nargs="+", choices=names, default=names)
    parser.add_argument("--layers", nargs="+", default=["*"], help="shell-style patterns")
    parser.add_argument(
        "--held-out", action="store_true", help="layers that no model was fitted on"
    )


def selected(options: argparse.Namespace) -> tuple[list[Case], list[LayerShape]]:
    shapes = load_shapes(HELD_OUT if options.held_out else STANDARD, options.layers)
    return [case for case in CASES if case.name in options.cases], shapes
