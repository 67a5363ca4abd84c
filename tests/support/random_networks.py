"""Seeded ONNX networks of many operators, wired at random."""

import random

import numpy as np

from tests.support.onnx_models import by_onnxruntime, parse

_MOST_VALUES = 20_000


def _step(op, *inputs):
    return f"{{y}} = {op}({', '.join(['{x}', *inputs])})"


class RandomNetwork:
    """Each step is ONNX text for `{y}` from `{x}`. It is kept if ONNX Runtime can run it."""

    def __init__(self, seed, steps=10):
        self._pick, self._numbers = random.Random(seed), np.random.default_rng(seed)
        sizes = [1, 2], [3, 4, 8, 24], [4, 6, 9], [4, 8, 13]
        self.x = self._numbers.standard_normal([*map(self._pick.choice, sizes)], np.float32)
        self._shapes, self._lines, self._constants = {"x": self.x.shape}, [], {}
        for _ in range(3 * steps):
            if len(self._lines) < steps:
                self._try_step()
        *inner, last = list(self._shapes)[1:]
        self.model = self._model(self._lines, f"{self._pick.choice(inner)} {last}")

    def _model(self, lines, outputs):
        body = " ".join(lines)
        used = {name: it for name, it in self._constants.items() if name in body}
        return parse(f"float[n,{self.x.shape[1]},h,w] x", body, outputs, **used)

    def _try_step(self):
        x, y = self._pick.choice([*self._shapes, *list(self._shapes)[-1:] * 8]), len(self._lines)
        steps = self._any_steps(self._shapes[x])
        if len(self._shapes[x]) == 4:
            steps += self._image_steps(self._shapes[x])
        line = self._pick.choice(steps)().format(x=x, y=f"y{y}")
        try:
            (value,) = by_onnxruntime(
                self._model([*self._lines, line], f"y{y}"), {"x": self.x}
            ).values()
        except Exception as error:
            if type(error).__module__.startswith("onnxruntime"):
                return
            raise
        if value.ndim and 0 < value.size < _MOST_VALUES and np.abs(value).max() < 100:
            self._lines.append(line)
            self._shapes[f"y{y}"] = value.shape

    def _constant(self, value):
        name = f"c{len(self._constants)}_"
        self._constants[name] = value
        return name

    def _noise(self, *shape):
        return self._constant(self._numbers.standard_normal(shape) / np.prod(shape[1:]) ** 0.5)

    def _other(self, fits):
        return self._pick.choice([name for name, it in self._shapes.items() if fits(it)])

    def _any_steps(self, shape):
        one_of, constant, noise = self._pick.choice, self._constant, self._noise
        axis = one_of([*range(len(shape)), min(1, len(shape) - 1)])
        order = self._pick.sample(range(len(shape)), len(shape))

        def beside(other):
            return other[:axis] + other[axis + 1 :] == shape[:axis] + shape[axis + 1 :]

        def under(other):
            pairs = zip(other[::-1], shape[::-1], strict=False)
            return len(other) <= len(shape) and all(n in (1, own) for n, own in pairs)

        return [
            lambda: _step(one_of(["Relu", "Sigmoid", "HardSwish", "Abs"])),
            lambda: "{y}s = Sigmoid({x}) {y} = Mul({x}, {y}s)",
            lambda: _step(one_of(["Add", "Mul", "Sub", "Max"]), self._other(under)),
            lambda: _step(one_of(["Add", "Mul"]), noise(*(one_of([1, n]) for n in shape))),
            lambda: _step(f"Concat<axis={axis}>", self._other(beside)),
            lambda: f"{{y}}s, {{y}} = Split<axis={axis}, num_outputs=2>({{x}})",
            lambda: _step("Slice", *(constant([n]) for n in (1, 99, axis, one_of([1, 2])))),
            lambda: _step(f"Transpose<perm={order}>"),
            lambda: _step("Reshape", constant(one_of([[0, 0, -1], [0, 2, -1, shape[-1]]]))),
            lambda: _step(one_of(["ReduceMean", "ReduceMax"]), constant([axis])),
            lambda: _step(f"Softmax<axis={axis}>"),
            lambda: _step("LayerNormalization<epsilon=0.1>", noise(shape[-1]), noise(shape[-1])),
            lambda: _step("MatMul", noise(shape[-1], 8)),
        ]

    def _image_steps(self, shape):
        one_of, constant, noise, channels = self._pick.choice, self._constant, self._noise, shape[1]
        side, stride, outputs = one_of([1, 3, 3, 5]), one_of([1, 1, 2]), one_of([4, 16, channels])
        window = f"kernel_shape={[side] * 2}, strides={[stride] * 2}, pads={[side // 2] * 4}"

        return [
            *[lambda: _step(f"Conv<{window}>", noise(outputs, channels, side, side))] * 3,
            lambda: _step(f"Conv<{window}, group={channels}>", noise(channels, 1, side, side)),
            lambda: _step(f"ConvTranspose<{window}>", noise(channels, outputs, side, side)),
            lambda: _step(f"{one_of(['MaxPool', 'AveragePool'])}<{window}>"),
            lambda: _step("Resize", "", constant([1.0, 1.0, 2.0, 2.0])),
            lambda: _step('Pad<mode="edge">', constant([0, 0, 1, 0, 0, 0, 0, 2])),
            lambda: _step(f"{one_of(['DepthToSpace', 'SpaceToDepth'])}<blocksize=2>"),
            lambda: _step("InstanceNormalization<epsilon=0.1>", noise(channels), noise(channels)),
        ]
