"""Summaries: small states of named arrays that absorb blocks and merge. An empty one is all zeros."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping
from typing import Generic, Self, TypeVar

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType, Shape, State, add_to, aligned_zeros
from mpipca.engine.plan import BLOCK_BYTES, Demand, Plan, Workload
from mpipca.kernels import products
from mpipca.kernels.blocks.base import Block
from mpipca.parallel.group import Group
from mpipca.units import MIB

T = TypeVar("T")


class Summary(ABC):
    """A sum over rows, in the named arrays of its `state`. All blocks have one shift, so states simply add.

    A checkpoint knows an unfinished pass by its summary's `kind`, or else by the name of its class. So a
    subclass that is renamed must keep its old name in checkpoints.
    """

    state: State
    block_rows: int
    columns: float = 0  # that each row is multiplied by, for the count of flops
    greatest: Container[str] = ()  # the arrays, all at least 0, whose largest entries count instead
    # The arrays over the features, of whose sum a rank needs only its own rows; and their type on the way.
    divided: Mapping[str, DType] = {}
    is_resumable = True  # its state is all that it has done, so a checkpoint may hold a part of the pass
    tolerates_nan = (
        False  # NaN does no harm in it, so a block is checked afterwards, by sums that it has found
    )
    kind = ""  # in a checkpoint, if not the class's name

    @abstractmethod
    def absorb(self, block: Block) -> None:
        """Add a block's rows to the state."""

    @property
    def nbytes(self) -> int:
        """The bytes that a sibling would take."""
        return sum(array.nbytes for array in self.state.values())

    def merge(self, other: State) -> None:
        """Add the state of another summary of this kind."""
        for name, array in self.state.items():
            (np.maximum if name in self.greatest else np.add)(array, other[name], out=array)

    def combine(self, group: Group) -> None:
        """Collective: merge the ranks' states."""
        for name, array in self.state.items():
            (group.max if name in self.greatest else group.sum)(array)

    def finish(self, group: Group) -> None:
        """Collective: combine the ranks' states at the end of a pass.

        Arrays that are `divided` stay in parts.
        """
        parts = {name: group.sum_part(self.state.pop(name), dtype) for name, dtype in self.divided.items()}
        self.combine(group)
        self.state |= parts

    def clear(self) -> None:
        for array in self.state.values():
            array[...] = 0

    def sibling(self) -> Self:
        """An empty summary of the same kind, for another thread."""
        other = copy.copy(self)
        other.state = {name: aligned_zeros(array.shape, array.dtype) for name, array in self.state.items()}
        return other


class TreeSummary(Summary):
    """A summary whose merge is no sum, and so runs pairwise up a tree."""

    is_needed_everywhere = True  # or else only inside `Dataset.once`

    @abstractmethod
    def merge(self, other: State) -> None: ...

    def combine(self, group: Group) -> None:
        def merged(_: State, other: State) -> State:
            self.merge(other)
            return self.state

        group.fold(self.state, merged)
        if self.is_needed_everywhere:
            self.state = group.broadcast(self.state)


class Weighed(Summary):
    """The count of the rows that weigh something, their total weight, and further sums of these shapes."""

    def __init__(self, workload: Workload, **shapes: Shape) -> None:
        shapes = {"count": 1, "weight": 1} | shapes
        self.state = {name: aligned_zeros(np.broadcast_shapes(shape)) for name, shape in shapes.items()}
        self.block_rows = workload.rows_in(BLOCK_BYTES)

    def absorb(self, block: Block) -> None:
        add_to(self.state, block.totals)


class Moments(Weighed):
    """Each column's sum and sum of squares."""

    def __init__(self, workload: Workload, **shapes: Shape) -> None:
        super().__init__(workload, sums=workload.n_features, squares=workload.n_features, **shapes)
        self.block_rows = workload.genotype_rows or self.block_rows

    def absorb(self, block: Block) -> None:
        add_to(self.state, block.moments())


