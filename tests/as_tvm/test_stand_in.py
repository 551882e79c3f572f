import subprocess
import sys

import pytest
from support.common import run_python

CLASSIC = """
import sys, tvm, tvm.testing, tvm.tir.schedule.testing, treadle
from tvm import te
from tvm._ffi.base import TVMError
from tvm.ir.module import IRModule
from tvm.script import tir as T
from tvm.tir import expr

def test_same_objects():
    assert (tvm, te, TVMError, IRModule) == (treadle, treadle.te, treadle.TreadleError, treadle.IRModule)
    assert expr.Add is tvm.tir.Add and te.__spec__.name == "treadle.te" and tvm.error.DiagnosticError

if __name__ == "__main__":
    test_same_objects()
    print("ran with", sys.argv[1:])
"""


@pytest.mark.parametrize(
    ("words", "printed"),
    [
        (["-m", "treadle.as_tvm", "classic.py", "--flag"], "ran with ['--flag']"),
        (["-m", "pytest", "-p", "treadle.as_tvm", "classic.py"], "1 passed"),
        (["-c", "import treadle.as_tvm, classic; classic.test_same_objects(); print('fine')"], "fine"),
    ],
)
def test_the_three_forms(tmp_path, words, printed):
    (tmp_path / "classic.py").write_text(CLASSIC)
    done = subprocess.run([sys.executable, *words], cwd=tmp_path, capture_output=True, text=True)
    assert printed in done.stdout, done.stderr


def test_a_real_tvm_is_not_displaced():
    program = """
        import sys, types
        sys.modules["tvm"] = types.ModuleType("tvm")
        try:
            import treadle.as_tvm
        except ImportError as error:
            print(error)
    """
    assert "the real `tvm` is already imported" in run_python(program)
