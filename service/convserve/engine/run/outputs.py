"""Output arrays whose memory is used again once the caller has let go of them.

Fresh pages cost a fault each, which for a light layer takes longer than the convolution.
"""

import weakref
from collections.abc import Mapping, Sequence

import numpy as np

from convserve.checks import Array
from convserve.ir.tensors import Form, Tensor, aligned_bytes

_KEPT = 2  # in `y = run(x)` the last result is still held while the next is made


class OutputRecycler:
    def __init__(self, tensor: Tensor) -> None:
        self._nbytes = tensor.nbytes
        self._shape, self._dtype = tensor.stored_shape, np.dtype(tensor.form.dtype)
        self._blocks: list[tuple[memoryview, weakref.ref[Array]]] = []

    def take(self) -> Array:
        for position, (_, lent) in enumerate(self._blocks):
            if lent() is None:
                block, _ = self._blocks.pop(position)
                break
        else:
            block = aligned_bytes(self._nbytes).data
            del self._blocks[: 1 - _KEPT]
        # Its base is no array, so NumPy makes every view of it keep this very object alive.
        owner = np.frombuffer(block, self._dtype)
        self._blocks.append((block, weakref.ref(owner)))
        return owner.reshape(self._shape)


def tensors_of(results: Mapping[str, Array]) -> dict[str, Tensor]:
    """For results that were made on the host, after the Plan."""
    return {name: Tensor(it.shape, Form(dtype=it.dtype.name)) for name, it in results.items()}


def copy_results(results: Mapping[str, Array], outputs: Sequence[Array]) -> dict[str, Array]:
    for result, output in zip(results.values(), outputs, strict=True):
        output[...] = result
    return dict(zip(results, outputs, strict=True))
