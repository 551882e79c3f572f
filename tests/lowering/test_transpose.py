"""Strided accesses done by shuffles touch what they did before, and no more."""

import pytest
from support.common import behind_fences, check_schedule

import treadle
from treadle import te
from treadle.reference import check_kernel


@pytest.mark.parametrize("rows", [2, 3, 6, 7])
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_lanes_across_the_rows_of_a_running_result(rows, dtype):
    a, b, k = te.placeholder((13, 4), dtype), te.placeholder((4, 15), dtype), te.reduce_axis((0, 4))
    c = te.compute((13, 15), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
    s = te.create_schedule(c)
    *outer, lane, row = s[c].tile(*c.op.axis, 8, rows)
    s[c].reorder(*outer, k, row, lane)
    s[c].unroll(row)
    s[c].vectorize(lane)
    assert "shufflevector" in check_schedule(s, [a, b, c]).get_source()


@pytest.mark.parametrize("stride", [2, 3, 4])
@pytest.mark.parametrize("count", [9, 16, 21])
def test_a_short_stride_stays_inside_the_array(stride, count):
    a = te.placeholder(((count - 1) * stride + 1,))
    b = te.compute((count,), lambda i: a[i * stride])
    s = te.create_schedule(b)
    s[b].vectorize(s[b].split(b.op.axis[0], 8)[1])
    assert "gather" not in check_schedule(s, [a, b]).get_source()
    check_kernel(behind_fences(treadle.build(s, [a, b], "c")), [a, b])
