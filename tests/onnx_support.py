"""Small ONNX models, written as text or node by node."""

import os

import numpy as np
import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnx = pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")
IR_VERSION = 10


def parse(text, opset=20, **weights):
    """A graph in ONNX's own text syntax, without its name. Keywords are its initializers."""
    model = onnx.parser.parse_model(f'<ir_version: {IR_VERSION}, opset_import: ["": {opset}]> test {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items())
    return model


def save(model, folder, **settings):
    path = folder / "model.onnx"
    onnx.save(model, path, **settings)
    return path


def witness(model, *inputs):
    """ONNX Runtime's outputs, with none of its own rewriting."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = ort.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {given.name: x for given, x in zip(session.get_inputs(), inputs, strict=True)})


def assert_same(outputs, expected, tolerance=2e-5):
    for got, wanted in zip(outputs, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        got, wanted = got.astype(float), wanted.astype(float)
        assert np.linalg.norm(got - wanted) <= tolerance * np.linalg.norm(wanted)


class RandomGraph:
    """A network of the operators that fusion, layouts and buffer sharing act on, with every value read at random."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.shape = (self.pick([1, 2]), self.pick([1, 4, 6]), self.pick([1, 5, 8]), self.pick([4, 7]))
        self.shapes, self.nodes, self.weights = {"x": self.shape}, [], {}
        moves = [self.conv] * 3 + [self.concat, self.add] * 2
        moves += [self.activate, self.normalize, self.cut, self.pad, self.shuffle, self.pool, self.linear, self.softmax]
        for _ in range(12):
            names = list(self.shapes)
            self.pick(moves)(names[-1] if self.rng.random() < 0.6 else self.pick(names))
        outputs = dict.fromkeys([list(self.shapes)[-1], self.pick(list(self.shapes)[1:])])
        declared = ", ".join(f"float[?,?,?,?] {name}" for name in outputs)
        self.model = parse(f"(float{list(self.shape)} x) => ({declared}) {{}}", **self.weights)
        self.model.graph.node.extend(self.nodes)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def constant(self, values):
        self.weights[name := f"c{len(self.weights)}"] = values
        return name

    def noise(self, *shape, scale=1.0, offset=0.0):
        return self.constant((offset + scale * self.rng.uniform(-1, 1, shape)).astype(np.float32))

    def node(self, operator, *inputs, shape=None, **attributes):
        name = f"v{len(self.nodes)}"
        inputs = [self.constant(np.array(x)) if isinstance(x, list) else x for x in inputs]
        self.nodes.append(onnx.helper.make_node(operator, inputs, [name], **attributes))
        if shape:
            self.shapes[name] = tuple(shape)
        return name

    def like(self, x, *axes):
        return [name for name, shape in self.shapes.items() if all(shape[a] == self.shapes[x][a] for a in axes)]

    def conv(self, x):
        (n, c, h, w), k, out = self.shapes[x], self.pick([1, 3]), self.pick([self.shapes[x][1], 4, 18])
        groups = self.pick([g for g in (1, 2, c) if c % g == out % g == 0])
        operator = self.pick(["Conv", "Conv", "ConvTranspose"])
        leading = (out, c // groups) if operator == "Conv" else (c, out // groups)
        inputs = [self.noise(*leading, k, k, scale=2 / k / (c / groups) ** 0.5), *self.pick([[], [self.noise(out)]])]
        self.node(operator, x, *inputs, shape=(n, out, h, w), pads=[k // 2] * 4, group=groups)

    def concat(self, x):
        axis = self.pick([1, 1, 1, 0, 2])
        parts = [x, *(self.pick(self.like(x, *{0, 1, 2, 3} - {axis})) for _ in range(self.pick([1, 2])))]
        shape = list(self.shapes[x])
        shape[axis] = sum(self.shapes[part][axis] for part in parts)
        self.node("Concat", *parts, shape=shape, axis=axis)

    def add(self, x):
        _, c, _, w = shape = self.shapes[x]
        other = self.pick(
            [self.pick(self.like(x, 0, 1, 2, 3))] * 3 + [self.noise(c, 1, 1), self.noise(w), self.noise()]
        )
        self.node(self.pick(["Add", "Add", "Mul", "Sub"]), *self.pick([(x, other), (other, x)]), shape=shape)

    def activate(self, x):
        if self.rng.random() < 0.3:
            self.node("Mul", x, self.node("Sigmoid", x), shape=self.shapes[x])
        else:
            self.node(self.pick(["Relu", "Tanh", "HardSwish", "Softsign", "LeakyRelu"]), x, shape=self.shapes[x])

    def normalize(self, x):
        statistics = [self.noise(self.shapes[x][1], offset=offset) for offset in (0, 0, 0, 2)]
        self.node("BatchNormalization", x, *statistics, shape=self.shapes[x])

    def cut(self, x):
        shape, axis, step = list(self.shapes[x]), self.pick([1, 2, 3]), self.pick([1, 2, -1])
        start = int(self.rng.integers(shape[axis]))
        shape[axis] = len(range(shape[axis])[start::step])
        self.node("Slice", x, [start], [step * 999], [axis], [step], shape=shape)

    def pad(self, x):
        n, c, h, w = self.shapes[x]
        mode = self.pick(["constant", "constant", "edge"])
        self.node("Pad", x, [0, 0, 1, 0, 0, 0, 2, 1], shape=(n, c, h + 3, w + 1), mode=mode)

    def shuffle(self, x):
        n, c, h, w = self.shapes[x]
        if c % 2:
            self.node("Transpose", x, shape=(n, w, c, h), perm=[0, 3, 1, 2])
        else:
            swapped = self.node("Transpose", self.node("Reshape", x, [n, 2, -1, h, w]), perm=[0, 2, 1, 3, 4])
            self.node("Reshape", swapped, [n, c, h, w], shape=(n, c, h, w))

    def pool(self, x):
        operator = self.pick(["MaxPool", "AveragePool"])
        self.node(operator, x, shape=self.shapes[x], kernel_shape=[3, 3], pads=[1] * 4)

    def linear(self, x):
        c = self.shapes[x][1]
        product = self.node("MatMul", self.node("Transpose", x, perm=[0, 2, 3, 1]), self.noise(c, c, scale=c**-0.5))
        self.node("Transpose", self.node("Add", product, self.noise(c)), shape=self.shapes[x], perm=[0, 3, 1, 2])

    def softmax(self, x):
        self.node("Softmax", x, shape=self.shapes[x], axis=self.pick([1, 2, 3]))
