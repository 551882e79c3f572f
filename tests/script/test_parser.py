import numpy as np
import pytest
from support.common import rand

import treadle
from treadle import analysis, ir, te, tir
from treadle.errors import DiagnosticError
from treadle.script import from_source
from treadle.script import ir as I
from treadle.script import tir as T


@T.prim_func
def scaled_rows(a: T.handle, b: T.handle, n: T.int32, scale: T.float32) -> None:
    m = T.var("int32")
    A = T.match_buffer(a, (n, m))
    B = T.match_buffer(b, (n,))
    for i, k in T.grid(n, m):
        with T.block("B"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                B[vi] = 0.0
            B[vi] = B[vi] + A[vi, vk] * scale


def test_the_root_and_the_regions_are_inferred():
    root = scaled_rows.body.block
    (block,) = treadle.analysis.blocks(scaled_rows)
    assert (scaled_rows.__name__, root.name_hint, root.reads, root.writes) == ("scaled_rows", "root", (), ())
    assert (list(map(str, block.reads)), list(map(str, block.writes))) == (["B[vi]", "A[vi, vk]"], ["B[vi]"])


@pytest.mark.parametrize("width", [7, 0])
def test_a_function_with_scalars_and_symbolic_sizes_runs(width):
    a, b = rand(5, width), np.full(5, np.nan, "float32")
    treadle.build(scaled_rows)(a, b, 5, 2.0)
    np.testing.assert_allclose(b, a.sum(axis=1) * 2, atol=1e-5)


def test_specialize():
    a, _, n, scale = scaled_rows.params
    fixed = scaled_rows.specialize({a: tir.decl_buffer((4, 6)), scale: 0.5})
    assert [param.name for param in fixed.params] == ["a", "b"] and "T.grid(4, 6)" in fixed.script()
    assert scaled_rows.specialize({}) is scaled_rows
    for wrong in ({te.var("x"): 1}, {a: tir.decl_buffer((4,))}, {a: tir.decl_buffer((4, 6)), n: 5}):
        with pytest.raises(ValueError, match="cannot specialize"):
            scaled_rows.specialize(wrong)


def test_later_spellings_closures_and_macros():
    size, offset = 8, 0.1

    @T.macro
    def shift(target, source, at):
        target[at] = source[at] + offset

    @I.ir_module
    class Module:
        @T.prim_func(private=True)
        def first(A: T.Buffer((size,), "float64"), B: T.Buffer[(size,), "float64"]):  # noqa: F821
            for i in T.serial(size):
                shift(B, A, i)
                twice = B[i] * 2
                B[i] += T.exp(twice) + i

        @T.prim_func
        def second(A: T.Buffer((size,), "float64"), B: T.Buffer((size,), "float64")):
            for i in range(size // 4):
                B[i * 4 : i * 4 + 4] = A[i * 4 : i * 4 + 4] * 3

    module, a, b = treadle.build(Module), rand(8, dtype="float64"), np.empty(8)
    module["first"](a, b)
    np.testing.assert_allclose(b, a + 0.1 + np.exp((a + 0.1) * 2) + np.arange(8), rtol=1e-14)
    module["second"](a, b)
    np.testing.assert_array_equal(b, a * 3)
    ir.assert_structural_equal(from_source(Module.script()), Module)


LOWERED = """
@T.prim_func
def func(a: T.handle, n: T.int32) -> None:
    A = T.match_buffer(a, [8], "int32")
    T.func_attr({"note": "x", "limits": [1, 2.5]})
    assert n < 9, "n is too large"
    with T.allocate([2], "int32", "local") as p:
        p[0] = 0
        while T.load("int32", p, 0) < n:
            x: T.int32 = T.load("int32", p, 0)
            if x % 3 == 0 and not x == 3:
                A.data[x] = 2 * 3 - -x
            elif x / 2 == 2:
                T.store(A.data, x, T.Select(x < 5, T.truncmod(-x, 3), 1))
            else:
                A[x] = T.cast(T.floor(T.float32(2.5), dtype="float32"), "int32") | x << 4
            p[0] = x + 1
    T.attr(0, "comment", "the end")
    T.evaluate(0)
"""


@pytest.mark.parametrize(
    "saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n"), lambda text: text.replace("\n", "\n\n  ")]
)
def test_lowered_forms_run_and_round_trip(saved):
    func, out = from_source(saved(LOWERED)), np.zeros(8, "int32")
    ir.assert_structural_equal(from_source(func.script("tir"), ["tir"]), func)
    assert "2 * 3" in func.script()
    treadle.build(func)(out, 7)
    assert out.tolist() == [6, 18, 34, 50, -1, 1, 12, 0]
    with pytest.raises(treadle.TreadleError, match="n is too large"):
        treadle.build(func)(out, 9)


