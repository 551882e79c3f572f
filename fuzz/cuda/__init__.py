"""Runs emitted CUDA text, unedited, on the CPU: in several orders of threads and blocks, which must all agree."""

import ctypes
import functools
import hashlib
import mmap
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import treadle
from treadle.codegen.cuda import CudaSource
from treadle.errors import BoundsError, TreadleError
from treadle.ir.dtype import info
from treadle.ir.launch import STATUS_WORDS, Argument, Scratch
from treadle.runtime.gpu.nvrtc import compile_cuda
from treadle.runtime.signature import Signature, evaluate_extent

HERE = Path(__file__).parent
FORWARD, REVERSE, SHUFFLED = ORDERS = (0, 1, 2)
ARCHS = ("sm_80", "sm_90")
#: A NaN in every float type.
POISON = 0xFF
GUARD_BYTES = 1 << 20
#: Undefined behaviour traps, and local arrays start as garbage.
CHECKED = (
    "-O0 -ffp-contract=off -fno-strict-aliasing -ftrivial-auto-var-init=pattern -fsanitize-undefined-trap-on-error "
    "-fsanitize=bounds,shift-exponent,signed-integer-overflow,integer-divide-by-zero,float-cast-overflow"
)


class KernelFailure(AssertionError):
    """The text does what would be wrong, or a matter of luck, on a GPU."""


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="cuda-on-cpu-")


def _library(text, flags, mode=ctypes.RTLD_LOCAL):
    path = Path(_folder().name) / f"{hashlib.sha256((flags + text).encode()).hexdigest()}.so"
    if not path.exists():
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-fno-exceptions", "-fno-gnu-unique"]
        command += [*flags.split(), "-I", HERE, "-I", HERE / "mock", "-x", "c++", "-", "-o", path]
        command += ["-nodefaultlibs", "-lm", "-lc", "-lgcc"]
        done = subprocess.run(command, input=text, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr[:4000]
    return ctypes.CDLL(os.fspath(path), mode)


@functools.cache
def _scheduler():
    flags = "-O1 -fcf-protection=none -U_FORTIFY_SOURCE"
    launch = _library('#include "cuda_on_cpu.cpp"', flags, ctypes.RTLD_GLOBAL).cpu_launch
    launch.argtypes, launch.restype = [*[ctypes.c_void_p] * 4, ctypes.c_size_t, ctypes.c_int], ctypes.c_char_p
    return launch


def compile_for_cpu(text):
    """A library of CUDA text."""
    _scheduler()
    return _library(f'#include "cuda_on_cpu.h"\n#line 1\n{text}', f"{CHECKED} -Wl,-Bsymbolic")


class Guarded:
    """Bytes between pages that fault. They touch the first in reverse order, and else the second."""

    def __init__(self, size, alignment, order):
        room = -(-(size + 2 * alignment) // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, room + 2 * GUARD_BYTES), "uint8")
        for start in (0, GUARD_BYTES + room):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), GUARD_BYTES, 0) == 0
        self._room = memory[GUARD_BYTES:-GUARD_BYTES]
        self._room[:] = POISON
        start = 0 if order == REVERSE else (room - size) // alignment * alignment
        if order == SHUFFLED and start % (2 * alignment) == 0:  # no more aligned than was asked for
            start -= alignment
        self._start, self.bytes = start, self._room[start : start + size]
        self.address = self._room.ctypes.data + start

    def is_intact(self):
        around = self._room[: self._start], self._room[self._start + self.bytes.size :]
        return all((part == POISON).all() for part in around)


def _bytes(array):
    return array.reshape(-1).view("uint8")


def _launch(library, launch, pointers, status, order):
    values = [np.array(pointers[x], "uint64") if isinstance(x, tuple) else np.array(x) for x in launch.arguments]
    values += [np.array(status.ctypes.data, "uint64")] * launch.kernel.takes_status
    tables = [np.array([value.ctypes.data for value in values], "uint64")]
    tables += [np.array(extents, "uint32") for extents in (launch.grid, launch.kernel.block)]
    body = library[f"cpu_{launch.kernel.symbol}"]
    if why := _scheduler()(body, *(table.ctypes.data for table in tables), launch.kernel.shared_bytes, order):
        raise KernelFailure(f"{launch.kernel.symbol}: {why.decode()}")


def _run_once(library, plan, timeline, parameters, arrays, order):
    """The bytes of each array afterwards, and the status."""
    places, same = {}, {}
    for at in (at for at, parameter in enumerate(parameters) if parameter.shape is not None):
        same.setdefault((arrays[at].ctypes.data, arrays[at].nbytes), []).append(at)
    for group in same.values():
        place = Guarded(arrays[group[0]].nbytes, max(plan.alignments[at] for at in group), order)
        place.bytes[:] = _bytes(arrays[group[0]])
        places.update(dict.fromkeys(group, place))
    scratch = {x for launch in timeline.launches for x in launch.arguments if isinstance(x, Scratch)}
    assert all(x.offset + x.size <= timeline.workspace_bytes for x in scratch)
    scratch = {x: Guarded(x.size, 16, order) for x in scratch}
    pointers = {Argument(at): place.address for at, place in places.items()}
    pointers.update((x, place.address) for x, place in scratch.items())
    status = np.zeros(STATUS_WORDS, "int64")
    for launch in timeline.launches:
        _launch(library, launch, pointers, status, order)
    if not all(place.is_intact() for place in (*places.values(), *scratch.values())):
        raise KernelFailure("a store is out of bounds")
    for group in (group for group in same.values() if not any(parameters[at].is_written for at in group)):
        if not np.array_equal(places[group[0]].bytes, _bytes(arrays[group[0]])):
            raise KernelFailure(f"the input {parameters[group[0]].name} was written to")
    return {at: place.bytes for at, place in places.items() if parameters[at].is_written}, status


