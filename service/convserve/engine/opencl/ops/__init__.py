"""The problems other than convolution."""

from typing import Any

from convserve.engine.algorithm import Algorithm

ALGORITHMS: tuple[Algorithm[Any, Any, Any], ...] = ()
