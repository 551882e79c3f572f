"""Calls between functions, shared buffers and shared loops."""

import contextlib
import random

import numpy as np
import pytest
from support.common import check_schedule, matmul, rand

import treadle
from treadle import te, tir
from treadle.errors import ScheduleError


def chain(n=40):
    a = te.placeholder((n, 6), name="A")
    b = te.compute(a.shape, lambda i, j: a[i, j] + 1.0, "B")
    return a, b, te.compute(a.shape, lambda i, j: b[i, j] * b[i, j], "C")


def smoothing():
    """A function of any size, with threads and scratch memory."""
    x, gain = te.placeholder((te.var("n"), 2000), name="x"), te.var("gain", "float32")
    scaled = te.compute(x.shape, lambda i, j: x[i, j] * gain, "scaled")
    y = te.compute(x.shape, lambda i, j: scaled[i, j] + scaled[i, 1999 - j], "y")
    s = te.create_schedule(y)
    s[scaled].compute_at(s[y], y.op.axis[0])
    s[y].parallel(y.op.axis[0])
    return treadle.lower(s, [x, gain, y], name="smooth")


def caller(result, *inputs):
    return treadle.lower(te.create_schedule(result), [*inputs, result], name="main")


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_calls_keep_their_scratch_memory_apart(target):
    a = te.placeholder((te.var("rows"), 2000), name="a")
    before = a + 1.0
    once = te.call_function("smooth", [before, 2.0], a.shape)
    result = te.call_function("smooth", [once, 0.5], a.shape) + before
    x, out = rand(9, 2000), np.empty((9, 2000), "float32")
    x.flags.writeable = False
    treadle.build([caller(result, a), smoothing()], target)["main"](x, out)
    np.testing.assert_allclose(out, 2 * (x + x[:, ::-1] + 2) + x + 1, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "inputs", "shape", "message"),
    [
        ("blur", lambda a: [a, 1.0], (3, 2000), "calls 'blur', but the module has only"),
        ("main", lambda a: [a], (3, 2000), "in a circle"),
        ("smooth", lambda a: [a], (3, 2000), "takes 3 arguments"),
        ("smooth", lambda a: [a, a], (3, 2000), "takes gain: float32, but is given"),
        ("smooth", lambda a: [a, 1.0], (4, 2000), r"takes y: float32\[n, 2000\], but is given the shape \[4, 2000\]"),
    ],
)
def test_a_call_must_fit_its_function(name, inputs, shape, message):
    a = te.placeholder((3, 2000), name="a")
    with pytest.raises(treadle.TreadleError, match=message):
        treadle.build([caller(te.call_function(name, inputs(a), shape), a), smoothing()])


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_a_module_buffer_carries_state_between_functions_and_calls(target):
    state, old, x = tir.decl_buffer((3,), name="total", scope="module"), te.placeholder((3,)), te.placeholder((3,))
    new, doubled = old + x, old * 2.0
    add = treadle.lower(te.create_schedule(new), [x], "add", {old: state, new: state})
    module = treadle.build([add, treadle.lower(te.create_schedule(doubled), [doubled], "read", {old: state})], target)
    module.get_buffer("total")[0] = 10
    for _ in range(2):
        module["add"](np.arange(3, dtype="float32"))
    module["read"](out := np.empty(3, "float32"))
    assert out.tolist() == [20, 4, 8]


def test_stages_share_a_buffer_in_place():
    a, b, c = chain()
    s = te.create_schedule(c)
    s[c].share_buffer_with(s[b])
    check_schedule(s, [a, c])
    assert not treadle.analysis.contains(treadle.lower(s, [a, c]), tir.Allocate)
    with pytest.raises(ScheduleError, match="a result that it would overwrite"):
        treadle.lower(s, [a, b, c])


@pytest.mark.parametrize("how", ["reversed", "read later", "summed"])
def test_sharing_that_overwrites_a_needed_value_is_refused(how):
    a, b, c = chain(6)
    k = te.reduce_axis((0, 6))
    later = {"reversed": lambda i, j: b[5 - i, j], "summed": lambda i, j: te.sum(b[i, j] * a[k, j], axis=k)}
    c = te.compute(a.shape, later[how], "C") if how in later else c
    result = c + b if how == "read later" else c
    s = te.create_schedule(result)
    s[b].share_buffer_with(s[c])
    with pytest.raises(ScheduleError, match=r"would overwrite values before \w+ has read them"):
        treadle.lower(s, [a, result])


