"""`blockize` and `tensorize` keep the numbers, replay, and refuse what does not match."""

import numpy as np
import pytest

import treadle
from treadle import ir, te, tir
from treadle.ir.traverse import find
from treadle.reference import check_kernel
from treadle.script import from_source
from treadle.tir.schedule import TensorIntrin
from treadle.tir.schedule.testing import verify_trace_roundtrip

HEAD = """
@T.prim_func
def f(a: T.handle, b: T.handle, c: T.handle) -> None:
    sa = T.var("int32")
    sb = T.var("int32")
    sc = T.var("int32")
    A = T.match_buffer(a, (4, 4), offset_factor=1, strides=[sa, 1])
    B = T.match_buffer(b, (4, 4), offset_factor=1, strides=[sb, 1])
    C = T.match_buffer(c, (4, 4), offset_factor=1, strides=[sc, 1])
    with T.block("root"):
        T.reads(C[0:4, 0:4], A[0:4, 0:4], B[0:4, 0:4])
        T.writes(C[0:4, 0:4])
"""
UPDATE = """
        for i, j, k in T.grid(4, 4, 4):
            with T.block("update"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
"""
WHOLE = UPDATE.replace(
    "  C[vi, vj] =", "  with T.init():\n                    C[vi, vj] = 0.0\n                C[vi, vj] ="
)
VECTORS = """
        for i, k in T.grid(4, 4):
            C[i, T.ramp(0, 1, 4)] = C[i, T.ramp(0, 1, 4)] + T.broadcast(A[i, k], 4) * B[k, T.ramp(0, 1, 4)]
"""
POINTERS = """
        for i, k in T.grid(4, 4):
            T.store(C.data, T.ramp(C.elem_offset + i * sc, 1, 4),
                T.load("float32x4", C.data, T.ramp(C.elem_offset + i * sc, 1, 4))
                + T.broadcast(T.load("float32", A.data, A.elem_offset + i * sa + k), 4)
                * T.load("float32x4", B.data, T.ramp(B.elem_offset + k * sb, 1, 4)))
"""
COPY = """
@T.prim_func
def f(a: T.handle, b: T.handle) -> None:
    A = T.match_buffer(a, (8,), offset_factor=FACTOR)
    B = T.match_buffer(b, (8,), offset_factor=1)
    with T.block("root"):
        T.reads(A[0:8])
        T.writes(B[0:8])
"""
COPY_LOOP = "        for i in range(8):\n            B[i] = A[i]\n"
MEMCPY = """
        T.evaluate(T.call_extern("memcpy",
            T.tvm_access_ptr(T.type_annotation(dtype="float32"), B.data, B.elem_offset, 8, 2, dtype="handle"),
            T.tvm_access_ptr(T.type_annotation(dtype="float32"), A.data, A.elem_offset, 8, 1, dtype="handle"),
            T.int64(32), dtype="handle"))
"""


@pytest.fixture(scope="module", autouse=True)
def _intrinsics():
    pairs = {
        "test.vectors": (HEAD + UPDATE, HEAD + VECTORS),
        "test.pointers": (HEAD + UPDATE, HEAD + POINTERS),
        "test.whole": (HEAD + WHOLE, HEAD + WHOLE),
        **{f"test.copy{n}": [COPY.replace("FACTOR", n) + body for body in (COPY_LOOP, MEMCPY)] for n in "18"},
    }
    for name, sources in pairs.items():
        TensorIntrin.register(name, *map(from_source, sources), override=True)


def product(n=8, m=12, depth=16, term=lambda a, b, i, j, k: a[i, k] * b[k, j]):
    a, b = te.placeholder((n, depth), name="A"), te.placeholder((depth, m), name="B")
    k = te.reduce_axis((0, depth), "k")
    return [a, b, te.compute((n, m), lambda i, j: te.sum(term(a, b, i, j, k), axis=k), "C")]


def tiles(tensors, size=4, prepare=lambda sch: None):
    sch = tir.Schedule(func := te.create_prim_func(tensors), debug_mask="all")
    prepare(sch)
    outer, inner = zip(*(sch.split(loop, [None, size]) for loop in sch.get_loops("C")))
    sch.reorder(*outer, *inner)
    return func, sch, outer, inner


