"""Casts against NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
import tilewright as tw
from support import ISAS, channels_last, randn, run_python

FP8 = [getattr(ml_dtypes, f"float8_{name}") for name in ("e4m3fnuz", "e5m2fnuz", "e4m3fn", "e5m2")]
NARROW = [np.float16, ml_dtypes.bfloat16, *FP8]
F143 = FP8[0]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_same_bits(got, expected):
    assert got.dtype == expected.dtype
    nan = np.isnan(expected.astype(np.float32))
    np.testing.assert_array_equal(np.isnan(got.astype(np.float32)), nan)
    assert got[~nan].tobytes() == expected[~nan].tobytes()


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("source", NARROW)
def test_every_narrow_value_matches_ml_dtypes(source, isa):
    size = np.dtype(source).itemsize
    a = np.arange(256**size).astype(f"u{size}").view(source)
    for to in [np.float64, np.float32, *NARROW, np.bool_]:
        assert_same_bits(tw.cast(a, to, isa=isa), a.astype(np.float32).astype(to))


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("repeats", [1, 67])
@pytest.mark.parametrize(
    ("values", "to", "expected"),
    [
        (np.float64([63343.99805, 1 + 2**-11 + 2**-52]), np.float16, [63328, 1.0009765625]),
        (np.uint64([0x7FF0000000000001]).view(np.float64), np.float16, [np.nan]),
        (np.uint32([0x7F800001]).view(np.float32), ml_dtypes.bfloat16, [np.nan]),
        (np.float32([np.nan, np.inf, 3e9, -3e9]), np.int32, [0, 2**31 - 1, 2**31 - 1, -(2**31)]),
        (np.float32([-2, -1.5, -0.5, 0.5, 1.5]), np.uint8, [0, 0, 0, 0, 1]),
        (np.float32([0.5, 2.5, 0, -1, -0.0, np.nan]), np.bool_, [1, 1, 0, 1, 0, 1]),
    ],
)
def test_awkward_values_have_one_result_in_whole_vectors_and_in_tails(values, to, expected, repeats, isa):
    got = tw.cast(np.tile(values, repeats), to, isa=isa)
    np.testing.assert_array_equal(got.astype(np.float64), expected * repeats)


@pytest.mark.parametrize("dtype", FP8)
def test_a_scale_is_undone_by_casting_back(dtype):
    a = randn(1000) * 1e-3
    scale = tw.best_scale(a, dtype)
    assert np.abs(a).max() / 2.0**scale <= float(ml_dtypes.finfo(dtype).max) < np.abs(a).max() / 2.0 ** (scale - 1)
    narrow = tw.cast(a, dtype, scale=scale)
    assert_same_bits(narrow, np.ldexp(a, -scale).astype(dtype))
    assert_same_bits(tw.cast(narrow, "float32", scale=scale), np.ldexp(narrow.astype(np.float32), scale))
    assert_same_bits(tw.cast(narrow, F143, scale=(scale, scale + 9)), (narrow.astype(np.float32) / 512).astype(F143))


def test_results_keep_the_order_of_axes_and_out_has_any_strides():
    a = channels_last(randn(2, 5, 7, 3))
    assert tw.cast(a, np.float16).strides == tuple(stride // 2 for stride in a.strides)
    out = np.zeros((2, 5, 7, 6), np.float64)
    part = out[..., ::-2]
    assert tw.cast(a[::-1], out=part) is part
    np.testing.assert_array_equal(part, a[::-1])
    assert not out[..., ::2].any()
    assert tw.cast(np.array(2.5), "int8").shape == () and tw.cast(np.zeros((0, 3)), F143).shape == (0, 3)


def test_short_arrays_are_cast_and_checked_as_long_ones_are():
    a = randn(3, 11)
    for to in NARROW:
        assert_same_bits(tw.cast(a, to, out=np.empty(a.shape, to)), a.astype(to))
        assert_same_bits(tw.cast(a, out=np.empty(a.shape, to, order="F")), a.astype(to))
    frozen = np.empty(a.shape)
    frozen.flags.writeable = False
    for out, message in [(np.empty((11, 3)), "out has shape"), (frozen, "read-only")]:
        with pytest.raises(ValueError, match=message):
            tw.cast(a, out=out)


def test_saturation_and_stochastic_rounding():
    assert tw.cast(np.array([300, -1]), np.uint8).tolist() == [44, 255]
    assert tw.cast(np.array([300, -1]), np.uint8, saturate=True).tolist() == [255, 0]
    assert tw.cast(np.array([1e9, -np.inf]), F143, saturate=True).astype(float).tolist() == [240, -240]
    a = np.full(300_000, 8.3, np.float32)
    first, again, other = (
        tw.cast(a, F143, rounding="stochastic", seed=seed, threads=threads).astype(float)
        for seed, threads in [(1, 1), (1, 3), (2, 1)]
    )
    assert abs(first.mean() - 8.3) < 0.005 and (first == again).all() and (first != other).any()


def test_accuracy_tells_whether_values_survive():
    a = np.array([1.0, 8.25, 500.0, 1e-9])
    found = tw.cast_accuracy(a, F143, rtol=0.04, saturate=True)
    assert [found[key] for key in ("survives", "beyond_tolerance", "overflowed", "underflowed")] == [False, 2, 1, 1]
    assert found["max_error"] == 260
    assert tw.cast_accuracy(a, F143, rtol=0.04, atol=1e-6, scale=2)["survives"]


def test_metadata_bytes_hold_the_format_and_the_scale():
    assert tw.to_metadata(F143, -1) == 0xBF and tw.to_metadata("f152") == 0
    assert tw.from_metadata(0x20) == (np.dtype(FP8[1]), -32)


def test_pytorch_tensors_and_types():
    torch = pytest.importorskip("torch")
    a = torch.from_numpy(randn(4, 33))
    for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.float16):
        assert torch.equal(tw.cast(a, dtype).float(), a.to(dtype).float())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: tw.cast(a), TypeError, "needs dtype or out"),
        (lambda a: tw.cast(a, "float12"), TypeError, "not a number format"),
        (lambda a: tw.cast(a, np.complex64), TypeError, "not a number format"),
        (lambda a: tw.cast(a, F143, scale=32), ValueError, "from -32 to 31"),
        (lambda a: tw.cast(a, F143, scale=2**70), ValueError, "out of range"),
        (lambda a: tw.cast(a, F143, scale=0.5), TypeError, "scale is 0.5; it must be an integer"),
        (lambda a: tw.cast(a, "f16", scale=1), ValueError, "float16 has none"),
        (lambda a: tw.cast(a.astype(F143), F143, scale=1), ValueError, "as a pair"),
        (lambda a: tw.cast(a, "int8", rounding="stochastic"), TypeError, "needs a float format"),
        (lambda a: tw.cast(a, "f16", rounding="up"), ValueError, "rounding is"),
        (lambda a: tw.cast(a, "f16", out=np.empty(4)), TypeError, "out holds float64"),
        (lambda a: tw.cast(a, out=np.empty(5)), ValueError, "out has shape"),
        (lambda a: tw.cast(a, out=a.view(np.int32)), ValueError, "overlaps"),
        (lambda a: tw.best_scale(a, "f16"), TypeError, "only FP8"),
        (lambda a: tw.cast_accuracy(a, "f16", rtol=-1), ValueError, "negative"),
        (lambda a: tw.from_metadata(256), ValueError, "out of range"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(randn(4))


def test_a_forked_child_casts_too():
    script = """
        a = randn(640_000).astype(np.float64)
        expected = tw.cast(a, np.float32, threads=2)
        if (child := os.fork()) == 0:
            os._exit(int((tw.cast(a, np.float32, threads=2) != expected).any()))
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(script) == "0"


def test_nothing_is_touched_past_the_end_of_a_tensor():
    script = """
        import ctypes, mmap, ml_dtypes

        def at_a_guard_page(count, dtype):
            pages = mmap.mmap(-1, 2 * mmap.PAGESIZE)
            guard = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + mmap.PAGESIZE
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), mmap.PAGESIZE, 0) == 0
            kept.append(pages)
            array = np.frombuffer(pages, np.uint8, mmap.PAGESIZE).view(dtype)[-count:]
            array[:] = 1
            return array

        kept, types = [], ["float64", "float32", "float16", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, "int8"]
        for isa, count, dtype in itertools.product(ISAS, (1, 9, 51), types):
            a = at_a_guard_page(count, dtype)
            for to in types:
                assert (tw.cast(a, out=at_a_guard_page(count, to), isa=isa) == 1).all()
            for shape, axis in itertools.product([(count, 1), (-1, min(3, count))], (0, 1)):
                assert (tw.reduce(a.reshape(shape), "max", axis, isa=isa) == 1).all()
            assert (tw.elementwise("exp(a - 1)", {"a": a}, out=at_a_guard_page(count, "float32"), isa=isa) == 1).all()
        print("whole")
    """
    assert run_python(script) == "whole"
