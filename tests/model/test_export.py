"""A model as C."""

import subprocess

import numpy as np
import pytest
from support.models import Graph, convolutional, feeds_for

import treadle

MAIN = """#include <stdio.h>
#include "net.h"
int main(int count, char **args) {
  static float x[3 * 20 * 20], y[5];
  const void *weights = net_load_weights(args[count - 1]);
  if (!weights) return 7;
  if (fread(x, sizeof x, 1, stdin) != 1 || net(weights, x, y)) return 1;
  net_free_weights(weights);
  return fwrite(y, sizeof y, 1, stdout) != 1;
}
"""


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["-O1 -fopenmp -fsanitize=address", "-std=c99 -pedantic"])
def test_exported_c_builds_alone_and_takes_only_its_own_weights(flags, tmp_path):
    model = treadle.onnx.load(convolutional(), {"batch": 1})
    model.export_c(tmp_path, "net", scalar="c99" in flags)
    (tmp_path / "main.c").write_text(MAIN)
    subprocess.run(f"gcc {flags} -Wall -Wextra -Werror main.c net.c -lm".split(), cwd=tmp_path, check=True)
    feeds, weights = feeds_for(model), (tmp_path / "net.weights").read_bytes()

    def run(data):
        (tmp_path / "given").write_bytes(data)
        return subprocess.run(["./a.out", "given"], input=feeds["image"].tobytes(), capture_output=True, cwd=tmp_path)

    np.testing.assert_allclose(np.frombuffer(run(weights).stdout, "float32"), model.run(None, feeds)[0][0], atol=1e-5)
    assert [run(data).returncode for data in (weights[:-1], weights[:30] + b"?" + weights[31:])] == [7, 7]


@pytest.mark.parametrize(("name", "prefix"), [("FILE", ""), ("n" * 58, "p" * 55)], ids=["taken", "long"])
def test_exported_c_builds_whatever_its_names_are(name, prefix, tmp_path):
    g = Graph()
    inputs = [g.input(own, [3]) for own in ("memcmp", "BUFSIZ", "SEEK_SET", "weights", "a/b", "a:b", '*/"')]
    (proto := g.model(g.Sum(*inputs), inputs[0])).graph.node[0].name = "*/ not code\n"
    treadle.onnx.load(proto).export_c(tmp_path, name, prefix=prefix, scalar=True)
    subprocess.run(["gcc", "-fsyntax-only", "-Wall", "-Werror", tmp_path / f"{name}.c"], check=True)
