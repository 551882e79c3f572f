"""Fits the costs of the CPU's tile model to this machine: `python benchmarks/fit_costs.py`.

It times several tilings of each of some drawn kernels, and adjusts the constants until the model ranks them as the
clock does. A third of the kernels are left out of the fit, and the report is on those. What it prints last is a line
for `COSTS` in `planner/cpu/costs.py`.
"""

import argparse
import dataclasses
import itertools
import random
import timeit

import numpy as np
from drawn import drawn_case

from treadle.driver.staging import build_staged
from treadle.kernel.request import spec_of
from treadle.planner.cpu import costs
from treadle.planner.cpu.candidates import as_batch
from treadle.planner.cpu.model import Model
from treadle.planner.devices import space_for
from treadle.runtime.ndarray import aligned_copy
from treadle.runtime.staged import prepared
from treadle.target.math_mode import Math

#: Tilings that are expected to be this many times slower than the best are not worth a measurement.
REACH = 1.5
#: What it costs to move a constant by a factor of e. That keeps those still which the measurements say little about.
STIFFNESS = 2e-4
FIELDS = [field.name for field in dataclasses.fields(costs.Costs)]
FITTED = FIELDS[: FIELDS.index("factored")]


@dataclasses.dataclass
class Measured:
    spec: object
    profile: object
    #: The roles and the decisions of each tiling, and the logarithm of its time.
    tilings: list
    times: np.ndarray

    def predicted(self):
        found = []
        for roles, own in itertools.groupby(self.tilings, lambda tiling: tiling[0]):
            batch = as_batch([decisions for _, decisions in own])
            found += list(Model(self.profile, roles, batch, self.spec.machine, self.spec.threads).estimate().elapsed)
        return np.log(found)


def measured(seed, count):
    """None unless one stage takes nearly all of the kernel's time."""
    case, rng = drawn_case(seed), random.Random(seed)
    tensors = case.define()
    arrays = [aligned_copy(np.ones(list(map(int, own.shape)), own.dtype)) for own in tensors]
    spec, constants = spec_of(tensors, None, {tensors[at]: arrays[at] for at in case.constants}, None, Math.STRICT)
    branch = (space := space_for(spec)).branch(0)
    if branch.times[stage := int(np.argmax(branch.times))] < 0.9 * sum(branch.times):
        return None
    near = [
        (roles, type(batch)(*(int(field[at]) for field in batch)))
        for roles, batch, cycles in branch.batches(stage)
        for at in np.flatnonzero(cycles < REACH * branch.times[stage])
    ]
    if len(near) < count:
        return None
    tilings, calls = sorted({space.start.stages[stage], *rng.sample(near, count - 1)}, key=repr), []
    for tiling in tilings:
        schedule = space.state(space.start.changed(stage, *tiling)).schedule
        built = build_staged(schedule, spec.arguments, spec.constants, spec.target, True)
        others = [own for at, own in enumerate(arrays) if at not in case.constants]
        calls.append((built.run, [*prepared(built.prepare, built.kept, constants), *others]))
    rounds = [[min(timeit.repeat(lambda: run(*given), number=1, repeat=5)) for run, given in calls] for _ in range(6)]
    return Measured(spec, branch.profiles[stage], tilings, np.log(np.min(rounds, 0)))


def errors(kernels):
    """The mean square of the error in the tilings' ratios, and the speed of the model's picks over the best ones'."""
    predictions = [own.predicted() for own in kernels]
    picks = [np.exp(own.times.min() - own.times[guess.argmin()]) for own, guess in zip(kernels, predictions)]
    return np.mean([np.var(guess - own.times) for own, guess in zip(kernels, predictions)]), picks


def fitted(kernels, name, sweeps):
    """Each constant in turn moves as long as that helps."""
    start = best = costs.costs_for(kernels[0].spec.machine)

    def loss(own):
        costs.COSTS[name] = own
        return errors(kernels)[0] + STIFFNESS * sum(np.log(getattr(own, at) / getattr(start, at)) ** 2 for at in FITTED)

    least = loss(best)
    for sweep, field, sign in itertools.product(range(sweeps), FITTED, (1, -1)):
        while True:
            value = float(f"{getattr(best, field) * 1.6 ** (sign / (sweep + 1)):.2g}")
            is_share = field.endswith("share") or field in ("exposed", "issued")
            if (is_share and value > 1) or (
                trial := loss(moved := dataclasses.replace(best, **{field: value}))
            ) >= least:
                break
            best, least = moved, trial
    costs.COSTS[name] = best
    return best


def report(label, kernels):
    square, picks = errors(kernels)
    reach = f"{np.mean(picks):.1%} of the best, {min(picks):.0%} at worst"
    print(f"{label}: off by {square**0.5:.1%}; its picks reach {reach}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kernels", type=int, default=60)
    parser.add_argument("--tilings", type=int, default=8, help="how many to time of each kernel")
    parser.add_argument("--sweeps", type=int, default=2)
    options = parser.parse_args()
    found = filter(None, (measured(seed, options.tilings) for seed in itertools.count(options.seed)))
    kernels = list(itertools.islice(found, options.kernels))
    held_out, name = kernels[::3], kernels[0].spec.machine.vector.name
    report(f"Before, on {len(held_out)} kernels", held_out)
    best = fitted([own for at, own in enumerate(kernels) if at % 3], name, options.sweeps)
    report("After, on the same, which it was not fitted on", held_out)
    changed = (f"{at}={getattr(best, at)}" for at in FITTED if getattr(best, at) != getattr(costs.Costs(), at))
    print(f'"{name}": Costs({", ".join(changed)}),')


if __name__ == "__main__":
    main()
