"""Highly variable genes, as scanpy's flavours find them.

`seurat` ranks the dispersions of normalized counts among genes of a like mean (Satija et al. 2015).
`seurat_v3` ranks the variances of raw counts against a loess curve through all genes (Stuart et al. 2019).
By batch, each ranks the genes within every batch, and then prefers those on which the batches agree.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from mpipca.arrays import DOUBLE, Array, State, add_to
from mpipca.errors import InputError, import_extra, require, warn
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.blocks.factory import make_block, with_other_values
from mpipca.kernels.centering import Centering
from mpipca.preparation.gene_ranks import dispersion_scores, expected_variances, first_varying, highest
from mpipca.preparation.rows import BadValue, Rows
from mpipca.preparation.selection import groups_of
from mpipca.preparation.statistics import Statistics
from mpipca.preparation.step import Step, StepRequest, TrainingRows, entry
from mpipca.preparation.steps.gaps import Gaps
from mpipca.sources.base import Source
from mpipca.units import count

if TYPE_CHECKING:
    from mpipca.preparation.pipeline import Preparation


@dataclass(frozen=True, eq=False)
class _GeneSelection:
    """What the two flavours share: each batch's moments, and the flags that come of them."""

    wanted: int | None = entry(None, option="variable_genes")
    method: str | None = entry(None, option="variable_genes_method")
    batch_label: str | None = entry(None, option="variable_genes_by")
    batch_names: list[str] | None = entry(None)
    batches: Array | None = entry(None)  # of each row
    allows_gaps: bool = entry(None, False)  # rows that have any are then passed over
    flags: Array | None = entry(None)

    @classmethod
    def _of_method(cls, request: StepRequest, method: str) -> Self:
        read = request.read
        if not read.variable_genes or (read.variable_genes_method or "dispersion") != method:
            return cls()
        step = cls(read.variable_genes, method, allows_gaps=read.missing not in (None, "error"))
        if not read.variable_genes_by:
            return step
        names, batches = groups_of("--variable-genes-by", request.source, read.variable_genes_by)
        return replace(step, batch_label=read.variable_genes_by, batch_names=names, batches=batches)

    @property
    def is_on(self) -> bool:
        return self.wanted is not None

    @property
    def most_features(self) -> int | None:
        return self.wanted if self.flags is None else None

    @property
    def numbers_per_feature(self) -> int:
        return 4 * len(self.batch_names or ()) if self.flags is None else 0

    def of_rows(self, index: Array) -> Self:
        return self if self.batches is None else replace(self, batches=self.batches[index])

    def narrowed(self, preparation: "Preparation", source: Source) -> tuple["Preparation", Array | None]:
        assert self.flags is not None
        return preparation.of_features(self.flags), None

    def _empty(self, d: int) -> State:
        """Zeros for the moments of every batch, one after the other."""
        batches = len(self.batch_names or [""])
        sizes = {"count": batches, "weight": batches, "sums": batches * d, "squares": batches * d}
        return {name: np.zeros(size) for name, size in sizes.items()}

    def _add(self, change: Callable[[Rows], Array] | None, moments: State, block: Block) -> None:
        """Add the moments of a block's rows without gaps, whose stored values `change` gives."""
        if not np.isfinite(block.column_sums).all():
            rows = Gaps("drop-rows" if self.allows_gaps else "error").apply(Rows(block.values, block.rows))
            rows.require_finite()
            block = block.subset(block.rows.searchsorted(rows.numbers))
        rows = Rows(block.values, block.rows)
        if change:
            rows = rows.with_stored(change(rows))
            block = with_other_values(block, rows.values)
        if self.batches is None:
            return add_to(moments, block.moments())
        batches = self.batches[block.rows].astype(np.int64)
        size = len(moments["count"])
        moments["count"] += np.bincount(batches, block.row_weights > 0, size)
        moments["weight"] += np.bincount(batches, block.row_weights, size)
        block.add_by_label(moments["sums"].reshape(size, -1), batches)
        squares = with_other_values(block, rows.with_stored(np.square(rows.stored, dtype=DOUBLE)).values)
        return squares.add_by_label(moments["squares"].reshape(size, -1), batches)

    def _by_batch(self, moments: State) -> dict[int, Statistics]:
        """The statistics of each batch that has rows left, by its number."""
        found = {}
        size = len(moments["count"])
        for number in np.flatnonzero(moments["count"]) if size > 1 else range(1):
            own = {name: values.reshape(size, -1)[number] for name, values in moments.items()}
            if own["count"][0] < 2 and own["weight"][0] <= 1:
                name = self.batch_names and f"{self.batch_label} = {self.batch_names[number]}"
                cure = f"Leave out {name} with --select." if name else "Choose the columns with --columns."
                raise InputError(f"--variable-genes needs two rows without gaps. {cure}")
            found[int(number)] = Statistics.of(own, np.zeros(len(own["sums"])), centre=True)
        return found

    def _keeping(self, flags: Array) -> Self:
        require(flags.any(), "No column varies, so --variable-genes finds none. Check --dataset.")
        if flags.sum() < (self.wanted or 0):
            warn(
                f"Only {count(int(flags.sum()), 'column')} vary, fewer than --variable-genes {self.wanted}. "
                "All of those are used."
            )
        return replace(self, flags=flags, batches=None)