def source_of(built):
    """The `CudaSource` of a module or a kernel."""
    if isinstance(built, CudaSource):
        return built
    module = getattr(built, "module", built)
    interfaces = {signature.name: signature.interface for signature in module.signatures}
    return CudaSource(module.get_source(), module._faults, module.plans, interfaces)


def _arguments(built, signature, args):
    """Converted arguments: after a kernel's constants, and with the outputs that are left out made."""
    args = [*getattr(built, "_constants", ()), *args]
    arrays = [signature.convert(parameter, value) for parameter, value in zip(signature.arguments, args)]
    sizes = signature.bind_sizes(list(zip(signature.arguments, arrays)))
    for output in signature.arguments[len(arrays) :]:
        assert output.is_written, f"{output.name} is missing"
        arrays.append(np.empty([evaluate_extent(extent, sizes) for extent in output.shape], output.dtype))
        _bytes(arrays[-1])[:] = POISON
    signature.require_count(max(len(args), len(arrays)))
    signature.check(arrays)
    return arrays, signature.bind_sizes(list(zip(signature.arguments, arrays)))


def run_on_cpu(built, *args, name=None, orders=ORDERS):
    """Call a function of a module, a kernel or a `CudaSource`, on NumPy arrays and scalars.

    Outputs are written in place; those left out at the end are made. Gives the output, or a list of several.
    """
    source = source_of(built)
    (name,) = [name] if name else source.plans
    plan, signature = source.plans[name], Signature(name, source.interfaces[name])
    arrays, sizes = _arguments(built, signature, args)
    scalars = [array[()] for parameter, array in zip(signature.arguments, arrays) if parameter.shape is None]
    timeline = plan.schedule([*scalars, *(sizes[var][0] for var in signature.sizes)])
    symbols = [kernel.symbol for own in source.plans.values() for kernel in own.kernels]
    entries = (f'extern "C" void cpu_{symbol}(void **a) {{ cpu::unpack({symbol}, a); }}' for symbol in symbols)
    library = compile_for_cpu("\n".join([source.text, *entries]))
    (first, status), *others = (_run_once(library, plan, timeline, signature.arguments, arrays, o) for o in orders)
    if status[0]:
        kind, message = source.faults[status[0] - 1]
        if kind == "index":
            raise BoundsError(f"{message} is out of range: the index is {status[1]}, and the extent is {status[2]}")
        raise TreadleError(f"{name}: {message}")
    for at, result in first.items():
        if not all(np.array_equal(result, other[at]) for other, _ in others):
            raise KernelFailure(f"{signature.arguments[at].name} depends on the order in which threads run")
        _bytes(arrays[at])[:] = result
    outputs = [arrays[at] for at in sorted(first)]
    return outputs[0] if len(outputs) == 1 else outputs


def _require_like_gpu(module, name, before, after):
    """The GPU's maths functions differ from the CPU's in their last bits."""
    module[name](*(array if shaped else array[()] for array, shaped in before))
    for actual, expected in ((before[at][0], array) for at, array in after.items()):
        if info(actual.dtype.name).is_float:
            actual, wide = actual.astype("float64"), expected.astype("float64")
            error = {2: 2e-2, 4: 1e-4, 8: 1e-11}[expected.itemsize]
            scale = np.abs(wide[np.isfinite(wide)]).max(initial=0)
            np.testing.assert_allclose(actual, wide, error, error * min(scale, 1), err_msg="on the GPU")
        else:
            np.testing.assert_array_equal(actual, expected, err_msg="on the GPU")


def check_cuda(built, *args, name=None, orders=ORDERS, archs=ARCHS):
    """As `run_on_cpu`, and the text must compile with NVRTC. Where there is a GPU, it must agree with the CPU."""
    source = source_of(built)
    for arch in archs:
        compile_cuda(source.text, arch)
    if built is source or not treadle.cuda().exist:
        return run_on_cpu(built, *args, name=name, orders=orders)
    (name,) = [name] if name else source.plans
    signature, module = Signature(name, source.interfaces[name]), getattr(built, "module", built)
    arrays, _ = _arguments(built, signature, args)
    before = [(array.copy(), parameter.shape is not None) for array, parameter in zip(arrays, signature.arguments)]
    given = [array if shaped else array[()] for array, (_, shaped) in zip(arrays, before)]
    result = run_on_cpu(source, *given, name=name, orders=orders)
    written = [at for at, parameter in enumerate(signature.arguments) if parameter.is_written]
    _require_like_gpu(module, name, before, {at: arrays[at] for at in written})
    return result


def load_export(export):
    """A library of an exported `.cu`, whose calls of the CUDA runtime reach mock/cuda_runtime.h."""
    folder = tempfile.mkdtemp(dir=_folder().name)
    export.write(folder)
    cases = (
        f"if (kernel == (const void *){symbol}) return [](void **a) {{ cpu::unpack({symbol}, a); }};"
        for symbol in re.findall(r"__launch_bounds__\([^)]*\) (\w+)", export.source)
    )
    finder = f"static cpu::Body mock_body_of(const void *kernel) {{ {' '.join(cases)} return 0; }}"
    return compile_for_cpu(f'#include "{folder}/{export.name}.cu"\n{finder}')
