"""The text of an export, its options, and its two calling conventions."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from support.c_programs import STRICT, call_packed, call_plain, run, run_caller
from support.common import matmul, rand, run_python
from support.drawn import stage_schedule

import treadle
from treadle import te, tir
from treadle.codegen.printer.names import is_reserved

EXAMPLE = Path(__file__).parents[2] / "examples" / "export"


def two_layers(rows):
    """It has symbolic sizes, threads, and scratch memory both shared and for each thread."""
    a, b, c = matmul(rows, 70, 90)
    w, k = te.placeholder((33, 90), name="W"), te.reduce_axis((0, 90), "k")
    d = te.compute((rows, 33), lambda i, j: te.sum(te.tanh(c[i, k]) * w[j, k], axis=k), "D")
    s = te.create_schedule(d)
    outer, _, row, lane = s[c].tile(*c.op.axis, 2, 8)
    s[c].parallel(outer)
    s[c].pack(b, outer)
    s[c].unroll(row)
    s[c].vectorize(lane)
    inputs = rand(13, 70), rand(70, 90), rand(33, 90)
    return s, [a, b, w, d], inputs, np.tanh(inputs[0] @ inputs[1]) @ inputs[2].T


def test_symbolic_sizes_and_the_callers_workspace(tmp_path):
    s, tensors, inputs, expected = two_layers(te.var("n"))
    export = treadle.export_c(s, tensors, name="net")
    assert "int net(const float *A, const float *B, const float *W, float *D, int64_t n);" in export.header
    assert "A: float32[n, 70]" in export.header
    np.testing.assert_allclose(call_plain(tmp_path, export, "net", inputs, (13, 33), [13]), expected, atol=1e-4)
    packed = treadle.export_c(s, tensors, name="net", convention="packed")
    np.testing.assert_allclose(call_packed(tmp_path, packed, "net", inputs, (13, 33)), expected, atol=1e-4)
    body = """
        float *a = input(13 * 70 * 4), *b = input(70 * 90 * 4), *w = input(33 * 90 * 4), d[13 * 33];
        size_t size = net_workspace_size(13);
        char *memory = malloc(size + 1);
        CHECK(net_with_workspace(a, b, w, d, 13, memory, 100) == NET_NO_MEMORY);
        CHECK(net_with_workspace(a, b, w, d, -1, memory, size) == NET_BAD_ARGUMENT);
        extern void omp_set_num_threads(int);
        omp_set_num_threads(64);  /* more than the workspace was measured for */
        CHECK(net_with_workspace(a, b, w, d, 13, memory + 1, size) == NET_OK);
        output(d, sizeof d);
        free(a), free(b), free(w), free(memory);"""
    np.testing.assert_allclose(run_caller(tmp_path, [export], body, inputs), expected.ravel(), atol=1e-4)
    run(["gcc", "-c", "-DNET_NO_MALLOC", tmp_path / "net.c", "-o", tmp_path / "net.o"])
    assert b"alloc" not in run(["nm", "-u", tmp_path / "net.o"])


def test_scalar_code_is_iso_c99(tmp_path):
    s, tensors, inputs, expected = two_layers(13)
    for call, convention in ((call_plain, "plain"), (call_packed, "packed")):
        export = treadle.export_c(s, tensors, name="net", scalar=True, convention=convention)
        assert not re.search("__attribute__|__builtin|intrin", export.source)
        result = call(
            tmp_path, export, "net", inputs, (13, 33), compiler=["gcc", "-std=c99", "-pedantic-errors", *STRICT]
        )
        np.testing.assert_allclose(result, expected, atol=1e-4)


def test_a_kernel_exports_its_schedule_and_its_constants(tmp_path):
    a, b, c = matmul(50, 64, 70)
    for _ in range(2):  # the second comes from the cache
        export = treadle.compile([a, b, c], constants={b: rand(64, 70)}).export_c(tmp_path / "out", name="dense")
        assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["dense.c", "dense.h"]
        assert "int dense(const float *A, float *C);" in export.header
        assert "vector_size" in export.source
    result = call_plain(tmp_path, export, "dense", [rand(50, 64)], (50, 70))
    np.testing.assert_allclose(result, rand(50, 64) @ rand(64, 70), atol=1e-4)


def gather():
    data, at, scale = (
        te.placeholder((te.var("n"),), name="data"),
        te.placeholder((4,), "int32", "at"),
        te.var("scale", "float32"),
    )
    shifted = te.compute((4,), lambda i: at[i] + 1, "shifted")
    out = te.compute((4,), lambda i: data[shifted[i]] * scale, "out")
    s = te.create_schedule(out)
    s[out].parallel(out.op.axis[0])
    return s, [data, at, scale, out]


def test_the_packed_convention_explains_bad_arguments(tmp_path):
    export = treadle.export_c(*gather(), name="take", convention="packed", check_bounds=True)
    body = """
        #define FAILS(count, status, text) take(args, count); \\
          CHECK(take_status() == status && strstr(take_message(), text)); \
          memcpy(args, good, sizeof args); d = d0; o = o0
        float data[5] = {0, 1, 2, 3, 4};
        int32_t at[4] = {3, 2, 1, 0};
        const int64_t five = 5, four = 4;
        const treadle_buffer_t d0 = treadle_describe(data, TREADLE_FLOAT32, 1, &five), o0 = {0};
        treadle_buffer_t d = d0, o = o0, i = treadle_describe(at, TREADLE_INT32, 1, &four);
        treadle_value_t good[] = {treadle_buffer(&d), treadle_buffer(&i), treadle_real(2), treadle_buffer(&o)};
        treadle_value_t args[4];
        memcpy(args, good, sizeof args);
        FAILS(3, TAKE_BAD_ARGUMENT, "takes 4 arguments");
        args[0] = treadle_integer(1); FAILS(4, TAKE_BAD_ARGUMENT, "data must be a buffer");
        args[2] = good[0]; FAILS(4, TAKE_BAD_ARGUMENT, "scale must be a number");
        d.dtype = TREADLE_INT8; FAILS(4, TAKE_BAD_ARGUMENT, "expected data: float32[n]");
        d.shape[0] = -1; FAILS(4, TAKE_BAD_ARGUMENT, "expected data");
        d.memory = NULL; FAILS(4, TAKE_BAD_ARGUMENT, "data has no memory");
        o = d0; FAILS(4, TAKE_BAD_ARGUMENT, "expected out: float32[4]");
        o = d0; o.shape[0] = 4; FAILS(4, TAKE_BAD_ARGUMENT, "out overlaps data");
        d.shape[0] = 4; take(args, 4); CHECK(!o.memory); FAILS(4, TAKE_OUT_OF_RANGE, "of data is out of range");
        take(args, 4);
        CHECK(take_status() == TAKE_OK && !*take_message() && o.rank == 1 && o.shape[0] == 4);
        output(o.memory, 16);
        treadle_buffer_free(&o);"""
    assert run_caller(tmp_path, [export], body).tolist() == [8, 6, 4, 2]


def test_the_c_target_raises_what_llvm_does():
    module, out = treadle.build(*gather(), "c", check_bounds=True), np.empty(4, "float32")
    module(np.arange(5, dtype="float32"), np.array([3, 2, 1, 0], "int32"), 2.0, out)
    assert (out.tolist(), module.type_key) == ([8, 6, 4, 2], "c")
    with pytest.raises(IndexError, match="the index is 10, and the extent is 5"):
        module(np.arange(5, dtype="float32"), np.array([3, 9, 1, 0], "int32"), 2.0, out)


def test_the_c_target_without_a_compiler_and_after_a_fork(monkeypatch):
    code = """
        import os, numpy as np, treadle
        from treadle import te
        treadle.set_num_threads(2)
        a = te.placeholder((64,)); b = a + 1.0; s = te.create_schedule(b); s[b].parallel(b.op.axis[0])
        module, x = treadle.build(s, [a, b], "c"), np.zeros(64, "float32")
        module(x, x)
        child = os.fork()
        module(x, x)
        if child: os.wait()
        print(x.sum(), flush=True)"""
    assert run_python(code).split() == ["128.0"] * 2
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(treadle.TreadleError, match="needs a C compiler"):
        treadle.build(*gather(), "c")


def test_prefixes_let_two_exports_link(tmp_path):
    a = te.placeholder((1,), name="a")
    exports = [
        treadle.export_c(
            {"c": treadle.lower(te.create_schedule(b), [a, b], "f")},
            name=side,
            prefix=f"{side}_",
            convention="packed",
            runtime=runtime,
        )
        for b, side, runtime in ((a + 1.0, "left", "inline"), (a * 5.0, "right", "header"))
    ]
    assert [list(export.files)[2:] for export in exports] == [[], ["right_runtime.h"]]
    body = "float x = 2, y; const int64_t one = 1;" + "".join(
        f"""{{ {side}_buffer_t b = {side}_describe(&x, {side.upper()}_FLOAT32, 1, &one), c = b; c.memory = &y;
            {side}_value_t args[] = {{{side}_buffer(&b), {side}_buffer(&c)}}; {side}_f(args, 2); x = y; }}"""
        for side in ("left", "right")
    )
    assert run_caller(tmp_path, exports, body + "output(&x, 4);").tolist() == [15]


AWKWARD = [
    "int",
    "a.b",
    "*/ abort(); /*",
    "x",
    "x",
    "tanhf",
    "NAN",
    "",
    "3d",
    "__LINE__",
    "über",
    "a\\\nb",
    "??/",
    "class",
    "M_PI",
]
AWKWARD += [
    "f32x8",
    "min_i64",
    "workspace",
    "threads",
    "values",
    "i",
    "linux",
    "EXP_EXP_OK",
    "treadle_buffer_t",
    'x"); //',
    "y" * 300,
]


def awkwardly_named():
    inputs = [te.placeholder((te.var("*/ int"),) if at == 0 else (5,), name=name) for at, name in enumerate(AWKWARD)]
    total = te.compute((5,), lambda main: te.tanh(inputs[0][0]) + sum(x[main] for x in inputs[1:]), "while")
    result = te.compute((5,), lambda double: total[4 - double], "*/")
    return te.create_schedule(result), [*inputs, result]


def test_any_name_gives_valid_c(tmp_path):
    inputs = [rand(5, seed=at) for at in range(len(AWKWARD))]
    for call, convention, sizes in ((call_plain, "plain", [5]), (call_packed, "packed", 1)):
        export = treadle.export_c(*awkwardly_named(), name="../exp", convention=convention, check_bounds=True)
        result = call(tmp_path, export, "exp_exp", inputs, (5,), sizes)
        np.testing.assert_allclose(result[::-1], np.tanh(inputs[0][0]) + sum(inputs[1:]), atol=1e-5)


def test_every_macro_of_the_included_headers_is_avoided():
    headers = "".join(f"#include <{name}.h>\n" for name in "math stdlib string stdint stddef stdbool omp".split())
    macros = re.findall(
        r"#define ([A-Za-z]\w*) ", run(["gcc", "-D_GNU_SOURCE", "-dM", "-E", "-"], input=headers.encode()).decode()
    )
    assert len(macros) > 100
    assert [name for name in macros if not is_reserved(name)] == []


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "int64", "uint64"])
def test_literals_are_exact(dtype):
    if dtype.startswith("float"):
        values = np.array(
            [np.inf, -np.inf, np.nan, -0.0, 0.1, 1 / 3, np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal], dtype
        )
    else:
        values = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    tensors = [te.compute((), lambda: tir.const(value.item(), dtype)) for value in values]
    results = [np.empty((), dtype) for _ in values]
    treadle.build(te.create_schedule(tensors), tensors, "c")(*results)
    assert np.array(results).tobytes() == values.tobytes()


@pytest.mark.parametrize("lanes", [1, 3, 4, 8, 16])
def test_every_float16_widens_and_every_tie_rounds_as_in_numpy(lanes):
    halves = np.arange(1 << 16, dtype="uint16").view("float16")
    with np.errstate(all="ignore"):
        # The bits that narrowing drops: none, about a half, and nearly a whole. Subnormals drop more of them.
        near = halves.astype("float32").view("uint32")[:, None] + np.array([0, 1, 0xFFF, 0x1000, 0x1001], "uint32")
        ties = (np.arange(2048, dtype="float32") * np.float32(2**-25)).view("uint32")[:, None] + np.uint32([0, 1])
        floats = np.concatenate([near.ravel(), ties.ravel(), ties.ravel()[2:] - 2]).view("float32")
        pairs = [(halves, halves.astype("float32")), (floats, floats.astype("float16"))]
    for data, expected in pairs:
        a = te.placeholder(data.shape, data.dtype.name)
        b = te.compute(data.shape, lambda i: a[i].astype(expected.dtype.name))
        schedule, got = te.create_schedule(b.op), np.empty_like(expected)
        schedule[b].vectorize(schedule[b].split(b.op.axis[0], lanes)[1])
        built = treadle.build(schedule, [a, b], "c")
        built(data, got)
        np.testing.assert_array_equal(got, expected)
        assert (np.signbit(got) == np.signbit(expected)).all()
        assert "half_u16(a[i])" not in built.get_source()


def test_the_same_input_gives_the_same_bytes(monkeypatch):
    code = """
        import treadle
        from treadle.cli.workload import load
        tensors = load("bik,bkj,j->bi", ["b=3,i=50,j=70,k=33"], "float32").tensors
        print(treadle.compile(tensors).export_c(convention="packed").files)"""
    texts = set()
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        texts.add(run_python(code))
    assert len(texts) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"convention": "fast"}, "'plain' or 'packed'"),
        ({"prefix": "a b"}, "a prefix is"),
        ({"name": "math"}, "no header"),
        ({"folder": __file__}, "cannot write"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        treadle.export_c(*gather(), **options)


def test_the_example_program(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    assert b"row 2: 0.000 9.000" in run(["bash", EXAMPLE / "run.sh", tmp_path])


@pytest.mark.toolchains
@pytest.mark.parametrize("compiler", ["gcc", "g++", "clang", "clang++"])
@pytest.mark.parametrize("flags", ["-O2", "-O2 -march=native", "-O2 -march=skylake-avx512"])
def test_compilers_have_no_warnings(tmp_path, compiler, flags):
    target = "c -mcpu=skylake-avx512" if "512" in flags else "c"
    programs = [
        two_layers(te.var("n"))[:2],
        gather(),
        awkwardly_named(),
        *(stage_schedule(seed, 400)[:2] for seed in range(12)),
    ]
    exports = [
        treadle.export_c(*program, target, name=f"p{at}", convention=("packed", "plain")[at % 2], check_bounds=True)
        for at, program in enumerate(programs)
    ]
    exports.append(treadle.compile(list(matmul(100, 200, 500)), "llvm" + target[1:]).export_c())
    sources = [export.write(tmp_path)[0] for export in exports]
    language = ["-x", "c++" if "++" in compiler else "c"]
    run(
        [compiler, *flags.split(), *STRICT, *["-fopenmp"] * compiler.startswith("g"), "-c", *language, *sources],
        cwd=tmp_path,
    )


@pytest.mark.toolchains
def test_cplusplus_calls_c(tmp_path):
    s, tensors, inputs, expected = two_layers(13)
    compiler = ["bash", "-c", 'gcc -c "$1" -o "$1.o" && g++ -Wall -Wextra -Werror -x c++ "$0" -x none "$1.o" "${@:2}"']
    for call, convention in ((call_plain, "plain"), (call_packed, "packed")):
        export = treadle.export_c(s, tensors, name="net", convention=convention)
        np.testing.assert_allclose(
            call(tmp_path, export, "net", inputs, (13, 33), compiler=compiler), expected, atol=1e-4
        )


@pytest.mark.toolchains
def test_an_aarch64_export_runs(tmp_path):
    export = treadle.compile(list(matmul(100, 200, 501)), "llvm -mtriple=aarch64-linux-gnu").export_c(name="product")
    assert "vfmaq_f32" in export.source
    compiler = ["aarch64-linux-gnu-gcc", "-O2", "-static", *STRICT]
    result = call_plain(
        tmp_path,
        export,
        "product",
        (rand(100, 200), rand(200, 501)),
        (100, 501),
        compiler=compiler,
        launcher=["qemu-aarch64"],
    )
    np.testing.assert_allclose(result, rand(100, 200) @ rand(200, 501), atol=1e-4)


@pytest.mark.toolchains
@pytest.mark.parametrize(
    ("target", "compiler", "launcher"),
    [
        (
            "-mtriple=aarch64-linux-gnu -mcpu=neoverse-n1",
            "aarch64-linux-gnu-gcc -static -mcpu=neoverse-n1",
            "qemu-aarch64 -cpu max",
        ),
        ("-mcpu=cascadelake", "gcc", ""),
        ("-mcpu=haswell", "gcc -march=native", ""),
    ],
)
def test_exported_dot_products(tmp_path, target, compiler, launcher):
    a, b, _ = matmul(20, 30, 40)
    narrow = [(x * 127.0).astype("int8") for x in (a, b)]
    product = treadle.topi.nn.dense(narrow[0], treadle.topi.transpose(narrow[1]), out_dtype="int32").astype("float32")
    export, inputs = treadle.compile([a, b, product], f"llvm {target}").export_c(), (rand(20, 30), rand(30, 40))
    assert "dot_" in export.source
    options = {"compiler": [*compiler.split(), "-O2", *STRICT], "launcher": launcher.split()}
    left, right = (np.trunc(x * np.float32(127)) for x in inputs)
    np.testing.assert_array_equal(call_plain(tmp_path, export, "kernel", inputs, (20, 40), **options), left @ right)
