import pytest

from treadle import ir
from treadle.ir.launch import Plan


@pytest.mark.parametrize(("count", "left", "right"), [(1, -16, -4), (64, 0, -1), (2**62, 0, -1), (-1, 0, -1)])
def test_shifts_on_the_host_saturate(count, left, right):
    x, by = ir.Var("x", "int64"), ir.Var("by", "int64")
    host = ir.AssertStmt(ir.And((x << by).equal(left), (x >> by).equal(right)), "a shift is wrong", ir.NO_OP)
    assert Plan((x, by), host, (), (1, 1)).schedule([-8, count]).launches == ()
