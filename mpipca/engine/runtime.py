"""What lasts for a whole job: its ranks, threads, memory, cache, checkpoint and count of work."""

import os
import resource
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Any

import numpy as np

from mpipca.arrays import Array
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


def _by_name(reduction: Callable[[Array], Array], numbers: dict[str, float]) -> dict[str, float]:
    """Collective: reduce some named numbers over the ranks, in one message."""
    return dict(zip(numbers, reduction(np.array(list(numbers.values()))).tolist(), strict=True))


def _disk_bytes() -> int:
    return 512 * resource.getrusage(resource.RUSAGE_SELF).ru_inblock  # POSIX's unit


@dataclass
class WorkDone:
    """What the passes have done so far, for the run record."""

    flops: float = 0  # of all ranks
    bytes_per_pass: int = 0
    gaps: int = 0  # that this rank mended in the last pass
    dropped_rows: int = 0
    earlier_disk_bytes: int = field(default_factory=_disk_bytes)


@dataclass(frozen=True)
class Runtime:
    """The state of a job on one rank. `running` makes it."""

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
        """A ledger of the rank's memory in which nothing is held yet."""
        return Ledger(self.resources.memory)

    def aside(self, group: Group) -> "Runtime":
        """A runtime for work on a solver's own small data, which is neither saved, shown nor counted."""
        return replace(
            self, group=group, journal=Journal(group), progress=Progress("none"), work_done=WorkDone()
        )

    def record(self, command: str, precision: Precision, **results: Any) -> dict[str, Any]:
        """Collective: the run record. Its phases are means over the ranks, and add up to its total."""
        group, clock = self.group, self.group.clock
        busy = clock.seconds["read"] + clock.seconds["compute"]
        to_add = {"busy": busy, "alone": clock.alone, "repeated": clock.unclaimed, **clock.seconds}
        to_add["disk"] = _disk_bytes() - self.work_done.earlier_disk_bytes
        to_compare = {"total": clock.total, "busy": busy, "peak": _peak_bytes(), "sent": group.sent_bytes}
        most = _by_name(group.max, to_compare)
        sums = _by_name(group.sum, to_add)

        seconds = {name: sums[name] / group.size for name in PHASES}
        seconds["other"] += most["total"] - sum(seconds.values())
        serial_seconds = sums["alone"] + sums["repeated"] / group.size
        record = {
            "command": command,
            "mode": None,
            "split": "rows",
            "ranks": group.size,
            "threads": self.resources.threads,
            "nodes": self.resources.nodes,
            "oversubscribed": self.resources.oversubscribed,
            "precision": precision.products.name,
            "kernels": self.kernels,
            "passes": self.journal.passes,
            "n_iter": 0,
            "converged": True,
            "resumed_rows": self.journal.resumed_rows,
            "bytes_per_pass": self.work_done.bytes_per_pass,
            "flops": self.work_done.flops,
            "disk_bytes": int(sums["disk"]),
            "peak_rss_bytes": int(most["peak"]),
            "sent_bytes": int(most["sent"]),
            "imbalance": most["busy"] * group.size / sums["busy"] - 1 if sums["busy"] else 0.0,
            "seconds": seconds | {"total": most["total"]},
            "serial_share": min(1, serial_seconds / most["total"]),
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
    """Collective: the runtime of a job, whose threads and temporary files end with the context.

    The `outputs` are checked first: they must be writable, and none of the files that the job `reads`.
    Setting `stop` asks the job to save a checkpoint and end.
    """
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
    """The process's peak memory. On Linux, getrusage would also count what its parent held at the start."""
    if sys.platform == "linux":
        with open("/proc/self/status") as status:
            return next(1024 * int(line.split()[1]) for line in status if line.startswith(("VmHWM", "VmRSS")))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
