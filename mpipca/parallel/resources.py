"""Each rank's part of its node's cores and memory."""

import os
import sys
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from mpipca.errors import warn
from mpipca.parallel import limits
from mpipca.parallel.group import Group
from mpipca.units import count, format_size, parse_size

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")
_MEMORY_FRACTION = 0.6  # the rest is for Python, MPI and the page cache


@dataclass(frozen=True)
class Resources:
    """A rank's threads and bytes of memory. They are the same on all ranks, so all make the same plan."""

    threads: int
    memory: int
    nodes: int = 1
    oversubscribed: bool = False
    page_cache: int = 0  # bytes of input per rank that the node can keep in memory
    solving_threads: int = 1  # of rank 0, which takes over the cores of its node's waiting ranks


def allot(group: Group, threads: int | None, memory: str | int | None, is_dry: bool = False) -> Resources:
    """Collective: the resources from --threads and --memory, or else from the node's. It warns of a bad fit.

    A dry run may plan with more memory than this process is allowed.
    """
    cpus = limits.usable_cpus()
    cores = limits.cores_of(cpus)
    nodes_cpus, nodes_cores = zip(*group.on_node((cpus, cores)), strict=True)
    ranks_on_node = len(nodes_cpus)
    granted = min(limits.cpu_quota() / ranks_on_node, limits.number_in("SLURM_CPUS_PER_TASK") or np.inf)
    own_cpus = min(granted, _own_part(cpus, nodes_cpus))
    own_cores = min(granted, _own_part(cores, nodes_cores))

    asked = threads or next(filter(None, map(limits.number_in, _THREAD_VARIABLES)), None)
    room = int(_MEMORY_FRACTION * limits.memory_per_rank(ranks_on_node))
    wanted = parse_size(memory) if memory else room
    allowed_bytes = wanted if is_dry else min(wanted, _MEMORY_FRACTION * limits.address_space())
    wishes = [asked or max(1, int(own_cores)), int(allowed_bytes), room]
    threads, budget, room = (-group.max(-np.array(wishes))).tolist()
    if memory and budget < wanted:
        warn(f"ulimit -v leaves a rank {format_size(budget)}, so --memory is lowered to that.")

    nodes, crowded_ranks = group.sum(np.array([1 / ranks_on_node, threads > own_cpus]))
    used = len(frozenset().union(*nodes_cores))
    allowed = _allowed_cores(len(cpus) // len(cores))
    if crowded_ranks:
        warn(
            f"Cores are oversubscribed: {count(group.size, 'rank')} x {count(threads, 'thread')}, "
            f"but a rank's share is {own_cpus:.2g} of a core. Use fewer ranks or --threads"
            + (", or lift the binding with mpirun --bind-to none." if used < allowed else ".")
        )
    elif not asked and max(used, ranks_on_node * threads) < allowed:
        warn(
            f"The launcher bound the ranks to {used} of this node's {allowed} cores, and the rest "
            "are idle. Start more ranks, or use mpirun --bind-to none or srun --cpus-per-task."
        )
    within_reach = int(min(len(cores), limits.cpu_quota(), threads * ranks_on_node))
    solving_threads = group.broadcast(max(threads, within_reach))
    return Resources(threads, budget, round(nodes), bool(crowded_ranks), room, solving_threads)


def blas_threads(threads: int) -> AbstractContextManager[Any]:
    """Set the BLAS thread count for a while. Under OpenMP and MKL, that reaches the calling thread only."""
    return _controller("scipy.linalg" in sys.modules).limit(limits=threads, user_api="blas")


def blas_libraries() -> list[dict[str, Any]]:
    return ThreadpoolController().select(user_api="blas").info()


@cache
def _controller(scipy_is_loaded: bool) -> Any:
    """The handle on the BLAS libraries. SciPy brings one of its own, so its loading makes a new handle."""
    return ThreadpoolController()


def _own_part(own: frozenset[Hashable], of_all_ranks: Sequence[frozenset[Hashable]]) -> float:
    """How many processors a rank gets, if each is divided evenly among the ranks that may use it."""
    users = Counter(processor for usable in of_all_ranks for processor in usable)
    return round(sum(1 / users[processor] for processor in own), 6)


def _allowed_cores(cpus_per_core: int) -> int:
    """The node's cores that the job may use. Under SLURM, the rest are other people's."""
    if cpus := limits.number_in("SLURM_CPUS_ON_NODE"):
        return cpus // cpus_per_core
    try:
        return len(limits.cores_of(limits.usable_cpus(os.getppid())))
    except OSError:
        return 0
