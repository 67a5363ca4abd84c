"""`cs.Filter` in process, beside the OpenCV and SciPy calls that the docs name as its twins."""

import random
import tracemalloc
from functools import partial
from itertools import product

import cv2
import numpy as np
import pytest
from scipy import ndimage, signal

import convserve as cs

SCIPY_MODES = {
    "zeros": "constant",
    "reflect": "mirror",
    "symmetric": "reflect",
    "replicate": "nearest",
    "circular": "wrap",
}
NUMPY_MODES = {**SCIPY_MODES, "reflect": "reflect", "symmetric": "symmetric", "replicate": "edge"}
SOBEL = np.outer([1, 2, 1], [-1, 0, 1])


def noise(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).uniform(0, 256, shape).astype(dtype)


def weights(*shape):
    kernel = np.random.default_rng(shape).random(shape, np.float32)
    return kernel / kernel.sum()


def apply(x, *arguments, **options):
    return cs.prepare(cs.Filter(*arguments, **options), tune="off")(x)


def exact(x, kernel, border, anchor):
    """In float64. `anchor` is (row, column)."""
    pads = [(at, taps - 1 - at) for at, taps in zip(anchor, kernel.shape, strict=True)]
    padded = np.pad(np.atleast_3d(x).astype(np.float64), [*pads, (0, 0)], NUMPY_MODES[border])
    return signal.fftconvolve(padded, kernel[::-1, ::-1, None].astype(float), "valid").reshape(
        x.shape
    )


def random_kernel(pick):
    shape = pick.choice([(3, 3), (5, 5), (1, 1), (pick.randint(1, 40), pick.randint(1, 40))])
    column, row = (cv2.getGaussianKernel(taps, 0) for taps in shape)
    disc = np.hypot(
        *np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    ) <= 1.42 * pick.random() + 1.42 * (min(shape) < 3)
    sharpen = 2 * np.outer(column, row) - np.outer(column**2, row**2)
    return pick.choice(
        [
            weights(*shape),
            column @ row.T,
            np.full(shape, 1 / np.prod(shape)),
            disc / max(disc.sum(), 1),
            sharpen,
            SOBEL,
        ]
    )


@pytest.mark.parametrize("border", SCIPY_MODES)
def test_random_pictures_against_float64(border):
    pick = random.Random(border)
    for _ in range(10):
        kernel, dtype = random_kernel(pick), pick.choice(["uint8", "uint16", "int16", "float32"])
        y, x = map(pick.randrange, kernel.shape)
        run = cs.prepare(cs.Filter(kernel, border, anchor=(x, y), offset=3), tune="off")
        for _ in range(3):
            size = pick.randint(1, pick.choice([4, 90])), pick.randint(1, pick.choice([4, 200]))
            picture = noise(*size, *pick.choice([(), (1,), (3,), (4,)]), dtype=dtype)
            result, wanted = run(picture), exact(picture, kernel, border, (y, x)) + 3
            assert (result.shape, result.dtype) == (picture.shape, picture.dtype)
            if dtype != "float32":
                wanted = wanted.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
            slack = 2e-5 * 256 * np.abs(kernel).sum() + 0.5 * (dtype != "float32") + 1e-6
            assert np.abs(result - wanted).max() <= slack, (kernel.shape, picture.shape, dtype)


@pytest.mark.parametrize("size", [(4, 6), (5, 5), (12, 9)])
@pytest.mark.parametrize("border", SCIPY_MODES)
def test_scipys_correlate(border, size):
    x, kernel = noise(30, 41), weights(*size)
    wanted = ndimage.correlate(x, kernel, mode=SCIPY_MODES[border])
    np.testing.assert_allclose(apply(x, kernel, border), wanted, atol=1e-3)


