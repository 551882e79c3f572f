"""A stand-in for NVIDIA's driver library, with two devices, under the real bindings. Load it as a pytest plugin.

Kernels run on the CPU. A stream does nothing until something waits for it, and freed memory is overwritten,
so work that is not put in order gives wrong numbers.
"""

import collections
import ctypes
import itertools
import re
import threading
import time
import traceback
from ctypes import c_int, c_uint64, memmove, memset, string_at

import numpy as np

from fuzz import cuda
from treadle.runtime.gpu import launcher

SHIM = """void *(*mock_find)(const char *);
extern "C" int cuGetProcAddress_v2(const char *name, void **to, int, unsigned long, int *) {
  *to = mock_find(name); return *to ? 0 : 500; }"""
INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, UNKNOWN = 1, 2, 201, 999
#: By the driver's numbers: block sizes, the warp, the clock, multiprocessors, memory, the capability, shared memory.
ATTRIBUTES = {1: 1024, 2: 1024, 3: 1024, 4: 64, 10: 32, 13: 10**6, 16: 132, 36: 10**6, 37: 512, 75: 9, 76: 0}
ATTRIBUTES[97] = 227 * 1024
NEEDS_NO_CONTEXT = re.compile("cuInit|cuDevice|cuDriver|cuGetError|cuCtx(Get|Set|Push|Pop)Current")


def put(address, value, kind=c_uint64):
    kind.from_address(address).value = value