def check(func, sch, tensors, target="llvm"):
    check_kernel(treadle.build(sch.mod, target=target), tensors)
    verify_trace_roundtrip(sch, func)
    exec(str(sch.trace), {"sch": (again := tir.Schedule(func))})
    ir.assert_structural_equal(again.mod, sch.mod)
    ir.assert_structural_equal(from_source(sch.mod.script()), sch.mod)


def test_blockize_counts_tiles_and_takes_the_init():
    func, sch, outer, inner = tiles(tensors := product())
    block = sch.get_block("C")
    made = sch.get(tile := sch.blockize(inner[0]))
    assert (made.name_hint, [int(axis.dom.extent) for axis in made.iter_vars]) == ("C_o", [2, 3, 4])
    assert [int(dom.extent) for dom in made.writes[0].region] == [4, 4]
    assert made.init is not None and sch.get(block).init is None
    sch.reverse_compute_at(sch.cache_write(tile, 0, "local"), outer[1])
    sch.compute_at(sch.cache_read(tile, 1, "local"), outer[2])
    sch.parallel(outer[0])
    sch.decompose_reduction(tile, outer[2])
    check(func, sch, tensors)


@pytest.mark.parametrize("shared", range(3))
def test_a_blockized_init_keeps_its_sums_across_an_outer_reduce_loop(shared):
    func, sch, (rows, columns, depth), inner = tiles(tensors := product())
    sch.reorder(depth, rows, columns)
    sch.reverse_compute_at(sch.cache_write(sch.blockize(inner[0]), 0, "global"), [depth, rows, columns][shared])
    check(func, sch, tensors)


@pytest.mark.parametrize("at", range(6))
def test_blockize_at_any_depth(at):
    func, sch, outer, inner = tiles(tensors := product())
    sch.blockize([*outer, *inner][at], preserve_unit_iters=at % 2)
    check(func, sch, tensors)


@pytest.mark.parametrize("name", ["test.vectors", "test.pointers"])
@pytest.mark.parametrize("way", ["loop", "block", "decomposed"])
def test_tensorize_matches_numpy(name, way):
    func, sch, outer, inner = tiles(tensors := product())
    if way == "decomposed":
        sch.decompose_reduction("C", outer[2])
    sch.tensorize(sch.blockize(inner[0]) if way == "block" else inner[0], name)
    sch.parallel(outer[0])
    if way == "loop":
        sch.decompose_reduction("C_o", outer[2])
    assert "T.ramp" in sch.mod.script()
    check(func, sch, tensors)


def test_a_padded_product_is_tensorized():
    func, sch, _, inner = tiles(tensors := product(7, 9, 5), prepare=lambda sch: sch.pad_einsum("C", [4, 4, 4]))
    sch.cache_read("A_pad", 0, "local")
    sch.tensorize(inner[0], "test.pointers")
    sch.compute_inline("A_local")
    assert [region.buffer.name for region in sch.get(sch.get_block("C_o")).writes] == ["C_pad"]
    check(func, sch, tensors)


