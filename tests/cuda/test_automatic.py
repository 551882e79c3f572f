"""What `compile` and the search give for a GPU, run on the CPU."""

import collections
import re
import subprocess
from pathlib import Path

import numpy as np
import nvidia
import pytest
from support.drawn import require_sound
from support.gpu_workloads import WORKLOADS, convolution, layer_norm, product, running_sum, unary

import treadle
from fuzz.cuda import check_cuda, run_on_cpu
from treadle import te, topi
from treadle.ir.traverse import variables
from treadle.planner.devices import space_for
from treadle.planner.spec import Spec
from treadle.reference.check import Checker, random_inputs
from treadle.runtime.gpu.nvrtc import compile_cuda
from treadle.target import Target

TARGET = Target("cuda -arch=sm_90")
QUICK = ("map", "softmax", "column sums")


def require_right(built, tensors, run=check_cuda):
    symbolic = sorted(variables(*(extent for tensor in tensors for extent in tensor.shape)), key=lambda var: var.name)
    for values in [(37, 70, 45), (1, 3, 2)] if symbolic else [()]:
        inputs = random_inputs(tensors, dict(zip(symbolic, values)))
        Checker(tensors, inputs, samples=1 << 13).check(lambda *args: run(built, *args))


def search_of(tensors, target=TARGET):
    return space_for(Spec(tensors, target, 1))


def drawn(search, family, generator):
    """A candidate whose kernels are of this family where they can be, with any valid decisions."""
    candidate, branch = search.start, search.make_branch(0)
    for stage in range(len(candidate.stages)):
        for name, batch, cycles in branch.batches(stage):
            if name == family and np.isfinite(cycles).any():
                at = generator.choice(np.flatnonzero(np.isfinite(cycles)))
                candidate = candidate.changed(stage, name, type(batch)(*(int(field[at]) for field in batch)))
    return candidate


def instructions(kernel, folder):
    """The disassembly."""
    (folder / "kernel.cubin").write_bytes(kernel.module.cubin)
    tool = next(found for root in nvidia.__path__ for found in Path(root).glob("*/bin/nvdisasm"))
    return subprocess.run([tool, "-c", folder / "kernel.cubin"], capture_output=True, text=True, check=True).stdout


def operations(text):
    return collections.Counter(re.findall(r"\*/\s+(?:@!?U?P\w+ )?([A-Z][\w.]*)", text))


def count(found, pattern):
    return sum(n for name, n in found.items() if re.fullmatch(pattern, name))


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in WORKLOADS])
def test_the_models_choice_is_right(name):
    tensors = WORKLOADS[name]()
    require_right(treadle.compile(tensors, TARGET), tensors)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "name"),
    [
        *(("tiles", name) for name in WORKLOADS if re.search("matmul|product|dense|convolution", name)),
        *(("rows", name) for name in ("layer norm", "softmax of columns", "moments", "matrix-vector", "total")),
        *(("maps", name) for name in ("transpose", "map", "gather", "pool", "argmax", "column sums")),
    ],
)
def test_any_valid_decisions_are_right(family, name):
    search = search_of(tensors := WORKLOADS[name]())
    candidate = drawn(search, family, np.random.default_rng(0))
    assert family in dict(candidate.stages)
    require_right(treadle.build(search.state(candidate).schedule, tensors, TARGET), tensors, run_on_cpu)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_random_computations_are_right(seed):
    require_sound("automatic", "cuda", seed)


def test_a_large_matmul_is_a_loop_of_multiply_adds(tmp_path):
    kernel = treadle.compile(product(4096, 4096, 4096), TARGET)
    (usage,), text = kernel.module.report().values(), instructions(kernel, tmp_path)
    assert (usage.spill_bytes, usage.stack) == (0, 0)
    everywhere = operations(text)
    assert count(everywhere, r"LDG(STS)?(\..*)?") == count(everywhere, r"LDG(STS)?\.E.*\.128.*") > 0
    assert count(everywhere, r"STG.*") == count(everywhere, r"STG\.E\.128.*") > 0
    loops = [operations(body) for _, body in re.findall(r"(?s)(?=(\.L_x_\d+):(.*?)BRA[^;]*\1\))", text)]
    hottest = max(loops, key=lambda loop: loop["FFMA"])
    assert hottest["FFMA"] >= 0.85 * hottest.total()


