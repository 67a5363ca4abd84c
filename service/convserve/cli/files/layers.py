"""Whole layers in the store's format, as `pack` and `quantize` write them."""

from pathlib import Path
from tempfile import TemporaryDirectory

from convserve.catalog.layer_file import Content
from convserve.catalog.tensor_file import read_metadata
from convserve.cli.files.access import handling
from convserve.errors import DataLoss, InvalidArgument, shown
from convserve.model.options import LayerOptions
from convserve.model.pipeline import Pipeline


def holds_layer(path: Path) -> bool:
    """False for plain weights, and for a damaged file, which their reader then describes."""
    try:
        with path.open("rb") as file:
            return "convserve.format" in read_metadata(file)
    except (OSError, DataLoss):
        return False


def read_layer(path: Path) -> Pipeline:
    with handling("read", path), path.open("rb") as file:
        try:
            return Content.read(file, path.stat().st_size).layer()[0]
        except DataLoss as error:
            raise InvalidArgument(f"cannot read {shown(str(path))}: {error.message}") from None


def write_layer(path: Path, pipeline: Pipeline) -> int:
    """Returns the weights' bytes. A failure leaves an older file whole."""
    content = Content.of(pipeline, LayerOptions())
    with handling("write", path), TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        with (draft := Path(folder, "draft")).open("wb") as file:
            content.write(file)
        draft.replace(path)
    return content.nbytes
