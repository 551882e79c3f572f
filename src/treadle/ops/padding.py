"""Padding, and the geometry of a sliding window."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from treadle import ir, te
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.te import sizes
from treadle.te.broadcast import from_axes
from treadle.te.sizes import Size


def pad(
    data: te.Tensor,
    pad_before: Sequence[Any],
    pad_after: Sequence[Any] | None = None,
    pad_value: Any = 0.0,
    name: str = "PadInput",
    tag: str = "injective,pad",
) -> te.Tensor:
    after = pad_before if pad_after is None else pad_after
    if not len(pad_before) == len(after) == data.ndim:
        raise ArgumentError(f"{data.name} has {data.ndim} dimensions, and the padding must give an amount for each")
    before, after = ([ir.as_expr(amount) for amount in side] for side in (pad_before, after))
    padded = [at for at in range(data.ndim) if not sizes.holds(te.all(before[at] <= 0, after[at] <= 0))]

    def element(*i: Any) -> ir.Expr:
        inside = op.conjunction(
            test for at in padded for test in (i[at] >= before[at], i[at] < data.shape[at] + before[at])
        )
        return te.if_then_else(inside, data(*map(op.subtract, i, before)), op.cast(data.dtype, pad_value))

    return te.compute([sizes.simple(n + a + b) for n, a, b in zip(data.shape, before, after)], element, name, tag)


def _mirrored(index: ir.Expr, extent: Size) -> ir.Expr:
    return extent - 1 - te.abs(index % te.max(2 * extent - 2, 1) - (extent - 1))


#: Where an index past an edge leads.
EDGES: dict[str, Callable[[ir.Expr, Size], ir.Expr]] = {
    "edge": lambda index, extent: te.min(te.max(index, 0), extent - 1),
    "reflect": _mirrored,
    "wrap": lambda index, extent: index % extent,
}


def pad_by_edges(x: te.Tensor, before: Sequence[Size], after: Sequence[Size], mode: str) -> te.Tensor:
    """With elements of its own. What negative amounts cut off is cut first."""
    x = pad(x, [te.min(amount, 0) for amount in before], [te.min(amount, 0) for amount in after])
    sides = [(n, sizes.simple(te.max(a, 0)), te.max(b, 0)) for n, a, b in zip(sizes.shape_of(x), before, after)]
    for extent, a, b in sides:
        sizes.require(te.any(extent > 0, a + b < 1), "an empty axis has no edge to repeat")

    def element(i: Sequence[Any]) -> ir.Expr:
        return x(*(at if sizes.is_fixed(a + b, 0) else EDGES[mode](at - a, n) for at, (n, a, b) in zip(i, sides)))

    return from_axes("T_pad", "injective", [sizes.simple(sum(side)) for side in sides], element)


def dilate(data: te.Tensor, strides: Sequence[int], dilation_value: Any = 0.0) -> te.Tensor:
    """Spread the elements `strides` apart along each axis."""
    if len(strides) != data.ndim or min(strides, default=1) < 1:
        raise ArgumentError(f"dilate needs a positive stride for each of the {data.ndim} axes, got {strides!r}")

    def element(*i: Any) -> ir.Expr:
        hits = op.conjunction((at % stride).equal(0) for at, stride in zip(i, strides))
        return te.if_then_else(hits, data(*map(op.floordiv, i, strides)), op.cast(data.dtype, dilation_value))

    shape = [sizes.simple((n - 1) * stride + 1) for n, stride in zip(data.shape, strides)]
    return te.compute(shape, element, "DilatedInput", "injective,dilate")


def _each_axis(value: Any, count: int, what: str) -> list[Any]:
    values = list(value) if isinstance(value, Sequence) else [value] * count
    if len(values) != count or any(isinstance(item, int) and item < 1 for item in values):
        raise ArgumentError(f"the {what} is one positive number, or one for each of {count} axes; got {value!r}")
    return values


def get_pad_tuple(padding: Any, kernel: Sequence[Any]) -> tuple[Any, ...]:
    """(top, left, bottom, right) from one amount, two, four, "VALID" or "SAME". A 1-d kernel gives (left, right)."""
    if isinstance(padding, str):
        if padding not in ("VALID", "SAME"):
            raise ArgumentError(f'padding is amounts, "VALID" or "SAME", got {padding!r}')
        totals = [(int(size) - 1) * (padding == "SAME") for size in kernel]
        return *((total + 1) // 2 for total in totals), *(total // 2 for total in totals)
    amounts = tuple(padding) if isinstance(padding, Sequence) else (padding,) * len(kernel)
    if len(amounts) not in (len(kernel), 2 * len(kernel)):
        raise ArgumentError(f"padding has 1, {len(kernel)} or {2 * len(kernel)} amounts, got {padding!r}")
    return amounts * (2 * len(kernel) // len(amounts))


class Window(NamedTuple):
    """A window that slides along the axes D, H and W of `layout`. The other fields have a number for each of those."""

    layout: str
    sizes: Sequence[Any]
    strides: Sequence[Any]
    dilations: Sequence[Any]
    before: Sequence[Any]
    after: Sequence[Any]

    @property
    def axes(self) -> list[str]:
        return [letter for letter in self.layout if letter in "DHW"]

    @property
    def reaches(self) -> list[Size]:
        return [(size - 1) * gap + 1 for size, gap in zip(self.sizes, self.dilations)]

    def padded(self, data: te.Tensor, value: Any, name: str, tag: str = "injective,pad") -> te.Tensor:
        before, after = (
            [dict(zip(self.axes, side)).get(a, 0) for a in self.layout] for side in (self.before, self.after)
        )
        return pad(data, before, after, value, name, tag)

    def result_shape(self, padded: te.Tensor) -> list[Size]:
        shape: list[Size] = list(padded.shape)
        for letter, size, stride, dilation in zip(self.axes, self.sizes, self.strides, self.dilations):
            at = self.layout.index(letter)
            shape[at] = sizes.simple((shape[at] - (size - 1) * dilation - 1) // stride + 1)
            sizes.require(shape[at] >= 0, f"a window of {size} does not fit axis {letter} of {padded!r}; pad it more")
        return shape

    def positions(self, point: Mapping[str, Any], steps: Mapping[str, Any]) -> dict[str, ir.Expr]:
        """Where a step of the window at `point` lies in the padded data."""
        return {a: point[a] * s + steps[a] * d for a, s, d in zip(self.axes, self.strides, self.dilations)}


def parse_window(layout: str, kernel: Sequence[Any], strides: Any, padding: Any, dilation: Any) -> Window:
    count = len(kernel)
    dilations = _each_axis(dilation, count, "dilation")
    amounts = get_pad_tuple(padding, [(size - 1) * gap + 1 for size, gap in zip(kernel, dilations)])
    return Window(layout, kernel, _each_axis(strides, count, "stride"), dilations, amounts[:count], amounts[count:])
