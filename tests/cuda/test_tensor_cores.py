import json

import ml_dtypes  # noqa: F401
import numpy as np
import pytest

import treadle
from fuzz.cuda import check_cuda, run_on_cpu
from treadle import te, topi
from treadle.auto_scheduler import ComputeDAG
from treadle.errors import ScheduleError
from treadle.planner.gpu.sketch import best_of, filled, make_sketch
from treadle.planner.spec import Spec
from treadle.planner.steps import Step

TARGET = "cuda -arch=sm_90"


def dense(m, n, depth, flips=(False, False), dtype="float16", batch=2):
    """relu(A B + bias). A flipped operand is stored transposed."""
    a = te.placeholder((batch, *(m, depth)[:: -1 if flips[0] else 1]), dtype, "A")
    b = te.placeholder((batch, *(depth, n)[:: -1 if flips[1] else 1]), dtype, "B")
    bias, k = te.placeholder((n,), "float32", "bias"), te.reduce_axis((0, depth), "k")

    def element(z, i, j):
        left, right = a[z, k, i] if flips[0] else a[z, i, k], b[z, j, k] if flips[1] else b[z, k, j]
        return te.sum(left.astype("float32") * right.astype("float32"), k)

    c = te.compute((batch, m, n), element, "C")
    return a, b, bias, te.compute(c.shape, lambda z, i, j: te.max(c[z, i, j] + bias[j], 0.0).astype(dtype), "D")


def by_hand(tensors, tile, warps, copies=1, padding=0, fetchers=None):
    a, b, _, d = tensors
    c, s = d.op.input_tensors[0], te.create_schedule(d.op)
    z, i, j = d.op.axis
    row, block = s[d].tile(i, j, *tile[:2])[:2]
    for loop, letter in zip((z, row, block), "zyx"):
        s[d].bind(loop, te.thread_axis(f"blockIdx.{letter}"))
    s[c].set_scope("local")
    s[c].compute_at(s[d], block)
    turn, step = s[c].split(c.op.reduce_axis[0], tile[2])
    s[c].reorder(turn, *c.op.axis, step)
    s[c].pragma(c.op.axis[0], "tensor_core", warps)
    s[c].pipeline(turn, copies)
    for operand in (a, b):
        shared = s.cache_read(operand, "shared", [c])
        s[shared].compute_at(s[c], turn)
        rest, lanes = s[shared].split(s[shared].fuse(*shared.op.axis), 8)
        s[shared].vectorize(lanes)
        s[shared].bind(s[shared].split(rest, fetchers or warps * 32)[1], te.thread_axis("threadIdx.x"))
        if padding:
            s[shared].storage_align(shared.op.axis[1], 16, padding)
    return s


def check_dense(built, m, n, depth, flips=(False, False), dtype="float16", batch=2, run=check_cuda):
    """Small whole numbers make every sum exact, in any order."""
    draw = np.random.default_rng(0).integers
    a, b, bias = draw(-3, 4, (batch, m, depth)), draw(-3, 4, (batch, depth, n)), draw(-9, 9, n)
    stored = [np.ascontiguousarray(x.swapaxes(1, 2) if flip else x).astype(dtype) for x, flip in zip((a, b), flips)]
    result = run(built, *stored, bias.astype("float32"))
    np.testing.assert_array_equal(result, np.maximum(a @ b + bias, 0).astype("float32").astype(dtype))


def case(*values, slow=True):
    return pytest.param(*values, marks=[pytest.mark.slow] * slow)


@pytest.mark.parametrize(
    "sizes, flips, dtype, tile, warps, copies, padding",
    [
        case((40, 72, 88), (False, False), "float16", (32, 64, 32), 4, 3, 8, slow=False),
        case((33, 35, 37), (True, True), "bfloat16", (32, 32, 16), 2, 1, 8),
        case((70, 72, 136), (False, True), "float16", (64, 64, 64), 2, 2, 0),
        case((64, 128, 64), (True, False), "bfloat16", (64, 128, 32), 8, 2, 0),
    ],
)
def test_a_marked_tile_runs_on_tensor_cores(sizes, flips, dtype, tile, warps, copies, padding):
    tensors = dense(*sizes, flips, dtype)
    module = treadle.build(by_hand(tensors, tile, warps, copies, padding), tensors, TARGET)
    assert "mma.sync" in module.get_source()
    check_dense(module, *sizes, flips, dtype)


@pytest.mark.slow
def test_sizes_may_be_symbolic():
    tensors = dense(te.var("m"), te.var("n"), te.var("depth"))
    module = treadle.build(by_hand(tensors, (32, 32, 32), 2, 2, 8), tensors, TARGET)
    for sizes in [(5, 40, 70), (33, 7, 3), (3, 3, 0)]:
        check_dense(module, *sizes, run=run_on_cpu)


