import itertools

import pytest

from treadle import arith, ir, te, tir
from treadle.arith import IntervalSet
from treadle.tir.stmt_functor import substitute

x, y, z = te.var("x"), te.var("y"), te.var("z")


def at(e, *values):
    return arith.Analyzer().simplify(substitute(e, dict(zip((x, y, z), values)))).value


def ends(found):
    return tuple(getattr(end, "value", None) for end in (found.min_value, found.max_value))


@pytest.mark.parametrize(
    ("given", "normal"),
    [
        (x // 4 % 8, x % 32 // 4),
        (x // 4 // 2, x // 8),
        (3 - z + y + 4 * x, x * 4 + y + 3 - z),
        (-x, 0 - x),
        (x // 8 * 8 + x % 8, x),
        ((x * 8 + y) // 4, x * 2 + y // 4),
        ((x * 8 + y + 7) % 4, (y + 3) % 4),
        (x > y, y < x),
        (tir.Not(x < y), y <= x),
        (x + 2 < 9, x < 7),
        (x // 4 < 3, x < 12),
        ((x + 1) * (y + 2), (x + 1) * (y + 2)),
    ],
    ids=str,
)
def test_normal_form(given, normal):
    ir.assert_structural_equal(arith.Analyzer().simplify(given), normal)


def test_rewriting_keeps_the_order():
    ir.assert_structural_equal(arith.Analyzer().rewrite_simplify(y + z + x * 4 - 3 - z), y + x * 4 + -3)
    ir.assert_structural_equal(arith.Analyzer().rewrite_simplify(3 - x + y), 3 - x + y)


@pytest.mark.parametrize(
    "e",
    [tir.truncdiv(x, y), tir.truncmod(x, y), tir.Select(x < 0, y * 4, x * 6) + 1, te.min(x * 4, y * 6)],
    ids=str,
)
def test_bounds_and_congruences_hold_every_value(e):
    analyzer = arith.Analyzer()
    analyzer.update(x, arith.ConstIntBound(-7, 5))
    analyzer.bind(y, ir.Range(2, 5))
    values = [at(e, *point) for point in itertools.product(range(-7, 6), range(2, 5))]
    bound, steps = analyzer.const_int_bound(e), analyzer.modular_set(e)
    assert -50 < bound.min_value <= min(values) and max(values) <= bound.max_value < 50
    assert all(value % steps.coeff == steps.base for value in values)


def test_congruences_and_sets():
    analyzer = arith.Analyzer()
    assert analyzer.modular_set(te.max(x * 4 + 1, y * 6 + 3)) == arith.ModularSet(2, 1)
    with analyzer.constraint_scope(x % 4 == 1), analyzer.constraint_scope(x % 6 == 3):
        assert analyzer.modular_set(x * 2 + 1) == arith.ModularSet(24, 19)
        assert analyzer.modular_set(x // 2) == arith.ModularSet(6, 4)
    assert analyzer.modular_set(x) == arith.ModularSet(1, 0)
    with analyzer.constraint_scope(tir.all(x >= -7, x <= 5)):
        assert analyzer.const_int_bound(x >> 1) == arith.ConstIntBound(-4, 2)
    assert ends(analyzer.int_set(tir.Ramp(x * 2, -1, 4), {x: IntervalSet(0, 5)})) == (-3, 10)
    with pytest.raises(ValueError, match="only integers"):
        analyzer.const_int_bound(te.var("f", "float32"))


def test_linear_equations_and_clips():
    assert [at(part, 0, 0, 5) for part in arith.detect_linear_equation(x * z + 3 * (y - 2), [x, y])] == [5, 3, -6]
    assert arith.detect_linear_equation(x * y, [x, y]) == []
    found = arith.detect_clip_bound(tir.all(x * 2 > 4, x < z, 7 - y * 3 >= 0), [x, y])
    assert [None if end is None else at(end, 0, 0, 9) for end in found] == [3, 8, None, 2]
    assert arith.detect_clip_bound(x + y < 4, [x, y]) == arith.detect_clip_bound(tir.any(x < 1, x > 3), [x]) == []


@pytest.mark.parametrize(
    "cond", [x * 3 + y < z, x * -2 + y * 2 <= z, x * z - y > 9, tir.all(x >= y, x < z + 6)], ids=str
)
def test_a_deduced_bound_is_exact(cond):
    found = arith.deduce_bound(x, cond, {z: IntervalSet(1, 9)}, {y: IntervalSet(-1, 2)})
    for size in (1, 4):
        holds = [value for value in range(-15, 16) if all(at(cond, value, other, size) for other in range(-1, 3))]
        low, high = (
            edge if end.dtype == "handle" else at(end, 0, 0, size)
            for end, edge in ((found.min_value, -15), (found.max_value, 15))
        )
        assert holds == list(range(low, high + 1))


def test_what_cannot_be_deduced_is_the_empty_set():
    assert ends(arith.deduce_bound(x, x * 2 == 6, {}, {})) == (3, 3)
    assert all(arith.deduce_bound(x, c, {}, {}).is_nothing() for c in (x * y < 4, x * x < 4, x * 2 == 5, x != 1))


def test_iter_maps():
    loops = {x: ir.Range(4), y: ir.Range(6)}

    def detected(indices, **options):
        found = arith.detect_iter_map(indices, loops, **options)
        return [(*(v.value for split in s.args for v in (split.extent, split.scale)), s.base.value) for s in found]

    assert detected([(x * 6 + y) // 8, (x * 6 + y) % 8 * 2 + 1, 5], require_bijective=True) == [
        (3, 1, 0),
        (8, 2, 1),
        (5,),
    ]
    assert detected([x * 6 + y], predicate=x * 6 + y < 21, require_bijective=True) == [(21, 1, 0)]
    assert detected([3 - x, y // 2]) == [(4, -1, 3), (3, 1, 0)]
    assert detected([x, y // 2], require_bijective=True) == detected([x], require_bijective=True) == []
    assert detected([x, x]) == detected([x * 5 + y]) == detected([x * y]) == []


def test_a_region_is_filled_only_without_gaps():
    loops, box = {x: ir.Range(4), y: ir.Range(6)}, ir.Range.from_min_extent
    found = arith.estimate_region_lower_bound([box(x * 2 + 1, 3), box(y, 1)], loops, True)
    assert list(map(ends, found)) == [(1, 9), (0, 5)]
    assert ends(*arith.estimate_region_lower_bound([box(x * 6 + y, 1)], loops, x * 6 + y < 21)) == (0, 20)
    assert arith.estimate_region_lower_bound([box(x * 4, 3)], loops, True) is None
    assert arith.estimate_region_lower_bound([box(x, 1), box(x, 1)], loops, True) is None
