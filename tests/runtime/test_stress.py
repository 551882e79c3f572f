"""The runtime under stress. Whatever could crash or hang runs in a process of its own."""

import gc
import os
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.common import check_schedule, matmul, rand, run_python

import treadle
from treadle import te, tir
from treadle.target.machine import usable_cpus

PRELUDE = """
import os, resource, signal, sys, threading, time, traceback, numpy as np, treadle
from treadle import te

def check_product(size):
    a = np.random.default_rng(size).integers(-3, 4, (size, size)).astype("float32")
    np.testing.assert_array_equal(treadle.einsum("ij,jk", a, a), (a[:, :, None] * a).sum(1))

def reverser(target="llvm"):
    "Two parallel loops with scratch memory between them."
    n = te.var("n")
    a = te.placeholder((n,))
    b = te.compute((n,), lambda i: a[i] * 2)
    c = te.compute((n,), lambda i: b[n - 1 - i])
    s = te.create_schedule(c)
    s[b].parallel(b.op.axis[0])
    s[c].parallel(c.op.axis[0])
    return treadle.build(s, [a, c], target)

def check_reverser(module, size=1000):
    x, out = np.arange(size, dtype="float32"), np.empty(size, "float32")
    module(x, out)
    assert (out == 2 * x[::-1]).all()

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(40)
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, "the child failed or hung"

def for_ever(work):
    def loop():
        while True:
            work()
    threading.Thread(target=loop, daemon=True).start()

def thread_count():
    return len(os.listdir("/proc/self/task"))
"""


def run(code, threads="3", **environment):
    settings = {"TREADLE_NUM_THREADS": threads, "OPENBLAS_NUM_THREADS": "1", **environment}
    return run_python(PRELUDE + textwrap.dedent(code), env={**os.environ, **settings}).split()


def mapped(expression, size=8):
    a = te.placeholder((size,), name="A")
    b = te.compute((size,), lambda i: expression(a[i]), "B")
    return treadle.build(te.create_schedule(b), [a, b])


@pytest.mark.slow
def test_threads_import_compile_call_and_drop_at_once(tmp_path):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-4)
        def work(number):
            check_product(20 + number % 4)
            module = reverser()
            for size in range(50):
                treadle.set_num_threads(1 + (number + size) % 4)
                check_reverser(module, 100 * size)
        print(len(list(ThreadPoolExecutor(8).map(work, range(8)))))
        """
    assert run(code, TREADLE_CACHE_DIR=str(tmp_path)) == ["8"]


def test_threads_that_make_the_first_call_together_share_one_copy_of_the_code():
    module = mapped(lambda x: x + 1)
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: module.entry_func, range(8)))) == 1


def test_a_fork_before_the_runtime_loads_and_before_the_pool_starts():
    code = """
        module = reverser()
        in_child(lambda: check_reverser(module))
        module.entry_func
        in_child(lambda: (check_reverser(module), in_child(lambda: check_reverser(module))))
        print(thread_count())
        check_reverser(module)
        print(thread_count())
        """
    assert run(code) == ["1", "3"]


@pytest.mark.slow
def test_a_fork_and_an_exit_while_another_thread_is_in_a_kernel():
    code = """
        module, x, out = reverser(), np.ones(1 << 20, "float32"), np.empty(1 << 20, "float32")
        module(x, out)
        for_ever(lambda: module(x, out))
        for _ in range(5):
            in_child(lambda: (check_reverser(module), print(thread_count(), flush=True)))
        """
    assert run(code) == ["3"] * 5


@pytest.mark.slow
def test_a_fork_while_another_thread_links_or_drops_code():
    code = """
        module = reverser()
        check_reverser(module)
        record = module.to_record()
        again = lambda: check_reverser(treadle.runtime.Module.from_record(module.machine, *record))
        for_ever(again)
        for _ in range(15):
            time.sleep(0.003)
            in_child(again)
        print("done")
        """
    assert run(code) == ["done"]


@pytest.mark.slow
def test_a_fork_while_another_thread_loads_and_runs_the_compiler(tmp_path):
    code = """
        treadle.einsum
        sizes = iter(range(10, 1000))
        for_ever(lambda: check_product(next(sizes)))
        for size, module in enumerate(("planner.state", "driver", "codegen.llvm"), 2):
            while f"treadle.{module}" not in sys.modules:
                time.sleep(0.001)
            in_child(lambda: check_product(size))
        print("done")
        """
    assert run(code, TREADLE_CACHE_DIR=str(tmp_path)) == ["done"]


@pytest.mark.slow
def test_ctrl_c_in_a_kernel_or_in_the_compiler_leaves_both_usable():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        module, x, out = reverser(), np.ones(1 << 22, "float32"), np.empty(1 << 22, "float32")
        check_reverser(module)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for work in (lambda: module(x, out), reverser):
            for delay in (0.003, 0.01, 0.03):
                timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
                try:
                    timer.start()
                    while timer.is_alive():  # Python drops an interrupt that lands in a finaliser
                        work()
                    time.sleep(0.05)
                except KeyboardInterrupt:
                    print("stopped")
                ThreadPoolExecutor(1).submit(lambda: check_reverser(reverser())).result(40)
                check_reverser(module)
        """
    assert run(code).count("stopped") > 3


