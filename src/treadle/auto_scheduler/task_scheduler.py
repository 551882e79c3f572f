"""Shares one budget of trials among several tasks, giving the next round to the one that gains most."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from treadle.auto_scheduler.cost_model import LearnedModel, RandomModel
from treadle.auto_scheduler.measure_record import load_records
from treadle.auto_scheduler.rounds import NoQueue, Rounds, TuningOptions
from treadle.auto_scheduler.search_policy import PreloadMeasuredStates, SearchPolicy, SketchPolicy
from treadle.errors import ArgumentError
from treadle.tuning.log import FAILED_COST
from treadle.tuning.loop import Allocation, Budget, explore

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


class _Announced(Rounds):
    """Rounds that the scheduler's callbacks hear of."""

    announce: Callable[[], object]

    def launch(self, count: int, progress: float, seconds_left: float) -> int:
        self.announce()
        return super().launch(count, progress, seconds_left)


class TaskScheduler(Allocation):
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
        objective = objective_func or (lambda costs: float(weights @ costs))
        super().__init__(len(tasks), objective, strategy == "round-robin", alpha, backward_window_size)
        self.tasks, self.strategy, self.objective_func = list(tasks), strategy, objective
        self.load_model_file, self.load_log_file = load_model_file, load_log_file
        self.callbacks = (
            [PrintTableInfo(), LogEstimatedLatency("total_latency.tsv")] if callbacks is None else list(callbacks)
        )
        self.task_cts, self.dead_tasks = self.rounds, self.retired
        self.tic, self.tune_option, self._running = time.time(), TuningOptions(), list[_Announced]()
        #: The best objective so far, and the trials that it took.
        self._best = self.cur_score, 0

    @property
    def best_costs(self) -> np.ndarray:
        return self.costs

    @best_costs.setter
    def best_costs(self, costs: Sequence[float]) -> None:
        self.costs = np.array(costs, float)

    @property
    def ct(self) -> int:
        return sum(rounds.trials for rounds in self._running)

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

    def _before_round(self, at: int) -> None:
        for callback in self.callbacks:
            callback.pre_tune(self, at)

    def note_round(self, at: int, cost: float | None, is_last: bool) -> None:
        super().note_round(at, cost, is_last)
        for callback in self.callbacks:
            callback.post_tune(self, at)
        if self.cur_score < self._best[0] or not all(self.rounds):
            self._best = self.cur_score, self.ct
        elif 0 < (self.tune_option.early_stopping or 0) <= self.ct - self._best[1] and self.costs.max() < FAILED_COST:
            self.retired.update(range(len(self.tasks)))

    def tune(
        self,
        tune_option: TuningOptions,
        search_policy: Any = "default",
        search_policy_params: Mapping[str, Any] | None = None,
        adapative_training: bool = False,
        per_task_early_stopping: int | None = None,
    ) -> None:
        budget, self.tune_option, self.tic = tune_option.num_measure_trials, tune_option, time.time()
        per_round = min(tune_option.num_measures_per_round, budget // len(self.tasks))
        if per_round < 1:
            raise ArgumentError(f"{budget} trials are too few for {len(self.tasks)} tasks; each needs at least one")
        self._restore(per_round)
        policies = self._policies(search_policy, search_policy_params)
        self._running = [_Announced(policy, tune_option, per_task_early_stopping) for policy in policies]
        for at, rounds in enumerate(self._running):
            rounds.announce = functools.partial(self._before_round, at)
        self._best = self.cur_score, 0
        self.retired.clear()
        explore(self._running, self, NoQueue(), Budget(trials=budget), round_size=per_round)
