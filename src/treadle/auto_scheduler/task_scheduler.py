"""Shares one budget of trials among several tasks, giving the next round to the one that gains most."""

from __future__ import annotations

import os
import random
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from treadle.auto_scheduler.cost_model import LearnedModel, RandomModel
from treadle.auto_scheduler.measure import FAILED_COST
from treadle.auto_scheduler.measure_record import load_records
from treadle.auto_scheduler.rounds import Rounds, TuningOptions
from treadle.auto_scheduler.search_policy import PreloadMeasuredStates, SearchPolicy, SketchPolicy
from treadle.errors import ArgumentError

__all__ = ["LogEstimatedLatency", "PrintTableInfo", "TaskScheduler", "TaskSchedulerCallback"]


class TaskSchedulerCallback:
    def pre_tune(self, task_scheduler: TaskScheduler, task_id: int) -> None:
        """Called before each round."""

    def post_tune(self, task_scheduler: TaskScheduler, task_id: int) -> None:
        """Called after each round."""


class PrintTableInfo(TaskSchedulerCallback):
    def pre_tune(self, task_scheduler: TaskScheduler, task_id: int) -> None:
        if task_scheduler.tune_option.verbose:
            print(f"{'task':>6} {'best (ms)':>12} {'rounds':>7}")
            for at, (cost, rounds) in enumerate(zip(task_scheduler.best_costs, task_scheduler.task_cts)):
                print(
                    f"{at:6} {f'{cost * 1e3:.4g}' if cost < FAILED_COST else '-':>12} {rounds:7}"
                    f"{'  next' * (at == task_id)}"
                )


class LogEstimatedLatency(TaskSchedulerCallback):
    """Writes the elapsed time, the objective and the trials so far to a table, after each round."""

    def __init__(self, log_file: Any) -> None:
        self.log_file, self.is_started = Path(log_file), False

    def post_tune(self, task_scheduler: TaskScheduler, task_id: int) -> None:
        latency = f"{task_scheduler.cur_score * 1e3:.3f}" if task_scheduler.best_costs.max() < FAILED_COST else "N/A"
        with self.log_file.open("a" if self.is_started else "w") as log:
            fields = ("ElapsedTime(s)", f"{time.time() - task_scheduler.tic:.0f}", "EstimatedLatency(ms)", latency)
            print(*fields, "Trials", task_scheduler.ct, sep="\t", file=log)
        self.is_started = True


