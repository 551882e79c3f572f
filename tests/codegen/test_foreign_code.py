import platform
import shutil
import subprocess

import numpy as np
import pytest

import treadle
from treadle import ir, te
from treadle.errors import TreadleError
from treadle.ir.intrinsics import call_extern, call_intrin
from treadle.tir.foreign import call_llvm_intrin, call_llvm_pure_intrin

GEMV = """
extern "C" int gemv_update(float *c, float *a, float *b, int rows, int length, int stride) {
  for (int i = 0; i < rows; ++i)
    for (int k = 0; k < length; ++k) c[i] += a[k] * b[i * stride + k];
  return 0;
}
extern "C" void gemv_reset(float *c, int rows) {
  for (int i = 0; i < rows; ++i) c[i] = 0;
}
"""
TWICE = "define float @twice(float %x) {\n  %y = fadd float %x, %x\n  ret float %y\n}\n"
X86 = "llvm -mtriple=x86_64-unknown-linux-gnu -mcpu="
needs_clang = pytest.mark.skipif(not shutil.which("clang"), reason="needs Clang")


def gemv(rows, length):
    a, b, k = te.placeholder((length,), name="a"), te.placeholder((rows, length), name="b"), te.reduce_axis((0, length))
    c = te.compute((rows,), lambda i: te.sum(a[k] * b[i, k], axis=k), name="c")
    binds = {
        t: ir.decl_buffer(t.shape, name=t.name, offset_factor=1, strides=strides)
        for t, strides in ((a, [1]), (b, [te.var("s"), 1]), (c, [1]))
    }

    def code(ins, outs):
        pointers = outs[0].access_ptr("w"), ins[0].access_ptr("r"), ins[1].access_ptr("r")
        update = ir.Evaluate(call_extern("int32", "gemv_update", *pointers, rows, length, ins[1].strides[0]))
        return update, ir.Evaluate(call_extern("int32", "gemv_reset", pointers[0], rows)), update

    return te.decl_tensor_intrin(c.op, code, binds=binds)


def check_matmul(pragma, code, target="llvm"):
    A, B, k = te.placeholder((6, 16), name="A"), te.placeholder((12, 16), name="B"), te.reduce_axis((0, 16))
    C = te.compute((6, 12), lambda i, j: te.sum(A[i, k] * B[j, k], axis=k), name="C")
    s = te.create_schedule(C.op)
    i, (j0, j1), (k0, k1) = C.op.axis[0], s[C].split(C.op.axis[1], 4), s[C].split(k, 8)
    s[C].reorder(i, j0, k0, j1, k1)
    s[C].tensorize(j1, gemv(4, 8))
    s[C].parallel(i)
    s[C].pragma(j0, pragma, code)
    a, b, c = (np.random.rand(*shape).astype("float32") for shape in ((6, 16), (12, 16), (6, 12)))
    treadle.build(s, [A, B, C], target)(a, b, c)
    np.testing.assert_allclose(c, a @ b.T, rtol=1e-5)


def elementwise(value, dtype="float32", code=None, target="llvm"):
    A = te.placeholder((8,), dtype, name="A")
    B = te.compute((8,), lambda i: value(A[i]), name="B")
    s = te.create_schedule(B.op)
    if code is not None:
        s[B].pragma(B.op.axis[0], "import_llvm", code)
    return treadle.build(s, [A, B], target)


def on_vectors(value, source, result, target="llvm"):
    A, B = (ir.decl_buffer((int(lanes),), scalar) for scalar, lanes in (source.split("x"), result.split("x")))
    return treadle.build(ir.PrimFunc([A, B], B.vstore(0, value(A.vload(0, source)))), target=target)


@needs_clang
@pytest.mark.parametrize("form", ["text", pytest.param("bc", marks=pytest.mark.slow)])
def test_tensorize_with_clangs_llvm(form, tmp_path):
    path = tmp_path / ("gemv.bc" if form == "bc" else "gemv.ll")
    command = ["clang", "-c" if form == "bc" else "-S", "-emit-llvm", "-x", "c++", "-", "-o", path]
    subprocess.run(command, input=GEMV, text=True, check=True)
    check_matmul("import_llvm", path.read_text() if form == "text" else str(path))


@pytest.mark.parametrize(
    ("target", "compiler"), [("llvm", "cc"), ("c", "cc"), pytest.param("llvm", "clang", marks=needs_clang)]
)
def test_tensorize_with_imported_c(target, compiler, monkeypatch, capfd):
    monkeypatch.setenv("CC", compiler)
    check_matmul("import_c", GEMV if compiler == "clang" or target == "c" else GEMV.replace('extern "C" ', ""), target)
    assert capfd.readouterr().err == ""


def test_modules_keep_their_imports_apart(tmp_path):
    (path := tmp_path / "square.ll").write_text(TWICE.replace("fadd", "fmul"))
    twice, square = (elementwise(lambda x: call_extern("float32", "twice", x), code=c) for c in (TWICE, str(path)))
    a, b = np.arange(8, dtype="float32"), np.zeros((2, 8), "float32")
    twice(a, b[0])
    square(a, b[1])
    np.testing.assert_array_equal(b, [a + a, a * a])