@pytest.mark.parametrize(
    "dtype, tile, options, arch, reason",
    [
        ("float32", (32, 32, 32), {"warps": 1}, "sm_80", "two float16 or two bfloat16 reads"),
        ("float16", (32, 32, 8), {"warps": 1}, "sm_80", "loop k.inner has 8 steps, not a multiple of 16"),
        ("float16", (32, 32, 32), {"warps": 3}, "sm_80", "3 warps cannot share 32 x 32 sums"),
        ("float16", (128, 128, 32), {"warps": 1}, "sm_80", "each thread would hold 512 sums"),
        ("float16", (32, 32, 32), {"warps": 1, "padding": 4}, "sm_80", "must start at multiples of 8"),
        ("float16", (32, 32, 32), {"warps": 1, "fetchers": 64}, "sm_80", "its block has 32 threads"),
        ("float16", (32, 32, 32), {"warps": 1}, "sm_75", "needs sm_80 or later"),
    ],
)
def test_what_does_not_fit_is_refused(dtype, tile, options, arch, reason):
    tensors = dense(128, 128, 128, dtype=dtype)
    with pytest.raises(ScheduleError, match=f"stage C cannot run on tensor cores: .*{reason}"):
        treadle.build(by_hand(tensors, tile, **options), tensors, f"cuda -arch={arch}")


def test_sums_that_a_condition_leaves_out_are_not_taken_for_a_tail():
    (a, b, bias, _), k = dense(32, 32, 32), te.reduce_axis((0, 32), "k")

    def element(z, i, j):
        return te.sum(a[z, i, k].astype("float32") * b[z, k, j].astype("float32"), k, where=i < 5)

    c = te.compute((2, 32, 32), element, "C")
    tensors = [a, b, bias, te.compute(c.shape, lambda z, i, j: c[z, i, j] + bias[j], "D")]
    with pytest.raises(ScheduleError, match="cannot run on tensor cores"):
        treadle.build(by_hand(tensors, (32, 32, 16), 1), tensors, TARGET)


def sampled(tensors, seed):
    """Some candidate of the family, built from its steps as a log holds them."""
    dag, target = ComputeDAG(tensors), treadle.target.Target(TARGET)
    sketch = make_sketch(Spec(tensors, target, 1))
    family = sketch.kernels[0]["tensor_tiles"]
    batch, cycles = family.ranked
    at = np.random.default_rng(seed).choice(np.flatnonzero(cycles < np.inf))
    chosen = [(family, type(batch)(*(int(field[at]) for field in batch))), *map(best_of, sketch.kernels[1:])]
    records = json.loads(json.dumps([step.to_record() for step in filled(sketch, chosen).steps]))
    return treadle.build(dag.replayed(list(map(Step.from_record, records))).schedule, tensors, target)


@pytest.mark.parametrize(
    "sizes, flips, dtype",
    [
        case((40, 24, 104), (False, True), "bfloat16", slow=False),
        case((33, 67, 75), (False, False), "float16"),
        case((72, 5, 64), (True, False), "float16"),
    ],
)
def test_candidates_of_the_search_replay_and_are_right(sizes, flips, dtype):
    check_dense(sampled(dense(*sizes, flips, dtype), sum(sizes)), *sizes, flips, dtype)


@pytest.mark.slow
def test_a_convolution_is_a_product_too():
    x, w = te.placeholder((2, 5, 7, 7), "float16", "X"), te.placeholder((20, 5, 3, 3), "float16", "W")
    y = topi.nn.conv2d_nchw(x, w, 1, 0, 1)
    data, weights = (np.random.default_rng(0).integers(-3, 4, shape) for shape in [(2, 5, 7, 7), (20, 5, 3, 3)])
    windows = np.lib.stride_tricks.sliding_window_view(data, (3, 3), (2, 3))
    result = check_cuda(sampled([x, w, y], 0), data.astype("float16"), weights.astype("float16"))
    np.testing.assert_array_equal(result, np.einsum("ncyxrs,fcrs->nfyx", windows, weights))


@pytest.mark.slow
def test_casts_may_be_stages_of_their_own():
    a, b = te.placeholder((20, 48), "float16", "A"), te.placeholder((48, 40), "float16", "B")
    c = topi.matmul(topi.cast(a, "float32"), topi.cast(b, "float32"))
    x, y = (np.random.default_rng(0).normal(size=shape).astype("float16") for shape in [(20, 48), (48, 40)])
    np.testing.assert_allclose(check_cuda(sampled([a, b, c], 1), x, y), x.astype(float) @ y.astype(float), atol=1e-4)


def test_compile_picks_tensor_cores_unless_it_is_strict():
    for strict in (False, True):
        kernel = treadle.compile(dense(512, 512, 512), target=TARGET, strict=strict)
        assert ("on tensor cores" in kernel.explain()) != strict


@pytest.mark.slow
def test_a_large_product_keeps_its_sums_in_registers():
    a, b = (te.placeholder((4096, 4096), "float16", name) for name in "AB")
    module = treadle.compile([a, b, topi.matmul(a, b)], target=TARGET).module
    ((_, usage),) = module.report().items()
    assert (usage.spill_bytes, usage.stack) == (0, 0)
    assert all(word in module.get_source("ptx") for word in ("mma.sync", "ldmatrix", "cp.async.cg"))
