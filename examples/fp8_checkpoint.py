"""Casts ResNet-50's weights to each FP8 format and back with the command, and checks every bit against ml_dtypes.

Needs huggingface_hub and safetensors, and the `tilewright` command on the path or named as an argument.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import deserialize
from safetensors.numpy import load_file

FORMATS = ["float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e4m3fn", "float8_e5m2"]


def cast(source: Path, target: Path, dtype: str) -> Any:
    command = [*(sys.argv[1:] or ["tilewright"]), "cast", str(source), "-o", str(target), "--to", dtype, "--json"]
    return json.loads(subprocess.check_output(command))


def check(checkpoint: Path, folder: Path, dtype: str) -> None:
    narrow, back = folder / "narrow.safetensors", folder / "back.safetensors"
    report = cast(checkpoint, narrow, dtype)
    cast(narrow, back, "float32")
    original, restored, stored = load_file(checkpoint), load_file(back), dict(deserialize(narrow.read_bytes()))
    assert original.keys() == restored.keys() == {tensor["name"] for tensor in report["tensors"]}
    for tensor in report["tensors"]:
        name, scale = tensor["name"], tensor["scale"]
        expected = original[name]
        if expected.dtype == np.float32:
            codes = np.ldexp(expected, -scale).astype(getattr(ml_dtypes, dtype))
            assert stored[name]["data"] == codes.tobytes(), name
            expected = np.ldexp(codes.astype(np.float32), scale)
        assert restored[name].shape == expected.shape and restored[name].tobytes() == expected.tobytes(), name
    figures, megabytes = report["accuracy"], report["bytes"] / 1e6
    print(
        f"{dtype:16} {figures['count']} values match; {megabytes:.1f} MB, error {figures['relative_error']:.1e}, "
        f"{figures['overflowed']} overflowed, {figures['underflowed']} underflowed"
    )


def main() -> None:
    checkpoint = Path(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    with tempfile.TemporaryDirectory() as folder:
        for dtype in FORMATS:
            check(checkpoint, Path(folder), dtype)


if __name__ == "__main__":
    main()