@pytest.mark.parametrize(
    ("code", "target", "message"),
    [
        ("nonsense", "llvm", "cannot compile the imported code"),
        ("absent.ll", "llvm", "cannot read absent.ll"),
        (TWICE.replace("float", "double"), "llvm", r"defined as `double \(double\)` but called as `float \(float\)`"),
        pytest.param(f'target triple = "riscv64"\n{TWICE}', "llvm", "is for riscv64", marks=pytest.mark.slow),
        (TWICE, "c", "use import_c"),
        (1, "llvm", "as a string"),
    ],
)
def test_bad_imports(code, target, message):
    with pytest.raises(TreadleError, match=message):
        elementwise(lambda x: call_extern("float32", "twice", x), code=code, target=target)


def test_bad_c():
    with pytest.raises(TreadleError, match="could not compile the code of import_c"):
        check_matmul("import_c", "int f( {")


def test_overloaded_intrinsics_and_those_with_no_result():
    A, B = ir.decl_buffer((8,), "uint8"), ir.decl_buffer((8,), "uint8")
    hint = call_llvm_intrin("int32", "llvm.prefetch", 1, A.access_ptr("r"), 0, 3, 1)
    ones = call_llvm_pure_intrin("uint8x8", "llvm.ctpop.v8i8", ir.const(1, "uint32"), A.vload(0, "uint8x8"))
    total = call_llvm_pure_intrin("uint8x8", "llvm.uadd.sat", 2, ones, A.vload(0, "uint8x8"))
    a, b = np.array([0, 1, 3, 7, 100, 200, 254, 255], "uint8"), np.zeros(8, "uint8")
    treadle.build(ir.PrimFunc([A, B], ir.SeqStmt([ir.Evaluate(hint), B.vstore(0, total)])))(a, b)
    np.testing.assert_array_equal(b, np.minimum(a.astype(int) + np.bitwise_count(a), 255))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86")
def test_an_instruction_of_the_cpu():
    f = on_vectors(lambda x: call_llvm_pure_intrin("int32x4", "llvm.x86.sse2.pmadd.wd", 0, x, x), "int16x8", "int32x4")
    a, b = np.arange(-300, 500, 100, dtype="int16"), np.zeros(4, "int32")
    f(a, b)
    np.testing.assert_array_equal(b, (a.astype(int) ** 2).reshape(4, 2).sum(1))


@pytest.mark.parametrize(
    ("name", "source", "result", "target"),
    [
        ("llvm.no.such.thing", "int16x8", "int32x4", "llvm"),
        ("llvm.x86.sse2.pmadd.wd", "int32x4", "int32x4", "llvm"),
        ("llvm.x86.avx512.pmaddw.d.512", "int16x32", "int32x16", X86 + "nehalem"),
        pytest.param("llvm.aarch64.neon.addp", "int16x8", "int16x8", X86 + "haswell", marks=pytest.mark.slow),
    ],
)
def test_bad_intrinsics_are_errors(name, source, result, target):
    with pytest.raises(TreadleError, match="cannot compile a call of an intrinsic"):
        on_vectors(lambda x: call_llvm_pure_intrin(result, name, 2, x, x), source, result, target)


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_parts_of_vectors(target):
    def value(x):
        low, high = (call_intrin("uint8x4", f"tir.vector{half}", x) for half in ("low", "high"))
        word = call_intrin("int32", "tir.reinterpret", ir.Shuffle([low], [3, 2, 1, 0]))
        repeated = call_intrin("uint8x8", "tir.reinterpret", word.astype("int32x2"))
        return (
            call_intrin("uint8x8", "tir.vectorcombine", high, call_intrin("uint8x4", "tir.reinterpret", word))
            + repeated
        )

    a, b = np.arange(8, dtype="uint8") ** 2, np.zeros(8, "uint8")
    on_vectors(value, "uint8x8", "uint8x8", target)(a, b)
    np.testing.assert_array_equal(b, np.r_[a[4:], a[3::-1]] + np.tile(a[3::-1], 2))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (lambda x: call_intrin("uint8x4", "tir.reinterpret", x), "as many bits"),
        (lambda x: call_intrin("uint8x4", "tir.vectorcombine", x, x), "cannot make a uint8x4"),
        (lambda x: ir.Shuffle([x], [0, 1, 2, 8]), "positions below 8"),
    ],
)
def test_vectors_that_do_not_fit(value, message):
    with pytest.raises(TreadleError, match=message):
        on_vectors(value, "uint8x8", "uint8x4")


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_parallel_pragmas_keep_the_result(target):
    A = te.placeholder((130,), name="A")
    B = te.compute((130,), lambda i: A[i] + 1, name="B")
    C = te.compute((130,), lambda i: B[129 - i] * 2 + B[i], name="C")
    s = te.create_schedule(C.op)
    outer, inner = s[C].split(C.op.axis[0], 8)
    launch, _ = s[C].split(outer, nparts=1)
    s[B].compute_at(s[C], launch)
    s[B].parallel(B.op.axis[0])
    s[B].pragma(B.op.axis[0], "parallel_barrier_when_finish")
    s[C].parallel(inner)
    s[C].pragma(launch, "parallel_launch_point")
    s[C].pragma(inner, "parallel_stride_pattern")
    a, c = np.arange(130, dtype="float32") ** 2, np.zeros(130, "float32")
    treadle.build(s, [A, C], target)(a, c)
    np.testing.assert_array_equal(c, (a[::-1] + 1) * 2 + a + 1)
