"""Runs a model's plan, as one native call."""

from __future__ import annotations

import ctypes
import functools
import math
import mmap
import re
import string
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from treadle import ir
from treadle.analysis.interface import Interface, Parameter
from treadle.errors import OUT_OF_RANGE, AllocationError, ArgumentError, BoundsError, InternalError, TreadleError
from treadle.runtime import jit, native
from treadle.runtime.function import Function, exports_of, fault_error
from treadle.runtime.module import Module
from treadle.runtime.ndarray import result_array
from treadle.runtime.plan import NO_ROOM, Op, Plan, Port
from treadle.runtime.signature import Signature
from treadle.target.cpus import this_machine
from treadle.target.machine import available_memory

_CODE, _TIMES, _BUDGET, _HELD, _IS_SIZING, _CURRENT, _POOL, _WIDEST, _SCRATCH = range(9)
#: Up to this many bytes are taken without asking what is free, and kept however little of them later calls need.
MODEST_BYTES = 1 << 28
#: How many sets of input shapes are remembered with their outputs'.
KNOWN_SHAPES = 64


class WrongGuess(ArgumentError):
    """The call is valid, but the model was compiled on a guess that does not hold for it."""


class NoRoom(ArgumentError):
    """A step needs larger caches. Nothing has been written."""


class _Sized(NamedTuple):
    #: The values of the open extents' registers, and the shape of each output that the caller provides.
    values: np.ndarray
    shapes: list[tuple[tuple[int, ...], np.dtype]]


@functools.cache
def _library() -> jit.Library:
    text = string.Template(Path(__file__).with_suffix(".ll").read_text()).substitute(
        CLOCK=time.CLOCK_MONOTONIC,
        PROTECTION=mmap.PROT_READ | mmap.PROT_WRITE,
        MAPPING=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS,
        HUGE_PAGES=getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL),
        SMALL_PAGES=mmap.MADV_NORMAL,
    )
    exports = [*exports_of("runner"), "treadle.runner.release"]
    return native.host_library(f'target triple = "{this_machine().triple}"\n{text}', exports)


def _entry(ports: Sequence[tuple[str, int]]) -> Function:
    """Takes the registers and then compact arrays of these dtypes and ranks, whose extents it leaves to the plan."""
    free = ir.Var("n", "int64")
    parameters = tuple(Parameter("", free, dtype, (free,) * rank) for dtype, rank in [("int64", 1), *ports])
    return Function(Signature("runner", Interface(parameters, (), ())), _library(), ())


