"""Visiting and rewriting statements with callbacks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from treadle import ir
from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir import traverse
from treadle.ir.traverse import Visit, Walker

__all__ = ["ir_transform", "post_order_visit", "substitute"]

Callback = Callable[[Any], Any]


def _as_node(value: Any) -> ir.Node:
    return value if isinstance(value, ir.Stmt | ir.PrimFunc | ir.Range) else ir.as_expr(value)


def post_order_visit(stmt: Any, fvisit: Callback) -> None:
    """Call `fvisit` once on each distinct statement and expression, children first."""
    for item in traverse.post_order(_as_node(stmt)):
        if isinstance(item, ir.Expr | ir.Stmt):
            fvisit(item)


def substitute(node: Any, vmap: Mapping[Any, Any]) -> Any:
    """`node` with every use of a key of `vmap` replaced by its value. Nothing is folded."""
    values = {}
    for key, value in vmap.items():
        var = key.var if isinstance(key, ir.IterVar) else key
        if not isinstance(var, ir.Var):
            raise ArgumentTypeError(f"substitute replaces variables, got the key {key!r}; use ir_transform for others")
        takes_type = type(value) is int or (type(value) is float and "float" in var.dtype)
        values[var] = ir.const(value, var.dtype) if takes_type else ir.as_expr(value)
    return traverse.substitute(_as_node(node), values)


def _named_class(name: str) -> type:
    kind = ir.Node.classes.get(name.removeprefix("tir."))
    if kind is None or not issubclass(kind, ir.Expr | ir.Stmt):
        raise ArgumentError(f'only_enable lists kinds of statement or expression, such as "tir.For"; got {name!r}')
    return kind


class _Transformer(Walker):
    def __init__(self, preorder: Callback | None, postorder: Callback | None, kinds: tuple[type, ...]) -> None:
        super().__init__()
        self.preorder, self.postorder, self.kinds = preorder, postorder, kinds

    def _ask(self, callback: Callback | None, item: ir.Node) -> ir.Node | None:
        result = callback(item) if callback is not None and isinstance(item, self.kinds) else None
        if result is None:
            return None
        return (
            ir.stmt_seq(result) if isinstance(item, ir.Stmt) and not isinstance(result, ir.Stmt) else _as_node(result)
        )

    def visit_Node(self, item: Any) -> Visit[ir.Node]:
        if (early := self._ask(self.preorder, item)) is not None:
            return early
        children = []
        for child in item.children():
            self.memo.clear()  # callbacks may keep state, so they see a shared node at each of its places
            children.append((yield child))
        item = traverse.rebuilt(item, children)
        late = self._ask(self.postorder, item)
        return item if late is None else late


def ir_transform(
    stmt: Any, preorder: Callback | None, postorder: Callback | None, only_enable: Iterable[str] | None = None
) -> Any:
    """Rewrite `stmt` by calling `preorder` before each node's children and `postorder` after them.

    A callback returns a replacement, or None to keep the node; one from `preorder` ends the descent there.
    `only_enable` limits the callbacks to some kinds of node, as in `["tir.For"]`.
    """
    kinds = (ir.Expr, ir.Stmt) if only_enable is None else tuple(map(_named_class, only_enable))
    return _Transformer(preorder, postorder, kinds)(_as_node(stmt))