def test_opencvs_calls():
    x, kernel, taps = noise(120, 170, 3, dtype="uint8"), weights(4, 7), cv2.getGaussianKernel(9, 2)
    gradients = (cv2.Sobel(x, cv2.CV_32F, *it) for it in ((1, 0), (0, 1)))
    twins = [
        (cs.Filter(kernel), cv2.filter2D(x, -1, kernel), 1),
        (
            cs.Filter(kernel, "symmetric", anchor=(5, 1), offset=-40),
            cv2.filter2D(x, -1, kernel, anchor=(5, 1), delta=-40, borderType=cv2.BORDER_REFLECT),
            1,
        ),
        (cs.Filter(taps @ taps.T), cv2.GaussianBlur(x, (9, 9), 2), 1),
        (cs.Filter(np.ones((41, 21)) / 861), cv2.blur(x, (21, 41)), 1),
        (cs.Filter(np.ones((15, 15)) / 225), cv2.blur(x, (15, 15)), 1),
        (cs.Filter(SOBEL, dtype="int16"), cv2.Sobel(x, cv2.CV_16S, 1, 0), 0),
        (cs.Filter(SOBEL.T, dtype=np.int16), cv2.Sobel(x, cv2.CV_16S, 0, 1), 0),
        (
            cs.Filter(np.outer(*cv2.getDerivKernels(1, 1, 5)), dtype="int16"),
            cv2.Sobel(x, cv2.CV_16S, 1, 1, ksize=5),
            0,
        ),
        (
            cs.Filter(np.outer([3, 10, 3], [-1, 0, 1]), dtype="int16"),
            cv2.Scharr(x, cv2.CV_16S, 1, 0),
            0,
        ),
        (
            cs.Filter(np.full((15, 15), 1), dtype="int16"),
            cv2.boxFilter(x, cv2.CV_16S, (15, 15), normalize=False),
            0,
        ),
        (cs.Filter(SOBEL, kind="magnitude", dtype="float32"), np.hypot(*gradients), 1e-3),
        (cs.Filter(np.ones((31, 4)), kind="max"), cv2.dilate(x, np.ones((31, 4))), 0),
        (cs.Filter(np.ones((3, 3)), kind="min"), cv2.erode(x, None), 0),
    ]
    for ours, theirs, slack in twins:
        result = cs.prepare(ours)(x)
        assert result.dtype == theirs.dtype
        np.testing.assert_allclose(result.astype(float), theirs, rtol=0, atol=slack, err_msg=ours)


@pytest.mark.parametrize("count", [1, 16, 255, 2048, 8191])
def test_a_signals_twins(count):
    x, taps = noise(9000), weights(count)
    close = partial(np.testing.assert_allclose, rtol=0, atol=2e-3)
    close(apply(x, taps, "zeros", flip=True), signal.oaconvolve(x, taps, "same"))
    close(apply(x, taps, "zeros", flip=True, anchor=count - 1), signal.lfilter(taps, 1, x))
    stereo = noise(9000, 2)
    close(apply(stereo, taps[:, None], "symmetric"), ndimage.correlate1d(stereo, taps, 0))


@pytest.mark.parametrize("dtype", ["float64", "float16", "int8", "int32", "int64", "uint32", ">u2"])
def test_any_type_of_array_comes_back_as_it_went(dtype):
    x = (noise(9, 12) / 2).astype(dtype)[::-1, ::2]
    result = apply(x, [[0, 0, 1]], "circular")
    assert result.dtype == x.dtype
    np.testing.assert_array_equal(result, np.roll(x, -1, 1))


def test_a_call_may_choose_another_type_or_an_array_to_fill():
    x, run = noise(20, 30, dtype="uint8"), cs.prepare(cs.Filter(SOBEL))
    wanted, out = cv2.Sobel(x, cv2.CV_16S, 1, 0), np.empty(x.shape, np.int16)
    assert run(x, out=out) is out
    for result in (out, run(x, dtype="int16"), run(x, dtype="float32")):
        np.testing.assert_array_equal(result, wanted)
    np.testing.assert_array_equal(run(x), wanted.clip(0, 255))


