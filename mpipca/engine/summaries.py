"""Summaries: small states of named arrays that absorb blocks and merge. An empty one is all zeros."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np

from mpipca.arrays import Array, State
from mpipca.engine.plan import Demand, Job
from mpipca.kernels import products
from mpipca.kernels.blocks import Block
from mpipca.parallel.group import Group
from mpipca.units import MIB


class Summary(ABC):
    """A sum over rows. All ranks show their blocks in one frame, so their states simply add."""

    state: State
    block_rows: int

    @abstractmethod
    def absorb(self, block: Block) -> None: ...

    def merge(self, other: State) -> None:
        for name, array in self.state.items():
            array += other[name]

    def combine(self, group: Group) -> None:
        """Collective: merge the ranks' states. The result is whole on rank 0 at least."""
        for array in self.state.values():
            group.sum(array)

    def clear(self) -> None:
        for array in self.state.values():
            array[...] = 0

    def sibling(self) -> Self:
        """An empty summary of the same kind, for another thread."""
        other = copy.copy(self)
        other.state = {name: np.zeros_like(array) for name, array in self.state.items()}
        return other


class TreeSummary(Summary):
    """A summary whose merge is no sum, and so runs pairwise up a tree."""

    @abstractmethod
    def merge(self, other: State) -> None: ...

    def combine(self, group: Group) -> None:
        def merged(_: State, other: State) -> State:
            self.merge(other)
            return self.state

        group.fold(self.state, merged)


class Moments(Summary):
    """The row count, and each column's sum and sum of squares."""

    def __init__(self, job: Job) -> None:
        d = job.n_features
        self.state = {"count": np.zeros(1), "sums": np.zeros(d), "squares": np.zeros(d)}
        self.block_rows = job.rows_in(MIB // 2)

    def absorb(self, block: Block) -> None:
        self.state["count"] += len(block)
        self.state["sums"] += block.column_sums
        self.state["squares"] += block.column_squares()


class Scatter(Summary):
    """The row count, the column sums and the d x d cross-products."""

    def __init__(self, job: Job) -> None:
        d = job.n_features
        self.state = {"count": np.zeros(1), "sums": np.zeros(d), "products": np.zeros((d, d))}
        self.block_rows = self.demand(job).rows

    @staticmethod
    def demand(job: Job) -> Demand:
        d = job.n_features
        # Each block pays for its calls, and d² to reach the float64 total, so it may outgrow the cache.
        least = min(2**14, 2**19 // d) if d < 128 else min(4096, max(1024, 2**24 // d))
        rows = job.rows_in(MIB // 2, least)
        return Demand(rows, 8 * (d * d + (min(d, products.GRAM_TILE) + 16) ** 2), least_rows=128)

    def absorb(self, block: Block) -> None:
        self.state["count"] += len(block)
        self.state["sums"] += block.column_sums
        block.add_gram(self.state["products"])

    def moments(self) -> State:
        state = self.state
        return {
            "count": state["count"],
            "sums": state["sums"],
            "squares": state["products"].diagonal().copy(),
        }


class Total(Summary):
    """The sum of some number over the rows."""

    def __init__(self, job: Job, of_rows: Callable[[Block], Array]) -> None:
        self._of_rows = of_rows
        self.state = {"count": np.zeros(1), "total": np.zeros(1)}
        self.block_rows = job.rows_in(MIB // 2)

    def absorb(self, block: Block) -> None:
        self.state["count"] += len(block)
        self.state["total"] += self._of_rows(block).sum()
