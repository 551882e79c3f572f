"""Takes out what a pass context has switched off: vectorised loops become serial, and assertions go."""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.ir.traverse import rewrite
from treadle.lowering.options import Options


def drop_asserts(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    def step(item: Any) -> Any:
        return item.body if type(item) is ir.AssertStmt else item

    return func if options.asserts else func.with_body(rewrite(func.body, step))


def drop_vectorize(func: ir.PrimFunc, options: Options) -> ir.PrimFunc:
    def step(item: Any) -> Any:
        is_vectorized = type(item) is ir.For and item.kind == ir.ForKind.VECTORIZED
        return item.replace(kind=ir.ForKind.SERIAL) if is_vectorized else item

    return func if options.vectorize else func.with_body(rewrite(func.body, step))
