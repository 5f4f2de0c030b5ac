"""What the machine, SLURM, control groups and ulimit allow this process."""

import os
import resource
from pathlib import Path

from mpipca.units import MIB

_CGROUP_LISTING = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_TOPOLOGY = Path("/sys/devices/system/cpu")


def usable_cpus(pid: int = 0) -> frozenset[int]:
    """The hardware threads on which a process may run. A core may have several."""
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(pid))
    return frozenset(range(os.cpu_count() or 1))


def cores_of(cpus: frozenset[int]) -> frozenset[str]:
    """A name for each core that has some of these hardware threads."""
    files = {cpu: _TOPOLOGY / f"cpu{cpu}/topology/thread_siblings_list" for cpu in cpus}
    return frozenset(file.read_text() if file.exists() else str(cpu) for cpu, file in files.items())


def number_in(variable: str) -> int:
    """The first number in an environment variable; 0 if it holds none."""
    text = os.environ.get(variable, "").partition(",")[0].strip()
    return int(text) if text.isdigit() else 0


def cpu_quota() -> float:
    """The cores' worth of time that control groups allow all of the node's ranks."""
    quotas = _cgroup_limits("cpu.max") + _cgroup_limits("cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min((quota / period for quota, period in quotas), default=float("inf"))


def memory_per_rank(ranks_on_node: int) -> int:
    """A rank's bytes of the least memory that the node, SLURM, a control group or ulimit allows."""
    cpus = number_in("SLURM_CPUS_ON_NODE") or ranks_on_node
    installed = os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()
    of_node = [installed, number_in("SLURM_MEM_PER_NODE") * MIB, number_in("SLURM_MEM_PER_CPU") * MIB * cpus]
    for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
        of_node += [limit for (limit,) in _cgroup_limits(name)]
    return int(min(min(filter(None, of_node)) // ranks_on_node, address_space()))


def address_space() -> float:
    """The bytes that `ulimit -v` leaves this process."""
    addresses, _ = resource.getrlimit(resource.RLIMIT_AS)
    if addresses == resource.RLIM_INFINITY:
        return float("inf")
    import psutil

    return max(MIB, addresses - psutil.Process().memory_info().vms)


def _cgroup_limits(*names: str) -> list[list[int]]:
    """The numbers in these files, for each of this process's control groups and ancestors that sets them."""
    limits = []
    for line in _CGROUP_LISTING.read_text().splitlines() if _CGROUP_LISTING.exists() else []:
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for folder in (own, *own.parents):
            files = [_CGROUP_ROOT / controllers / folder / name for name in names]
            if all(os.access(file, os.R_OK) for file in files):
                limits.append([word for file in files for word in file.read_text().split()])
    return [list(map(int, words)) for words in limits if words and words[0].isdigit()]  # else "max" or -1
