"""Signals: stopping at a checkpoint, or ending at once with nothing left behind."""

import os
import signal
import sys
import threading
import time

STOP = threading.Event()
_CLEANING_SECONDS = 0.3  # for rank 0 to delete its files, before one rank's end makes the launcher kill all


def install(has_checkpoint: bool) -> None:
    stopping = {signal.SIGUSR1, signal.SIGTERM} if has_checkpoint else set()
    ending = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP} - stopping
    ending = {number for number in ending if signal.getsignal(number) != signal.SIG_IGN}  # as under nohup
    # Python's handlers wait while the main thread is inside MPI or LAPACK. This pipe hears at once.
    hearing, telling = os.pipe()
    os.set_blocking(telling, False)
    signal.set_wakeup_fd(telling, warn_on_full_buffer=False)
    threading.Thread(target=_end_on_signal, args=(hearing, ending), daemon=True).start()
    for number in stopping:
        signal.signal(number, lambda *_: STOP.set())
    for number in ending:
        signal.signal(number, lambda *_: time.sleep(60))  # the main thread must not go on meanwhile


def _end_on_signal(pipe: int, ending: set[signal.Signals]) -> None:
    while (number := os.read(pipe, 1)[0]) not in ending:
        pass
    try:
        if temporary := sys.modules.get("mpipca.storage.temporary"):
            temporary.remove_all()
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
            time.sleep(_CLEANING_SECONDS)
            mpi.COMM_WORLD.Abort(128 + number)  # srun would leave the other ranks waiting
    finally:
        os._exit(128 + number)
