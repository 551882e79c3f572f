"""Winograd's minimal filtering: a sliding-window sum as a few small transforms and one batch of matrix products.

It applies to any sum of the form

    Y[..., k, y, x] = sum of D[..., c, y + r, x + s] * W[k, c, r, s] over c, r and s

with the axes in any order. A tile of m by m results then takes (m + 2)² multiplications for each c, where a
3 by 3 window took 9m². The stages keep c and k innermost, so that every one of them runs on whole vectors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyval

from treadle import ir
from treadle.arith.simplify import Simplifier
from treadle.errors import ArgumentError, ScheduleError
from treadle.ir import op
from treadle.ir.traverse import substitute, variables
from treadle.te import reducer
from treadle.te.declare import compute, reduce_axis, spatial_axis
from treadle.te.tensor import SELDOM, ComputeOp, Tensor
from treadle.te.winograd_guard import doubted_rows

_POINTS = (0, -1, 1, 0.5, -2, -0.5)


def const_matrix(values: np.ndarray, dtype: str, name: str) -> Tensor:
    """A tensor that reads nothing and picks each constant by its indices."""

    def picked(index: Any, options: Sequence[ir.Expr]) -> ir.Expr:
        half = len(options) // 2
        if not half:
            return options[0]
        return ir.Select(index < half, picked(index, options[:half]), picked(index - half, options[half:]))

    def element(i: Any, j: Any) -> ir.Expr:
        return picked(i, [picked(j, [ir.const(float(value), dtype) for value in row]) for row in values])

    return compute(values.shape, element, name, attrs={"const_matrix": True})


def transform_matrices(tile_size: int, kernel_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A, B and G, such that a tile of the correlation of d with g is Aᵀ((G·g) * (Bᵀ·d))."""
    alpha = tile_size + kernel_size - 1
    if not 4 <= alpha <= 7:
        raise ArgumentError(f"Winograd needs tile_size + kernel_size - 1 from 4 to 7, got {alpha}")
    points = np.array(_POINTS[: alpha - 1], float)
    bases = [polyfromroots(np.delete(points, at)) for at in range(alpha - 1)]
    bases[0] = bases[0] * np.sign(polyval(points[0], bases[0]))
    scales = np.array([polyval(point, basis) for point, basis in zip(points, bases)])

    def powers(count: int, divisors: Any) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True) / divisors, np.eye(count)[-1]])

    columns = np.column_stack([*(np.append(basis, 0) for basis in bases), polyfromroots(points)])
    return powers(tile_size, 1), columns, powers(kernel_size, scales[:, None])


class Sliding(NamedTuple):
    """A sum of that form. `pixels` and `steps` are (y, x) and (r, s), and `places` their dimensions in the data."""

    data: Any
    weight: Any
    batch: list[ir.IterVar]
    filters: ir.IterVar
    channels: ir.IterVar
    pixels: list[ir.IterVar]
    steps: list[ir.IterVar]
    places: list[int]


def sliding_form(stage: ComputeOp) -> Sliding | None:
    factors = reducer.summed_factors(stage)
    if factors is None or factors[0].dtype not in ("float32", "float64") or len(stage.reduce_axis) != 3:
        return None
    by_var, context = {axis.var: axis for axis in (*stage.axis, *stage.reduce_axis)}, Simplifier()
    for data, weight in (factors, factors[::-1]) if all(type(x) is ir.ProducerLoad for x in factors) else ():
        windows = {}
        for at, form in enumerate(map(context.linear, data.indices)):
            pair = sorted((by_var[atom.expr] for atom in form.terms if atom.expr in by_var), key=lambda a: a.iter_type)
            if list(form.terms.values()) == [1, 1] and not form.const and len({a.iter_type for a in pair}) == 2:
                windows[at] = pair
        pixels, steps = ([pair[side] for pair in windows.values()] for side in (0, 1))
        others = variables(*(index for at, index in enumerate(data.indices) if at not in windows))
        filters = [axis for axis in stage.axis if axis.var in variables(weight)]
        slides = {axis.var for axis in (*pixels, *steps)}
        if len(slides) != 4 or slides & others or len(filters) != 1 or filters[0].var in variables(data):
            continue
        sizes = {getattr(axis.range.extent, "value", None) for axis in steps}
        if sizes in ({3}, {5}):
            (channels,) = (axis for axis in stage.reduce_axis if axis.var not in slides)
            batch = [axis for axis in stage.axis if axis.var not in slides and axis is not filters[0]]
            return Sliding(data, weight, batch, filters[0], channels, pixels, steps, list(windows))
    return None


