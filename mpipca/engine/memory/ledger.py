"""The one account of a rank's memory: what is held for the whole job, and how the rest is divided."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

# The most that each part may take of the memory. What a plan leaves over goes to the cache.
_ALLOWANCES = {
    "exchanged columns": 1 / 2,
    "output buffers": 1 / 2,
    "uncached batches": 1 / 2,
    "block": 3 / 4,  # of vectors, in a pass
    "decoded rows": 1 / 3,  # of the cache, which leaves room for the prepared rows
    "guide": 1 / 3,
    "basis": 1 / 4,
    "batches": 1 / 4,
    "bounds": 1 / 4,
    "passes beside a model": 1 / 4,
    "search batches": 1 / 6,
    "sample": 1 / 8,
    "column windows": 1 / 16,
    "spilled results": 1 / 16,
}


@dataclass(frozen=True)
class Ledger:
    """A rank's bytes of memory in all, and those that are held for the whole job."""

    total: int
    held: Mapping[str, int] = field(default_factory=dict)  # bytes by their purpose, whatever the plan

    @property
    def taken(self) -> int:
        return sum(self.held.values())

    def reserving(self, purpose: str, size: int) -> "Ledger":
        """The ledger with so many bytes held for this purpose, in place of any before."""
        return replace(self, held={**self.held, purpose: size})

    def allowance(self, part: str) -> int:
        """The most bytes that a part of the job may take."""
        return int(_ALLOWANCES[part] * self.total)
