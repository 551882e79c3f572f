"""Functions and modules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir.buffer import Buffer
from treadle.ir.expr import Var, convert
from treadle.ir.highlight import highlighted
from treadle.ir.node import Node, Span, node
from treadle.ir.stmt import Stmt


class Printable(Node):
    """What prints as a whole script."""

    __slots__ = ("__name__",)
    __name__: str

    def script(self, tir_prefix: str = "T", show_meta: bool = False) -> str:
        """Text that `treadle.script.from_source` parses back to an equal object."""
        from treadle.ir.printer import to_script

        return to_script(self, tir_prefix)

    def astext(self, show_meta_data: bool = True, annotate: Any = None) -> str:
        return self.script()

    def _repr_html_(self) -> str:
        return highlighted(self.script())

    def show(self) -> None:
        """Print the script, highlighted."""
        from rich.console import Console
        from rich.syntax import Syntax

        Console().print(Syntax(self.script(), "python", theme="ansi_dark", word_wrap=True))


@node
class PrimFunc(Printable):
    """A function over buffers. A `Buffer` among `params` becomes a handle and an entry of `buffer_map`."""

    params: Sequence[Var]
    body: Stmt
    ret_type: Any
    buffer_map: Mapping[Var, Buffer]
    attrs: Mapping[str, Any] | None
    defines = ("params", "buffer_map")

    def __init__(
        self,
        params: Sequence[Var | Buffer],
        body: Stmt,
        ret_type: Any = None,
        buffer_map: Mapping[Var, Buffer] | None = None,
        attrs: Mapping[str, Any] | None = None,
        span: Span | None = None,
    ) -> None:
        buffers, handles = dict(buffer_map or {}), []
        for param in params:
            if isinstance(param, Buffer):
                handles.append(Var(param.name, "handle"))
                buffers[handles[-1]] = param
            elif isinstance(param, Var):
                handles.append(param)
            else:
                raise ArgumentTypeError(f"a function's parameter is a Var or a Buffer, got {param!r}")
        self.params, self.body, self.ret_type = tuple(handles), body, ret_type
        self.buffer_map = {param: buffers[param] for param in handles if param in buffers}
        self.attrs, self.span = convert(dict(attrs)) if attrs else None, span

    def attr(self, key: str, default: Any = None) -> Any:
        return (self.attrs or {}).get(key, default)

    def with_attr(self, key: str | Mapping[str, Any], value: Any = None) -> PrimFunc:
        return self.replace(attrs={**(self.attrs or {}), **({key: value} if isinstance(key, str) else key)})

    def specialize(self, param_map: Mapping[Var, Any]) -> PrimFunc:
        """Fix scalar parameters to expressions, and the sizes of buffer parameters to those of other buffers."""
        from treadle.ir.specialize import specialize  # which builds functions

        return specialize(self, param_map)

    def with_body(self, body: Stmt) -> PrimFunc:
        return self if body is self.body else self.replace(body=body)


@node
class GlobalVar(Node):
    """The name of a function in a module."""

    name_hint: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GlobalVar) and other.name_hint == self.name_hint

    def __hash__(self) -> int:
        return hash(self.name_hint)


def _name(key: str | GlobalVar) -> str:
    return key.name_hint if isinstance(key, GlobalVar) else key


@node
class IRModule(Printable):
    """Named functions. Unlike other nodes, a module can be changed in place."""

    by_name: dict[str, PrimFunc]

    def __init__(self, functions: Mapping[Any, PrimFunc] | None = None, span: Span | None = None) -> None:
        self.by_name, self.span = {}, span
        self.update(functions or {})

    @staticmethod
    def from_expr(func: PrimFunc) -> IRModule:
        return IRModule({func.attr("global_symbol", "main"): func})

    @property
    def functions(self) -> dict[GlobalVar, PrimFunc]:
        return {GlobalVar(name): func for name, func in self.by_name.items()}

    def get_global_var(self, name: str) -> GlobalVar:
        if name not in self.by_name:
            raise ArgumentError(f"the module has no function {name!r}; it has {list(self.by_name)}")
        return GlobalVar(name)

    def get_global_vars(self) -> list[GlobalVar]:
        return list(self.functions)

    def update(self, other: IRModule | Mapping[Any, PrimFunc]) -> None:
        for key, func in (other.by_name if isinstance(other, IRModule) else other).items():
            self[key] = func

    def __getitem__(self, key: str | GlobalVar) -> PrimFunc:
        return self.by_name[self.get_global_var(_name(key)).name_hint]

    def __setitem__(self, key: str | GlobalVar, func: PrimFunc) -> None:
        if not isinstance(func, PrimFunc):
            raise ArgumentTypeError(f"a module holds PrimFuncs, got {type(func).__name__} for {_name(key)!r}")
        self.by_name[_name(key)] = func

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_name)
