import numpy as np
import pytest
from support.common import behind_fences, rand

import treadle
from treadle import te
from treadle.driver.build_module import schedule_to_module
from treadle.errors import ScheduleError
from treadle.reference import interpret


def check(schedule, tensors, inputs, *expected, **options):
    """The interpreter, which refuses reads of unwritten memory, and the compiled kernel both give `expected`."""
    func = schedule_to_module(schedule, tensors)["main"]
    for run in (lambda *args: interpret(func, *args), behind_fences(treadle.build(schedule, tensors, **options))):
        outputs = [np.full_like(wanted, 77) for wanted in expected]
        run(*inputs, *outputs)
        for got, wanted in zip(outputs, expected):
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def recurrence(shape, step):
    x, state = te.placeholder(shape, name="X"), te.placeholder(shape, name="state")
    init = te.compute((1, shape[1]), lambda _, i: x[0, i], name="init")
    update = te.compute(shape, step(x, state), name="update")
    return x, state, init, update, te.scan(init, update, state, inputs=[x])


def running_sum(shape):
    return recurrence(shape, lambda x, state: lambda t, i: state[t - 1, i] + x[t, i])


@pytest.mark.parametrize("steps", [0, 1, 7])
def test_a_running_sum_of_symbolic_size_with_every_loop_scheduled(steps):
    x, _, init, update, result = running_sum((te.var("m"), te.var("n")))
    s = te.create_schedule(result.op)
    for stage in (init, update):
        outer, inner = s[stage].split(stage.op.axis[1], factor=4)
        s[stage].parallel(outer)
        s[stage].vectorize(inner)
    s[result].unroll(s[result].split(result.op.scan_axis, factor=4)[1])
    check(s, [x, result], [rand(steps, 10)], np.cumsum(rand(steps, 10), axis=0))


def test_the_fields_of_a_scan():
    x, state, init, update, result = running_sum((5, 3))
    axis = result.op.scan_axis
    assert (axis.var.name, axis.dom.min, axis.dom.extent, axis.iter_type) == ("scan.idx", 1, 4, axis.Ordered)
    assert list(result.shape) == [5, 3] and result.op.input_tensors == [init, update]
    assert list(result.op.state_placeholder) == [state] and list(result.op.inputs) == [x]
    assert te.create_schedule(result)[update].attach_type == 5
    with pytest.raises(TypeError, match=r"Unsupported Operation: ScanOp\."):
        te.create_prim_func([x, result])


@pytest.mark.parametrize("how", ["plain", "inline", "at", "caches", "rfactor", "fused", "group"])
def test_a_cell_of_several_stages_between_other_stages(how):
    x, w, state = te.placeholder((5, 6), name="X"), te.placeholder((6, 6), name="W"), te.placeholder((5, 6), name="h")
    k = te.reduce_axis((0, 6), name="k")
    doubled = te.compute(x.shape, lambda t, i: x[t, i] * 2, name="doubled")
    mixed = te.compute(x.shape, lambda t, i: te.sum(state[t - 1, k] * w[k, i], axis=k), name="mixed")
    gate = te.compute(x.shape, lambda t, i: te.tanh(mixed[t, i] + doubled[t, i]), name="gate")
    update = te.compute(x.shape, lambda t, i: te.sum(gate[t, k] * w[i, k], axis=k), name="update")
    result = te.scan(te.compute((1, 6), lambda _, i: x[0, i]), update, state, inputs=[x])
    last = te.compute((6,), lambda i: result[4, i] + 1, name="last")
    s = te.create_schedule(last)
    assert s[doubled].group is s[mixed].group is s[update].group is s.groups[0]
    if how == "inline":
        s[gate].compute_inline()
        s[doubled].compute_at(s[result], result.op.scan_axis)
    elif how == "at":
        s[mixed].compute_at(s[gate], s[gate].split(gate.op.axis[1], factor=4)[0])
        s[mixed].pack(state)
    elif how == "caches":
        s.cache_read(state, "local", [mixed])
        s[s.cache_write(update, "local")].compute_at(s[update], update.op.axis[1])
    elif how == "rfactor":
        s.rfactor(update, s[update].split(k, factor=4)[1])
    elif how == "fused":
        s[update].fuse(update.op.axis[1], k)
    elif how == "group":
        group = s.create_group(gate, [state, x])
        assert group.group is s[update].group
        group.compute_at(s[update], k)
    xs, ws = rand(5, 6), rand(6, 6, seed=1) / 3
    h = xs[0]
    for t in range(1, 5):
        h = ws @ np.tanh(h @ ws + xs[t] * 2)
    check(s, [x, w, last], [xs, ws], h + 1)