class Scatter(Weighed):
    """The column sums (d), and the upper triangle of the cross-products (d, d).

    If it `is_divided`, each rank ends with a range of the whole matrix's rows.
    """

    def __init__(self, workload: Workload, is_divided: bool = False) -> None:
        d = workload.n_features
        self.divided = {"products": workload.dtype} if is_divided else {}
        super().__init__(workload, sums=d, products=(d, d))
        self.block_rows = self.demand(workload).rows
        self.columns = d / 2

    @staticmethod
    def demand(workload: Workload) -> Demand:
        d = workload.n_features
        # With BLAS, each block pays d² to reach the float64 total, so it may outgrow the cache.
        least = 1 if d <= products.THIN_GRAM else min(4096, max(1024, 2**24 // d))
        held = 8 * d * d + products.gram_scratch_bytes(d)
        return Demand(workload.rows_in(BLOCK_BYTES, least), held, least_rows=128)

    @classmethod
    def plan(cls, workload: Workload, mode: str, seconds: float = 0, reserved: int = 0) -> Plan:
        """The plan of a pass into a scatter, for a mode that adds so many seconds and bytes."""
        d = workload.n_features
        demand = cls.demand(workload)
        return workload.plan(mode, demand, seconds=seconds, message=8 * (d * d + d + 1), reserved=reserved)

    def absorb(self, block: Block) -> None:
        super().absorb(block)
        self.state["sums"] += block.column_sums
        block.add_gram(self.state["products"])

    def finish(self, group: Group) -> None:
        if self.divided:
            products.mirror(self.state["products"])
            self.state["squares"] = self.state["products"].diagonal().copy()
        super().finish(group)

    def moments(self) -> State:
        """The state of the `Moments` of the same rows."""
        squares = self.state["squares"] if self.divided else self.state["products"].diagonal().copy()
        return {name: self.state[name] for name in ("count", "weight", "sums")} | {"squares": squares}


class Summed(Summary):
    """The sums of the arrays that a function gives for each block."""

    def __init__(self, workload: Workload, function: Callable[[Block], State], **shapes: Shape) -> None:
        self._function = function
        self.block_rows = max(workload.rows_in(BLOCK_BYTES, 1), workload.chunk_rows)
        self.state = {name: np.zeros(shape) for name, shape in shapes.items()}

    def absorb(self, block: Block) -> None:
        self.merge(self._function(block))


class Greatest(Summed):
    """The greatest entries of the arrays that a function gives for each block. None may be negative."""

    def __init__(self, workload: Workload, function: Callable[[Block], State], **shapes: Shape) -> None:
        super().__init__(workload, function, **shapes)
        self.greatest = tuple(shapes)


class Disjoint(Summary):
    """A summary in which each row has a place of its own, so that all threads can fill the same one."""

    nbytes = 0

    def sibling(self) -> Self:
        return self


class Gathered(Disjoint):
    """A function's entries for each of some rows, on all ranks.

    The array "is_present" flags the rows that no step has dropped.
    """

    def __init__(
        self,
        rows: Array,
        function: Callable[[Block], State],
        dtype: DType = DOUBLE,
        **shapes: tuple[int, ...],
    ) -> None:
        self._rows = rows
        self._function = function
        self.state = {name: np.zeros((len(rows), *shape), dtype) for name, shape in shapes.items()}
        self.block_rows = max(1, 4 * MIB // (dtype.itemsize * sum(map(math.prod, shapes.values()))))
        self.state["is_present"] = np.zeros(len(rows), np.uint8)

    def absorb(self, block: Block) -> None:
        places = self._rows.searchsorted(block.rows)
        for name, values in (self._function(block) | {"is_present": np.array(1)}).items():
            self.state[name][places] = values


class Collected(Disjoint, Generic[T]):
    """A value for each block, in the order of the rows. Each rank keeps its own."""

    def __init__(self, workload: Workload, function: Callable[[Block], T]) -> None:
        self._function = function
        self._by_row = dict[int, T]()
        self.state = {}
        self.block_rows = workload.rows_in(4 * MIB)

    def absorb(self, block: Block) -> None:
        self._by_row[int(block.rows[0])] = self._function(block)

    @property
    def parts(self) -> list[T]:
        return [self._by_row[row] for row in sorted(self._by_row)]
