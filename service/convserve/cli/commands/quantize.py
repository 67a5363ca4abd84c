"""`convserve quantize`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from convserve.cli.commands.register_options import File, Labels, LayerFlags, Outputs, load
from convserve.cli.commands.register_stages import DetectFlags, ImageFlags
from convserve.cli.options import Json, Layout, grouped, option
from convserve.cli.terminal import print_json, print_line, size_text
from convserve.errors import InvalidArgument, invalid, shown

if TYPE_CHECKING:
    from convserve.engine.quantise.report import Report
    from convserve.model.pipeline import Pipeline

Pictures = Annotated[
    list[Path],
    typer.Argument(metavar="PICTURES...", help="Typical inputs: pictures, arrays or folders."),
]


class _Samples:
    """Reads each file when its turn comes. A refusal can then name the file in hand."""

    def __init__(self, model: "Pipeline", paths: list[Path], layout: str) -> None:
        self._model, self._layout = model, layout
        self.files = [file for path in paths for file in _files_in(path)]
        self.current: Path | None = None

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[Any]:
        from convserve.cli.files.inputs import read_inputs

        for file in self.files:
            sample = read_inputs(self._model, [str(file)], self._layout).arrays
            self.current = file
            yield sample
            self.current = None


def _files_in(path: Path) -> list[Path]:
    """A folder's pictures and arrays, at any depth. Its labels and hidden files are passed over."""
    from PIL import Image

    from convserve.cli.files.arrays import SUFFIXES

    if not path.is_dir():
        return [path]
    known = {*SUFFIXES, *(k for k, v in Image.registered_extensions().items() if v in Image.OPEN)}
    files = sorted(
        it
        for it in path.rglob("*")
        if it.suffix.lower() in known
        and not any(part.startswith(".") for part in it.relative_to(path).parts)
        and it.is_file()
    )
    if not files:
        raise InvalidArgument(f"folder {shown(str(path))} holds no picture or array.")
    return files


@grouped("boxes", DetectFlags)
@grouped("frames", ImageFlags)
@grouped("layer", LayerFlags)
def quantize(
    file: File,
    pictures: Pictures,
    layer: LayerFlags,
    frames: ImageFlags,
    boxes: DetectFlags,
    output: Annotated[
        Path | None,
        option("FILE", "Where to write it.  [default: NAME-int8.safetensors]", "-o", "--output"),
    ] = None,
    outputs: Outputs = None,
    labels: Labels = None,
    layout: Layout = "nchw",
    device: Annotated[str, option("DEVICE", "Where to run and time it.")] = "cpu",
    as_json: Json = False,
) -> None:
    """Make an int8 version of a float model, from sample inputs."""
    import convserve as cs
    from convserve.cli.files.access import refuse_overwriting
    from convserve.cli.files.layers import write_layer

    output = output or Path(f"{file.stem}-int8.safetensors")
    if output.suffix != ".safetensors" or not output.parent.is_dir():
        raise invalid("--output", str(output), "a .safetensors file in a folder that exists")
    model = load(file, outputs, labels, layer, frames, boxes)
    samples = _Samples(model, pictures, layout)
    refuse_overwriting("--output", output, (file, labels, *samples.files))
    reports: list[Report] = []
    try:
        small = cs.quantize(model, samples, layout=layout, device=device, report=reports.append)
    except InvalidArgument as error:
        if samples.current is None:
            raise
        raise InvalidArgument(f"{shown(str(samples.current))}, {error}") from None
    size = write_layer(output, small)
    if as_json:
        print_json({"path": str(output), "report": reports[0]})
        return
    for line in (*reports[0].lines(), f"Wrote {output}: {size_text(size)}"):
        print_line(line)