def test_two_states_with_one_init_that_is_an_input():
    shape = (te.var("m"), 3)
    start, a, b = te.placeholder((2, 3), name="start"), te.placeholder(shape, name="a"), te.placeholder(shape, name="b")
    next_a = te.compute(shape, lambda t, i: a[t - 1, i] + b[t - 2, 2 - i], name="next_a")
    next_b = te.compute(shape, lambda t, i: next_a[t, i] * 0.5, name="next_b")
    results = te.scan([start, start], [next_a, next_b], [a, b])
    first, second = np.resize(rand(2, 3), (6, 3)), np.resize(rand(2, 3), (6, 3))
    for t in range(2, 6):
        first[t] = first[t - 1] + second[t - 2, ::-1]
        second[t] = first[t] * 0.5
    for steps in (6, 1):
        check(te.create_schedule(results[0].op), [start, *results], [rand(2, 3)], first[:steps], second[:steps])


def test_a_scan_of_a_scan_that_reads_all_earlier_steps():
    x, _, init, _, sums = running_sum((5, 2))
    state = te.placeholder((5, 2), name="history")

    def step(t, i):
        k = te.reduce_axis((0, t), name="k")
        return te.sum(state[k, i] * sums[t, i], axis=k)

    result = te.scan(init, te.compute((5, 2), step), state, inputs=[x], name="second")
    wanted = np.cumsum(rand(5, 2), axis=0)
    for t in range(1, 5):
        wanted[t] *= wanted[:t].sum(axis=0)
    check(te.create_schedule(result), [x, result], [rand(5, 2)], wanted)


def test_an_index_taken_from_the_state_is_checked_in_its_step():
    table, state = te.placeholder((4,), "int32", name="table"), te.placeholder((6,), "int32", name="state")
    walk = te.scan(te.compute((1,), lambda _: 0), te.compute((6,), lambda t: table[state[t - 1]]), state)
    s, path = te.create_schedule(walk), np.array([0, 2, 1, 3, 0, 2], "int32")
    check(s, [table, walk], [np.array([2, 3, 1, 0], "int32")], path, check_bounds=True)
    with pytest.raises(IndexError):
        treadle.build(s, [table, walk], check_bounds=True)(np.array([2, 9, 1, 0], "int32"), path)


@pytest.mark.parametrize("index", [lambda t: t, lambda t: 4 - t, lambda t: 1])
def test_a_read_of_an_unfinished_step_is_refused(index):
    x, *_, result = recurrence((5, 3), lambda x, state: lambda t, i: state[index(t), i] + x[t, i])
    with pytest.raises(ScheduleError, match="not known to be of an earlier step"):
        treadle.lower(te.create_schedule(result), [x, result])


def test_what_would_break_the_order_of_steps_is_refused():
    x, state, init, update, result = running_sum((5, 3))
    s = te.create_schedule(result)
    for primitive in (s[result].parallel, s[result].vectorize, s[result].reorder):
        with pytest.raises(ScheduleError, match="scan axis"):
            primitive(result.op.scan_axis)
    with pytest.raises(ScheduleError, match="stays in its time loop"):
        s[update].compute_inline()
    with pytest.raises(ScheduleError, match="depends on a step"):
        treadle.lower(s, [x, update, result])
    with pytest.raises(ValueError, match="is a state of scan"):
        treadle.lower(s, [x, state, result])
    with pytest.raises(ScheduleError, match="depends on a step"):
        treadle.lower(te.create_schedule(leak := result + state), [x, leak])
    cache = s.cache_read(state, "local", [update])
    s[cache].compute_at(s[result], s[result].split(result.op.scan_axis, factor=2)[0])
    with pytest.raises(ScheduleError, match="inside all loops of scan"):
        treadle.lower(s, [x, result])
    s = te.create_schedule(result)
    s[update].pack(state, once=True)
    with pytest.raises(ScheduleError, match="cannot pack state once"):
        treadle.lower(s, [x, result])
    with pytest.raises(ValueError, match="as many inits"):
        te.scan([init, init], update, state)
    with pytest.raises(ValueError, match="only the first extent"):
        te.scan(te.placeholder((1, 4)), update, state)


def test_env_threads_are_for_scans_and_need_a_bound_loop():
    x, _, _, update, result = running_sum((5, 3))
    s, block = te.create_schedule(result), te.thread_axis("blockIdx.x")
    s[result].env_threads([block])
    for stage in (result, update):
        with pytest.raises(ScheduleError, match="only once"):
            s[stage].env_threads(block)
    with pytest.raises(ScheduleError, match="launches blockIdx"):
        treadle.lower(s, [x, result])
