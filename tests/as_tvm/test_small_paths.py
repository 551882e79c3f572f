import ctypes
import subprocess
import sys

import numpy as np
import pytest
from support.common import rand

import treadle
from treadle import te, topi
from treadle.contrib import cblas, cc, clang, utils
from treadle.topi import testing


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("from tvm import relay", "treadle.compile"),
        ("import tvm.relay.testing", "treadle.compile"),
        ("from tvm import te, autotvm", "treadle.tune"),
        ("import tvm.rpc", "save the kernel"),
        ("from tvm.te import hybrid", "tvm.script"),
        ("from tvm import te; te.hybrid.script", "tvm.script"),
    ],
)
def test_what_is_left_out_says_what_to_use(line, advice):
    done = subprocess.run([sys.executable, "-c", f"import treadle.as_tvm\n{line}"], capture_output=True, text=True)
    assert done.returncode and advice in done.stderr.splitlines()[-1]


def test_a_library_in_a_temporary_folder():
    folder = utils.tempdir()
    (folder.path / "a b.c").write_text("int answer(void) { return ANSWER; }")
    cc.create_shared(folder.relpath("a.so"), folder.relpath("a b.c"), ["-DANSWER=42"], cc="gcc")
    assert ctypes.CDLL(folder.relpath("a.so")).answer() == 42 and sorted(folder.listdir()) == ["a b.c", "a.so"]
    with pytest.raises(treadle.TreadleError, match="ANSWER"):
        cc.create_shared(folder.relpath("b.so"), [folder.relpath("a b.c")], cc="gcc")
    with pytest.raises(treadle.TreadleError, match=r"install a C compiler.*no-such-compiler"):
        cc.create_shared("a.so", [], cc="no-such-compiler")
    folder.remove()
    assert not folder.path.exists()


@pytest.mark.toolchains
def test_clang_feeds_import_llvm():
    x = te.placeholder((4,), name="x")
    y = te.compute((4,), lambda i: treadle.tir.call_pure_extern("float32", "cube", x[i]), "y")
    s = te.create_schedule(y.op)
    s[y].pragma(y.op.axis[0], "import_llvm", clang.create_llvm('extern "C" float cube(float x) { return x * x * x; }'))
    data, result = rand(4), np.empty(4, "float32")
    treadle.build(s, [x, y])(data, result)
    np.testing.assert_allclose(result, data**3, rtol=1e-6)


@pytest.mark.parametrize(("transa", "transb"), [(False, False), (True, False), (False, True)])
def test_cblas(transa, transb):
    a, b, result = rand(3, 5), rand(5, 4), np.empty((3, 4), "float32")
    given = (a.T.copy() if transa else a), (b.T.copy() if transb else b)
    inputs = [te.placeholder(array.shape) for array in given]
    product = cblas.matmul(*inputs, transa, transb)
    treadle.build(te.create_schedule(product.op), [*inputs, product])(*given, result)
    np.testing.assert_allclose(result, a @ b, atol=1e-6)


@pytest.mark.parametrize(
    ("shapes", "operator", "reference"),
    [
        (
            [(2, 4, 9, 8), (6, 2, 3, 2)],
            lambda x, w: topi.nn.group_conv2d_nchw(x, w, (2, 1), (1, 0, 2, 1), 1, 2),
            lambda x, w: testing.conv2d_nchw_python(x, w, (2, 1), (1, 0, 2, 1), 2),
        ),
        (
            [(1, 6, 7, 3), (3, 3, 3, 5)],
            lambda x, w: topi.nn.conv2d_nhwc(x, w, 1, "SAME", 1),
            lambda x, w: testing.conv2d_nhwc_python(x, w, 1, "SAME"),
        ),
        ([(3, 7)], lambda x: topi.nn.softmax(x + 1.0), testing.softmax_python),
        ([(3, 4)], lambda x: topi.nn.dilate(x, (2, 3)), lambda x: testing.dilate_python(x, (2, 3))),
    ],
)
def test_default_schedules_agree_with_the_numpy_operators(shapes, operator, reference):
    inputs, arrays = [te.placeholder(shape) for shape in shapes], [rand(*shape) for shape in shapes]
    output = operator(*inputs)
    result = np.empty(topi.utils.get_const_tuple(output.shape), "float32")
    treadle.build(testing.get_injective_schedule("llvm")(output), [*inputs, output])(*arrays, result)
    np.testing.assert_allclose(result, reference(*arrays), atol=1e-5)


def test_topi_utils():
    n = te.var("n")
    first, second = topi.utils.get_const_tuple([n - n + 3, n])
    assert first == 3 and type(first) is int and second.same_as(n)
    assert topi.utils.get_const_int(topi.utils.prod([2, np.int64(3), 4])) == 24
    with pytest.raises(ValueError, match="constant"):
        topi.utils.get_const_int(n)
    total = topi.sum(topi.exp(te.placeholder((4, 4))), 1)
    middle = topi.negative(total)
    last = topi.abs(middle)
    s, seen = te.create_schedule(last.op), []
    topi.utils.traverse_inline(s, last.op, seen.append)
    assert seen == [total.op, middle.op, last.op] and [s[op].attach_type for op in seen] == [1, 2, 1]


def test_parameters(tmp_path):
    (tmp_path / "classic.py").write_text("""
import tvm.testing
scale = tvm.testing.parameter(1, 2, 3)
low, high = tvm.testing.parameters((1, 2), (5, 10))
doubled = tvm.testing.fixture(lambda low: 2 * low)

def test_together(scale, high, doubled):
    assert scale * high == scale * doubled
""")
    command = [sys.executable, "-m", "pytest", "-p", "treadle.as_tvm", "classic.py"]
    assert "6 passed" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout


def test_a_whole_quotient_is_an_extent():
    assert topi.utils.get_const_tuple(te.placeholder((512 / 32, 3)).shape) == (16, 3)
    with pytest.raises(ValueError, match="integers"):
        te.placeholder((500 / 32,))
