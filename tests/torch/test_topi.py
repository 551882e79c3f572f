"""The operators of `topi` and `ops` for which PyTorch is the nearest reference."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import treadle
from treadle import ops, te, topi

CASES = {
    "transposed": (
        lambda x, w: topi.nn.conv2d_transpose_nchw(x, w, (2, 3), 1, "float32", (1, 0)),
        lambda x, w: F.conv_transpose2d(x, w, None, (2, 3), 1, (1, 0)),
        *((1, 2, 3, 4), (2, 3, 3, 3)),
    ),
    "3-d": (
        lambda x, w: topi.nn.conv3d_ncdhw(x, w, 2, 1, 1),
        lambda x, w: F.conv3d(x, w, None, 2, 1),
        *((1, 2, 4, 5, 4), (3, 2, 3, 3, 2)),
    ),
    "linear": (
        lambda x: topi.image.resize2d(x, (7, 3)),
        lambda x: F.interpolate(x, (7, 3), mode="bilinear"),
        (1, 2, 4, 5),
    ),
    "nearest": (lambda x: topi.nn.upsampling(x, 2, 3), lambda x: F.interpolate(x, None, (2, 3)), (1, 2, 4, 5)),
    "cumsum": (lambda x: topi.cumsum(x > 0), lambda x: (x > 0).ravel().cumsum(0), (3, 4)),
    "argsort": (lambda x: topi.argsort(x, None, 0, 0), lambda x: x.argsort(0, True).float(), (5, 4)),
    "topk": (lambda x: topi.topk(x, 2, ret_type="values"), lambda x: x.topk(2).values, (3, 9)),
    "search": (
        lambda x, y: topi.searchsorted(topi.sort(x), y),
        lambda x, y: torch.searchsorted(x.sort()[0], y),
        (9,),
        (4,),
    ),
    "scatter": (
        lambda x, y: topi.scatter_add(x, (y > 0).astype("int32"), y, 1),
        lambda x, y: x.scatter_add(1, (y > 0).long(), y),
        *((2, 4), (2, 3)),
    ),
    "derived": (
        lambda x: ops.stack([ops.roll(x, -5, 1), ops.roll(x, 1) + ops.arange(1, 9, 2.0)], -1) * ops.std(x),
        lambda x: torch.stack([x.roll(-5, 1), x.roll(1) + torch.arange(1, 9, 2)], -1) * x.std(correction=0),
        (3, 4),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_operator(name):
    ours, theirs, *shapes = CASES[name]
    inputs = list(map(te.placeholder, shapes))
    arrays = [torch.from_numpy(np.random.default_rng(0).standard_normal(shape, "float32")) for shape in shapes]
    torch.testing.assert_close(treadle.compile([*inputs, ours(*inputs)])(*arrays), theirs(*arrays))
