"""Factors that do not divide: nothing is missed, done twice, or touched past an end."""

import pytest
from support.exact import blocks_of, require_exact, whole

from treadle import te

both_sizes = pytest.mark.parametrize("symbolic", [False, pytest.param(True, marks=pytest.mark.slow)])
both_kinds = pytest.mark.parametrize("kind", ["stages", "blocks"])


class Loops:
    """The steps that both kinds of schedule have, on the last of `tensors`."""

    def __init__(self, kind, *tensors):
        self.tensors, self.last, self.is_staged = tensors, tensors[-1], kind == "stages"
        self.schedule = te.create_schedule(self.last.op) if self.is_staged else blocks_of(*tensors)

    def of(self, tensor):
        if self.is_staged:
            self.on = self.schedule[tensor]
            return list(self.on.leaf_iter_vars)
        self.on = self.schedule
        return self.on.get_loops(tensor.name)

    def split(self, loop, factor):
        """A negative factor is a number of parts."""
        if self.is_staged:
            return self.on.split(loop, factor) if factor > 0 else self.on.split(loop, nparts=-factor)
        return self.on.split(loop, [None, factor] if factor > 0 else [-factor, None])

    def compute_at(self, tensor, loop):
        if self.is_staged:
            self.schedule[tensor].compute_at(self.on, loop)
        else:
            self.schedule.compute_at(tensor.name, loop)

    def require(self, x, expected):
        require_exact(self.schedule, self.tensors, [x], [expected])


def placeholder(symbolic, *shape):
    return te.placeholder([te.size_var(name) if symbolic else n for name, n in zip("mn", shape)], name="A")


def row_sums(kind, symbolic, start=0):
    a, x = placeholder(symbolic, 5, 11), whole(5, 11)
    k = te.reduce_axis((start, a.shape[1]), "k")
    return Loops(kind, a, te.compute(a.shape[:1], lambda i: te.sum(a[i, k] + 1, k), "B")), x, (x + 1)[:, start:].sum(1)


@both_kinds
@both_sizes
@pytest.mark.parametrize("factors", [(5, 3, 2), (8, 11, 4), (-3, 2, -5), (-4, -2, 9)], ids=str)
def test_both_parts_of_a_split_reduction_are_split_again(kind, symbolic, factors):
    """A sum shows a step that is taken twice, which a map would hide."""
    s, x, expected = row_sums(kind, symbolic, start=2 if kind == "stages" else 0)
    i, k = s.of(s.last)
    outer, inner = s.split(k, factors[0])
    (k0, k1), (k2, k3) = s.split(outer, factors[2]), s.split(inner, factors[1])
    s.on.reorder(k3, k0, i, k2, k1)
    s.require(x, expected)


@both_kinds
@both_sizes
@pytest.mark.parametrize(("factors", "mark"), [((3, 2), "vectorize"), ((8, 3), "unroll"), ((2, 16), "vectorize")])
def test_an_init_under_the_guards_of_a_split_of_a_split(kind, symbolic, factors, mark):
    s, x, expected = row_sums(kind, symbolic)
    i, k = s.of(s.last)
    (i0, rest), (k0, k1) = s.split(i, factors[0]), s.split(k, 4)
    i1, i2 = s.split(rest, factors[1])
    s.on.reorder(i0, k0, i1, k1, i2)
    getattr(s.on, mark)(i2)
    if kind == "blocks":
        s.schedule.decompose_reduction("B", k0)
    s.require(x, expected)


@both_kinds
@both_sizes
@pytest.mark.parametrize(("factor", "part"), [(4, 0), (4, 1), (4, 2), (16, 1), (16, 2), (-7, 0)])
def test_partial_results_that_the_guard_leaves_empty_hold_the_identity(kind, symbolic, factor, part):
    a, x = placeholder(symbolic, 3, 11), whole(3, 11) - 20
    k = te.reduce_axis((0, a.shape[1]), "k")
    where, kept = (k > 3, x[:, 4:]) if kind == "stages" else (None, x)
    s = Loops(kind, a, b := te.compute(a.shape[:1], lambda i: te.max(a[i, k], k, where=where), "B"))
    outer, inner = s.split(s.of(b)[1], factor)
    loop = (outer, *s.split(inner, 3))[part]
    s.schedule.rfactor(*([b] * s.is_staged), loop, 1)
    s.require(x, kept.max(1))


def stencil(kind, symbolic):
    a, x = placeholder(symbolic, 4, 7), whole(4, 7)
    b = te.compute(a.shape, lambda i, j: a[i, j] * 2, "B")
    c = te.compute((a.shape[0] - 1, a.shape[1] - 2), lambda i, j: b[i, j] + b[i + 1, j + 2], "C")
    return Loops(kind, a, c), b, x, 2 * (x[:-1, :-2] + x[1:, 2:])


@both_kinds
@both_sizes
@pytest.mark.parametrize(("factor", "at"), [(3, 0), (4, 0), (4, 1), (7, 0), (32, 0), (-4, 0)])
def test_a_producer_at_a_fused_then_split_loop(kind, symbolic, factor, at):
    s, b, x, expected = stencil(kind, symbolic)
    i, j = s.of(s.last)
    s.compute_at(b, s.split(s.on.fuse(i, j), factor)[at])
    s.require(x, expected)


@pytest.mark.parametrize(
    ("kind", "symbolic", "is_fused"),
    [("stages", True, True), ("stages", False, False), ("blocks", False, True), ("blocks", True, False)],
)
def test_a_producer_at_a_vectorised_loop(kind, symbolic, is_fused):
    s, b, x, expected = stencil(kind, symbolic)
    i, j = s.of(s.last)
    lanes = s.split(s.on.fuse(i, j) if is_fused else j, 4)[1]
    s.on.vectorize(lanes)
    s.compute_at(b, lanes)
    s.require(x, expected)


@both_sizes
@pytest.mark.parametrize(("kind", "policy"), [("stages", "peel"), ("stages", "guard"), ("blocks", None)])
@pytest.mark.parametrize("read", ["forward", "backward", "strided", "gather"])
def test_a_producer_loads_nothing_past_the_end_under_a_masked_store(kind, symbolic, policy, read):
    a, x = placeholder(symbolic, 21), abs(whole(21))
    n = a.shape[0]
    extent, index, picked = {
        "forward": (n, lambda i: i, x),
        "backward": (n, lambda i: n - 1 - i, x[::-1]),
        "strided": ((n + 1) // 2, lambda i: 2 * i, x[::2]),
        "gather": (n, lambda i: a[i].astype("int32"), x[x.astype(int)]),
    }[read]
    b = te.compute((extent,), lambda i: a[index(i)] * 2, "B")
    s = Loops(kind, a, c := te.compute(b.shape, lambda i: b[i] + 1, "C"))
    outer, inner = s.split(s.of(c)[0], 8)
    s.compute_at(b, outer)
    for tensor in (c, b):
        loop = s.of(tensor)[-1]
        lanes = inner if tensor is c else s.split(loop, 8)[1]
        s.on.vectorize(lanes)
        if policy:
            s.on.set_tail(lanes, policy)
    s.require(x, picked * 2 + 1)
