"""Whole f32 networks from ONNX files, beside ONNX Runtime, OpenVINO, MNN and PyTorch: NumPy in, NumPy out."""

import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import harness
import numpy as np
from harness import Array, Case, Run

FOLDER = harness.HOME / "networks"


def sample(case: Case) -> Array:
    return np.random.default_rng(0).standard_normal(tuple(map(int, case["input"])), dtype=np.float32)


def module(case: Case) -> Any:
    """The torchvision or timm network with seeded weights, and batch statistics that keep activations near 1."""
    import timm
    import torch
    import torchvision

    torch.manual_seed(0)
    source, name = case["model"].split("/")
    net = (timm.create_model if source == "timm" else torchvision.models.get_model)(name, **case.get("arguments", {}))
    for layer in net.modules():
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.2, 0.6)
    with torch.no_grad():
        net(torch.randn(4, *case["input"][1:]))
    return net.eval()


def exported(case: Case) -> Path:
    path = FOLDER / f"{case['name']}.onnx"
    if not path.exists():
        import torch

        path.parent.mkdir(parents=True, exist_ok=True)
        torch.onnx.export(module(case), (torch.from_numpy(sample(case)),), path, external_data=False, verbose=False)
    return path


def tilewright(case: Case, args: Namespace) -> list[Run]:
    import tilewright as tw

    model, x = tw.load_onnx(exported(case)), sample(case)
    return [Run(lambda: model(x)[0])]


def onnxruntime(case: Case, args: Namespace) -> list[Run]:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = args.threads
    session = ort.InferenceSession(exported(case), options)
    feed = {session.get_inputs()[0].name: sample(case)}
    return [Run(lambda: session.run(None, feed)[0])]


def openvino(case: Case, args: Namespace) -> list[Run]:
    import openvino as ov

    config = {"INFERENCE_NUM_THREADS": args.threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request, x = ov.Core().compile_model(exported(case), "CPU", config).create_infer_request(), sample(case)
    return [Run(lambda: request.infer([x], share_inputs=True, share_outputs=True)[0])]


def mnn(case: Case, args: Namespace) -> list[Run]:
    import _tools  # the converter itself; its wrapper in MNN.tools also reports usage
    import MNN

    converted, x = exported(case).with_suffix(".mnn"), sample(case)
    if not converted.exists():
        files = ["--modelFile", str(exported(case)), "--MNNModel", str(converted)]
        _tools.mnnconvert(["", "-f", "ONNX", *files, "--keepInputFormat=0"])
    interpreter = MNN.Interpreter(str(converted))
    session = interpreter.createSession({"numThread": args.threads, "precision": "high"})
    first, last = interpreter.getSessionInput(session), interpreter.getSessionOutput(session)
    arrays = (x, np.zeros(last.getShape(), np.float32))
    source, result = (MNN.Tensor(a.shape, MNN.Halide_Type_Float, a, MNN.Tensor_DimensionType_Caffe) for a in arrays)

    def call() -> None:
        first.copyFrom(source)
        interpreter.runSession(session)
        last.copyToHostTensor(result)

    return [Run(call)]


def pytorch(case: Case, args: Namespace) -> list[Run]:
    import torch

    layout = torch.channels_last if len(case["input"]) == 4 else torch.channels_last_3d
    net, x = module(case).to(memory_format=layout), torch.from_numpy(sample(case)).to(memory_format=layout)
    return [Run(torch.inference_mode()(lambda: net(x)))]


ENGINES = {engine.__name__: engine for engine in (onnxruntime, openvino, mnn, pytorch, tilewright)}


def first_answer(case: Case, args: Namespace) -> None:
    """Prints the seconds from the file to an answer, imports aside, and this process's peak memory in MiB."""
    __import__(args.worker)
    start = time.perf_counter()
    ENGINES[args.worker](case, args)[0].call()
    seconds = time.perf_counter() - start
    print(seconds, int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024)


def compare_starts(cases: list[Case], args: Namespace) -> None:
    print(f"{'':24}{'first answer, s':>26}{'peak memory, MiB':>26}\n{'':24}" + "  onnxruntime  ours  ratio" * 2)
    for case in cases:
        command = [sys.executable, *sys.argv, "--only", case["name"], "--worker"]
        theirs, ours = (
            np.min(
                [np.loadtxt([subprocess.check_output([*command, engine], text=True)]) for _ in range(args.rounds)], 0
            )
            for engine in ("onnxruntime", harness.OURS)
        )
        cells = (
            f"{a:13.{digits}f}{b:6.{digits}f}{b / a:7.2f}" for a, b, digits in zip(theirs, ours, (2, 0), strict=True)
        )
        print(f"{case['name']:24}{''.join(cells)}", flush=True)


def main() -> None:
    cli = harness.parser(__doc__, budget=0.3, rounds=2)
    cli.add_argument("--cases", type=Path, default=harness.HERE / "networks.jsonl")
    cli.add_argument("--start", action="store_true", help="compare the time to a first answer and the peak memory")
    args = cli.parse_args()
    cases = harness.keep(harness.read_cases(args.cases), args.only)
    for case in cases:
        exported(case)
    if args.start and args.worker:
        first_answer(next(case for case in cases if case["name"] == args.only), args)
    elif args.start:
        compare_starts(cases, args)
    else:
        results = harness.compare(cases, ENGINES, args)
        harness.print_rows(cases, results)
        harness.print_summary(cases, results)


if __name__ == "__main__":
    main()
