"""What `compile` does beyond tiling: groups, constants, Winograd, hoisting and dot products."""

import dataclasses
import re

import ml_dtypes
import numpy as np
import pytest
from support.c_programs import call_plain
from support.common import behind_fences, check_compiled, check_schedule, matmul, rand
from support.drawn import require_sound

import treadle
from treadle import te, topi
from treadle.auto_scheduler import ComputeDAG
from treadle.auto_scheduler.loop_state import StateObject
from treadle.driver.staging import build_staged
from treadle.errors import ScheduleError
from treadle.ops.normalization import group_norm
from treadle.planner.cpu.candidates import options_for
from treadle.planner.cpu.sketch import best_tilings, make_sketch
from treadle.planner.cpu.space import VARIANTS
from treadle.planner.spec import Spec
from treadle.planner.steps import Step
from treadle.reference import check_kernel, random_inputs
from treadle.runtime.staged import prepared
from treadle.target import Target
from treadle.target.machine import AVX512, NEON


def root_nests(kernel):
    return len(re.findall(r"^(for|parallel) ", kernel.explain().split("Placeholder")[1], re.M))


def attention(tokens):
    q, k, v = (te.placeholder((6, tokens, 24), name=name) for name in "QKV")
    return [q, k, v, topi.matmul(topi.nn.softmax(topi.nn.batch_matmul(q, k) * 0.2), v)]


def blur():
    x = te.placeholder((1003, 515), name="x")
    across = te.compute((1003, 513), lambda i, j: (x[i, j] + x[i, j + 1] + x[i, j + 2]) / 3.0, "across")
    return [x, te.compute((1001, 513), lambda i, j: across[i, j] + across[i + 1, j] + across[i + 2, j], "down")]


def on_rows(operator, rows=1001):
    x = te.placeholder((rows, 301), name="x")
    return [x, operator(x)]


@pytest.mark.parametrize(
    "tensors",
    [attention(101), blur(), on_rows(topi.nn.softmax), on_rows(topi.nn.layer_norm)],
    ids=["attention", "blur", "softmax", "layer norm"],
)
def test_stages_share_one_loop_over_tiles(tensors):
    assert root_nests(check_compiled(tensors)) == 1


@pytest.mark.parametrize("rows", [0, 1, 37])
def test_a_group_takes_any_number_of_rows(rows):
    n = te.var("n")
    assert root_nests(check_compiled(on_rows(topi.nn.log_softmax, n), {n: rows}, hints={n: 2000})) == 1


