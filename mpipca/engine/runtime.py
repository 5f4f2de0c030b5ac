"""What lasts for a whole job: its ranks, threads, memory, cache, checkpoint and tally of work."""

import os
import resource
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Any

import numpy as np

from mpipca.clock import PHASES
from mpipca.engine.checkpoints.journal import Journal
from mpipca.engine.memory.cache import Cache
from mpipca.engine.memory.ledger import Ledger
from mpipca.engine.precision import Precision
from mpipca.kernels import compiled
from mpipca.kernels.scratch import Scratch
from mpipca.options import PathLike, RunOptions
from mpipca.parallel.group import Group
from mpipca.parallel.resources import Resources, allot, blas_threads
from mpipca.parallel.team import Team
from mpipca.progress import Progress
from mpipca.storage.atomic import check_outputs
from mpipca.storage.workspace import Workspace


def _disk_bytes() -> int:
    return 512 * resource.getrusage(resource.RUSAGE_SELF).ru_inblock  # POSIX's unit


@dataclass
class WorkDone:
    flops: float = 0  # of all ranks
    bytes_per_pass: int = 0
    gaps: int = 0  # that this rank mended in the last pass
    dropped_rows: int = 0
    earlier_disk_bytes: int = field(default_factory=_disk_bytes)


@dataclass(frozen=True)
class Runtime:
    group: Group
    options: RunOptions
    resources: Resources
    outputs: list[PathLike | None]
    workspace: Workspace
    journal: Journal
    progress: Progress
    helpers: ThreadPoolExecutor
    at_end: ExitStack
    kernels: str  # this rank's; other nodes may run other sets
    scratch: dict[int, Scratch] = field(default_factory=lambda: defaultdict(Scratch))  # by thread
    cache: Cache = field(default_factory=Cache)
    work_done: WorkDone = field(default_factory=WorkDone)

    @property
    def ledger(self) -> Ledger:
        """The memory before anything is held."""
        return Ledger(self.resources.memory)

    def aside(self, group: Group) -> "Runtime":
        """For work on a solver's own small data, which is neither saved, shown nor counted."""
        return replace(
            self, group=group, journal=Journal(group), progress=Progress("none"), work_done=WorkDone()
        )

    def record(self, command: str, precision: Precision, **results: Any) -> dict[str, Any]:
        """Collective: the run record. Its phases are means over the ranks, and add up to its total."""
        group, resources, work_done, clock = self.group, self.resources, self.work_done, self.group.clock
        work, repeated = clock.seconds["read"] + clock.seconds["compute"], clock.unclaimed
        sums = [
            work,
            _disk_bytes() - work_done.earlier_disk_bytes,
            clock.alone,
            repeated,
            *clock.seconds.values(),
        ]
        greatest = [clock.total, work, _peak_bytes(), group.sent_bytes]
        total, most_work, peak, sent = group.max(np.array(greatest)).tolist()
        all_work, disk_bytes, alone, repeated, *phases = group.sum(np.array(sums)).tolist()
        seconds = {name: summed / group.size for name, summed in zip(PHASES, phases, strict=True)}
        seconds["other"] += total - sum(seconds.values())
        record = {
            "command": command,
            "mode": None,
            "split": "rows",
            "ranks": group.size,
            "threads": resources.threads,
            "nodes": resources.nodes,
            "oversubscribed": resources.oversubscribed,
            "precision": precision.products.name,
            "kernels": self.kernels,
            "passes": self.journal.passes,
            "n_iter": 0,
            "converged": True,
            "resumed_rows": self.journal.resumed_rows,
            "bytes_per_pass": work_done.bytes_per_pass,
            "flops": work_done.flops,
            "disk_bytes": int(disk_bytes),
            "peak_rss_bytes": int(peak),
            "sent_bytes": int(sent),
            "imbalance": most_work * group.size / all_work - 1 if all_work else 0.0,
            "seconds": seconds | {"total": total},
            "serial_share": min(1, (alone + repeated / group.size) / total),
        }
        return record | results


@contextmanager
def running(
    group: Group,
    options: RunOptions,
    outputs: Sequence[PathLike | None] = (),
    stop: Event | None = None,
    reads: Sequence[PathLike | None] = (),
    is_dry: bool = False,
) -> Iterator[Runtime]:
    resources = allot(group, options.threads, options.memory, is_dry)
    with group.together():
        kernels = compiled.active_name()
    outputs = [*outputs, options.checkpoint]
    group.on_root(check_outputs, outputs, list(filter(None, reads)))
    # Every node must see converted inputs, and an output's folder is known to be shared and writable.
    folders = [os.path.dirname(os.path.abspath(path)) for path in outputs if path]
    folder = folders[0] if folders else "." if resources.nodes > 1 else None
    with (
        Workspace(folder, resources.memory, is_dry, Team(group, resources.threads)) as workspace,
        ExitStack() as at_end,
        blas_threads(resources.threads),
        ThreadPoolExecutor(resources.threads) as helpers,
    ):
        journal = Journal(group, options.checkpoint, options.checkpoint_every, stop)
        progress = Progress(options.progress if options.progress and group.is_root else "none")
        yield Runtime(
            group, options, resources, outputs, workspace, journal, progress, helpers, at_end, kernels
        )


def _peak_bytes() -> int:
    """Linux's getrusage would also count what the parent held when it started this process."""
    if sys.platform == "linux":
        with open("/proc/self/status") as status:
            return next(1024 * int(line.split()[1]) for line in status if line.startswith(("VmHWM", "VmRSS")))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
