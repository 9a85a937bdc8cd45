"""A PyTorch SGD step, or a forward pass, with and without the plug-in. Each side gets its faster layout."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import harness
from harness import Case, Run

BATCHES = {"resnet18": 8, "mobilenet_v2": 8, "convnext_atto": 8, "resnext50_32x4d": 4}
MORE = {"efficientnet_b0": 8, "mobilenet_v3_large": 8, "regnet_y_400mf": 8, "densenet121": 4, "vgg11_bn": 2}


def network(name: str) -> Any:
    """Seeded weights, and running statistics that keep activations near 1."""
    import timm
    import torch
    from torchvision import models

    torch.manual_seed(0)
    net = models.get_model(name) if name in models.list_models() else timm.create_model(name)
    for layer in net.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.2, 0.6)
    with torch.no_grad():
        net(torch.randn(2, 3, 128, 128))
    return net


def runs(case: Case, args: argparse.Namespace, convert: Callable[[Any], Any]) -> list[Run]:
    import torch

    def step(net: Any, x: Any, optimizer: Any) -> Any:
        with torch.inference_mode(args.inference), torch.autocast("cpu", enabled=args.autocast):
            y = net(x).float()
        if not args.inference:
            optimizer.zero_grad()
            y.square().mean().backward()
            optimizer.step()
        # Training steps drift apart, so only a forward pass in float32 can be compared.
        return y if args.inference and not args.autocast else None

    def in_layout(layout: Any) -> Run:
        net = convert(network(case["name"]).train(not args.inference).to(memory_format=layout))
        x = torch.randn(case["batch"], 3, 128, 128).to(memory_format=layout)
        call = partial(step, torch.compile(net) if args.compile else net, x, torch.optim.SGD(net.parameters(), 1e-4))
        # The heap takes a few steps to stop growing.
        for _ in range(2):
            call()
        return Run(call, str(layout).removeprefix("torch."))

    layouts = {"first": torch.contiguous_format, "last": torch.channels_last}
    return [in_layout(layout) for name, layout in layouts.items() if args.layout in (None, name)]


def accelerated(net: Any) -> Any:
    from tilewright.torch import accelerate

    return accelerate(net)


def main() -> None:
    cli = harness.parser(__doc__, budget=0.3, rounds=2)
    cli.add_argument("--inference", action="store_true", help="time the forward pass alone")
    cli.add_argument("--autocast", action="store_true", help="in bfloat16")
    cli.add_argument("--compile", action="store_true", help="under torch.compile")
    cli.add_argument("--layout", choices=["first", "last"], help="keep to one layout")
    args = cli.parse_args()
    families = {"main": BATCHES, "more": MORE}
    cases = [{"name": name, "family": key, "batch": n} for key, nets in families.items() for name, n in nets.items()]
    cases = harness.keep(cases, args.only)
    engines = {"pytorch": partial(runs, convert=lambda net: net), "tilewright": partial(runs, convert=accelerated)}
    results = harness.compare(cases, engines, args, mode=[args.inference, args.autocast, args.compile, args.layout])
    harness.print_rows(cases, results)
    harness.print_summary(cases, results)


if __name__ == "__main__":
    main()