def test_aliases_and_nested_blocks():
    @T.prim_func
    def func(A: T.Buffer((4, 16)), B: T.Buffer((4, 16))):
        for i, j in T.grid(4, 2):
            with T.block("tile"):
                vi, vj = T.axis.remap("SS", [i, j])
                piece = T.match_buffer(A[vi, vj * 8 : vj * 8 + 8], (8,), offset_factor=1)
                for x in range(1, 8):
                    with T.block("inner"):
                        vx = T.axis.spatial((1, 8), x)
                        B[vi, vj * 8 + vx] = piece[vx - 1]

    tile = treadle.analysis.blocks(func)[0]
    assert (str(tile.reads[0]), str(tile.writes[0])) == (
        "A[vi, vj * 8 : vj * 8 + 7]",
        "B[vi, vj * 8 + 1 : vj * 8 + 1 + 7]",
    )
    ir.assert_structural_equal(from_source(func.script()), func)
    a, b = rand(4, 16), np.zeros((4, 16), "float32")
    treadle.build(func)(a, b)
    np.testing.assert_array_equal(b.reshape(8, 8)[:, 1:], a.reshape(8, 8)[:, :-1])


def test_a_buffer_that_carries_values_between_iterations_is_not_moved_into_the_loop():
    @T.prim_func
    def func(A: T.Buffer((9,)), C: T.Buffer((9,))):
        B = T.alloc_buffer((9,))
        for i in range(9):
            B[i] = A[i]
            C[i] = T.if_then_else(i > 0, B[i - 1], 0.0)

    treadle.build(func)(a := rand(9), c := np.empty(9, "float32"))
    assert c.tolist() == [0, *a[:-1]]


def test_accesses_are_proved_or_checked():
    text = "@T.prim_func\ndef f(A: T.Buffer(4, 'int32'), B: T.Buffer(4, 'int32')):\n"
    text += " for i in range(4):\n  B[{}] = A[i] + 1"
    with pytest.raises(IndexError, match="the index is 4 at i = 3"):
        treadle.build(from_source(text.format("i + 1")))
    with pytest.raises(IndexError, match="the index is 7, and the extent is 4"):
        treadle.build(from_source(text.format("A[i]")), check_bounds=True)(np.full(4, 7, "int32"), np.empty(4, "int32"))
    treadle.build(from_source(text.format("i")))(same := np.arange(4, dtype="int32"), same)
    assert same.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("body", "line", "message"),
    [
        ("A[0] = nope", 4, "unknown name nope"),
        ("A[0] = T.nope(1)", 4, "T.nope is not a function"),
        ("return 1", 4, r"statement \(Return\)"),
        ("A[0] + 1.0", 4, "no effect"),
        ("A[0.5] = 1.0", 4, "must be an integer"),
        ("A[0, 1] = 1.0", 4, "1 dimensions but got 2"),
        ("assert True\nA[0] = 1.0", 4, "needs a message"),
        ("for i, j in range(4):\n    A[i] = 1.0", 4, "needs 1 plain names"),
        ("for i in T.block():\n    A[i] = 1.0", 4, "a loop runs over"),
        ("B = T.alloc_buffer((4,))", 4, "at least one statement after it"),
        ("A = T.alloc_buffer((4,))\nA[0] = 1.0", 4, "buffer called A already"),
        ("with T.block():\n    T.reads([])\n    T.reads([])\n    A[0] = 1.0", 6, "T.reads already"),
        ("with T.block():\n    v = T.axis.remap('S', [0])\n    A[v] = 1.0", 5, "enclosing loops"),
        ("with T.block():\n    A.data[0] = 1.0", 2, "cannot be inferred"),
        ("with T.block():\n    v = T.axis.S(4, 0.5)\n    A[v] = 1.0", 2, "not an integer"),
        ("A[0] = __import__('os').getpid()", 4, "only T. functions"),
        ("A[0] = A.__class__", 4, "but not .__class__"),
        ("A[0] = (", 4, "never closed"),
    ],
)
def test_a_mistake_is_shown_in_its_line(body, line, message):
    text = "@T.prim_func\ndef f(a: T.handle):\n    A = T.match_buffer(a, (4,))\n    " + body.replace("\n", "\n    ")
    seen = []
    ir.diagnostics.override_renderer(seen.append)
    with pytest.raises(DiagnosticError, match=f"<string>:{line}:\\d+: .*{message}") as caught:
        from_source(text)
    ir.diagnostics.override_renderer(None)
    *_, shown, caret = str(caught.value).split("\n")
    assert shown == text.split("\n")[line - 1] and caret.strip().startswith("^")
    assert [context.diagnostics[0].span.line for context in seen] == [line]


