"""The command that starts a point on its own cores, under srun, MPICH or Open MPI."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from functools import cache

from mpipca.errors import InputError, require
from mpipca.parallel.launcher import library_version
from mpipca.parallel.limits import cores_of, usable_cpus
from mpipca.scaling.study import Point, Study

MPIPCA = [sys.executable, "-m", "mpipca"]


def launch_words(study: Study, point: Point) -> list[str]:
    """The launcher's part of the command for a point."""
    template = _default(study, point) if study.launcher is None else study.launcher
    values = {"ranks": point.ranks, "threads": point.threads, "nodes": point.nodes}
    try:
        words = [word.format(**values) for word in shlex.split(template)]
    except (KeyError, IndexError, ValueError, AttributeError) as error:
        raise InputError(
            f"--launcher cannot be filled in ({error!r}). It may use {{ranks}}, {{threads}} and {{nodes}}."
        ) from None
    return words


def output_of(*command: str) -> str:
    """What a helper program prints, or nothing if it is absent or stuck."""
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _default(study: Study, point: Point) -> str:
    library = library_version() or ""
    is_open_mpi = library.startswith("Open MPI")
    if "SLURM_JOB_ID" in os.environ:
        plugin = "" if _site_chooses_plugin() else " --mpi=pmix" if is_open_mpi else " --mpi=pmi2"
        # Left alone, srun would spread a small point over all nodes, and count hardware threads as cores.
        nodes = " --nodes={nodes}" if study.cores_per_node else ""
        size = "--ntasks={ranks} --cpus-per-task={threads}"
        return f"srun -K{plugin}{nodes} {size} --threads-per-core=1 --cpu-bind=cores"
    if not library:
        require(
            point.ranks == 1, "Several ranks need MPI. Load your site's module, or: pip install '.[mpich]'"
        )
        return ""
    # The launchers bind by the machine's cores, which are not all ours inside a narrower mask.
    binds = point.cores <= len(cores_of(usable_cpus())) and len(usable_cpus()) == os.cpu_count()
    if is_open_mpi:
        binding = "--map-by slot:PE={threads} --bind-to core" if binds else "--oversubscribe --bind-to none"
    else:
        binding = "-bind-to core:{threads}" if binds else ""
    return f"{shlex.quote(_mpirun(is_open_mpi))} -n {{ranks}} {binding}"


@cache
def _mpirun(is_open_mpi: bool) -> str:
    """The first mpirun that belongs to the MPI library in use."""
    for folder in (os.path.dirname(sys.executable), *os.get_exec_path()):
        for path in filter(None, (shutil.which(name, path=folder) for name in ("mpirun", "mpiexec"))):
            if bool(re.search("Open ?(MPI|RTE)", output_of(path, "--version"))) == is_open_mpi:
                return path
    raise InputError(f"No mpirun of {library_version()} is on the PATH. Load its module, or give --launcher.")


@cache
def _site_chooses_plugin() -> bool:
    default = re.search(r"MpiDefault\s*=\s*(\S+)", output_of("scontrol", "show", "config"))
    return "SLURM_MPI_TYPE" in os.environ or bool(default and default[1] not in ("none", "(null)"))
