"""One content under one name, and the leases that keep it alive."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from convserve.model.options import LayerOptions
from convserve.model.pipeline import Pipeline

SHORT_DIGITS = 12


def names_version(given: str, digest: str) -> bool:
    """Whether `given` is the digest, or at least as much of it as `convserve list` prints."""
    return len(given) >= SHORT_DIGITS and digest.startswith(given.lower())


@dataclass(eq=False)
class Version:
    """`with version:` leases it."""

    name: str
    digest: str
    pipeline: Pipeline
    options: LayerOptions
    weight_bytes: int
    _retire: Callable[["Version"], None]
    changes: tuple[str, ...] = ()  # how its inputs and outputs differ from those it replaced
    _leases: int = 1  # the catalog's own, for as long as the name stands for this version

    def __enter__(self) -> "Version":
        self.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @cached_property
    def takes_jpegs(self) -> bool:
        return any(stage.format == "jpeg" for stage in self.pipeline.image_stages.values())

    @property
    def retired(self) -> bool:
        return not self._leases

    def acquire(self) -> None:
        self._leases += 1

    def release(self) -> None:
        self._leases -= 1
        if not self._leases:
            self._retire(self)
