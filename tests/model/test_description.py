import gc
import weakref

import numpy as np

import convserve as cs
from convserve.model.description import describe, rebuild
from convserve.model.pipeline import as_pipeline


def test_rebuilding_leaves_no_second_copy_of_the_weights_to_the_collector():
    description, arrays = describe(as_pipeline(cs.Conv2d(np.ones((2, 2, 3, 3)))))
    arrays = {name: array.copy() for name, array in arrays.items()}
    loaded = [weakref.ref(array) for array in arrays.values()]
    gc.disable()
    try:
        rebuild(description, arrays)
        del arrays
        assert [array() for array in loaded] == [None]
    finally:
        gc.enable()
