"""Where a rank's time goes."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

PHASES = ("read", "compute", "communicate", "solve", "write", "other")


class Clock:
    """Seconds by phase. Within nested phases the outermost one is charged, so none counts twice."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(PHASES, 0.0)
        self.alone = 0.0  # within any phase: seconds that this rank worked while the others waited
        self._started = perf_counter()
        self._running = False

    @property
    def total(self) -> float:
        return perf_counter() - self._started

    @property
    def unclaimed(self) -> float:
        """The seconds that no phase has been charged."""
        return self.total - sum(self.seconds.values())

    @contextmanager
    def otherwise(self, name: str) -> Iterator[None]:
        """Charge this phase with the time that no phase within claims."""
        before = self.unclaimed
        try:
            yield
        finally:
            self.add(name, self.unclaimed - before)

    def add(self, name: str, seconds: float) -> None:
        """Charge a phase with some seconds, unless another phase is running."""
        if not self._running:
            self.seconds[name] += seconds

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """A context whose time is charged to this phase, unless another is running."""
        if self._running:
            yield
            return
        self._running = True
        start = perf_counter()
        try:
            yield
        finally:
            self._running = False
            self.seconds[name] += perf_counter() - start
