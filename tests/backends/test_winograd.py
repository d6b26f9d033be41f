"""With Winograd's method, the error of each output must still follow its own window."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tenon
from helpers import assert_follows_terms, model_from, random

CHANNELS = 32
# A large image takes patches of 4 x 4 outputs, and a narrow one of 2 x 2.
each_patch = pytest.mark.parametrize("size", [(29, 34), (2, 42)])


def compiled(w, size, **options):
    text = f"g (float{[1, w.shape[1], *size]} x) => (y) {{ y = Conv<pads=[1,1,1,1]>(x, w) }}"
    return tenon.compile(model_from(text, w=w), **options)


def exact_conv(x, w):
    padded = np.pad(x[0].astype(float), [(0, 0), (1, 1), (1, 1)])
    windows = sliding_window_view(padded, (3, 3), (1, 2))
    with np.errstate(all="ignore"):
        return np.einsum("chwij,fcij->fhw", windows, w.astype(float))[None]


def check_windows(x, w):
    model = compiled(w, x.shape[2:])
    terms = exact_conv(np.abs(x), np.abs(w))
    assert_follows_terms(model.run({"x": x})["y"], exact_conv(x, w), terms, 2e-5)
    return model.report()


def filters():
    return random(48, CHANNELS, 3, 3) / 24


@each_patch
@pytest.mark.parametrize("value", [30, 1e3, 1e4, 1e6, -3.4e38, np.inf, np.nan])
def test_one_value_leaves_other_windows_alone(value, size):
    x = random(1, CHANNELS, *size)
    for i in range(0, size[0], 7):
        x[0, i, i, i % 5] = x[0, 3, -1, -1] = value
    assert "winograd" in check_windows(x, filters())["fusions"]


@each_patch
@pytest.mark.parametrize("level", [0, 1e-6])
def test_a_hole_stays_empty(level, size):
    x = random(1, CHANNELS, *size)
    x[..., 2:21, 3:18] *= level
    assert "winograd" in check_windows(x, filters())["fusions"]


def test_a_channel_counts_as_much_as_its_weights_make_of_it():
    x, w = random(1, CHANNELS, 29, 34), filters()
    x[0, 0] *= 1e8
    w[:, 0] /= 1e8
    x[0, 1, 9, 9] = 1e6
    assert "winograd" in check_windows(x, w)["fusions"]


def test_large_values_everywhere_do_not_overflow_on_the_way():
    x = np.sign(random(1, CHANNELS, 29, 34)) * np.float32(3e38)
    assert "winograd" in check_windows(x, filters() / 100)["fusions"]


def test_ordinary_images_are_not_computed_directly():
    inputs = {"x": np.maximum(random(1, CHANNELS, 29, 34), 0)}
    fast, direct = (
        compiled(filters(), (29, 34), disable=disable).run(inputs)["y"]
        for disable in ([], ["winograd"])
    )
    assert not (fast == direct).all(1).any()


def counting():
    return np.round(filters() * 50) / 4


def causal():
    return filters() * np.float32([[1, 1, 1], [1, 0, 0], [0, 0, 0]])


def in_blocks():
    w = filters()
    w[:24, :16] = w[24:, 16:] = 0
    return w


def one_of_ones():
    w = filters()
    w[7] = 1
    return w


def with_an_outlier():
    w = filters()
    w[7, 3, 0, 2] = 2 * np.abs(w[7]).sum()
    return w


def few_uneven_channels():
    w = filters()
    w[:, 3:] = 0
    w[5, :, 1] /= 1e3
    return w


@pytest.mark.parametrize(
    "make", [counting, causal, in_blocks, one_of_ones, with_an_outlier, few_uneven_channels]
)
def test_filters_that_count_or_skip_take_the_direct_method(make):
    x = np.round(random(1, CHANNELS, 29, 34))
    x[0, :16, 5:20, 5:20] = 0
    report = check_windows(x, make())
    assert "winograd" not in report["fusions"]
    assert [miss["rule"] for miss in report["near_misses"]] == ["winograd"]


def test_pruned_filters_and_channels_are_no_obstacle():
    w = filters()
    w[:20] = w[:, :20] = 0
    assert "winograd" in check_windows(random(1, CHANNELS, 29, 34), w)["fusions"]


# The size of the input, the kernel and the dilation.
each_window = pytest.mark.parametrize(
    ("size", "kernel", "dilation"),
    [
        ((203,), (3,), 1),
        ((203,), (7,), 3),
        ((150,), (11,), 5),
        ((29, 34), (3, 3), 2),
        ((19, 22), (5, 5), 1),
        ((17, 23), (1, 7), 1),
        ((23, 17), (7, 1), 1),
    ],
)


def check_any_window(x, kernel, dilation, is_symbolic=False):
    w = random(120, x.shape[1], *kernel) / 24
    reach = [dilation * (taps - 1) for taps in kernel]
    pads = [*(total // 3 for total in reach), *(total - total // 3 for total in reach)]
    shape = ",".join(map(str, [*x.shape[:-1], "n" if is_symbolic else x.shape[-1]]))
    conv = f"Conv<pads={pads}, dilations={[dilation] * len(kernel)}>"
    model = tenon.compile(model_from(f"g (float[{shape}] x) => (y) {{ y = {conv}(x, w) }}", w=w))
    assert "winograd" in model.report()["fusions"]

    def exact(x, w):
        margins = [(0, 0), (0, 0), *zip(pads[: len(kernel)], pads[len(kernel) :], strict=True)]
        axes = range(2, x.ndim)
        windows = sliding_window_view(np.pad(x.astype(float), margins), np.add(reach, 1), axes)
        taps = windows[(..., *[slice(None, None, dilation)] * len(kernel))]
        formula = "nchi,fci->nfh" if len(kernel) == 1 else "nchwij,fcij->nfhw"
        with np.errstate(all="ignore"):
            return np.einsum(formula, taps, w.astype(float))

    got = model.run({"x": x})["y"]
    assert_follows_terms(got, exact(x, w), exact(np.abs(x), np.abs(w)), 2e-5)


@each_window
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_signals_dilations_and_long_filters(size, kernel, dilation, is_symbolic):
    check_any_window(random(2, 100, *size), kernel, dilation, is_symbolic)


@each_window
@pytest.mark.parametrize("value", [1e7, np.nan])
def test_a_sudden_rise_stays_out_of_the_windows_before_it(size, kernel, dilation, value):
    x = random(4, 100, *size)
    longest = 2 + np.argmax(kernel)
    for i, image in enumerate(np.moveaxis(x, longest, 1)):
        image[size[longest - 2] // 2 + i * dilation :] *= value
    check_any_window(x, kernel, dilation)
