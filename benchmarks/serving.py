"""What serving a model costs besides its runs: `python benchmarks/serving.py [load] [memory] [large] [clients]`."""

import concurrent.futures
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from feeds import sentences
from models import loaded, model_file

REQUESTS, THREADS, LAYERS, WIDTH = 1000, 4, 36, 4096
TEXTS = ["A tensor compiler turns maths into machine code.", "Hello there."]


def mebibytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


def cache_bytes():
    return sum(path.stat().st_size for path in Path(os.environ["TREADLE_CACHE_DIR"]).rglob("*"))


def apart(function, *args):
    subprocess.run([sys.executable, __file__, "--call", function.__name__, *map(str, args)], check=True)


def timed_load(label, path):
    began = time.perf_counter()
    import treadle

    model = treadle.onnx.load(path)
    took = time.perf_counter() - began
    model.run(None, model.sample_feeds())
    print(f"  {label}: {took:.2f} s with imports; {mebibytes('VmHWM')} MiB at the peak, one run included")


def load(path=None):
    path = path or model_file("vit")
    print(f"Loading {sum(own.stat().st_size for own in path.parent.glob(f'{path.name}*')) >> 20} MiB:", flush=True)
    for label in ("cold", "cached", "cached"):
        apart(timed_load, label, path)


def large():
    import onnx

    with tempfile.TemporaryDirectory() as folder:
        nodes = " ".join(f"x{at + 1} = MatMul(x{at}, w{at})" for at in range(LAYERS))
        ports = f"(float[n, {WIDTH}] x0) => (float[n, {WIDTH}] x{LAYERS})"
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> large {ports} {{ {nodes} }}')
        for at in range(LAYERS):
            weights = np.random.default_rng(at).random((WIDTH, WIDTH), "float32") / WIDTH
            model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{at}"))
        onnx.save(model, path := Path(folder, "large.onnx"), save_as_external_data=True, location="large.onnx.data")
        load(path)


def requests(contender, path):
    run, random, sizes = loaded(contender, path), np.random.default_rng(0), []
    before = cache_bytes()
    with concurrent.futures.ThreadPoolExecutor(THREADS) as pool:
        for shapes in np.split(random.integers(1, (5, 129), (REQUESTS, 2)), 4):
            assert all(pool.map(lambda shape: np.isfinite(run(sentences(*shape))[0]).all(), shapes))
            sizes.append(mebibytes("VmRSS"))
    print(f"  {contender}: {sizes} MiB after each quarter; the cache grew by {cache_bytes() - before} bytes")


def memory():
    print(f"MiniLM, {REQUESTS} requests of random shapes from {THREADS} threads:", flush=True)
    apart(timed_load, "cold", path := model_file("minilm"))
    for contender in ("treadle", "onnxruntime"):
        apart(requests, contender, path)


def client_outputs(contender, folder):
    """Both packages run unchanged, with Treadle standing in for the module that they import."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if contender == "treadle":
        import treadle.onnx

        sys.modules["onnxruntime"] = treadle.onnx
    from fastembed import TextEmbedding
    from piper import PiperVoice, SynthesisConfig

    embedder = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=folder)
    chunks = PiperVoice.load(model_file("piper")).synthesize(TEXTS[0], SynthesisConfig(noise_scale=0, noise_w_scale=0))
    audio = np.concatenate([chunk.audio_float_array for chunk in chunks])
    np.savez(Path(folder, contender), fastembed=list(embedder.embed(TEXTS)), piper=audio)


def clients():
    from huggingface_hub import hf_hub_download

    with tempfile.TemporaryDirectory() as folder:
        shutil.copyfile(model_file("minilm"), Path(folder, "model.onnx"))
        for name in ("config", "tokenizer", "tokenizer_config", "special_tokens_map"):
            shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"{name}.json"), Path(folder, f"{name}.json"))
        for contender in ("treadle", "onnxruntime"):
            apart(client_outputs, contender, folder)
        ours, theirs = (np.load(Path(folder, f"{contender}.npz")) for contender in ("treadle", "onnxruntime"))
        for name in ours:
            print(f"{name}: {ours[name].shape}, within {np.abs(ours[name] - theirs[name]).max():.0e} of ONNX Runtime")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        globals()[sys.argv[2]](*sys.argv[3:])
    else:
        for part in sys.argv[1:] or ("load", "memory", "large", "clients"):
            with tempfile.TemporaryDirectory() as os.environ["TREADLE_CACHE_DIR"]:
                globals()[part]()
