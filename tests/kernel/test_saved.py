import html
import os
import re

import ml_dtypes
import numpy as np
import pytest
from support.common import matmul, rand, run_python

import treadle
from treadle import load, te
from treadle.errors import FileError
from treadle.kernel import saved
from treadle.runtime import files
from treadle.target import cpus

X86, ARM = "llvm -mtriple=x86_64-linux-gnu", "llvm -mtriple=aarch64-linux-gnu"
IS_X86 = cpus.architecture(cpus.host()[0]) == "x86_64"
X, W = rand(37, 24), rand(24, 40)


def dense(target=None):
    a, b, c = matmul(37, 24, 40)
    return treadle.compile([a, c], target, constants={b: W})


@pytest.fixture
def path(tmp_path):
    dense().save(tmp_path / "dense.treadle")
    return tmp_path / "dense.treadle"


def reseal(path, version=saved.FORMAT_VERSION, **needs):
    description, blobs = files.unsealed(path, path.read_bytes(), len(saved.KERNEL_MAGIC), saved.FORMAT_VERSION)
    description["version"] = version
    description["parts"][0]["needs"].update(needs)
    files.write_file(
        path,
        files.sealed(saved.KERNEL_MAGIC, version, description, [bytes(len(blobs[0])), *blobs[1:]], description["unit"]),
    )


def test_a_kernel_keeps_its_prepared_constants_its_explanation_and_its_c(path):
    kernel, loaded = dense(), load(path)
    assert "packed at compile time" in loaded.explain() == kernel.explain()
    np.testing.assert_allclose(loaded(X), X @ W, atol=1e-5)
    assert loaded.export_c().files == kernel.export_c().files
    loaded.save(path.with_name("again"))
    assert path.with_name("again").read_bytes() == path.read_bytes()


@pytest.mark.slow
def test_a_new_process_needs_no_compiler_linker_or_cache(tmp_path):
    a, w = te.placeholder((te.var("n"),), name="a"), te.placeholder((), "bfloat16", "w")
    b = te.compute(a.shape, lambda i: (a[i] * w().astype("float32")).astype("bfloat16"), "b")
    treadle.compile([a, b], constants={w: np.array(3, ml_dtypes.bfloat16)}).save(tmp_path / "k")
    code = """
        import sys, numpy as np
        from treadle import load
        print(load("k")(np.arange(3, dtype="float32")).astype(int), "treadle.lowering" in sys.modules)"""
    paths = os.pathsep.join(map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    env = {**os.environ, "PATH": "", "PYTHONPATH": paths, "TREADLE_CACHE_DIR": str(tmp_path / "empty")}
    assert run_python(code, cwd=tmp_path, env=env) == "[0 3 6] False\n"


def test_any_damage_is_found(path):
    whole = path.read_bytes()
    places = [*range(80), *range(80, len(whole), len(whole) // 60), len(whole) - 1]
    for at in places:
        path.write_bytes(whole[:at])
        with pytest.raises(FileError, match="cut short"):
            load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(FileError, match="damaged"):
            load(path)
    with pytest.raises(ValueError, match=r"cannot read .*absent: No such file"):
        load(path.with_name("absent"))


def test_a_newer_format_is_refused(path):
    reseal(path, version=saved.FORMAT_VERSION + 1)
    with pytest.raises(FileError, match=rf"format version {saved.FORMAT_VERSION + 1}.*upgrade"):
        load(path)


def test_code_for_another_calling_convention_is_built_again(path):
    reseal(path, convention=0)
    np.testing.assert_allclose(load(path)(X), X @ W, atol=1e-5)


@pytest.mark.skipif(not IS_X86, reason="names x86 features")
def test_a_missing_feature_is_named(path):
    absent = next(name[1:] for name in cpus.host()[2].split(",") if name.startswith("-a"))
    reseal(path, features=["sse2", absent])
    with pytest.raises(FileError, match=f"needs {re.escape(absent)}, which this computer lacks.*rebuild=True"):
        load(path)


def test_a_named_cpu_needs_more_than_its_vectors():
    def needed(options):
        return set(cpus.needed_features(treadle.target.Target(f"{X86} {options}").machine))

    assert needed("-mcpu=x86-64") == {"sse2"}
    assert needed("-mcpu=znver2") - needed("-mcpu=haswell") == {"sse4a"}
    assert {"avx512vbmi", "avx512vl", "bmi2"} <= needed("-mcpu=icelake-server")
    assert needed("-mcpu=skylake-avx512 -mattr=-avx512f,+xsaves") == needed("-mcpu=haswell")


def test_a_kernel_for_another_architecture_is_refused_or_rebuilt(tmp_path):
    dense(ARM if IS_X86 else X86).save(tmp_path / "k")
    with pytest.raises(FileError, match=r"built for \w+ Linux, and this computer runs"):
        load(tmp_path / "k")
    np.testing.assert_allclose(load(tmp_path / "k", rebuild=True)(X), X @ W, atol=1e-5)


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"old")
    for wrong, message in ((path.parent, "it is a folder"), (path.parent / "no" / "k", "No such file")):
        with pytest.raises(OSError, match=f"cannot write .*{message}"):
            dense().save(wrong)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(FileError, match="No space"):
        dense().save(path)
    assert path.read_bytes() == b"old" and os.listdir(path.parent) == [path.name]


def test_a_notebook_shows_the_loops_highlighted_and_escaped():
    a = te.placeholder((64,), name="a")
    kernel = treadle.compile([a, te.compute((64,), lambda i: a[i] + 1, "<b>")])
    page = kernel._repr_html_()
    assert '<span style="color' in page and "<b>" not in page
    assert kernel.explain().partition("\n\n")[2].strip() in html.unescape(re.sub("<[^>]*>", "", page))
