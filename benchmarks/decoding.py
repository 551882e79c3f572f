"""Times a 4-bit language model: `python benchmarks/decoding.py [--gguf FILE]`.

The peer is ONNX Runtime GenAI, whose builder makes the model. With the same model as a Q4_0 file, llama.cpp is one too;
install `llama-cpp-python` from source. Each round is a process of its own, and the best round counts.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from serving import mebibytes

MODEL, PROMPTS, WRITTEN = "HuggingFaceTB/SmolLM2-135M-Instruct", (200, 2000), 48
THREADS = len(os.sched_getaffinity(0))


def treadle_tokens(path):
    from treadle.cli.generation import Folder, Sampling, continued

    state = Folder(Path(path)).state()

    def tokens(prompt):
        state.reset()
        return continued(state, prompt, Sampling())

    return tokens


def genai_tokens(path):
    import onnxruntime_genai as genai

    settings = {"model": {"decoder": {"session_options": {"intra_op_num_threads": THREADS}}}}
    (config := genai.Config(path)).overlay(json.dumps(settings))
    model = genai.Model(config)

    def tokens(prompt):
        length = len(prompt) + WRITTEN + 2
        (options := genai.GeneratorParams(model)).set_search_options(
            do_sample=False, min_length=length, max_length=length
        )
        (generator := genai.Generator(model, options)).append_tokens(prompt)
        while True:
            yield generator.generate_next_token()

    return tokens


def llama_tokens(path):
    import llama_cpp

    model = llama_cpp.Llama(path, n_ctx=max(PROMPTS) + 256, n_threads=THREADS, n_threads_batch=THREADS, verbose=False)

    def tokens(prompt):
        model.reset()
        while True:
            model.eval(prompt)
            logits = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (model.n_vocab(),))
            yield (prompt := [int(logits.argmax())])

    return tokens


def measure(contender, path):
    """Prints the seconds to load, the peak of memory, and for each prompt the tokens a second read and written."""
    began = time.perf_counter()
    tokens, speeds = globals()[f"{contender}_tokens"](path), []
    loaded = time.perf_counter() - began
    for length in (PROMPTS[0], *PROMPTS):
        prompt, times = np.random.default_rng(0).integers(100, 40000, length).tolist(), [time.perf_counter()]
        times += (time.perf_counter() for _ in zip(range(WRITTEN + 1), tokens(prompt)))
        speeds += length / (times[1] - times[0]), 1 / np.median(np.diff(times[1:]))
    print(json.dumps([loaded, mebibytes("VmHWM"), *speeds[2:]]))


def measured(contender, path):
    command = [sys.executable, __file__, "--measure", contender, path]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build/models/smollm-int4"))
    parser.add_argument("--gguf", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    options, os.environ["ORT_DISABLE_TELEMETRY"] = parser.parse_args(), "1"
    if not options.folder.exists():
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu", "-m", MODEL]
        with tempfile.TemporaryDirectory() as spare:
            subprocess.run(
                [*builder, "-o", options.folder, "-c", spare, "--extra_options", "hf_token=false"], check=True
            )
    files = {"treadle": options.folder, "genai": options.folder, **({"llama": options.gguf} if options.gguf else {})}
    with tempfile.TemporaryDirectory() as os.environ["TREADLE_CACHE_DIR"]:
        print(f"Treadle loads cold in {measured('treadle', options.folder)[0]:.1f} s", flush=True)
        rounds = np.array([[measured(*own) for own in files.items()] for _ in range(options.rounds)])
    for name, (loaded, memory), speeds in zip(files, rounds.min(0)[:, :2], rounds.max(0)[:, 2:]):
        listed = (f"after {n}: reads {a:.0f}, writes {b:.1f}" for n, a, b in zip(PROMPTS, speeds[::2], speeds[1::2]))
        print(f"{name:8} loads in {loaded:.2f} s, {memory:.0f} MiB; tokens a second {'; '.join(listed)}")


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["--measure"] else main()