@dataclass(frozen=True, eq=False)
class GenesByDispersion(_GeneSelection, Step, name="dispersions", place=50, needs_whole_rows=True):
    """Chooses columns by the dispersion of their counts, so it comes before the logarithm."""

    log_base: float | None = entry(None)  # if the values are logarithms already, and so are turned back

    @classmethod
    def requested(cls, request: StepRequest) -> Self:
        log_base = None if request.read.log1p else request.source.log_base or np.e
        return replace(cls._of_method(request, "dispersion"), log_base=log_base)

    def learned(self, training: TrainingRows) -> Self:
        def as_counts(rows: Rows) -> Array:
            return np.expm1(np.log(self.log_base or np.e) * rows.stored.astype(DOUBLE))

        add = partial(self._add, as_counts if self.log_base else None)
        moments = training.summed(self, self._empty(training.width(self)), add)
        wanted = self.wanted or 0
        require(
            np.isfinite(moments["squares"]).all(),
            "--variable-genes takes the values for logarithms, and they are too large for that. "
            "For counts, add --log1p.",
        )
        batches = list(self._by_batch(moments).values())
        if self.batches is None:
            return self._keeping(highest(dispersion_scores(batches[0].mean, batches[0].variances), wanted))
        scores = np.zeros((len(batches), len(batches[0].mean)))
        votes = np.zeros(len(batches[0].mean))
        for own, batch in zip(scores, batches, strict=True):
            if (is_expressed := batch.mean > 0).any():
                own[is_expressed] = dispersion_scores(batch.mean[is_expressed], batch.variances[is_expressed])
                votes[is_expressed] += highest(own[is_expressed], wanted)
        mean_scores = np.ma.masked_invalid(scores).mean(axis=0).filled(-np.inf)
        return self._keeping(first_varying(np.lexsort((-mean_scores, -votes)), wanted, batches))


@dataclass(frozen=True, eq=False)
class GenesByVariance(_GeneSelection, Step, name="variances", place=15, needs_whole_rows=True):
    """Chooses columns by the variance of their raw counts, so it comes before the rows are normalized."""

    candidates: Array | None = entry(None, by_feature=True)  # the selected columns' places in the input

    @classmethod
    def requested(cls, request: StepRequest) -> Self:
        step = cls._of_method(request, "variance")
        source = request.source
        if not step.is_on:
            return step
        import_extra("skmisc.loess", "cells", "--variable-genes-method variance")
        require(
            not source.log_base,
            f"--variable-genes-method variance takes raw counts, and {source.name} is marked as logged "
            "(uns/log1p). Choose the counts with --dataset.",
        )
        return replace(
            step, candidates=np.arange(source.features.count) if request.index is None else request.index
        )

    def learned(self, training: TrainingRows) -> Self:
        assert self.candidates is not None
        d = len(self.candidates)
        wanted = self.wanted or 0
        raw = training.summed(
            self, self._empty(d) | {"fractions": np.zeros(1)}, partial(self._add_counts, None)
        )
        if raw.pop("fractions")[0]:
            warn(
                "--variable-genes-method variance takes raw counts, and these are not whole. Check --dataset."
            )
        batches = self._by_batch(raw)
        expected, limits = np.ones((2, len(raw["count"]), d))
        for number, batch in batches.items():
            expected[number] = expected_variances(batch.mean, batch.variances)
            limits[number] = batch.mean + np.sqrt(expected[number] * (batch.divisor + 1))
        clipped = training.summed(self, self._empty(d), partial(self._add_counts, limits), "clipped")
        sums, squares = (clipped[name].reshape(-1, d) for name in ("sums", "squares"))
        scores = np.array(
            [
                (batch.weight * batch.mean**2 + squares[number] - 2 * sums[number] * batch.mean)
                / (batch.divisor * expected[number])
                for number, batch in batches.items()
            ]
        )
        ranks = np.argsort(np.argsort(-scores, axis=1), axis=1)
        votes = (ranks < wanted).sum(axis=0)
        medians = np.full(d, np.inf)
        medians[votes > 0] = np.nanmedian(np.where(ranks < wanted, ranks, np.nan)[:, votes > 0], axis=0)
        order = np.lexsort((-votes, medians))
        return self._keeping(first_varying(order, wanted, list(batches.values())))

    def _add_counts(self, limits: Array | None, moments: State, block: Block) -> None:
        """Add the moments of the candidates, clipped to `limits` (batches, d) if those are given."""
        assert self.candidates is not None
        rows = Rows(block.values, block.rows)
        if not np.array_equal(self.candidates, np.arange(block.values.shape[1])):
            rows = rows.columns(self.candidates)
            block = make_block(
                rows.values, block.rows, Centering.none(len(self.candidates)), block.scratch, block.weights
            )

        def clipped(own: Rows) -> Array:
            assert limits is not None
            batches = np.zeros(len(own), int) if self.batches is None else self.batches[own.numbers]
            return np.minimum(
                own.stored, limits[own.by_row(batches), own.by_column(np.arange(limits.shape[1]))]
            )

        try:
            if limits is None:
                rows.refuse(
                    rows.stored < 0, "is negative, but --variable-genes-method variance takes counts."
                )
                moments["fractions"] += np.count_nonzero(rows.stored > np.floor(rows.stored))
            self._add(None if limits is None else clipped, moments, block)
        except BadValue as bad:
            raise BadValue(bad.row, int(self.candidates[bad.column]), bad.problem) from None
