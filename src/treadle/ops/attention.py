"""Attention and its neighbours. Tensors are [batch, head, position, width]."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from treadle import ir, te
from treadle.errors import ArgumentError
from treadle.ir import op
from treadle.ops import reductions
from treadle.ops.elementwise import as_type, exp, widened
from treadle.ops.products import matmul, product
from treadle.ops.shapes import expand_dims, permute_dims, reshape
from treadle.te import Tensor, sizes
from treadle.te.broadcast import broadcast_read, broadcast_shape, elementwise, from_axes, stored_as
from treadle.te.tensor import APPENDS, ATTENDS

#: Whether, in a batch entry, a query may look at a key.
Rule = Callable[[ir.Expr, ir.Expr, ir.Expr], ir.Expr]


def split_heads(x: Tensor, heads: int) -> Tensor:
    """From [batch, position, heads × width]."""
    return permute_dims(reshape(x, [*x.shape[:2], heads, sizes.quotient(x.shape[2], heads)]), [0, 2, 1, 3])


def join_heads(x: Tensor) -> Tensor:
    return reshape(permute_dims(x, [0, 2, 1, 3]), [x.shape[0], x.shape[2], x.shape[1] * x.shape[3]])


def appended(past: Tensor, new: Tensor, starts: Tensor, length: sizes.Size) -> Tensor:
    """`past`, made `length` long with zeros, and with `new` from each batch entry's start on."""
    if not sizes.same_shapes(past.shape, [*new.shape[:2], past.shape[2], new.shape[3]]) or past.dtype != new.dtype:
        raise ArgumentError(f"the cache {past!r} does not fit the new positions {new!r}")

    def element(b: Any, h: Any, j: Any, d: Any) -> ir.Expr:
        beyond = op.if_then_else(j < past.shape[2], past(b, h, j, d), op.cast(past.dtype, 0))
        rest = op.if_then_else(j - starts(b) < new.shape[2], new(b, h, j - starts(b), d), beyond)
        return op.if_then_else(j < starts(b), past(b, h, j, d), rest)

    return te.compute([*new.shape[:2], length, new.shape[3]], element, "T_cache", attrs={APPENDS: new.shape[2]})


def window_rule(offset: Callable[[ir.Expr], Any], before: int, after: int) -> Rule:
    """Query i stands at `offset(batch) + i`, and sees so many keys before and after that. -1 is all of them."""

    def rule(b: ir.Expr, i: ir.Expr, j: ir.Expr) -> ir.Expr:
        ahead = j - i - offset(b)
        return op.all_of(before < 0 or ahead >= -before, after < 0 or ahead <= after)

    return rule


class Attended(NamedTuple):
    result: Tensor
    #: The scores: scaled, then capped, then biased and masked, then as shares.
    stages: Sequence[Tensor]
    #: For each query, the logarithm of the sum of the exponentials of its scores, or 0 if it sees nothing.
    log_total: Tensor


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float | None = None,
    biases: Sequence[Tensor] = (),
    rules: Sequence[Rule] = (),
    softcap: float = 0.0,
) -> Attended:
    """Several heads of the query may share one of the keys. A bias is added, or if it is bool, says what may be seen.

    A query that may see nothing gives zeros.
    """
    (batch, heads, rows, width), (_, shared, length, _) = map(sizes.shape_of, (query, key))
    group = sizes.quotient(heads, shared)
    pairs = [(group * shared, heads), (key.shape[0], batch), (key.shape[3], width), *zip(value.shape[:3], key.shape)]
    if not all(sizes.same(*pair) for pair in pairs):
        raise ArgumentError(f"the query {query!r}, key {key!r} and value {value!r} do not fit one another")
    q, k, v, shape = widened(query), widened(key), widened(value), [batch, shared, sizes.count([rows, group]), length]
    d, j, whole = te.reduce_axis((0, width), "d"), te.reduce_axis((0, length), "j"), [batch, heads, rows, length]
    if not sizes.same_shapes(broadcast_shape([te.placeholder(whole, name="the scores"), *biases]), whole):
        raise ArgumentError(f"a mask must broadcast to the shape of the scores, {whole}")
    # The heads that share their keys take turns in the rows of one product.
    q = reshape(permute_dims(reshape(q, [batch, shared, group, rows, width]), [0, 1, 3, 2, 4]), [*shape[:3], width])
    products = te.compute(shape, lambda b, h, r, n: te.sum(q(b, h, r, d) * k(b, h, n, d), d), "T_scores")
    scaled = products * (te.rsqrt(op.cast(q.dtype, width)) if scale is None else scale)
    capped = elementwise("T_cap", lambda x: te.tanh(x / softcap) * softcap, scaled) if softcap else scaled

    def biased(b: Any, h: Any, r: Any, n: Any) -> ir.Expr:
        i, g = r // group, r % group
        reads = [broadcast_read(bias, [b, h * group + g, i, n]) for bias in biases]
        score = sum((x.astype(q.dtype) for x in reads if x.dtype != "bool"), capped(b, h, r, n))
        seen = op.conjunction([*(x for x in reads if x.dtype == "bool"), *(rule(b, i, n) for rule in rules)])
        return score if ir.is_const(seen, 1) else ir.Select(seen, score, ir.const(-math.inf, q.dtype))

    scores = te.compute(shape, biased, "T_biased")
    top = elementwise("T_top", lambda x: te.max(x, te.min_value(x.dtype)), reductions.max(scores, 3, True))
    total = reductions.sum(powers := elementwise("T_exp", lambda x, y: te.exp(x - y), scores, top), 3, True)
    log_total = elementwise("T_log", lambda x, y: ir.Select(y.equal(0), y, x + te.log(y)), top, total)
    mixed = te.compute(
        [*shape[:3], v.shape[3]],
        lambda b, h, r, e: te.sum(powers(b, h, r, j) * v(b, h, j, e), j),
        "T_mixed",
        attrs={ATTENDS: 1},
    )
    shares, mixed = (elementwise("T_shares", lambda x, y: x / te.max(y, 1), own, total) for own in (powers, mixed))

    def by_heads(x: Tensor) -> Tensor:
        apart = permute_dims(reshape(x, [batch, shared, rows, group, x.shape[3]]), [0, 1, 3, 2, 4])
        return stored_as(reshape(apart, [batch, heads, rows, x.shape[3]]), query.dtype)

    return Attended(by_heads(mixed), list(map(by_heads, (scaled, capped, scores, shares))), by_heads(log_total))


