"""Compiles exports together with a C caller, and runs the result."""

import subprocess

import numpy as np

STRICT = ["-Wall", "-Wextra", "-Werror"]
SANITIZED = ["gcc", "-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-fopenmp", *STRICT]

_PRELUDE = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define CHECK(test) do { if (!(test)) { fprintf(stderr, "failed: %s\\n", #test); exit(1); } } while (0)
/* An allocation of exactly this size, so that a sanitizer sees any access past it. */
static inline void *input(size_t bytes) {
  void *memory = malloc(bytes);
  CHECK(fread(memory, 1, bytes, stdin) == bytes);
  return memory;
}
static inline void output(const void *memory, size_t bytes) { CHECK(fwrite(memory, 1, bytes, stdout) == bytes); }
"""


def run(command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def run_caller(folder, exports, body, inputs=(), compiler=SANITIZED, launcher=()):
    """Run `body` as `main`. It reads `inputs` with `input`; the float32 values that it gives `output` come back."""
    sources = [path for export in exports for path in export.write(folder) if path.suffix == ".c"]
    includes = "".join(f'#include "{export.name}.h"\n' * 2 for export in exports)
    (folder / "caller.c").write_text(f"{includes}{_PRELUDE}int main(void) {{\n{body}\nreturn 0;\n}}\n")
    run([*compiler, folder / "caller.c", *sources, "-o", folder / "caller", "-lm"])
    data = b"".join(array.tobytes() for array in inputs)
    return np.frombuffer(run([*launcher, folder / "caller"], input=data), "float32")


def call_plain(folder, export, function, inputs, shape, sizes=(), **options):
    names = [f"a{at}" for at in range(len(inputs))]
    size = 4 * int(np.prod(shape))
    lines = [f"float *{name} = (float *)input({array.nbytes});" for name, array in zip(names, inputs)]
    lines += [
        f"float *out = (float *)malloc({size});",
        f"CHECK({function}({', '.join([*names, 'out', *map(str, sizes)])}) == 0);",
        f"output(out, {size});",
        *(f"free({name});" for name in (*names, "out")),
    ]
    return run_caller(folder, [export], "\n".join(lines), inputs, **options).reshape(shape)


def call_packed(folder, export, function, inputs, shape, outputs=1, **options):
    """The callee allocates its `outputs`; the last comes back."""
    lines = []
    for at, array in enumerate(inputs):
        lines += [
            f"const int64_t shape{at}[] = {{{', '.join(map(str, array.shape))}}};",
            f"void *m{at} = input({array.nbytes});",
            f"treadle_buffer_t b{at} = treadle_describe(m{at}, TREADLE_FLOAT32, {array.ndim}, shape{at});",
        ]
    count = len(inputs) + outputs
    lines += [
        f"treadle_buffer_t b{at} = treadle_describe(NULL, TREADLE_UNSET, 0, NULL);" for at in range(len(inputs), count)
    ]
    lines += [
        f"treadle_value_t args[] = {{{', '.join(f'treadle_buffer(&b{at})' for at in range(count))}}};",
        f"{function}(args, {count});",
        f"CHECK({export.name}_status() == 0 && !*{export.name}_message());",
        f"output(b{count - 1}.memory, (size_t)treadle_buffer_bytes(&b{count - 1}));",
        *(f"treadle_buffer_free(&b{at});" for at in range(count)),
    ]
    return run_caller(folder, [export], "\n".join(lines), inputs, **options).reshape(shape)
