"""The code in the README, the manual and examples/ runs and gives what it shows."""

import doctest
import re
import runpy
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from support.common import run_python

import treadle
from treadle import te, tir

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
USERS_MODEL = """<ir_version: 8, opset_import: ["" : 17]>
embed (int64[batch, length] input_ids) => (float[batch, length, 2] y) <float[2, 2] table = {1, 2, 3, 4}> {
    y = Gather(table, input_ids)
}"""


def code_of(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.M | re.S))


def pages_with(language):
    return pytest.mark.parametrize("page", [page for page in PAGES if code_of(page, language)], ids=lambda p: p.name)


@pages_with("python")
def test_programs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(USERS_MODEL), "model.onnx")
    Path("page.py").write_text(code_of(page, "python"))
    runpy.run_path(str(tmp_path / "page.py"), run_name="__main__")


@pages_with("pycon")
def test_sessions_print_what_they_show(page):
    session = doctest.DocTestParser().get_doctest(code_of(page, "pycon"), {}, page.name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(session)
    assert attempted and not failed


def test_links_lead_to_files():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)#]+)[#)]", page.read_text())]
    assert links and [link for page, link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("program", sorted(ROOT.glob("examples/classic/*.py")), ids=lambda p: p.name)
def test_classic_programs_match_numpy(program, tmp_path):
    command = [sys.executable, "-m", "treadle.as_tvm", program]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_a_network_with_an_operator_of_its_own_learns(capsys):
    runpy.run_path(str(ROOT / "examples/train_own_operator.py"))
    assert "classed right" in capsys.readouterr().out


@pytest.mark.parametrize("cpu", ["haswell", "skylake-avx512"])
def test_the_classic_gemm_is_threaded_and_its_inner_loop_is_vector_fmas(cpu):
    printed = run_python(f"""
        import contextlib, runpy, treadle.as_tvm, tvm
        with contextlib.redirect_stdout(None):
            names = runpy.run_path({str(ROOT / "examples/classic/gemm.py")!r})
        what = names["s"], [names[name] for name in "ABC"]
        assert tvm.lower(*what)["main"].script().count("T.parallel") == 2
        print(tvm.build(*what, "llvm -mtriple=x86_64-linux-gnu -mcpu={cpu}").get_source("asm"))
    """)
    assert not re.search(r"\bv?(add|sub|mul|fmadd\d+)s[sd]\b", printed)
    inner = max(re.split(r"^\.LBB\w+:", printed, flags=re.M), key=lambda block: block.count("vfmadd"))
    assert len(re.findall(r"vfmadd\d+ps\s.*[yz]mm", inner)) >= 8 and not re.search(r"v(mul|add)ps", inner)


def test_notebooks_show_highlighted_code_with_names_as_text():
    x = te.placeholder((8,), name="<script>x")
    y = te.compute((8,), lambda i: x[i] + 1, "y")
    func = te.create_prim_func([x, y])
    for shown in (func, te.create_schedule(y.op), tir.Schedule(func), treadle.compile([x, y])):
        assert '<span style="color' in (html := shown._repr_html_()) and "<script>" not in html
