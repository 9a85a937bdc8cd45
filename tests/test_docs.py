"""Runs the manual's Python examples and commands. Its Rust examples are documentation tests."""

import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file
from support import randn, run_python

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# The files that examples take a reader to have.


def write_model(path):
    """A classifier of 32x32 pictures, with an open batch size."""
    body = "c = Conv(x, w) r = Relu(c) p = GlobalAveragePool(r) f = Flatten(p) y = Gemm(f, m)"
    text = f'<ir_version: 10, opset_import: ["": 20]> g (float[batch,3,32,32] x) => (float[batch,10] y) {{ {body} }}'
    model, weights = onnx.parser.parse_model(text), {"w": randn(8, 3, 3, 3), "m": randn(8, 10)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, path)


SAMPLES = {
    "model.onnx": write_model,
    "jobs.jsonl": lambda path: shutil.copy(ROOT / "examples/jobs.jsonl", path),
    "image.npy": lambda path: np.save(path, randn(1, 3, 32, 32)),
    "x.npy": lambda path: np.save(path, randn(2, 4, 8, 8)),
    "w.npy": lambda path: np.save(path, randn(4, 4, 3, 3)),
    "b.npy": lambda path: np.save(path, randn(4)),
    "features.npy": lambda path: np.save(path, randn(4, 16)),
    "total.npy": lambda path: np.save(path, randn(8)),
    "model.safetensors": lambda path: save_file({"conv1.weight": randn(8, 3, 7, 7), "fc.weight": randn(8, 16)}, path),
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [line for line in lines if line.startswith("tilewright ")]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name, write in SAMPLES.items():
        write(tmp_path / name)
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python") or commands(p)], ids=lambda page: page.name)
def test_examples_run(page, command):
    source = "\n".join(blocks(page, "python"))
    if "import torch" in source and not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")
    run_python(f"exec({source!r}, {{}})")
    environment = os.environ | {"PATH": os.path.dirname(command) + os.pathsep + os.environ["PATH"]}
    for line in commands(page):
        done = subprocess.run(
            [shutil.which("bash"), "-o", "pipefail", "-c", line], env=environment, capture_output=True
        )
        assert done.returncode == 0, f"{line}\n{done.stderr.decode()}"


@pages
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_every_page_with_rust_is_a_documentation_test():
    crates = "".join(path.read_text("utf-8") for path in ROOT.glob("crates/*/src/lib.rs"))
    assert [page.name for page in PAGES if blocks(page, "rust") and f'/{page.name}")' not in crates] == []
