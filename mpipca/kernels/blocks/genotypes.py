"""Blocks of unweighted genotypes, whose sums and thin products work on the codes themselves.

Each class here stands before a dense block, which does all the rest on decoded rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType, Matrix, State, spans
from mpipca.kernels import compiled
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.blocks.compiled_dense import ThinMatrix
from mpipca.kernels.blocks.dense import DenseBlock
from mpipca.kernels.centering import Centering
from mpipca.kernels.products import SINGLE_SUM_ROWS, cache_aligned
from mpipca.kernels.scratch import Scratch, lazy
from mpipca.kernels.values.genotypes import GAP, Genotypes

_TILE_PEOPLE = 4 * SINGLE_SUM_ROWS  # of what NumPy decodes at once


@dataclass(frozen=True)
class ScaledGenotypes:
    """The matrix Z (people, variants) of centred and scaled genotypes. Its products are float64.

    `values` (variants, 4) has the number that each code stands for.
    """

    genotypes: Genotypes
    values: Array
    dtype: DType  # of the short sums
    scratch: Scratch

    @classmethod
    def of(
        cls, genotypes: Genotypes, centering: Centering, dtype: DType, scratch: Scratch
    ) -> "ScaledGenotypes":
        values = genotypes.values
        values -= centering.shift[:, None]
        if centering.factor is not None:
            values *= centering.factor[:, None]
        return cls(genotypes, values, dtype, scratch)

    def over_people(self, thin: Array) -> Array:
        """Zᵀ·thin, for a thin matrix with a row for each person."""
        used, genotypes, values = self._used
        product = np.zeros((len(values), thin.shape[1]))
        if not self._call("sum_over_people", thin, product):
            for people, variants, tile in self._tiles():
                product[variants] += tile.T @ thin[people]
        if genotypes is self.genotypes:
            return product
        whole = np.zeros((len(self.values), thin.shape[1]))
        whole[used] = product
        return whole

    def over_variants(self, thin: Array, total: Array | None = None) -> Array:
        """Z·thin, for a thin matrix with a row for each variant. It is added to `total`, if there is one."""
        total = np.zeros((self.genotypes.n_people, thin.shape[1])) if total is None else total
        thin = thin[self._used[0]]
        if not self._call("sum_over_variants", thin, total):
            for people, variants, tile in self._tiles():
                total[people] += tile @ thin[variants].astype(self.dtype)
        return total

    def moments_of_people(self) -> Array:
        """Each person's sum, and each person's sum of squares."""
        moments = np.zeros((self.genotypes.n_people, 2))
        if not self._call("sum_over_variants", None, moments):
            for people, _, tile in self._tiles():
                moments[people] += np.transpose([tile.sum(axis=1), np.vecdot(tile, tile)])
        return moments.T

    def sums_of_variants(self, values: Array) -> Array:
        """Each variant's sum of some `values` for the codes. A code that nobody has adds nothing."""
        counts = self.genotypes.counts
        return np.asarray(np.vecdot(np.where(counts > 0, values, 0), counts))

    @lazy
    def _used(self) -> tuple[slice | Array, Genotypes, Array]:
        """The variants that a factor of 0 has not silenced, with their genotypes and their values."""
        used = np.flatnonzero(self.values.any(axis=1))
        if len(used) == len(self.values):
            return slice(None), self.genotypes, self.values
        return used, self.genotypes[:, used], self.values[used]

    def _call(self, function: str, thin: Array | None, total: Array) -> bool:
        """Add a product to `total` by a compiled kernel. Returns False if no kernels are active."""
        if (kernels := compiled.active()) is None:
            return False
        _, genotypes, values = self._used
        aligned = None if thin is None else ThinMatrix(cache_aligned(thin, self.dtype))
        work = self.scratch.get("genotypes", (kernels.call("genotype_work_bytes"),), np.dtype(np.uint8))
        arguments = genotypes.structure, values, aligned, work, total, total.strides[0] // total.itemsize
        kernels.call(f"{function}_float{8 * self.dtype.itemsize}", *arguments)
        return True

    def _tiles(self) -> Iterator[tuple[slice, slice, Array]]:
        _, genotypes, values = self._used
        for people in spans(0, genotypes.n_people, _TILE_PEOPLE):
            for variants in spans(0, len(values), SINGLE_SUM_ROWS):
                own = genotypes[people, variants]
                yield people, variants, own.decode(values[variants], np.empty(own.shape, self.dtype, "F"))