def _amount(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size < 2**62 else "more than can be counted"


class _Context:
    """The registers and the memory of one call at a time."""

    def __init__(self, registers: np.ndarray, slots: Sequence[int]) -> None:
        self.registers, self.slots = registers.copy(), np.array([_SCRATCH, *slots])
        self._address, self._library = self.registers.ctypes.data, _library()
        self._release = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(self._library["treadle.runner.release"])

    def release(self) -> None:
        for slot in self.slots.tolist():
            self._release(self._address, slot)
        self.registers[_BUDGET] = MODEST_BYTES

    __del__ = release

    def trim(self) -> None:
        """Let go of memory that a far larger call has left."""
        if self.registers[self.slots + 2].sum() * 4 < self.registers[_HELD]:
            self.release()

    def array(self, slot: int, port: Port, extents: Sequence[int]) -> np.ndarray:
        result = result_array(tuple(self.registers[list(extents)].tolist()), np.dtype(port.dtype))
        ctypes.memmove(result.ctypes.data, int(self.registers[slot]), result.nbytes)
        return result


class Runner:
    """Several threads may call it at once. Each call takes a context, and leaves it for the next."""

    def __init__(self, plan: Plan, modules: Sequence[Module], constants: Sequence[Sequence[np.ndarray]]) -> None:
        """`constants` has those of each call."""
        self.plan, self._modules, self._constants = plan, modules, constants
        registers, rows, starts = list(plan.registers), list[int](), list[int]()
        for call, own in zip(plan.calls, constants):
            function, sizes = modules[call.kernel].entry_func, iter(call.sizes)
            arrays = iter([*range(len(registers), len(registers) + len(own)), *call.arrays])
            registers += [array.ctypes.data for array in own]
            passed = [~next(sizes) if p.shape is None else next(arrays) for p in function.signature.arguments]
            passed += sizes
            starts.append(len(rows))
            rows += [*function.addresses, len(passed), *passed]
            registers[_WIDEST] = max(registers[_WIDEST], len(passed))
        self._rows, self._code = np.array(rows, np.int64), np.array(plan.code, np.int64)
        is_call = self._code[:, 0] == Op.CALL
        self._code[is_call, 2] = self._rows.ctypes.data + 8 * np.array(starts, np.int64)[self._code[is_call, 1]]
        registers[_CODE], registers[_BUDGET] = self._code.ctypes.data, MODEST_BYTES
        self._registers, self._contexts, self._known = (
            np.array(registers, np.int64),
            list[_Context](),
            dict[Any, _Sized](),
        )
        self._open = np.array([register for register, _ in plan.typical], np.int64)
        outputs = zip(plan.outputs, plan.extents[len(plan.inputs) :], plan.held)
        self._given = [(port, list(extents)) for port, extents, slot in outputs if slot is None]
        kinds = [(port.dtype, len(port.shape)) for port in (*plan.inputs, *(port for port, _ in self._given))]
        # These keep their code loaded: of threads that link it at once, all but one get a copy that is not cached.
        self._functions = _entry(kinds), _entry([])
        self._attempt, self._sizer = (own.attempt for own in self._functions)

    def open_sizes(self, shapes: Sequence[tuple[int, ...]]) -> dict[int, int]:
        """The value that these inputs give each open extent's register."""
        found: dict[int, tuple[int, str]] = {}
        for port, registers, shape in zip(self.plan.inputs, self.plan.extents, shapes):
            if len(shape) != len(port.shape) or any(isinstance(e, int) and e != n for e, n in zip(port.shape, shape)):
                raise ArgumentError(
                    f"the input {port.name!r} must have the shape {port.shape}, got {shape}; "
                    "if shapes= has fixed an extent, load the model again without it"
                )
            for extent, register, size in zip(port.shape, registers, shape):
                if not isinstance(extent, int) and found.setdefault(register, (size, port.name))[0] != size:
                    earlier, name = found[register]
                    raise ArgumentError(
                        f"{extent} is {earlier} in {name!r} but {size} in {port.name!r}; they must agree"
                    )
        return {register: size for register, (size, _) in found.items()}

    def _sized(self, context: _Context, shapes: tuple[tuple[int, ...], ...]) -> _Sized:
        sizes, registers = self.open_sizes(shapes), context.registers
        registers[self._open] = values = np.array([sizes[register] for register in self._open.tolist()], np.int64)
        registers[_IS_SIZING] = 1
        try:
            self._finish(context, self._sizer(registers))
        finally:
            registers[_IS_SIZING] = 0
        sized = _Sized(values, [(tuple(registers[own].tolist()), np.dtype(port.dtype)) for port, own in self._given])
        if (total := sum(math.prod(shape) * dtype.itemsize for shape, dtype in sized.shapes)) > MODEST_BYTES:
            if total > available_memory():
                raise self._shortage(context, total)
        else:
            self._known = {**(self._known if len(self._known) < KNOWN_SHAPES else {}), shapes: sized}
        return sized

    def _where(self, context: _Context, sizes: Mapping[str, int]) -> str:
        def source(register: int) -> str:
            ports = (port.name for port, own in zip(self.plan.inputs, self.plan.extents) if register in own)
            return "".join(f" (in {name!r})" for name in list(ports)[:1])

        listed = ", ".join(f"{name} is {context.registers[at]}{source(at)}" for name, at in sizes.items())
        return f"; here {listed}" if listed else ""

    def _shortage(self, context: _Context, size: int) -> AllocationError:
        pairs = (pair for port, own in zip(self.plan.inputs, self.plan.extents) for pair in zip(port.shape, own))
        sizes = self._where(context, {name: at for name, at in pairs if isinstance(name, str)})
        return AllocationError(
            f"the model needs {_amount(size)} of memory, and {_amount(available_memory())} is free{sizes}"
        )

    def _fault(self, context: _Context, number: int, index: int, extent: int) -> TreadleError:
        op, at, *_ = self.plan.code[context.registers[_CURRENT]]
        if number < 0:
            return self._shortage(context, index)
        if op == Op.CHECK:
            problem, is_guess, sizes = self.plan.checks[at]
            return (NoRoom if problem == NO_ROOM else WrongGuess if is_guess else ArgumentError)(
                problem + self._where(context, sizes)
            )
        call = self.plan.calls[at]
        kind, message = (faults := self._modules[call.kernel].entry_func.faults)[number - 1]
        stage = re.match(r"in (t\d+)\b", message)
        what = call.lookups.get(stage[1] if stage else "") or " or ".join(call.lookups.values())
        if kind == "index" and what:
            return BoundsError(f"{what} {OUT_OF_RANGE}: the index is {index}, and the extent is {extent}")
        return fault_error("model", [(own, f"in {call.label}, {text}") for own, text in faults], number, index, extent)

    def _finish(self, context: _Context, outcome: Any) -> None:
        if outcome is False:
            raise InternalError("native code refused a model's arguments that pass every check")
        if outcome is not None:
            raise self._fault(context, *outcome[:3])

    def __call__(
        self,
        inputs: Sequence[np.ndarray],
        entropy: Mapping[str, int],
        threads: int | native.Team = 0,
        times: np.ndarray | None = None,
    ) -> list[np.ndarray]:
        """The outputs, for compact inputs of the right dtypes. `times` gains the nanoseconds of each call."""
        try:
            context = self._contexts.pop()
        except IndexError:
            context = _Context(self._registers, self.plan.slots)
        registers, plan = context.registers, self.plan
        try:
            shapes = tuple([array.shape for array in inputs])
            values, kinds = self._known.get(shapes) or self._sized(context, shapes)
            results = [result_array(shape, dtype) for shape, dtype in kinds]
            registers[self._open], registers[_SCRATCH + 2] = values, 0
            registers[_TIMES] = 0 if times is None else times.ctypes.data
            registers[_POOL] = native.pool_of(threads) if threads else 0
            for name, register in plan.entropy.items():
                registers[register] = entropy[name]
            if (outcome := self._attempt(registers, *inputs, *results)) and outcome[0] < 0:
                context.release()
                registers[_BUDGET] = available_memory() - sum(result.nbytes for result in results)
                outcome = self._attempt(registers, *inputs, *results)
            self._finish(context, outcome)
            if len(results) < len(plan.outputs):
                given, outputs = iter(results), zip(plan.held, plan.outputs, plan.extents[len(inputs) :])
                results = [next(given) if own[0] is None else context.array(*own) for own in outputs]  # type: ignore[arg-type]
            return results
        finally:
            if registers[_HELD] > MODEST_BYTES:
                context.trim()
            self._contexts.append(context)
