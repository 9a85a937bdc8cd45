"""The command when things go wrong around it, with files as people save them, and past its limits."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tilewright as tw
from support import assert_accurate, ones, randn, with_own_mounts

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and /proc")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", ones(1, 1, 8, 8))
    np.save("w.npy", ones(1, 1, 1, 1))
    Path("y.npy").write_text("the old result")


def assert_nothing_was_written():
    assert sorted(os.listdir()) == ["w.npy", "x.npy", "y.npy"]
    assert Path("y.npy").read_text() == "the old result"


def run(command, arguments, limits="", **settings):
    """Runs the command, after the shell's `limits` if there are any."""
    shell = ["bash", "-c", f'{limits}; exec "$@"', "-"] if limits else []
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8", "timeout": 120} | settings
    return subprocess.run([*shell, command, *arguments], **settings)


@linux_only
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_an_interrupted_write_leaves_nothing(command, stop):
    def is_writing():
        try:
            return any(
                Path(f"/proc/{child.pid}/fd/{fd}").readlink().parent == Path.cwd()
                and Path(f"/proc/{child.pid}/fd/{fd}").stat().st_size > 1000
                for fd in os.listdir(f"/proc/{child.pid}/fd")
            )
        except OSError:
            return False

    arguments = [command, "conv", "x.npy", "w.npy", "-o", "y.npy", "--padding", "4000"]
    # A shell's background jobs inherit an ignored SIGINT.
    child = subprocess.Popen(arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    while not is_writing():
        assert child.poll() is None
        time.sleep(0.001)
    child.send_signal(getattr(signal, stop))
    assert child.wait() == -getattr(signal, stop)
    assert_nothing_was_written()


@linux_only
def test_a_full_disk_leaves_nothing(command):
    done = run(command, ["conv", "x.npy", "w.npy", "-o", "y.npy", "--padding", "100"], "trap '' XFSZ; ulimit -f 8")
    assert (done.returncode, done.stderr.split(":")[:2]) == (1, ["error", " y.npy"])
    assert_nothing_was_written()
    with open("/dev/full", "w") as full:
        assert "No space left" in run(command, ["targets"], stdout=full).stderr


@linux_only
@pytest.mark.parametrize(
    "arguments",
    [
        "cast x.npy --to float64 -o full/y.npy",
        "cast x.npy --to e4m3 -o full/new.safetensors",
        "reduce x.npy --op max -o full/y.npy",
        "matmul x.npy x.npy -o full/y.npy",
        "plan --input 1,4,8 --weights 4,4,3 --report full/page.html",
        "plan --input 1,4,8 --weights 4,4,3 --trace full/trace.json",
        "plan --input 1,4,8 --weights 4,4,3 --target ipu2 --option plan_constraints_output_filename=full/plan",
        "run --input 1,4,8 --weights 4,4,3 --seconds 0 --tune --tuning full/tuning.json",
    ],
)
def test_every_kind_of_file_meets_a_full_disk(command, arguments):
    os.mkdir("full")
    launcher, *start = with_own_mounts("mount -t tmpfs -o size=1 none full; cp y.npy full")
    done = run(
        launcher, [*start, "sh", "-c", '"$@"; echo $?; ls -A full; cat full/*', "-", command, *arguments.split()]
    )
    assert "No space left" in done.stderr
    assert done.stdout.splitlines() == ["1", "y.npy", "the old result"]


@pytest.mark.parametrize(
    "arguments",
    [
        "--help",
        "targets",
        "targets --json",
        "conv x.npy w.npy -o y.npy",
        "cast x.npy --to float16 -o y.npy",
        "reduce x.npy --op max --axes 1",
        "plan --input 1,4,8 --weights 4,4,3",
        "plan --input 1,4,8 --weights 4,4,3 --target ipu2",
        "run --input 1,4,8 --weights 4,4,3 --seconds 0",
    ],
)
def test_a_closed_pipe_ends_quietly(command, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = run(command, arguments.split(), stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("kinds", [("<f4", "<f4"), (">f4", "<f4"), ("<f8", ">f8"), ("<f8", "<f4"), ("<f4", "<f8")])
@pytest.mark.parametrize("order", "CF")
def test_arrays_as_people_save_them(command, kinds, order):
    x, w = randn(2, 3, 6, 5), randn(4, 3, 3, 3)
    os.mkdir("Données été")
    names = ["Données été/mes entrées.npy", "Données été/poids.NPY", "Données été/résultat final.npy"]
    for name, array, kind in zip(names, (x, w), kinds, strict=False):
        with open(name, "wb") as file:
            np.save(file, array.astype(kind, order))
    done = run(command, ["conv", *names[:2], "-o", names[2]])
    if done.returncode and kinds[0][1:] != kinds[1][1:]:
        assert "float64" in done.stderr
        assert "float32" in done.stderr
    else:
        assert done.returncode == 0, done.stderr
        assert_accurate(np.load(names[2]), tw.conv(x, w))


def layer(size, kernel=None, **counts):
    plain = {"batch": 1, "groups": 1, "in_channels_per_group": 1, "out_channels_per_group": 1}
    return plain | counts | {"input_size": size, "kernel_size": kernel or [1] * len(size)}


@linux_only
@pytest.mark.parametrize("target", ["host", "ipu2"])
@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (layer([2**41]), "limit of 2^40"),
        (layer([2**39, 2**39]), "overflow"),
        (layer([4], batch=2**62), "overflow"),
        (layer([1] * 100_000), "axes"),
        (layer([2**18, 2**18], [3, 3]), "bytes|memory"),
    ],
    ids=["axis", "elements", "batch", "rank", "memory"],
)
def test_past_the_limits_the_refusal_is_quick_and_small(command, target, layer, cause):
    job = json.dumps({"target": target, "layer": layer})
    done = run(command, ["run", "-"], "ulimit -v 2000000 -t 20", input=job)
    assert done.returncode == 1, done.stderr
    assert any(word in done.stderr for word in cause.split("|")), done.stderr
    assert len(done.stderr) < 1000


@linux_only
@pytest.mark.parametrize("stride", [2**24, 2**39])
def test_a_huge_transposed_stride_is_refused_quickly(command, stride):
    arguments = f"plan --input 1,1,2 --weights 1,1,3 --transposed --stride {stride}"
    done = run(command, arguments.split(), "ulimit -c 0 -v 2000000 -t 2")
    assert done.returncode == 1 and "the limit is 65536" in done.stderr


@pytest.mark.parametrize("flag", ["--trace", "--report"])
def test_a_report_never_replaces_its_own_input(command, flag):
    Path("jobs.json").write_text(job := json.dumps({"layer": layer([4])}))
    assert run(command, ["plan", "jobs.json", flag, "jobs.json"]).returncode == 1
    assert Path("jobs.json").read_text() == job
