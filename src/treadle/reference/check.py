"""Checks a kernel against the evaluator, on sampled points and on the edges where tiles end."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from treadle import ir, te
from treadle.errors import TreadleError
from treadle.ir.dtype import info
from treadle.reference.evaluator import Estimate, evaluate, shape_of

#: The evaluator's bounds are first-order; a kernel may be this many times further off.
SLACK = 2
#: What an integer output holds before the kernel runs. Float outputs hold NaN.
UNWRITTEN = 0x5A


class WrongResult(TreadleError):
    """A kernel's result is not what its definition says."""


def random_inputs(tensors: Sequence[Any], sizes: Mapping[ir.Var, int] | None = None, seed: int = 0) -> dict[Any, Any]:
    """Data for each placeholder: floats in [-1, 1), and integers that are small enough to index with."""
    generator = np.random.default_rng(seed)
    inputs: dict[Any, Any] = dict(sizes or {})
    placeholders = [t for t in tensors if isinstance(t, te.Tensor) and isinstance(t.op, te.PlaceholderOp)]
    shapes = [shape_of(tensor, inputs) for tensor in placeholders]
    limit = min([n for shape in shapes for n in shape if n > 1] + [100])
    for tensor, shape in zip(placeholders, shapes):
        if info(tensor.dtype).is_float:
            data: Any = generator.uniform(-1, 1, shape)
        else:
            data = generator.integers(0, 2 if tensor.dtype == "bool" else limit, shape)
        inputs[tensor] = np.asarray(data).astype(tensor.dtype)
    return inputs


def sample_points(shape: tuple[int, ...], count: int) -> np.ndarray:
    """Flat positions: all of a small shape; else random ones, many of them first or last along some axis."""
    if math.prod(shape) <= count:
        return np.arange(math.prod(shape))
    generator = np.random.default_rng(0)
    coordinates = []
    for extent in shape:
        anywhere, choice = generator.integers(0, extent, count), generator.integers(0, 8, count)
        near_end = np.maximum(extent - 1 - generator.integers(0, 32, count), 0)
        coordinates.append(np.select([choice == 0, choice == 1, choice == 2], [0, extent - 1, near_end], anywhere))
    return np.unique(np.ravel_multi_index(coordinates, shape))


def blank(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    return np.full(shape, np.nan if info(dtype).is_float else UNWRITTEN, dtype)


def require_match(name: str, actual: np.ndarray, points: np.ndarray, expected: Estimate) -> None:
    got, (value, error) = actual.reshape(-1)[points], expected
    with np.errstate(all="ignore"):
        close = np.abs(got.astype("float64") - value) <= SLACK * error if info(got.dtype.name).is_float else False
    wrong = ~((got == value) | close | ((got != got) & (value != value)) | np.isinf(error))
    if wrong.any():
        at = wrong.argmax()
        index = ", ".join(map(str, np.unravel_index(points[at], actual.shape)))
        raise WrongResult(
            f"{name}[{index}] is {got[at]}, but its definition gives {value[at]} ± {SLACK * error[at]:.2g}; "
            f"{wrong.sum()} of {len(points)} checked elements are wrong"
        )


class Checker:
    """Inputs for a computation and its expected results, worked out once for any number of kernels."""

    def __init__(self, tensors: Sequence[Any], inputs: Mapping[Any, Any], samples: int = 512) -> None:
        self.tensors, self.inputs = tensors, inputs
        self.results = [t for t in tensors if isinstance(t, te.Tensor) and not isinstance(t.op, te.PlaceholderOp)]
        self.shapes = [shape_of(tensor, inputs) for tensor in self.results]
        self.points = [sample_points(shape, samples) for shape in self.shapes]
        self.expected = [evaluate(tensor, inputs, points) for tensor, points in zip(self.results, self.points)]

    def check(self, kernel: Callable[..., Any]) -> list[Any]:
        """Run the kernel on blank outputs and raise `WrongResult` if it errs. Gives the arguments used."""
        outputs = {t.identity: blank(shape, t.dtype) for t, shape in zip(self.results, self.shapes)}
        args = [outputs[item.identity] if item.identity in outputs else self.inputs[item] for item in self.tensors]
        kernel(*args)
        for tensor, points, expected in zip(self.results, self.points, self.expected):
            require_match(tensor.name, outputs[tensor.identity], points, expected)
        return args


def check_kernel(
    kernel: Callable[..., Any], tensors: Sequence[Any], inputs: Mapping[Any, Any] | None = None, samples: int = 512
) -> None:
    """Raise unless `kernel(*arrays)` computes `tensors` on `inputs`, which are random by default."""
    Checker(tensors, random_inputs(tensors) if inputs is None else inputs, samples).check(kernel)