def test_a_reduction_starts_from_the_sibling_whose_buffer_it_shares():
    a, b, _ = matmul(10, 7, 9)
    start, k = te.compute((10, 9), lambda i, j: a[i, 0] + b[0, j], "start"), te.reduce_axis((0, 7))
    c = te.compute((10, 9), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k, init=start[i, j]), "C")
    s = te.create_schedule(c)
    s[start].tile(*start.op.axis, 4, 4)
    s[start].compute_with(s[c], s[c].tile(*c.op.axis, 4, 4)[2])
    s[start].share_buffer_with(s[c])
    check_schedule(s, [a, b, c])


def test_two_reductions_share_one_pass():
    a, k, r = te.placeholder((5, 30), name="A"), te.reduce_axis((0, 30), "k"), te.reduce_axis((0, 30), "r")
    squares = te.compute(a.shape, lambda i, j: a[i, j] * a[i, j], "squares")
    first, second = (
        te.compute((5,), lambda i: te.sum(a[i, k], axis=k)),
        te.compute((5,), lambda i: te.sum(squares[i, r], axis=r)),
    )
    s = te.create_schedule([first, second])
    s[squares].compute_at(s[second], second.op.axis[0])
    s[second].compute_with(s[first], k)
    s[first].parallel(first.op.axis[0])
    check_schedule(s, [a, first, second])
    assert treadle.lower(s, [a, first, second]).script().count("for ") == 3


@pytest.mark.parametrize(
    ("element", "message"),
    [
        (lambda b, i, j: b[(i + 1) % 40, j], "another iteration"),
        (lambda b, i, j: (b * 2.0)[i, j], "must run between them"),
    ],
)
def test_shared_loops_respect_dependences(element, message):
    a, b, _ = chain()
    c = te.compute(a.shape, lambda i, j: element(b, i, j), "C")
    s = te.create_schedule(c)
    s[b].compute_with(s[c], c.op.axis[0])
    with pytest.raises(ScheduleError, match=message):
        treadle.lower(s, [a, c])


def test_shared_loops_must_match():
    a, b, c = chain()
    s = te.create_schedule(c)
    s[b].compute_with(s[c], s[c].split(c.op.axis[0], 8)[0])
    with pytest.raises(ScheduleError, match=r"i is a spatial loop of 40 steps, and i.outer a spatial loop of 5"):
        treadle.lower(s, [a, c])


def test_random_sharing_is_refused_or_keeps_the_numbers():
    built = 0
    for seed in range(150):
        rng, tensors, k = random.Random(seed), [te.placeholder((6, 6), name="A")], te.reduce_axis((0, 6), "k")
        for at in range(3):
            x, y = rng.choice(tensors), tensors[-1]
            forms = [
                *[lambda i, j: x[i, j] + y[i, j]] * 3,
                lambda i, j: x[j, i] - y[i, 5 - j],
                lambda i, j: te.sum(x[i, k], axis=k, init=y[i, j]),
            ]
            tensors.append(te.compute((6, 6), rng.choice(forms), f"T{at}"))
        s, factor = te.create_schedule(tensors[-1]), rng.choice([2, 4])
        for tensor in tensors[1:]:
            s[tensor].split(tensor.op.axis[0], factor)
            if rng.random() < 0.2:
                s[tensor].reorder(*rng.sample(s[tensor].leaf_iter_vars, 2))
        for _ in range(rng.randint(1, 2)):
            first, second = (s[tensor] for tensor in rng.sample(tensors[1:], 2))
            first.share_buffer_with(second) if rng.random() < 0.5 else first.compute_with(
                second, rng.choice(second.leaf_iter_vars)
            )
        with contextlib.suppress(ScheduleError):
            check_schedule(s, [tensors[0], tensors[-1]], interpreted=False)
            built += 1
    assert built > 20
