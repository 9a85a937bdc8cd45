"""Whole training runs, and the plug-in among PyTorch's threads and processes."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import run_python

torch = pytest.importorskip("torch")

from torch_support import assert_same  # noqa: E402

EXAMPLE = Path(__file__).parent.parent / "examples/train_digits.py"


def train(folder, *arguments, launcher=()):
    pytest.importorskip("sklearn")
    command = [sys.executable, *launcher, EXAMPLE, "--gradients", folder / "gradients.pt", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return float(done.stdout.split()[-1]), torch.load(folder / "gradients.pt")


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    return train(tmp_path_factory.mktemp("stock"), "--stock")


def test_digits_reach_the_same_accuracy(stock, tmp_path):
    accuracy, gradients = train(tmp_path)
    assert accuracy > 0.95
    assert accuracy == pytest.approx(stock[0], abs=0.005)
    assert_same(gradients, stock[1])


def test_two_ranks_give_the_gradients_of_one_process(stock, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}".split()
    _, gradients = train(tmp_path, "--epochs", "1", "--workers", "1", launcher=launcher)
    assert_same(gradients, stock[1])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and forks")
def test_pytorchs_threads_are_shared_and_forked_workers_do_not_hang():
    run_python("""
        import os, torch, tilewright as tw, tilewright.torch as twt

        def threads():
            return sorted(open(f"/proc/self/task/{task}/comm").read() for task in os.listdir("/proc/self/task"))

        x, w = torch.randn(2, 32, 40, 40), torch.randn(32, 32, 3, 3)
        torch.set_num_threads(1)
        before = threads()
        expected = twt.conv2d(x, w)
        assert threads() == before
        torch.set_num_threads(3)
        before = threads()
        torch.testing.assert_close(twt.conv2d(x, w), expected, atol=1e-3, rtol=0)
        assert twt.shares_threads and len(threads()) == len(before) + 2
        assert not any("tilewright" in name for name in threads())

        class Convolved(torch.utils.data.Dataset):
            def __len__(self):
                return 4

            def __getitem__(self, index):
                return twt.conv2d(x, w) if index % 2 else tw.conv(x, w, threads=2)

        forked = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
        loader = torch.utils.data.DataLoader(Convolved(), None, **forked)
        torch.testing.assert_close(list(loader), [expected] * 4, atol=1e-3, rtol=0)
    """)


def test_the_package_does_not_import_pytorch():
    run_python("import sys, tilewright; assert 'torch' not in sys.modules")
