"""A function of a CUDA module, callable from Python.

The first call with some layouts checks everything. What it found is kept, so that the next only looks at addresses.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle.ir.launch import Plan
from treadle.runtime.dlpack import View
from treadle.runtime.function import fault_error
from treadle.runtime.gpu.arguments import Given, check_layouts, common_device, converted, exclusions
from treadle.runtime.gpu.array import GpuArray, allocator_like, handed_to
from treadle.runtime.gpu.driver import Context, context_of
from treadle.runtime.gpu.launcher import Code, Launcher
from treadle.runtime.gpu.libraries import PROBES, UNKNOWN, in_order
from treadle.runtime.ndarray import is_on_gpu
from treadle.runtime.signature import Signature, Sizes, result_shape

#: How many different layouts, and sets of sizes, a function remembers.
_REMEMBERED = 256


class _Known(NamedTuple):
    """What is left to do for layouts that have passed the checks."""

    launcher: Launcher
    stream: Callable[[], int]
    constants: tuple[int, ...]
    allocators: Sequence[Callable[[], Any]]
    alignments: Sequence[tuple[int, int]]
    exclusions: Sequence[tuple[int, int, int, int, bool]]


def _remember(memo: dict[Any, Any], key: Any, value: Any) -> Any:
    if len(memo) >= _REMEMBERED:
        memo.clear()
    memo[key] = value
    return value


class GpuFunction:
    """Queues its kernels and returns, unless it checks indices or is given NumPy arrays, which it copies.

    With `constants` for its first arguments it serves a `Kernel`: then inputs need not be contiguous, and
    outputs that are left out are allocated and returned as a list.
    """

    def __init__(
        self,
        signature: Signature,
        plan: Plan,
        faults: Sequence[Sequence[str]],
        code_on: Callable[[int], Code],
        constants: Sequence[np.ndarray] | None = None,
    ) -> None:
        self.signature, self._plan, self._faults, self._code_on = signature, plan, faults, code_on
        self._serves_kernel, self._constants = constants is not None, tuple(constants or ())
        self._known: dict[Any, _Known] = {}
        self._launchers: dict[Any, Launcher] = {}
        self._uploaded: dict[int, list[View]] = {}

    def with_constants(self, constants: Sequence[np.ndarray]) -> GpuFunction:
        return GpuFunction(self.signature, self._plan, self._faults, self._code_on, constants)

    def __call__(self, *args: Any) -> Any:
        try:
            layouts, addresses = zip(*[PROBES[type(arg)](arg) for arg in args])
            launcher, stream, constants, allocators, alignments, exclusive = self._known[layouts]
        except (KeyError, ValueError, RuntimeError):
            launcher = None
        if launcher is None:
            return self._checked_call(args)
        addresses, results = constants + addresses, None
        if allocators:
            results = [allocate() for allocate in allocators]
            addresses += tuple([PROBES[type(result)](result)[1] for result in results])
        for at, alignment in alignments:
            if addresses[at] % alignment:
                return self._checked_call(args)
        for first, second, low, high, may_be_same in exclusive:
            if low < (distance := addresses[first] - addresses[second]) < high and (distance or not may_be_same):
                return self._checked_call(args)
        if status := launcher(addresses, stream()):
            raise fault_error(self.signature.name, self._faults, *status)
        return results

    def _converted(self, args: Sequence[Any], start: int) -> list[Given]:
        return [
            converted(self.signature, parameter, value, self._serves_kernel and not parameter.is_written)
            for parameter, value in zip(self.signature.arguments[start:], args)
        ]

    def _sizes(self, given: Sequence[Given]) -> Sizes:
        return self.signature.bind_sizes([(parameter, x.data) for parameter, x in zip(self.signature.arguments, given)])

    def _checked_call(self, args: Sequence[Any]) -> Any:
        signature, count = self.signature, len(self._constants)
        if not self._serves_kernel:
            signature.require_count(len(args))
        given = self._converted([*self._constants, *args], 0)
        device, sizes = common_device(signature, given), self._sizes(given)
        model, allocators = next((arg for arg, x in zip(args, given[count:]) if x.library), None), list[Any]()
        for output in signature.arguments[len(given) :]:
            kind = result_shape(output, sizes), output.dtype
            allocators.append(
                functools.partial(np.empty, *kind) if model is None else allocator_like(model, *kind, device)
            )
        results = [allocate() for allocate in allocators]
        given += self._converted(results, len(given))
        check_layouts(signature, data := [x.data for x in given])
        launcher, context = self._launcher(device, data, self._sizes(given) if results else sizes), context_of(device)
        data[:count] = self._constants_on(device)
        libraries = dict.fromkeys(x.library for x in given if x.library)
        with in_order(context, libraries) as stream:
            self._run(launcher, context, data, stream)
        if len(libraries) == 1 and UNKNOWN not in libraries:
            known = _Known(
                launcher,
                functools.partial(next(iter(libraries)).stream, device),
                tuple(view.address for view in data[:count]),
                allocators,
                [(at, size) for at, size in enumerate(self._alignments(data)) if size > 1 and at >= count],
                [pair for pair in exclusions(signature, data) if pair[1] >= count and not results],
            )
            self._learn(args, data[count:], known)
        return [handed_to(model, result) for result in results] or None

    def _learn(self, args: Sequence[Any], data: Sequence[Any], known: _Known) -> None:
        """Keep the outcome of the checks, if the probes see the very arrays that were checked."""
        if all(type(arg) in PROBES for arg in args):
            layouts, addresses = zip(*[PROBES[type(arg)](arg) for arg in args])
            if all(x.address == address for x, address in zip(data, addresses) if isinstance(x, View)):
                _remember(self._known, layouts, known)

    def _alignments(self, data: Sequence[Any]) -> list[int]:
        return [max(n, x.itemsize) if isinstance(x, View) else 1 for n, x in zip(self._plan.alignments, data)]

    def _launcher(self, device: int, data: Sequence[Any], sizes: Sizes) -> Launcher:
        scalars = [x for x in data if not isinstance(x, View)]
        extents = [sizes[var][0] for var in self.signature.sizes]
        key = device, *(x.tobytes() for x in scalars), *extents
        return self._launchers.get(key) or _remember(
            self._launchers, key, Launcher(self._code_on(device), self._plan.schedule([*scalars, *extents]), len(data))
        )

    def _constants_on(self, device: int) -> list[View]:
        if device not in self._uploaded:
            arrays = [GpuArray.empty(array.shape, array.dtype.name, device) for array in self._constants]
            for array, constant in zip(arrays, self._constants):
                array.copyfrom(constant)
                array.view.owner.share()
            self._uploaded.setdefault(device, [array.view for array in arrays])
        return self._uploaded[device]

    def _run(self, launcher: Launcher, context: Context, data: Sequence[Any], stream: int) -> None:
        """Arrays that are on the host or misaligned go by way of a copy."""
        addresses, copied = [x.address if isinstance(x, View) else 0 for x in data], list[int]()
        with contextlib.ExitStack() as cleanup:
            if any(isinstance(x, View) and x.device is None for x in data):
                cleanup.callback(context.finish, stream)
            for at, (x, alignment) in enumerate(zip(data, self._alignments(data))):
                if isinstance(x, View) and (x.device is None or x.address % alignment):
                    addresses[at] = context.allocate(x.nbytes, stream)
                    cleanup.callback(context.free, addresses[at], stream)
                    context.copy(addresses[at], x.address, x.nbytes, stream)
                    copied.append(at)
            if status := launcher(addresses, stream):
                raise fault_error(self.signature.name, self._faults, *status)
            for at in (at for at in copied if self.signature.arguments[at].is_written):
                context.copy(data[at].address, addresses[at], data[at].nbytes, stream)

    def timed(self, args: Sequence[Any], device: int) -> tuple[Callable[[], object], Callable[..., float]]:
        """A call with NumPy arrays moved to the GPU beforehand, and what gives the GPU's seconds for some work."""
        self.signature.require_count(len(args))
        given = self._converted(args, 0)
        device = common_device(self.signature, given) if any(map(is_on_gpu, args)) else device
        ready = [
            GpuArray.empty(x.shape, x.dtype, device).copyfrom(arg) if isinstance(x, View) and not library else arg
            for arg, (x, library) in zip(args, given)
        ]
        context, libraries = context_of(device), [x.library for x in given if x.library]

        def seconds(work: Callable[[], object]) -> float:
            with in_order(context, libraries) as stream:
                return context.seconds(work, stream)

        return functools.partial(self, *ready), seconds
