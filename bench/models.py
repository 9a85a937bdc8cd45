"""Exported networks beside ONNX Runtime: trained ones on real input, and many architectures with seeded weights.

The photograph is scikit-image's of Chelsea the cat. The speech is synthesised by espeak-ng, which must be installed.
"""

import argparse
import io
import subprocess
import sys
import wave
from collections.abc import Callable
from functools import partial
from typing import Any

import harness
import networks
import numpy as np
import onnxruntime
import tilewright as tw
import torch

TOLERANCE = 1e-4
SEGMENTATION = {"weights_backbone": None}
ARCHITECTURES: dict[str, dict[str, Any]] = {
    "torchvision/squeezenet1_1": {},
    "torchvision/shufflenet_v2_x1_0": {},
    "torchvision/mobilenet_v3_small": {},
    "torchvision/regnet_y_400mf": {},
    "torchvision/googlenet": {"aux_logits": False, "init_weights": False},
    "torchvision/lraspp_mobilenet_v3_large": SEGMENTATION,
    "torchvision/deeplabv3_mobilenet_v3_large": SEGMENTATION,
    "timm/vit_tiny_patch16_224": {},
    "timm/tf_efficientnet_lite0": {},
    "timm/poolformer_s12": {},
    "timm/mobilevit_xxs": {},
    "torchvision/densenet121": {},
    "timm/swin_tiny_patch4_window7_224": {},
}
Example = tuple[Callable[[], Any], harness.Array]


def resnet50() -> Example:
    import skimage.data
    import timm
    from PIL import Image

    net = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    return lambda: net, transform(Image.fromarray(skimage.data.chelsea()))[None].numpy()


def whisper() -> Example:
    import transformers

    words = "The quick brown fox jumps over the lazy dog, and then it goes home for tea."
    with wave.open(io.BytesIO(subprocess.check_output(["espeak-ng", "--stdout", words]))) as sound:
        samples = np.frombuffer(sound.readframes(10**7), np.int16) / 32768
        speech = np.interp(np.arange(0, len(samples), sound.getframerate() / 16000), np.arange(len(samples)), samples)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")
    features = extractor(speech, sampling_rate=16000, return_tensors="np").input_features
    return lambda: transformers.WhisperModel.from_pretrained(
        "openai/whisper-tiny", use_kernels=False
    ).encoder.eval(), features


def seeded(name: str) -> Example:
    case = {"model": name, "input": [1, 3, 224, 224], "arguments": ARCHITECTURES[name]}
    return partial(networks.module, case), networks.sample(case)


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("only", nargs="*", default=[""], help="keep the models whose name contains one of these")
    cli.add_argument("--torchscript", action="store_true", help="use PyTorch's older exporter, at opset 17")
    args = cli.parse_args()
    examples = {"trained/resnet50.a1_in1k": resnet50, "trained/whisper-tiny": whisper}
    examples |= {name: partial(seeded, name) for name in ARCHITECTURES}
    exporter = {"dynamo": False, "opset_version": 17} if args.torchscript else {"verbose": False}
    worst = 0.0
    for name, example in examples.items():
        if not any(part in name for part in args.only):
            continue
        build, x = example()
        path = networks.FOLDER / f"{name.split('/')[1]}{'-17' if args.torchscript else ''}.onnx"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.onnx.export(build(), (torch.from_numpy(x),), path, **exporter)
        session = onnxruntime.InferenceSession(path)
        pairs = zip(tw.load_onnx(path)(x), session.run(None, {session.get_inputs()[0].name: x}), strict=True)
        error = max(float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)) for ours, theirs in pairs)
        print(f"{name:48}{error:9.1e}", flush=True)
        worst = float(np.maximum(worst, error))
    sys.exit(0 if worst <= TOLERANCE else f"a relative RMS difference is above {TOLERANCE}")


if __name__ == "__main__":
    main()
