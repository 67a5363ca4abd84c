"""Every int8 algorithm and variant against NumPy. Convolutions must give its very bits."""

import random
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from convserve.engine.backend.candidates import candidates
from convserve.engine.check.bench import CandidateBench
from convserve.engine.check.int8_cases import int8_layer, int8_operations
from convserve.ir.constants import Constants
from convserve.ir.problems.quantised import SHORT_GAIN, Coding, QuantisedConvolve, Scaling
from convserve.ir.problems.window import PADDING_MODES
from convserve.ir.quantisation import coded
from convserve.ir.tensors import Form, Tensor
from tests.support.cases import SMALL
from tests.support.devices import open_test_device

NHWC, NCHW = Form("nhwc"), Form()
WINDOWS = {
    "1x1": {"kernel": (1, 1)},
    "1x1 stride 2": {"kernel": (1, 1), "stride": (2, 2)},
    "3x3": {"kernel": (3, 3)},
    "3x3 stride 2": {"kernel": (3, 3), "stride": (2, 2)},
    "5x2 dilated": {"kernel": (5, 2), "stride": (1, 3), "dilation": (2, 3)},
    "1x7": {"kernel": (1, 7)},
}
# Input channels, output channels and groups.
CHANNELS = [
    (3, 16, 1),
    (64, 32, 1),
    (21, 37, 1),
    (24, 48, 12),
    (10, 70, 2),
    (64, 64, 64),
    (19, 19, 19),
]


def is_cpu(device):
    return device.info.name == "cpu"


def assert_right(device, problem, constants=None, reads=None, select=list):
    """Returns the names of the algorithms that ran."""
    bench, found = CandidateBench(device, problem, constants, reads), candidates(device, problem)
    assert found, problem
    for candidate in select(found):
        verdict = bench.check(candidate)
        assert verdict.error == 0, f"{candidate} on {problem}"
    return {it.algorithm.name for it in found}


def one_of_each(pick):
    def select(found):
        return {it.algorithm.name: it for it in pick.sample(found, len(found))}.values()

    return select


def random_layer(pick, window, channels):
    inputs, outputs, groups = channels
    asymmetric = pick.random() < 0.25
    problem = int8_layer(
        (pick.choice([1, 1, 2]), inputs, pick.randint(9, 14), pick.randint(8, 21)),
        outputs,
        padded=pick.random() < 0.8,
        groups=groups,
        asymmetric=asymmetric,
        short_sums=not asymmetric,
        plain=pick.random() < 0.8,
        mapped=pick.random() < 0.3,
        **WINDOWS[window],
    )
    problem = replace(problem, small_sums=problem.fan_in < 100 and pick.random() < 0.8)
    if any(problem.pads):
        problem = replace(problem, padding_mode=pick.choice(["zeros", "zeros", *PADDING_MODES]))
    if pick.random() < 0.15:
        problem = problem.with_real_result()
    return problem.in_forms(pick.choice([NHWC, NHWC, NCHW]), NHWC)


@pytest.mark.parametrize("window", WINDOWS)
def test_random_layers(device_name, window):
    pick, device = random.Random(window), open_test_device(device_name)
    if not is_cpu(device):  # each costs a build
        for channels in pick.sample(CHANNELS, len(CHANNELS) if device.info.is_gpu else 1):
            assert_right(device, random_layer(pick, window, channels), select=one_of_each(pick))
        return
    for _, channels in product(range(1 if SMALL else 3), CHANNELS):
        device = open_test_device(device_name, threads=pick.randint(1, 4))
        assert_right(device, random_layer(pick, window, channels), select=one_of_each(pick))


@pytest.mark.parametrize("window", ["3x3", "3x3 stride 2", "1x7"])
def test_layers_that_skip_the_padding_at_their_edges(device_name, window):
    pick = random.Random(window)
    if not is_cpu(device := open_test_device(device_name, threads=pick.randint(1, 3))):
        pytest.skip("only the CPU's kernels do")
    for channels, size in (64, (9, 17)), (66, (7, 7)), (64, (1, 2)):
        problem = int8_layer((1, channels, *size), 21, **WINDOWS[window]).in_forms(NHWC, NHWC)
        assert_right(device, problem, select=one_of_each(pick))


@pytest.mark.parametrize(
    ("kernel", "dilation"), [((3, 3), (1, 1)), ((3, 1), (1, 1)), ((2, 3), (2, 9))]
)
def test_blocks_of_pixels_that_run_on_into_the_next_row(device_name, kernel, dilation):
    """AMX reads these from the patch, when a pixel's channels fill whole rows of its registers."""
    pick = random.Random(str(kernel))
    if not is_cpu(device := open_test_device(device_name, threads=2)):
        pytest.skip("only the CPU's kernels do")
    for width in pick.sample(range(1, 36), 2 if SMALL else 12):
        shape, groups = (2, 128, pick.randint(1, 5), width), pick.choice([1, 2])
        options = {"dilation": dilation, "groups": groups, "asymmetric": pick.random() < 0.3}
        problem = int8_layer(shape, 64, kernel, **options).in_forms(NHWC, NHWC)
        assert_right(device, problem, select=one_of_each(pick))


def test_every_algorithm_is_reached_with_every_variant(device):
    size = (1, 32, 18, 27) if SMALL or not is_cpu(device) else (1, 32, 61, 70)
    names = set()
    for groups in (1, 32):
        problem = int8_layer(size, 32, (3, 3), groups=groups, short_sums=True).in_forms(NHWC, NHWC)
        names |= assert_right(device, problem, select=list if groups == 1 else one_of_each(random))
    assert names == {it.name for it in device.algorithms if it.solves is QuantisedConvolve}


