"""Operators on constants fold, even on those with no axes."""

import onnx.parser
import pytest

import convserve as cs
from tests.support.onnx_models import assert_close, by_onnxruntime, normal

FIRST = ["Clip(four, two)", "Relu(four)", "Sqrt(four)", "Neg(two)", "Sinh(two)", "Add(two, four)"]
SECOND = ["Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "PRelu"]


@pytest.mark.parametrize("first", FIRST)
def test_arithmetic_on_scalars(first):
    for second in SECOND:
        for operands in ("a, two", "two, a"):
            model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
                g (float[1, 1, 2, 3] x) => (float[1, 1, 2, 3] y) {{
                  two = Constant<value = float {{2}}>()
                  four = Constant<value = float {{4}}>()
                  a = {first}
                  b = {second}({operands})
                  y = Mul(x, b)
                }}""")
            x = normal(1, 1, 2, 3)
            actual = cs.prepare(cs.from_onnx(model), tune="off")(x)
            assert_close(actual, by_onnxruntime(model, {"x": x})["y"])
