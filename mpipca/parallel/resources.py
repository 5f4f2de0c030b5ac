"""Each rank's share of its node's cores and memory."""

import os
import sys
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from mpipca.errors import warn
from mpipca.parallel.group import Group
from mpipca.units import MIB, count, parse_size

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")
_MEMORY_SHARE = 0.6  # the rest is for Python, MPI and the page cache


@dataclass(frozen=True)
class Resources:
    """The same on every rank, so that all of them make the same plan."""

    threads: int
    memory: int
    nodes: int = 1
    oversubscribed: bool = False
    page_cache: int = 0  # bytes of input per rank that the node can keep in memory


def allot(group: Group, threads: int | None, memory: str | int | None) -> Resources:
    cores = usable_cores()
    neighbours = group.on_node(cores)
    users = Counter(core for mask in neighbours for core in mask)
    share = sum(1 / users[core] for core in cores)
    share = min(share, _cpu_quota() / len(neighbours), _number("SLURM_CPUS_PER_TASK") or share)
    asked = threads or next(filter(None, map(_number, _THREAD_VARIABLES)), None)
    room = int(_MEMORY_SHARE * _node_memory(len(neighbours)) / len(neighbours))
    wishes = [asked or max(1, int(share + 1e-9)), parse_size(memory) if memory else room, room]
    threads, budget, room = (-group.max(-np.array(wishes))).tolist()

    crowded = threads > share + 1e-9
    # Under SLURM the job's cores are the ones it is bound to, and the rest are other people's.
    allowed = _number("SLURM_CPUS_ON_NODE") or len(_launcher_cores())
    idle = not asked and len(users) < allowed and len(neighbours) * threads < allowed
    nodes, any_crowded = group.sum(np.array([1 / len(neighbours), crowded]))
    if any_crowded:
        warn(
            f"Cores are oversubscribed: {count(group.size, 'rank')} x {count(threads, 'thread')}, "
            f"but a rank's share is {share:.2g} of a core. Use fewer ranks or --threads"
            + (", or lift the binding with mpirun --bind-to none." if len(users) < allowed else ".")
        )
    elif idle:
        warn(
            f"The launcher bound the ranks to {len(users)} of this node's {allowed} cores, and the rest "
            "are idle. Start more ranks, or use mpirun --bind-to none or srun --cpus-per-task."
        )
    return Resources(threads, budget, round(nodes), bool(any_crowded), room)


def usable_cores(pid: int = 0) -> frozenset[int]:
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(pid))
    return frozenset(range(os.cpu_count() or 1))


def blas_threads(threads: int) -> AbstractContextManager[Any]:
    """Set the BLAS thread count for a while, and put the caller's setting back."""
    return _controller("scipy.linalg" in sys.modules).limit(limits=threads, user_api="blas")


def blas_libraries() -> list[dict[str, Any]]:
    return ThreadpoolController().select(user_api="blas").info()


@cache
def _controller(scipy_is_loaded: bool) -> Any:
    """SciPy brings a BLAS of its own, so the search is repeated once it is loaded."""
    return ThreadpoolController()


def _launcher_cores() -> frozenset[int]:
    try:
        return usable_cores(os.getppid())
    except OSError:
        return usable_cores()


def _number(variable: str) -> int:
    text = os.environ.get(variable, "").partition(",")[0].strip()
    return int(text) if text.isdigit() else 0


def _node_memory(ranks: int) -> int:
    cpus = _number("SLURM_CPUS_ON_NODE") or ranks
    limits = [
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        _number("SLURM_MEM_PER_NODE") * MIB,
        _number("SLURM_MEM_PER_CPU") * MIB * cpus,
        *(int(words[0]) for words in _cgroup_limits("memory.max", "memory.limit_in_bytes")),
    ]
    return min(filter(None, limits))


def _cpu_quota() -> float:
    return min((int(quota) / int(period) for quota, period in _cgroup_limits("cpu.max")), default=np.inf)


def _cgroup_limits(*names: str) -> list[list[str]]:
    """The words of each numeric limit on this process's control groups and their ancestors."""
    listing, limits = Path("/proc/self/cgroup"), []
    for line in listing.read_text().splitlines() if listing.exists() else []:
        _, controller, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for folder in (own, *own.parents) if controller in ("", "memory") else ():
            files = [Path("/sys/fs/cgroup", controller, folder, name) for name in names]
            limits += [file.read_text().split() for file in files if os.access(file, os.R_OK)]
    return [words for words in limits if words and words[0].isdigit()]
