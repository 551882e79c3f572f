"""The rewrites across operators, by what they leave to be computed and stored."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle import ops, te, topi
from treadle.graph.graph import Graph
from treadle.graph.program import program_of
from treadle.model.arena import lifetimes, stacking
from treadle.ops.normalization import foldable
from treadle.reference.evaluator import evaluate
from treadle.target.math_mode import Math
from treadle.te.sizes import shape_of

RANDOM = np.random.default_rng(0)


def checked_program(shape, define, mode=Math.FAST):
    """The program, once its kernels, evaluated one after another, have given what the graph does."""
    graph, x = Graph(), RANDOM.standard_normal(shape, "float32")
    graph.inputs["x"] = te.placeholder(shape, name="x")
    y = define(graph.inputs["x"], lambda *own: graph.constant(RANDOM.standard_normal(own, "float32")))
    graph.outputs, graph.output_names = [y], ["y"]
    expected = evaluate(y, {graph.inputs["x"]: x, **{op.output(0): a() for op, a in graph.constants.items()}}).value
    program, arrays = program_of(graph, mode), {0: x}
    for use in program.uses:
        *inputs, result = program.kernels[use.kernel].arguments
        given = [*(load() for load in use.constants), *map(arrays.get, use.arrays[:-1])]
        arrays[use.arrays[-1]] = evaluate(result, {t: a.reshape(shape_of(t)) for t, a in zip(inputs, given)}).value
    np.testing.assert_allclose(arrays[program.main.outputs[0]].ravel(), expected.ravel(), rtol=1e-4, atol=1e-4)
    return program


def results_of(program):
    return [shape_of(program.kernels[use.kernel].arguments[-1]) for use in program.uses]


def test_channels_stay_last_between_convolutions():
    def define(x, weights):
        for inputs, outputs in ((3, 8), (8, 12), (12, 4)):
            x = topi.nn.relu(topi.nn.conv2d(x, weights(outputs, inputs, 3, 3), 1, 1, 1))
        return x

    assert results_of(checked_program((1, 3, 5, 6), define)) == [(5, 6, 8), (5, 6, 12), (4, 5, 6)]


def test_scales_fold_into_the_weights_only_under_fast_math():
    def define(x, weights):
        return ((topi.matmul(x, weights(4, 6)) + weights(6)) * weights(6) - weights(1, 6)) / 3.0

    assert [len(checked_program((5, 4), define, mode).uses[0].constants) for mode in Math] == [4, 4, 2]


def test_a_batch_norm_folds_unless_strict_and_what_follows_it_does_not():
    def define(x, weights):
        biased = topi.matmul(x, weights(4, 6)) + weights(6)
        return foldable(foldable(foldable(biased - weights(6)) * weights(6)) + weights(6)) * weights(6)

    assert [len(checked_program((5, 4), define, mode).uses[0].constants) for mode in Math] == [6, 3, 2]


def test_a_scale_that_varies_by_row_or_is_read_twice_stays():
    def define(x, weights):
        y = topi.matmul(x, weights(4, 4))
        return topi.matmul(y * weights(4) + y, weights(4, 4)) * weights(4, 1)

    assert [len(use.constants) for use in checked_program((4, 4), define).uses] == [2, 2]


@pytest.mark.parametrize("place", [lambda k, j: (0, k, j), lambda k, j: (j, k, j)], ids=["slice", "diagonal"])
def test_a_scale_after_a_part_of_the_weights(place):
    def define(x, weights):
        whole = weights(9, 4, 9)
        return topi.matmul(x, te.compute((4, 6), lambda k, j: whole(*place(k, j)))) * weights(6)

    checked_program((5, 4), define)


def test_attention_is_one_kernel_and_its_reshapes_cost_nothing():
    def define(x, weights):
        heads = topi.transpose(topi.reshape(x, (128, 4, 8)), (1, 0, 2))
        mixed = topi.matmul(topi.nn.softmax(topi.matmul(heads, heads, transp_b=True)), heads)
        return topi.matmul(topi.reshape(topi.transpose(mixed, (1, 0, 2)), (128, 32)), weights(32, 4))

    assert results_of(checked_program((128, 32), define)) == [(128, 4, 8), (128, 4)]


def test_equal_stages_are_computed_once():
    def define(x, weights):
        w = weights(4, 4)
        return topi.matmul(topi.exp(topi.matmul(x, w)), topi.transpose(topi.exp(topi.matmul(x, w))))

    def unequal(x, weights):
        return topi.matmul(topi.max(x, 1, True) * 0.0, topi.transpose(topi.min(x, 1, True) * -0.0)) + topi.sum(x, 0)

    assert results_of(checked_program((5, 4), define)) == [(5, 4), (5, 5)]
    assert len(checked_program((4, 4), unequal).uses) == 3


def test_symbolic_sizes_become_variables_of_each_kernel():
    graph = Graph()
    height, other = graph.size("height", 16), graph.size("other", 16)
    x, y = (te.placeholder((1, 4, n, 6)) for n in (height, other))
    weights = graph.constant(np.ones((4, 4, 3, 3), "float32"))
    with graph.assumptions.in_force():
        result = x + y
        for stride in (2, 1, 1):
            result = topi.nn.conv2d(result, weights, stride, 1, 1)
    graph.inputs, graph.outputs, graph.output_names = {"x": x, "y": y}, [result], ["z"]
    assert [guard.is_guess for guard in graph.assumptions.guards] == [False, True]
    program = program_of(graph, Math.DEFAULT)
    assert [list(map(graph.typical, use.sizes)) for use in program.uses] == [[16], [16, 8], [8], [8]]
    assert [graph.typical(size) for size in program.sizes[:2] + program.sizes[-1:]] == [16 * 96, 16 * 96, 8 * 48]


@pytest.mark.parametrize("rows", [7, 3000])
@pytest.mark.parametrize(
    "define",
    [
        lambda x: topi.transpose(x),
        lambda x: ops.strided_slice(x, [slice(None, None, -2), slice(1, 300)]),
        lambda x: topi.reshape(topi.transpose(x), [-1, 20]),
        lambda x: topi.nn.pad(x, [1, 0], [0, 2], 3.0),
        lambda x: topi.concatenate([x, topi.tanh(x)], 1),
        lambda x: ops.mean(x * x, 0),
        lambda x: ops.take(x, ops.argmax(x, 1), 1),
        lambda x: (x * 100.0).astype("int8"),
    ],
)
def test_folding_agrees_with_the_evaluator(define, rows):
    graph, data = Graph(), RANDOM.integers(-99, 99, (rows, 400)).astype("float32") / 16
    result = define(x := graph.constant(data))
    value = graph.value(result)
    points = RANDOM.integers(value.size, size=50)
    assert (value.shape, value.dtype) == (shape_of(result), result.dtype)
    np.testing.assert_allclose(value.ravel()[points], evaluate(result, {x: data}, points).value, rtol=1e-6)


def placed(calls, typical, sizes):
    starts = {}
    for array, below in stacking(lifetimes(calls), {n: typical[n] for n in itertools.chain(*calls)}).items():
        starts[array] = max((starts[n] + sizes[n] for n in below), default=0)
    return {array: (start, start + sizes[array]) for array, start in starts.items()}


@given(st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=3), max_size=12), st.randoms())
def test_arrays_that_live_together_never_share_bytes_at_any_sizes(calls, random):
    spans = placed(calls, *([random.randrange(500) for _ in range(10)] for _ in range(2)))
    for at in range(len(calls)):
        live = {*itertools.chain(*calls[: at + 1])} & {*itertools.chain(*calls[at:])}
        assert all(end <= begin for (_, end), (begin, _) in itertools.pairwise(sorted(spans[n] for n in live)))


def test_a_chain_needs_room_for_two_arrays():
    assert max(placed([[n, n + 1] for n in range(20)], [640] * 21, [640] * 21).values()) == (640, 1280)
