"""The few things that are asked of Ray: which nodes there are, and calls on an actor that holds one."""

from __future__ import annotations

import concurrent.futures
import logging
import os
import socket
import threading
import urllib.parse
from collections.abc import Sequence
from typing import Any, NamedTuple

from treadle.errors import ArgumentError, TreadleError
from treadle.tuning.cluster.node import Node

REACH_SECONDS, JOIN_SECONDS = 4, 20


class Lost(Exception):
    """A call has no answer, since its node or its actor is gone."""


class Seat(NamedTuple):
    """A whole node, or one of its GPUs with an equal share of its CPUs."""

    node: str
    number: int
    host: str
    cpus: int
    has_gpu: bool


def _require_reachable(address: str) -> None:
    try:
        parts = urllib.parse.urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port or parts.scheme not in ("", "ray"):
        raise ArgumentError(f'a cluster\'s address is "HOST:PORT", "ray://HOST:PORT" or "auto", got {address!r}')
    try:
        socket.create_connection((host, port), REACH_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise TreadleError(
            f"cannot reach a cluster at {address}: {error}; check the address that `ray start --head` printed"
        ) from None


class Connection:
    def __init__(self, address: str) -> None:
        if not isinstance(address, str):
            raise ArgumentError(f'cluster is the address of a Ray cluster, such as "head:6379", got {address!r}')
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        try:
            import ray
        except ImportError:
            raise TreadleError("tuning on a cluster needs Ray; install Treadle with its extra `ray`") from None
        self.ray, self.address, self.is_own = ray, address, not ray.is_initialized()
        if self.is_own:
            self._join()
        elif address not in ("auto", joined := ray.get_runtime_context().gcs_address):
            raise ArgumentError(f'this process has joined the cluster at {joined} already; use cluster="auto" for it')
        self.actor: Any = ray.remote(Node)

    def _join(self) -> None:
        """Ray retries for minutes, so it connects in a thread that can be left behind."""
        if self.address != "auto":
            _require_reachable(self.address)
        outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()

        def join() -> None:
            try:
                outcome.set_result(self.ray.init(self.address, logging_level=logging.ERROR, log_to_driver=False))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=join, daemon=True).start()
        try:
            outcome.result(JOIN_SECONDS)
        except Exception as error:
            if outcome.done():
                self.ray.shutdown()
            reason = str(error) if outcome.done() else f"no answer within {JOIN_SECONDS} s"
            raise TreadleError(
                f"cannot join the cluster at {self.address}: {reason}\nIt must be a Ray head, with the same versions "
                "of Ray and Python as here, and this computer must be one of its nodes unless the address is ray://"
            ) from None

    def seats(self, wants_gpus: bool) -> list[Seat]:
        found = []
        for node in (node for node in self.ray.nodes() if node["Alive"]):
            cpus, gpus = int(node["Resources"].get("CPU", 0)), int(node["Resources"].get("GPU", 0)) * wants_gpus
            count = min(gpus or 1, cpus)
            found += [Seat(node["NodeID"], at, node["NodeName"], cpus // count, gpus > 0) for at in range(count)]
        return found

    def take(self, seat: Seat) -> Any:
        """An actor that holds the seat's resources for as long as it lives."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        place = NodeAffinitySchedulingStrategy(seat.node, soft=False)
        options = self.actor.options(num_cpus=seat.cpus, num_gpus=int(seat.has_gpu), scheduling_strategy=place)
        return options.remote(seat.cpus, seat.has_gpu)

    def leave(self, actor: Any) -> None:
        self.ray.kill(actor)

    def call(self, actor: Any, method: str, *args: Any) -> Any:
        return getattr(actor, method).remote(*args)

    def wait(self, calls: Sequence[Any], seconds: float) -> list[Any]:
        """The calls that have ended, once there is one or the time is up."""
        ended = self.ray.wait(list(calls), timeout=seconds)[0]
        return ended and self.ray.wait(list(calls), num_returns=len(calls), timeout=0)[0]

    def result(self, call: Any) -> Any:
        try:
            return self.ray.get(call, timeout=JOIN_SECONDS)
        except self.ray.exceptions.RayError as error:
            raise Lost(str(error).strip().splitlines()[-1]) from None

    def close(self) -> None:
        if self.is_own:
            self.ray.shutdown()
