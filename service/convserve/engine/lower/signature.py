"""The shapes and forms of a call's tensors."""

from collections.abc import Sequence
from typing import NamedTuple

from convserve.checks import Shape
from convserve.errors import InvalidArgument
from convserve.ir.tensors import Form, Tensor
from convserve.model.frames import shape_to_tune
from convserve.model.pipeline import Pipeline


class Signature(NamedTuple):
    """With the pipeline and its precision, all that a Plan depends on."""

    inputs: tuple[Tensor, ...]  # in the pipeline's order
    layout: str = "nchw"  # of outputs with four axes
    output_dtypes: tuple[str, ...] = ()  # in the pipeline's order, if not each output's own
    call_weights: bool = False
    crops: int = 1  # of a lone frame, which make up the batch

    @classmethod
    def of_shapes(
        cls, pipeline: Pipeline, shapes: Sequence[Shape], layout: str = "nchw"
    ) -> "Signature":
        """For arrays of each input's own type. A frame's shape is as callers send it."""
        frames = pipeline.image_stages
        inputs = (
            Tensor(shape_to_tune(shape, frames[item.name]), Form(dtype="uint8"))
            if item.name in frames
            else stored_tensor(shape, layout, pipeline.types[item.name])
            for item, shape in zip(pipeline.inputs, shapes, strict=True)
        )
        return cls(tuple(inputs), layout)

    def shapes(self, pipeline: Pipeline) -> dict[str, Shape]:
        """Every tensor's shape. A refusal suggests the other layout if that would fit."""
        try:
            return _shapes(pipeline, self.inputs)
        except InvalidArgument as error:
            other = "nhwc" if self.layout == "nchw" else "nchw"
            try:
                _shapes(pipeline, [stored_tensor(it.stored_shape, other) for it in self.inputs])
            except InvalidArgument:
                raise error from None
            place = "last" if other == "nhwc" else "first"
            hint = f'If channels come {place}, pass layout="{other}".'
            raise InvalidArgument(f"{error} {hint}") from None

    def output_forms(self, pipeline: Pipeline) -> dict[str, Form]:
        """By name, each as if it had four axes."""
        dtypes = self.output_dtypes or [pipeline.types[it] for it in pipeline.outputs.values()]
        return {
            name: Form(self.layout, it) for name, it in zip(pipeline.outputs, dtypes, strict=True)
        }


def _shapes(pipeline: Pipeline, inputs: Sequence[Tensor]) -> dict[str, Shape]:
    pairs = zip(pipeline.inputs, inputs, strict=True)
    return pipeline.shapes({item.name: tensor.shape for item, tensor in pairs})


def stored_tensor(stored: Shape, layout: str, dtype: str = "float32") -> Tensor:
    if layout == "nhwc" and len(stored) == 4:
        return Tensor((stored[0], stored[3], stored[1], stored[2]), Form(layout, dtype))
    return Tensor(tuple(stored), Form("nchw", dtype))
