"""Random smooth definitions in float64, whose compiled gradients must match finite differences of NumPy's values."""

from __future__ import annotations

from random import Random

import numpy as np

from fuzz.case import Failure
from fuzz.session import Session

WEIGHT = 2
BACKENDS = {"none": 1}
STEP, TOLERANCE = 1e-6, 1e-6
_MAPS = (
    "sin({0})",
    "tanh({0})",
    "exp(sin({0}))",
    "sqrt({0} * {0} + 1)",
    "{0} * {1}",
    "{0} - {1}",
    "{0} / (cos({1}) + 2)",
)


def _index(rng: Random, axes: dict[str, int]) -> str:
    a, b = rng.choice(list(axes)), rng.choice(list(axes))
    c, d = rng.choice([1, 2, 3]), rng.choice([1, 1, 2, -1])
    forms = [f"{c} * {a} + {d} * {b} - 1", f"{a} // {c}", f"{a} % {c}", f"{axes[a] - 1} - {a}", f"{a} * {b}", "0"]
    return a if rng.random() < 0.5 else rng.choice(forms)


def _term(rng: Random, shapes: list[tuple[int, ...]], axes: dict[str, int], depth: int) -> str:
    if not depth:
        source = rng.choice([len(shapes) - 1, rng.randrange(len(shapes))])
        return f"read({source}, {', '.join(_index(rng, axes) for _ in shapes[source])})"
    parts = [f"({_term(rng, shapes, axes, rng.randrange(depth))})" for _ in range(2)]
    return rng.choice([*_MAPS, "{0} * {1}", f"choose({_index(rng, axes)} + i < 2, {{0}}, {{1}})"]).format(*parts)


def draw(rng: Random, session: Session) -> None:
    """A stage is the extents of its axes, those of the axes that it sums over, and its term."""
    shapes = [tuple(rng.randint(1, 6) for _ in range(rng.randint(1, 3))) for _ in range(2)]
    inputs, stages = list(shapes), []
    for _ in range(rng.randint(1, 3)):
        own, summed = (
            {name: rng.randint(1, 5) for name in names}
            for names in ("ijk"[: rng.randint(1, 3)], "rs"[: rng.randint(0, 2)])
        )
        stages.append((own, summed, _term(rng, shapes, own | summed, rng.randint(0, 2))))
        shapes.append(tuple(own.values()))
    session.do(f"from fuzz.kinds.gradients import check; counts = check({inputs}, {stages})", legal=True)


def _values(arrays: list[np.ndarray], stages: list) -> np.ndarray:
    """A read outside a tensor gives zero."""
    made = list(arrays)

    def read(source, *indices):
        inside = np.all(np.broadcast_arrays(*((at >= 0) & (at < n) for at, n in zip(indices, made[source].shape))), 0)
        return made[source][tuple(at % n for at, n in zip(indices, made[source].shape))] * inside

    for own, summed, term in stages:
        axes = dict(zip(own | summed, grid := np.indices(list((own | summed).values()))))
        terms = np.broadcast_to(eval(term, {**vars(np), "read": read, "choose": np.where, **axes}), grid[0].shape)
        made.append(terms.sum(tuple(range(len(own), terms.ndim))))
    return made[-1]


def check(shapes: list, stages: list) -> tuple[int, int]:
    import treadle
    from treadle import te
    from treadle.te.broadcast import from_axes

    made = [te.placeholder(shape, "float64") for shape in shapes]

    def read(source, *indices):
        tests = (test for at, n in zip(indices, made[source].shape) for test in (at >= 0, at < n))
        return te.if_then_else(te.all(*tests), made[source](*indices), treadle.tir.const(0, "float64"))

    def element(own, summed, term, point):
        steps = {name: te.reduce_axis((0, n), name) for name, n in summed.items()}
        value = eval(term, {**vars(te), "read": read, "choose": te.if_then_else, **dict(zip(own, point)), **steps})
        return te.sum(value, list(steps.values())) if steps else value

    for own, *rest in stages:
        made.append(from_axes("stage", "", list(own.values()), lambda point: element(own, *rest, point)))  # noqa: B023
    inputs, head, random = made[: len(shapes)], te.placeholder(made[-1].shape, "float64"), np.random.default_rng(0)
    *arrays, pull = (random.uniform(-1, 1, shape) for shape in (*shapes, tuple(stages[-1][0].values())))
    found = treadle.compile([*inputs, head, *te.gradient(made[-1], inputs, head)])(*arrays, pull)
    for at, own in enumerate(found):
        direction = random.uniform(-1, 1, own.shape)
        ends = [
            _values([x + sign * STEP * direction if n == at else x for n, x in enumerate(arrays)], stages)
            for sign in (1, -1)
        ]
        slopes = (ends[0] - ends[1]) * pull / (2 * STEP)
        if not abs(slopes.sum() - (own * direction).sum()) <= TOLERANCE * (1 + abs(slopes).sum() + abs(ends[0]).sum()):
            raise Failure("a wrong gradient", f"by input {at}: {(own * direction).sum()}, not {slopes.sum()}")
    return (count := sum(own.size for own in found)), count
