"""Policies: they propose states, and are told how those measured."""

from __future__ import annotations

import functools
import heapq
import os
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from treadle.auto_scheduler.cost_model import LearnedModel, PythonBasedModel, RandomModel
from treadle.auto_scheduler.loop_state import State, StateObject
from treadle.auto_scheduler.measure import MeasureInput, MeasureResult
from treadle.auto_scheduler.measure_record import load_records
from treadle.auto_scheduler.sketches import filling
from treadle.auto_scheduler.sketches.rules import Outcome, Rule, Turn, enumerate_sketches
from treadle.errors import ArgumentError
from treadle.planner.devices import space_for
from treadle.tuning.learner import Learner

__all__ = ["EmptyPolicy", "PreloadCustomSketchRule", "PreloadMeasuredStates", "SearchPolicy", "SketchPolicy"]

#: How many states a cost model chooses each measured one from.
CHOICES = 4


class SearchPolicy:
    def __init__(self, task: Any, verbose: int = 1, init_search_callbacks: Sequence[Any] | None = None) -> None:
        self.search_task, self.verbose = task, verbose
        self.custom_rules: list[Rule] = []
        for callback in init_search_callbacks or ():
            callback.attach(self)

    def set_verbose(self, verbose: int) -> None:
        self.verbose = verbose

    def propose(self, count: int, progress: float) -> list[MeasureInput]:
        """Up to `count` states to measure, with this share of the budget spent. None ends the search."""
        raise NotImplementedError

    def observe(self, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult], is_new: bool = True) -> None:
        """Take note of measurements. Those that are not new come from a log."""


class EmptyPolicy(SearchPolicy):
    """Measures the plain loops on every trial."""

    def __init__(self, task: Any, init_search_callbacks: Sequence[Any] | None = None) -> None:
        super().__init__(task, 1, init_search_callbacks)

    def propose(self, count: int, progress: float) -> list[MeasureInput]:
        return [MeasureInput(self.search_task, self.search_task.compute_dag.init_state) for _ in range(count)]


class PreloadMeasuredStates:
    """Records of the task in this log count as measured, and the search goes on from them."""

    def __init__(self, filename: Any) -> None:
        self.filename = filename

    def attach(self, policy: SearchPolicy) -> None:
        task = policy.search_task
        for inp, result in load_records(self.filename) if os.path.exists(self.filename) else ():
            if (inp.task.workload_key, inp.task.target.kind) == (task.workload_key, task.target.kind):
                policy.observe([inp], [result], is_new=False)


class PreloadCustomSketchRule:
    """A rule that is tried before the built-in ones. Both functions get `(policy, state, stage_id)`."""

    PASS, APPLY, APPLY_AND_SKIP_REST = range(3)

    def __init__(
        self,
        meet_condition_func: Callable[..., int],
        apply_func: Callable[..., Any],
        rule_name: str = "CustomSketchRule",
    ) -> None:
        self.meets, self.apply, self.rule_name = meet_condition_func, apply_func, rule_name

    def attach(self, policy: SearchPolicy) -> None:
        def rule(turn: Turn) -> Outcome | None:
            raw, dag = turn.state.state_object, policy.search_task.compute_dag
            if (verdict := self.meets(policy, raw, turn.s)) == self.PASS:
                return None
            following = [(State(state, dag), int(s)) for state, s in self.apply(policy, raw, turn.s)]
            return Outcome(following, verdict == self.APPLY_AND_SKIP_REST)

        policy.custom_rules.append(rule)


