"""The PyTorch operators and functional forms, under PyTorch's own checks."""

import pytest

torch = pytest.importorskip("torch")

import tilewright.torch as twt  # noqa: E402
import torch.nn.functional as F  # noqa: E402
from torch_support import assert_same, operators_of, with_gradients  # noqa: E402

NAMES = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]
LAYERS = [
    ("conv1d", (2, 4, 7), (6, 2, 3), {"stride": 2, "padding": 4, "groups": 2}),
    ("conv2d", (2, 3, 5, 4), (3, 1, 2, 3), {"padding": "same", "dilation": (1, 2), "groups": 3}),
    ("conv3d", (1, 2, 4, 3, 3), (2, 2, 2, 2, 2), {"stride": (3, 1, 2), "padding": 1}),
    ("conv_transpose1d", (2, 2, 4), (2, 3, 3), {"stride": 2, "dilation": 2, "output_padding": 1, "groups": 2}),
    ("conv_transpose2d", (1, 1, 4, 3), (1, 2, 3, 4), {"stride": 2, "padding": 1, "output_padding": 1}),
    ("conv_transpose3d", (1, 2, 2, 3, 2), (2, 1, 2, 2, 2), {"stride": (2, 1, 3)}),
]
layers = pytest.mark.parametrize(("name", "x", "w", "settings"), LAYERS, ids=NAMES)
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def operands(name, x, w, settings, dtype=torch.float32):
    torch.manual_seed(0)
    outputs = w[1] * settings.get("groups", 1) if "transpose" in name else w[0]
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in (x, w, outputs)]


@pytest.fixture(scope="module")
def op_infos():
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    return {info.name.removeprefix("nn.functional."): info for info in op_db if info.name.startswith("nn.functional.")}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_pytorchs_sample_inputs(op_infos, name, dtype):
    samples = list(op_infos[name].sample_inputs("cpu", dtype, requires_grad=True))
    assert samples
    for sample in [*samples, *(sample.noncontiguous() for sample in samples)]:
        arguments = [sample.input, *sample.args]
        got = with_gradients(getattr(twt, name), arguments, sample.kwargs)
        wide = [a.detach().double().requires_grad_() if torch.is_tensor(a) else a for a in arguments]
        assert_same(got, with_gradients(getattr(F, name), wide, sample.kwargs), dtype)
        if sample.input.numel():
            assert "tilewright::convolution" in operators_of(getattr(twt, name), *arguments, **sample.kwargs)


@pytest.mark.parametrize("name", ["conv1d", "conv2d", "conv3d"])
def test_pytorchs_error_inputs(op_infos, name):
    for case in op_infos[name].error_inputs("cpu"):
        sample = case.sample_input
        with pytest.raises(case.error_type, match=case.error_regex):
            getattr(twt, name)(sample.input, *sample.args, **sample.kwargs)


@layers
def test_first_and_second_derivatives(name, x, w, settings):
    inputs = operands(name, x, w, settings, torch.float64)

    def function(*tensors):
        return getattr(twt, name)(*tensors, **settings)

    assert "Tilewright" in function(*inputs).grad_fn.name()
    assert torch.autograd.gradcheck(function, inputs, check_batched_grad=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs, check_batched_grad=True)


@pytest.mark.parametrize("computed", range(3))
@pytest.mark.parametrize("transposed", [False, True])
def test_opcheck(computed, transposed):
    # With one input channel, strides that differ between the fake kernel and the real one go unseen by shape alone.
    shapes = [(1, 1, 4, 3), (1, 2, 3, 4), (1, 2, 8, 7)] if transposed else [(2, 4, 7, 6), (6, 2, 3, 3), (2, 6, 4, 3)]
    tensors = [None if at == computed else torch.randn(shape, requires_grad=True) for at, shape in enumerate(shapes)]
    bias = torch.randn(shapes[2][1], requires_grad=True) if computed == 2 else None
    geometry = [2, 2], [1, 1, 1, 1], [1, 1], transposed, [int(transposed)] * 2, 1 if transposed else 2
    torch.library.opcheck(torch.ops.tilewright.convolution, (*tensors, bias, shapes[computed], transposed, *geometry))


@pytest.mark.parametrize("x_last", [False, True])
@pytest.mark.parametrize("w_last", [False, True])
@pytest.mark.parametrize("kernel", [1, 3])
def test_results_lie_as_pytorchs_do(x_last, w_last, kernel):
    orders = {False: torch.contiguous_format, True: torch.channels_last}
    x = torch.randn(2, 4, 5, 6).to(memory_format=orders[x_last])
    w = torch.randn(4, 4, kernel, kernel).to(memory_format=orders[w_last]).requires_grad_()
    for name in ("conv2d", "conv_transpose2d"):
        y = getattr(twt, name)(x, w)
        assert y.stride() == getattr(F, name)(x, w).stride()
        assert kernel == 1 or torch.autograd.grad(y.sum(), w)[0].stride() == w.stride()


def test_a_narrow_bias_gradient_does_not_stall():
    x, w, bias = (torch.ones(s, dtype=torch.bfloat16, requires_grad=True) for s in [(1, 1, 80, 80), (2, 1, 3, 3), 2])
    twt.conv2d(x, w, bias, stride=2, padding=1).sum().backward()
    assert bias.grad.tolist() == [1600, 1600]


def test_frozen_weights_keep_no_activations():
    x, w = torch.randn(1, 2, 5, requires_grad=True), torch.randn(2, 2, 3)
    y = twt.conv1d(x, w)
    assert [tensor is w for tensor in y.grad_fn.saved_tensors if tensor is not None] == [True]


@pytest.mark.parametrize(
    ("x", "w"),
    [
        (torch.ones(1, 2, 4, dtype=torch.complex64), torch.ones(2, 2, 3, dtype=torch.complex64)),
        (torch.ones(1, 2, 4, dtype=torch.int64), torch.ones(2, 2, 3, dtype=torch.int64)),
        (torch.ones(1, 2, 4, device="meta"), torch.ones(2, 2, 3, device="meta")),
        (torch.ones(0, 2, 4), torch.ones(2, 2, 3)),
    ],
    ids=["complex", "integer", "another device", "empty"],
)
def test_the_rest_goes_to_pytorch(x, w):
    assert "tilewright::convolution" not in operators_of(twt.conv1d, x, w)
    torch.testing.assert_close(twt.conv1d(x, w), F.conv1d(x, w))


def test_function_transforms_work():
    x, w = torch.randn(3, 1, 2, 5), torch.randn(2, 2, 3)

    def per_sample_gradients(conv):
        return torch.func.vmap(torch.func.grad(lambda w, x: conv(x, w).square().sum()), (None, 0))(w, x)

    torch.testing.assert_close(per_sample_gradients(twt.conv1d), per_sample_gradients(F.conv1d))


@pytest.mark.parametrize("shape", [(64, 256), (4, 16, 256)])
def test_linear(shape):
    torch.manual_seed(0)
    arguments = [torch.randn(size, requires_grad=True) for size in (shape, (130, 256), 130)]
    assert "tilewright::convolution" in operators_of(twt.linear, *arguments)
    assert_same(with_gradients(twt.linear, arguments), with_gradients(F.linear, arguments))
