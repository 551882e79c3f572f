"""PyTorch's own samples of its operators. Run this file as a program for all of them, with a count at the end."""

import collections
import random
import sys
import warnings

import pytest
import torch
from torch.testing import assert_close
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from treadle.torch.compiler import _compiler

#: Their results are whatever was in memory, or an object that cannot be compared.
UNDEFINED = ("empty", "new_empty", "resize", "jiterator", "to_sparse", "sparse", "item")
OPERATORS = {
    op.full_name: op
    for op in op_db
    if torch.float32 in op.supported_dtypes("cpu") and not op.name.startswith(UNDEFINED)
}


def results_of(function, tensors):
    """With the gradients of a fixed weighting of them."""
    torch.manual_seed(0)
    given = [own.detach().clone().requires_grad_(own.requires_grad) for own in tensors]
    results = tree_leaves(function(*given))
    moving = [own for own in results if isinstance(own, torch.Tensor) and own.requires_grad]
    if not moving:
        return results
    heads = [torch.linspace(0.5, 1.5, own.numel()).reshape(own.shape).to(own.dtype) for own in moving]
    found = torch.autograd.grad(moving, wanted := [own for own in given if own.requires_grad], heads, allow_unused=True)
    return [*results, *(torch.zeros_like(own) if grad is None else grad for grad, own in zip(found, wanted))]


def outcome(op, sample):
    """ "whole" or "partly eager", or "untraced" where PyTorch alone fails or makes no graph."""
    leaves, layout = tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors, found = [own for own in leaves if isinstance(own, torch.Tensor)], []

    def function(*given):
        own = iter(given)
        x, args, kwargs = tree_unflatten(
            [next(own) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves], layout
        )
        return op.op(x, *args, **kwargs)

    def through(backend):
        torch._dynamo.reset()
        return results_of(torch.compile(function, backend=backend), tensors)

    options = {"rtol": 2e-4, "atol": 2e-4, "equal_nan": True}
    try:
        expected = results_of(function, tensors)
    except Exception:
        return "untraced"
    try:
        assert_close(through(lambda module, inputs: _compiler(None, found.append)(module, inputs)), expected, **options)
    except Exception as error:
        try:
            assert_close(through("aot_eager"), expected, **options)
        except Exception:
            return "untraced"
        raise error
    return "untraced" if not found else "partly eager" if any(own.eager for own in found) else "whole"


def outcomes(name, count, seed=0):
    op = OPERATORS[name]
    torch.manual_seed(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = list(op.sample_inputs("cpu", torch.float32, requires_grad=op.supports_autograd))
        return {outcome(op, own) for own in random.Random(seed).sample(samples, min(count, len(samples)))}


@pytest.mark.slow
def test_a_seeded_slice_gives_eager_results_and_gradients():
    found = [outcomes(name, 1) for name in random.Random(0).sample(sorted(OPERATORS), 40)]
    assert found.count({"whole"}) >= 15


if __name__ == "__main__":
    counts = collections.Counter()
    for name in sys.argv[2:] or OPERATORS:
        try:
            kind = min(
                outcomes(name, int(sys.argv[1])), key=["partly eager", "whole", "untraced"].index, default="untraced"
            )
        except Exception as error:
            kind = f"FAILED {' '.join(str(error).split())[:300]}"
        counts[kind.partition(" ")[0]] += 1
        print(name, kind, flush=True)
    print(counts)
