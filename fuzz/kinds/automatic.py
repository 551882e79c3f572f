"""The auto-scheduler: `compile`'s choice, the candidates that `tune` may try, and the classic sketches.

Every one of them must be accepted. A schedule that is planned for another CPU is built for this one, or else lowered
for its own and interpreted.
"""

from random import Random

from fuzz.computations import draw_program
from fuzz.networks import draw_network
from fuzz.program import Program
from fuzz.session import Session

WEIGHT = 4
BACKENDS = {"lowered": 25, "llvm": 62, "c": 3, "cuda": 10}
CPUS = (
    *(f"llvm -mtriple=x86_64-linux-gnu -mcpu={cpu}" for cpu in ("x86-64", "haswell", "skx", "sapphirerapids")),
    *(f"llvm -mtriple=aarch64-linux-gnu -mcpu={cpu}" for cpu in ("cortex-a53", "neoverse-v1")),
)
GPUS = ("cuda -arch=sm_75", "cuda -arch=sm_80", "cuda -arch=sm_90")


def program(rng: Random, budget: int) -> Program:
    if rng.random() < 0.3:
        return draw_program(rng, budget)
    return draw_network(rng, budget * (20 if budget < 50 else rng.choice([100, 100, 700])))


def draw(rng: Random, session: Session) -> None:
    backend, inputs = session.backend, session.program.inputs
    target = rng.choice(GPUS if backend == "cuda" else CPUS if backend == "lowered" else (*CPUS, *["llvm"] * 4))
    own = target if backend in ("cuda", "lowered") else backend
    way = rng.choice(["searched"] * 4 + ["sketched"] + ["compiled"] * 2 * (backend in ("llvm", "cuda")))
    constants = [given.names[0] for given in inputs if rng.random() < 0.7] if rng.random() < 0.35 else []
    strict, seed = rng.random() < 0.25, rng.randrange(1000)
    options = f"constants={constants}, hint={rng.choice([0, 1, 5, 64, 1000])}, strict={strict}"
    lines = [
        "from fuzz import candidates",
        f"target = {own!r}",
    ]
    # One NaN spreads through a product, and hides all else.
    lines.append(f"tame, widens = {rng.random() < 0.6}, {way != 'sketched'}")
    if way == "compiled":
        lines.append(f"run = candidates.compiled(args, target, {options})")
    elif way == "sketched":
        lines.append(f"s = candidates.sketched(args, {target!r}, seed={seed})")
    else:
        lines.append(f"s = candidates.searched(args, {target!r}, {seed}, threads={rng.choice([1, 2, 16])}, {options})")
        if constants and backend in ("llvm", "cuda"):
            lines.append(f"run = candidates.staged(s, args, target, {constants})")
    for line in lines:
        session.do(line, legal=True)
