"""Living in someone else's process: threads, forks, repeatable bits and level memory."""

import os
import sys
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tilewright as tw
from support import assert_accurate, ones, randn, reference, run_python, with_own_mounts

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's view of a process")

LAYERS = [
    ((2, 4, 8, 6), (3, 4, 3, 3), {}),
    ((3, 56), (444, 56), {}),
    ((2, 4000), (3, 4000), {}),
    ((5, 64, 28, 28), (64, 64, 3, 3), {"padding": 1}),
    ((4, 512, 7, 7), (96, 512, 1, 1), {}),
    ((3, 24, 40, 40), (24, 1, 7, 7), {"groups": 24, "padding": 3}),
    ((3, 2, 3000), (2, 2, 200), {}),
]


@pytest.mark.parametrize(("x_shape", "w_shape", "settings"), LAYERS)
def test_reproducible_bits_ignore_the_batch_and_the_threads(best_path, x_shape, w_shape, settings):
    x, w = best_path.arrange(randn(*x_shape)), randn(*w_shape)

    def passes(x, dy, threads):
        layer = tw.Conv(tw.ConvParams.from_shapes(x.shape, w_shape, **settings), reproducible=True, threads=threads)
        return layer.forward(x, w), layer.input_grad(dy, w), layer.weight_grad(x, dy)

    dy = best_path.arrange(randn(*tw.ConvParams.from_shapes(x_shape, w_shape, **settings).output_shape))
    whole = passes(x, dy, 1)
    for threads in (2, 6):
        for got, expected in zip(passes(x, dy, threads), whole, strict=True):
            np.testing.assert_array_equal(got, expected)
    for sample in (slice(0, 1), slice(-1, None)):
        for got, expected in zip(passes(x[sample], dy[sample], 2)[:2], whole[:2], strict=True):
            np.testing.assert_array_equal(got, expected[sample])


@pytest.mark.parametrize(("x_shape", "w_shape", "settings"), LAYERS)
def test_the_same_call_gives_the_same_bits(best_path, x_shape, w_shape, settings):
    x, w = randn(*x_shape), randn(*w_shape)

    def bits():
        tw.clear_cache()
        return b"".join(a.tobytes() for a in (best_path.conv(x, w, **settings), *best_path.gradients(x, w, **settings)))

    assert len({bits() for _ in range(5)}) == 1


def test_a_one_thread_worker_process_gets_the_same_bits():
    script = "print(tw.conv(ones(8, 64, 64), randn(64, 64, 1), reproducible=True).tobytes().hex())"
    here = tw.conv(ones(8, 64, 64), randn(64, 64, 1), reproducible=True)
    assert bytes.fromhex(run_python(script, TILEWRIGHT_THREADS="1")) == here.tobytes()


@pytest.mark.parametrize("threads", [1, 2, 3, 6, 64])
def test_any_number_of_threads(threads):
    script = """
        for shape in [(1, 16, 24, 24), (3, 16, 90, 90)]:
            x, w = randn(*shape), randn(16, 16, 3, 3)
            assert_accurate(tw.conv(x, w, padding=1), reference(x, w, padding=1))
        print(tw.describe_target()["threads"])
    """
    assert run_python(script, TILEWRIGHT_THREADS=str(threads)) == str(threads)


@linux_only
def test_the_default_thread_count_follows_affinity():
    script = "import tilewright; print(tilewright.describe_target()['threads'])"
    command = [sys.executable, "-c", script]
    pin = f"subprocess.run({command}, preexec_fn=lambda: os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}]))"
    assert run_python(pin) == "1"


@linux_only
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("cores", [0.5, 1, 2])
def test_the_default_thread_count_follows_a_containers_quota(tmp_path, version, cores):
    # Plain files stand in for the kernel's, so no real control group is made or changed.
    quota, period = int(cores * 100_000), 100_000
    files = {
        1: {"member": "1:cpu:/", "cpu/cpu.cfs_quota_us": quota, "cpu/cpu.cfs_period_us": period},
        2: {"member": "0::/", "cgroup.controllers": "cpu", "cpu.max": f"{quota} {period}"},
    }
    (tmp_path / "cpu").mkdir()
    for name, text in files[version].items():
        (tmp_path / name).write_text(f"{text}\n")
    container = with_own_mounts(f"cd '{tmp_path}'; mount --bind . /sys/fs/cgroup; mount --bind member /proc/$$/cgroup")
    threads = int(run_python("print(tw.describe_target()['threads'])", container))
    assert threads == min(max(cores, 1), len(os.sched_getaffinity(0)))


@linux_only
def test_more_threads_than_cores_waste_little():
    script = """
        import time
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        x, packed = ones(4, 64, 56, 56), tw.pack(ones(64, 64, 3, 3))

        def cost(threads):
            start = time.process_time()
            for _ in range(10):
                tw.conv(x, packed, threads=threads)
            return time.process_time() - start

        print(min(cost(8) for _ in range(5)) / min(cost(2) for _ in range(5)))
    """
    assert float(run_python(script, OPENBLAS_NUM_THREADS="1")) < 4