def test_a_packed_operand_is_tensorized():
    def pack(sch):
        sch.transform_layout(sch.cache_read("C", 2, "global"), ("write", 0), lambda k, j: (j // 4, k, j % 4))

    func, sch, _, inner = tiles(tensors := product(), prepare=pack)
    sch.tensorize(inner[0], "test.pointers")
    check(func, sch, tensors)


def test_a_description_with_an_init_needs_the_whole_reduction():
    func, sch, _, inner = tiles(tensors := product(depth=4))
    sch.tensorize(inner[0], "test.whole")
    check(func, sch, tensors)
    _, sch, _, inner = tiles(product())
    with pytest.raises(tir.ScheduleError, match="does not match"):
        sch.tensorize(inner[0], "test.whole")


def test_an_external_call_gets_each_tile():
    a = te.placeholder((3, 20), name="A")
    b = te.compute((3, 16), lambda i, j: a[2 - i, j + 3], "B")
    tensors = [a, te.compute((3, 8), lambda i, j: b[i, j + 8], "C")]
    sch = tir.Schedule(func := te.create_prim_func(tensors))
    loop = sch.split(sch.get_loops("B")[1], [None, 8])[1]
    with pytest.raises(tir.ScheduleError, match="offset_factor 8"):
        sch.tensorize(loop, "test.copy8")
    sch.tensorize(loop, "test.copy1")
    sch.tensorize(sch.get_loops("C")[1], "test.copy8")
    assert sch.mod.script().count("memcpy") == 2
    check(func, sch, tensors)


@pytest.mark.parametrize(
    ("tensors", "size", "message"),
    [
        (product(), 2, "a loop of 2 steps"),
        (product(n=7), 4, "partly filled"),
        (product(8, 8, 8, lambda a, b, i, j, k: a[i, k] * b[j, k]), 4, "does not move through"),
        (product(term=lambda a, b, i, j, k: a[i, k] + b[k, j]), 4, "where the description has"),
    ],
)
def test_a_mismatch_changes_nothing(tensors, size, message):
    _, sch, _, inner = tiles(tensors, size)
    before, trace = sch.mod, str(sch.trace)
    with pytest.raises(tir.ScheduleError, match=message):
        sch.tensorize(inner[0], "test.vectors")
    assert sch.mod is before and str(sch.trace) == trace


def test_blockize_refuses_a_strided_tile():
    _, sch, outer, inner = tiles(product())
    sch.reorder(inner[0], outer[0])
    with pytest.raises(tir.ScheduleError, match="cannot be divided"):
        sch.blockize(outer[0])


def test_a_tile_that_adds_to_its_output_gets_no_write_cache():
    sch = tir.Schedule(from_source(HEAD + UPDATE))
    tile = sch.blockize(sch.get_loops("update")[1])
    with pytest.raises(tir.ScheduleError, match="held before"):
        sch.cache_write(tile, 0, "global")


def test_threads_repeat_a_sum_in_their_own_copies_of_an_aliased_buffer():
    x, a = te.placeholder((8, 8, 3), name="X"), te.placeholder((8, 8), name="A")
    r, k = te.reduce_axis((0, 3), "r"), te.reduce_axis((0, 8), "k")
    b = te.compute((8, 8), lambda i, j: te.sum(x[i, j, r], axis=r), "B")
    _, sch, outer, inner = tiles([x, a, te.compute((8, 8), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), "C")])
    sch.compute_at("B", outer[1])
    sch.tensorize(inner[0], "test.vectors")
    sch.parallel(outer[0])
    (loop,) = [x for x in find(treadle.lower(sch.mod)["main"].body, tir.For) if x.kind == tir.ForKind.PARALLEL]
    assert find(loop, tir.Allocate)
    xs, values = np.arange(192, dtype="float32").reshape(8, 8, 3), np.eye(8, dtype="float32") * 2
    arrays = [treadle.nd.array(array) for array in (xs, values, np.zeros_like(values))]
    treadle.build(sch.mod)(*arrays)
    np.testing.assert_array_equal(arrays[2].numpy(), values @ xs.sum(2))


def test_the_registry():
    known = TensorIntrin.get("test.vectors")
    assert TensorIntrin.get("test.absent", allow_missing=True) is None
    for message, call in {
        "no tensor intrinsic": lambda: TensorIntrin.get("test.absent"),
        "override=True": lambda: TensorIntrin.register("test.vectors", known.desc, known.impl),
        "3 parameters": lambda: TensorIntrin(known.desc, TensorIntrin.get("test.copy1").impl),
        "of its own": lambda: TensorIntrin(known.desc, from_source(HEAD.replace("[sb,", "[sa,") + VECTORS)),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_a_script_can_ask_a_buffer_for_its_pointer():
    call = 'T.evaluate(T.call_extern("memcpy", B.access_ptr("w"), A.access_ptr("r"), T.int64(32), dtype="handle"))'
    copy = treadle.build(from_source(COPY.replace("FACTOR", "1") + " " * 8 + call))
    copy(source := np.arange(8, dtype="float32"), result := np.zeros(8, "float32"))
    np.testing.assert_array_equal(result, source)