def attention_gradients(
    head: Tensor, q: Tensor, k: Tensor, v: Tensor, result: Tensor, log_total: Tensor, scale: float | None, *masks: Any
) -> list[Tensor]:
    """Those of the query, the key and the value. The shares are worked out again from the scores and `log_total`."""
    group = sizes.quotient(q.shape[1], k.shape[1])
    keys, values = (te.compute([*q.shape[:2], *x.shape[2:]], lambda b, h, *i: x(b, h // group, *i)) for x in (k, v))  # noqa: B023
    shares = exp(attention(q, keys, values, scale, *masks).stages[2] - expand_dims(log_total, 3))
    pull = product("pull", head, values, (False, True)) - reductions.sum(head * result, 3, True)
    scores = shares * pull * (te.rsqrt(op.cast(q.dtype, q.shape[3])) if scale is None else scale)
    others = (product("matmul", a, b, (True, False)) for a, b in ((scores, q), (shares, head)))
    return [matmul(scores, keys), *(reductions.sum(reshape(x, [*k.shape[:2], group, *x.shape[2:]]), 2) for x in others)]


def rotary(x: Tensor, cos: Tensor, sin: Tensor, is_interleaved: bool) -> Tensor:
    """Turns the first pairs of each head by angles of the shape [batch or 1, position, pair].

    A pair is two neighbours, or else one element from each half of what is turned.
    """
    wide, pairs = widened(x), sizes.pinned(cos.shape[-1])
    cos, sin = (as_type(own, wide.dtype) for own in (cos, sin))
    sizes.require(x.shape[3] >= 2 * pairs, "the angles are more than the pairs of a head")
    broadcast_shape([te.placeholder([x.shape[0], x.shape[2], pairs], name=x.name), cos, sin])

    def turned(i: Sequence[Any]) -> ir.Expr:
        pair, side = i[3:] if is_interleaved else i[:2:-1]
        own, other = (wide(*i[:3], 2 * pair + at if is_interleaved else at * pairs + pair) for at in (side, 1 - side))
        c, s = (broadcast_read(table, [i[0], i[2], pair]) for table in (cos, sin))
        return own * c + other * ir.Select(side < 1, -s, s)

    head = from_axes("T_rotary", "", [*x.shape[:3], *((pairs, 2) if is_interleaved else (2, pairs))], turned)
    head = reshape(head, [*x.shape[:3], 2 * pairs])
    if not sizes.is_fixed(x.shape[3], 2 * pairs):
        part = head
        head = from_axes("T_rotary", "", x.shape, lambda i: op.if_then_else(i[3] < 2 * pairs, part(*i), wide(*i)))
    return stored_as(head, x.dtype)
