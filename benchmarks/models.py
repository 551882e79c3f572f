"""Times whole models beside ONNX Runtime and OpenVINO: `python benchmarks/models.py [MODEL ...]`.

The files come from `networks.py`, and their inputs from `feeds.py`. Each contender loads once, in a process of its own.
They take turns while the others are stopped, and the best time counts. Every answer is checked against ONNX Runtime's.
"""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from feeds import COMPARED, FEEDS, ORIGINALS, TOLERANCES
from variants import add_variants, environment_for

PEERS, SECONDS_A_ROUND, MAX_DISTANCE = ("onnxruntime", "openvino"), 0.2, 1.1


def loaded(contender, path, shapes=None):
    """A function from feeds to a list of outputs."""
    threads = len(os.sched_getaffinity(0))
    if contender == "onnxruntime":
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        model = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    elif contender == "openvino":
        sys.modules["openvino_telemetry"] = None  # without it, OpenVINO reports nothing
        import openvino

        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
        return lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple()
    else:
        import treadle

        model = treadle.onnx.load(path, shapes, **({"fast_math": True} if contender == "fast-math" else {}))
    return lambda feeds: model.run(None, feeds)


def serve(contender, name, path, folder):
    """Answers with the time to load. Then, for each line with the number of a case, with a round's best time."""
    (make, cases), began, runs = FEEDS[name], time.perf_counter(), {}
    run = None if contender in ("pinned", "beside") else loaded(contender, path)
    print(time.perf_counter() - began, flush=True)
    for at in map(int, sys.stdin):
        feeds, times = make(*cases[at]), []
        if at not in runs:
            runs[at] = run or loaded(contender, path, {key: array.shape for key, array in feeds.items()})
            np.savez(Path(folder, contender), *runs[at](feeds)[COMPARED.get(name, 0) :])
        deadline = time.perf_counter() + SECONDS_A_ROUND
        while (start := time.perf_counter()) < deadline:
            runs[at](feeds)
            times.append(time.perf_counter() - start)
        print(min(times), flush=True)


class Contender:
    """One that cannot load or run the model takes forever."""

    def __init__(self, *args, checkout=None, script=__file__):
        command, settings = [sys.executable, script, "--serve", *map(str, args)], environment_for(checkout)
        errors = subprocess.DEVNULL if args[0] == "openvino" else None
        self.process = subprocess.Popen(
            command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, env=settings
        )
        self.load = self.answer()

    def answer(self):
        answer = json.loads(self.process.stdout.readline() or "Infinity")
        self.process.send_signal(signal.SIGSTOP)
        return answer

    def round(self, case):
        self.process.send_signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(b"%d\n" % case)
        return self.answer()

    def close(self):
        self.process.send_signal(signal.SIGCONT)
        self.process.communicate()


def error_of(folder, contender):
    """The largest, as a share of the largest element of its output."""
    pairs = zip(*(np.load(Path(folder, f"{own}.npz")).values() for own in (contender, "onnxruntime")), strict=True)
    return max(np.abs(a - b).max() / np.abs(b).max() if a.shape == b.shape else np.inf for a, b in pairs)


def distance_of(folder, name, case):
    """From the float original, over ONNX Runtime's distance from it."""
    original = loaded("onnxruntime", model_file(ORIGINALS[name]))(FEEDS[name][0](*case))[0]
    ours, theirs = (np.load(Path(folder, f"{own}.npz"))["arr_0"] - original for own in ("treadle", "onnxruntime"))
    return np.linalg.norm(ours) / np.linalg.norm(theirs)


def race(name, path, options, folder):
    """Prints each case's figures, and gives its ratios."""
    others = [own for own in ("pinned", "fast-math", "beside") if getattr(options, own.replace("-", "_"))]
    contenders, results = {}, []
    (cold := Contender("treadle", name, path, folder)).close()
    try:
        for own in ("treadle", *PEERS, *others):
            contenders[own] = Contender(own, name, path, folder, checkout=options.beside if own == "beside" else None)
        print(f"{name}: loaded in {cold.load:.1f} s, and from the cache in {contenders['treadle'].load:.2f} s")
        for at, case in enumerate(FEEDS[name][1]):
            rounds = [[own.round(at) for own in contenders.values()] for _ in range(options.rounds)]
            best = dict(zip(contenders, np.min(rounds, 0)))
            errors = [error_of(folder, own) if best[own] < np.inf else np.inf for own in ("treadle", *others)]
            accuracy = f"error {errors[0]:.0e}"
            if name in ORIGINALS:
                accuracy = f"{(distance := distance_of(folder, name, case)):.2f}× as far from the original"
                if not distance <= MAX_DISTANCE:
                    sys.exit(f"{name} at {case} is {accuracy} as ONNX Runtime")
            elif not np.max(errors) <= TOLERANCES.get(name, 1e-3):
                sys.exit(f"{name} at {case} is off by {np.max(errors):.2g} of the largest output")
            ratios = {own: taken / best["treadle"] for own, taken in best.items() if own != "treadle"}
            listed = "  ".join(f"{own} {ratio:.2f}×" for own, ratio in ratios.items() if ratio < np.inf)
            print(f"  {case!s:18}{best['treadle'] * 1e3:8.2f} ms  over {listed}  {accuracy}", flush=True)
            results.append({"the faster peer": min(map(ratios.pop, PEERS)), **ratios})
    finally:
        for contender in contenders.values():
            contender.close()
    return results


def report(rounds):
    """In a new process, since each model gets an empty cache."""
    subprocess.run([sys.executable, __file__], check=True)


def model_file(name, folder=Path("build/models")):
    if not (path := folder / f"{name}.onnx").exists():
        subprocess.run([sys.executable, Path(__file__).with_name("networks.py"), folder, name], check=True)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(FEEDS)}; all by default")
    parser.add_argument("--folder", type=Path, default=Path("build/models"), help="where the files are kept")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--pinned", action="store_true", help="also race Treadle with each case's shapes fixed")
    add_variants(parser)
    options, results = parser.parse_args(), []
    for name in options.models or FEEDS:
        with tempfile.TemporaryDirectory() as os.environ["TREADLE_CACHE_DIR"], tempfile.TemporaryDirectory() as folder:
            results += race(name, model_file(name, options.folder), options, folder)
    for own in results[0]:
        ratios = [result[own] for result in results]
        print(f"Over {own}: geometric mean {statistics.geometric_mean(ratios):.2f}×, lowest {min(ratios):.2f}×")


if __name__ == "__main__":
    serve(*sys.argv[2:]) if sys.argv[1:2] == ["--serve"] else main()
