import os
import shutil
import subprocess

import numpy as np
import pytest
from support.common import rand, run_python

import treadle
from treadle import te, tir
from treadle.errors import BoundsError, FileError
from treadle.runtime import load_module, manifest
from treadle.target import cpus

needs_linker = pytest.mark.skipif(not (shutil.which("cc") and shutil.which("g++")), reason="needs cc and g++")


def built(rule, target="llvm", name="f"):
    a = te.placeholder((te.var("n"),), name="a")
    b = te.compute(a.shape, lambda i: rule(a[i]), "b")
    s = te.create_schedule(b)
    s[b].parallel(b.op.axis[0])
    return treadle.build(s, [a, b], target, name=name)


def check(function, rule):
    function(x := rand(1000), y := np.empty_like(x))
    np.testing.assert_allclose(y, rule(x), rtol=1e-5)


def create_shared(output, objects, options=()):
    subprocess.run(["g++", "-shared", "-fPIC", "-o", output, *objects, *options], check=True)


@needs_linker
@pytest.mark.slow
def test_an_object_is_linked_and_loaded_also_after_it_is_overwritten_and_in_a_new_process(tmp_path):
    loaded = []
    for step in (1, 2):
        built(lambda x: x + step).save(tmp_path / "f.o")
        create_shared(tmp_path / "f.so", [tmp_path / "f.o"], ["-s", "-Wl,--gc-sections"])
        loaded.append(load_module(tmp_path / "f.so"))
    check(loaded[0], lambda x: x + 1)
    check(loaded[1]["f"], lambda x: x + 2)
    code = f"""
        import numpy as np, treadle
        treadle.set_num_threads(3)
        treadle.runtime.load_module({str(tmp_path / "f.so")!r})(x := np.zeros(999, "float32"), x)
        print(x.sum())"""
    assert run_python(code) == "1998.0\n"


@pytest.mark.parametrize("name", ["f.o", "f.tar"])
def test_objects_and_archives_need_no_linker(tmp_path, monkeypatch, name):
    monkeypatch.setenv("CC", "no-such-compiler")
    module = built(te.atan)
    (module.save if name == "f.o" else module.export_library)(tmp_path / name)
    check(load_module(tmp_path / name), np.arctan)
    check(load_module((tmp_path / name).rename(tmp_path / "bare"), fmt=name[2:]), np.arctan)
    with pytest.raises(treadle.TreadleError, match="needs a linker"):
        module.export_library(tmp_path / "f.so")
    assert os.listdir(tmp_path) == ["bare"]


@needs_linker
@pytest.mark.parametrize(("target", "name"), [("llvm", "f.so"), ("llvm", "f.tar"), ("c", "f.so"), ("c", "f.tar")])
def test_a_library_keeps_its_buffers(tmp_path, target, name):
    state, old, x = tir.decl_buffer((3,), name="total", scope="module"), te.placeholder((3,)), te.placeholder((3,))
    new = old + x
    treadle.build(te.create_schedule(new), [x], target, binds={old: state, new: state}).export_library(tmp_path / name)
    module = load_module(tmp_path / name)
    module.get_buffer("total")[:] = 1
    module(np.arange(3, dtype="float32"))
    assert module.get_buffer("total").tolist() == [1, 2, 3]


@needs_linker
@pytest.mark.slow
def test_a_parallel_c_module_goes_through_fcompile(tmp_path):
    built(lambda x: x * 3, "c").export_library(tmp_path / "f.so", create_shared, workspace_dir=tmp_path)
    check(load_module(tmp_path / "f.so"), lambda x: x * 3)
    assert sorted(os.listdir(tmp_path)) == ["f.so", "treadle_module.o"]


@needs_linker
@pytest.mark.parametrize("name", ["f.so", "f.tar"])
def test_addons_supply_functions_and_further_modules(tmp_path, name):
    (tmp_path / "twice.c").write_text("float saved_twice(float x) { return 2 * x; }")
    a, at = te.placeholder((4,), name="a"), te.placeholder((2,), "int32", "at")
    picked = te.compute((2,), lambda i: a[at[i]])
    treadle.build(te.create_schedule(picked), [a, at, picked], name="pick", check_bounds=True).save(tmp_path / "pick.o")
    module = built(lambda x: tir.call_pure_extern("float32", "saved_twice", x))
    module.export_library(tmp_path / name, addons=[tmp_path / "twice.c", tmp_path / "pick.o"])
    loaded = load_module(tmp_path / name)
    check(loaded["f"], lambda x: 2 * x)
    with pytest.raises(BoundsError, match="the index is 9"):
        loaded["pick"](rand(4), np.array([0, 9], "int32"), rand(2))
    module.export_library(tmp_path / name)
    with pytest.raises(treadle.TreadleError, match="calls a function that this process does not have"):
        load_module(tmp_path / name)


@pytest.mark.parametrize("name", ["f.o", "f.tar", pytest.param("f.so", marks=needs_linker)])
def test_a_damaged_file_is_refused(tmp_path, name):
    module, path = built(te.exp), tmp_path / name
    (module.save if name == "f.o" else module.export_library)(path)
    whole = path.read_bytes()
    places = range(20, len(whole) - 8, len(whole) // 40)
    checked = {"f.o": places, "f.tar": [20, len(whole) - 6], "f.so": []}[name]
    flipped = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in checked]
    for data in (b"", whole[:-1], *(whole[:at] for at in places), *flipped):
        path.write_bytes(data)
        with pytest.raises(FileError, match=r"damaged|holds no module"):
            load_module(path)


def test_refusals(tmp_path, monkeypatch):
    module, path = built(te.exp), tmp_path / "f.o"
    with pytest.raises(ValueError, match="No such file"):
        load_module(path)
    with pytest.raises(ValueError, match="use export_library"):
        module.save(tmp_path / "f.so")
    module.save(tmp_path / "f.ll")
    assert (tmp_path / "f.ll").read_text() == module.get_source()
    with pytest.raises(ValueError, match="cannot tell how to load"):
        load_module(tmp_path / "f.ll")
    other = "aarch64" if cpus.architecture(cpus.host()[0]) == "x86_64" else "x86_64"
    built(te.exp, f"llvm -mtriple={other}-linux-gnu").save(path)
    with pytest.raises(FileError, match=f"built for {other}"):
        load_module(path)
    module.save(path)
    for name, value, message in (("CONVENTION", 2, "calls its code differently"), ("FORMAT_VERSION", 0, "upgrade")):
        monkeypatch.setattr(manifest, name, value)
        with pytest.raises(FileError, match=message):
            load_module(path)