@pytest.mark.parametrize("define", [lambda: unary(topi.nn.softmax, 4096, 1024), lambda: layer_norm(4096, 1024)])
def test_rows_are_read_once_in_one_kernel(define, tmp_path):
    kernel = treadle.compile(tensors := define(), TARGET)
    (usage,), found = kernel.module.report().values(), operations(instructions(kernel, tmp_path))
    assert usage.spill_bytes == 0
    assert count(found, r"LDG.*") == count(found, r"LDG\.E\.128.*")
    assert count(found, r"LDG.*") == count(found, r"STG\.E\.128.*") * (len(tensors) - 1)
    assert "threads share each row" in kernel.explain()


def test_a_scan_launches_each_step():
    x = np.random.default_rng(0).random((5, 70), "float32")
    np.testing.assert_allclose(check_cuda(treadle.compile(unary(running_sum, 5, 70), TARGET), x), x.cumsum(0), 1e-6)


def test_a_gather_from_a_broadcast_is_checked():
    x, at = te.placeholder((4,), name="x"), te.placeholder((2,), "int32", "at")
    rows = te.compute((3, 4), lambda i, j: x[j], "rows")
    kernel = treadle.compile([x, at, te.compute((2, 4), lambda i, j: rows[at[i], j], "picked")], TARGET)
    with pytest.raises(IndexError, match="the index is 3, and the extent is 3"):
        run_on_cpu(kernel, np.ones(4, "float32"), np.array([0, 3], "int32"))


def test_a_long_reduction_takes_two_kernels():
    search = search_of(unary(topi.sum, 4096, 4096))
    assert len(search.start.stages) == 2


@pytest.mark.slow
def test_a_convolution_and_its_epilogue_are_one_tiled_kernel():
    kernel = treadle.compile(convolution(32, 64, 56, 64), TARGET)
    (usage,) = kernel.module.report().values()
    assert (usage.spill_bytes, usage.stack) == (0, 0)
    assert "a product of matrices" in kernel.explain()


@pytest.mark.parametrize("limit", ["-max_num_threads=64", "-max_shared_memory_per_block=9000"])
def test_schedules_keep_to_the_targets_limits(limit):
    target = Target(f"cuda -arch=sm_80 {limit}")
    search = search_of(tensors := product(512, 512, 512), target)
    (kernel,) = treadle.build(search.state(search.start).schedule, tensors, target).plans["default_function"].kernels
    assert np.prod(kernel.block) <= target.gpu.max_threads_per_block
    assert kernel.shared_bytes <= target.gpu.max_shared_per_block


def test_constants_and_strict_rounding():
    x, w, y = product(20, 24, 16)
    weights, data = (np.random.default_rng(0).random(shape, "float32") for shape in ((16, 24), (20, 16)))
    kernel = treadle.compile([x, w, y], TARGET, constants={w: weights})
    np.testing.assert_allclose(run_on_cpu(kernel, data), data @ weights, rtol=1e-5)
    scaled = te.compute((20, 16), lambda i, j: x[i, j] / x[i, 0])
    np.testing.assert_array_equal(
        run_on_cpu(treadle.compile([x, scaled], TARGET, strict=True), data), data / data[:, :1]
    )


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_default_product_compiles_again_for_sm_75_and_fits_it(dtype):
    a = te.placeholder((4096, 4096), dtype, "A")
    module = treadle.compile([a, topi.matmul(a, a)], "cuda").module
    assert compile_cuda(module.get_source(), "sm_75").cubin
    assert max(kernel.shared_bytes for plan in module.plans.values() for kernel in plan.kernels) <= 64 << 10
