"""`torch.compile(backend="treadle")`, against eager mode."""

import copy
from unittest import mock

import pytest
import torch
from support.models import no_compiling
from torch import nn
from torch.testing import assert_close

import treadle
from treadle import te
from treadle.errors import ArgumentError


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


def compiled(model, **options):
    return torch.compile(model, backend="treadle", **options)


def convolutional():
    layers = (
        nn.Conv2d(3, 8, 3, 2, 1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3, padding=1, groups=2),
    )
    return nn.Sequential(*layers, nn.AvgPool2d(2), nn.Flatten(), nn.Linear(32, 4))


def transformer():
    return nn.Sequential(nn.Embedding(20, 16), nn.TransformerEncoderLayer(16, 2, 32, 0, "gelu", batch_first=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "x"), [(convolutional, torch.randn(3, 3, 16, 16)), (transformer, torch.randint(20, (2, 7)))]
)
def test_training_follows_eager_mode(make, x):
    theirs = copy.deepcopy(ours := make())
    for model, run in ((ours, compiled(ours)), (theirs, theirs)):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            run(x).sin().mean().backward()
            optimizer.step()
    assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-5)
    assert treadle.torch.explain(ours, x).eager == []


@pytest.mark.slow
def test_wide_filters_on_few_pixels_and_adaptive_pooling():
    layers = nn.Conv2d(6, 40, 3, padding=1), nn.ReLU(), nn.Conv2d(40, 24, 3, 2, 1), nn.AdaptiveAvgPool2d((1, 2))
    model, x = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1)), torch.randn(2, 6, 3, 4, requires_grad=True)
    ours, theirs = (
        torch.autograd.grad(run(x).sin().sum(), [x, *model.parameters()]) for run in (compiled(model), model)
    )
    assert_close(ours, theirs)


@torch.no_grad()
def test_weights_may_change_unless_they_are_frozen():
    model, other, x = nn.Linear(8, 4), nn.Linear(8, 4), torch.randn(3, 8)
    plain, frozen, before = compiled(model), compiled(model, options={"freeze": True}), model(x)
    assert_close([plain(x), frozen(x), compiled(other, options={"freeze": True})(x)], [before, before, other(x)])
    model.weight.data.mul_(2)
    assert_close([plain(x), frozen(x)], [model(x), before])
    with pytest.raises(Exception, match="no option 'frozen'"):
        compiled(model, options={"frozen": True})(x)


def test_strides_views_and_mutation_are_those_of_eager_mode():
    def function(x, counter):
        counter.add_(1)
        y = x.permute(0, 3, 1, 2) * counter
        return y, y[:, 1], x.t() if x.ndim == 2 else x[0], y.sum(), y[:0] + 1, (x > 0) + 2 * x.int(), x.bfloat16() * 3

    x, counters = torch.randn(2, 3, 4, 10)[..., ::2], [torch.tensor(2), torch.tensor(2)]
    ours, theirs = compiled(function)(x, counters[0]), function(x, counters[1])
    assert_close([*ours, counters[0]], [*theirs, counters[1]], check_stride=True)
    assert ours[1].data_ptr() == ours[0][:, 1].data_ptr() and ours[2].data_ptr() == x.data_ptr()


@torch.no_grad()
def test_one_compile_serves_every_shape_and_a_second_start():
    def function(x, w):
        return (x.flatten(0, 1)[1:] @ w).softmax(0) / x.shape[1]

    run, w = compiled(function, dynamic=True), torch.randn(6, 5)
    run(torch.randn(2, 3, 6), w)
    with no_compiling():
        assert_close(run(x := torch.randn(4, 9, 6), w), function(x, w))
        torch._dynamo.reset()
        assert_close(compiled(function, dynamic=True)(x := torch.randn(2, 3, 6), w), function(x, w))


def test_dropout_draws_what_eager_mode_does():
    model, x, results = (
        nn.Sequential(nn.Dropout(0.3), nn.Tanh(), nn.Dropout(0.5)),
        torch.randn(9, 40, requires_grad=True),
        [],
    )
    for run in (compiled(model), model):
        torch.manual_seed(5)
        results.append([y := run(x.t()), *torch.autograd.grad(y.sum(), x)])
    assert_close(*results)


def test_autocast():
    model, x = nn.Sequential(nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 8)), torch.randn(5, 32)
    with torch.autocast("cpu"):
        assert_close(compiled(model)(x), model(x), rtol=0, atol=1e-2)


def test_what_is_lacking_runs_eagerly_and_is_explained():
    def function(x):
        return torch.fft.fft(torch.linalg.inv(x + 3 * torch.eye(4))).abs().exp().sum()

    assert_close(compiled(function)(x := torch.rand(4, 4)), function(x))
    explanation = treadle.torch.explain(function, x)
    assert any("exp" in label for label in explanation.kernels)
    assert "aten.linalg_inv_ex.default (1×): Treadle lacks this operator" in repr(explanation)
    assert "torch.complex64 is not supported" in repr(explanation)


def test_a_failure_to_compile_is_not_hidden():
    with mock.patch("treadle.model.building.Builder.entries", side_effect=RuntimeError("broken")):
        with pytest.raises(RuntimeError, match="broken"):
            compiled(lambda x: x.cos() * 7.25)(torch.ones(3))


def test_an_index_out_of_range_raises():
    with pytest.raises(IndexError, match="the index is 9"):
        compiled(lambda x, at: x[at] + 1)(torch.ones(3), torch.tensor([9]))


@treadle.torch.operator
def distances(a, b):
    k = te.reduce_axis((0, a.shape[1]))
    return te.compute((a.shape[0], b.shape[0]), lambda i, j: te.sum(te.tanh(a[i, k] - b[j, k]) * a[i, k], axis=k))


def composed(a, b):
    return ((a[:, None] - b).tanh() * a[:, None]).sum(2)


def test_an_operator_of_ones_own():
    a, b = (torch.randn(n, 3, dtype=torch.float64, requires_grad=True) for n in (4, 5))
    assert_close(distances(a, b), composed(a, b))
    assert torch.autograd.gradcheck(distances, (a, b)) and torch.autograd.gradgradcheck(distances, (a, b))
    distances(a[1:, 1:], b[1:, 1:])
    with no_compiling():
        assert_close(distances(a.repeat(2, 2), b.repeat(3, 2)), composed(a.repeat(2, 2), b.repeat(3, 2)))
    run = compiled(lambda a, b: distances(a * 2, b).sum(), fullgraph=True, dynamic=True)
    assert_close(torch.autograd.grad(run(a, b), (a, b)), torch.autograd.grad(composed(a * 2, b).sum(), (a, b)))
    with pytest.raises((ArgumentError, IndexError)):
        distances(a, b[:, :2])
    with pytest.raises(TypeError, match=r"one tensor for each of \['a', 'b'\]"):
        distances(a)
