"""Judging a subspace's Ritz pairs: whether they are the components, and if not, where to look next."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpipca.arrays import Array
from mpipca.options import PCAOptions
from mpipca.pca.iterative.krylov.sizes import block_width
from mpipca.pca.iterative.probes import ALLOWANCE, Probes
from mpipca.pca.iterative.subspace import RitzPairs, Subspace
from mpipca.pca.spectrum import COVARIANCE_FLOOR, count_wanted
from mpipca.preparation.statistics import Statistics

_LEAST_GAP = 0.1  # of a Ritz value, from a sample's variance: nearer ones must not swamp a correction


class Guide(NamedTuple):
    """The eigenpairs of a sample's covariance. Both arrays are empty if there is no guide."""

    directions: Array  # (d, d), as rows
    variances: Array


@dataclass(frozen=True)
class Verdict:
    """What the probes say of the wanted Ritz pairs."""

    are_largest: bool = False  # they have settled, and no component was missed
    needs_new_probes: bool = False  # the present ones can never show that


class RitzReview:
    """One look at a subspace's Ritz pairs: the k wanted ones, and as many more as fill a wide block."""

    def __init__(
        self,
        subspace: Subspace,
        statistics: Statistics,
        options: PCAOptions,
        most_width: int,
        last_width: int,
    ) -> None:
        """`last_width` is that of the block just multiplied, and `most_width` the limit for the next one."""
        self._subspace = subspace
        self._options = options
        self._values, self._coefficients = subspace.eigenpairs()
        self._wanted = count_wanted(self._values, statistics, options)  # None while the pairs are too few
        self.k = self._wanted or subspace.size
        self.width = min(most_width, block_width(options, self._wanted or 2 * last_width))
        self.ritz = self._pairs(max(self._wanted or 0, self.width))
        self._unsettled = self.ritz.unsettled(options.tol)
        self.is_settled = self._wanted is not None and not self._unsettled[: self.k].any()

    @property
    def wanted_values(self) -> Array:
        return self._values[: self._wanted or 1]

    @property
    def worst_residual(self) -> float:
        """The largest relative residual among the wanted pairs that have not settled."""
        relative = self.ritz.norms[: self.k] / np.abs(self.ritz.values[: self.k])
        return float(np.max(relative, where=self._unsettled[: self.k], initial=0))

    @property
    def rounding(self) -> float:
        """The relative rounding in the wanted residuals, as long as it may hold the search up."""
        return 0 if self.is_settled else self._subspace.rounding(self.ritz, len(self.wanted_values))

    def components(self) -> RitzPairs:
        """The wanted pairs. Their values are Rayleigh quotients, in which a frame's rounding cancels."""
        pairs = self._pairs(self.k)
        quotients = pairs.values + np.vecdot(pairs.vectors, pairs.residuals)
        order = np.argsort(-quotients, kind="stable")
        return self._subspace.ritz(quotients[order], self._coefficients[order])

    def verdict(self, probes: Probes | None, n_features: int) -> Verdict:
        """Decide, from the probes' bounds, whether the subspace can have missed a component."""
        if self._subspace.size == n_features:
            return Verdict(are_largest=True, needs_new_probes=True)
        if probes is None:
            return Verdict(needs_new_probes=True)
        values = self._values[: self.k]
        floor, ceiling = probes.bounds()
        if not self.is_settled:
            return Verdict(needs_new_probes=bool(floor > values[-1]))

        allowed = values * (1 + ALLOWANCE * self._options.tol) + COVARIANCE_FLOOR * values[0]
        # The bounds are costly, and a high ceiling seldom suffices. It is tried after 1, 2, 4... steps.
        is_due = len(probes.alphas).bit_count() == 1
        if not (ceiling <= allowed[-1] or is_due):
            return Verdict(needs_new_probes=bool(floor > allowed[-1]))
        bounds_for = self._subspace.upper_bounds(int(probes.excluded), values[0])
        bounds = bounds_for(min(ceiling, 2 * values[0]))[: self.k]
        if (bounds <= allowed).all():
            return Verdict(are_largest=True)
        best_bounds = bounds_for(floor)[: self.k]  # these probes' ceiling will never get below their floor
        return Verdict(needs_new_probes=bool((best_bounds > allowed).any()))

    def next_width(self) -> int:
        """The width of the next block.

        Settled pairs need no columns, unless a later pair may overtake them.
        """
        ritz = self.ritz
        k = self.k
        options = self._options
        reaches_above = ritz.values + ritz.norms > self._values[k - 1] * (1 + options.tol)
        if not self._wanted or (self._unsettled & reaches_above)[k:].any():
            return self.width
        return min(self.width, block_width(options, max(1, int(self._unsettled[:k].sum()))))

    def corrections(self, count: int, guide: Guide | None) -> Array:
        """The `count` vectors to multiply next, as rows.

        They are the residuals of unsettled pairs, which span the next Krylov block. With a sample's
        covariance S as a guide, each is also multiplied by (λ - S)⁻¹, as in Davidson's method.
        """
        if self._options.n_components and self._unsettled[: self.k].sum() > count:
            return self._main_residuals(count)
        unsettled_first = np.argsort(~self._unsettled, kind="stable")[:count]
        residuals = self.ritz.residuals[unsettled_first]
        if guide is None or not guide.variances.size:
            return residuals
        values = np.abs(self.ritz.values[unsettled_first, None])
        gaps = np.maximum(values - guide.variances, _LEAST_GAP * values)
        along_guide = residuals @ guide.directions.T
        return np.nan_to_num(along_guide * values / gaps) @ guide.directions

    def count_accurate(self) -> int:
        """How many pairs are accurate: the k wanted, and the next ones that surely lie below those."""
        ritz, k = self.ritz, self.k
        is_clear = ritz.values[k:] + 2 * ritz.norms[k:] < ritz.values[k - 1]
        return k + int(np.logical_and.accumulate(is_clear).sum())

    def _pairs(self, count: int) -> RitzPairs:
        return self._subspace.ritz(self._values[:count], self._coefficients[:count])

    def _main_residuals(self, count: int) -> Array:
        """So many directions that carry most of the relative residuals.

        After narrow blocks, few carry all.
        """
        values = np.maximum(np.abs(self.ritz.values[: self.k, None]), COVARIANCE_FLOOR * self._values[0])
        relative = self.ritz.residuals[: self.k] / values
        return np.linalg.eigh(relative @ relative.T).eigenvectors.T[::-1][:count] @ relative
