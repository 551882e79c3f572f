"""A worker's life: answer each job on its connection until the other end closes."""

import faulthandler
import gc
import signal
import sys
import traceback
from multiprocessing.connection import Connection

from treadle.runtime.threads import YOUNG_OBJECTS
from treadle.tuning.workers import jobs  # noqa: F401 (loaded before it says that it is ready)
from treadle.tuning.workers.answers import Failure, JobFailed


def serve(connection: Connection) -> None:
    connection.send(None)
    while True:
        job, args, limit = connection.recv()
        signal.alarm(int(limit) + 5)  # ends a hung candidate even if the tuner has been killed meanwhile
        try:
            answer: tuple[object, Failure | None, str] = job(*args), None, ""
        except Exception as error:
            answer = None, error.failure if isinstance(error, JobFailed) else Failure.ERROR, traceback.format_exc()
        signal.alarm(0)
        connection.send(answer)


faulthandler.enable()
gc.set_threshold(YOUNG_OBJECTS)
try:
    serve(Connection(int(sys.argv[1])))
except (EOFError, ConnectionError):
    sys.exit(0)