class SketchPolicy(SearchPolicy):
    """Searches the space that `compile` picks from or, given custom rules, the sketches that they lead to.

    The parameters for population and generations are hints.
    """

    DEFAULT_PARAMS: ClassVar[dict[str, Any]] = {
        "eps_greedy": 0.05,
        "retry_search_one_round_on_empty": 1,
        "sample_init_min_population": 50,
        "sample_init_use_measured_ratio": 0.2,
        "evolutionary_search_population": 2048,
        "evolutionary_search_num_iters": 4,
        "evolutionary_search_mutation_prob": 0.85,
        "cpu_multi_level_tiling_structure": "SSRSRS",
        "gpu_multi_level_tiling_structure": "SSSRRSRS",
        "max_innermost_split_factor": 64,
        "max_vectorize_size": 16,
        "disable_change_compute_location": 0,
    }

    def __init__(
        self,
        task: Any,
        program_cost_model: PythonBasedModel | None = None,
        params: Mapping[str, Any] | None = None,
        seed: int | None = None,
        verbose: int = 1,
        init_search_callbacks: Sequence[Any] | None = None,
    ) -> None:
        self.params, self.seed, self.generator = {**self.DEFAULT_PARAMS, **(params or {})}, seed, random.Random(seed)
        self.model = RandomModel(seed) if program_cost_model is None else program_cost_model
        #: The hashes of the steps of every state that has been proposed or measured.
        self._known: set[int] = set()
        self._leaders: list[tuple[float, StateObject]] = []
        super().__init__(task, verbose, init_search_callbacks)

    @functools.cached_property
    def learner(self) -> Learner:
        task = self.search_task
        if task.target.kind.name not in ("llvm", "cuda"):
            raise ArgumentError(
                f"there is no back end to measure with for the target {task.target.kind.name}; use 'llvm' or 'cuda'"
            )
        return Learner(space_for(task.spec()), self.seed)

    def generate_sketches(self, print_for_debug: bool = False) -> list[StateObject]:
        sketches = enumerate_sketches(self.search_task, self.params, self.custom_rules)
        if print_for_debug:
            print(*(f"Sketch {at}\n{sketch}" for at, sketch in enumerate(sketches)), sep="\n")
        return sketches

    @functools.cached_property
    def _sketches(self) -> list[StateObject]:
        return self.generate_sketches()

    def _samples(self, count: int) -> list[StateObject]:
        task, found = self.search_task, dict[str, StateObject]()
        for _ in range(4 * count if self._sketches else 0):
            sketch = self.generator.choice(self._sketches)
            if (state := filling.sample(task, sketch, self.generator, self.params)) is not None:
                found.setdefault(str(state), state)
            if len(found) == count:
                break
        return list(found.values())

    def sample_initial_population(self) -> list[StateObject]:
        """Distinct, complete states of the classic sketches."""
        return self._samples(self.params["sample_init_min_population"])

    def _best_first(self, states: Sequence[Any]) -> list[int]:
        scores = np.array(self.model.predict(self.search_task, states), float) if states else np.zeros(0)
        return [int(at) for at in np.argsort(-scores, kind="stable") if scores[at] > -np.inf]

    def evolutionary_search(self, init_populations: Sequence[Any], out_size: int) -> list[StateObject]:
        """The best distinct states among these and their descendants, best first."""
        dag = self.search_task.compute_dag
        population = [State(state, dag).state_object for state in init_populations]
        for _ in range(self.params["evolutionary_search_num_iters"] if population else 0):
            count = min(self.params["evolutionary_search_population"], 2 * out_size)
            parents = self.generator.choices(population, k=count)
            children = (filling.mutate(self.search_task, parent, self.generator) for parent in parents)
            everyone = list({str(state): state for state in (*population, *filter(None, children))}.values())
            population = [everyone[at] for at in self._best_first(everyone)[: max(out_size, 2)]] or everyone
        return [population[at] for at in self._best_first(population)[:out_size]]

    def _from_sketches(self, count: int) -> list[MeasureInput]:
        start = [*self._samples(CHOICES * count // 2), *(state for _, state in self._leaders)]
        return [MeasureInput(self.search_task, state) for state in self.evolutionary_search(start, CHOICES * count)]

    def _from_space(self, count: int, progress: float) -> list[MeasureInput]:
        has_own_model = type(self.model) is not RandomModel and not isinstance(self.model, LearnedModel)
        candidates = self.learner.propose(count * (CHOICES if has_own_model else 1), progress)
        states = [StateObject(state.steps, state) for state in map(self.learner.space.state, candidates)]
        inputs = [MeasureInput(self.search_task, state, {"candidate": c}) for state, c in zip(states, candidates)]
        return [inputs[at] for at in self._best_first([inp.state for inp in inputs])] if has_own_model else inputs

    def propose(self, count: int, progress: float) -> list[MeasureInput]:
        fresh: list[MeasureInput] = []
        for _ in range(CHOICES):
            found = self._from_sketches(count) if self.custom_rules else self._from_space(count - len(fresh), progress)
            for inp in found:
                if len(fresh) < count and (key := hash(inp.state.transform_steps)) not in self._known:
                    self._known.add(key)
                    fresh.append(inp)
            if len(fresh) == count:
                break
        return fresh

    def observe(self, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult], is_new: bool = True) -> None:
        if is_new:
            self.model.update(inputs, results)
        for inp, result in zip(inputs, results):
            self._known.add(hash(steps := inp.state.transform_steps))
            if "candidate" in inp.notes and (candidate := self.learner.space.decode(inp.notes["candidate"])):
                self.learner.observe(candidate, result.seconds)
            elif result.seconds is not None and filling.bounded(self.search_task.compute_dag, steps):
                entries = [*self._leaders, (result.seconds, inp.state)]
                self._leaders = heapq.nsmallest(CHOICES, entries, key=lambda entry: entry[0])
