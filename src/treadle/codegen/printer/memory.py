"""Loads and stores as C: scalar, contiguous, masked, strided or gathered."""

from __future__ import annotations

import math
from typing import Any

from treadle import ir
from treadle.analysis.masks import leading_lanes
from treadle.codegen.common import first_lane, is_contiguous
from treadle.codegen.printer.expressions import Expressions
from treadle.codegen.printer.helpers import Helpers, for_lanes
from treadle.codegen.printer.names import Names
from treadle.codegen.printer.text import UNARY, Text, call, converted, element_type, padded_lanes, unary
from treadle.ir.dtype import info, with_lanes
from treadle.ir.traverse import Visit, pre_order


def vector_cells(body: ir.Stmt) -> dict[ir.Var, str | None]:
    """For each buffer, the one vector type, if there is one, that it is only ever accessed as, at fixed places.

    Declared as an array of that type, it needs no helpers, and compilers keep it in registers.
    """
    cells: dict[ir.Var, str | None] = {}
    for item in pre_order(body):
        if ir.is_call(item, "tir.address_of"):
            return {}
        if isinstance(item, ir.Var):
            cells[item] = None
        elif isinstance(item, ir.Load | ir.Store):
            index: Any = item.index
            dtype = (item.value if isinstance(item, ir.Store) else item).dtype
            is_fixed = is_contiguous(index) and type(index.base) is ir.IntImm and index.base.value % index.lanes == 0
            fits = is_fixed and item.predicate is ir.TRUE and info(dtype).kind != "bool"
            cells[item.buffer_var] = dtype if fits and cells.get(item.buffer_var, dtype) == dtype else None
    return cells


def element_count(allocate: ir.Allocate) -> int:
    return max(1, math.prod(map(int, allocate.extents)) * info(allocate.dtype).lanes)  # type: ignore[arg-type]


class Memory(Expressions):
    def __init__(self, helpers: Helpers, names: Names) -> None:
        super().__init__(helpers, names)
        #: What each pointer is declared to point at, and which buffers are arrays of vectors.
        self.elements: dict[ir.Var, str] = {}
        self.cells: set[ir.Var] = set()

    def address(self, buffer: ir.Var, dtype: str, index: ir.Expr) -> Visit[Text]:
        pointer, element = self.values[buffer], element_type(dtype)
        if self.elements.get(buffer) != element:
            pointer = Text(f"({converted(f'{element} *', pointer)})")
        return pointer if ir.is_const(index, 0) else Text(f"&{pointer}[{(yield from self.index(index))}]", UNARY)

    def spell_Call(self, x: ir.Call) -> Visit[Text]:
        if x.op.name == "tir.address_of" and isinstance(load := x.args[0], ir.Load):
            self.used.add(load.buffer_var)
            place = yield from self.address(load.buffer_var, load.dtype, first_lane(load.index))
            return unary("(void *)", place)
        return (yield from super().spell_Call(x))

    def _element(self, access: Any, dtype: str) -> Visit[str | None]:
        """The access as an lvalue, if it can be one."""
        buffer, index = access.buffer_var, access.index
        if buffer in self.cells:
            return f"{self.values[buffer]}[{index.base.value // index.lanes}]"
        if info(dtype).lanes == 1 and self.elements.get(buffer) == element_type(dtype):
            return f"{self.values[buffer]}[{(yield from self.index(index))}]"
        return None

    def _lane_by_lane(self, access: Any, dtype: str, *value: Text) -> Visit[Text]:
        """A masked, strided or gathered access; it is a store if there is a `value`."""
        helpers, index, lanes = self.helpers, access.index, info(dtype).lanes
        verb, more, at, args = "store" if value else "load", "", "i", list[Text]()
        if type(index) is not ir.Ramp:
            wide = with_lanes("int64", lanes)
            verb, more, at = "scatter" if value else "gather", f", {helpers.type(wide)} at", "at[i]"
            args.append((yield index.astype(wide)))
        elif not is_contiguous(index):
            verb, more, at = f"{verb}_strided", ", int64_t stride", "i * stride"
            args.append((yield from self.index(index.stride)))
        test, base = "", index.base if type(index) is ir.Ramp else ir.ZERO
        if access.predicate is not ir.TRUE:
            if type(index) is ir.Ramp:  # C does not allow a pointer to a first lane that lies outside the array
                args.insert(0, (yield from self.index(base)))
                more, at, base = f", int64_t start{more}", f"start + {at}", ir.ZERO
            masks = with_lanes("bool", lanes)
            verb, more, test = f"{verb}_masked", f"{more}, {helpers.type(masks)} mask", "if (mask[i]) "
            args.append((yield access.predicate.astype(masks)))

        def body() -> list[str]:
            if value:
                return for_lanes(dtype, f"{test}p[{at}] = a[i];")
            if test:
                # GCC 12 would vectorise a plain read for AVX-512, and under a constant mask load every lane.
                return helpers.each_lane(dtype, f"mask[i] ? ((const volatile {element_type(dtype)} *)p)[{at}] : 0")
            return [f"return {helpers.vector(dtype, [f'p[{at}]'.replace('i', str(n), 1) for n in range(lanes)])};"]

        pointer = yield from self.address(access.buffer_var, dtype, base)
        return helpers.access(verb, dtype, more, body, pointer, *value, *args)

    def spell_Load(self, x: ir.Load) -> Visit[Text]:
        kind = info(x.dtype)
        if kind.kind == "bool":
            return (yield ir.Cast(x.dtype, x.replace(dtype=with_lanes("int8", kind.lanes))))
        if x.predicate is not ir.TRUE and kind.lanes == 1:
            return (yield from self.branch(x.predicate, x.replace(predicate=ir.TRUE), ir.const(0, x.dtype)))
        self.used.add(x.buffer_var)
        if (element := (yield from self._element(x, x.dtype))) is not None:
            return Text(element)
        if x.predicate is not ir.TRUE or (info(x.index.dtype).lanes > 1 and not is_contiguous(x.index)):
            return (yield from self._lane_by_lane(x, x.dtype))
        start = " = {0}" * (padded_lanes(x.dtype) != kind.lanes)
        lines = [f"{self.helpers.type(x.dtype)} r{start};", f"memcpy(&r, p, {kind.bytes * kind.lanes});", "return r;"]
        pointer = yield from self.address(x.buffer_var, x.dtype, first_lane(x.index))
        return self.helpers.access("load", x.dtype, "", lambda: lines, pointer)

    def store(self, x: ir.Store) -> Visit[str]:
        dtype, index, helpers = x.value.dtype, x.index, self.helpers
        kind, own = info(dtype), x.value
        if x.buffer_var in self.cells and ir.is_call(own, "tir.fma"):
            value = helpers.formula("accumulate", dtype, [dtype] * 3, "a * b + c", *(yield from self.each(own.args)))
        else:
            value = yield own
        if (element := (yield from self._element(x, dtype))) is not None:
            return f"{element} = {value};"
        self.used.add(x.buffer_var)
        count = kind.lanes if x.predicate is ir.TRUE else leading_lanes(x.predicate)
        if count is None or (info(index.dtype).lanes > 1 and not is_contiguous(index)):
            return f"{(yield from self._lane_by_lane(x, dtype, value))};"
        pointer = yield from self.address(x.buffer_var, dtype, first_lane(index))
        verb, copy = (
            "store" if count == kind.lanes else f"store_first_{count}",
            call("memcpy", "p", "&a", kind.bytes * count),
        )
        return f"{helpers.access(verb, dtype, '', lambda: [f'{copy};'], pointer, value)};"
