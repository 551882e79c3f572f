"""Whatever is wrong with the kernel cache, the cost is a compilation and never a result."""

import os
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.common import check_compiled, matmul, run_python

import treadle
from treadle.kernel.request import spec_of
from treadle.runtime import cache
from treadle.tuning import winners

PRELUDE = """
import os, resource, sys, numpy as np, treadle
def product(size):
    print(treadle.einsum("ij,jk", *np.ones((2, size, size), "float32")).sum())
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


def run(code):
    return run_python(PRELUDE + textwrap.dedent(code)).split()


def test_every_truncation_and_every_changed_byte_is_a_miss(folder):
    cache.store("key", {"a": 1}, b"some\ncode")
    whole = (folder / "key").read_bytes()
    assert cache.load("key") == ({"a": 1}, b"some\ncode")
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], whole + whole[at:]):
            (folder / "key").write_bytes(damaged)
            assert cache.load("key") is None
    (folder / "other").write_bytes(whole)
    assert cache.load("other") is None


def test_a_damaged_entry_is_replaced_and_a_folder_in_its_place_is_done_without(folder):
    check_compiled(matmul(2, 3, 4))
    entry = max(folder.iterdir(), key=lambda path: b'"explanation"' in path.read_bytes())
    entry.write_bytes(entry.read_bytes()[:100])
    check_compiled(matmul(2, 3, 4))
    assert cache.load(entry.name) is not None
    entry.unlink()
    entry.mkdir()
    check_compiled(matmul(2, 3, 4))
    assert entry.is_dir() and not list(folder.glob(".*"))


@pytest.mark.parametrize("text", [b"", b'{"version": 1, "steps": [["', b"\xff\x00", b"[1]", b"[" * 100_000], ids=len)
def test_a_damaged_tuning_result_is_ignored(folder, text):
    tensors = list(matmul(2, 3, 4))
    (folder.parent / "tuning").mkdir()
    for path in winners.winner_paths(spec_of(tensors)[0]):
        path.write_bytes(text)
    check_compiled(tensors)


def test_a_full_disk_leaves_no_part_of_an_entry(folder):
    assert run("resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))\nproduct(3)") == ["27.0"]
    assert not list(folder.iterdir())


@pytest.mark.slow
def test_a_read_only_folder_is_read_and_not_written(folder):
    run("product(3)")
    before = set(folder.iterdir())
    code = f"""
        import tempfile
        with tempfile.TemporaryDirectory() as os.environ["TREADLE_CACHE_DIR"]:
            product(5)  # loads the compiler and the runtime, whose sources another user may be unable to read
        os.chdir({str(folder.parent)!r})
        os.environ["TREADLE_CACHE_DIR"] = "."
        for path in (".", "kernels"):
            os.chmod(path, 0o555)
        from treadle.kernel import building
        if os.getuid() == 0:
            os.setuid(65534)
        print(os.access("kernels", os.W_OK))
        build, building.build_entry = building.build_entry, None
        product(3)
        building.build_entry = build
        product(4)
        """
    try:
        assert run(code) == ["125.0", "False", "27.0", "64.0"]
    finally:
        for path in (folder.parent, folder):
            path.chmod(0o700)
    assert set(folder.iterdir()) == before


@pytest.mark.slow
def test_tuning_with_an_unusable_folder_still_gives_a_kernel(folder, monkeypatch):
    folder.touch()
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(folder))
    with pytest.warns(UserWarning) as warned:
        kernel = treadle.tune(list(matmul(4, 4, 4)), trials=2, verbose=False)
    assert any("the cache cannot be written" in str(warning.message) for warning in warned)
    np.testing.assert_array_equal(kernel(*np.ones((2, 4, 4), "float32")), 4)


@pytest.mark.slow
def test_processes_race_to_compile_the_same_kernels(folder):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, ["product(3), product(4)"] * 3)) == [["27.0", "64.0"]] * 3
    assert [cache.load(path.name) is not None for path in folder.iterdir()] == [True] * 3  # with the runtime's


def test_a_reader_sees_whole_entries_while_processes_replace_them(folder):
    code = """
        from treadle.runtime import cache
        cache.store("key", 0, b"")
        children = [os.fork(), os.fork()]
        for turn in range(100):
            number = os.getpid() % 100 + turn
            cache.store("key", number, bytes([number]) * 500 * number)
            number, code = cache.load("key")
            assert code == bytes([number]) * 500 * number
        mine = children[children[0] == 0 :] if children[1] else []
        assert not any(os.waitpid(child, 0)[1] for child in mine)
        """
    run(code)
    assert os.listdir(folder) == ["key"]