def test_a_mistake_in_a_file_names_the_file():
    with pytest.raises(DiagnosticError, match=r"test_parser.py:\d+:9: the parameter a needs a type"):

        @T.prim_func
        def untyped(a):
            T.evaluate(0)


def test_text_is_never_executed(tmp_path):
    with pytest.raises(DiagnosticError, match="expected a function decorated"):
        from_source(f"open({str(tmp_path / 'made')!r}, 'w')\n{LOWERED}")
    assert not list(tmp_path.iterdir())


def test_awkward_names_print_as_legal_ones(capsys):
    tensors = [te.placeholder((2,), name=name) for name in ("for", "a.b", "a.b", "T", "1", 'x"\n')]
    func = te.create_prim_func([*tensors, te.compute((2,), lambda T: sum(t[T] for t in tensors), 'y"')])
    module = treadle.IRModule({"my func": func})
    ir.assert_structural_equal(from_source(module.script()), module)
    module.show()
    assert "T.match_buffer" in capsys.readouterr().out


def test_a_difference_is_shown_with_its_path_and_both_lines():
    with pytest.raises(ValueError, match=r"at <root>\.body.*\.value\.a\.b\.value") as caught:
        ir.assert_structural_equal(from_source(LOWERED), from_source(LOWERED.replace("2 * 3", "2 * 5")))
    _, _, left, caret, _, right, _ = str(caught.value).split("\n")
    assert "2 * 3" in left and "2 * 5" in right and left[caret.index("^")] == "3"


@pytest.mark.parametrize("stride", ["-1", "step"])
def test_a_vector_that_runs_backwards_keeps_its_buffer(stride):
    func = from_source(f"""
        @T.prim_func
        def reverse(A: T.Buffer((4,)), B: T.Buffer((4,)), step: T.int32):
            C = T.alloc_buffer((16,))
            with T.block("C"):
                C[T.ramp(7, {stride}, 4)] = A[0:4]
            with T.block("B"):
                B[0:4] = C[4:8]
    """)
    (written,) = analysis.blocks(func.specialize({func.params[2]: -1}))[0].writes[0].region
    assert (written.min.value, written.extent.value) == (4, 4)
    a, b = rand(4), np.empty(4, "float32")
    treadle.build(func)(a, b, -1)
    np.testing.assert_array_equal(b, a[::-1])


def test_specialize_reaches_a_declared_buffer():
    @T.prim_func
    def transpose(a: T.handle, n: T.int32):
        A = T.match_buffer(a, (n, n))
        C = T.decl_buffer((n, n))
        for i, j in T.grid(n, n):
            C[i, j] = A[j, i]
        for i, j in T.grid(n, n):
            A[i, j] = C[i, j]

    a = rand(3, 3)
    expected = a.T.copy()
    treadle.build(transpose.specialize({transpose.params[1]: 3}))(a)
    np.testing.assert_array_equal(a, expected)


def test_a_macro_takes_its_defaults_from_where_it_is_defined():
    k = 5

    @T.macro
    def fill(target, at, value=k):
        target[at] = value

    @T.prim_func
    def fives(A: T.Buffer((4,), "int32")):
        for k in range(4):
            fill(A, k)

    treadle.build(fives)(a := np.zeros(4, "int32"))
    assert a.tolist() == [5] * 4


def test_a_macro_in_text_sees_its_caller_only_if_it_is_not_hygienic():
    text = """
        @T.macro(hygienic={})
        def mark():
            A[0] = 1

        @T.prim_func
        def marked(A: T.Buffer((4,), "int32")):
            mark()
    """
    assert "A[0] = 1" in from_source(text.format(False)).script()
    with pytest.raises(DiagnosticError, match="unknown name A"):
        from_source(text.format(True))
