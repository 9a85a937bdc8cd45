"""Results on layers of the kinds that convolution libraries have got wrong, worked from the definition."""

import itertools
import time

import numpy as np
import pytest
import tilewright as tw
from support import assert_accurate, assert_close, ones, randn, reference, row, winograd

LAYERS = [
    ((2, 5), (3, 5), {}),
    ((2, 6, 37), (4, 3, 5), {"stride": 2, "padding": 3, "groups": 2}),
    ((1, 20, 300), (24, 20, 11), {"dilation": 3, "padding": 15}),
    ((2, 33, 14, 15), (35, 33, 3, 3), {"padding": 1}),
    ((1, 3, 30, 31), (17, 3, 7, 7), {"stride": 2, "padding": 3}),
    ((2, 19, 12, 13), (19, 1, 5, 5), {"padding": (2, 1), "groups": 19}),
    ((1, 40, 9, 9), (50, 40, 1, 1), {"stride": (1, 2)}),
    ((1, 6, 6, 7, 8), (9, 2, 3, 2, 3), {"padding": 1, "dilation": (1, 2, 1), "groups": 3}),
    ((1, 2, 4, 3, 5, 4), (3, 2, 2, 2, 3, 2), {"padding": 1}),
    ((2, 18, 7, 6), (18, 5, 4, 4), {"stride": 2, "padding": 1, "transposed": True}),
    ((1, 6, 11), (6, 4, 3), {"stride": 3, "dilation": 2, "groups": 2, "transposed": True, "output_padding": 1}),
]


@pytest.mark.parametrize(("x_shape", "w_shape", "settings"), LAYERS)
def test_three_passes_match_the_reference(path, x_shape, w_shape, settings):
    x, w = randn(*x_shape), randn(*w_shape)
    layer = tw.Conv(tw.ConvParams.from_shapes(x_shape, w_shape, **settings), isa=path.isa)
    y = reference(x, w, **settings)
    assert_accurate(layer.forward(path.arrange(x), w), y)
    assert_accurate(layer.forward(path.arrange(x), layer.pack(w)), y)
    dy = randn(*y.shape, seed=1)
    dx, dw = reference(x, w, dy, **settings)
    for got, expected in zip(path.gradients(x, w, dy, **settings), (dx, dw), strict=True):
        assert_accurate(got, expected)
    assert_accurate(layer.input_grad(path.arrange(dy), layer.pack(w)), dx)


@pytest.mark.parametrize(
    ("activation", "definition"),
    [
        (None, lambda y: y),
        ("relu", lambda y: np.maximum(y, 0)),
        ("relu6", lambda y: np.clip(y, 0, 6)),
        ("leaky_relu", lambda y: np.where(y > 0, y, 0.01 * y)),
        (("leaky_relu", 0.25), lambda y: np.where(y > 0, y, 0.25 * y)),
    ],
)
def test_bias_and_residual_come_before_the_activation(path, activation, definition):
    x, w, residual = randn(2, 18, 9, 10), randn(21, 18, 3, 3) / 4, randn(2, 21, 9, 10)
    bias = randn(42)[::-2]
    y = path.conv(x, w, bias, padding=1, residual=residual, activation=activation)
    assert_accurate(y, definition(reference(x, w, padding=1) + bias[:, None, None] + residual))


def test_padding_wider_than_a_register_tile(path):
    runs = [path.conv(ones(1, 1, 1, 16), ones(1, 1, 1, 8), padding=(0, 7)) for _ in range(3)]
    assert_close(runs[0].ravel(), [*range(1, 8), *[8] * 9, *range(7, 0, -1)])
    assert len({run.tobytes() for run in runs}) == 1


def test_padding_wider_than_the_kernel(path):
    assert_close(path.conv(row(1, 2, 3), row(1, 2, 3), padding=4), row(0, 0, 3, 8, 14, 8, 3, 0, 0))
    assert_close(path.gradients(row(1, 2, 3), row(1, 2, 3), padding=4)[0], row(6, 6, 6))


def test_columns_that_see_only_padding(path):
    y = path.conv(ones(6, 4, 32, 32), ones(4, 4, 3, 3), padding=(1, 3))
    assert y.shape == (6, 4, 32, 36)
    assert_close(y, 4 * np.outer([2, *[3] * 30, 2], [0, 1, 2, *[3] * 30, 2, 1, 0]))


