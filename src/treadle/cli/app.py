"""The commands and their options."""

from __future__ import annotations

import re
import sys
import time
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import treadle
from treadle.cli import caches, logs, models, saved
from treadle.cli.arrays import Arrays, read_arrays
from treadle.cli.report import console, duration, report
from treadle.cli.workload import Workload, load
from treadle.errors import ArgumentError
from treadle.kernel.peak import peak_flops
from treadle.model.model import Model
from treadle.runtime import cache, jit
from treadle.runtime.gpu.driver import absence, device_name
from treadle.target import Target
from treadle.target.cpus import missing_features
from treadle.target.machine import usable_cpus

app = typer.Typer(help=treadle.__doc__, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

Spec = Annotated[
    str,
    typer.Argument(
        metavar="WORKLOAD", help='An einsum such as "mk,kn->mn", FILE.py:function, MODEL.onnx, or a saved file.'
    ),
]
Sizes = Annotated[
    list[str] | None, typer.Option(help="The extent of each subscript, parameter or symbolic size: m=1024,k=512.")
]
Shapes = Annotated[list[str] | None, typer.Option(help="The shape of a model's input: input=1x3x224x224.")]
Hints = Annotated[list[str] | None, typer.Option(help="The typical size of a model's open dimension: length=64.")]
Dtype = Annotated[str, typer.Option(help="The element type of an einsum's operands.")]
TargetName = Annotated[str, typer.Option(help='What to compile for, such as "llvm -mcpu=haswell" or "cuda".')]


def _model(
    spec: str,
    size: Sizes,
    shape: Shapes,
    hint: Hints,
    dtype: str,
    target: str,
    arrays: Arrays | None = None,
    **unusable: bool,
) -> Model:
    """`unusable` says which of the command's other options for single computations were given."""
    if given := [name for name, is_given in {"dtype": dtype != "float32", **unusable}.items() if is_given]:
        raise ArgumentError(f"--{given[0]} is for single computations, and not for a model")
    return models.load(spec, size or (), shape or (), hint or (), target, arrays)


def _workload(spec: str, size: Sizes, shape: Shapes, hint: Hints, dtype: str) -> Workload:
    if shape or hint:
        raise ArgumentError(
            f"--{'shape' if shape else 'hint'} is for a model; give the extents of a single computation with --size"
        )
    return load(spec, size or (), dtype)


@app.command()
def run(
    spec: Spec,
    size: Sizes = None,
    shape: Shapes = None,
    hint: Hints = None,
    dtype: Dtype = "float32",
    target: TargetName = "llvm",
    explain: Annotated[bool, typer.Option("--explain", help="Also show the loop nest and why it was chosen.")] = False,
    inputs: Annotated[Path | None, typer.Option(help="An .npz file with an array for each input, by its name.")] = None,
) -> None:
    """Compile a computation or a model, check its result and time it. Or run a file that `save` wrote."""
    arrays = None if inputs is None else read_arrays(inputs)
    if models.is_model(spec):
        return models.report(_model(spec, size, shape, hint, dtype, target, arrays), Path(spec), explain, arrays)
    if saved.is_saved(spec):
        if shape or hint or dtype != "float32" or target != "llvm":
            raise ArgumentError(f"{spec} is compiled already, so --shape, --hint, --dtype and --target do not apply")
        return saved.run(spec, size or (), arrays, explain)
    workload, start = _workload(spec, size, shape, hint, dtype), time.perf_counter()
    kernel = treadle.compile(workload.tensors, target, hints=workload.hints)
    console.print(f"Compiled in {duration(time.perf_counter() - start)}: {kernel!r}")
    if explain:
        console.print(kernel.explain())
    given = None if arrays is None else saved.in_order(kernel, arrays)
    if given is not None:
        saved.call(kernel, given)
    report(kernel, workload, Target(target).gpu, given)


@app.command()
def tune(
    spec: Spec,
    size: Sizes = None,
    shape: Shapes = None,
    hint: Hints = None,
    dtype: Dtype = "float32",
    target: TargetName = "llvm",
    seconds: Annotated[
        float | None, typer.Option(help="How long to search; 10 unless --trials is given, and 60 for a model.")
    ] = None,
    trials: Annotated[int | None, typer.Option(help="How many candidates to measure.")] = None,
    log: Annotated[Path | None, typer.Option(help="The log to append to, and to resume from.")] = None,
    plot: Annotated[Path | None, typer.Option(help="An image file for the tuning curve and the roofline.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Fixes the search's random choices.")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Ray cluster to run the trials on.")] = None,
) -> None:
    """Search for a faster schedule, which `run` and `compile` then use. Ctrl-C keeps the best so far."""
    options: dict[str, Any] = {"seed": seed, "cluster": cluster, **({} if seconds is None else {"seconds": seconds})}
    # The cluster's hardware may be unlike this computer's, which then has nothing to time.
    runs_here = cluster is None or not (Target(target).gpu or missing_features(Target(target).machine))
    if models.is_model(spec):
        unusable = {"trials": trials is not None, "log": log is not None, "plot": plot is not None}
        model = _model(spec, size, shape, hint, dtype, target, None, **unusable).tune(**options)
        return models.report(model, Path(spec)) if runs_here else None
    workload = _workload(spec, size, shape, hint, dtype)
    kernel = treadle.tune(workload.tensors, target, hints=workload.hints, trials=trials, log=log, plot=plot, **options)
    if runs_here:
        report(kernel, workload, Target(target).gpu)


@app.command()
def export(
    spec: Spec,
    size: Sizes = None,
    shape: Shapes = None,
    hint: Hints = None,
    dtype: Dtype = "float32",
    target: TargetName = "llvm",
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")] = Path("."),
    name: Annotated[str | None, typer.Option(help="The name of the function and its files: kernel, or model.")] = None,
    convention: Annotated[str, typer.Option(help="plain (pointers) or packed (tagged values).")] = "plain",
    runtime: Annotated[
        str, typer.Option(help="Where the packed types go: inline, or in a header of their own.")
    ] = "inline",
    prefix: Annotated[str, typer.Option(help="What every symbol starts with.")] = "",
    scalar: Annotated[bool, typer.Option("--scalar", help="Write ISO C99, with no vectors.")] = False,
) -> None:
    """Write a computation as a C source file and a header, and for a model its weights too."""
    machine = re.sub(r"^\s*c(?=\s|$)", "llvm", target)
    if models.is_model(spec):
        model = _model(
            spec, size, shape, hint, dtype, machine, convention=convention != "plain", runtime=runtime != "inline"
        )
        made = model.export_c(output, "model" if name is None else name, prefix=prefix, scalar=scalar)
        files = [*made.files, f"{made.name}.weights"]
    else:
        workload = _workload(spec, size, shape, hint, dtype)
        style = {"convention": convention, "runtime": runtime, "prefix": prefix}
        kernel = treadle.compile(workload.tensors, machine, hints=workload.hints)
        files = list(kernel.export_c(output, "kernel" if name is None else name, scalar=scalar, **style).files)
    console.print(f"Wrote {', '.join(str(output / file) for file in files)}.")


@app.command()
def generate(
    folder: Annotated[Path, typer.Argument(help="It holds a language model as ONNX, and its tokenizer.json.")],
    prompt: str,
    max_tokens: Annotated[int, typer.Option(min=1, help="The most tokens to write.")] = 256,
    temperature: Annotated[float, typer.Option(min=0, help="Above 0, tokens are drawn at random.")] = 0.0,
    top_k: Annotated[int, typer.Option(min=0, help="Draw from this many of the likeliest; 0 is all.")] = 0,
    top_p: Annotated[float, typer.Option(min=0, max=1, help="Draw from the likeliest that add up to this.")] = 1.0,
    seed: Annotated[int | None, typer.Option(min=0, help="Fixes the draws.")] = None,
    system: Annotated[str | None, typer.Option(help="The chat's system message.")] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Continue the prompt as it is, with no chat template.")] = False,
) -> None:
    """Stream a language model's answer, and show its tokens a second."""
    from treadle.cli import generation

    generation.generate(folder, prompt, system, raw, max_tokens, generation.Sampling(temperature, top_k, top_p, seed))


app.add_typer(logs.app, name="log")
app.add_typer(caches.app, name="cache")


@app.command()
def info() -> None:
    """Show the machine as Treadle sees it."""
    machine = Target("llvm").machine
    vector, caches = machine.vector, machine.caches
    facts = {
        "Treadle": f"{treadle.__version__}, LLVM {jit.LLVM_VERSION}",
        "CPU": f"{machine.cpu} ({machine.triple})",
        "vectors": f"{vector.name}, {vector.registers} registers of {vector.bytes * 8} bits",
        "caches": f"L1 {caches.l1 >> 10} KiB, L2 {caches.l2 >> 10} KiB, L3 {caches.l3 >> 10} KiB",
        "threads": f"{treadle.get_num_threads()} (of {usable_cpus()} usable CPUs)",
        "peak": f"{peak_flops() / 1e9:.0f} GFLOP/s in float32, measured now",
        "GPU": f"none: {reason}" if (reason := absence(0)) else device_name(0),
        "kernel cache": cache.cache_folder(),
    }
    for name, value in facts.items():
        console.print(f"{name:13}{value}")


def main() -> None:
    warnings.formatwarning = lambda message, *_: f"treadle: warning: {message}\n"
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except (treadle.TreadleError, MemoryError) as error:
        sys.exit(f"treadle: error: {error}")
