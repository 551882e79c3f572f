from treadle import te, tir
from treadle.analysis import block_accesses, blocks, contains


def copy():
    a = te.placeholder((32, 32), name="A")
    return te.create_prim_func([a, te.compute((32, 32), lambda i0, i1: a[i0, i1], "B")])


def spelled(func):
    (block,) = blocks(func)
    return [list(map(str, side)) for side in block_accesses(block)]


def test_accesses_of_a_copy():
    assert spelled(copy()) == [["A[i0(0:32), i1(0:32)]"], ["B[i0(0:32), i1(0:32)]"]]


def test_accesses_of_a_broadcast_sum_come_in_order_of_first_use():
    a, b = te.placeholder((32,), name="A"), te.placeholder((128,), name="B")
    func = te.create_prim_func([b, a, te.compute((32, 128), lambda i0, i1: a[i0] + b[i1], "C")])
    assert spelled(func) == [["A[i0(0:32)]", "B[i1(0:128)]"], ["C[i0(0:32), i1(0:128)]"]]


def test_contains_asks_for_any_one_kind():
    assert contains(copy(), tir.BufferLoad, tir.BufferStore) and contains(copy(), tir.BufferLoad, tir.IfThenElse)
    assert not contains(copy(), tir.IfThenElse, tir.Reduce)