@pytest.mark.parametrize("padding", [(0, 1), [(0, 1)], "same"])
def test_one_sided_padding_with_a_stride(path, padding):
    assert_close(path.conv(ones(1, 1, 4), ones(1, 1, 3), stride=2, padding=padding), row(3, 2))


def test_ways_to_give_padding():
    def size(padding, **settings):
        return tw.conv(ones(1, 1, 22, 27), ones(1, 1, 3, 3), padding=padding, **settings).shape[2:]

    assert size("valid") == size(0) == (20, 25)
    assert size("same", dilation=2) == size(np.int64(1)) == size([1]) == (22, 27)
    assert size("same", stride=10) == (3, 3)
    assert size((1, 2)) == size(np.array([1, 2])) == size([(1, 1), 2]) == (22, 29)
    assert size([(0, 3), (2, 0)]) == (23, 27)
    assert_close(tw.conv(row(1, 2, 3, 4), row(1, 1), padding="same"), row(3, 5, 7, 4))
    assert tw.conv_transpose(ones(1, 2, 3, 3), ones(2, 1, 3, 3), stride=2, padding="same").shape == (1, 1, 6, 6)


def test_equal_sizes_do_not_confuse_the_layout(path):
    x = np.arange(4, dtype=np.float32)[:, None, None] * ones(1, 4, 4, 4)
    w = 0 * ones(1, 4, 3, 3)
    w[0, 1, 1, 1] = 1
    assert_close(path.conv(x, w, padding=1), ones(1, 1, 4, 4))


def test_channel_counts_that_leave_a_tail(path):
    assert_close(path.conv(ones(1, 6, 5, 5), ones(6, 3, 3, 3), groups=2), 27 * ones(1, 6, 3, 3))
    for channels in range(1, 34):
        x, w = randn(1, 2 * channels, 5, 5), randn(2 * channels, channels, 3, 3)
        assert_accurate(path.conv(x, w, groups=2), reference(x, w, groups=2))


def test_long_strided_kernel(path):
    assert_close(path.conv(ones(1, 1, 2048), ones(256, 1, 769), stride=64), 769 * ones(1, 256, 20))


def test_kernel_as_tall_as_the_input_in_a_large_batch(path):
    assert_close(path.conv(ones(20, 4, 18, 260), ones(4, 4, 18, 18)), 1296 * ones(20, 4, 1, 243))


def test_last_tiles_at_every_size(path):
    w = randn(8, 8, 3, 3)
    for size in itertools.product(range(3, 25), repeat=2):
        x = randn(1, 8, *size)
        assert_accurate(path.conv(x, w), reference(x, w))


@pytest.mark.parametrize("outputs", [2, 4])
def test_last_winograd_tiles_at_every_size(path, outputs):
    w, constraints = randn(8, 8, 3, 3), winograd(outputs)
    for size in itertools.product(range(4, 25), repeat=2):
        x = randn(1, 8, *size)
        assert_accurate(path.conv(x, w, plan_constraints=constraints), reference(x, w))


def test_fast_algorithms_keep_the_error_bound_from_one_tile_up(best_path):
    rng = np.random.default_rng(0)
    w = rng.uniform(-1, 1, (64, 64, 3, 3)).astype(np.float32)
    packed = tw.pack(w)
    for side in range(3, 31):
        x = rng.uniform(-1, 1, (1, 64, side, side)).astype(np.float32)
        assert_accurate(best_path.conv(x, packed), reference(x, w))


def test_residual_on_a_grouped_layer(path):
    y = path.conv(ones(1, 136, 4, 4), ones(136, 34, 1, 1), groups=4, residual=ones(1, 136, 4, 4) / 2)
    assert_close(y, 34.5)


def test_few_channels_on_a_large_image_without_bias(path):
    assert_close(path.conv(ones(1, 3, 160, 240), ones(1, 3, 3, 3)), 27 * ones(1, 1, 158, 238))


def test_weight_gradient_with_a_stride_above_the_kernel(path):
    _, dw = path.gradients(ones(1, 6, 5, 5, 3), ones(6, 2, 2, 2, 2), groups=3, stride=(4, 4, 1), padding=1)
    assert_close(dw, 3 * np.outer([1, 2], [1, 2])[..., None] * ones(6, 2, 2, 2, 2))


