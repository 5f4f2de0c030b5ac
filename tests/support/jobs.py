"""Launching real jobs, always with a time-out."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
SUPPORT = Path(__file__).parent
# CI sets this, with MPI4PY_LIBMPI, to repeat the MPI tests under another library.
MPIRUN = shlex.split(os.environ.get("MPIPCA_TEST_MPIRUN", "mpirun"))
TIMEOUT = 120
# A shell's background job ignores SIGINT, and its children would too.
signal.signal(signal.SIGINT, signal.default_int_handler)
# A `patch` that stops the job, as a signal would, after so many saves.
STOP_AFTER = """
from mpipca.cli.signals import STOP
from mpipca.engine.checkpoints.journal import Journal
save, saves = Journal.save, []
def counting(self, *arguments):
    saves.append(save(self, *arguments))
    len(saves) >= {} and STOP.set()
Journal.save = counting
"""


def start(command, ranks=None, env=None, **options):
    launcher = [*MPIRUN, "-n", str(ranks)] if ranks else []
    return subprocess.Popen(
        [*launcher, *map(str, command)],
        env=os.environ | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    )


def finish(process, status=0, timeout=TIMEOUT):
    try:
        out, err = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGTERM)
        raise AssertionError(f"{process.args} hung:\n{process.communicate(timeout=20)[1]}") from None
    assert status is None or process.returncode == status, f"exit {process.returncode}\n{out}\n{err}"
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def ranks_of(launcher):
    return [child for child in psutil.Process(launcher.pid).children(True) if "python" in child.name()]


def program(patch=""):
    """The command line; `patch` is code that each rank runs first, to inject a fault."""
    if not patch:
        return [sys.executable, "-m", "mpipca"]
    return [sys.executable, "-c", f"{patch}\nfrom mpipca.cli.main import main\nmain()"]


def cli(*words, ranks=None, status=0, patch="", env=None):
    """Text is split at spaces; paths and numbers are single words."""
    arguments = [part for word in words for part in (word.split() if isinstance(word, str) else [word])]
    return finish(start([*program(patch), *arguments], ranks, env), status)


def record(*words, **how):
    return json.loads(cli(*words, "--json -", **how).stdout)


def refusal(*words, **how):
    """The one message of a job that must end with status 2."""
    errors = cli(*words, status=2, **how).stderr
    assert errors.count("mpipca: error:") == 1 and "Traceback" not in errors, errors
    return errors[errors.index("mpipca: error:") :]


def script(code, ranks):
    return finish(start([sys.executable, "-m", "mpi4py", "-c", code], ranks)).stdout
