import itertools
import operator
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treadle import arith, ir, te, tir
from treadle.arith.interval import Interval, relax
from treadle.arith.linear import constant
from treadle.arith.simplify import Simplifier
from treadle.ir.printer import brief

x, y, z = te.var("x"), te.var("y"), te.var("z")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (x // 4 % 8, "x % 32 // 4"),
        (x // 4 // 2, "x // 8"),
        (3 - z + y + 4 * x, "x * 4 + y + 3 - z"),
        (-x, "0 - x"),
        (x // 8 * 8 + x % 8, "x"),
        (x // 32 * 32 + x // 4 % 8 * 4 + x % 4, "x"),
        ((x * 8 + y) // 4, "x * 2 + y // 4"),
        ((x * 8 + y) % 4, "y % 4"),
        ((x + 9) % 4, "(x + 1) % 4"),
        ((x + 1) * (y + 2), "(x + 1) * (y + 2)"),
        (x > y, "y < x"),
        (x + 2 < 9, "x < 7"),
        (x // 4 < 3, "x < 12"),
        (tir.Not(te.all(x < 1, y >= 2)), "1 <= x or y < 2"),
        (te.min(x + 1, x), "x"),
    ],
    ids=str,
)
def test_normal_form(before, after):
    assert brief(arith.Analyzer().simplify(before)) == after


def test_analyzer_uses_what_it_is_told():
    analyzer = arith.Analyzer()
    analyzer.bind(y, ir.Range(0, 4))
    assert brief(analyzer.simplify((x * 8 + y) // 4)) == "x * 2"
    assert analyzer.const_int_bound(y * 3 - 1) == arith.ConstIntBound(-1, 8)
    assert analyzer.modular_set(x * 6 + 8) == arith.ModularSet(6, 2)
    with analyzer.constraint_scope(x < 5):
        assert analyzer.simplify(x + y < 8) == 1
    assert isinstance(analyzer.simplify(x + y < 8), tir.LT)
    found = analyzer.int_set(x * 2 + z, {x: arith.IntervalSet(1, 3)})
    assert (brief(found.min_value), brief(found.max_value)) == ("z + 2", "z + 6")
    assert list(map(brief, arith.detect_linear_equation(x * 3 + y * z + 1, [x, y]))) == ["3", "z", "1"]
    assert arith.detect_linear_equation(x * x, [x]) == []


def test_data_that_may_wrap_is_not_rearranged():
    data = te.placeholder((4,), "int32")[0]
    for expr in (data * 8 // 4, data + 1 > data, (data * 3).astype("int64")):
        assert not isinstance(arith.Analyzer().simplify(expr), tir.IntImm | tir.Mul)


def _by_zero(function):
    return lambda a, b: function(a, b) if b else 0


OPERATIONS = [
    (tir.Add, operator.add),
    (tir.Sub, operator.sub),
    (tir.Mul, operator.mul),
    (tir.FloorDiv, _by_zero(operator.floordiv)),
    (tir.FloorMod, _by_zero(operator.mod)),
    (tir.Div, _by_zero(lambda a, b: int(a / b))),
    (tir.Mod, _by_zero(lambda a, b: a - int(a / b) * b)),
    (tir.Min, min),
    (tir.Max, max),
]
PLAIN = {**dict(OPERATIONS), tir.LT: operator.lt, tir.LE: operator.le, tir.EQ: operator.eq, tir.GT: operator.gt}


def value_of(expr, point):
    """Plain Python integers, as the oracle."""
    if isinstance(expr, tir.Var | tir.IntImm):
        return point[expr] if isinstance(expr, tir.Var) else expr.value
    if isinstance(expr, tir.Cast):
        return value_of(expr.value, point)
    return PLAIN[type(expr)](value_of(expr.a, point), value_of(expr.b, point))


def random_index(rng, depth):
    if depth == 0:
        return rng.choice([x, y, z, x, y, tir.const(rng.randint(-4, 9))])
    kind = rng.choices([kind for kind, _ in OPERATIONS], [6, 3, 4, 4, 4, 1, 1, 1, 1])[0]
    by_constant = kind not in (tir.Add, tir.Sub) and rng.random() < 0.8
    right = (
        tir.const(rng.choice([2, 2, 3, 4, 4, 6, 8, 12, -2])) if by_constant else random_index(rng, rng.randrange(depth))
    )
    return kind(random_index(rng, depth - 1), right)


@settings(max_examples=1200)
@given(st.integers(0, 2**32))
def test_simplification_bounds_and_proofs_agree_with_plain_integers(seed):
    rng, context = random.Random(seed), Simplifier(expand=seed % 4 > 0)
    spans = {var: range(low := rng.choice([0, 0, 0, 1, -3]), low + rng.choice([2, 3, 4, 7])) for var in (z, x, y)}
    for var, span in spans.items():
        context.confine(var, constant(span[0]), constant(span[-1]))
    fact = tir.LT(random_index(rng, 2), random_index(rng, 1)) if rng.random() < 0.5 else tir.const(True)
    points = [dict(zip(spans, values)) for values in itertools.product(*spans.values())]
    points = [point for point in points if value_of(fact, point)]
    index = random_index(rng, rng.randint(1, 4))
    test = rng.choice([tir.LT, tir.LE, tir.EQ, tir.GT])(index, random_index(rng, 2))
    with context.given(fact):
        simple, decided, form = context.simplify(index), context.simplify(test), context.linear(index)
        low, high = context.bounds(form)
        ends = relax(context, form, {y: Interval(constant(spans[y][0]), constant(spans[y][-1]))})
    for point in points:
        value = value_of(index, point)
        assert value_of(simple, point) == value and low <= value <= high
        assert value_of(decided, point) == value_of(test, point)
        assert ends.low is None or value_of(ends.low.to_expr(), point) <= value
        assert ends.high is None or value_of(ends.high.to_expr(), point) >= value


def test_proofs_over_symbolic_sizes():
    context, n, m = Simplifier(), te.size_var("n"), te.size_var("m")
    context.enter_loop(x, ir.ZERO, n)
    context.enter_loop(y, ir.ZERO, m)
    context.enter_loop(z, ir.ZERO, n * m)
    assert (
        context.can_prove(x * m + y < n * m)
        and context.can_prove(z // m < n)
        and context.can_prove(x // 2 < (n + 1) // 2)
    )
    assert context.simplify(z // m * m + z % m) is z and context.simplify((x * m + y) // m) is x
    assert not context.can_prove(x < m) and not context.can_prove(x // 2 < n // 2)


def test_three_fused_axes_rejoin_under_any_split():
    context, (task, tile, lane) = Simplifier(), map(te.var, ("task", "tile", "lane"))
    for var, extent in ((task, 24), (tile, 32), (lane, 24)):
        context.enter_loop(var, ir.ZERO, ir.as_expr(extent))
    whole = task % 6 * 768 + tile * 24 + lane
    a, b, c = map(context.simplify, (whole // 3 // 3, whole // 3 % 3, whole % 3))
    assert context.linear(a * 9 + b * 3 + c).key == context.linear(whole).key
