"""`cs.prepare` and `cs.algorithms`, as a user calls them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import convserve as cs
from tests.support.devices import prepare_on

NUMBERS = np.random.default_rng(0)
WEIGHT = NUMBERS.standard_normal((12, 8, 3, 3), np.float32) / 8
BIAS = NUMBERS.standard_normal(12, np.float32)
LAYER = cs.Conv2d(WEIGHT, BIAS, padding=1)


def image(height=15, width=17, batch=2):
    return NUMBERS.standard_normal((batch, 8, height, width), np.float32)


def correlated(x, weight=WEIGHT, bias=BIAS):
    padded = np.pad(np.asarray(x, float), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, weight, optimize=True) + bias[:, None, None]


def assert_close(y, expected):
    np.testing.assert_allclose(y, expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("tune", ["off", "fast", "full"])
def test_every_tuning_level_gives_the_result(tune):
    x = image()
    assert_close(cs.prepare(LAYER, threads=1, tune=tune)(x), correlated(x))


@pytest.mark.parametrize("size", [0, 1e-12, 1e12])
def test_tuning_takes_weights_of_any_size(size):
    x, layer = image(), cs.Conv2d(WEIGHT * size, padding=1, activation="sigmoid")
    y = cs.prepare(layer, tune="fast")(x)
    assert (
        np.mean(np.abs(y - (0.5 + np.tanh(correlated(x, WEIGHT * size, 0 * BIAS)) / 2)) > 1e-4)
        < 1e-3
    )


@pytest.mark.parametrize("size", [1e-8, 1e6])
def test_fp16_takes_weights_that_half_cannot_hold(device, size):
    x, weight = image() * (1e3 if size < 1 else 1e-4), WEIGHT * size
    y = prepare_on(device, cs.Conv2d(weight, padding=1), "fp16")(x)
    scale = np.abs(x).max() * np.abs(weight).sum((1, 2, 3)).max()
    assert np.abs(y - correlated(x, weight, 0 * BIAS)).max() < 5e-3 * scale


def test_padding_far_larger_than_the_image_costs_nothing():
    x, far = image(3, 3), 10**8
    y = cs.prepare(cs.Conv2d(WEIGHT, BIAS, stride=far, padding=far), tune="fast")(x)
    expected = np.zeros((2, 12, 3, 3)) + BIAS[:, None, None]
    expected[:, :, 1, 1] = correlated(x)[:, :, 1, 1]
    assert_close(y, expected)


def test_shapes_alternate_and_a_refused_call_spoils_nothing(device):
    run = prepare_on(device, LAYER)
    for x in (image(), image(40, 33), image(1, 1, 1), image()):
        assert_close(run(x), correlated(x))
        with pytest.raises(cs.Error, match="none empty") as refusal:
            run(image(batch=0))
        assert refusal.value.code.name == "INVALID_ARGUMENT"


def test_every_listed_algorithm_can_be_pinned_and_repeats_its_bits():
    x = image()
    names = cs.algorithms(LAYER, x.shape)
    assert len(names) > 1
    for name in names:
        tuned, untuned = (cs.prepare(LAYER, algorithm=name, tune=it) for it in ("fast", "off"))
        assert_close(tuned(x), correlated(x))
        assert tuned.plan.algorithms == (name,)
        np.testing.assert_array_equal(tuned(x), untuned(x))


def test_an_unusable_algorithm_is_refused_with_the_usable_ones():
    usable = cs.algorithms(LAYER, (2, 8, 15, 17), precision="fp32-strict")
    assert not any("winograd" in name for name in usable)
    with pytest.raises(cs.Error, match=f"algorithm is 'winograd_f4x3'.*{usable[0]}"):
        cs.prepare(LAYER, precision="fp32-strict", algorithm="winograd_f4x3")(image())


def test_flip_and_int8_weights(device):
    whole = NUMBERS.integers(-128, 128, WEIGHT.shape, np.int8)
    scale, zero = NUMBERS.uniform(1e-3, 2e-3, 12), NUMBERS.integers(-20, 20, 12)
    layer = cs.Conv2d(whole, BIAS, padding=1, flip=True, weight_scale=scale, weight_zero_point=zero)
    real, x = (whole - zero[:, None, None, None]) * scale[:, None, None, None], image()
    assert_close(prepare_on(device, layer)(x), correlated(x, real[:, :, ::-1, ::-1]))


def test_weights_sent_with_a_call_are_not_kept(device):
    run, x = prepare_on(device, LAYER), image()
    packed = device.resources.times_packed
    for factor in (2, -1):
        assert_close(run(x, weight=WEIGHT * factor), correlated(x, WEIGHT * factor))
    assert_close(run(x, bias=-BIAS), correlated(x, bias=-BIAS))
    assert device.resources.times_packed == packed
    assert_close(run(x), correlated(x))


def test_arrays_as_callers_really_hold_them():
    run, x = cs.prepare(LAYER, tune="off"), np.rint(image().clip(0) * 3)
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    retyped = [x.astype(it) for it in ("f8", ">f4", "f2", "u1", "u2", "i8")]
    for given in (
        x,
        np.asfortranarray(x),
        x.repeat(2, 3)[..., ::2],
        unaligned,
        x.tolist(),
        *retyped,
    ):
        assert_close(run(given), correlated(x))
        assert_close(run(given), correlated(x))


def test_a_result_is_never_overwritten_while_any_view_of_it_lives():
    run, inputs = cs.prepare(LAYER, tune="off"), [image() for _ in range(6)]
    views = [run(x)[1, 2:].T for x in inputs]
    for x, view in zip(inputs, views, strict=True):
        assert_close(view.T, correlated(x)[1, 2:])


def test_out_is_filled_and_checked():
    run, x = cs.prepare(LAYER, tune="off"), image()
    out = np.empty((2, 12, 15, 17), np.uint8)
    assert run(x, out=out) is out
    assert np.abs(out - correlated(x).clip(0)).max() < 0.501
    with pytest.raises(cs.Error, match=r"expected uint8\[2, 12, 15, 17\]"):
        run(x, out=out[:1])
    with pytest.raises(cs.Error, match="overlaps"):
        cs.prepare(cs.Conv2d(WEIGHT[:8], padding=1), tune="off")(x, out=x)


def test_channels_in_the_wrong_place_get_a_hint():
    with pytest.raises(cs.Error, match=r'has 15 channels.*takes 8.*layout="nhwc"'):
        cs.prepare(LAYER)(image().transpose(0, 2, 3, 1))


def test_replay_and_kernel_times_need_a_call(device):
    run, x = prepare_on(device, LAYER), image()
    with pytest.raises(cs.Error, match="no call to repeat"):
        run.replay(1)
    y = run(x)
    assert run.replay(3) > 0
    assert all(seconds > 0 for _, seconds in run.kernel_times())
    assert_close(y, correlated(x))


def test_calls_from_several_threads_do_not_mix():
    run, inputs = cs.prepare(LAYER, tune="off"), [image(9 + i % 3) for i in range(24)]
    with ThreadPoolExecutor(4) as threads:
        for x, y in zip(inputs, threads.map(run, inputs), strict=True):
            assert_close(y, correlated(x))


@pytest.mark.parametrize(
    "option",
    [{"device": "gpu"}, {"device": []}, {"threads": 0}, {"precision": "fp64"}, {"tune": True}],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(cs.Error, match=f"{next(iter(option))} is "):
        cs.prepare(LAYER, **option)


def test_only_weights_that_cannot_change_go_without_a_copy():
    content = np.ones((2, 2, 1, 1), np.float32).tobytes()
    fixed = np.frombuffer(content, np.float32).reshape(2, 2, 1, 1)
    assert np.shares_memory(cs.Conv2d(fixed).weight, fixed)
    memory = bytearray(content)
    changing = np.frombuffer(memoryview(memory).toreadonly(), np.float32).reshape(2, 2, 1, 1)
    run = cs.prepare(cs.Conv2d(changing))
    memory[:] = bytes(len(memory))
    assert run(np.ones((1, 2, 1, 1))).ravel().tolist() == [2, 2]
