"""Branches, loops and recurrent layers."""

import numpy as np
import pytest
from support.models import Graph, parsed, require_match_at

import treadle
from treadle.errors import ArgumentError


def test_branches_of_different_shapes_run_only_when_chosen():
    text = """(float[n] x, int64 i) => (y) <int64 five = {5}> {
        c = Less(i, five)
        z = If(c) <then_branch = a () => (float t) { g = Gather(x, i)  t = Mul(x, g) },
                   else_branch = b () => (float e) { e = Concat<axis=0>(x, x) }>
        y = Softmax(z) }"""
    require_match_at(
        parsed(text.replace("float t", "t").replace("float e", "e")), *({"n": 6, "i": np.int64(i)} for i in (2, 99, -1))
    )


def test_a_branch_on_a_size_whose_ranks_differ():
    text = """(float[n, m] x) => (y) <int64[1] one = {1}> {
        s = Shape<start=1>(x)  c = Equal(s, one)
        y = If(c) <then_branch = a () => (t) { t = Squeeze(x, one) }, else_branch = b () => (e) { e = Identity(x) }>
        }"""
    model = treadle.onnx.load(parsed(text))
    assert [model.run(None, {"x": np.ones(shape, "float32")})[0].shape for shape in [(2, 3), (2, 1)]] == [(2, 3), (2,)]


GROWING = """(float[n] x, int64 most, bool go) => (y, sums) <float bar = {30}> {
    y, sums = Loop(most, go, x) <body = step (int64 i, bool c, float[k] v) => (bool more, float[l] w, float s) {
        a = Abs(v)  w = Concat<axis=0>(a, x)  s = ReduceSum<keepdims=0>(a)  more = Less(s, bar) }> }"""


def test_a_loop_that_grows_what_it_carries_and_stops_itself():
    calls = [(3, 100, True), (3, 2, True), (40, 9, True), (2, 0, True), (2, 5, False)]
    require_match_at(parsed(GROWING), *({"n": n, "most": np.int64(most), "go": np.bool_(go)} for n, most, go in calls))


def test_loops_nest_and_read_their_counters_and_weights():
    text = """(float[n, 2] x, int64 m) => (y) <float[2, 2] w = {0.5, -1, 0.25, 1}, bool yes = {1}> {
        y = Loop(m, yes, x) <body = outer (int64 i, bool c, float[n, 2] u) => (bool d, float[n, 2] v) {
            d = Identity(c)
            v = Loop(i, yes, u) <body = inner (int64 j, bool e, float[n, 2] p) => (bool f, float[n, 2] q) {
                f = Identity(e)  k = Cast<to=1>(j)  r = MatMul(p, w)  t = Add(r, k)  q = Tanh(t) }> }> }"""
    require_match_at(parsed(text), {"n": 1, "m": np.int64(1)}, {"n": 5, "m": np.int64(6)})


def test_stacked_outputs_must_keep_their_shape():
    text = """(int64 m) => (y) <bool yes = {1}, int64 zero = {0}, int64 one = {1}> {
        y = Loop(m, yes) <body = step (int64 i, bool c) => (bool d, r) { d = Identity(c)  r = Range(zero, i, one) }>
        }"""
    model = treadle.onnx.load(parsed(text))
    with pytest.raises(ArgumentError, match="one shape at every step"):
        model.run(None, {"m": 3})
    assert model.run(None, {"m": 1})[0].shape == (1, 0)


def test_a_scan_along_another_axis_and_backwards():
    text = """(float[2] h, float[2, n] x) => (last, all) {
        last, all = Scan(h, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [1], body = step (float[2] a, float[2] b) => (float[2] c, float[2] d) {
                s = Add(a, b)  c = Tanh(s)  d = Neg(s) }> }"""
    require_match_at(parsed(text), {"n": 1}, {"n": 11})


def test_a_sequence_passes_through_a_loop_of_fixed_length():
    text = """(float[3, n] x) => (y) <int64 three = {3}, bool yes = {1}> {
        rows = SplitToSequence<keepdims=0>(x)  none = SequenceEmpty()
        all = Loop(three, yes, none) <body = step (int64 i, bool c, seq(float[n]) s) => (bool d, seq(float[n]) t) {
            d = Identity(c)  row = SequenceAt(rows, i)  e = Exp(row)  t = SequenceInsert(s, e) }>
        y = ConcatFromSequence<axis=1, new_axis=1>(all) }"""
    require_match_at(parsed(text), {"n": 4})


@pytest.mark.parametrize(
    ("kind", "gates", "options"),
    [
        ("LSTM", 4, {"direction": "bidirectional"}),
        pytest.param("LSTM", 4, {"direction": "reverse", "clip": 0.5, "input_forget": 1}, marks=pytest.mark.slow),
        ("GRU", 3, {"direction": "reverse", "linear_before_reset": 1}),
        pytest.param("GRU", 3, {"direction": "bidirectional", "clip": 0.5}, marks=pytest.mark.slow),
        (
            "RNN",
            1,
            {"direction": "bidirectional", "activations": ["Relu", "LeakyRelu"], "activation_alpha": [0.3, 0.3]},
        ),
    ],
)
def test_a_recurrent_layer_with_rows_of_different_lengths(kind, gates, options):
    g, ways = Graph(), 1 + (options["direction"] == "bidirectional")
    weights = g.weights(ways, gates * 5, 3), g.weights(ways, gates * 5, 5), g.weights(ways, gates * 10)
    inputs = [g.input("x", ["t", "b", 3]), *weights, g.input("lengths", ["b"], "int32"), g.input("h", [ways, "b", 5])]
    inputs += ["h", g.weights(ways, 15)] if kind == "LSTM" else []
    outputs = getattr(g, kind)(*inputs, hidden_size=5, outputs=2 + (kind == "LSTM"), **options)
    require_match_at(
        g.model(*outputs), {"t": 1, "b": 1, "lengths": np.int32([1])}, {"t": 7, "b": 3, "lengths": np.int32([7, 2, 0])}
    )
