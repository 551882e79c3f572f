"""Empty tensors, tensors of rank 0, and stages with several outputs, under each kind of step."""

import numpy as np
import pytest
from support.common import behind_fences
from support.exact import blocks_of, require_exact, whole

import treadle
from treadle import te


def normalised(shape, symbolic):
    """Each element, doubled, less the sum of the rows' sums and a scalar."""
    a = te.placeholder([te.size_var(name) for name in "mn"] if symbolic else shape, name="A")
    scalar, k, r = (
        te.placeholder((), name="S"),
        te.reduce_axis((0, a.shape[1]), "k"),
        te.reduce_axis((0, a.shape[0]), "r"),
    )
    b = te.compute(a.shape, lambda i, j: a[i, j] * 2, "B")
    c = te.compute(a.shape[:1], lambda i: te.sum(b[i, k], k), "C")
    d = te.compute((), lambda: te.sum(c[r], r), "D")
    e = te.compute((), lambda: d() + scalar(), "E")
    f = te.compute(a.shape, lambda i, j: a[i, j] - e(), "F")
    x, y = whole(*shape), whole()
    total = np.asarray(2 * x.sum() + y)
    return [a, scalar, d, f], (b, c, d, e, f), [x, y], [np.asarray(2 * x.sum()), x - total]


def tiled_stages(s, b, c, d, e, f):
    outer, inner = s[f].split(s[f].fuse(*f.op.axis), 4)
    s[f].parallel(outer)
    s[f].vectorize(inner)
    s[e].compute_at(s[f], outer)
    s[b].compute_at(s[c], s[c].split(c.op.reduce_axis[0], nparts=2)[0])
    s[c].compute_at(s[d], d.op.reduce_axis[0])


def cached_stages(s, b, c, d, e, f):
    s[s.cache_read(b, "local", [c])].compute_at(s[c], c.op.axis[0])
    for tensor in (d, e, f):
        s.cache_write(tensor, "local")
    s[e].compute_inline()
    s[b].compute_inline()


def factored_stages(s, b, c, d, e, f):
    s.rfactor(c, c.op.reduce_axis[0])
    s.rfactor(d, s[d].split(d.op.reduce_axis[0], 2)[1])
    s[e].parallel(s[e].fuse())


def tiled_blocks(sch):
    outer, inner = sch.split(sch.fuse(*sch.get_loops("F")), [None, 4])
    sch.parallel(outer)
    sch.vectorize(inner)
    sch.compute_at("E", outer)
    for loop in sch.get_loops("C")[1:]:  # a reduction that is known to be empty has no loop
        sch.compute_at("B", sch.split(loop, [2, None])[0])
    for loop in sch.get_loops("D"):
        sch.decompose_reduction("D", loop)


def cached_blocks(sch):
    sch.compute_at(sch.cache_read("B", 0, "local", ["B"]), sch.get_loops("B")[0])
    sch.cache_read("E", 0, "local")
    for name in "DF":
        sch.cache_write(name, 0, "local")
    sch.compute_inline("E")
    sch.compute_inline("B")


def factored_blocks(sch):
    for loop in sch.get_loops("C")[1:]:
        sch.rfactor(loop, 0)
    for loop in sch.get_loops("D"):
        sch.rfactor(sch.split(loop, [None, 2])[1], 0)
    sch.unroll(sch.add_unit_loop(sch.get_block("E")))


@pytest.mark.parametrize("symbolic", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1)], ids=str)
@pytest.mark.parametrize(
    "steps", [tiled_stages, cached_stages, factored_stages, tiled_blocks, cached_blocks, factored_blocks, None]
)
def test_empty_and_scalar_stages(steps, shape, symbolic):
    tensors, stages, inputs, expected = normalised(shape, symbolic)
    if steps is None:
        outputs = [np.full_like(array, 77) for array in expected]
        behind_fences(treadle.compile(tensors))(*inputs, *outputs)
        np.testing.assert_equal(outputs, expected)
        return
    if steps.__name__.endswith("stages"):
        steps(schedule := te.create_schedule(tensors[-1].op), *stages)
    else:
        steps(schedule := blocks_of(*tensors))
    require_exact(schedule, tensors, inputs, expected)


