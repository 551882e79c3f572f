import re

import pytest
from support.common import check_compiled, matmul, rand

import treadle
from treadle.runtime import jit, native
from treadle.target import Target
from treadle.target.cpus import ARM_CPUS, X86_CPUS, describe, missing_features

ARM, X86 = "llvm -mtriple=aarch64-linux-gnu", "llvm -mtriple=x86_64-linux-gnu"


def hottest_loop(assembly, instruction):
    blocks = re.split(r"^\.LBB\w+:", assembly, flags=re.MULTILINE)
    return max(
        (re.split(r"^\t(?:j|b\.)\w+\t", block, flags=re.MULTILINE)[0] for block in blocks),
        key=lambda b: len(re.findall(instruction, b)),
    )


@pytest.mark.parametrize(
    ("target", "instruction", "accumulators"),
    [
        (f"{X86} -mcpu=haswell", r"vfmadd\w+ps.*%ymm", 12),
        (f"{X86} -mcpu=skylake-avx512", r"vfmadd\w+ps.*%zmm", 20),
        (f"{ARM} -mcpu=neoverse-n1", r"fmla\tv\d+\.4s", 16),
    ],
)
def test_each_instruction_set_gets_a_register_tile_with_no_spills(target, instruction, accumulators):
    loop = hottest_loop(treadle.compile(matmul(500, 500, 500), target).get_source("asm"), instruction)
    assert len(re.findall(instruction, loop)) >= accumulators
    assert not re.search(r"%rsp|\bsp\b", loop)


@pytest.mark.parametrize("cpu", ["x86-64", "sandybridge", "haswell", "skylake-avx512"])
def test_code_for_another_cpu_runs_here_or_says_why_not(cpu):
    target = f"{X86} -mcpu={cpu}"
    if missing := missing_features(Target(target).machine):
        with pytest.raises(treadle.TreadleError, match=f"needs {missing[0]}"):
            treadle.compile(matmul(4, 4, 4), target)(rand(4, 4), rand(4, 4))
    else:
        check_compiled(matmul(37, 50, 45), target=target)


def test_llvm_knows_every_cpu_that_we_accept(capfd):
    for triple, names in (("x86_64-linux-gnu", X86_CPUS), ("aarch64-linux-gnu", ARM_CPUS)):
        for name in names:
            assert jit.compile_object("define void @f() { ret void }", describe(triple, name, ()))
    assert not capfd.readouterr().err


def test_parsing():
    target = Target("llvm -mcpu=haswell -mattr=+avx512f,-fma4 -mtriple=x86_64-linux-gnu")
    assert (target.kind.name, target.keys, target.mcpu, target.mattr) == (
        "llvm",
        ["cpu"],
        "haswell",
        ["+avx512f", "-fma4"],
    )
    assert target.machine.vector.name == "AVX-512" and str(Target(str(target))) == str(target)
    assert Target('{"kind": "cuda", "arch": "sm_80"}').thread_warp_size == 32
    with target:
        assert Target.current() is target
    assert Target.current() is None


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("tpu", "unknown target 'tpu'; choose from llvm"),
        ("", "unknown target"),
        ("llvm -mcpu=pentium9", "unknown -mcpu=pentium9"),
        ("llvm -speed=11", "no option -speed"),
        ("llvm fast", "looks like -mcpu"),
        ("llvm -mattr=avx2", "features such as"),
        ("llvm -mtriple=mips", "unsupported triple"),
        ("{llvm", "not valid JSON"),
        (3, "a target is a string"),
    ],
)
def test_a_bad_target_is_explained(target, message):
    with pytest.raises(ValueError, match=message):
        treadle.compile(matmul(4, 4, 4), target)


def test_the_runtime_compiles_for_both_architectures():
    for machine in (Target(ARM).machine, Target(X86).machine):
        assert b"treadle_launch" in jit.compile_object(native.runtime_source(machine), machine)


def test_keys_do_not_hide_the_cpu():
    assert Target(f"{ARM} -keys=arm_cpu -mcpu=cortex-a76").machine.cpu == "cortex-a76"
    assert Target("cuda -mcpu=sm_80").machine == Target("llvm").machine


@pytest.mark.parametrize(
    ("options", "meant"), [("-mattr=+avx22", "avx2"), ("-mtriple=aarch64-linux-gnu -mattr=+dotprd", "dotprod")]
)
def test_a_misspelled_feature_is_refused(options, meant):
    with pytest.raises(ValueError, match=f"did you mean .{meant}"):
        Target(f"llvm {options}").machine  # noqa: B018
