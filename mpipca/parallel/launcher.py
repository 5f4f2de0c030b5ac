"""Joining the job that a launcher started, and leaving it."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mpipca.errors import InputError
from mpipca.parallel.group import Group

# Launchers that tell the job's size, innermost first: mpirun may run inside a SLURM step.
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE")
# Others tell only the rank. Users export settings with the same prefixes, so only whole names count.
_RANK_VARIABLES = ("PMI_RANK", "PMI_ID", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE")
_STEP_SIZE = "SLURM_STEP_NUM_TASKS"  # not SLURM_NTASKS, which a plain command in a batch script has too


def is_alone() -> bool:
    """Whether no launcher started other ranks beside this process."""
    if _is_in_srun_shell():
        return True
    variable, size = _declared_size()
    is_from_slurm = os.environ.get("PMIX_NAMESPACE", "").startswith("slurm.")
    has_rank = any(name in os.environ for name in _RANK_VARIABLES) and not is_from_slurm
    return size == 1 and (variable in _SIZE_VARIABLES or not has_rank)


def world() -> Any:
    """COMM_WORLD, or None for a process on its own, which then never loads MPI."""
    if "mpi4py.MPI" not in sys.modules and is_alone():
        return None
    variable, expected = _declared_size()
    if (MPI := _load_mpi()) is None:
        raise InputError(
            "A launcher started this job, but no MPI library was found. Load your site's MPI module, "
            "or install one from mpipca's source folder: pip install '.[mpich]'"
        )
    running = MPI.Is_initialized() and not MPI.Is_finalized()
    if expected > 1 and not is_alone() and (not running or MPI.COMM_WORLD.size == 1):
        raise InputError(
            f"The launcher started {expected} ranks ({variable}), but each is alone in its MPI world, "
            f"so the launcher does not match the MPI library ({MPI.get_vendor()[0]}). Use that library's "
            "own mpirun, or srun --mpi=pmi2 for MPICH and srun --mpi=pmix for Open MPI; "
            "MPI4PY_LIBMPI chooses another library."
        )
    return MPI.COMM_WORLD if running else None


@contextmanager
def join(comm: Any = None) -> Iterator[Group]:
    """A group on a private copy of the communicator, so that its messages never meet the caller's."""
    comm = world() if comm is None else comm
    if comm is None or comm.size == 1:
        yield Group()
        return
    private = comm.Dup()
    try:
        yield Group(private)
    finally:
        private.Free()


def all_arrive(comm: Any, seconds: float) -> bool:
    """A barrier that gives up."""
    request = comm.Ibarrier()
    deadline = time.monotonic() + seconds
    while not request.Test():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def library_version() -> str | None:
    """The MPI library that a job would use, found without starting it."""
    import mpi4py

    if "mpi4py.MPI" not in sys.modules and is_alone():
        mpi4py.rc.initialize = False
    if (MPI := _load_mpi()) is None:
        return None
    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def _declared_size() -> tuple[str | None, int]:
    for name in (*_SIZE_VARIABLES, _STEP_SIZE):
        if os.environ.get(name, "").isdigit():
            return name, int(os.environ[name])
    return None, 1


def _is_in_srun_shell() -> bool:
    """Whether this command was typed in a shell such as `srun -n 4 --pty bash`.

    It then inherits the step's size, but runs on one task only.
    """
    task = os.environ.get("SLURM_TASK_PID")
    has_own_mpirun = "MPI_LOCALNRANKS" in os.environ or "OMPI_COMM_WORLD_SIZE" in os.environ
    if "SLURM_PTY_PORT" not in os.environ or task == str(os.getpid()) or has_own_mpirun:
        return False
    # A step that is started from that shell inherits the port too, but its tasks have no terminal.
    return task is None or os.path.realpath(f"/proc/{task}/fd/0").startswith("/dev/pts/")


def _load_mpi() -> Any:
    """mpi4py's MPI module, or None where there is no MPI library."""
    try:
        if "PMI_JOBID" in os.environ and "mpi4py.MPI" not in sys.modules and not is_alone():
            _start_under_srun()
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        return None
    return MPI


def _start_under_srun() -> None:
    """Start MPI under SLURM's pmi2 plugin, on a network layer that can finish starting there.

    MPICH 5's UCX layer pads its address with whatever follows it in the heap. Now and then that makes
    a line longer than the 1024 bytes that the plugin reads, and the job dies. OFI sends the address alone.
    """
    import mpi4py

    mpi4py.rc(initialize=False, finalize=True)
    from mpi4py import MPI

    if re.search(r"MPICH Version:\s+5\..*MPICH Device:[^\n]*ofi", MPI.Get_library_version(), re.DOTALL):
        os.environ.setdefault("MPICH_CH4_NETMOD", "ofi")  # the user's MPIR_CVAR_CH4_NETMOD outranks this name
    if not MPI.Is_initialized():
        MPI.Init_thread()
