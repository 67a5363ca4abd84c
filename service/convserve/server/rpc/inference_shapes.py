"""A pipeline's input and output shapes for model metadata, with -1 for a length that varies."""

from convserve.checks import Shape
from convserve.errors import Error
from convserve.model.ops.conv import Conv2d, ConvTranspose2d
from convserve.model.ops.image import PIXEL_BYTES
from convserve.model.pipeline import Input, Pipeline

ANY = -1
# Lengths for the open axes of two imagined calls: (batch, channels, any other).
_PROBES = (1, 3, 384), (2, 3, 768)


def input_shapes(pipeline: Pipeline) -> dict[str, Shape]:
    """As callers hold the arrays, so a colour frame has its pixels' bytes as a last axis."""
    shapes = {item.name: _open_shape(pipeline, item) for item in pipeline.inputs}
    for name, stage in pipeline.image_stages.items():
        if (pixel := PIXEL_BYTES[stage.format]) > 1:
            shapes[name] = shapes[name][0], ANY, ANY, pixel
    return shapes


def output_shapes(pipeline: Pipeline) -> dict[str, Shape]:
    """A length is fixed if two calls of different sizes agree on it. [-1] means unknown."""
    inputs = {item.name: _open_shape(pipeline, item) for item in pipeline.inputs}
    try:
        first, second = (
            pipeline.shapes({name: _filled(shape, probe) for name, shape in inputs.items()})
            for probe in _PROBES
        )
    except Error:
        return dict.fromkeys(pipeline.outputs, (ANY,))
    return {
        name: tuple(a if a == b else ANY for a, b in zip(first[it], second[it], strict=True))
        for name, it in pipeline.outputs.items()
    }


def _open_shape(pipeline: Pipeline, item: Input) -> Shape:
    readers = [node.op for node in pipeline.nodes if item.name in node.inputs]
    rank = 3 if item.name in pipeline.image_stages else 4
    shape = [length or ANY for length in ((None,) * rank if item.shape is None else item.shape)]
    for op in readers:
        if isinstance(op, Conv2d | ConvTranspose2d) and len(shape) == 4:
            shape[1] = op.in_channels
    return tuple(shape)


def _filled(shape: Shape, probe: tuple[int, int, int]) -> Shape:
    batch, channels, side = probe
    guesses = (batch, channels if len(shape) == 4 else side, *[side] * len(shape))
    return tuple(guess if it == ANY else it for it, guess in zip(shape, guesses, strict=False))