def test_weight_gradient_has_the_weights_shape(path):
    _, dw = path.gradients(ones(3, 4, 5), ones(6, 2, 2), groups=2, stride=2)
    assert dw.shape == (6, 2, 2)
    assert_close(dw, 6)


def test_strided_input_gradient_of_a_narrow_input(path):
    dx, _ = path.gradients(ones(1, 64, 8), ones(17, 64, 3), stride=2, padding=1)
    assert_close(dx, 17 * row(1, 2, 1, 2, 1, 2, 1, 1) * ones(1, 64, 8))


def test_output_padding_at_stride_one(path):
    assert_close(path.conv_transpose(ones(1, 1, 4), ones(1, 1, 3), output_padding=1), row(1, 2, 3, 3, 2, 1, 0))
    dx, _ = path.gradients(ones(1, 1, 4), ones(1, 1, 3), transposed=True, output_padding=1)
    assert dx.shape == (1, 1, 4)
    assert_close(dx, 3)


def test_transposed_with_dilation_and_stride(path):
    x, w, expected = 0 * ones(1, 1, 3, 3), np.arange(1, 10, dtype=np.float32).reshape(1, 1, 3, 3), 0 * ones(1, 1, 5, 5)
    x[0, 0, 1, 1], expected[..., ::2, ::2] = 1, w
    assert_close(path.conv_transpose(x, w, stride=2, dilation=2, padding=2), expected)


def test_bias_reaches_the_gaps_of_a_transposed_layer(path):
    settings, expected = {"stride": 3, "output_padding": 2}, row(1, 1, 0, 2, 2, 0, 0)
    assert_close(path.conv_transpose(row(1, 2), row(1, 1), **settings), expected)
    assert_close(path.conv_transpose(row(1, 2), row(1, 1), 10 * ones(1), **settings), expected + 10)


def test_transposed_size_with_unlike_axes(path):
    x, w, settings = randn(1, 1, 50, 50), randn(1, 3, 3, 5), {"stride": (2, 1), "dilation": (3, 1), "padding": (4, 2)}
    y = path.conv_transpose(x, w, **settings)
    assert y.shape == (1, 3, 97, 50)
    assert_accurate(y, reference(x, w, transposed=True, **settings))


def test_inverse_stft(best_path):
    x, w = randn(1, 1026, 224), randn(1026, 1, 1024)
    frames, expected = x[0].T.astype(np.float64) @ w[:, 0], np.zeros((1, 1, 58112))
    for index, frame in enumerate(frames):
        expected[0, 0, 256 * index :][:1024] += frame
    tw.clear_cache()
    start = time.process_time()
    y = best_path.conv_transpose(x, w, stride=256, threads=1)
    assert time.process_time() - start < 1, "the zeros between the frames were multiplied, or planning was slow"
    assert_accurate(y, expected)


def test_more_products_than_32_bits_count():
    y = tw.conv(ones(1, 1, 140000), ones(1, 1, 70000))
    assert y.shape == (1, 1, 70001)
    assert_close(y, 70000)


def test_empty_batch(path):
    x, w = ones(0, 4, 5, 5), ones(6, 4, 3, 3)
    assert path.conv(x, w, ones(6)).shape == (0, 6, 3, 3)
    assert path.gradients(x, w)[0].shape == x.shape
    layer = tw.Conv(tw.ConvParams.from_shapes(x.shape, w.shape), isa=path.isa)
    assert not layer.weight_grad(x, ones(0, 6, 3, 3), out=np.nan * w).any()


def test_no_channels(path):
    y = path.conv(ones(2, 0, 5), ones(3, 0, 2), ones(3), out=np.nan * ones(2, 3, 4))
    assert np.array_equal(y, ones(2, 3, 4))
    assert np.array_equal(path.conv(ones(4, 0), tw.pack(ones(4, 0)), out=np.nan * ones(4, 4)), np.zeros((4, 4)))
    assert path.conv(ones(2, 3, 5), ones(0, 3, 2)).shape == (2, 0, 4)
    assert np.array_equal(path.gradients(ones(2, 3, 5), ones(0, 3, 2))[0], np.zeros((2, 3, 5)))


def test_an_empty_axis_that_padding_fills(path):
    assert np.array_equal(path.conv(ones(1, 2, 0), ones(1, 2, 3), ones(1), padding=2), row(1, 1))
