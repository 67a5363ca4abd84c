"""Triton's classification extension: an output's best classes, as text."""

from collections.abc import Mapping

import numpy as np

from convserve import checks
from convserve.checks import Array

_MOST_TEXTS = 1 << 16


def best_classes(values: Array, count: int, batched: bool, labels: Mapping[int, str]) -> Array:
    """Each is "score:index" or "score:index:label": [batch, count] if `batched`, else [count]."""
    rows = values.reshape(len(values) if batched else 1, -1)
    count = min(count, rows.shape[1])
    checks.whole("classification times the batch size", count * len(rows), 1, _MOST_TEXTS)
    order = np.argsort(-rows.astype(np.float64), axis=1, kind="stable")[:, :count]
    texts = [
        [
            f"{row[index]:f}:{index}{f':{labels[index]}' if index in labels else ''}".encode()
            for index in best
        ]
        for row, best in zip(rows, order.tolist(), strict=True)
    ]
    return np.array(texts if batched else texts[0], object)
