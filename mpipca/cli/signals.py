"""Signals: stopping at a checkpoint, or ending at once with nothing left behind."""

import os
import signal
import sys
import threading
import time

STOP = threading.Event()
# One rank's end makes the launcher kill all, so each leaves the others time to delete their files.
_CLEANING_SECONDS = 0.3
_ROOT_CLEANING_SECONDS = 5.0  # rank 0 has most of the files, and may be in a call that keeps the GIL


def end_at_once() -> None:
    """Let SIGINT end the process without a handler, until `install` is called.

    Starting MPI keeps the GIL, for ever if a rank is gone, so no handler would run.
    """
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def install(has_checkpoint: bool, is_root: bool) -> None:
    """Have SIGUSR1 and SIGTERM stop a job that has a checkpoint. Other signals end it, without its files."""
    stopping = {signal.SIGUSR1, signal.SIGTERM} if has_checkpoint else set()
    ending = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP} - stopping
    ending = {number for number in ending if signal.getsignal(number) != signal.SIG_IGN}  # as under nohup
    # Python's handlers wait while the main thread is inside MPI or LAPACK. This pipe hears at once.
    hearing, telling = os.pipe()
    os.set_blocking(telling, False)
    signal.set_wakeup_fd(telling, warn_on_full_buffer=False)
    patience = _CLEANING_SECONDS if is_root else _ROOT_CLEANING_SECONDS
    threading.Thread(target=_end_on_signal, args=(hearing, ending, patience), daemon=True).start()
    for number in stopping:
        signal.signal(number, lambda *_: STOP.set())
    for number in ending:
        signal.signal(number, lambda *_: time.sleep(60))  # the main thread must not go on meanwhile


def _end_on_signal(pipe: int, ending: set[signal.Signals], patience: float) -> None:
    while (number := os.read(pipe, 1)[0]) not in ending:
        pass
    try:
        if temporary := sys.modules.get("mpipca.storage.temporary"):
            temporary.remove_all()
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
            time.sleep(patience)
            mpi.COMM_WORLD.Abort(128 + number)  # srun would leave the other ranks waiting
    finally:
        os._exit(128 + number)
