"""What a worker does. A spec reaches it as serialised IR, so it imports nothing of the user's."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle import nd
from treadle.driver.staging import build_staged
from treadle.errors import TreadleError
from treadle.planner.spec import Spec
from treadle.planner.state import replayed
from treadle.planner.steps import Step
from treadle.reference.check import Checker, WrongResult, random_inputs
from treadle.runtime.module import Module
from treadle.runtime.native import set_num_threads
from treadle.runtime.ndarray import aligned_copy
from treadle.runtime.staged import Staged, prepared
from treadle.runtime.timing import time_calls
from treadle.tuning.workers.answers import Failure, JobFailed

#: What `Staged.to_record` gives.
Code = tuple[dict[str, Any], bytes]

#: A candidate whose first run is this many times slower than the yardstick is not run again.
CLEARLY_SLOW = 1.6
FLUSHED_BYTES, MAX_COPIES = 128 << 20, 8


#: A final race has at least so many rounds, and a winner must lead in this share of them.
FINAL_ROUNDS, SURE = 7, 0.8


def build(spec: Spec, steps: Sequence[Step]) -> Code:
    try:
        schedule = replayed(spec.tensors, steps).schedule
    except Exception as error:
        raise JobFailed(Failure.BAD_STEPS, error) from error
    data, code = build_staged(schedule, spec.arguments, spec.constants, spec.target, spec.check_bounds).to_record()
    return {**data, "source": ""}, code


_checkers: dict[Spec, Checker] = {}


class _Verified(NamedTuple):
    """A kernel that has given the right answer, and the arguments that it did so for."""

    module: Module
    constants: Sequence[Any]
    args: Sequence[Any]

    def timer(self, args: Sequence[Any], cycled_bytes: int) -> Callable[[int], float]:
        """What gives the seconds of one call, in a batch of so many."""
        if self.module.type_key != "cuda":
            # Copies of the constants take turns, so that they come from as far away as they will in a model.
            count = min(cycled_bytes // (1 + sum(array.nbytes for array in self.constants)), MAX_COPIES)
            sets = [self.constants, *(list(map(aligned_copy, self.constants)) for _ in range(count - 1))]
            calls = itertools.cycle([functools.partial(self.module.entry_func, *own, *args) for own in sets])
            return functools.partial(_timed, (lambda: next(calls)()) if count > 1 else next(calls))
        name, given = self.module.signatures[0].name, [*map(_on_gpu, self.constants), *args]
        return lambda number: self.module.time_evaluator(name, nd.cuda(), number)(*given).min


def _on_gpu(value: Any) -> Any:
    return nd.array(value, nd.cuda()) if isinstance(value, np.ndarray) else value


@contextlib.contextmanager
def _faults(spec: Spec) -> Iterator[None]:
    try:
        yield
    except WrongResult as error:
        raise JobFailed(Failure.WRONG_RESULT, error) from error
    except TreadleError as error:
        raise JobFailed(Failure.DEVICE_FAULT if spec.gpu else Failure.ERROR, error) from error


def _verified(spec: Spec, code: Code, given: dict[str, np.ndarray]) -> _Verified:
    if spec not in _checkers or given:
        inputs = random_inputs(spec.arguments, spec.sizes)
        inputs.update({key: given[key.name] for key in inputs if key.name in given})
        _checkers.clear()
        _checkers[spec] = Checker(spec.arguments, inputs)
    set_num_threads(spec.threads)
    (prepare, kept, module), count, checker = Staged.from_record(spec.machine, *code), spec.constants, _checkers[spec]
    constants = prepared(prepare, kept, [checker.inputs[t] for t in spec.arguments[:count]])
    return _Verified(module, constants, checker.check(lambda *args: module(*constants, *args[count:]))[count:])


def run(
    spec: Spec,
    code: Code,
    given: dict[str, np.ndarray],
    number: int,
    repeat: int,
    min_repeat_ms: float,
    flush: bool,
    cooldown: float = 0,
) -> list[float]:
    """Check a kernel, then time it as the classic runner does."""
    time.sleep(cooldown)
    with _faults(spec):
        module, constants, args = _verified(spec, code, given)
        if module.type_key == "cuda":
            timer = module.time_evaluator(module.signatures[0].name, nd.cuda(), number, repeat, min_repeat_ms)
            return list(timer(*constants, *args).results)
    call = functools.partial(module.entry_func, *constants, *args)
    if not flush:
        return list(time_calls(call, number, repeat, min_repeat_ms).results)
    costs, ballast = [], np.zeros(FLUSHED_BYTES, np.uint8)
    for _ in range(repeat):
        ballast += 1
        costs.append(_timed(call, 1))
    return costs


def _timed(call: Callable[[], object], number: int) -> float:
    start = time.perf_counter()
    for _ in range(number):
        call()
    return (time.perf_counter() - start) / number


def race(spec: Spec, codes: Sequence[Code], seconds: float, is_final: bool) -> tuple[float, list[float]]:
    """Check kernels, then time them in alternating rounds on the same arrays for about `seconds`.

    Gives the best time of the first, which is the yardstick, and each kernel's median ratio to it. Both
    meet the same noise in a round, so the ratio holds still when the machine's speed does not. A final race gives
    the ratio that most rounds keep under, so that only a win that stands clear of the noise counts.
    """
    with _faults(spec):
        verified = [_verified(spec, code, {}) for code in codes]
        args = list(map(_on_gpu, verified[0].args)) if verified[0].module.type_key == "cuda" else verified[0].args
        timers = [kernel.timer(args, spec.cycled_bytes) for kernel in verified]
        deadline, rounds = time.perf_counter() + seconds, [[timer(1) for timer in timers]]
        number = math.ceil(2e-4 / max(min(rounds[0]), 1e-7))
        if number > 1:  # a single run of a tiny kernel mostly measures the wake-up of its threads
            rounds = [[timer(number) for timer in timers]]
        while (is_final or rounds[0][-1] < CLEARLY_SLOW * rounds[0][0]) and (
            len(rounds) < (FINAL_ROUNDS if is_final and min(rounds[0]) < seconds else 2)
            or time.perf_counter() < deadline
        ):
            rounds.append([timer(number) for timer in timers])
    times = np.array(rounds)
    return float(times[:, 0].min()), np.quantile(times / times[:, :1], SURE if is_final else 0.5, axis=0).tolist()
