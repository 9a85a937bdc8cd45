"""One f32 convolution pass in each engine. Peers get their best layout; weights are packed ahead for `fwd` only."""

import ctypes
import tempfile
import weakref
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

import numpy as np
from cases import PASSES, channels_last, job, operands, shapes
from harness import HOME, OURS, Case, Engine, Run, aligned

LAYOUTS = {"first": aligned, "last": channels_last}


def add_arguments(cli: ArgumentParser) -> None:
    cli.add_argument("--pass", dest="which", choices=PASSES, default="fwd")
    cli.add_argument("--layout", choices=(*LAYOUTS, "best"), default="best", help="where Tilewright's channels lie")


def tilewright(case: Case, args: Namespace) -> list[Run]:
    import tilewright as tw

    x, w, dy = operands(case)
    runs = []
    for layout in LAYOUTS if args.layout == "best" else [args.layout]:
        arrange, described = LAYOUTS[layout], job(case, args.which, layout)
        layer = tw.Conv(tw.ConvParams.from_dict(described["layer"]))
        if args.which == "fwd":
            call = partial(layer.forward, arrange(x), layer.pack(w), None, arrange(dy))
        elif args.which == "input_grad":
            call = partial(layer.input_grad, arrange(dy), w, arrange(x))
        else:
            call = partial(layer.weight_grad, arrange(x), arrange(dy), aligned(w))
        runs.append(Run(call, f"channels {layout}, {tw.plan(described).method}"))
    return runs


def pytorch(case: Case, args: Namespace) -> list[Run]:
    import torch

    aten, index = torch.ops.aten, PASSES.index(args.which) - 1
    settings = [case[key] for key in ("stride", "padding", "dilation", "transposed")]
    settings += [[0] * len(case["size"]), case["groups"]]

    def bound(x: torch.Tensor, w: torch.Tensor, dy: torch.Tensor) -> Run:
        if args.which == "fwd":
            return Run(lambda: aten.convolution(x, w, None, *settings))
        wanted = [at == index for at in range(3)]
        return Run(lambda: aten.convolution_backward(dy, x, w, None, *settings, wanted)[index])

    plain = operands(case)
    return [bound(*(torch.from_numpy(arrange(array)) for array in plain)) for arrange in LAYOUTS.values()]


def onednn(case: Case, args: Namespace) -> list[Run]:
    library = ctypes.CDLL(str(HOME / "libonednn_conv.so"))
    library.layer_new.restype = ctypes.c_void_p
    (x, _, y), groups = shapes(case), case["groups"]
    w = [groups] * (groups > 1) + [case["out_channels"] // groups, case["in_channels"] // groups, *case["kernel"]]
    values = x + w + y + case["stride"] + [step - 1 for step in case["dilation"]] + case["padding"]
    kind = (PASSES.index(args.which), case["transposed"], len(case["size"]), len(w))
    handle = ctypes.c_void_p(library.layer_new(*kind, (ctypes.c_int64 * len(values))(*values)))
    if not handle:
        return []

    def call() -> None:
        library.layer_run(handle)

    weakref.finalize(call, library.layer_free, handle)
    return [Run(call)]


def ncnn(case: Case, args: Namespace) -> list[Run]:
    import ncnn

    if args.which != "fwd" or len(case["size"]) > 2:
        return []
    x, w, _ = operands(case)
    kind = ("Deconvolution" if case["transposed"] else "Convolution") + ("DepthWise" if case["groups"] > 1 else "")
    fields = {0: case["out_channels"], 6: w.size, 7: case["groups"]}
    for key, name, unit in ((1, "kernel", 1), (2, "dilation", 1), (3, "stride", 1), (4, "padding", 0)):
        fields[key + 10], fields[key] = [unit, *case[name]][-2:]
    settings = " ".join(f"{key}={value}" for key, value in fields.items())
    net = ncnn.Net()
    net.opt.num_threads = args.threads
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = net.opt.use_bf16_storage = False
    with tempfile.TemporaryDirectory() as folder:
        graph, weights = Path(folder, "layer.param"), Path(folder, "layer.bin")
        graph.write_text(f"7767517\n2 2\nInput x 0 1 x\n{kind} conv 1 1 x y {settings}\n")
        weights.write_bytes(bytes(4) + w.tobytes())
        if net.load_param(str(graph)) or net.load_model(str(weights)):
            raise RuntimeError(f"ncnn cannot load {case['name']}")
    widths = [16, 8, 4, 1] if "avx512f" in Path("/proc/cpuinfo").read_text() else [8, 4, 1]
    lanes = next(width for width in widths if case["in_channels"] % width == 0)
    planes = (image.reshape(len(image), -1, case["size"][-1]) for image in x)
    images = [ncnn.convert_packing(ncnn.Mat(image).clone(), lanes) for image in planes]

    def call() -> None:
        for image in images:
            with net.create_extractor() as extractor:
                extractor.input("x", image)
                if extractor.extract("y", 1)[0]:
                    raise RuntimeError(f"ncnn cannot run {case['name']}")

    return [Run(call)]


def onnx_model(case: Case) -> bytes:
    import onnx
    from onnx import helper

    x, w, y = operands(case)
    settings = {"strides": case["stride"], "pads": case["padding"] * 2, "dilations": case["dilation"]}
    kind = "ConvTranspose" if case["transposed"] else "Conv"
    node = helper.make_node(kind, ["x", "w"], ["y"], kernel_shape=case["kernel"], group=case["groups"], **settings)
    ends = [[helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, a.shape)] for n, a in (("x", x), ("y", y))]
    graph = helper.make_graph([node], "layer", *ends, [onnx.numpy_helper.from_array(w, "w")])
    return bytes(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
    )


def onnxruntime(case: Case, args: Namespace) -> list[Run]:
    import onnxruntime

    if args.which != "fwd":
        return []
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    session = onnxruntime.InferenceSession(onnx_model(case), options, providers=["CPUExecutionProvider"])
    feed = {"x": operands(case)[0]}
    return [Run(lambda: session.run(None, feed)[0])]


def mnn(case: Case, args: Namespace) -> list[Run]:
    import _tools  # MNN's converter itself; its MNN.tools wrapper would also upload usage logs
    import MNN

    if args.which != "fwd":
        return []
    with tempfile.TemporaryDirectory() as folder:
        source, model = Path(folder, "layer.onnx"), f"{folder}/layer.mnn"
        source.write_bytes(onnx_model(case))
        _tools.mnnconvert(["", "-f", "ONNX", "--modelFile", str(source), "--MNNModel", model, "--keepInputFormat=0"])
        interpreter = MNN.Interpreter(model)
    session = interpreter.createSession({"numThread": args.threads, "precision": "high"})
    x = np.ascontiguousarray(operands(case)[0])
    tensor = MNN.Tensor(x.shape, MNN.Halide_Type_Float, x, MNN.Tensor_DimensionType_Caffe)
    interpreter.getSessionInput(session).copyFrom(tensor)

    def call() -> None:
        interpreter.runSession(session)

    return [Run(call)]


ENGINES: dict[str, Engine] = {
    "onednn": onednn,
    "pytorch": pytorch,
    "ncnn": ncnn,
    "mnn": mnn,
    "onnxruntime": onnxruntime,
    OURS: tilewright,
}
