"""Vectors far wider than a register, as `lower` and scripts can hold them."""

import re

import numpy as np
import pytest

import treadle
from treadle import te, tir

LANES = 1000
WIDE = f"float32x{LANES}"


def shift_up(builder, buffer):
    builder.emit(buffer.vstore(1, buffer.vload(0, WIDE) * 2))


def shift_up_by_name(builder, buffer):
    old = builder.let("old", buffer.vload(0, WIDE))
    builder.emit(buffer.vstore(1, old + old))


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize("emit", [shift_up, shift_up_by_name])
def test_a_store_reads_every_lane_before_it_writes_one(emit, target):
    buffer, builder = tir.decl_buffer((LANES + 1,), "float32"), tir.ir_builder.create()
    emit(builder, buffer)
    func = tir.PrimFunc([buffer], builder.get()).with_attr("global_symbol", "main")
    values = np.arange(LANES + 1, dtype="float32")
    expected = np.r_[0, 2 * values[:-1]]
    treadle.build(func, target=target)(values)
    np.testing.assert_array_equal(values, expected)


def test_llvm_is_given_narrow_vectors():
    a = te.placeholder((LANES,), "float32")
    b = te.compute(a.shape, lambda i: a[i] + 1)
    schedule = te.create_schedule(b.op)
    schedule[b].vectorize(b.op.axis[0])
    lowered = treadle.lower(schedule, [a, b])
    assert WIDE in str(lowered)
    widths = re.findall(r"<(\d+) x float>", treadle.build(lowered, target="llvm").get_source())
    assert 1 < max(map(int, widths)) <= 64