@pytest.mark.parametrize(("code", "weight"), [(255, 127), (255, -128), (0, -128)])
@pytest.mark.parametrize("groups", [1, 224])
def test_the_largest_sums_are_exact(device, code, weight, groups):
    """Pairs of these products saturate in 16 bits, and Winograd's sums all but wrap."""
    problem = int8_layer((1, 224, 6, 6), 224 if groups > 1 else 16, (3, 3), False, groups=groups)
    assert problem.fan_in * 128 <= SHORT_GAIN
    count, zero = problem.out_channels, 255 - code
    # The bias cancels all but a few units of each sum, so that any error in it shows.
    bias = np.arange(count) - (code - zero) * weight * problem.fan_in
    scaling = Scaling(
        np.full((count, 224 // groups, 3, 3), weight, np.int8),
        np.zeros(count, np.int8),
        bias.astype(np.int32),
        np.full(count, 0.5, np.float32),
        np.zeros(count, np.float32),
    )
    constants = Constants.of(object(), *scaling, *Coding.of((zero, 0, 3)))
    x = np.full(problem.input_shape, code, np.uint8)
    problem = replace(problem, short_sums=True).in_forms(NHWC, NHWC)
    expected = problem.reference([x], constants.load())
    assert expected[0, :6, 0, 0].tolist() == [3, 3, 4, 5, 5, 5]  # ties go to even
    assert_right(device, problem, constants, [x], one_of_each(random.Random(0)))


def test_a_layer_reads_and_writes_channels_of_wider_tensors(device):
    if not is_cpu(device):
        pytest.skip("only the CPU's kernels take a pitch")
    for (inputs, outputs, groups), kernel in product(
        CHANNELS[1:3] + CHANNELS[5:], [(1, 1), (3, 3)]
    ):
        problem = int8_layer((2, inputs, 7, 9), outputs, kernel, groups=groups, short_sums=True)
        problem = problem.in_forms(Form("nhwc", pitch=inputs + 12), Form("nhwc", pitch=outputs + 5))
        bench = CandidateBench(device, problem)
        expected = problem.reference(problem.sample_reads(), problem.sample_constants())
        for candidate in one_of_each(random.Random(0))(candidates(device, problem)):
            bench.output.fill(77)
            bench.run(candidate)
            assert np.array_equal(problem.dst.restore(bench.output, expected.shape), expected)
            assert (bench.output[..., outputs:] == 77).all()


@pytest.mark.parametrize("channels", [1, 12, 300])
def test_other_problems(device, channels):
    if not is_cpu(device) and channels != 12:
        pytest.skip("each shape costs a build")
    for name, problem in int8_operations((2, channels, 9, 11)).items():
        assert_right(device, problem.in_forms(NHWC, NCHW if "matmul" in name else NHWC))


@pytest.mark.parametrize("shape", [(1, 2, 37, 21), (1, 1, 700, 3), (1, 1, 4, 270)])
def test_matrix_products(device, shape):
    if not is_cpu(device) and shape[2] != 700:
        pytest.skip("each kind costs a build")
    problem = int8_operations(shape)["int8 matmul"]
    assert_right(device, replace(problem, mapped=True))
    assert_right(device, replace(problem, writes=Tensor(problem.output_shape)))


def test_steps_past_16_bits_saturate(device):
    problem = int8_layer((1, 16, 3, 3), 16, (1, 1)).in_forms(NHWC, NHWC)
    scaling, coding = Scaling(*problem.sample_constants()[:5]), Coding.of((93, 0, 117))
    steep = scaling._replace(multiplier=np.float32(2.0) ** np.arange(-5, 11, dtype=np.float32))
    constants = Constants.of(object(), *steep, *coding)
    assert_right(device, problem, constants, select=one_of_each(random.Random(0)))


def test_a_table_for_any_rank_and_length(device):
    lookup = int8_operations((1, 1, 4, 4))["int8 lookup"]
    for shape in [(), (31,), (3, 7, 2003)] if is_cpu(device) else [(31,)]:
        assert_right(device, replace(lookup, reads=(coded(shape),), writes=coded(shape)))


_PRODUCTS = "(a).x * (b).x + (a).y * (b).y + (a).z * (b).z + (a).w * (b).w"
STAND_INS = {
    "products(a, b)": f"({_PRODUCTS})",
    "arm_dot(a, b)": "products(a, b)",
    "arm_dot_acc(a, b, sum)": "((sum) + products(a, b))",
    "__opencl_c_integer_dot_product_input_4x8bit_packed": 1,
    "dot_4x8packed_ss_int(a, b)": "products(as_char4(a), as_char4(b))",
}


@pytest.mark.parametrize("instruction", ["ARM", "ARM_ACCUMULATE", "KHRONOS"])
def test_opencl_dot_extensions_through_stand_ins(device, instruction, monkeypatch):
    if is_cpu(device) or device.info.is_gpu:
        pytest.skip("a GPU runs its own instruction in the other tests")
    from convserve.engine.opencl.int8 import layers

    def launch(options, **rest):
        return real(options=options | STAND_INS | {"DOT": instruction}, **rest)

    real = layers.Launch
    monkeypatch.setattr(layers, "Launch", launch)
    problem = int8_layer((1, 16, 5, 6), 8, (3, 3), asymmetric=True).in_forms(NHWC, NHWC)
    assert_right(device, problem, select=lambda found: found[-1:])
