import json

import pytest

import treadle
from treadle import auto_scheduler, te
from treadle.errors import TreadleError
from treadle.reference import check_kernel


@auto_scheduler.register_workload
def product(n, factor=1):
    a, b, k = te.placeholder((n, n), name="A"), te.placeholder((n, n), name="B"), te.reduce_axis((0, n), "k")
    return [a, b, te.compute((n, n), lambda i, j: te.sum(a[i, k] * b[k, j] * float(factor), axis=k), "C")]


def task_of(*args):
    return auto_scheduler.SearchTask(func=product, args=args, target="llvm")


def results_in(log):
    return [result for _, result in auto_scheduler.load_records(log)]


def options(trials, log):
    callbacks = [auto_scheduler.RecordToFile(log)]
    return auto_scheduler.TuningOptions(trials, num_measures_per_round=2, measure_callbacks=callbacks, verbose=0)


@pytest.fixture(scope="module")
def classic_log(tmp_path_factory):
    task_of(32).tune(options(4, log := tmp_path_factory.mktemp("logs") / "log"))
    return log


def test_the_best_record_builds_and_prints_as_a_schedule(classic_log):
    task = task_of(32)
    schedule, tensors = task.apply_best(classic_log)
    check_kernel(treadle.build(schedule, tensors), tensors)
    printed = te.create_schedule(tensors[-1].op)
    exec(task.print_best(classic_log), {"s": printed, "te": te, "tvm": treadle, **{t.name: t for t in tensors}})
    check_kernel(treadle.build(printed, tensors), tensors)


def test_damaged_lines_are_skipped_by_number(classic_log, tmp_path):
    first, second = classic_log.read_text().splitlines()[:2]
    (log := tmp_path / "log").write_bytes("\r\n".join([first, "", first[:50], "[1]", second, ""]).encode())
    with pytest.warns(UserWarning) as said:
        assert len(results_in(log)) == 2
    assert ["line 3" in str(said[0].message), "line 4" in str(said[1].message), len(said)] == [True, True, 2]


@pytest.mark.parametrize("result", ["[1], 0, 1, NaN", "[1], 0, 1, 1e999", "[1], 0, NaN, 1", "[1e308, 1e308], 0, 1, 1"])
def test_a_record_whose_times_are_not_finite_is_skipped(classic_log, tmp_path, result):
    first = classic_log.read_text().splitlines()[0]
    (log := tmp_path / "log").write_text(
        json.dumps({**json.loads(first), "r": json.loads(f"[{result}]")}) + "\n" + first
    )
    with pytest.warns(UserWarning, match="line 1 is skipped"):
        auto_scheduler.measure_record.distill_record_file(log, tmp_path / "best")
    assert len(results_in(tmp_path / "best")) == 1


def test_each_reason_for_no_best_record_has_its_message(classic_log, tmp_path):
    with pytest.raises(TreadleError, match="does not exist"):
        task_of(32).apply_best(tmp_path / "log")
    with pytest.raises(TreadleError, match="no record for"):
        task_of(33).apply_best(classic_log)
    inp, _ = next(iter(auto_scheduler.load_records(classic_log)))
    auto_scheduler.save_records(tmp_path / "log", [inp], [auto_scheduler.MeasureResult([1e10], 4, "broken", 1, 1)])
    with pytest.raises(TreadleError, match="are failures; the last: broken"):
        task_of(32).apply_best(tmp_path / "log")


def test_the_task_scheduler_measures_every_task(tmp_path):
    tasks = [task_of(16), task_of(24)]
    auto_scheduler.TaskScheduler(tasks, callbacks=[]).tune(options(6, tmp_path / "log"))
    keys = {
        inp.task.workload_key for inp, result in auto_scheduler.load_records(tmp_path / "log") if not result.error_no
    }
    assert keys == {task.workload_key for task in tasks}


def test_a_seed_fixes_the_candidates():
    def proposed():
        policy = auto_scheduler.SketchPolicy(task_of(64), seed=3)
        return [[step.to_record() for step in inp.state.transform_steps] for inp in policy.propose(8, 0.0)]

    assert len(first := proposed()) == 8 and first == proposed()
