"""A pipeline's input and output shapes for model metadata, with -1 for a length that varies.

Shapes are worked out by arithmetic on numbers, not on symbols, so they are found by trial. A length
is reported only if it stays the same while every open axis goes from tiny to huge.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import product

from convserve import checks
from convserve.checks import Shape
from convserve.errors import Error
from convserve.model.pipeline import Input, Pipeline
from convserve.ops.conv import Conv2d
from convserve.ops.conv_transpose import ConvTranspose2d

ANY = -1
Shapes = dict[str, Shape | None]  # None if not even the number of axes is fixed

_LIKELY = (384, 224, 840, 1, 3)  # for the first call that works
# Neighbours show a remainder, and the extremes a slice or a bound.
_OTHERS = (1, 2, 3, 7, 64, 385, 448, 768, 4096, 1 << 15, 1 << 20, checks.MAX_INDEX)
_MOST_AXES_ALONE = 8


def tensor_shapes(pipeline: Pipeline) -> tuple[Shapes, Shapes]:
    """Of the inputs, as callers hold them, and of the outputs."""
    undeclared = any(_declared(pipeline, item) is None for item in pipeline.inputs)
    found = []
    for rank in range(1, checks.MAX_RANK + 1) if undeclared else (0,):
        shapes = {item.name: _open_shape(pipeline, item, rank) for item in pipeline.inputs}
        if calls := _working_calls(pipeline, shapes):
            found.append((shapes, calls))
    inputs: Shapes = {item.name: _declared(pipeline, item) for item in pipeline.inputs}
    if len(found) == 1:
        inputs |= found[0][0]
    for name, stage in pipeline.image_stages.items():
        if stage.format == "jpeg":
            inputs[name] = (ANY,)
        elif (pixel := stage.pixels.pixel_bytes) > 1:
            inputs[name] = (inputs[name] or (ANY,))[0], ANY, ANY, pixel
    calls = [call for _, calls in found for call in calls]
    # One call alone does not show that its lengths are the only ones.
    sure = len(calls) > 1 or all(it is not None and ANY not in it for it in inputs.values())
    outputs = {
        name: _common([call[source] for call in calls if source in call], sure)
        for name, source in pipeline.outputs.items()
    }
    return inputs, outputs


def takes_batches(pipeline: Pipeline, inputs: Shapes, outputs: Shapes) -> bool:
    """Whether every tensor's first axis is the call's batch, with other axes after it."""
    if not all(it and it[0] == ANY and len(it) > 1 for it in inputs.values()):
        return False
    if not all(it and it[0] == ANY for it in outputs.values()):
        return False
    frames = pipeline.image_stages
    own = {name: (7, *(it or ())[1 : 3 if name in frames else None]) for name, it in inputs.items()}
    call = _first_call(pipeline, own)
    return call is not None and all(call[it][0] == 7 for it in pipeline.outputs.values())


def _declared(pipeline: Pipeline, item: Input) -> Shape | None:
    if item.shape is None:
        return (ANY,) * 3 if item.name in pipeline.image_stages else None
    return tuple(length or ANY for length in item.shape)


def _open_shape(pipeline: Pipeline, item: Input, rank: int) -> Shape:
    declared = _declared(pipeline, item)
    shape = [ANY] * rank if declared is None else list(declared)
    for node in pipeline.nodes:
        reads = item.name in node.inputs and len(shape) == 4
        if reads and isinstance(node.op, Conv2d | ConvTranspose2d):
            shape[1] = node.op.in_channels
    return tuple(shape)


def _working_calls(pipeline: Pipeline, shapes: Mapping[str, Shape]) -> list[dict[str, Shape]]:
    """The shapes that no data decides, in each of the calls tried that the pipeline takes."""
    if (first := _first_call(pipeline, shapes)) is None:
        return []
    calls, seen = [first], {tuple(first[name] for name in shapes)}
    for axes, length in product(_groups(pipeline, shapes), _OTHERS):
        given = {
            name: tuple(length if (name, i) in axes else n for i, n in enumerate(first[name]))
            for name in shapes
        }
        if (key := tuple(given.values())) not in seen:
            seen.add(key)
            with suppress(Error):
                calls.append(pipeline.shapes(given))
    return calls


def _first_call(pipeline: Pipeline, shapes: Mapping[str, Shape]) -> dict[str, Shape] | None:
    # A convolution further in may be what fixes an input's channels.
    convolutions = (it.op for it in pipeline.nodes if isinstance(it.op, Conv2d | ConvTranspose2d))
    channels = next((op.in_channels for op in convolutions), 3)
    for side, axis in product(_LIKELY, (None, 1, 3)):
        lengths = {0: 1, axis: channels}
        given = {
            name: tuple(lengths.get(i, side) if n == ANY else n for i, n in enumerate(shape))
            for name, shape in shapes.items()
        }
        with suppress(Error):
            return pipeline.shapes(given)
    return None


def _groups(pipeline: Pipeline, shapes: Mapping[str, Shape]) -> Iterator[set[tuple[str, int]]]:
    """Open axes to change at once. Inputs may have to match, and so may a picture's sides."""
    frames = pipeline.image_stages  # nothing after the stage sees a frame's size
    axes = [
        (name, i)
        for name, shape in shapes.items()
        for i, n in enumerate(shape[: 1 if name in frames else None])
        if n == ANY
    ]
    yield from ({axis} for axis in axes[:_MOST_AXES_ALONE])
    yield from ({it for it in axes if it[1] == i} for i in range(checks.MAX_RANK))
    yield from ({it for it in axes if it[1] >= i} for i in range(3))


def _common(shapes: list[Shape], sure: bool) -> Shape | None:
    if len(set(map(len, shapes))) != 1:
        return None
    lengths = map(set, zip(*shapes, strict=True))
    return tuple(it.pop() if sure and len(it) == 1 else ANY for it in lengths)
