"""A float64 reference in NumPy that shares nothing with the library, and helpers for tests."""

import itertools
import os
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import tilewright as tw

NARROWER = {"avx512": ["avx2", "plain"], "avx2": ["plain"], "neon": ["plain"], "plain": []}
ISAS = [best := tw.describe_target()["isa"], *NARROWER[best]]


def ones(*shape):
    return np.ones(shape, np.float32)


def row(*values):
    """One sample of one channel."""
    return np.array([[values]], np.float32)


def randn(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def channels_last(a):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(a, 1, -1)), -1, 1)


def winograd(outputs):
    """Constraints that keep a 3x3 layer to tiles of this side, whatever the planner would choose."""
    return {"algorithms": [{"family": "toom_cook", "outputs": outputs, "taps": 3}] * 2}


def assert_close(got, expected, tolerance=1e-5):
    """Each element is right to a share of the largest; `expected` may be a number or broadcast."""
    expected = np.broadcast_to(np.asarray(expected, np.float64), got.shape)
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=0))


def assert_accurate(got, expected):
    """The promise: within 1e-5 as a relative RMS."""
    assert got.shape == expected.shape
    assert np.linalg.norm(got - expected) <= 1e-5 * np.linalg.norm(expected)


def _taps(x_shape, w_shape, stride, padding, dilation, transposed, output_padding):
    """The output's spatial shape, and for each tap the slices of x and of y that it joins."""
    rank = len(x_shape) - 2
    stride, padding, dilation, extra = (np.broadcast_to(v, rank) for v in (stride, padding, dilation, output_padding))
    size, axes = [], []
    for n, k, s, p, d, e in zip(x_shape[2:], w_shape[2:], stride, padding, dilation, extra, strict=True):
        m = (n - 1) * s - 2 * p + d * (k - 1) + 1 + e if transposed else (n + 2 * p - d * (k - 1) - 1) // s + 1
        coarse, fine = (n, m) if transposed else (m, n)
        axis = []
        for tap in range(k):
            met = [i for i in range(coarse) if 0 <= i * s + tap * d - p < fine]
            if met:
                pair = slice(met[0], met[-1] + 1), slice(met[0] * s + tap * d - p, met[-1] * s + tap * d - p + 1, s)
                axis.append((tap, *(pair if transposed else pair[::-1])))
        size.append(m)
        axes.append(axis)
    return size, [[(..., *(axis[part] for axis in tap)) for part in range(3)] for tap in itertools.product(*axes)]


def reference(x, w, dy=None, *, stride=1, padding=0, dilation=1, groups=1, transposed=False, output_padding=0):
    """y, or (dx, dw) if dy is given. Padding is skipped, not multiplied."""
    size, taps = _taps(x.shape, w.shape, stride, padding, dilation, transposed, output_padding)

    def grouped(a, axis):
        return a.astype(np.float64).reshape(*a.shape[:axis], groups, a.shape[axis] // groups, *a.shape[axis + 1 :])

    xg, wg, order = grouped(x, 1), grouped(w, 0), "gio" if transposed else "goi"
    if dy is None:
        y = np.zeros((len(x), groups, wg.shape[2 if transposed else 1], *size))
        for tap, at_x, at_y in taps:
            y[at_y] += np.einsum(f"ngi...,{order}->ngo...", xg[at_x], wg[tap])
        return y.reshape(len(x), groups * y.shape[2], *size)
    dyg, dx, dw, field = grouped(dy, 1), np.zeros_like(xg), np.zeros_like(wg), "abcde"[: len(size)]
    for tap, at_x, at_y in taps:
        dx[at_x] += np.einsum(f"ngo...,{order}->ngi...", dyg[at_y], wg[tap])
        dw[tap] = np.einsum(f"ngi{field},ngo{field}->{order}", xg[at_x], dyg[at_y])
    return dx.reshape(x.shape), dw.reshape(w.shape)


class Path:
    """One way through the library: an instruction set and a layout of the activations."""

    def __init__(self, isa, arrange):
        self.isa, self.arrange = isa, arrange

    def conv(self, x, *arguments, **keywords):
        return tw.conv(self.arrange(x), *arguments, isa=self.isa, **keywords)

    def conv_transpose(self, x, *arguments, **keywords):
        return tw.conv_transpose(self.arrange(x), *arguments, isa=self.isa, **keywords)

    def gradients(self, x, w, dy=None, **settings):
        """dx and dw; dy is ones unless given."""
        layer = tw.Conv(tw.ConvParams.from_shapes(x.shape, w.shape, **settings), isa=self.isa)
        dy = self.arrange(ones(*layer.params.output_shape) if dy is None else dy)
        return layer.input_grad(dy, w), layer.weight_grad(self.arrange(x), dy)


def with_own_mounts(script):
    """The start of a command line whose program sees the mounts that a shell script makes. No other process does."""
    start = ["unshare", "--map-root-user", "--mount", "sh", "-ec", script + '\nexec "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*start, "true"], capture_output=True).returncode:
        import pytest

        pytest.skip("needs a mount namespace")
    return start


def run_python(source, launcher=(), **environment):
    """Runs a script in a new interpreter that has this module's names, and returns what it printed."""
    env = {name: value for name, value in os.environ.items() if name != "TILEWRIGHT_THREADS"} | environment
    env["PYTHONPATH"] = os.pathsep.join([os.path.dirname(__file__), *sys.path])
    script = "from support import *\n" + textwrap.dedent(source)
    command = [*launcher, sys.executable, "-c", script]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"status {done.returncode}\n{done.stderr}"
    return done.stdout.strip()