class _GenotypeBlock(DenseBlock):
    _scaled: ScaledGenotypes

    def add_gram_times_and_moments(self, thin: Array, total: Array) -> State:
        return Block.add_gram_times_and_moments(self, thin, total)


class _PeopleBlock(_GenotypeBlock):
    """A block with a row for each person, whose values are `Genotypes`."""

    @lazy
    def _scaled(self) -> ScaledGenotypes:
        return ScaledGenotypes.of(self.values, self.centering, self.centering.dtype, self.scratch)

    @lazy
    def _centred(self) -> Array:
        centred = self.scratch.get("placed", self.values.shape, self.centering.dtype)
        return self._scaled.genotypes.decode(self._scaled.values, centred)

    @property
    def column_sums(self) -> Array:
        return self._scaled.sums_of_variants(self._scaled.values)

    def column_squares(self) -> Array:
        return self._scaled.sums_of_variants(self._scaled.values**2)

    def gap_census(self) -> State:
        gaps = self.values.gaps
        sums = self._scaled.sums_of_variants(np.nan_to_num(self._scaled.values))
        return {"gaps": gaps, "present": len(self) - gaps, "sums": sums}

    def gaps_by_row(self) -> Array:
        is_gap = np.zeros_like(self._scaled.values)
        is_gap[:, GAP] = self.values.gaps > 0
        return (
            ScaledGenotypes(self.values, is_gap, DOUBLE, self.scratch).moments_of_people()[0].astype(np.int64)
        )

    def times(self, thin: Array, which: slice = slice(None)) -> Array:
        if which != slice(None):
            return super().times(thin, which)
        return self._scaled.over_variants(thin).astype(self.centering.dtype, copy=False)

    def add_gram_times(self, thin: Array, total: Array) -> None:
        total += self._scaled.over_people(self._scaled.over_variants(thin))


class _VariantBlock(_GenotypeBlock):
    """A block with a row for each variant, whose values are `Transposed` and centred genotypes."""

    @lazy
    def _scaled(self) -> ScaledGenotypes:
        return ScaledGenotypes.of(
            self.values.stored, self.values.centering, self.centering.dtype, self.scratch
        )

    @lazy
    def _centred(self) -> Array:
        centred = self.scratch.get("placed", self.values.shape, self.centering.dtype)
        return self._scaled.genotypes.decode(self._scaled.values, centred.T).T

    @lazy
    def _moments(self) -> Array:
        return self._scaled.moments_of_people()

    @property
    def column_sums(self) -> Array:
        return self._moments[0]

    def column_squares(self) -> Array:
        return self._moments[1]

    def times(self, thin: Array, which: slice = slice(None)) -> Array:
        if which != slice(None):
            return super().times(thin, which)
        return self._scaled.over_people(thin).astype(self.centering.dtype, copy=False)

    def add_gram_times(self, thin: Array, total: Array) -> None:
        self._scaled.over_variants(self._scaled.over_people(thin), total)


def genotype_block_class(dense: type[Block], values: Matrix, centering: Centering) -> type[Block]:
    """The class of block for genotypes or their transpose.

    It leaves what needs decoding to a `dense` class.
    """
    if isinstance(values, Genotypes):
        return _before(_PeopleBlock, dense)
    return _before(_VariantBlock, dense) if centering.is_plain else dense


@cache
def _before(coded: type[Block], dense: type[Block]) -> type[Block]:
    return type(coded.__name__, (coded, dense), {})
