"""Damaged input to a parser gets a clear refusal, and what is accepted means what it says."""

import numpy as np
import pytest

import treadle
from treadle import ir, script, tir
from treadle.target import Target

HEAD = '@T.prim_func\ndef f(A: T.Buffer((8,), "float32"), I: T.Buffer((8,), "int32"), M: T.Buffer((2, 4))):\n '


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("A[0:4] = T.broadcast(A[0], -1)", "cannot have -1 lanes"),
        ("T.evaluate(T.broadcast('f', 2))", "cannot be the lanes"),
        ("A[T.ramp(0, 1, 0)] = 1.0", "cannot have 0 lanes"),
        ("A[0:4] = T.broadcast(A[4:8], 4)", "Broadcast has 4 lanes"),
        ("I[0:4] = T.ramp(I[0:2], I[0:2], 4)", "Ramp has 2 lanes"),
        ("M[T.ramp(0, 1, 2), 1] = A[0:2]", "before the last has 2 lanes"),
        ("A[0:4] = T.load('float32x4', A.data, T.ramp(4, 1, 2))", "has 2 lanes; use a scalar or 4 lanes"),
        ("A[0] = T.load('float32', A.data, 1.5)", "must be an integer"),
        ("A.data[T.ramp(0, 1, 2)] = A[4:8]", "has 2 lanes; use a scalar or 4 lanes"),
        ("A.data[T.ramp(0, 1, 4)] = A[5]", "has 4 lanes"),
        ("A[0:4] = T.Select(I[0:2] > 0, A[4:8], A[0:4])", "Select has 2 lanes"),
    ],
)
def test_lanes_that_do_not_fit(body, message):
    with pytest.raises(treadle.TreadleError, match=message):
        script.from_source(HEAD + body)


def test_a_vector_of_one_lane_is_a_scalar():
    a, i = np.arange(8, dtype="float32"), np.arange(8, dtype="int32")
    body = "A[T.ramp(0, 1, 1)] = A[T.ramp(I[3], 2, 1)] + T.broadcast(A[7], 1)"
    treadle.build(script.from_source(HEAD + body))(a, i, np.zeros((2, 4), "float32"))
    assert a.tolist() == [10, 1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("options", [{"model": "Tesla V100"}, {"keys": ["c\nda"]}, {"libs": ["a,b"]}])
def test_a_printed_target_reads_back(options):
    target = Target({"kind": "cuda", **options})
    again = Target(str(target))
    assert (again.keys, again.attrs) == (target.keys, target.attrs)


@pytest.mark.parametrize("value", [-1, "9" * 5000], ids=["negative", "long"])
def test_a_number_in_a_target_is_in_range(value):
    with pytest.raises(treadle.TreadleError, match="from 0 to"):
        Target({"kind": "llvm", "num-cores": value})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{"node":1}', '{"node":-1}', "no node -1"),
        ('{"node":1}', "null", "must be of type Expr"),
        ('"x","int32"', '"x","int33"', "unknown dtype"),
        ('"int32",2', '"int64",2', "int32.*int64"),
        ('},"int32"', '},"float32"', "does not follow from its operands"),
    ],
)
def test_saved_ir_that_no_constructor_would_make(old, new, message):
    text = ir.save_json(tir.Var("x", "int32") + 2)
    with pytest.raises(treadle.TreadleError, match=f"not IR that save_json wrote.*{message}"):
        ir.load_json(text.replace(old, new))


@pytest.mark.parametrize("kind", [-1, 1, 5, 62])
def test_a_block_iterator_of_a_kind_that_blocks_do_not_have(kind):
    with pytest.raises(treadle.TreadleError, match=f"iterator v of block b has the kind {kind}"):
        tir.Block([tir.IterVar((0, 8), "v", kind)], [], [], "b", tir.Evaluate(0))


def test_a_tuple_does_not_stand_for_values_that_were_read():
    with pytest.raises(treadle.TreadleError, match="name each value"):
        script.from_source(HEAD + "pair = (A[0], (A[1] + 1,))\n A[0] = pair[1][0]\n A[1] = pair[0]")


def test_a_strided_vector_store_leaves_the_elements_between():
    body = """B = T.alloc_buffer((8,), "float32")
 for i in range(3):
  with T.block("step"):
   B[T.ramp(i, 2, 3)] = T.broadcast(T.Cast("float32", i + 1), 3)
   if i > 0:
    A[i] = B[i + 1]"""
    a = np.zeros(8, "float32")
    treadle.build(script.from_source(HEAD + body))(a, np.zeros(8, "int32"), np.zeros((2, 4), "float32"))
    assert a[:3].tolist() == [0, 1, 2]
