"""What every mode of k-means is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from mpipca.arrays import Array, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Plan, Workload
from mpipca.kmeans.sample import Sample
from mpipca.kmeans.sphere import Sphere
from mpipca.options import KMeansOptions

_RESTART_STRIDE = 0x9E3779B97F4A7C15  # keeps one seed's restarts apart from the next seeds


@dataclass(frozen=True)
class Attempt:
    """One run of a mode, for one k. A solver may move the centres of `start` (k, d) in place."""

    data: Dataset
    options: KMeansOptions
    sphere: Sphere
    sample: Sample
    number: int = 0  # among the restarts
    start: Array | None = None

    @property
    def seed(self) -> int:
        """The seed of this restart."""
        return (self.data.options.seed + self.number * _RESTART_STRIDE) % 2**63

    def seeds(self, count: int) -> Array:
        """Collective: so many rows (count, d) to start from, drawn as --init-method says."""
        return self.sample.seeds(count, self.options.init_method or "kmeans++", self.seed, self.data)


@dataclass(frozen=True)
class Clustering:
    """A solver's result. Its centres (k, d) are shifted and scaled as the blocks show their rows."""

    centres: Array
    n_iter: int
    converged: bool = False
    # With a tol, the pass that measures the centres tests them: a step may gain that share of the inertia.
    tol: float | None = None
    # If they fail, this goes on from that pass, which it gets as a state of `Lloyd`.
    go_on: Callable[[State], "Clustering"] | None = None


class KMeansSolver(Protocol):
    """Each mode is a module with these names."""

    STEP_LIMIT: str  # the flag to raise if it has not converged

    def solve(self, attempt: Attempt) -> Clustering:
        """Collective: find k centres."""

    def cost(self, workload: Workload, options: KMeansOptions) -> Plan:
        """The plan for a workload. It reads nothing and asks no other rank."""
