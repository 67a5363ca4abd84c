"""A back end's cost coefficients: a NamedTuple, and a TOML file of the same name beside its module.

The file has a section for each family of processors. Keys above the first section hold for every
family that does not set them. `python -m benchmarks.fit_costs` fits a section to timings.
"""

import inspect
import tomllib
from pathlib import Path
from typing import TypeVar

C = TypeVar("C")


def table_path(kind: type) -> Path:
    return Path(inspect.getfile(kind)).with_suffix(".toml")


def load_costs(kind: type[C], family: str) -> C:
    table = tomllib.loads(table_path(kind).read_text(encoding="utf-8"))
    shared = {name: value for name, value in table.items() if not isinstance(value, dict)}
    return kind(**shared | table[family])
