"""Trains a small network on scikit-learn's digits with the PyTorch plug-in, alone or on several ranks.

python examples/train_digits.py
torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/train_digits.py
"""

import argparse
import os
from typing import Any

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from tilewright.torch import accelerate
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

BATCH = 64


def digits() -> tuple[Any, Any]:
    """1280 images to train on, and the other 517 to test."""
    data = load_digits()
    order = torch.randperm(len(data.target), generator=torch.Generator().manual_seed(0))
    images, labels = torch.tensor(data.images / 16).float()[order, None], torch.tensor(data.target)[order]
    return (images[:1280], labels[:1280]), (images[1280:], labels[1280:])


def network() -> Any:
    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.ReLU()]
    layers += [nn.Conv2d(32, 32, 3, padding=1, groups=32), nn.ReLU(), nn.Flatten(), nn.Linear(512, 10)]
    return nn.Sequential(*layers)


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    cli.add_argument("--epochs", type=int, default=10)
    cli.add_argument("--workers", type=int, default=0, help="data loader processes")
    cli.add_argument("--stock", action="store_true", help="leave the plug-in out")
    cli.add_argument("--gradients", help="save the first step's gradients to this file")
    args = cli.parse_args()

    net = network() if args.stock else accelerate(network())
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if ranks > 1:
        dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(net) if ranks > 1 else net
    train, (images, labels) = digits()
    share = TensorDataset(*(tensor[rank::ranks] for tensor in train))
    loader = DataLoader(share, BATCH // ranks, num_workers=args.workers, persistent_workers=args.workers > 0)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)

    for epoch in range(args.epochs):
        for step, (x, y) in enumerate(loader):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            if args.gradients and epoch == step == rank == 0:
                torch.save([parameter.grad for parameter in net.parameters()], args.gradients)
            optimizer.step()
    if rank == 0:
        with torch.inference_mode():
            print(f"accuracy {(net(images).argmax(1) == labels).float().mean():.4f}")
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