def test_many_callers_share_one_layer_and_its_packed_weights():
    w = randn(32, 32, 3, 3)
    inputs = [randn(1, 32, 20, 20, seed=seed) for seed in range(4)]
    expected = [reference(x, w) for x in inputs]
    layer = tw.Conv(tw.ConvParams.from_shapes(inputs[0].shape, w.shape))
    packed = layer.pack(w)

    def call(index):
        if index % 50 == 0:
            tw.clear_cache()
        x = inputs[index % 4]
        assert_accurate(layer.forward(np.asfortranarray(x) if index % 3 else x, packed), expected[index % 4])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(400)))


def test_other_python_threads_run_during_a_call():
    # The interpreter will not take its lock from this thread, so the other runs only if a call gives it up.
    script = """
        import threading
        x, w, gate, ran = ones(4, 64, 56, 56), ones(64, 64, 3, 3), threading.Lock(), []
        tw.conv(x, w)
        gate.acquire()
        sys.setswitchinterval(1000)
        threading.Thread(target=lambda: ran.append(gate.acquire())).start()
        gate.release()
        print(any(tw.conv(x, w) is None or ran for _ in range(2000)))
    """
    assert run_python(script) == "True"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forking_while_other_threads_plan_and_run():
    script = """
        import signal, threading
        x, w = randn(1, 32, 40, 40), randn(32, 32, 3, 3)
        layer, packed, stop = tw.Conv(tw.ConvParams.from_shapes(x.shape, w.shape)), tw.pack(w), []
        expected = layer.forward(x, packed)

        def churn(step):
            while not stop:
                step += 1
                tw.plan({"layer": tw.ConvParams.from_shapes((1, 8, 9 + step % 500), (8, 8, 3))})
                tw.conv(x[..., : 3 + step % 37], packed, stride=1 + step % 3)
                layer.forward(x, packed)

        threads = [threading.Thread(target=churn, args=[start]) for start in (0, 77)]
        for thread in threads:
            thread.start()
        statuses = set()
        for _ in range(40):
            if (child := os.fork()) == 0:
                signal.alarm(120)
                tw.conv(x, packed, stride=2, dilation=2)
                os._exit(not np.array_equal(layer.forward(x, packed), expected))
            statuses.add(os.waitpid(child, 0)[1])
        stop.append(True)
        print(statuses)
    """
    assert run_python(script, TILEWRIGHT_THREADS="2") == "{0}"


@linux_only
def test_threads_sleep_when_there_is_no_work():
    script = """
        import glob, time

        def running():
            return sum("State:\\tR" in open(status).read() for status in glob.glob("/proc/self/task/*/status"))

        tw.conv(ones(4, 64, 56, 56), ones(64, 64, 3, 3))
        print(any(time.sleep(0.05) or running() == 1 for _ in range(200)))
    """
    assert run_python(script, TILEWRIGHT_THREADS="4") == "True"


@linux_only
def test_a_call_each_millisecond_keeps_no_core_busy():
    script = """
        import time
        x, w = ones(1, 4, 96, 96), ones(4, 4, 3, 3)
        layer = tw.Conv(tw.ConvParams.from_shapes(x.shape, w.shape), plan_constraints={"workers": 2})
        layer.forward(x, w)
        start, others = time.perf_counter(), time.process_time() - time.thread_time()
        for _ in range(300):
            layer.forward(x, w)
            time.sleep(0.001)
        assert len(os.listdir("/proc/self/task")) > 1
        print((time.process_time() - time.thread_time() - others) / (time.perf_counter() - start))
    """
    assert float(run_python(script, TILEWRIGHT_THREADS="2", OPENBLAS_NUM_THREADS="1")) < 0.4


def test_in_turn_with_torch():
    torch = pytest.importorskip("torch")
    x, w = torch.from_numpy(randn(1, 64, 56, 56)), torch.from_numpy(randn(64, 64, 3, 3))
    for _ in range(10):
        assert_accurate(tw.conv(x, w).numpy(), torch.conv2d(x, w).numpy())

    def seconds(*convolutions):
        # The least of many, which a busy machine disturbs little.
        return min(timeit.repeat(lambda: [conv(x, w) for conv in convolutions], number=1, repeat=100))

    assert seconds(tw.conv, torch.conv2d) < 5 * (seconds(tw.conv) + seconds(torch.conv2d))


@linux_only
@pytest.mark.parametrize("weights", ["w", "tw.pack(w)"])
def test_memory_levels_off_as_widths_change(weights):
    script = f"""
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

        tw.set_cache_limit(100_000)
        x, out, w = ones(1, 64, 3, 2009), ones(1, 64, 1, 2007), ones(64, 64, 3, 3)
        weights = {weights}
        for call, width in enumerate(np.random.default_rng(0).permutation(range(10, 2010))):
            tw.conv(x[..., :width], weights, out=out[..., : width - 2])
            assert 0 < tw.cache_info()["bytes"] <= 100_000
            if call == 500:
                settled = resident()
        print(resident() - settled)
    """
    assert int(run_python(script)) < 4 << 20


@linux_only
def test_a_large_kernel_needs_no_unfolded_input():
    script = """
        def peak():
            return 1024 * int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])

        x, w = ones(1, 1, 64, 64, 64), ones(1, 1, 25, 25, 25)
        before = peak()
        y = tw.conv(x, w, memory_limit=4 << 20)
        print(peak() - before)
        assert y.shape == (1, 1, 40, 40, 40)
        assert_close(y, 15625)
    """
    assert int(run_python(script)) < 16 << 20