def test_a_batch_and_a_chain_of_filters():
    x, blur, edges = noise(2, 20, 30, 3), cs.Filter(weights(3, 5)), cs.Filter(SOBEL)
    chain = cs.Pipeline("x", [cs.Node("a", blur, "x"), cs.Node("b", edges, "a")], ["a", "b"])
    together = cs.prepare(chain)(x, layout="nhwc")
    alone = cs.prepare(chain)(x[1])
    np.testing.assert_allclose(alone["b"], cs.prepare(edges)(cs.prepare(blur)(x[1])), atol=1e-3)
    for name in "ab":
        np.testing.assert_allclose(together[name][1], alone[name], atol=1e-3)


@pytest.mark.parametrize("kernel", [SOBEL, np.ones((41, 41)), weights(5, 5), weights(21, 21)])
def test_a_picture_is_filtered_where_it_lies_in_one_step(kernel):
    x, run = noise(1500, 2000, 3, dtype="uint8"), cs.prepare(cs.Filter(kernel), threads=1)
    run(x)
    tracemalloc.start()
    run(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(run.plan.steps) == 1
    assert run.plan.arena_bytes + peak < x.nbytes / 2


@pytest.mark.parametrize("kind", ["max", "min"])
def test_a_strided_pool_with_a_large_window(kind):
    x = noise(1, 3, 70, 90)
    run = cs.prepare(cs.ops.Pool(kind, 41, stride=(2, 3), padding=20))
    whole = getattr(ndimage, f"{kind}imum_filter")(x, (1, 1, 41, 41), mode="nearest")
    np.testing.assert_array_equal(run(x), whole[..., ::2, ::3])
    assert "running_extreme" in [step.candidate.algorithm.name for step in run.plan.steps]


def test_a_large_kernel_inside_a_network_takes_the_transform():
    layer = cs.Conv2d(
        np.random.default_rng(0).standard_normal((8, 1, 31, 31)), padding=15, groups=8
    )
    run = cs.prepare(layer, tune="off")
    run(noise(1, 8, 96, 96))
    assert run.plan.algorithms == ("fft",)


@pytest.mark.parametrize("border", ["zeros", "reflect", "symmetric", "replicate"])
def test_a_stream_of_blocks_gives_the_samples_of_one_call(border):
    pick = random.Random(border)
    for kernel, rest in [
        ((1,), ()),
        ((8,), ()),
        ((301,), ()),
        ((1, 9), ()),
        ((30, 1), (2,)),
        ((5, 4), (20, 3)),
    ]:
        anchor = [pick.randrange(taps) for taps in kernel[::-1]]
        fir = cs.Filter(weights(*kernel), border, anchor=anchor)
        run = cs.prepare(fir)
        for length in (3, 1000):
            x = noise(length, *rest)
            blocks = np.split(x, sorted(pick.choices(range(length + 1), k=5)))
            joined = np.concatenate(list(fir.stream(run, blocks)))
            np.testing.assert_allclose(joined, run(x), rtol=0, atol=1e-3)


def test_a_stream_answers_before_it_ends_and_refuses_a_block_of_another_kind():
    fir = cs.Filter(weights(9))
    pieces = fir.stream(cs.prepare(fir), [noise(100), noise(100, dtype="int16")])
    assert len(next(pieces)) == 96
    with pytest.raises(cs.Error, match=r"int16\[100\].*float32\[any\]"):
        next(pieces)


@pytest.mark.parametrize(
    ("kernel", "options", "shape", "cause"),
    [
        ([1, 2, 1], {}, (20, 30), "along its rows or down its columns"),
        (SOBEL, {}, (20,), "a signal of 20 samples"),
        (SOBEL, {}, (3, 40, 50), "3 rows of 50 channels, or 3 planes"),
        (SOBEL, {}, (1, 40, 50, 3), 'layout="nhwc"'),
        (SOBEL, {}, (), "input.shape"),
        (SOBEL, {}, (0, 5), "none empty"),
        ([], {}, (5,), "kernel.shape"),
        (np.ones((3, 3, 3)), {}, (5, 5), "kernel.shape"),
        ([1, np.nan], {}, (5,), r"kernel\[1\]"),
        (SOBEL, {"border": "wrap"}, (5, 5), "border.*circular"),
        (SOBEL, {"anchor": (3, 0)}, (5, 5), r"anchor.*\(x, y\)"),
        (SOBEL, {"anchor": 1}, (5, 5), "anchor"),
        (SOBEL, {"dtype": "int32"}, (5, 5), "dtype.*int16"),
        (SOBEL, {"kind": "max"}, (5, 5), "kernel of ones"),
        ([1, 1], {"kind": "min", "border": "zeros"}, (5,), "leaves out what is outside"),
        ([[1, -1]], {"kind": "magnitude"}, (5, 5), "a square"),
    ],
)
def test_a_refusal_names_its_cause(kernel, options, shape, cause):
    with pytest.raises(cs.Error, match=cause):
        apply(np.zeros(shape, np.uint8), kernel, **options)


def test_only_an_output_has_a_type_of_its_own():
    nodes = [
        cs.Node("a", cs.Filter(SOBEL, dtype="int16"), "x"),
        cs.Node("b", cs.Filter(SOBEL), "a"),
    ]
    with pytest.raises(cs.Error, match="for an output alone"):
        cs.Pipeline("x", nodes, "b")


def test_on_opencl(opencl):
    x, kernel = noise(40, 50, 3, dtype="uint8"), weights(9, 8) - 1 / 72
    result = cs.prepare(cs.Filter(kernel, "symmetric", dtype="int16"), device="opencl")(x)
    assert np.abs(result - exact(x, kernel, "symmetric", (4, 4))).max() <= 0.501


@pytest.mark.parametrize("size", [3, 5])
def test_a_gradient_is_exact_whichever_of_its_taps_mirror_each_other(size):
    x = np.random.default_rng(0).integers(0, 256, (33, 150), np.uint8)
    forms = {
        3: ([2, 3, 2], [-1, 0, 1], [1, 0, -1], [1, 3, -2]),
        5: ([1, 2, 3, 2, 1], [-1, -3, 0, 3, 1], [2, 1, 0, -1, 3]),
    }
    for column, row in product(forms[size], repeat=2):
        kernel = np.outer(column, row)
        run = cs.prepare(cs.Filter(kernel, dtype="int16"), algorithm="small_separable")
        assert np.array_equal(run(x), ndimage.correlate(x.astype(int), kernel, mode="mirror"))


@pytest.mark.parametrize(
    ("column", "row"),
    [
        ([1, 2, 1], [1, 2, 1]),
        ([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]),
        ([1, 1, 1], [1, 1, 1]),
        ([1, 1, 1, 1, 1], [1, 1, 1, 1, 1]),
        ([0, 1, 0], [0, 1, 1]),
        ([0, 1, 0], [100, 20, 7]),
        ([3, 5, 3], [2, 7, 2]),
    ],
)
def test_a_weighted_mean_of_bytes_rounds_to_nearest_even(column, row):
    noisy = noise(40, 150, 3, dtype="uint8")
    x, kernel = np.concatenate([noisy, noisy | 252]), np.outer(column, row)
    run = cs.prepare(cs.Filter(kernel / kernel.sum()), algorithm="small_separable")
    sums = ndimage.correlate(x.astype(int), kernel[..., None], mode="mirror")
    assert np.array_equal(run(x), np.rint(sums / kernel.sum()))


@pytest.mark.parametrize("padding", [0, 1, 70])
@pytest.mark.parametrize("width", [82, 97, 128, 131])
def test_a_small_mean_takes_any_padding(padding, width):
    x, weight = noise(1, 1, 9, width, dtype="uint8"), np.full((1, 1, 3, 3), 1 / 9, np.float32)
    layer = cs.Conv2d(weight, padding=padding)
    found = cs.prepare(layer, algorithm="small_separable")(x, dtype="uint8")
    assert np.array_equal(found, np.rint(cs.prepare(layer, algorithm="depthwise")(x)))
