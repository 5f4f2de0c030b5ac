"""One job on its ranks, from joining them to the run record."""

import os
import resource
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event
from typing import Any

import numpy as np

from mpipca.clock import PHASES
from mpipca.engine.dataset import Dataset
from mpipca.engine.journal import Journal
from mpipca.options import PathLike, RunOptions
from mpipca.parallel.group import Group
from mpipca.parallel.resources import Resources, allot, blas_threads
from mpipca.sources.base import Source
from mpipca.storage.atomic import check_outputs
from mpipca.storage.workspace import Workspace


@dataclass
class Session:
    group: Group
    options: RunOptions
    resources: Resources
    workspace: Workspace
    journal: Journal
    outputs: Sequence[PathLike | None]
    source: Source | None = None

    def record(self, command: str, data: Dataset | None = None, **results: Any) -> dict[str, Any]:
        """Collective: the run record, with the slowest rank's time for each phase."""
        clock, resources = self.group.clock, self.resources
        work = clock.seconds["read"] + clock.seconds["compute"]
        *seconds, most_work, peak = self.group.max(
            np.array([*clock.seconds.values(), clock.total, work, _peak_bytes()])
        ).tolist()
        mean_work = self.group.sum(np.array([work]))[0] / self.group.size
        record = {
            "command": command,
            "mode": None,
            "n_samples": data and data.n_samples,
            "n_features": data and data.preparation.n_selected,
            "ranks": self.group.size,
            "threads": resources.threads,
            "nodes": resources.nodes,
            "oversubscribed": resources.oversubscribed,
            "precision": data.frame.dtype.name if data else "float64",
            "passes": self.journal.passes,
            "n_iter": 0,
            "converged": True,
            "resumed_rows": self.journal.resumed_rows,
            "bytes_per_pass": int(data.job.row_bytes * data.job.n_rows) if data else 0,
            "flops": data.flops if data else 0,
            "disk_bytes": int(self.group.sum(np.array([_disk_bytes() - self.disk_bytes_before]))[0]),
            "peak_rss_bytes": int(peak),
            "imbalance": float(most_work / mean_work - 1) if mean_work else 0.0,
            "seconds": dict(zip((*PHASES, "total"), seconds, strict=True)),
        }
        return record | results

    def __post_init__(self) -> None:
        self.disk_bytes_before = _disk_bytes()


@contextmanager
def session(
    group: Group,
    options: RunOptions,
    outputs: Sequence[PathLike | None] = (),
    stop: Event | None = None,
    reads: Sequence[PathLike | None] = (),
    is_dry: bool = False,
) -> Iterator[Session]:
    resources = allot(group, options.threads, options.memory)
    outputs = [*outputs, options.checkpoint]
    group.on_root(check_outputs, outputs, list(filter(None, reads)))
    # Every node must see converted inputs, and an output's folder is known to be shared and writable.
    folders = [os.path.dirname(os.path.abspath(path)) for path in outputs if path]
    workspace = Workspace(
        folders[0] if folders else "." if resources.nodes > 1 else None, resources.memory, is_dry
    )
    journal = Journal(group, options.checkpoint, options.checkpoint_every, stop)
    current = Session(group, options, resources, workspace, journal, outputs)
    try:
        with blas_threads(resources.threads):
            yield current
    finally:
        if current.source is not None:
            current.source.release()
        workspace.close()


def _peak_bytes() -> int:
    """Linux's getrusage would also count what the parent held when it started this process."""
    if sys.platform == "linux":
        with open("/proc/self/status") as status:
            return next(1024 * int(line.split()[1]) for line in status if line.startswith(("VmHWM", "VmRSS")))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _disk_bytes() -> int:
    return 512 * resource.getrusage(resource.RUSAGE_SELF).ru_inblock
