"""The folder of layers: one file a name, which several servers may share."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from convserve.catalog.files import (
    FOLDER_MODE,
    TEMPORARY_PREFIX,
    Stamp,
    flush_to_disk,
    refusals,
    remove_if_abandoned,
    stamp_of,
    sync,
    temporary_file,
)
from convserve.catalog.history import DEFAULT_CAP, Cap, History, Stored
from convserve.catalog.layer_file import Content, claimed_version
from convserve.errors import (
    AlreadyExists,
    DataLoss,
    NotFound,
    shown,
)
from convserve.model.metadata import GIVEN_LABELS, checked_metadata
from convserve.model.options import LayerOptions, checked_layer_name
from convserve.model.pipeline import Pipeline

SUFFIX = ".safetensors"
_MODEL_SUFFIXES = (".onnx", ".npy", ".npz", ".pt", ".pth", ".tflite")


@dataclass(frozen=True)
class Record:
    """A layer that is on disk."""

    path: Path
    stamp: Stamp
    digest: str
    pipeline: Pipeline
    options: LayerOptions
    weight_bytes: int


class Store:
    """Holds no state but the folder, so any thread or process may use it at any time."""

    def __init__(self, folder: Path, cap: Cap = DEFAULT_CAP) -> None:
        self.folder = folder
        self._history = History(folder, cap)

    def path(self, name: str) -> Path:
        return self.folder / (checked_layer_name(name) + SUFFIX)

    def create(self) -> None:
        missing = [it for it in (self.folder, *self.folder.parents) if not it.is_dir()]
        with refusals(f"create the folder {shown(str(self.folder))}"):
            self.folder.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
            for folder in missing:
                sync(folder.parent)

    def stamp(self, name: str) -> Stamp | None:
        with refusals(f"look for layer {shown(name)}"):
            return stamp_of(self.path(name))

    def scan(self) -> dict[str, Stamp]:
        """Every layer file by its stem, valid name or not. Clears away what crashes left."""
        found = {}
        for file in self._files():
            with suppress(OSError):  # one unreachable entry must not hide the rest
                if file.startswith(TEMPORARY_PREFIX):
                    remove_if_abandoned(self.folder / file)
                elif (
                    file.endswith(SUFFIX)
                    and file[0] != "."
                    and (it := stamp_of(self.folder / file))
                ):
                    found[file.removesuffix(SUFFIX)] = it
        return found

    def unpacked_models(self) -> set[str]:
        """Files that someone has probably put here to have them served."""
        return {it for it in self._files() if it[0] != "." and it.lower().endswith(_MODEL_SUFFIXES)}

    def read(self, name: str) -> Record:
        path = self.path(name)
        try:
            with refusals(f"read store file {path.name}"):
                content, stamp = _read(path)
                return Record(path, stamp, content.digest, *content.layer(), content.nbytes)
        except DataLoss as error:
            raise DataLoss(f"store file {path.name} is damaged: {error}") from None

    def write(
        self, name: str, pipeline: Pipeline, options: LayerOptions, replace: bool = False
    ) -> Record:
        """Returns once the layer would survive a power cut. A failure leaves the old one whole."""
        path, content = self.path(name), Content.of(pipeline, options)
        self.create()
        with refusals(f"store layer {shown(name)}"):
            stamp, metadata = None, content.metadata
            while stamp is None:
                if present := _present(path, content, replace):
                    stamp, metadata = self._update_metadata(path, *present, content, replace)
                else:
                    stamp = self._put(path, content, replace)
            sync(self.folder)
        if metadata != pipeline.metadata:
            pipeline = pipeline.changed(metadata=metadata)
        return Record(path, stamp, content.digest, pipeline, options, content.nbytes)

    def roll_back(self, name: str, digest: str, check: Callable[[Pipeline, int], None]) -> Record:
        """Writes a kept version as the current one, unless `check` raises. It keeps its place."""
        path = self.path(name)
        with refusals(f"roll layer {shown(name)} back"):
            kept = next((it for it in self._history.of(name) if it.digest == digest), None)
            if kept is None:
                raise NotFound(f"layer {shown(name)} no longer has version {digest}.")
            try:
                content, _ = _read(kept.path)
                pipeline, options = content.layer()
            except DataLoss as error:
                raise DataLoss(f"the kept file {kept.path} is damaged: {error}") from None
            check(pipeline, content.nbytes)
            present = _present(path, content, True)
            stamp = present[1] if present else self._put(path, content, True, restoring=True)
            assert stamp is not None
            sync(self.folder)
        return Record(path, stamp, content.digest, pipeline, options, content.nbytes)

    def versions(self, name: str) -> list[Stored]:
        """The current one and those kept, the latest to be registered first."""
        with refusals(f"list the versions of layer {shown(name)}"):
            return self._history.with_current(name, self.path(name))

    def keep(self, name: str, pipeline: Pipeline, options: LayerOptions, digest: str) -> None:
        """Adds a version whose file someone has overwritten, unless it is kept already."""
        history = self._history
        if not history.is_on or any(it.digest == digest for it in self.versions(name)):
            return
        content = Content.of(pipeline, options)
        with refusals(f"keep layer {shown(name)}"), temporary_file(self.folder) as (file, path):
            content.write(file)
            flush_to_disk(file)
            with history.locked():
                if stamp_of(self.path(name)):
                    history.add(name, path, as_latest=True)
                    history.prune(name, self.path(name))

    def delete(self, name: str) -> bool:
        """With its kept versions. Whether there was such a file."""
        path = self.path(name)
        with refusals(f"delete layer {shown(name)}"):
            self._history.forget(name)
            if stamp_of(path) is None:
                return False
            path.unlink(missing_ok=True)
            sync(self.folder)
        return True

    def _files(self) -> list[str]:
        with refusals(f"list the folder {shown(str(self.folder))}"):
            return os.listdir(self.folder)

    def _update_metadata(
        self, path: Path, present: Content, stamp: Stamp, new: Content, replace: bool
    ) -> tuple[Stamp | None, Mapping[str, str]]:
        """Without `replace`, entries that the new metadata lacks are kept."""
        old = present.metadata
        metadata = new.metadata if replace else checked_metadata({**old, **new.metadata})
        if metadata != old:
            try:
                return self._put(path, dataclasses.replace(new, metadata=metadata), True), metadata
            except OSError:  # a read-only store may go without, unless the caller gave names
                if metadata.get(GIVEN_LABELS) != old.get(GIVEN_LABELS):
                    raise
        return stamp, old

    def _put(
        self, path: Path, content: Content, replace: bool, restoring: bool = False
    ) -> Stamp | None:
        """None if another writer took the name first."""
        name, history = path.stem, self._history
        with temporary_file(self.folder) as (file, temporary):
            content.write(file)
            flush_to_disk(file)
            if not replace:
                if _is_taken(path, temporary):
                    return None
                temporary.unlink()  # which changes the stamp
            elif not stamp_of(path):
                os.rename(temporary, path)
            else:
                with history.locked():
                    history.add(name, path, as_latest=not restoring)
                    os.rename(temporary, path)
                    if not restoring:
                        history.drop(name, content.digest)
                    history.prune(name, path)
            return Stamp.of(os.fstat(file.fileno()))


def _read(path: Path) -> tuple[Content, Stamp]:
    with path.open("rb") as file:
        stamp = Stamp.of(os.fstat(file.fileno()))
        return Content.read(file, stamp.size), stamp


def _present(path: Path, content: Content, replace: bool) -> tuple[Content, Stamp] | None:
    """The file, if it already holds this version."""
    if not os.path.lexists(path):
        return None
    holds = "is in a file that cannot be read"
    with suppress(DataLoss, FileNotFoundError, PermissionError):
        if stamp_of(path):
            version = claimed_version(path)
            if version == content.digest:
                present, stamp = _read(path)
                if present.digest == version:
                    sync(path)  # whoever copied it here may not have
                    return present, stamp
            holds = f"has other content, version {shown(version)}"
    if replace or not os.path.lexists(path):
        return None
    raise AlreadyExists(
        f"layer {shown(path.stem)} {holds}. To overwrite it, pass --replace (Python: replace=True)."
    )


def _is_taken(path: Path, temporary: Path) -> bool:
    try:
        os.link(temporary, path)  # unlike a rename, it fails if the name is taken
    except FileExistsError:
        return True
    return False