def convolution(image=(13, 11), size=3, channels=(20, 28)):
    x, w = te.placeholder((2, channels[0], *image), name="x"), te.placeholder((*channels[::-1], size, size), name="w")
    return [w, x, topi.nn.relu(topi.nn.conv2d_nchw(x, w, 1, size // 2, 1))]


def test_every_variant_replays_from_its_records_and_as_python():
    tensors = convolution((18, 16))
    dag, spec = ComputeDAG(tensors), Spec(tensors, Target("llvm"), 2, 1)
    for variant in VARIANTS[:3]:
        sketch = make_sketch(spec, variant)
        state = sketch.filled(best_tilings(sketch, spec))
        replay = dag.replayed([Step.from_record(step.to_record()) for step in state.steps])
        check_schedule(replay.schedule, tensors, interpreted=False)
    exec(
        dag.print_python_code_from_state(StateObject(state.steps)),
        {"te": te, "s": (again := te.create_schedule(tensors[-1]))},
    )
    check_schedule(again, tensors, interpreted=False)


@pytest.mark.parametrize(("size", "tile"), [(3, 2), (3, 3), (3, 4), (5, 2)])
def test_winograd_keeps_its_error_bound(size, tile):
    w, x, _ = convolution(size=size)
    data, weights = rand(2, 20, 13, 11), rand(28, 20, size, size)
    got = treadle.compile([x, w, topi.nn.conv2d_winograd_nchw(x, w, 1, tile)])(data, weights)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(data, [(0, 0), (0, 0), (1, 1), (1, 1)]), (size, size), (2, 3)
    )
    exact, magnitude = (
        np.einsum("nchwrs,ocrs->nohw", f(windows.astype("f8")), f(weights)) for f in (np.positive, np.abs)
    )
    assert np.abs(got - exact).max() <= 1e-6 * magnitude.max()


def test_strict_forbids_winograd_and_reciprocals():
    w, x, y = convolution((28, 28), channels=(32, 32))
    texts = [
        treadle.compile([x, y], constants={w: rand(32, 32, 3, 3)}, strict=strict).explain() for strict in (False, True)
    ]
    assert ["compute.tiles" in text for text in texts] == [True, False]
    a, d = te.placeholder((50, 70)), te.placeholder((50, 1))
    exact = rand(50, 70) / rand(50, 1)
    np.testing.assert_array_equal(treadle.compile([a, d, a / d], strict=True)(rand(50, 70), rand(50, 1)), exact)
    np.testing.assert_array_max_ulp(treadle.compile([a, d, a / d])(rand(50, 70), rand(50, 1)), exact, 2)


def test_winograd_refuses_a_stride():
    w, x, _ = convolution()
    y = topi.nn.conv2d_nchw(x, w, 2, 1, 1)
    with pytest.raises(ScheduleError, match="Winograd's method needs"):
        te.create_schedule(y).winograd(y)


def test_work_on_constants_is_done_once(tmp_path):
    a, w, k = te.placeholder((te.var("n"), 96), name="a"), te.placeholder((70, 96), name="w"), te.reduce_axis((0, 96))
    soft = topi.tanh(w)
    c = te.compute((a.shape[0], 70), lambda i, j: te.sum(a[i, k] * soft[j, k], axis=k), "c")
    expected = rand(33, 96) @ np.tanh(rand(70, 96)).T
    for _ in range(2):  # the second comes from the cache
        kernel = treadle.compile([a, c], constants={w: rand(70, 96)})
        np.testing.assert_allclose(kernel(rand(33, 96)), expected, atol=1e-4)
        assert "packed at compile time" in kernel.explain()
        assert "fdiv" not in kernel.get_source()
    np.testing.assert_allclose(
        call_plain(tmp_path, kernel.export_c(), "kernel", [rand(33, 96)], (33, 70), [33]), expected, atol=1e-4
    )


def test_tuning_with_constants_keeps_strict_callers_strict():
    w, x, y = convolution((12, 12), channels=(32, 32))
    constants = {w: rand(32, 32, 3, 3)}
    kernel = treadle.tune([x, y], constants=constants, trials=3, verbose=False)
    check_kernel(lambda _, *args: kernel(*args), [w, x, y], {**random_inputs([x]), **constants})
    assert "compute.tiles" not in treadle.compile([x, y], constants=constants, strict=True).explain()


def test_an_intermediate_in_a_blocked_layout():
    a, b, c = matmul(9, 5, 20)
    d = c * 2.0
    s = te.create_schedule(d)
    s[c].reorder(s[c].split(c.op.axis[1], 8)[0], c.op.axis[0])
    assert list(s.change_layout(c).shape) == [3, 9, 8]
    check_schedule(s, [a, b, d])


def narrow_matmul(left, right, result="int32", shape=(19, 37, 35)):
    a, b, k = te.placeholder(shape[:2], left, "A"), te.placeholder(shape[1:], right, "B"), te.reduce_axis((0, shape[1]))
    return [
        a,
        b,
        te.compute(shape[::2], lambda i, j: te.sum(a[i, k].astype(result) * b[k, j].astype(result), axis=k), "C"),
    ]


def extremes(shape, dtype):
    limits = np.iinfo(dtype)
    return np.random.default_rng(len(dtype)).choice(np.array([limits.min, limits.max, 1, 77], dtype), shape)


@pytest.mark.parametrize(
    ("operator", "left", "right"),
    [
        *(
            (operator, left, right)
            for operator in ("i16", "u8i8")
            for left in ("int8", "uint8")
            for right in ("int8", "uint8")
        ),
        *(("i8", left, "int8") for left in ("int8", "uint8")),
        ("i16", "int16", "int16"),
    ],
)
def test_integer_dot_products_are_exact(operator, left, right):
    tensors, a, b = narrow_matmul(left, right), extremes((19, 37), left), extremes((37, 35), right)
    s = te.create_schedule(tensors[-1])
    s.tensorize_dot(tensors[-1], operator)
    for kernel in (treadle.build(s, tensors), treadle.compile(tensors)):
        behind_fences(kernel)(a, b, out := np.empty((19, 35), "int32"))
        np.testing.assert_array_equal(out, a.astype("int32") @ b.astype("int32"))


def test_bfloat16():
    tensors = narrow_matmul("bfloat16", "bfloat16", "float32")
    check_compiled(tensors)
    s = te.create_schedule(tensors[-1])
    s.tensorize_dot(tensors[-1], "bf16")
    check_schedule(s, tensors, interpreted=False)
    values = np.array([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, 3.4e38, -0.0, 1e-40, np.inf, np.nan], "float32")
    x = te.placeholder(values.shape)
    narrow = x.astype("bfloat16")
    for target in ("llvm", "c"):
        results = [np.empty(8, ml_dtypes.bfloat16) for _ in range(2)]
        treadle.build(
            te.create_schedule(tripled := narrow * treadle.tir.const(3, "bfloat16")), [x, narrow, tripled], target
        )(values, *results)
        expected = values.astype(ml_dtypes.bfloat16)
        np.testing.assert_array_equal(
            np.array(results, "float32"), np.array([expected, expected * ml_dtypes.bfloat16(3)], "float32")
        )


@pytest.mark.parametrize(
    ("target", "dtype", "instruction", "intrinsic"),
    [
        ("-mtriple=x86_64-linux-gnu -mcpu=haswell", "int8", r"vpmaddwd.*ymm", "_mm256_madd_epi16"),
        ("-mtriple=x86_64-linux-gnu -mcpu=skylake-avx512", "int8", r"vpmaddwd.*zmm", "_mm512_madd_epi16"),
        ("-mtriple=x86_64-linux-gnu -mcpu=cascadelake", "int8", r"vpdpbusd.*zmm", "_mm512_dpbusd_epi32"),
        ("-mtriple=x86_64-linux-gnu -mcpu=alderlake", "int8", r"vpdpbusd.*ymm", "_mm256_dpbusd_avx_epi32"),
        ("-mtriple=x86_64-linux-gnu -mcpu=znver4", "bfloat16", r"vdpbf16ps.*zmm", "_mm512_dpbf16_ps"),
        ("-mtriple=aarch64-linux-gnu -mcpu=neoverse-n1", "int8", r"sdot\s", "vdotq_s32"),
    ],
)
def test_each_cpu_gets_its_dot_instruction(target, dtype, instruction, intrinsic):
    tensors = narrow_matmul(dtype, dtype, "int32" if dtype == "int8" else "float32", (48, 64, 128))
    kernel = treadle.compile(tensors, f"llvm {target}")
    assert len(re.findall(instruction, kernel.get_source("asm"))) >= 8
    assert intrinsic in kernel.export_c().source


@pytest.mark.parametrize("unit", [AVX512, NEON], ids=lambda unit: unit.name)
@pytest.mark.parametrize(
    "tensors", [attention(37), convolution((16, 19)), convolution(size=2)], ids=["attention", "3×3", "2×2"]
)
def test_what_is_planned_for_other_vector_units_is_right(unit, tensors):
    """LLVM runs vectors of any width on this CPU."""
    spec = Spec(tensors, Target("llvm"), 16, 1)
    vars(spec)["machine"] = dataclasses.replace(spec.machine, vector=unit)
    sketch = make_sketch(spec)
    check_schedule(sketch.filled(best_tilings(sketch, spec)).schedule, tensors, interpreted=False)


@pytest.mark.parametrize("seed", range(12))
def test_random_networks(seed):
    require_sound("automatic", "llvm", seed)


def test_a_block_of_one_vector_gets_a_tile_of_several():
    lanes = Target("llvm").machine.vector.lanes(4)
    x, w = te.placeholder((1, 3, 9, 14, lanes), name="x"), te.placeholder((5, 3, 3, 3, lanes, lanes), name="w")
    assert re.search(
        r"tile \d+ of xx × [2-9] of \S*ff", check_compiled([x, w, topi.nn.conv2d_NCHWc(x, w, 1, 1, 1)]).explain()
    )


def test_a_constant_is_packed_once_though_its_loop_is_fused_with_open_ones():
    b, n, k = te.size_var("b"), te.size_var("n"), te.reduce_axis((0, 32), "k")
    w, x = te.placeholder((64, 32), name="w"), te.placeholder((b, 32, n), name="x")
    y = te.compute((b, 64, n), lambda a, i, j: te.sum(w[i, k] * x[a, k, j], k))
    s = te.create_schedule(y.op)
    s[y].parallel(s[y].fuse(y.op.axis[0], *s[y].tile(*y.op.axis[1:], 6, 8)[:2]))
    s[y].pack(w, once=True)
    prepare, kept, run = build_staged(s, [w, x, y], 1, "llvm", True)
    assert not kept
    weights = rand(64, 32)
    packed = prepared(prepare, kept, [weights])
    for size in (0, 5, 19):
        run(*packed, data := rand(2, 32, size), result := np.zeros((2, 64, size), "float32"))
        np.testing.assert_allclose(result, weights @ data, rtol=1e-4, atol=1e-5)


def test_stages_that_take_little_of_a_kernels_time_get_little_code():
    n = te.size_var("n")
    q, k, v = (te.placeholder((6, n, 64), name=name) for name in "QKV")
    out = topi.matmul(topi.nn.softmax(topi.nn.batch_matmul(q, k)), v)
    sketch = make_sketch(spec := Spec([q, k, v, out], Target("llvm -mcpu=znver4"), 2, hints={n: 128}))
    listed = [options_for(profile, spec.machine, 2) for profile in sketch.profiles.values()]
    chosen = [next(x for x in own if x.tiling == t) for own, t in zip(listed, best_tilings(sketch, spec))]
    assert sum(x.instructions for x in chosen) < 0.7 * sum(own[0].instructions for own in listed)
    assert sum(x.tiling.estimate.elapsed for x in chosen) < 1.1 * sum(own[0].tiling.estimate.elapsed for own in listed)


@pytest.mark.parametrize(
    "width, phases, dtype", [(33, 2, "float32"), (38, 2, "int8"), (21, 4, "float32"), (10, 2, "float64")]
)
def test_a_map_that_divides_its_last_axis_is_stored_interleaved(width, phases, dtype):
    x, y = te.placeholder((5, phases, width), dtype, "x"), te.placeholder((5, width * phases - 1), dtype, "y")
    woven = te.compute(y.shape, lambda i, j: x[i, (j + 1) % phases, (j + 1) // phases] + y[i, j])
    assert re.search(rf"unroll j.1 \(0,{phases}\)", check_compiled([x, y, woven]).explain())


@pytest.mark.parametrize("depth", [40, 1500])
def test_a_long_epilogue_is_written_for_one_row(depth):
    n = te.size_var("n")
    a, b = te.placeholder((n, depth), name="a"), te.placeholder((depth, 40), name="b")
    kernel = check_compiled([a, b, topi.tanh(topi.matmul(a, b) / depth)], {n: 23}, hints={n: 64})
    assert "done" in kernel.get_source()


def test_a_view_that_each_reduction_passes_through_once_is_not_stored():
    x, scale, bias = (te.placeholder(shape) for shape in [(2, 24, 9, 7), (24,), (24,)])
    kernel = check_compiled([x, scale, bias, group_norm(x, 4, scale, bias, 1e-5).result])
    assert kernel.explain().count("T_reshape:") == 1