def winograd_stages(stage: ComputeOp, tile: int, guarded: bool = False) -> list[ComputeOp]:
    """The new stages, producers first. The last has the axes and the values of `stage`.

    If `guarded`, the rows of tiles that `winograd_guard` doubts are summed directly.
    """
    if (form := sliding_form(stage)) is None:
        raise ScheduleError(
            f"stage {stage.name}: Winograd's method needs a float sum of data[..., c, y + r, x + s] * "
            "weight[k, c, r, s], with a 3 by 3 or 5 by 5 window"
        )
    size, dtype, made = int(form.steps[0].range.extent), form.data.dtype, list[ComputeOp]()  # type: ignore[call-overload]
    matrices, span = transform_matrices(tile, size), tile + size - 1
    back, forth, spread = (const_matrix(m, dtype, f"{stage.name}.{name}") for m, name in zip(matrices, "ABG"))
    down, across = (op.ceildiv(axis.range.extent, tile) for axis in form.pixels)
    extents = {"a": span, "b": span, "u": tile, "v": tile, "r": size, "s": size, "p": down, "q": across}
    extents["z"] = across * tile
    extents |= {"y": down * tile + size - 1, "x": across * tile + size - 1}
    extents |= {"c": form.channels.range.extent, "k": form.filters.range.extent}

    def tensor(name: str, letters: str, element: Callable[..., Any], **attrs: ir.Expr) -> Callable[..., Any]:
        """A stage over the named axes. `n` is all the batch axes, which `element` gets as one list."""
        own = {a: spatial_axis(ir.as_expr(extents[a]), a) for a in letters if a != "n"}
        batch = [spatial_axis(axis.range.extent, axis.var.name) for axis in form.batch if "n" in letters]
        body = element(*([axis.var for axis in batch] if a == "n" else own[a].var for a in letters))
        bodies = body if isinstance(body, tuple) else [body]
        made.append(new := ComputeOp(f"{stage.name}.{name}", "", attrs, [*batch, *own.values()], bodies))
        result = new.output(0) if len(bodies) == 1 else lambda *at: [each(*at) for each in new.outputs()]
        return (lambda n, *at: result(*n, *at)) if "n" in letters else result

    def total(extent: Any, term: Callable[[ir.IterVar], ir.Expr]) -> ir.Expr:
        return reducer.sum(term(step := reduce_axis((0, extent), "i")), axis=step)

    def at(load: Any, axes: Sequence[ir.IterVar], values: Sequence[Any]) -> ir.Expr:
        return substitute(load, {axis.var: op.cast(axis.var.dtype, value) for axis, value in zip(axes, values)})

    def padded(n: Any, y: Any, x: Any, c: Any) -> ir.Expr:
        value = at(form.data, [*form.batch, *form.pixels, *form.steps, form.channels], [*n, y, x, 0, 0, c])
        needed = op.conjunction(own < axis.range.extent + (size - 1) for own, axis in zip((y, x), form.pixels))
        return op.if_then_else(needed, value, ir.const(0, dtype))

    taps = [form.filters, form.channels, *form.steps]
    half = tensor(
        "half", "arck", lambda a, r, c, k: total(size, lambda i: spread[a, i] * at(form.weight, taps, [k, c, i, r]))
    )
    weights = tensor("weights", "abck", lambda a, b, c, k: total(size, lambda i: spread[b, i] * half(a, i, c, k)))
    image = tensor("image", "nyxc", padded)
    rows = tensor(
        "rows", "npaxc", lambda n, p, a, x, c: total(span, lambda i: forth[i, a] * image(n, p * tile + i, x, c))
    )
    tiles = tensor(
        "tiles", "nabpqc", lambda n, a, b, p, q, c: total(span, lambda i: forth[i, b] * rows(n, p, a, q * tile + i, c))
    )
    sums = tensor(
        "sums",
        "nabpqk",
        lambda n, a, b, p, q, k: total(extents["c"], lambda i: tiles(n, a, b, p, q, i) * weights(a, b, i, k)),
    )

    def transformed(n: Any, p: Any, u: Any, q: Any, v: Any, k: Any) -> ir.Expr:
        return total(span, lambda i: back[i, v] * strips(n, u, i, p, q, k))

    def summed(n: Any, p: Any, u: Any, z: Any, k: Any) -> ir.Expr:
        r, s, c = (reduce_axis((0, extents[a]), a) for a in "rsc")
        whole = reducer.sum(image(n, p * tile + u + r, z + s, c) * filters(r, s, c, k), axis=[r, s, c])
        return op.if_then_else(doubted(n, p) > 0, whole, ir.const(0, dtype))

    def chosen(n: Any, p: Any, u: Any, q: Any, v: Any, k: Any) -> ir.Expr:
        return ir.Select(doubted(n, p) > 0, direct(n, p, u, q * tile + v, k), transformed(n, p, u, q, v, k))

    if guarded:
        filters = tensor("taps", "rsck", lambda r, s, c, k: at(form.weight, taps, [k, c, r, s]))
        doubted = doubted_rows(tensor, image, filters, extents, [axis.range.extent for axis in form.pixels], dtype)
        direct = tensor("direct", "npuzk", summed, **{SELDOM: ir.TRUE})
    strips = tensor(
        "strips", "nubpqk", lambda n, u, b, p, q, k: total(span, lambda i: back[i, u] * sums(n, i, b, p, q, k))
    )
    pixels = tensor("pixels", "npuqvk", chosen if guarded else transformed)
    y, x = form.pixels
    last = stage.replace(body=[pixels(form.batch, y // tile, y % tile, x // tile, x % tile, form.filters)])
    return [*(matrix.op for matrix in (back, forth, spread)), *made, last]  # type: ignore[list-item]
