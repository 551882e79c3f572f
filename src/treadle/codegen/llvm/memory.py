"""Loads and stores as LLVM instructions: contiguous, masked, strided or gathered."""

from __future__ import annotations

from typing import Any

from treadle import ir
from treadle.analysis.masks import leading_lanes
from treadle.codegen.common import first_lane, is_contiguous
from treadle.codegen.llvm.builder import suffix_of, type_of
from treadle.codegen.llvm.expressions import Expressions, lane_list
from treadle.ir.dtype import info, with_lanes
from treadle.ir.traverse import Visit, variables
from treadle.target.machine import AVX, AVX2, AVX512


class Memory(Expressions):
    def address(self, buffer: ir.Var, scalar: str, index: ir.Expr) -> Visit[str]:
        """A pointer to an element, or a vector of them."""
        element, offset = type_of("int8" if scalar == "bool" else scalar), 0
        if (
            type(index) in (ir.Add, ir.Sub)
            and index.dtype == "int64"
            and type(last := index.children()[1]) is ir.IntImm
        ):
            index, offset = index.children()[0], last.value * (1 if type(index) is ir.Add else -1)
        wide = with_lanes("int64", info(index.dtype).lanes)
        position = self.cast((yield index), index.dtype, wide)
        pointer = self.b.pure(f"getelementptr {element}, ptr {self.values[buffer]}, {type_of(wide)} {position}")
        return self.b.pure(f"getelementptr {element}, ptr {pointer}, i64 {offset}") if offset else pointer

    def _lane_addresses(self, access: Any, scalar: str) -> Visit[list[str]]:
        ramp = access.index
        first = yield from self.address(access.buffer_var, scalar, ramp.base)
        stride = self.cast((yield ramp.stride), ramp.stride.dtype, "int64")
        steps = [self.op(f"mul i64 {stride}, {lane}", "int64", stride) for lane in range(ramp.lanes)]
        return [self.b.pure(f"getelementptr {type_of(scalar)}, ptr {first}, i64 {step}") for step in steps]

    def _masked(self, verb: str, access: Any, dtype: str, value: str) -> Visit[str]:
        """The call of a masked intrinsic. `value` is what is stored, or what lanes that are off give."""
        kind, index = info(dtype), access.index
        mask = yield from self._mask(verb, access, dtype)
        if is_contiguous(index):
            name, pointer_type, index = f"{verb}.{suffix_of(dtype)}.p0", "ptr", first_lane(index)
        else:
            name = f"{'gather' if verb == 'load' else 'scatter'}.{suffix_of(dtype)}.v{kind.lanes}p0"
            pointer_type = f"<{kind.lanes} x ptr>"
        pointer = f"{pointer_type} align {kind.bytes}", (yield from self.address(access.buffer_var, kind.scalar, index))
        if verb == "load":
            return self.b.declared(type_of(dtype), f"llvm.masked.{name}", pointer, mask, (type_of(dtype), value))
        return self.b.declared("void", f"llvm.masked.{name}", (type_of(dtype), value), pointer, mask)

    def _fenced(self, value: str, dtype: str) -> str:
        """The same vector, of which LLVM knows nothing. Its fence is for floats, so other bits pose as those."""
        kind, own, pure = info(dtype), type_of(dtype), self.b.pure
        words = -(-kind.lanes * kind.bytes // 4)
        lanes = words * 4 // kind.bytes
        padded = type_of(with_lanes(kind.scalar, lanes))
        floats = with_lanes("float64", lanes) if kind.bytes == 8 else with_lanes("float32", words)
        value = pure(f"shufflevector {own} {value}, {own} zeroinitializer, {lane_list(range(lanes))}", value)
        value = pure(f"bitcast {padded} {value} to {type_of(floats)}", value)
        fence = f"llvm.arithmetic.fence.{suffix_of(floats)}"
        value = pure(self.b.declared(type_of(floats), fence, (type_of(floats), value)), value)
        value = pure(f"bitcast {type_of(floats)} {value} to {padded}", value)
        return pure(f"shufflevector {padded} {value}, {padded} poison, {lane_list(range(kind.lanes))}", value)

    def _mask(self, verb: str, access: Any, dtype: str) -> Visit[tuple[str, str]]:
        """The type and the value of an access's mask."""
        kind = info(dtype)
        flags = with_lanes("bool", kind.lanes)
        mask = yield access.predicate.astype(flags)
        unit = self.machine.vector
        is_split = unit in (AVX, AVX2) and kind.bytes >= 4 and kind.bytes * kind.lanes > unit.bytes
        # AVX reads only a mask's sign bits. If one register of a mask proves constant, LLVM 22 may leave other
        # bits set in it, take those for lanes that are on, and load the whole register.
        is_misread = is_split and variables(access.predicate)
        if verb == "load" and is_contiguous(access.index) and (is_misread or (unit == AVX512 and kind.is_integer)):
            wide = with_lanes(f"int{8 * kind.bytes}", kind.lanes)
            signs = self._fenced(self.b.pure(f"sext {type_of(flags)} {mask} to {type_of(wide)}", mask), wide)
            mask = self.b.pure(f"icmp slt {type_of(wide)} {signs}, zeroinitializer", signs)
        return type_of(flags), mask

    def visit_Load(self, x: ir.Load) -> Visit[str]:
        kind, index = info(x.dtype), x.index
        if kind.kind == "bool":
            return (yield ir.Cast(x.dtype, x.replace(dtype=with_lanes("int8", kind.lanes))))
        if x.predicate is not ir.TRUE and kind.lanes == 1:
            return (yield from self._branch(x.predicate, x.replace(predicate=ir.TRUE), ir.const(0, x.dtype)))
        if x.predicate is not ir.TRUE or (info(index.dtype).lanes > 1 and type(index) is not ir.Ramp):
            value = self.b.value((yield from self._masked("load", x, x.dtype, "zeroinitializer")))
            # LLVM 22 folds a masked load into an AVX-512 instruction with the same mask, and may then take it out
            # again without the mask, which reads past the array's end. Integers get a mask of their own instead,
            # since it can abort on products of fenced ones.
            is_foldable = is_contiguous(index) and self.machine.vector == AVX512
            return self._fenced(value, x.dtype) if is_foldable and not kind.is_integer else value
        if type(index) is ir.Ramp and not is_contiguous(index):
            places = yield from self._lane_addresses(x, kind.scalar)
            return self.from_lanes(
                x.dtype, lambda at: self.b.value(f"load {type_of(kind.scalar)}, ptr {places[at]}, align {kind.bytes}")
            )
        pointer = yield from self.address(x.buffer_var, kind.scalar, first_lane(index))
        return self.b.value(f"load {type_of(x.dtype)}, ptr {pointer}, align {kind.bytes}")

    def store(self, x: ir.Store) -> Visit[None]:
        dtype, index, mask = x.value.dtype, x.index, x.predicate
        kind = info(dtype)
        if kind.kind == "bool":
            return (yield from self.store(x.replace(value=x.value.astype(with_lanes("int8", kind.lanes)))))
        value, stored = (yield x.value), type_of(dtype)
        if is_contiguous(index) and (count := leading_lanes(mask)):  # narrower stores beat a masked one
            value = self.b.pure(f"shufflevector {stored} {value}, {stored} poison, {lane_list(range(count))}")
            stored, mask = f"<{count} x {type_of(kind.scalar)}>", ir.TRUE
        if mask is not ir.TRUE or (info(index.dtype).lanes > 1 and type(index) is not ir.Ramp):
            self.b.do((yield from self._masked("store", x, dtype, value)))
        elif type(index) is ir.Ramp and not is_contiguous(index):
            for at, place in enumerate((yield from self._lane_addresses(x, kind.scalar))):
                self.b.do(
                    f"store {type_of(kind.scalar)} {self.lane(value, dtype, at)}, ptr {place}, align {kind.bytes}"
                )
        else:
            pointer = yield from self.address(x.buffer_var, kind.scalar, first_lane(index))
            self.b.do(f"store {stored} {value}, ptr {pointer}, align {kind.bytes}")
