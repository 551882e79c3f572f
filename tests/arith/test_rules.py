"""Every rule of integer arithmetic keeps the value: proved by z3, or tried on small cases and at the ends of types."""

import itertools
import math
import random

import numpy as np
import pytest
import z3
from support.integers import ARITHMETIC, COMPARISONS, every_line_runs, formula, grid, values

from treadle import arith, ir, te
from treadle.arith import algebra, facts, interval, iter_map, linear, modular, simplify
from treadle.arith.interval import Interval, hull, relax, span_of
from treadle.arith.linear import constant, leaf
from treadle.arith.simplify import Simplifier
from treadle.ir import fold, op
from treadle.ir.printer import brief
from treadle.lowering import arithmetic

x, y, z, n, m = *map(te.var, "xyz"), te.size_var("n"), te.size_var("m")
DIVISIONS = (ir.FloorDiv, ir.FloorMod, ir.Div, ir.Mod)


def within(var, extent):
    return te.all(var >= 0, var < extent)


#: What is given, an expression, and what it must become.
RULES = [
    (True, x * 3 + y - x - y, "x * 2"),
    (True, (x + 1) * (y + 2) - x * y, "x * 2 + y + 2"),
    (True, x // -4, "(0 - x) // 4"),
    (True, x % -4, "0 - (0 - x) % 4"),
    (True, (x * 8 + y + 9) // 4, "x * 2 + (y + 1) // 4 + 2"),
    (True, (x // 2 + 1) // 3, "(x + 2) // 6"),
    (True, x % 24 // 2 // 3, "x % 24 // 6"),
    (True, (x % 6 + y) % 3, "(y + x) % 3"),
    (True, x // 4 % 8, "x % 32 // 4"),
    (True, x // 32 * 32 + x // 4 % 8 * 4 + x % 4, "x"),
    (True, x % 32 // 4 * 4 + x % 4, "x % 32"),
    (True, x // 4 * 4 * y + x % 4 * y, "x * y"),
    (True, x // 4 < 3, "x < 12"),
    (True, x // 4 >= 3, "12 <= x"),
    (True, x * 6 < y * 4 + 1, "x * 3 < y * 2 + 1"),
    (True, x // 3 * 3 <= x, "True"),
    (True, x // 3 * 3 + 2 >= x, "True"),
    (True, (x + 1).equal(x), "False"),
    (True, ir.NE(x + y, y + x), "False"),
    (True, te.min(x, y) <= te.max(y, z), "True"),
    (True, te.max(x + 1, x) - te.min(x, x + 1), "1"),
    (True, ir.Not(te.any(x < 1, ir.Not(y >= 2))), "1 <= x and 2 <= y"),
    (True, te.all(op.likely(x < 3), x < 5), 'te.likely(x < 3, dtype="bool")'),
    (True, ir.Select(x < x + 1, y, z), "y"),
    (True, (x.astype("int64") + 1).astype("int32"), "x + 1"),
    (within(y, 4), (y + 4) // 4 + (y + 5) % 16, "y + 6"),
    (within(y, 4), (x * 4 + y) // 12, "x // 3"),
    (within(y, 4), (x * 4 + y) % 12, "x % 3 * 4 + y"),
    (within(y, 4), x * 4 + y < 12, "x < 3"),
    (x >= 0, te.truncdiv(x, 4) * 5 + te.truncmod(x, 3), "x // 4 * 5 + x % 3"),
    (x >= 0, x % 8 <= x, "True"),
    (x.equal(y), x - y < 1, "True"),
    (te.min(x, y) > 2, x > 1, "True"),
    (x // 4 < 2, x < 8, "True"),
    (n * m > 0, n > 0, "True"),
    (within(y, n), (x * n + y) // n, "x"),
    (within(y, n), (x * n + y) % n, "y"),
    (n > 0, (x * n + y) // n, "y // n + x"),
    (n > 0, x // n * n + x % n, "x"),
    (n > 0, x % n < n, "True"),
    (te.all(within(x, n * m), m > 0), x // m < n, "True"),
    (te.all(within(x, n), within(y, m)), x * m + y < n * m, "True"),
]


def simplified(rule):
    context = Simplifier()
    for level, var in enumerate((x, y)):
        context._level[var] = level + 1  # as loops are, inside the sizes
    with context.given(ir.as_expr(rule[0])):
        return context.simplify(rule[1])


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: brief(rule[1]))
def test_rule_fires_and_z3_proves_it(rule):
    after, solver = simplified(rule), z3.Solver()
    assert brief(after) == rule[2]
    solver.set(timeout=20_000)
    solver.add(formula(ir.as_expr(rule[0])), formula(n) >= 0, formula(m) >= 0)
    assert solver.check() == z3.sat, "what is given never holds"
    assert solver.check(formula(rule[1]) != formula(after)) == z3.unsat


def assert_kept(context, before, points):
    after, expected = context.simplify(before), values(before, points)
    assert after.dtype == before.dtype and (values(after, points) == expected).all(), (before, after)
    if before.dtype in ("int32", "int64"):
        low, high = context.bounds(context.sealed(context.linear(before), before.dtype))
        assert all(low <= value <= high for value in expected), (before, low, high)


def confined(spans, **options):
    context = Simplifier(**options)
    for var, span in spans.items():
        context.confine(var, constant(span[0]), constant(span[-1]))
    return context


def steps(kinds, constants, dtype="int32"):
    return [lambda a, k=k, c=c: k(a, ir.const(c, dtype)) for k in kinds for c in constants]


@pytest.mark.slow
def test_all_small_expressions():
    """Each two operations with constants from -3 to 6, on a variable and on a fused pair."""
    moves = steps(ARITHMETIC, (-3, -1, 0, 2, 6))
    for spans, start in (({x: range(-13, 14)}, x), ({x: range(4), y: range(3)}, x * 3 + y)):
        context, points = confined(spans), grid(spans)
        for first, second in itertools.product(moves, moves + steps((ir.LT, ir.GE, ir.EQ), (-1, 2))):
            assert_kept(context, second(first(start)), points)


def ends(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return sorted({v for at in (low, 0, high) for v in range(at - 3, at + 4) if low <= v <= high})


def check_data_at_the_ends_of_its_type(count):
    rng = random.Random(0)
    for dtype in ("int32", "int64", "int32", "int8", "uint32"):
        a, b = (te.placeholder((1,), dtype, name)[0].asobject() for name in "ab")
        points, top = grid({"a": ends(dtype), "b": ends(dtype)[::3]}), np.iinfo(dtype).max
        moves = steps([*ARITHMETIC, ir.FloorDiv, ir.FloorMod, ir.Add], (1, 2, 3, 6, top // 2 + 1, top), dtype)
        moves += [lambda v, k=k: k(v, b) for k in ARITHMETIC] + [lambda v: op.bitwise_and(v, ir.const(6, dtype))] * 3
        moves += [lambda v, t=t: ir.Cast(dtype, ir.Cast(t, v)) for t in ("int8", "int32", "int64", "bool")] * 2
        for _ in range(count // (1 if dtype in ("int32", "int64") else 8)):
            value = a
            for move in rng.choices(moves, k=rng.randint(2, 4)):
                value = move(value)
            assert_kept(Simplifier(), value, points)
            assert_kept(Simplifier(), rng.choice(list(COMPARISONS))(value, rng.choice(moves)(a)), points)


def drawn(rng, depth, names=(x, y, x, y, n, m)):
    if depth == 0:
        return rng.choice([*names, ir.const(rng.randint(-4, 9))])
    kind = rng.choices(list(ARITHMETIC), [6, 3, 4, 4, 4, 1, 1, 1, 1])[0]
    if kind not in (ir.Add, ir.Sub) and rng.random() < 0.6:
        return kind(drawn(rng, depth - 1, names), ir.const(rng.choice([2, 2, 3, 4, 4, 6, 8, 12, -2])))
    return kind(drawn(rng, depth - 1, names), drawn(rng, rng.randrange(depth), names))


def condition(rng, depth):
    if depth == 0:
        return rng.choice(list(COMPARISONS))(drawn(rng, rng.randint(0, 2)), drawn(rng, rng.randint(0, 1)))
    a, b = condition(rng, depth - 1), condition(rng, depth - 1)
    return rng.choice([ir.And(a, b), ir.Or(a, b), ir.Not(a), op.likely(a)])


def random_setting(rng):
    """Two loops over symbolic sizes, and the points in them."""
    context, points = (
        Simplifier(expand=rng.random() < 0.8),
        grid({n: range(4), m: range(4), x: range(-2, 7), y: range(-2, 4)}),
    )
    for var, extents in ((x, [n, n * m, ir.const(7)]), (y, [m, ir.const(4), x + 1])):
        begin, extent = ir.const(rng.choice([0, 0, 0, -2])), rng.choice(extents)
        context.enter_loop(var, begin, extent)
        points = where(within(var - begin, extent), points)
    return context, points


def where(holds, points):
    keep = values(holds, points).astype(bool)
    return {key: column[keep] for key, column in points.items()}


def check_random_expressions_under_facts(count):
    for rng in map(random.Random, range(count)):
        (context, points), fact = random_setting(rng), condition(rng, rng.randint(0, 1))
        index = drawn(rng, rng.randint(1, 4))
        with context.given(fact):
            inside = where(fact, points)
            for before in (index, condition(rng, rng.randint(0, 2)), ir.Select(condition(rng, 0), index, x)):
                assert_kept(context, before, inside)
        assert_kept(context, ir.Let(z, index, drawn(rng, 2, (x, z))), points)
        new = drawn(rng, 1)
        moved = context.substitute(context.linear(index), {z: constant(0), y: context.linear(new)})
        if (kept := where(op.all_of(*(f.to_expr() >= 0 for f in loop_facts(context, new))), points))[x].size:
            assert (values(moved.to_expr(), kept) == values(index, {**kept, y: values(new, kept)})).all(), (index, new)


def loop_facts(context, new):
    """Forms that are not negative where `new` is a value that y takes."""
    (atom,) = leaf(y).terms
    low, high = context.bounds(leaf(y))
    known = [*context._relations.get(atom, ()), leaf(y) - low, *([-leaf(y) + high] if high < math.inf else [])]
    return [Simplifier().substitute(fact, {y: Simplifier().linear(new)}) for fact in known]


def check_rare_forms():
    """What random expressions seldom reach: deep nests, wide constants, pinned sums and masks."""
    spans = {x: range(-5, 6), y: range(4), "lane": range(4)}
    context, points, deep = Simplifier(), grid(spans), x
    for _ in range(14):
        deep = (deep * 5 + y) % 7
    lanes, everywhere = ir.Ramp(0, 1, 4), ir.const(True, "boolx4")
    masks = [kind(lanes, ir.const(edge, "int32x4")) for kind in (ir.LT, ir.GE) for edge in range(-1, 6)]
    masks += [kind(*pair) for kind in (ir.And, ir.Or) for pair in itertools.product(masks[1:4] + masks[5:6], repeat=2)]
    wide = [x.astype("int64") * 2**62 * 4, x.astype("int64") * 2**40 // 2**33, (x + y).astype("int64") * 2**33 < 5]
    for before in (deep, *masks, *wide, ir.Not(everywhere), ir.Not(ir.Not(x < y)), ir.Add(2**30, 2**30) // 3):
        assert (values(context.simplify(before), points) == values(before, points)).all()
    long, byte = te.var("long", "int64"), te.var("byte", "int8")
    more = grid({x: range(-2, 3), y: range(3), long: [-1, 5, 2**32 + 3], byte: [-128, 127]})
    for before in (
        ir.Add(ir.const(100, "int8"), ir.const(100, "int8")),
        te.if_then_else(x < y, te.min(x, y), y),
        ir.Let(narrow := byte.fresh(), byte + byte, narrow.astype("int32") // 2),
        long.astype("int32") // 2,
    ):
        assert_kept(context, before, more)
    assert (values(context.inequality(op.likely(x < y)).to_expr() >= 0, points) == values(x < y, points)).all()
    context.pin(context.linear(x + y), 2)
    for kind, factor in itertools.product(COMPARISONS, (-2, 1, 3)):
        assert_kept(context, kind((x + y) * factor, 2), where((x + y).equal(2), points))
    for a, b in itertools.product((x * 0, x * 6, x * y * 4, x + 1), (x * 0, x * 0 + 3, x * 0 - 2, x * 2, x + 1)):
        if (quotient := algebra.exact_quotient(context.linear(a), context.linear(b))) is not None:
            assert (values(quotient.to_expr() * b, points) == values(a, points)).all()
    sums = Simplifier(expand=False).linear((x + 1) * (y + 2))
    assert (values(algebra.multiplied_out(sums).to_expr(), points) == values((x + 1) * (y + 2), points)).all()
    product, factor = context.linear(x * y), context.linear(y)
    with linear.fresh_atoms():  # the terms do not cancel, and the division must still end
        quotient = algebra.exact_quotient(product, factor)
    assert quotient is None or (values(quotient.to_expr(), points) == points[x]).all()


def test_a_sample_of_the_checks():
    check_data_at_the_ends_of_its_type(60)
    check_random_expressions_under_facts(40)
    check_rare_forms()


@pytest.mark.slow
def test_every_rule_of_the_simplifier_is_checked():
    reader, context = simplify._Reader, Simplifier
    rules = [f for name, f in vars(reader).items() if callable(f) and not name.endswith(("Load", "Reduce", "FloatImm"))]
    rules += [context.may_wrap, context.sealed, context.divides_safely, context.inequality, context.constraints]
    rules += [context.not_negative, simplify._decided_mask, linear.Linear.to_expr, linear._spell, linear._limits_of]
    rules += [f for name, f in vars(facts.Facts).items() if callable(f) and name != "limit"]
    with every_line_runs(algebra, *rules, but=("_indices(x.args", "*positions")):
        for rule in RULES:
            simplified(rule)
        check_rare_forms()
        check_intervals(30)
        check_data_at_the_ends_of_its_type(200)
        check_random_expressions_under_facts(300)


def check_intervals(count):
    for rng in map(random.Random, range(count)):
        context, points = random_setting(rng)
        indices, last = [drawn(rng, rng.randint(1, 3)) for _ in range(2)], rng.choice([m, ir.const(2), x])
        ranges = {y: Interval(constant(0), context.linear(last) if rng.random() < 0.9 else None)}
        points = where(te.all(y >= 0, y <= last), points)
        forms = list(map(context.linear, indices))
        found = [relax(context, form, ranges) for form in forms]
        for index, (low, high) in zip(indices * 2, [*found, *[hull(context, found)] * 2]):
            assert low is None or (not low.uses(y) and values(low.to_expr() <= index, points).all()), (index, low)
            assert high is None or (not high.uses(y) and values(index <= high.to_expr(), points).all()), (index, high)
        if (width := span_of(context, *forms, ranges)) is not None:
            assert values(indices[1] - indices[0] < width.to_expr("int64"), points).all(), (indices, width)
        assert (values(context.ceildiv(forms[0], 3).to_expr(), points) == -(-values(indices[0], points) // 3)).all()


@pytest.mark.slow
def test_intervals_hold_every_value():
    with every_line_runs(interval):
        check_intervals(600)


def test_modular_sets_hold_every_value():
    everywhere = grid({x: range(-24, 25), y: range(-4, 5)})
    with every_line_runs(modular):
        for rng in map(random.Random, range(500)):
            analyzer, index = arith.Analyzer(), drawn(rng, rng.randint(1, 3), (x, y * 4 + 2, x * 6))
            by, wrapped = rng.choice([1, 2, 5, 28, -4, y]), index.astype("int8")
            others = index & by, wrapped.astype("int32"), (wrapped * 3).astype("float32").astype("int32")
            index = rng.choice([index] * 5 + [*others, *((index >> by, index << by) if by is y or by > 0 else ())])
            index = ir.Select(y < 0, index, y * 8) if rng.random() < 0.2 else index
            remainders = [rng.choice((ir.FloorMod, ir.Mod))(x, rng.choice([2, 3, 4, 6, -4])) for _ in range(2)]
            fact = te.all(*(remainder.equal(rng.randint(-1, 2)) for remainder in remainders[: rng.randint(1, 2)]))
            with analyzer.constraint_scope(fact):
                found = analyzer.modular_set(index)
            gaps = values(index, where(fact, everywhere)) - found.base
            assert not (gaps % found.coeff if found.coeff else gaps).any(), (index, fact, found)


def random_map(rng):
    """Loops, and indices that come from splitting and fusing them, now and then with a slip."""
    loops = {var: ir.Range.from_min_extent(rng.choice([0, 0, 0, 2]), rng.choice([1, 2, 3, 4, 6])) for var in (x, y, z)}
    indices, bounds = [(var - dom.min, int(dom.extent)) for var, dom in loops.items()], []
    for _ in range(rng.randint(1, 4)):
        rng.shuffle(indices)
        (a, size), slip, factor = indices.pop(), rng.random() < 0.1, rng.choice([2, 3])
        if indices and rng.random() < 0.6:
            b, other = indices.pop()
            indices.append((a * (other + slip * rng.choice([-1, 1])) + b, size * other))
            if rng.random() < 0.3:
                indices[-1] = indices[-1][0], max(size * other + rng.choice([-2, -1, 1]), 1)
                bounds.append(indices[-1][0] < indices[-1][1])
        else:
            indices += [(a // factor, -(-size // factor)), ((a + slip) % factor, factor)]
    odd = [lambda a: a + 3, lambda a: a * 2, lambda a: 5 - a, lambda a: a.astype("int64"), lambda a: a * x, abs_of]
    chosen = [rng.choice(odd)(a) if rng.random() < 0.15 else a for a, _ in indices[rng.random() < 0.2 :]]
    bounds += [rng.choice([x > 0, ir.LT(1, 0), ir.LT(0, 1)])] * (rng.random() < 0.05)
    return loops, chosen + chosen[:1] * (rng.random() < 0.1), op.conjunction(bounds)


def abs_of(a):
    return te.max(a, -a)


def check_rare_maps():
    """Splits of a symbolic product, a bound that another must come before, and loops of which digits are left out."""
    size = (n + 1) * (m + 2)
    loops, index = {x: ir.Range((size + 3) // 4), y: ir.Range(4)}, x * 4 + y
    (found,) = iter_map.detect_affine(Simplifier(), [index], loops, index < size)
    sizes = grid({n: range(4), m: range(4)})
    assert (values(iter_map.reached(found, Simplifier()).to_expr(), sizes) == values(size, sizes)).all()
    loops, inner = {x: ir.Range(2), y: ir.Range(4), z: ir.Range(4)}, z // 2 * 4 + y
    index = inner // 3 * 2 + x
    (found,) = iter_map.detect_affine(Simplifier(), [index], loops, te.all(index < 3, inner < 6))
    assert found.extent.value == 3
    assert iter_map.partly_used(Simplifier(), [x, y // 2, z // 2, z % 2], loops, ir.TRUE) == {y}


@pytest.mark.slow
def test_iterator_maps_are_what_they_claim():
    with every_line_runs(iter_map):
        check_rare_maps()
        loops = {x: ir.Range(4), y: ir.Range(n)}
        (found,) = iter_map.detect_affine(Simplifier(), [x * n + y], loops)
        assert brief(found.extent.to_expr()) == "n * 4"
        loops = {x: ir.Range(2), y: ir.Range(4)}
        (found,) = iter_map.detect_affine(Simplifier(), [x * 4 + y], loops, x * 4 + y < n)
        assert brief(iter_map.reached(found, Simplifier()).to_expr()) == "te.min(8, n)"
        for rng in map(random.Random, range(500)):
            loops, indices, bound = random_map(rng)
            spans = {var: range(int(dom.min), int(dom.min + dom.extent)) for var, dom in loops.items()}
            points, context, case = where(bound, grid(spans)), confined(spans), (loops, indices, bound)
            taken = [values(index, points) for index in indices]
            for index, found, column in zip(
                indices, iter_map.detect_affine(context, indices, loops, bound) or (), taken
            ):
                assert (values(found.to_expr(index.dtype), points) == column).all(), case
                assert all(0 <= value - found.offset.const < found.extent.const for value in column), case
            if found := iter_map.detect_strided(context, indices, loops, bound):
                counts = [(part, step.const, iter_map.reached(part, context).const) for part, step in found]
                box = ([part.offset.const + step * at for at in range(count)] for part, step, count in counts)
                assert set(itertools.product(*box)) <= set(zip(*taken)), case
            if iter_map.detect_strided(context, indices, loops, bound, bijective=True):
                assert len(set(zip(*taken))) == len(points[x]), case


INTEGERS = ["int8", "uint8", "int32", "uint32", "int64", "uint64"]


@pytest.mark.slow
def test_folding_agrees_with_python_integers_and_numpy_floats():
    with every_line_runs(fold), np.errstate(all="ignore"):
        for dtype, kind in itertools.product(["bool", *INTEGERS], [*ARITHMETIC, *COMPARISONS]):
            a, b, numbers = te.var("a", dtype), te.var("b", dtype), [0, 1] if dtype == "bool" else ends(dtype)
            points = grid({a: numbers, b: numbers})
            folded = [fold.fold_binary(kind, *(ir.const(v, dtype) for v in pair)) for pair in zip(*points.values())]
            assert [found.value for found in folded] == list(values(kind(a, b), points)), (dtype, kind)
        functions = {**ARITHMETIC, **COMPARISONS, ir.Div: np.divide, ir.Min: np.minimum, ir.Max: np.maximum}
        for dtype in ("float16", "float32", "float64"):
            numbers = np.array([0, -0.0, 0.1, -3, 6e4, 1e-7, 3e38, np.inf, -np.inf, np.nan]).astype(dtype)
            for kind in functions.keys() - {ir.FloorDiv, ir.FloorMod, ir.Mod}:
                folded = [fold.fold_binary(kind, ir.const(a), ir.const(b)).value for a in numbers for b in numbers]
                np.testing.assert_array_equal(folded, functions[kind](numbers[:, None], numbers).ravel())
            to_bytes = [fold.fold_cast("int8", ir.const(a)).value for a in numbers]
            assert to_bytes == [0, 0, 0, -3, 127, 0, 127, 127, -128, 0]
        for source, target in itertools.product(INTEGERS, ["bool", *INTEGERS, "float16", "float32", "float64"]):
            numbers = np.array(ends(source), source)
            assert [fold.fold_cast(target, ir.const(a)).value for a in numbers] == numbers.astype(target).tolist()
        assert fold.fold_binary(ir.Add, x, ir.ONE) is None
        of_literals = fold.fold_binary(ir.Add, ir.as_expr(0.1), ir.as_expr(0.2))
        assert of_literals.value == np.float32(0.1) + np.float32(0.2)
        assert (of_literals + ir.const(0, "float64")).value == 0.1 + 0.2


@pytest.mark.parametrize("dtype", ["int32", "int8", "uint8", "bool"])
def test_operators_fold_only_true_identities(dtype):
    a, numbers = te.var("a", dtype), [0, 1] if dtype == "bool" else ends(dtype)
    builders = (op.add, op.subtract, op.multiply, op.floordiv, op.floormod, op.truncdiv, op.truncmod, te.min, te.max)
    operands, points = [a, *(ir.const(c, dtype) for c in (0, 1))], grid({a: numbers})
    for (kind, build), left, right in itertools.product(zip(ARITHMETIC, builders), operands, operands):
        if not (kind in DIVISIONS and ir.is_const(right, 0)):
            assert (values(build(left, right), points) == values(kind(left, right), points)).all(), (kind, left, right)


def bits(x, traps):
    """`x` as a bit vector with the machine's operations. `traps` collects the cases in which those are undefined."""
    if isinstance(x, ir.Var | ir.IntImm):
        return z3.BitVec(x.name, 8) if isinstance(x, ir.Var) else z3.BitVecVal(x.value, 8)
    kind, parts = x.op.name[4:] if type(x) is ir.Call else type(x), [bits(child, traps) for child in x.children()]
    a, b, signed = parts[0], parts[-1], x.children()[0].dtype == "int8"
    if kind in (ir.Div, ir.Mod):
        traps.append(z3.Or(b == 0, z3.And(signed, a == -128, b == -1)))
    if kind in ("shift_left", "shift_right"):
        traps.append(z3.UGE(b, 8))
    unsigned = {ir.Div: z3.UDiv, ir.Mod: z3.URem, ir.LT: z3.ULT, "shift_right": z3.LShR}
    meanings = {**ARITHMETIC, **COMPARISONS, ir.Div: lambda a, b: a / b, ir.Mod: z3.SRem, ir.Cast: lambda a: a}
    meanings |= {ir.And: z3.And, ir.Or: z3.Or, ir.Select: z3.If, ir.Min: lambda a, b: z3.If(z3.ULT(a, b), a, b)}
    meanings |= {"shift_left": lambda a, b: a << b, "shift_right": lambda a, b: a >> b}
    meanings |= {"bitwise_and": lambda a, b: a & b, "bitwise_xor": lambda a, b: a ^ b}
    return (meanings if signed else meanings | unsigned)[kind](*parts)


@pytest.mark.slow
def test_spelled_out_division_and_shifts_are_right_for_all_bytes_and_never_trap():
    with every_line_runs(arithmetic._divide, arithmetic._shift):
        for dtype, numbers in (("bool", range(2)), ("int8", range(-128, 128)), ("uint8", range(256))):
            a, b = te.var("a", dtype), te.var("b", dtype)
            constants = [ir.const(c, dtype) for c in (0, 1, 3, 8, -1, -128) if c in numbers]
            for right in (b, *constants):
                points = grid({a: numbers, b: numbers if right is b else [0]})
                shifts = [ir.Call(dtype, f"tir.shift_{side}", [a, right]) for side in ("left", "right")]
                cases = [(shift, arithmetic._shift(shift), ir.TRUE) for shift in shifts]
                for kind, positive in itertools.product(DIVISIONS if dtype != "bool" else (), (False, True)):
                    given = te.all(a >= 0, right >= 0) if positive else ir.TRUE
                    cases.append((kind(a, right), arithmetic._divide(kind, a, right, positive), given))
                for before, after, given in cases:
                    if dtype == "bool" or right is not b:
                        inside = where(given, points)
                        assert (values(before, inside) == values(after, inside)).all(), before
                    else:
                        prove_on_bytes(before, after, given is not ir.TRUE and dtype == "int8")


def prove_on_bytes(before, after, positive):
    traps, signed, solver = [], before.dtype == "int8", z3.SolverFor("QF_BV")
    a, b = ((z3.SignExt if signed else z3.ZeroExt)(2, bits(side, [])) for side in before.children())
    if type(before) is ir.Call:
        exact = a << b if before.op.name == "tir.shift_left" else a >> b
    else:
        rest = a % b if type(before) in (ir.FloorDiv, ir.FloorMod) else z3.SRem(a, b)  # z3's % has the divisor's sign
        exact = z3.If(b == 0, 0, rest if type(before) in (ir.FloorMod, ir.Mod) else (a - rest) / b)
    solver.add(z3.Or(bits(after, traps) != z3.Extract(7, 0, exact), *traps), *([a >= 0, b >= 0] * positive))
    assert solver.check() == z3.unsat, (before, solver.model())
