import pytest

from treadle import ir, te, tir
from treadle.script import tir as T
from treadle.target import Target
from treadle.tir import analysis, ir_builder


def test_ssa():
    x, n = te.var("x"), te.var("n")
    loop, a = tir.For(x, 0, 4, tir.ForKind.SERIAL, tir.Evaluate(x)), tir.decl_buffer((n, n))
    assert analysis.verify_ssa(tir.PrimFunc([a, n], loop))
    assert analysis.verify_ssa(tir.PrimFunc([], tir.Evaluate(tir.Let(x, 1, x) + tir.Let(x, 1, x))))
    for params, body in (
        ([x], loop),
        ([], tir.SeqStmt([loop, loop])),
        ([a], tir.LetStmt(n, 1, loop)),
        ([], tir.Evaluate(tir.Let(x, 1, x) + tir.Let(x, 2, x))),
    ):
        assert not analysis.verify_ssa(tir.PrimFunc(params, body))


def gpu_function(second_extent=32, touch_on_host=False):
    data, ib = tir.decl_buffer(64, name="A"), ir_builder.create()
    a = ib.buffer_ptr(data)
    if touch_on_host:
        a[0] = 0.0
    ib.scope_attr(tir.IterVar(None, "y", 1, "threadIdx.y"), "thread_extent", 2)
    tile = ib.allocate("float32x4", 8, scope="shared")
    for extent in (32, second_extent):
        with ib.new_scope():
            ib.scope_attr(x := tir.IterVar(None, "x", 1, "threadIdx.x"), "thread_extent", extent)
            tile[0] = a[x].astype("float32x4")
    return tir.PrimFunc([data], ib.get())


def test_memory():
    assert analysis.verify_memory(gpu_function().with_attr("target", Target("cuda")))
    wrong = gpu_function(touch_on_host=True)
    assert analysis.verify_memory(wrong) and analysis.verify_memory(wrong.with_attr("target", Target("llvm")))
    assert not analysis.verify_memory(wrong.with_attr("target", Target("cuda")))


def test_gpu_limits():
    needs = {
        "max_threads_per_block": 64,
        "max_thread_x": 32,
        "max_shared_memory_per_block": 128,
        "max_vector_bytes": 16,
    }
    assert analysis.verify_gpu_code(gpu_function(), {**needs, "max_local_memory_per_block": 0})
    assert not any(analysis.verify_gpu_code(gpu_function(), {key: need - 1}) for key, need in needs.items())
    assert not analysis.verify_gpu_code(gpu_function(second_extent=16), {})
    with pytest.raises(ValueError, match="unknown GPU limit"):
        analysis.verify_gpu_code(gpu_function(), {"max_threads": 1})


def test_lowest_common_ancestors():
    @T.prim_func
    def func(A: T.Buffer((4, 8)), B: T.Buffer((4, 8)), C: T.Buffer((4,))):
        for i in range(4):
            for j in range(8):
                with T.block("copy"):
                    row = T.match_buffer(A[i, 0:8], (8,))
                    B[i, j] = row[j]
            C[i] = B[i, 0]
        T.evaluate(C.data)

    found = {buffer.name: stmt for buffer, stmt in analysis.detect_buffer_access_lca(func).items()}
    assert set(found) == {"A", "B", "C"} and isinstance(found["B"], ir.For)
    assert (found["A"].name_hint, found["B"].loop_var.name, found["C"].name_hint) == ("copy", "i", "root")