def test_far_more_threads_than_cores_on_one_cpu():
    code = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        module = reverser()
        check_reverser(module)
        print(treadle.get_num_threads(), thread_count())
        treadle.set_num_threads(64)
        for size in (0, 1, 63, 65, 5000):
            check_reverser(module, size)
        print(thread_count())
        """
    assert run(code, threads="") == ["1", "1", "64"]


V1, V2 = "sys/fs/cgroup/cpu/", "sys/fs/cgroup/"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 16),
        ({V2 + "cpu.max": "max 100000"}, 16),
        ({V2 + "cpu.max": "250000 100000"}, 3),
        ({V2 + "cpu.max": "1000 100000"}, 1),
        ({V2 + "cpu.max": "9900000 100000"}, 16),
        ({V2 + "cpu.max": "100000 0", "proc/self/cgroup": "nonsense"}, 16),
        ({V2 + "cpu.max": "100000"}, 16),
        ({"proc/self/cgroup": "0::/a/b", V2 + "a/b/cpu.max": "400000 100000", V2 + "a/cpu.max": "max 100000"}, 4),
        ({"proc/self/cgroup": "0::/a/b", V2 + "a/b/cpu.max": "400000 100000", V2 + "a/cpu.max": "200000 100000"}, 2),
        ({V1 + "cpu.cfs_quota_us": "-1", V1 + "cpu.cfs_period_us": "100000"}, 16),
        ({V1 + "cpu.cfs_quota_us": "200000", V1 + "cpu.cfs_period_us": "100000"}, 2),
        ({"proc/self/cgroup": "4:cpu,cpuacct:/a", V1 + "a/cpu.cfs_quota_us": "5", V1 + "a/cpu.cfs_period_us": "1"}, 5),
    ],
)
def test_a_container_s_quota_limits_the_threads(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cpus(tmp_path) == expected


def test_nested_parallel_loops_each_with_scratch():
    a, b, c = matmul(6, 5, 1100)
    out = te.compute(c.shape, lambda i, j: c[i, 1099 - j] + c[i, j], "out")
    schedule = te.create_schedule(out)
    schedule[c].compute_at(schedule[out], out.op.axis[0])
    schedule[c].parallel(c.op.axis[1])
    for axis in out.op.axis:
        schedule[out].parallel(axis)
    check_schedule(schedule, [a, b, out], interpreted=False)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["llvm", "c"])
def test_scratch_too_big_for_the_stack(target):
    """16 MB in each thread, and 280 KB in small pieces, on a stack of 256 KB."""
    code = f"""
        threading.stack_size(256 << 10)
        for width, stages in ((1 << 22, 1), (1000, 70)):
            a = te.placeholder((3, width))
            parts = [te.compute(a.shape, lambda i, j: a[i, j] + number) for number in range(stages)]
            out = te.compute((3, 2), lambda i, j: sum(part[i, j * (width - 1)] for part in parts))
            s = te.create_schedule(out)
            s[out].parallel(out.op.axis[0])
            for part in parts:
                s[part].compute_at(s[out], out.op.axis[0])
            function, got = treadle.build(s, [a, out], "{target}").entry_func, np.zeros((3, 2), "float32")
            caller = threading.Thread(target=function, args=(np.ones((3, width), "float32"), got))
            caller.start()
            caller.join()
            print((got == sum(range(stages + 1))).all())
        """
    assert run(code, CFLAGS="-O0 -fopenmp") == ["True", "True"]


def test_a_process_short_of_memory_does_without_threads_and_refuses_scratch():
    code = """
        module, x, out = reverser(), np.zeros(1 << 25, "float32"), np.zeros(1 << 25, "float32")
        module.entry_func
        before = resource.getrlimit(resource.RLIMIT_AS)
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (6 << 20), before[1]))
        check_reverser(module)
        print(thread_count() < 50)
        try:
            module(x, out)
        except treadle.errors.AllocationError as error:
            print(str(x.nbytes) in str(error))
        check_reverser(module)
        resource.setrlimit(resource.RLIMIT_AS, before)
        check_reverser(module, 1 << 22)
        """
    assert run(code, threads="50") == ["True", "True"]


@pytest.mark.slow
def test_a_scratch_size_that_wraps_around_is_refused():
    code = """
        for target, dtype, is_parallel in (("llvm", "int32", False), ("llvm", "int64", True), ("c", "int32", True)):
            n = te.var("n", dtype)
            a = te.placeholder((n,))
            huge = te.compute((n, n, n, 2), lambda i, j, k, m: a[i] + a[j] + a[k])
            out = te.compute((2, n), lambda m, i: huge[i, i, i, m])
            s = te.create_schedule(out)
            if is_parallel:
                s[out].parallel(out.op.axis[0])
                s[huge].compute_at(s[out], out.op.axis[0])
            module = treadle.build(s, [a, out], target)
            for size in (1 << 21, (1 << 21) + 1, 5):
                try:
                    module(np.ones(size, "float32"), got := np.empty((2, size), "float32"))
                    print(got.sum())
                except treadle.errors.AllocationError:
                    print("refused")
        """
    assert run(code) == ["refused", "refused", "30.0"] * 3


def executable_ranges():
    rows = (line.split() for line in Path("/proc/self/maps").read_text().splitlines())
    return [range(*(int(end, 16) for end in row[0].split("-"))) for row in rows if "x" in row[1]]


def test_a_dropped_kernel_frees_its_code_and_leaves_the_others():
    x, out, kept = rand(8), rand(8), mapped(lambda x: x * 2).entry_func
    kernel = treadle.compile(matmul(3, 4, 5))
    kernel(rand(3, 4), rand(4, 5))
    address, library = kernel.module._library["treadle.kernel.packed"], weakref.ref(kernel.module._library)
    assert any(address in pages for pages in executable_ranges())
    del kernel
    gc.collect()
    assert library() is None and not any(address in pages for pages in executable_ranges())
    kept(x, out)
    np.testing.assert_array_equal(out, x * 2)


@pytest.mark.slow
def test_a_dropped_c_module_frees_its_code_while_openmp_s_threads_live_on():
    code = """
        import gc
        copies = lambda: len({line.split()[4] for line in open("/proc/self/maps") if ".so (deleted)" in line})
        for _ in range(2):
            function = reverser("c").entry_func
            gc.collect()
            check_reverser(function)
            print(copies())
            del function
            gc.collect()
            print(copies(), thread_count())
        """
    assert run(code) == ["1", "0", "3"] * 2


@pytest.mark.slow
def test_loading_and_dropping_code_leaves_memory_flat():
    code = """
        module = reverser()
        for count in (100, 1000):
            for _ in range(count):
                module._link()
            print(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize())
        """
    before, after = map(int, run(code))
    assert after - before < 1 << 20


def test_a_missing_function_is_named_and_no_other():
    module = mapped(lambda x: tir.call_pure_extern("float32", "absent", tir.call_pure_extern("float32", "cbrtf", x)))
    with pytest.raises(treadle.TreadleError, match="this process does not have: absent; check"):
        module(rand(8), rand(8))
