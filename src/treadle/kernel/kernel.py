"""A compiled computation."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle import ir
from treadle.analysis.interface import Parameter
from treadle.errors import ArgumentTypeError, TreadleError
from treadle.kernel.code import Code, for_export
from treadle.kernel.saved import KERNEL_MAGIC, Contents, write_contents
from treadle.runtime.files import AnyPath, as_path
from treadle.runtime.function import Function
from treadle.runtime.module import Module
from treadle.runtime.ndarray import ALIGNED_FROM_BYTES, aligned_copy, aligned_empty, importer_like
from treadle.runtime.signature import result_shape

if TYPE_CHECKING:
    from treadle.codegen.c import CExport


def compact(array: np.ndarray) -> np.ndarray:
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


class Kernel:
    """What `compile` returns.

    `kernel(*inputs)` returns the results, as arrays of the inputs' library: one alone, or several as a
    tuple. `kernel(*inputs, *outputs)` writes into the given arrays, and returns those.
    """

    def __init__(self, code: Code, constants: Sequence[np.ndarray], renamed: Callable[[], Code] | None = None) -> None:
        """If `code` was built for tensors of other names, `renamed` gives it in the caller's."""
        self._code, self._constants, self._renamed = code, tuple(constants), renamed
        (self._signature,) = code.module.signatures
        #: The function takes the constants, then the inputs, then the outputs.
        self._parameters = self._signature.arguments[len(constants) :]
        self._outputs = [parameter for parameter in self._parameters if parameter.is_written]
        self._input_count = len(self._parameters) - len(self._outputs)
        self._returned = -1 if len(self._outputs) == 1 else slice(self._input_count, None)
        shapes: list[Any] = [output.shape for output in self._outputs]
        is_fixed = all(isinstance(extent, ir.IntImm) for shape in shapes for extent in shape)
        self._fixed_results = self._result_types({}) if is_fixed else None
        self._attempt: Any = self._first_attempt

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (type(self), self._named(), self._constants)

    def _named(self) -> Code:
        """The code in the caller's names. It is built only once something would show them."""
        if (renamed := self._renamed) is not None:
            self.__dict__ = vars(type(self)(renamed(), self._constants))
        return self._code

    @property
    def module(self) -> Module:
        return self._named().module

    @property
    def _function(self) -> Function:
        return self._code.module.entry_func

    def _first_attempt(self, *args: Any) -> Any:
        """Code is linked at the first call, so that a kernel for another CPU can still be read."""
        attempt = self._function.attempt
        self._attempt = functools.partial(attempt, *self._constants) if self._constants else attempt
        return self._attempt(*args)

    def __call__(self, *args: Any) -> Any:
        outcome = self._attempt(*args)
        if outcome is None:
            return args[self._returned]
        is_named = self._renamed is None
        try:
            return self._finish(outcome, args)
        except TreadleError as error:
            if is_named:
                raise
            foreign = error
        self._named()
        self(*args)  # which raises the same in the caller's names
        raise foreign

    def _finish(self, outcome: Any, args: Sequence[Any]) -> Any:
        """A call that native code did not complete by itself."""
        if len(args) == self._input_count:
            return self._allocating(args)
        if len(args) != len(self._parameters):
            raise self._wrong_count(len(args))
        outputs = args[self._input_count :]
        self._function.finish(outcome, (*self._constants, *self._prepared(args[: self._input_count]), *outputs))
        return args[self._returned]

    def _wrong_count(self, count: int) -> ArgumentTypeError:
        return ArgumentTypeError(
            f"the kernel takes {self._input_count} inputs ({self._listed(False)}), optionally followed by "
            f"{len(self._outputs)} outputs ({self._listed(True)}); got {count} arguments"
        )

    def _prepared(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        return [
            compact(self._signature.convert(parameter, value)) for parameter, value in zip(self._parameters, inputs)
        ]

    def _result_types(self, sizes: Mapping[Any, Any]) -> list[tuple[Any, tuple[int, ...], np.dtype]]:
        """For each result: what allocates it, its shape and its dtype."""
        types = []
        for output in self._outputs:
            shape, dtype = result_shape(output, dict(sizes)), np.dtype(output.dtype)
            is_large = dtype.itemsize * math.prod(shape) >= ALIGNED_FROM_BYTES
            types.append((aligned_empty if is_large else np.empty, shape, dtype))
        return types

    def _allocating(self, inputs: Sequence[Any]) -> Any:
        types = self._fixed_results
        if types is None:
            arrays = [*self._constants, *map(self._signature.convert, self._parameters, inputs)]
            types = self._result_types(self._signature.bind_sizes(list(zip(self._signature.arguments, arrays))))
        results = [allocate(shape, dtype) for allocate, shape, dtype in types]
        outcome = self._attempt(*inputs, *results)
        if outcome is not None:
            self._function.finish(outcome, (*self._constants, *self._prepared(inputs), *results))
            if importer := next(filter(None, map(importer_like, inputs)), None):
                results = list(map(importer, results))
        return results[0] if len(results) == 1 else tuple(results)

    @property
    def inputs(self) -> Sequence[Parameter]:
        """What a call takes: the name, dtype and shape of each."""
        self._named()
        return self._parameters[: self._input_count]

    @property
    def outputs(self) -> Sequence[Parameter]:
        self._named()
        return self._outputs

    def explain(self) -> str:
        """The loop nest, and why it was chosen."""
        return self._named().explanation

    def get_source(self, fmt: str = "") -> str:
        """The LLVM IR, or with `"asm"` the assembly. For a GPU, the CUDA text, or with `"ptx"` the PTX."""
        return self.module.get_source(fmt)

    def export_c(
        self,
        folder: Any = None,
        name: str = "kernel",
        *,
        convention: str = "plain",
        runtime: str = "inline",
        prefix: str = "",
        scalar: bool = False,
    ) -> CExport:
        """This kernel's schedule as `name.c` and `name.h`, written into `folder` if one is given.

        Constants are part of the source. The options are those of `treadle.export_c`.
        """
        from treadle.codegen.c import Style
        from treadle.driver.export import exported

        style = Style(name, convention, runtime, prefix, scalar)
        return exported(*for_export({name: self._named().recipe}, scalar), style, folder, self._constants)

    def save(self, path: AnyPath) -> None:
        """Write the code, the constants and the explanation to one file, for `treadle.load`."""
        write_contents(as_path(path), KERNEL_MAGIC, Contents([self._named()], self._constants, {}))

    def _listed(self, written: bool) -> str:
        return ", ".join(parameter.describe() for parameter in (self.outputs if written else self.inputs))

    def _repr_html_(self) -> str:
        """For notebooks: the interface, the loops as highlighted code, and the reasons for them."""
        import html

        from treadle.ir.highlight import highlighted

        reasons, _, loops = self.explain().partition("\n\n")
        return (
            f"<div><code>{html.escape(repr(self))}</code>{highlighted(loops)}"
            f"<details><summary>Why these loops</summary><pre>{html.escape(reasons)}</pre></details></div>"
        )

    def __repr__(self) -> str:
        return f"<Kernel ({self._listed(False)}) -> ({self._listed(True)})>"


def _unpickled(kind: type[Kernel], code: Code, constants: Sequence[np.ndarray]) -> Kernel:
    return kind(code, list(map(aligned_copy, constants)))
