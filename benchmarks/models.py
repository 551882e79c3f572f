"""Times whole models beside ONNX Runtime: `python benchmarks/models.py [MODEL ...]`.

The files come from `networks.py`. Each contender loads in a process of its own, with a cache that starts empty.
They take turns while the others are stopped, and the best time counts. Memory is the process's resident set
while it runs the model.
"""

import argparse
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from variants import add_variants, environment_for

IMAGE, TOKENS = {"input": (1, 3, 224, 224)}, ("input_ids", "attention_mask", "token_type_ids")
SHAPES = {"resnet18": IMAGE, "mobilenetv2": IMAGE, "minilm": dict.fromkeys(TOKENS, (1, 128))}
SECONDS_A_ROUND, TOLERANCE = 0.25, 1e-3

EXPORT_MAIN = """#include <stdio.h>
#include "model.h"
static float image[3 * 224 * 224], scores[1000];
int main(void) {
  const void *weights = model_load_weights("model.weights");
  if (!weights || fread(image, sizeof image, 1, stdin) != 1 || model(weights, image, scores)) return 1;
  return fwrite(scores, sizeof scores, 1, stdout) != 1;
}
"""


def feeds_of(name):
    random = np.random.default_rng(0)
    if name != "minilm":
        return {"input": random.standard_normal(IMAGE["input"], "float32")}
    ids = random.integers(1000, 30000, (1, 128))
    return dict(zip(TOKENS, (ids, (np.arange(128)[None] < 120).astype("int64"), 0 * ids)))


def serve(contender, name, path, tuning_seconds):
    """Answers with the time to load and the output, and then each line with a round's best time and the memory."""
    began = time.perf_counter()
    if contender == "onnxruntime":
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        model = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    else:
        import treadle

        model = treadle.onnx.load(path, SHAPES[name], **({"fast_math": True} if contender == "fast-math" else {}))
    feeds = feeds_of(name)
    model.run(None, feeds)
    took = time.perf_counter() - began
    if contender == "tuned":
        model.tune(float(tuning_seconds), verbose=False)
    print(json.dumps([took, model.run(None, feeds)[0].ravel().tolist()]), flush=True)
    for _ in sys.stdin:
        times, deadline = [], time.perf_counter() + SECONDS_A_ROUND
        while (start := time.perf_counter()) < deadline:
            model.run(None, feeds)
            times.append(time.perf_counter() - start)
        resident = int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1])
        print(json.dumps([min(times), statistics.median(times), resident / 1024]), flush=True)


class Contender:
    def __init__(self, *args, checkout=None):
        command, settings = [sys.executable, __file__, "--serve", *map(str, args)], environment_for(checkout)
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=settings)
        self.load, self.output = self.answer()

    def answer(self):
        answer = json.loads(self.process.stdout.readline())
        self.process.send_signal(signal.SIGSTOP)
        return answer

    def round(self):
        self.process.send_signal(signal.SIGCONT)
        print(file=self.process.stdin, flush=True)
        return self.answer()

    def close(self):
        self.process.send_signal(signal.SIGCONT)
        self.process.communicate()


def exported_class(path):
    """The class that the model's C gives, built with gcc alone."""
    import treadle

    with tempfile.TemporaryDirectory() as folder:
        treadle.onnx.load(path, IMAGE).export_c(folder)
        Path(folder, "main.c").write_text(EXPORT_MAIN)
        subprocess.run("gcc -O2 -march=native -fopenmp main.c model.c -lm".split(), cwd=folder, check=True)
        image = feeds_of("resnet18")["input"].tobytes()
        scores = subprocess.run("./a.out", input=image, capture_output=True, cwd=folder, check=True).stdout
    return np.frombuffer(scores, "float32").argmax()


def race(name, path, options):
    """Prints each contender's figures, and gives the ratio of each of Treadle's to ONNX Runtime."""
    contenders, ratios = {}, {}
    try:
        for own in ("onnxruntime", "cold", "cached", *["tuned"] * bool(options.tune)):
            contenders[own] = Contender(own, name, path, options.tune)
        if options.fast_math:
            contenders["fast-math"] = Contender("fast-math", name, path, 0)
        if options.beside:
            contenders["beside"] = Contender("beside", name, path, 0, checkout=options.beside)
        rounds = np.array([[own.round() for own in contenders.values()] for _ in range(options.rounds)])
    finally:
        for contender in contenders.values():
            contender.close()
    expected, best = np.array(contenders["onnxruntime"].output), rounds[:, :, 0].min(axis=0)
    for at, (own, contender) in enumerate(contenders.items()):
        error = np.abs(contender.output - expected).max() / np.abs(expected).max()
        if not error <= TOLERANCE:
            sys.exit(f"{name}: the {own} model is off by {error:.2g} of the largest output")
        ratios[own], typical = best[0] / best[at], np.median(rounds[:, 0, 1] / rounds[:, at, 1])
        print(
            f"  {name:12} {own:12}{best[at] * 1e3:7.2f} ms  {ratios[own]:.2f}× (by medians {typical:.2f}×)  "
            f"loaded in {contender.load:4.1f} s  {rounds[-1, at, 2]:4.0f} MiB "
            f"({rounds[-1, at, 2] / rounds[-1, 0, 2]:.2f}×)  error {error:.0e}",
            flush=True,
        )
    if name == "resnet18" and options.export:
        print(f"  {name:12} exported C gives class {exported_class(path)}, and ONNX Runtime {expected.argmax()}")
    return ratios


def report(rounds):
    """In a new process, since each model gets an empty cache."""
    subprocess.run([sys.executable, __file__], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(SHAPES)}; all by default")
    parser.add_argument("--folder", type=Path, default=Path("build/models"), help="where the files are kept")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--tune", type=float, default=120, metavar="SECONDS", help="for each model; 0 for none")
    parser.add_argument("--no-export", dest="export", action="store_false", help="leave out ResNet-18's C")
    add_variants(parser)
    options = parser.parse_args()
    if not all((options.folder / f"{name}.onnx").exists() for name in SHAPES):
        subprocess.run([sys.executable, Path(__file__).with_name("networks.py"), options.folder], check=True)
    results = []
    for name in options.models or SHAPES:
        with tempfile.TemporaryDirectory() as os.environ["TREADLE_CACHE_DIR"]:
            results.append(race(name, options.folder / f"{name}.onnx", options))
    for own in list(results[0])[2:]:
        print(f"  {own}: geometric mean {statistics.geometric_mean(ratios[own] for ratios in results):.2f}×")


if __name__ == "__main__":
    serve(*sys.argv[2:]) if sys.argv[1:2] == ["--serve"] else main()