class TaskScheduler:
    """Minimises `objective_func(costs)`, by default the weighted sum of the tasks' best times."""

    def __init__(
        self,
        tasks: Sequence[Any],
        task_weights: Sequence[float] | None = None,
        objective_func: Callable[[Any], float] | None = None,
        strategy: str = "gradient",
        load_model_file: Any = None,
        load_log_file: Any = None,
        alpha: float = 0.2,
        beta: float = 2,
        gamma: float = 0.5,
        backward_window_size: int = 3,
        callbacks: Sequence[Any] | None = None,
    ) -> None:
        weights = np.ones(len(tasks)) if task_weights is None else np.array(task_weights, float)
        if not tasks or len(weights) != len(tasks) or strategy not in ("gradient", "round-robin"):
            raise ArgumentError(
                'a TaskScheduler needs tasks, a weight for each, and the strategy "gradient" or "round-robin"'
            )
        self.tasks, self.strategy, self.alpha, self.window = list(tasks), strategy, alpha, backward_window_size
        self.objective_func = objective_func or (lambda costs: float(weights @ costs))
        self.load_model_file, self.load_log_file = load_model_file, load_log_file
        self.callbacks = (
            [PrintTableInfo(), LogEstimatedLatency("total_latency.tsv")] if callbacks is None else list(callbacks)
        )
        self.best_costs = np.full(len(tasks), FAILED_COST)
        #: For each task: its rounds so far, and its best cost after each.
        self.task_cts, self.history = [0] * len(tasks), [list[float]() for _ in tasks]
        self.dead_tasks: set[int] = set()
        self.ct, self.tic, self.tune_option = 0, time.time(), TuningOptions()

    @property
    def cur_score(self) -> float:
        return self.objective_func(self.best_costs)

    def _policies(self, given: Any, params: Mapping[str, Any] | None) -> list[SearchPolicy]:
        if not isinstance(given, str) and len(given) == len(self.tasks):
            return list(given)
        if given not in ("default", "sketch.xgb", "sketch.random"):
            raise ArgumentError(
                f'search_policy is "sketch.xgb", "sketch.random" or a policy for each task, got {given!r}'
            )
        model = RandomModel() if given == "sketch.random" else LearnedModel(model_file=self.load_model_file)
        if isinstance(model, LearnedModel) and self.load_model_file and os.path.exists(self.load_model_file):
            model.load(self.load_model_file)
        preload = [PreloadMeasuredStates(self.load_log_file)] if self.load_log_file else []
        return [SketchPolicy(task, model, params, None, self.tune_option.verbose, preload) for task in self.tasks]

    def _restore(self, per_round: int) -> None:
        number, counts = {task.workload_key: at for at, task in enumerate(self.tasks)}, [0] * len(self.tasks)
        for inp, result in load_records(self.load_log_file) if self.load_log_file else ():
            at = number.get(inp.task.workload_key)
            if at is not None and inp.task.target.kind == self.tasks[at].target.kind:
                counts[at] += 1
                self.best_costs[at] = min(self.best_costs[at], result.seconds or FAILED_COST)
        for at in (at for at, count in enumerate(counts) if count and not self.task_cts[at]):
            self.task_cts[at], self.history[at] = -(-counts[at] // per_round), [self.best_costs[at]]

    def _gradient(self, at: int) -> float:
        """How much the objective should fall in one more round of a task: as lately, and as it may yet."""
        cost, lowered = self.best_costs[at], self.best_costs.copy()
        lowered[at] -= cost * 1e-3
        slope = (self.cur_score - self.objective_func(lowered)) / (cost * 1e-3)
        history = self.history[at]
        lately = (history[-1] - history[-1 - self.window]) / self.window if len(history) > self.window else 0
        return slope * (self.alpha * lately - (1 - self.alpha) * cost / self.task_cts[at])

    def note_round(self, at: int, trials: int, best: float, is_last: bool) -> None:
        """Count a round of a task, after which its best cost is `best`."""
        self.ct, self.task_cts[at] = self.ct + trials, self.task_cts[at] + 1
        self.best_costs[at] = min(self.best_costs[at], best)
        self.history[at].append(self.best_costs[at])
        self.dead_tasks.update([at] * is_last)

    def next_task(self, last: int = -1) -> int:
        alive = [at for at in range(len(self.tasks)) if at not in self.dead_tasks]
        if self.strategy == "round-robin":
            return next((at for at in alive if at > last), alive[0])
        gradients = list(map(self._gradient, alive))
        return random.choice(alive) if min(gradients) == max(gradients) else alive[int(np.argmin(gradients))]

    def tune(
        self,
        tune_option: TuningOptions,
        search_policy: Any = "default",
        search_policy_params: Mapping[str, Any] | None = None,
        adapative_training: bool = False,
        per_task_early_stopping: int | None = None,
    ) -> None:
        budget, self.tune_option, self.ct, self.tic = tune_option.num_measure_trials, tune_option, 0, time.time()
        per_round = min(tune_option.num_measures_per_round, budget // len(self.tasks))
        if per_round < 1:
            raise ArgumentError(f"{budget} trials are too few for {len(self.tasks)} tasks; each needs at least one")
        self._restore(per_round)
        rounds = [Rounds(policy, tune_option) for policy in self._policies(search_policy, search_policy_params)]

        def tune_task(at: int) -> None:
            for callback in self.callbacks:
                callback.pre_tune(self, at)
            measured = rounds[at].run(min(per_round, budget - self.ct), self.ct / budget)
            self.note_round(
                at, measured, rounds[at].best, not measured or rounds[at].has_stalled(per_task_early_stopping)
            )
            for callback in self.callbacks:
                callback.post_tune(self, at)

        for at in [at for at, count in enumerate(self.task_cts) if not count]:
            tune_task(at)
        last, best, trials_at_best = -1, self.cur_score, self.ct
        while self.ct < budget and len(self.dead_tasks) < len(self.tasks):
            tune_task(last := self.next_task(last))
            if self.cur_score < best:
                best, trials_at_best = self.cur_score, self.ct
            elif (
                0 < (tune_option.early_stopping or 0) <= self.ct - trials_at_best
                and self.best_costs.max() < FAILED_COST
            ):
                break
