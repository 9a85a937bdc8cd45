"""NaN, infinities, no-data markers and denormal numbers."""

import numpy as np
import pytest
import tilewright as tw
from support import assert_accurate, ones, randn, reference, row


@pytest.mark.parametrize("batch", [4, 16, 32])
def test_nan_does_not_flow_backwards_in_a_causal_layer(path, batch):
    x = randn(batch, 1, 12)
    x[3, 0, 8:] = np.nan
    assert np.array_equal(np.isnan(path.conv(x, randn(1, 1, 3), padding=(2, 0))), np.isnan(x))


@pytest.mark.parametrize("channels", [*range(1, 7), 64])
def test_an_infinite_weight_skips_the_padding(path, channels):
    w = ones(1, channels, 3, 3)
    w[0, 0, 0, 0] = -np.inf
    expected = [[4, 6, 4], [6, -np.inf, -np.inf], [4, -np.inf, -np.inf]]
    for weights in (w, tw.pack(w)):
        y = path.conv(ones(1, channels, 3, 3), weights, padding=1)
        np.testing.assert_allclose(y[0, 0], channels * np.array(expected), rtol=1e-5)


def test_an_infinite_weight_of_a_transposed_layer_reaches_only_its_own_outputs(path):
    w, expected = 0 * ones(1, 1, 3, 3, 3), 0 * ones(1, 1, 7, 7, 7)
    w[0, 0, 0, 0, 0], expected[..., :5, :5, :5] = np.inf, np.nan
    np.testing.assert_array_equal(path.conv_transpose(0 * ones(1, 1, 5, 5, 5), w), expected)


def test_a_nan_weight_spoils_zeros_too(path):
    np.testing.assert_array_equal(path.conv(0 * ones(1, 1, 8), row(1, np.nan, 1)), row(*[np.nan] * 6))


@pytest.mark.parametrize("activation", ["relu", "relu6", "leaky_relu"])
def test_activations_keep_nan(path, activation):
    y = path.conv(row(1, np.nan, 2), row(1), activation=activation)
    np.testing.assert_array_equal(y, row(1, np.nan, 2))


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e6, 1e20])
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "settings"),
    [
        ((1, 48, 26, 26), (48, 48, 3, 3), {"padding": 1}),
        ((1, 32, 30, 30), (32, 32, 4, 4), {"stride": 2, "padding": 1}),
        ((1, 24, 700), (24, 24, 13), {}),
        ((1, 2, 4000), (2, 1, 301), {"groups": 2}),
        ((1, 4, 50, 50), (4, 1, 21, 21), {"groups": 4, "padding": 10}),
    ],
)
def test_a_bad_value_reaches_only_the_windows_that_cover_it(best_path, x_shape, w_shape, settings, value):
    def assert_stays_put(got, expected, terms):
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-3 * terms**0.5)

    x, w = randn(*x_shape), randn(*w_shape)
    dy = randn(*tw.ConvParams.from_shapes(x_shape, w_shape, **settings).output_shape, seed=1)
    bad_x, bad_dy = x.copy(), dy.copy()
    bad_x.flat[x.size // 3 + 5], bad_dy.flat[dy.size // 3 + 5] = value, value
    assert_stays_put(best_path.conv(bad_x, w, **settings), reference(bad_x, w, **settings), w[0].size)
    assert_stays_put(
        best_path.gradients(x, w, bad_dy, **settings)[0], reference(x, w, bad_dy, **settings)[0], w[0].size
    )
    assert_stays_put(
        best_path.gradients(bad_x, w, dy, **settings)[1], reference(bad_x, w, dy, **settings)[1], dy[0, 0].size
    )


def test_denormals_count_unless_flushed_and_only_for_that_call(best_path):
    x, w = 2.0**60 * ones(1, 64, 1000, 15), np.full((128, 64, 1, 1), 1e-42, np.float32)
    kept = np.full((1, 128, 1000, 15), 64 * 2.0**60 * float(w.flat[0]))
    assert not best_path.conv(x, w, flush_denormals=True, threads=2).any()
    assert (w + w).all(), "the caller's floating-point mode was not restored"
    assert_accurate(best_path.conv(x, w, threads=2), kept)
