"""Tuning on a real Ray cluster, whose nodes are processes on this machine's loopback address."""

import collections
import os
import socket
import time

import pytest
from support.common import matmul
from support.models import Graph, require_match

import treadle
from treadle import auto_scheduler
from treadle.errors import TreadleError
from treadle.reference import check_kernel
from treadle.tuning.cluster import queue

TARGET = "llvm -num-cores=1"
on_cluster = pytest.mark.cluster


@pytest.fixture(scope="module")
def cluster():
    """A head with no CPUs of its own, and two nodes with one each."""
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")  # loopback only
    from ray.cluster_utils import Cluster

    made = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    for _ in range(2):
        made.add_node(num_cpus=1)
    yield made
    made.shutdown()


def refusal(**options):
    began = time.perf_counter()
    with pytest.raises(TreadleError) as raised:
        treadle.tune(matmul(8, 8, 8), verbose=False, **options)
    assert time.perf_counter() - began < 30
    return str(raised.value)


@on_cluster
def test_a_node_is_killed_and_another_joins(cluster, tmp_path, monkeypatch):
    receive, answered, killed, joined = queue.ClusterQueue._receive, collections.Counter(), [], []

    def watched(self, call):
        node, _, jobs, _ = self.calls[call]
        receive(self, call)
        answered[node.seat.node] += len(jobs) * (node.seat in self.nodes)
        if not killed and sum(answered.values()) > 8 and any(self.calls[other].jobs for other in node.calls):
            killed.extend(job for other in node.calls for job in self.calls[other].jobs)
            cluster.remove_node(next(own for own in cluster.worker_nodes if own.node_id == node.seat.node), False)
            joined.append(cluster.add_node(num_cpus=1).node_id)

    monkeypatch.setattr(queue.ClusterQueue, "_receive", watched)
    tensors, log = matmul(96, 80, 64), tmp_path / "log"
    kernel = treadle.tune(tensors, TARGET, trials=60, log=log, cluster=cluster.address, verbose=False)
    check_kernel(kernel, tensors)
    assert killed and answered[joined[0]] > 0
    records = list(auto_scheduler.load_records(log))
    candidates = [str(inp.notes["candidate"]) for inp, _ in records]
    assert len(records) == log.read_text().count("\n") and not any(result.error_no for _, result in records)
    # Each trial is there once, and then each leader's result in the final race.
    assert len(set(candidates[:60])) == 60 and len(candidates) == 64 and set(candidates[60:]) < set(candidates[:60])
    assert len({inp.notes["machine"] for inp, _ in records}) == 1
    assert "Tuned in 60 trials" in treadle.compile(tensors, TARGET).explain()


@on_cluster
def test_the_classic_builder_and_runner(cluster, tmp_path):
    task = auto_scheduler.SearchTask(
        compute_dag=auto_scheduler.ComputeDAG(matmul(24, 24, 24)), workload_key="m", target=TARGET
    )
    with auto_scheduler.Cluster(cluster.address) as nodes:
        callbacks = [auto_scheduler.RecordToFile(tmp_path / "log")]
        task.tune(
            auto_scheduler.TuningOptions(4, None, 4, 0, nodes.builder(), nodes.runner(min_repeat_ms=1), callbacks)
        )
    assert [result.error_no for _, result in auto_scheduler.load_records(tmp_path / "log")] == [0] * 4
    schedule, tensors = task.apply_best(tmp_path / "log")
    check_kernel(treadle.build(schedule, tensors), tensors)


@on_cluster
def test_a_model(cluster, capfd):
    g = Graph()
    proto = g.model(g.linear(g.Relu(g.linear(g.input("x", [32, 64]), 64, 96)), 96, 48))
    require_match(treadle.onnx.load(proto, target=TARGET).tune(20, cluster=cluster.address), proto)
    assert int(capfd.readouterr().err.split("Tuned in ")[1].split()[0]) > 2


@on_cluster
@pytest.mark.parametrize("target", ["llvm -num-cores=2", "llvm -mcpu=core2 -num-cores=1", "cuda -arch=sm_80"])
def test_no_node_matches(cluster, target):
    message = refusal(target=target, cluster=cluster.address)
    assert "can time kernels for" in message and message.count("cpus=1") == 2


@on_cluster
def test_another_release_on_the_nodes(cluster, monkeypatch):
    monkeypatch.setattr(queue, "release", lambda: "another")
    assert "another version of Treadle" in refusal(target=TARGET, cluster=cluster.address)


@on_cluster
def test_another_version_of_ray(cluster, monkeypatch):
    monkeypatch.setattr("ray.__version__", "2.0.0")
    assert "Version mismatch" in refusal(target=TARGET, cluster=cluster.address)


@on_cluster
def test_an_address_where_something_else_listens():
    """It comes last, since Ray goes on trying in the background."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "no answer within" in refusal(cluster=f"127.0.0.1:{silent.getsockname()[1]}")


def test_addresses_that_lead_nowhere():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "cannot reach a cluster" in refusal(cluster=f"127.0.0.1:{unused.getsockname()[1]}")
    assert all('"HOST:PORT"' in refusal(cluster=address) for address in ("head", "head:port", "http://head:1", ""))