def pair(reduces):
    """A stage with two outputs of different types, and a reader of different parts of each."""
    a, k, x = te.placeholder((7, 5), name="A"), te.reduce_axis((0, 5), "k"), whole(7, 5)
    if reduces:
        both = te.comm_reducer(lambda x, y: (x[0] + y[0], te.max(x[1], y[1])), lambda _, t: (0.0, te.min_value(t)))
        p, q = te.compute((7,), lambda i: both((a[i, k], a[i, k].astype("int32")), axis=k), "P")
        u, v = x.sum(1), x.max(1).astype("int32")
    else:
        p, q = te.compute((7,), lambda i: (a[i, 0] * 2, a[i, 1].astype("int32")), "P")
        u, v = x[:, 0] * 2, x[:, 1].astype("int32")
    c = te.compute((5,), lambda i: p[i] - q[i + 2].astype("float32"), "C")
    return a, p, q, c, x, (u, v, (u[:5] - v[2:]).astype("float32"))


@pytest.mark.parametrize("shown", [(), (0,), (1,), (0, 1)], ids=str)
@pytest.mark.parametrize(
    ("reduces", "step"),
    [(False, "inline"), *((reduces, step) for reduces in (False, True) for step in ("read", "write", "swapped"))],
)
def test_a_stage_with_two_outputs(reduces, step, shown):
    a, p, q, c, x, values = pair(reduces)
    s = te.create_schedule(c.op)
    outer = s[c].split(c.op.axis[0], 2)[0]
    if step == "inline":
        s[p].compute_inline()
    elif step == "read":
        s[s.cache_read(q, "local", [c])].compute_at(s[c], outer)
    else:
        caches = s.cache_write(given := [p, q] if step == "write" else [q, p], "local")
        assert [t.dtype for t in caches] == [t.dtype for t in given]
        s[caches[0]].compute_at(s[p], s[p].op.axis[0])
    if not shown and step != "inline":
        s[p].compute_at(s[c], outer)
    require_exact(s, [a, *((p, q)[at] for at in shown), c], [x], [values[at] for at in (*shown, 2)])


@pytest.mark.parametrize("shown", [(), (1,)], ids=str)
@pytest.mark.parametrize("step", ["read", "write", "at", "inline"])
def test_two_blocks_that_share_their_loops(step, shown):
    a, p, q, c, x, values = pair(reduces=False)
    sch = blocks_of(a, *((p, q)[at] for at in shown), c)
    (first, second), outer = sch.get_producers("C"), sch.split(sch.get_loops("C")[0], [None, 2])[0]
    if step == "read":
        sch.compute_at(sch.cache_read("C", 1, "local"), outer)
    elif step == "write":
        sch.reverse_compute_at(sch.cache_write(second, 0, "local"), sch.get_loops(first)[0])
    for block in (first, *([] if shown else [second])) if step in ("at", "inline") else ():
        sch.compute_at(block, outer) if step == "at" else sch.compute_inline(block)
    require_exact(sch, None, [x], [values[at] for at in (*shown, 2)])


@pytest.mark.parametrize("extent", [lambda m: (m + 2) // 3, lambda m: (m - 9) % 4 + 1], ids=["quotient", "remainder"])
def test_scratch_whose_size_has_a_floor_in_c(extent):
    m = te.size_var("m")
    a, k = te.placeholder((m,), "int32", "A"), te.reduce_axis((0, extent(m)), "k")
    steps = te.compute((extent(m),), lambda i: i + 1, "steps")
    b = te.compute((m,), lambda i: te.sum(steps[k] * a[i], axis=k), "B")
    kernel = treadle.build(te.create_schedule(b.op), [a, b], "c")
    for size in (1, 8, 100):
        kernel(data := np.arange(size, dtype="int32"), out := np.empty(size, "int32"))
        np.testing.assert_array_equal(out, data * sum(range(extent(size) + 1)))


def test_a_gather_from_a_broadcast_is_checked():
    x, at = te.placeholder((4,), name="x"), te.placeholder((2,), "int32", "at")
    rows = te.compute((3, 4), lambda i, j: x[j], "rows")
    kernel = treadle.compile([x, at, te.compute((2, 4), lambda i, j: rows[at[i], j], "picked")])
    with pytest.raises(IndexError, match="the index is 3, and the extent is 3"):
        kernel(np.ones(4, "float32"), np.array([0, 3], "int32"))