class Driver(threading.local):
    """Each method is a function of the driver, and takes its arguments as 64-bit words."""

    lock, numbers, objects, live = threading.RLock(), itertools.count(100), {}, {}
    queues, retired, text = collections.defaultdict(collections.deque), collections.deque(maxlen=200), None

    def __init__(self):
        self.stack, self.version = [0], 13000

    def _new(self, to, value):
        put(to, number := next(self.numbers))
        self.objects[number] = value

    def _queue(self, stream):
        return self.queues[self.stack[-1], stream or 1]

    def _is_host(self, address):
        return not any(0 <= address - start < block.size for start, block in self.live.items())

    def _reach(self, event):
        while "time" not in event:
            event["queue"].popleft()()

    def cuInit(self, flags): ...
    def cuMemPoolSetAttribute(self, pool, which, value): ...
    def cuModuleUnload(self, module): ...
    def cuEventDestroy(self, event): ...

    def cuDriverGetVersion(self, to):
        put(to, self.version, c_int)

    def cuGetErrorString(self, code, to):
        put(to, b"refused", ctypes.c_char_p)

    def cuDeviceGetCount(self, to):
        put(to, 2, c_int)

    def cuDeviceGet(self, to, number):
        put(to, number, c_int)

    def cuDeviceGetName(self, to, size, device):
        memmove(to, b"Mock\0", 5)

    def cuDeviceTotalMem(self, to, device):
        put(to, 2**30)

    def cuDeviceGetAttribute(self, to, which, device):
        put(to, ATTRIBUTES[which & 0xFFFF], c_int)

    def cuDevicePrimaryCtxRetain(self, to, device):
        put(to, 10 + (device & 0xFFFF))

    def cuCtxGetCurrent(self, to):
        put(to, self.stack[-1])

    def cuCtxSetCurrent(self, context):
        self.stack[-1] = context

    def cuCtxPushCurrent(self, context):
        self.stack.append(context)

    def cuCtxPopCurrent(self, to):
        put(to, self.stack.pop())

    def cuCtxSynchronize(self):
        for context, stream in sorted(self.queues):
            if context == self.stack[-1]:
                self.cuStreamSynchronize(stream)

    def cuStreamSynchronize(self, stream):
        while self._queue(stream):
            self._queue(stream).popleft()()

    def cuMemPoolCreate(self, to, properties):
        self._new(to, 10 + c_int.from_address(properties + 12).value)

    def cuMemAllocFromPoolAsync(self, to, size, pool, stream):
        if size > 2**30 or self.objects[pool] != self.stack[-1]:
            return OUT_OF_MEMORY if size > 2**30 else INVALID_CONTEXT
        block = np.full(size + 256, cuda.POISON, "uint8")
        block = block[-block.ctypes.data % 256 :][:size]
        self.live[block.ctypes.data] = block
        put(to, block.ctypes.data)

    def cuMemFreeAsync(self, address, stream):
        def free():
            self.retired.append(self.live.pop(address))
            self.retired[-1][:] = cuda.POISON

        self._queue(stream).append(free)

    def cuMemcpyAsync(self, to, source, size, stream):
        source = string_at(source, size) if self._is_host(source) else source
        self._queue(stream).append(lambda: memmove(to, source, size))

    def cuMemsetD8Async(self, to, byte, size, stream):
        self._queue(stream).append(lambda: memset(to, byte & 255, size))

    def cuEventCreate(self, to, flags):
        self._new(to, {})

    def cuEventRecord(self, number, stream):
        event = self.objects[number] = {"queue": self._queue(stream)}
        event["queue"].append(lambda: event.update(time=time.perf_counter()))

    def cuEventSynchronize(self, number):
        self._reach(self.objects[number])

    def cuStreamWaitEvent(self, stream, number, flags):
        self._queue(stream).append(lambda: self._reach(self.objects[number]))

    def cuEventElapsedTime(self, to, start, end):
        put(to, (self.objects[end]["time"] - self.objects[start]["time"]) * 1e3, ctypes.c_float)

    def cuModuleLoadData(self, to, image):
        assert string_at(image, 4) == b"\x7fELF"
        kernels = dict(re.findall(r"__launch_bounds__\([^)]*\)\s+(\w+)\(([^)]*)\)", self.text))
        entries = (f'extern "C" void cpu_{name}(void **a) {{ cpu::unpack({name}, a); }}' for name in kernels)
        self._new(to, (cuda.compile_for_cpu("\n".join([self.text, *entries])), kernels))

    def cuModuleGetFunction(self, to, module, name):
        (library, kernels), name = self.objects[module], string_at(name).decode()
        count = kernels[name].count(",") + 1
        self._new(to, {"body": library[f"cpu_{name}"], "count": count, "shared": 48 * 1024, "in": self.stack[-1]})

    def cuFuncSetAttribute(self, function, which, value):
        assert which & 0xFFFF == 8
        self.objects[function]["shared"] = value & 0xFFFFFFFF

    def cuLaunchKernel(self, number, gx, gy, gz, bx, by, bz, shared, stream, pointers, extra):
        function, shared = self.objects[number], shared & 0xFFFFFFFF
        if shared > function["shared"] or function["in"] != self.stack[-1] or extra:
            return INVALID_VALUE
        given = (c_uint64 * function["count"]).from_address(pointers)
        words = np.array([c_uint64.from_address(address).value for address in given], "uint64")
        extents = np.array([gx, gy, gz, bx, by, bz], "uint64").astype("uint32")

        def run():
            table, at = words.ctypes.data + 8 * np.arange(words.size), extents.ctypes.data
            assert not cuda._scheduler()(function["body"], table.ctypes.data, at, at + 12, shared, cuda.FORWARD)

        self._queue(stream).append(run)


DRIVER = Driver()


def _entry(name, method):
    def call(*words):
        if not NEEDS_NO_CONTEXT.match(name) and not DRIVER.stack[-1]:
            return INVALID_CONTEXT
        try:
            with DRIVER.lock:
                return method(DRIVER, *words) or 0
        except Exception:
            traceback.print_exc()
            return UNKNOWN

    return ctypes.CFUNCTYPE(c_int, *[c_uint64] * (method.__code__.co_argcount - 1))(call)


_ENTRIES = {name.encode(): _entry(name, method) for name, method in vars(Driver).items() if name.startswith("cu")}
_find = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(
    lambda name: ctypes.cast(_ENTRIES.get(name), ctypes.c_void_p).value
)
_shim = cuda._library(SHIM, "-Wl,-soname,libcuda.so.1", ctypes.RTLD_GLOBAL)
ctypes.c_void_p.in_dll(_shim, "mock_find").value = ctypes.cast(_find, ctypes.c_void_p).value
_load = launcher.Code.__init__


def _load_with_text(self, context, cubin, arch, text):
    DRIVER.text = text
    _load(self, context, cubin, arch, text)


launcher.Code.__init__ = _load_with_text
