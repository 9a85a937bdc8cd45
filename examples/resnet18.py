"""Classifies a photograph with a trained ResNet-18, every convolution by Tilewright, and compares with PyTorch.

    pip install . timm scikit-image
    python examples/resnet18.py [PHOTOGRAPH]

The weights are timm/resnet18.a1_in1k, which timm fetches from Hugging Face. The default photograph is scikit-image's
of Chelsea the cat (by Stefan van der Walt, CC0).
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tilewright as tw
import timm
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps

Array = NDArray[np.float32]
TOLERANCE = 1e-4


class ConvNorm:
    """A convolution with its batch normalisation folded into the weights and a bias."""

    def __init__(self, conv: Any, norm: Any) -> None:
        scale = norm.weight / torch.sqrt(norm.running_var + norm.eps)
        self.weights = tw.pack((conv.weight * scale[:, None, None, None]).numpy())
        self.bias: Array = (norm.bias - norm.running_mean * scale).numpy()
        self.stride, self.padding = conv.stride, conv.padding

    def __call__(self, x: Array, activation: str | None = "relu", residual: Array | None = None) -> Array:
        return tw.conv(x, self.weights, self.bias, self.stride, self.padding, activation=activation, residual=residual)


def max_pool(x: Array) -> Array:
    """3x3, with stride 2 and padding 1."""
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))[:, :, ::2, ::2]
    return np.asarray(windows.max(axis=(4, 5)))


def resnet18(model: Any, x: Array) -> Array:
    """The logits. PyTorch's model serves only to hold the weights."""
    x = max_pool(ConvNorm(model.conv1, model.bn1)(x))
    for block in [*model.layer1, *model.layer2, *model.layer3, *model.layer4]:
        shortcut = x if block.downsample is None else ConvNorm(*block.downsample)(x, activation=None)
        x = ConvNorm(block.conv2, block.bn2)(ConvNorm(block.conv1, block.bn1)(x), residual=shortcut)
    # A convolution with no spatial axes is a fully connected layer.
    pooled: Array = np.asarray(x.mean(axis=(2, 3)))
    return tw.conv(pooled, model.fc.weight.numpy(), model.fc.bias.numpy())


def photograph(path: Path | None) -> Any:
    if path:
        return ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    import skimage.data

    return Image.fromarray(skimage.data.chelsea())


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cli.add_argument("photograph", nargs="?", type=Path)
    try:
        picture = photograph(cli.parse_args().photograph)
    except OSError as error:
        sys.exit(str(error))
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().requires_grad_(False)
    image = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(picture)[None]

    logits, expected = resnet18(model, image.numpy())[0], model(image).numpy()[0]

    chances, labels = torch.from_numpy(logits).softmax(0), timm.data.ImageNetInfo()
    for index in np.argsort(-logits)[:5]:
        print(f"{chances[index]:6.1%}  {labels.index_to_description(int(index))}")
    difference = np.abs(logits - expected).max()
    print(f"largest difference from PyTorch's logits: {difference:.1e}")
    if not difference <= TOLERANCE:
        sys.exit(f"that is over {TOLERANCE}")


if __name__ == "__main__":
    main()
