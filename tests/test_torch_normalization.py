"""Batch normalisation and the clamp fused into it, against PyTorch in float64."""

import copy

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from tilewright.torch import accelerate, batch_norm  # noqa: E402
from torch import nn  # noqa: E402
from torch_support import assert_same, operators_of, with_gradients  # noqa: E402


def pair(shape, activation=nn.ReLU6, **settings):
    """An accelerated block, and a stock one in float64."""
    torch.manual_seed(0)
    net = nn.Sequential(getattr(nn, f"BatchNorm{max(len(shape) - 2, 1)}d")(shape[1], **settings), activation())
    for parameter in net.parameters():
        nn.init.uniform_(parameter, -3, 3)
    return accelerate(copy.deepcopy(net)), net.double()


def assert_alike(ours, stock, x):
    x.requires_grad_()
    got = with_gradients(ours, [x], parameters=list(ours.parameters()))
    expected = with_gradients(stock, [x.double()], parameters=list(stock.parameters()))
    assert_same([*got, *ours.buffers()], [*expected, *stock.buffers()])
    assert got[0].stride() == x.stride()


@pytest.mark.parametrize("shape", [(9, 5), (3, 4, 37), (2, 19, 5, 3), (3, 32, 30, 25), (2, 3, 4, 5, 6), (4, 1, 3, 3)])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("activation", [nn.Identity, nn.ReLU, nn.ReLU6])
def test_training_then_evaluation(shape, last, activation):
    ours, stock = pair(shape, activation)
    orders = {4: torch.channels_last, 5: torch.channels_last_3d} if last else {}
    x = torch.empty(shape, memory_format=orders.get(len(shape), torch.contiguous_format)).normal_(1, 2)
    assert_alike(ours, stock, x)
    assert_alike(ours.eval(), stock.eval(), x)
    assert not {"aten::batch_norm", "aten::relu", "aten::hardtanh"} & operators_of(ours, x)


@pytest.mark.parametrize("settings", [{"affine": False}, {"momentum": None}, {"track_running_stats": False}], ids=str)
def test_settings(settings):
    ours, stock = pair((4, 3, 5, 5), **settings)
    for training in (True, True, False):
        assert_alike(ours.train(training), stock.train(training), torch.randn(4, 3, 5, 5))


@pytest.mark.parametrize("first", [1000.0, 1e6])
def test_the_variance_survives_a_large_mean_and_an_outlier(first):
    x = torch.randn(50000, 2) + 1000
    x[0] = first
    mean, variance = torch.zeros(2), torch.zeros(2)
    batch_norm(x, mean, variance, training=True, momentum=1)
    assert_same([mean, variance], [x.double().mean(0), x.double().var(0)])


@pytest.mark.parametrize("training", [False, True])
def test_nan_stays_where_pytorch_has_it(training):
    ours, stock = (net.train(training) for net in pair((4, 3, 5), nn.ReLU))
    x = torch.randn(4, 3, 5)
    x[1, 1, 1] = torch.nan
    got, expected = with_gradients(ours, [x.requires_grad_()]), with_gradients(stock, [x.double()])
    torch.testing.assert_close(got, expected, equal_nan=True, check_dtype=False, atol=1e-4, rtol=0)


@pytest.mark.parametrize("training", [False, True])
def test_second_derivatives(training):
    def penalty_gradients(net, x):
        (dx,) = torch.autograd.grad(net.train(training)(x.requires_grad_()).pow(3).sum(), x, create_graph=True)
        return torch.autograd.grad(dx.square().sum(), [x, *net.parameters()])

    ours, stock = pair((4, 3, 5, 5))
    x = torch.randn(4, 3, 5, 5)
    assert_same(penalty_gradients(ours, x), penalty_gradients(stock, x.double()))


@pytest.mark.parametrize("activation", [nn.ReLU, nn.ReLU6, nn.SiLU, nn.GELU, nn.Hardswish, nn.LeakyReLU, nn.Softplus])
@pytest.mark.parametrize("norm", [nn.BatchNorm2d, lambda n: nn.BatchNorm2d(n, affine=False), None])
@pytest.mark.parametrize("bias", [False, True])
def test_inference_folds_them_into_the_convolution(activation, norm, bias):
    torch.manual_seed(0)
    stock = nn.Sequential(nn.Conv2d(4, 6, 3, groups=2, bias=bias), *([norm(6)] if norm else []), activation()).eval()
    ours, x = accelerate(copy.deepcopy(stock)), torch.randn(2, 4, 9, 8).to(memory_format=torch.channels_last)
    for _ in range(2):
        for tensor in stock.state_dict().values():
            tensor.copy_(torch.rand(tensor.shape) + 0.5)
        ours.load_state_dict(stock.state_dict())
        with torch.inference_mode():
            assert_same([ours(x)], [stock(x)])
            assert ours(x).stride() == stock(x).stride()
    with torch.no_grad():
        assert not {"aten::empty_like", "aten::silu", "aten::gelu", "aten::relu"} & operators_of(ours, x)
        assert_same([ours.train()(x), *ours.buffers()], [stock.train()(x), *stock.buffers()])


def test_the_rest_goes_to_pytorch():
    gaps = torch.randn(4, 3, 10)[..., ::2]
    assert torch.equal(batch_norm(gaps, None, None, training=True), F.batch_norm(gaps, None, None, training=True))
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        accelerate(nn.BatchNorm1d(3))(torch.randn(1, 3))
    with pytest.raises(ValueError, match="expected 4D"):
        accelerate(nn.BatchNorm2d(3))(torch.randn(2, 3))
