"""A worker's life: answer each job on its connection until the other end closes."""

import faulthandler
import gc
import pkgutil
import signal
import sys
import traceback
from multiprocessing.connection import Connection

from treadle.auto_scheduler.workers import jobs


def serve(connection: Connection) -> None:
    connection.send(None)
    while True:
        name, args, limit = connection.recv()
        signal.alarm(int(limit) + 5)  # ends a hung candidate even if the tuner has been killed meanwhile
        try:
            job = pkgutil.resolve_name(name) if ":" in name else getattr(jobs, name)
            answer = job(*args), "", ""
        except Exception as error:
            answer = None, type(error).__name__, traceback.format_exc()
        signal.alarm(0)
        connection.send(answer)


faulthandler.enable()
gc.set_threshold(50_000)  # compiling makes many small objects, and few cycles
try:
    serve(Connection(int(sys.argv[1])))
except (EOFError, ConnectionError):
    sys.exit(0)
