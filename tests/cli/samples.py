"""What the command line's tests have in common."""

import sys

import numpy as np

from tests.support.onnx_models import FIXTURES

COMMAND = sys.executable, "-m", "convserve"
CLASSIFIER = FIXTURES / "mobilenet_v2-dynamo-static.onnx"
PIXELS = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
WEIGHT = np.arange(-27, 27, dtype=np.float32).reshape(2, 3, 3, 3)
BIAS = np.float32([0.5, -2])
