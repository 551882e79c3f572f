"""What a function takes from its caller: arrays, scalars, and the sizes that their shapes imply."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from treadle import ir
from treadle.errors import TreadleError
from treadle.ir.printer import brief
from treadle.ir.traverse import Visit, Walker, pre_order, statements, variables


class Parameter(NamedTuple):
    """An array, or a scalar if `shape` is None. `var` is its data pointer or its value."""

    name: str
    var: ir.Var
    dtype: str
    shape: tuple[ir.Expr, ...] | None
    is_written: bool = False

    def describe(self) -> str:
        return f"{self.name}: {self.dtype}" + ("" if self.shape is None else f"[{', '.join(map(brief, self.shape))}]")


class Interface(NamedTuple):
    parameters: tuple[Parameter, ...]
    #: The variables that are no parameter but the extent of one.
    sizes: tuple[ir.Var, ...]
    #: The positions of an output and an input that may be the very same array.
    in_place: tuple[tuple[int, int], ...]

    def exclusive_pairs(self) -> Iterator[tuple[int, int, bool]]:
        """The positions of an output and an argument that must not overlap, and whether they may be one array."""
        for first, output in enumerate(self.parameters):
            for second, other in enumerate(self.parameters) if output.is_written else ():
                if second != first and not (other.is_written and second < first):
                    yield first, second, (first, second) in self.in_place and output.dtype == other.dtype


class _FreeVariables(Walker):
    def __init__(self) -> None:
        super().__init__()
        self.free: dict[ir.Var, None] = {}
        self.bound: set[ir.Var] = set()
        #: The variables that expressions define, and the ids of the expressions met since a scope last ended.
        self.named, self.seen = set[ir.Var](), set[int]()

    def visit_Var(self, var: ir.Var) -> None:
        if var not in self.bound and var not in self.named:
            self.free[var] = None

    def visit_Expr(self, root: ir.Expr) -> None:
        todo, seen = [root], self.seen
        while todo:
            if id(part := todo.pop()) not in seen:
                seen.add(id(part))
                if type(part) is ir.Let:
                    self.named.add(part.var)
                elif isinstance(var := part.buffer_var if type(part) is ir.Load else part, ir.Var):
                    self.visit_Var(var)
                todo += part.children()[::-1]

    def visit_Node(self, item: Any) -> Visit[None]:
        if type(item) is ir.Load or type(item) is ir.Store:
            self.visit_Var(item.buffer_var)
        defined = {getattr(item, name) for name in item.defines} - self.bound
        if type(item) is ir.AttrStmt and item.attr_key == "thread_extent":
            defined = {item.node.var} - self.bound
        self.bound |= defined
        yield from self.each(item.children())
        if defined:
            self.bound, self.seen = self.bound - defined, set()


def free_variables(body: ir.Stmt) -> list[ir.Var]:
    """The values and pointers that flat IR uses and does not define, in order of first use."""
    walker = _FreeVariables()
    walker(body)
    return list(walker.free)


def written_pointers(body: ir.Stmt) -> set[ir.Var]:
    """The buffers that flat IR stores to, or hands to code that might."""

    def may_write_all(x: Any) -> bool:
        return not (ir.is_call(x, "tir.cp_async") or (ir.is_call(x, "tir.array") and ir.is_const(x.args[2], 0)))

    found: set[Any] = set()
    for item in pre_order(body, may_write_all):
        if type(item) is ir.Store:
            found.add(item.buffer_var)
        elif ir.is_call(item, "tir.cp_async"):
            found.add(item.args[0])
        elif isinstance(item, ir.Var) and item.dtype == "handle":
            found.add(item)
        elif ir.is_call(item, "tir.address_of") and isinstance(item.args[0], ir.Load):
            found.update([item.args[0].buffer_var] * (not ir.is_const(item.args[-1], 0)))
    return found


def interface_of(func: ir.PrimFunc) -> Interface:
    """The interface of a flat function. Raises if it needs a value that no caller could give."""
    written, parameters = written_pointers(func.body), []
    outputs = {int(at) for at in func.attr("treadle.outputs", ())}
    for at, param in enumerate(func.params):
        if (buffer := func.buffer_map.get(param)) is not None:
            is_written = buffer.data in written or at in outputs
            parameters.append(Parameter(buffer.name, buffer.data, buffer.dtype, tuple(buffer.shape), is_written))
        elif param.dtype == "handle":
            raise TreadleError(f"the parameter {param.name} is a handle with no buffer; match a buffer to it")
        else:
            parameters.append(Parameter(param.name, param, param.dtype, None))
    extents = [extent for parameter in parameters for extent in parameter.shape or ()]
    given = {parameter.var for parameter in parameters}
    sizes = dict.fromkeys(extent for extent in extents if isinstance(extent, ir.Var) and extent not in given)
    for var in (*free_variables(func.body), *variables(*extents, *func.attr("treadle.workspace", ()))):
        if var not in given and var not in sizes:
            raise TreadleError(
                f"{var.name} is used but is neither an argument nor an extent of one; add it to the arguments"
            )
    pairs = tuple((int(output), int(source)) for output, source in func.attr("treadle.in_place", ()))
    return Interface(tuple(parameters), tuple(sizes), pairs)


def aliased_pointers(func: ir.PrimFunc, interface: Interface) -> set[ir.Var] | None:
    """The pointers of a lowered function that may overlap another, or None if any may."""
    for stmt in statements(func.body):
        is_alias = (
            type(stmt) is ir.LetStmt and stmt.var.dtype == "handle" and not ir.is_call(stmt.value, "tir.workspace")
        )
        if is_alias or (type(stmt) is ir.Evaluate and ir.is_call(stmt.value, "tir.call_linked")):
            return None
    return {interface.parameters[at].var for pair in interface.in_place for at in pair}


class ModuleBuffer(NamedTuple):
    dtype: str
    shape: tuple[int, ...]


def module_buffers(functions: Iterable[ir.PrimFunc]) -> dict[str, ModuleBuffer]:
    """The module-level buffers that lowered functions use, by name."""
    found: dict[str, ModuleBuffer] = {}
    for stmt in (stmt for func in functions for stmt in statements(func.body)):
        if type(stmt) is ir.LetStmt and ir.is_call(stmt.value, "tir.module_buffer"):
            name, dtype, *shape = (arg.value for arg in stmt.value.args)  # type: ignore[attr-defined]
            buffer = ModuleBuffer(dtype, tuple(shape))
            if found.setdefault(name, buffer) != buffer:
                raise TreadleError(
                    f"two module buffers are called {name!r}, with different types or shapes; rename one"
                )
    return found
