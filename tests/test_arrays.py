"""How arrays come in and go out: strides, ownership, alignment, other libraries, and the ends of buffers."""

import ctypes
import gc
import itertools
import mmap
import pickle
import sys
import tracemalloc

import numpy as np
import pytest
import tilewright as tw
from numpy.lib.stride_tricks import as_strided
from support import ISAS, assert_accurate, assert_close, channels_last, ones, randn, reference, row


def spaced(a):
    wide = np.full([2 * size + 1 for size in a.shape], np.nan, a.dtype)
    view = wide[(slice(1, None, 2),) * a.ndim]
    view[...] = a
    return view


def unaligned(a):
    view = np.zeros(a.nbytes + 1, np.uint8)[1:].view(a.dtype).reshape(a.shape)
    view[...] = a
    return view


def record_field(a):
    records = np.zeros(a.shape, [("value", a.dtype), ("flag", np.uint8)])
    records["value"] = a
    return records["value"]


class Foreign:
    """An array of a library that Tilewright knows only through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


WRITABLE = {
    "channels last": channels_last,
    "Fortran": np.asfortranarray,
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "spaced": spaced,
}
READABLE = WRITABLE | {
    "read-only": lambda a: np.broadcast_to(a, a.shape),
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "unaligned": unaligned,
    "record field": record_field,
    "unpickled": lambda a: pickle.loads(pickle.dumps(a)),
    "DLPack": Foreign,
    "reversed DLPack": lambda a: Foreign(WRITABLE["reversed"](a)),
}
LAYERS = [((2, 20, 11, 12), (18, 20, 3, 3), {"padding": 1}), ((2, 5, 40), (5, 1, 4), {"groups": 5, "stride": 2})]


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("view", READABLE.values(), ids=READABLE)
def test_any_view_of_any_operand(view, layer):
    x_shape, w_shape, settings = layer
    layer = tw.Conv(tw.ConvParams.from_shapes(x_shape, w_shape, **settings))
    x, w, dy = randn(*x_shape), randn(*w_shape), randn(*layer.params.output_shape, seed=1)
    y, (dx, dw) = reference(x, w, **settings), reference(x, w, dy, **settings)
    for first, second in [(view, np.asarray), (np.asarray, view), (view, view)]:
        assert_accurate(layer.forward(first(x), second(w), residual=second(dy)), y + dy)
        assert_accurate(layer.forward(first(x), layer.pack(second(w))), y)
        assert_accurate(layer.input_grad(first(dy), second(w)), dx)
        assert_accurate(layer.weight_grad(first(x), second(dy)), dw)


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("view", WRITABLE.values(), ids=WRITABLE)
def test_any_view_as_out_whatever_it_held(path, view, layer):
    x_shape, w_shape, settings = layer
    layer = tw.Conv(tw.ConvParams.from_shapes(x_shape, w_shape, **settings), isa=path.isa)
    x, w, dy = path.arrange(randn(*x_shape)), randn(*w_shape), path.arrange(randn(*layer.params.output_shape, seed=1))
    expected = [reference(x, w, **settings), *reference(x, w, dy, **settings)]
    calls = [(layer.forward, x, w), (layer.input_grad, dy, w), (layer.weight_grad, x, dy)]
    for (call, first, second), result in zip(calls, expected, strict=True):
        out = view(np.nan * ones(*result.shape))
        assert call(first, second, out=out) is out
        assert_accurate(out, result)
        if view is spaced:
            assert np.isnan(out.base).sum() == out.base.size - out.size


def test_stale_nan_in_the_edge_tiles_of_a_product(path):
    assert_close(path.conv(ones(7, 3), ones(17, 3), out=np.nan * ones(7, 17)), 3)


def test_sliced_weights(path):
    w = randn(3, 3, 4, 4)[:, :, ::2, ::2]
    assert_accurate(path.conv(ones(3, 3, 2, 2), w), reference(ones(3, 3, 2, 2), w))


@pytest.mark.parametrize("dy", [randn(1, 8, 12)[..., 4:8].swapaxes(1, 2), np.broadcast_to(np.float32(2), (1, 4, 8))])
def test_sliced_and_broadcast_output_gradients(dy):
    x, w = randn(1, 4, 11), randn(4, 1, 4)
    layer, (dx, dw) = tw.Conv(tw.ConvParams.from_shapes(x.shape, w.shape, groups=4)), reference(x, w, dy, groups=4)
    assert_accurate(layer.input_grad(dy, w), dx)
    assert_accurate(layer.weight_grad(x, dy), dw)


def test_negative_strides():
    assert_close(tw.conv(row(1, 2, 3, 4)[..., ::-1], row(1, 10)), row(34, 23, 12))
    columns = np.arange(12, dtype=np.float32).reshape(1, 3, 4)[..., ::-1]
    assert_close(tw.conv(Foreign(columns), ones(1, 3, 1)), row(21, 18, 15, 12))


def test_results_take_the_layout_of_the_input_and_start_on_a_cache_line():
    for channels, size in itertools.product([1, 3], [1, 2, 7]):
        y = tw.conv(ones(2, 4, 3, size), ones(channels, 4, 1, 1))
        assert y.strides == np.empty(y.shape, y.dtype).strides
        last = tw.conv(channels_last(ones(2, 4, 3, size)), ones(channels, 4, 1, 1))
        assert np.moveaxis(last, 1, -1).flags.c_contiguous
        assert y.ctypes.data % 64 == last.ctypes.data % 64 == 0
        assert y.flags.writeable


def test_weight_gradient_of_one_input_channel_is_row_major(path):
    settings = {"stride": 2, "padding": 1, "output_padding": 1, "transposed": True}
    assert path.gradients(ones(1, 1, 4, 3), ones(1, 2, 3, 4), **settings)[1].strides == ones(1, 2, 3, 4).strides


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
def test_inputs_are_not_copied_and_nothing_leaks(wrap):
    x, w, out = spaced(ones(1, 8, 100, 100)), ones(8, 8, 1, 1), ones(1, 8, 100, 100)
    wrapped = wrap(x)
    references = sys.getrefcount(x), sys.getrefcount(out), sys.getrefcount(x.dtype)
    tracemalloc.start()
    tw.conv(wrapped, w, out=out)
    assert tracemalloc.get_traced_memory()[1] < x.nbytes / 10
    for _ in range(20):
        tw.conv(wrapped, w)
    assert tracemalloc.get_traced_memory()[0] < x.nbytes / 10
    tracemalloc.stop()
    assert (sys.getrefcount(x), sys.getrefcount(out)) == references[:2]
    assert abs(sys.getrefcount(x.dtype) - references[2]) < 10


def test_packed_weights_are_a_copy_that_serves_any_input():
    w = randn(16, 16, 3, 3)
    original, packed = w.copy(), tw.pack(w)
    w[...] = np.nan
    del w
    gc.collect()
    assert (packed.shape, packed.dtype) == (original.shape, original.dtype)
    for side, stride in [(5, 1), (30, 1), (17, 2), (5, 1)]:
        x = randn(1, 16, side, side)
        assert_accurate(tw.conv(x, packed, stride=stride), reference(x, original, stride=stride))
        assert_accurate(
            tw.conv_transpose(x, packed, stride=stride), reference(x, original, stride=stride, transposed=True)
        )


def test_unpacked_weights_are_read_anew():
    x, w = ones(1, 32, 12, 12), ones(32, 32, 3, 3)
    assert_close(tw.conv(x, w), 288)
    w *= 2
    assert_close(tw.conv(x, w), 576)


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (READABLE["read-only"], "out is read-only"),
        (lambda a: Foreign(READABLE["read-only"](a)), "(?i)read-?only"),
        (READABLE["byte-swapped"], "native byte order"),
        (unaligned, "aligned"),
        (lambda a: as_strided(a, strides=(0, 4, 4)), "must not overlap"),
    ],
)
def test_outputs_that_cannot_be_written(view, message):
    with pytest.raises(ValueError, match=message):
        tw.conv(ones(1, 2, 4), ones(2, 2, 1), out=view(ones(1, 2, 4)))


@pytest.mark.parametrize("name", ["x", "w", "bias", "residual"])
def test_out_may_touch_an_input_but_not_overlap_it(name):
    arguments = {"x": ones(1, 2, 4), "w": ones(2, 2, 1), "bias": ones(2), "residual": ones(1, 2, 4)}
    memory, size = ones(16), arguments[name].size
    arguments[name] = memory[:size].reshape(arguments[name].shape)
    with pytest.raises(ValueError, match=f"out overlaps .* {name} "):
        tw.conv(**arguments, out=memory[size - 1 :][:8].reshape(1, 2, 4))
    assert (memory == 1).all()
    assert_close(tw.conv(**arguments, out=memory[size:][:8].reshape(1, 2, 4)), 4)


def test_torch_tensors_in_and_out():
    torch = pytest.importorskip("torch")
    x, layer = torch.randn(2, 8, 9, 9).to(memory_format=torch.channels_last), torch.nn.Conv2d(8, 6, 3)
    with torch.no_grad():
        expected = layer(x).numpy()
    y = tw.conv(x, layer.weight.detach(), layer.bias.detach())
    assert isinstance(y, torch.Tensor)
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert_accurate(y.numpy(), expected)
    out = torch.empty(2, 6, 7, 7)
    assert tw.conv(x, layer.weight.detach(), layer.bias.detach(), out=out) is out
    assert_accurate(out.numpy(), expected)
    with pytest.raises(ValueError, match="x "):
        tw.conv(x.to("meta"), layer.weight.detach())
    # The imaginary part of a conjugate is a view that PyTorch has yet to negate.
    negated = torch.complex(x, x).conj().imag
    assert_accurate(
        tw.conv(negated, layer.weight.detach()).numpy(), reference(-x.numpy(), layer.weight.detach().numpy())
    )


def guarded(a, at_end):
    """A copy with the same strides that lies against a page which may be neither read nor written."""
    page = mmap.PAGESIZE
    room = -(-a.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, page + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
    copy = np.ndarray(a.shape, a.dtype, memory, page + at_end * (room - a.nbytes), a.strides)
    copy[...] = a
    return copy


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("at_end", [True, False])
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "settings"),
    [
        ((1, 1, 1), (1, 1, 1), {}),
        ((1, 1, 9), (1, 1, 9), {"padding": 4}),
        ((1, 9), (9, 9), {}),
        ((1, 9, 1, 1), (1, 9, 1, 1), {}),
        ((1, 1, 3, 3), (9, 1, 3, 3), {"padding": 1}),
        ((1, 3, 19, 21), (17, 3, 3, 3), {"stride": 2}),
        ((1, 19, 9, 11), (19, 1, 3, 3), {"groups": 19, "padding": 1}),
        ((1, 15, 7, 9), (15, 3, 3, 3), {"groups": 5, "padding": 1}),
        ((1, 65, 15, 15), (67, 65, 3, 3), {"padding": 1}),
        ((2, 35, 5, 7), (3, 35, 1, 1), {}),
        ((1, 3, 1001), (3, 1, 129), {"groups": 3}),
        ((1, 17, 5, 5), (17, 3, 4, 4), {"stride": 2, "padding": 1, "transposed": True}),
    ],
)
def test_nothing_is_touched_beyond_a_buffer(path, at_end, x_shape, w_shape, settings):
    layer = tw.Conv(tw.ConvParams.from_shapes(x_shape, w_shape, **settings), isa=path.isa)
    y_shape = layer.params.output_shape
    x, dy, y, dx = (guarded(path.arrange(randn(*shape)), at_end) for shape in (x_shape, y_shape, y_shape, x_shape))
    w, dw, bias = (guarded(randn(*shape), at_end) for shape in (w_shape, w_shape, y_shape[1:2]))
    expected = reference(x, w, **settings) + dy + bias.reshape(-1, *[1] * (x.ndim - 2))
    assert_accurate(layer.forward(x, w, bias, y, residual=dy), expected)
    assert_accurate(layer.forward(x, layer.pack(w), bias, y, residual=dy), expected)
    expected_dx, expected_dw = reference(x, w, dy, **settings)
    assert_accurate(layer.input_grad(dy, w, dx), expected_dx)
    assert_accurate(layer.weight_grad(x, dy, dw), expected_dw)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("at_end", [True, False])
@pytest.mark.parametrize("side", [1, 3])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_products_and_reductions_touch_nothing_beyond_a_buffer(dtype, side, at_end, isa):
    def filled(shape, dtype):
        return guarded(np.ones(shape, dtype), at_end)

    a, b, out = (filled((side, side), dtype) for _ in range(3))
    for product in (tw.matmul, tw.linear, tw.linear_input_grad, tw.linear_weight_grad):
        assert_close(product(a, b, out=out, isa=isa), side)
    results = {"add": side, "square_add": side, "log_add": 1 + np.log(side), "mul": 1, "max": 1, "min": 1}
    for (op, expected), axis in itertools.product((results | {"and": 1, "or": 1}).items(), (0, 1)):
        kind = dtype if op in results else bool
        assert_close(tw.reduce(filled((side, side), kind), op, axis, out=filled(side, kind), isa=isa), expected, 1e-3)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a sparse mapping")
def test_offsets_past_32_bits(path):
    def sparse():
        step, no_reserve = 4 * (2**31 + 8), 0x4000
        memory = mmap.mmap(-1, step + 16, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve)
        return np.ndarray((1, 2, 4), np.float32, memory, strides=(0, step, 4))

    x, dx = sparse(), sparse()
    x[0, 0], x[0, 1] = 1, 2
    layer = tw.Conv(tw.ConvParams.from_shapes(x.shape, (1, 2, 1)), isa=path.isa)
    assert_close(layer.forward(x, ones(1, 2, 1)), row(3, 3, 3, 3))
    assert_close(layer.weight_grad(x, ones(1, 1, 4)).ravel(), [4, 8])
    assert_close(layer.input_grad(ones(1, 1, 4), x[..., :1], out=dx), x)
