"""Kernel source text. Includes are resolved here, so the text alone identifies a program."""

import hashlib
import re
from functools import cache
from pathlib import Path

from convserve.engine.opencl.runtime.launch import Options
from convserve.engine.opencl.sizes import Sizes
from convserve.ir.problems.window import BORDERS

KERNELS = Path(__file__).parents[3] / "kernels"
_INCLUDE = re.compile(r'^#include "(.+)".*$', re.MULTILINE)
# Includes that are made from Python's own tables, so that the two cannot disagree.
_GENERATED = {
    "generated/padding_modes.cl": f"enum {{ {', '.join(BORDERS).upper()} }};",
    "generated/sizes.cl": f"typedef struct {{ int {', '.join(Sizes._fields)}; }} Sizes;",
}


@cache
def _expanded(file: str) -> str:
    seen: set[str] = set()

    def include(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = _GENERATED.get(name) or (KERNELS / name).read_text(encoding="utf-8")
        return _INCLUDE.sub(lambda match: include(match[1]), text)

    return include(f"{file}.cl")


def program_source(file: str, options: Options) -> str:
    defines = (
        f"#define {name} {int(value) if isinstance(value, bool) else value}\n"
        for name, value in sorted(options.items())
    )
    return "".join(defines) + _expanded("common/slices") + _expanded(file)


@cache
def sources_digest() -> str:
    """Changes with any kernel, and with any module that describes their launches."""
    digest = hashlib.sha256()
    for path in (*sorted(KERNELS.rglob("*.cl")), *sorted(Path(__file__).parents[1].rglob("*.py"))):
        digest.update(path.read_bytes())
    return digest.hexdigest()
