"""A model as C."""

import subprocess

import numpy as np
import pytest
from support.models import Graph, convolutional, feeds_for, parsed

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


OPEN = """(float[n, 2] x, int64 steps) => (y, found) <float[2, 2] w = {1, -1, 0.5, 2}, bool yes = {1}> {
    y = Loop(steps, yes, x) <body = step (int64 i, bool c, float[n, 2] u) => (bool d, float[n, 2] v) {
        d = Identity(c)  v = MatMul(u, w) }>
    r = Relu(y)  found = NonZero(r) }"""
OPEN_MAIN = """#include <stdio.h>
#include <stdlib.h>
#include "model.h"
int main(void) {
  const void *weights = model_load_weights("model.weights");
  const float x[] = {1, 2, -3, 4, 5, -6};
  const int64_t steps = 3;
  int64_t y_shape[2], found_shape[2], *found;
  float y[6];
  if (model_shapes(-1, y_shape) != MODEL_BAD_ARGUMENT || model_shapes(3, y_shape)) return 1;
  if (model(weights, x, &steps, y, &found, found_shape, 3)) return 2;
  for (int at = 0; at < y_shape[0] * y_shape[1]; ++at) printf("%g ", y[at]);
  for (int at = 0; at < found_shape[0] * found_shape[1]; ++at) printf("%d ", (int)found[at]);
  free(found);
  model_free_weights(weights);
  return 0;
}
"""
SIZED_MAIN = """#include <stdio.h>
#include <stdlib.h>
#include "model.h"
int main(void) {
  const void *weights = model_load_weights("model.weights");
  const float x[] = {1, 2, -3, 4, 5, -6};
  const size_t size = model_workspace_size(3);
  char *const workspace = malloc(size + 1);
  float y[9];
  if (model_with_workspace(weights, x, y, 3, workspace + 1, size - 1) != MODEL_NO_MEMORY) return 1;
  if (model_with_workspace(weights, x, y, 3, workspace + 1, size)) return 2;
  for (int at = 0; at < 9; ++at) printf("%g ", y[at]);
  free(workspace);
  model_free_weights(weights);
  return 0;
}
"""
SIZED = "(float[n, 2] x) => (y) { e = Softmax(x)  t = Transpose(e)  y = MatMul(e, t) }"


@pytest.mark.parametrize(("text", "main"), [(OPEN, OPEN_MAIN), (SIZED, SIZED_MAIN)], ids=["by data", "by shapes"])
def test_exported_c_takes_open_sizes(text, main, tmp_path):
    (model := treadle.onnx.load(parsed(text))).export_c(tmp_path, scalar=True)
    (tmp_path / "main.c").write_text(main)
    flags = "-std=c99 -pedantic -fsanitize=address,undefined -fno-sanitize-recover=all -Wall -Wextra -Werror"
    subprocess.run(f"gcc {flags} main.c model.c -lm".split(), cwd=tmp_path, check=True)
    printed = subprocess.run("./a.out", capture_output=True, cwd=tmp_path, check=True, text=True).stdout
    feeds = {"x": [[1, 2], [-3, 4], [5, -6]], "steps": 3}
    expected = model.run(None, {port.name: feeds[port.name] for port in model.get_inputs()})
    np.testing.assert_allclose(np.float32(printed.split()), np.concatenate([x.ravel() for x in expected]), rtol=1e-5)
