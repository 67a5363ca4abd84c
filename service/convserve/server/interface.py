"""How a replacement's inputs and outputs differ from those of the version before it."""

from convserve.errors import shown
from convserve.model.pipeline import Pipeline
from convserve.scheduling.shaped_layer import ShapedLayer
from convserve.server.rpc.open_inference.shapes import tensor_shapes


def declared_changes(old: Pipeline, new: Pipeline) -> list[str]:
    """It tries both pipelines at many shapes, so it belongs on a thread."""
    changes = []
    for side, before, after in zip(("input", "output"), _sides(old), _sides(new), strict=True):
        if list(before) != list(after):
            changes.append(f"the {side}s were {shown(list(before))}, and are {shown(list(after))}.")
        changes += [
            f"{side} {shown(name)} was {was}, and is {after[name]}."
            for name, was in before.items()
            if after.get(name, was) != was
        ]
    return changes


def changes_at(before: ShapedLayer, after: ShapedLayer) -> list[str]:
    """For the same inputs."""
    inputs = " and ".join(shown(it.stored_shape) for it in before.signature.inputs)
    return [
        f"for {inputs}, output {shown(name)} was {shown(was.stored_shape)}, "
        f"and is {shown(after.outputs[name].stored_shape)}."
        for name, was in before.outputs.items()
        if after.outputs.get(name, was).shape != was.shape
    ]


def _sides(pipeline: Pipeline) -> tuple[dict[str, str], dict[str, str]]:
    def text(source: str, shape: tuple[int, ...] | None) -> str:
        stage = pipeline.image_stages.get(source)
        lengths = ", ".join("any" if it < 0 else str(it) for it in shape or ())
        kind = f"{stage.format} frames" if stage else pipeline.types[source]
        return f"{kind} [{lengths}]" if shape else kind

    inputs, outputs = tensor_shapes(pipeline)
    return (
        {name: text(name, shape) for name, shape in inputs.items()},
        {name: text(source, outputs.get(name)) for name, source in pipeline.outputs.items()},
    )
