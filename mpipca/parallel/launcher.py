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

# The innermost launcher comes first. SLURM_NTASKS is absent: a plain command in a batch script has it too.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_LAUNCHER_PREFIXES = ("PMI_", "PMIX_RANK", "PALS_", "ALPS_APP", "MV2_COMM_WORLD", *_SIZE_VARIABLES)


def launched() -> bool:
    return any(name.startswith(_LAUNCHER_PREFIXES) for name in os.environ)


def world() -> Any:
    """COMM_WORLD, or None for a process on its own, which then never loads MPI."""
    if "mpi4py.MPI" not in sys.modules and not launched():
        return None
    variable = next((name for name in _SIZE_VARIABLES if os.environ.get(name, "").isdigit()), None)
    expected = int(os.environ[variable]) if variable else 1
    if (MPI := _load_mpi()) is None:
        if variable and expected == 1:
            return None
        raise InputError(
            "A launcher started this job, but no MPI library was found. Load your site's MPI module, "
            "or install one from mpipca's source folder: pip install '.[mpich]'"
        )
    running = MPI.Is_initialized() and not MPI.Is_finalized()
    if expected > 1 and (not running or MPI.COMM_WORLD.size == 1):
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
    request, deadline = comm.Ibarrier(), time.monotonic() + seconds
    while not request.Test():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def library_version() -> str | None:
    """The MPI library that a job would use, found without starting it."""
    import mpi4py

    if "mpi4py.MPI" not in sys.modules and not launched():
        mpi4py.rc.initialize = False
    if (MPI := _load_mpi()) is None:
        return None
    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def _load_mpi() -> Any:
    """mpi4py's MPI module, or None where there is no MPI library."""
    try:
        if "PMI_JOBID" in os.environ and "mpi4py.MPI" not in sys.modules:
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
