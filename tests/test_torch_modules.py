"""`accelerate` changes a model's speed and nothing else."""

import copy
import io
import pickle

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from tilewright.torch import accelerate, replaced, restore  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn.utils import parametrizations, parametrize, prune  # noqa: E402
from torch_support import assert_accelerated_like_stock, assert_same, operators_of, with_gradients  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Standardized(nn.Conv2d):
    def forward(self, x):
        return F.conv2d(x, weight=self.weight - self.weight.mean(), bias=self.bias, padding=self.padding)


class Causal(nn.Conv1d):
    def forward(self, x):
        return super().forward(F.pad(x, (self.kernel_size[0] - 1, 0)))


class Doubled(nn.Conv2d):
    def _conv_forward(self, x, weight, bias):
        return super()._conv_forward(x, 2 * weight, bias)


class Blur(nn.Module):
    def forward(self, x):
        return torch.nn.functional.conv2d(x, x.new_full((4, 1, 2, 2), 0.25), groups=4)


def network():
    block = nn.Conv2d(4, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(inplace=True)
    return nn.Sequential(*block, Standardized(8, 4, 3), nn.ConvTranspose2d(4, 2, 2, stride=2), nn.Flatten())


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("padding", [2, "same", "valid"])
@pytest.mark.parametrize("batch", [(), (2,)], ids=["unbatched", "batched"])
def test_every_padding(rank, mode, padding, batch):
    layer = getattr(nn, f"Conv{rank}d")(4, 6, 4, padding=padding, groups=2, padding_mode=mode)
    assert_accelerated_like_stock(layer, torch.randn(*batch, 4, *[5] * rank, requires_grad=True))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_transposed_layers(rank):
    layer = getattr(nn, f"ConvTranspose{rank}d")(4, 6, 3, stride=2, padding=1, groups=2)
    x = torch.randn(2, 4, *[3] * rank, requires_grad=True)
    assert_accelerated_like_stock(layer, x)
    expected = layer(x[0], output_size=[6] * rank)
    assert_same([accelerate(layer)(x[0], output_size=[6] * rank)], [expected])


@pytest.mark.parametrize("make", [lambda: Standardized(4, 4, 3), lambda: Doubled(4, 4, 3), Blur])
def test_modules_that_call_the_functional_forms(make):
    assert_accelerated_like_stock(make(), torch.randn(2, 4, 6, 6, requires_grad=True))


def test_a_subclass_that_calls_its_base():
    assert_accelerated_like_stock(Causal(4, 4, 3), torch.randn(2, 4, 6))


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_network_in_either_layout(order):
    assert_accelerated_like_stock(network().to(memory_format=order), torch.randn(2, 4, 6, 6).to(memory_format=order))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast(dtype):
    with torch.autocast("cpu", dtype):
        assert_accelerated_like_stock(nn.Conv2d(4, 6, 3), torch.randn(2, 4, 6, 6, requires_grad=True), dtype)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_state_is_unchanged_and_results_follow_the_weights(mode):
    stock, x = nn.Conv2d(3, 6, 5), torch.randn(1, 3, 8, 8)
    layer = copy.deepcopy(stock)
    weight = layer.weight
    assert accelerate(layer) is layer
    assert layer.weight is weight
    assert isinstance(layer, nn.Conv2d)
    assert repr(layer) == repr(stock)
    torch.testing.assert_close(layer.state_dict(), stock.state_dict())
    saved = io.BytesIO()
    torch.save(layer.state_dict(), saved)
    twin, before = copy.deepcopy(layer), stock(x)

    changes = [
        lambda net: net.weight.detach().mul_(2),
        lambda net: net.weight.data.add_(1),  # which no version counter sees
        lambda net: net.weight.detach().numpy().fill(0.5),
        lambda net: net.load_state_dict(torch.load(io.BytesIO(saved.getvalue()))),
    ]
    for change in changes:
        change(stock)
        change(layer)
        with mode():
            assert_same([layer(x), twin(x)], [stock(x), before])


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_copies_stay_accelerated(clone):
    net, x = accelerate(network().eval()), torch.randn(2, 4, 6, 6)
    twin = clone(net)
    assert list(replaced(twin)) == list(replaced(net))
    assert torch.equal(twin(x), net(x))


def test_hooks_run():
    net, seen = network(), []
    net[0].register_forward_pre_hook(lambda *_: seen.append("before"))
    accelerate(net)
    net[1].register_forward_hook(lambda _, __, y: seen.append(f"negative: {bool(y.min() < 0)}"))
    net[2].register_forward_pre_hook(lambda *_: seen.append("activation"))
    net[0].register_full_backward_hook(lambda *_: seen.append("backward"))
    net(torch.randn(2, 4, 6, 6, requires_grad=True)).sum().backward()
    assert seen == ["before", "negative: True", "activation", "backward"]


def test_what_was_replaced_is_told_and_undone():
    net = nn.ModuleDict({"a": nn.Conv1d(1, 1, 1), "b": nn.Dropout(), "c": nn.ModuleList([Blur()])})
    assert list(replaced(accelerate(accelerate(net)))) == ["a", "c.0"]
    assert replaced(restore(net)) == {}
    assert type(net["a"]) is nn.Conv1d
    with pytest.raises(TypeError, match="must be a torch"):
        accelerate(net.state_dict())


@pytest.mark.parametrize("first", [False, True])
def test_parametrizations_come_and_go(first):
    layer, x = nn.Conv1d(4, 4, 3), torch.randn(2, 4, 6)
    expected = layer(x)
    accelerate(parametrizations.weight_norm(accelerate(layer) if first else layer))
    for _ in range(2):
        assert_same([layer(x)], [expected])
        assert "tilewright::convolution" in operators_of(layer, x)
        assert list(replaced(layer)) == [""]
        if parametrize.is_parametrized(layer):
            parametrize.remove_parametrizations(layer, "weight")


def test_pruned_and_lazy_layers():
    x = torch.randn(2, 4, 6, 6)
    pruned = prune.l1_unstructured(nn.Conv2d(4, 4, 3), "weight", 0.5)
    expected = pruned(x)
    assert_same([accelerate(pruned)(x)], [expected])
    lazy = accelerate(nn.LazyConv2d(4, 3))
    assert_same([lazy(x)], [F.conv2d(x, lazy.weight, lazy.bias)])
    assert "tilewright::convolution" in operators_of(lazy, x)


@pytest.mark.parametrize("dynamic", [False, True])
def test_compile_has_no_graph_breaks(dynamic):
    stock, graphs = network().to(memory_format=torch.channels_last), []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch.compiler.reset()
    ours = torch.compile(accelerate(copy.deepcopy(stock)), fullgraph=True, dynamic=dynamic, backend=backend)
    for size in (9, 11) if dynamic else (9,):
        x = torch.randn(3, 4, size, size, requires_grad=True)
        with torch._dynamo.config.patch(error_on_recompile=True):
            assert_same(*(with_gradients(net, [x], parameters=list(net.parameters())) for net in (ours, stock)))
    assert {code.count("torch.ops.tilewright.convolution") for code in graphs} == {3}


def test_compile_with_inductor():
    stock, x = nn.Sequential(nn.ConvTranspose2d(1, 2, (3, 4), 2, 1, 1, bias=False)), torch.randn(1, 1, 4, 3)
    ours = torch.compile(accelerate(copy.deepcopy(stock)), fullgraph=True)
    assert_same(*(with_gradients(net, [x], parameters=list(net.parameters())) for net in (ours, stock)))


def test_exported_models_need_only_pytorch():
    stock, x = network().eval(), torch.randn(2, 4, 6, 6)
    exported = torch.export.export(accelerate(copy.deepcopy(stock)), (x,)).module()
    assert_same([exported(x)], [stock(x)])
    assert "tilewright" not in exported.code


def test_symbolic_tracing():
    stock, x = network().eval(), torch.randn(2, 4, 6, 6)
    assert_same([torch.fx.symbolic_trace(accelerate(copy.deepcopy(stock)))(x)], [stock(x)])
