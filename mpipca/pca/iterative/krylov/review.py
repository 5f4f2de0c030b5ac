"""What a subspace's Ritz pairs say: whether they are the components, and if not, where to look next."""

import numpy as np

from mpipca.arrays import Array
from mpipca.options import PCAOptions
from mpipca.pca.iterative.krylov.sizes import block_width
from mpipca.pca.iterative.probes import ALLOWANCE, Probes
from mpipca.pca.iterative.subspace import RitzPairs, Subspace
from mpipca.pca.spectrum import COVARIANCE_FLOOR, count_wanted
from mpipca.preparation.statistics import Statistics

_LEAST_GAP = 0.1  # of a Ritz value, from a sample's variance: nearer ones must not swamp a correction


class RitzReview:
    """It watches the k wanted pairs, and as many more as fill a wide block."""

    def __init__(
        self,
        subspace: Subspace,
        statistics: Statistics,
        options: PCAOptions,
        most_width: int,
        last_width: int,
    ) -> None:
        self._subspace, self._options = subspace, options
        self._values, self._mixes = subspace.eigenpairs()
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
        """Relative, among the wanted pairs that have not settled."""
        relative = self.ritz.norms[: self.k] / np.abs(self.ritz.values[: self.k])
        return float(np.max(relative, where=self._unsettled[: self.k], initial=0))

    @property
    def rounding(self) -> float:
        return 0 if self.is_settled else self._subspace.rounding(self.ritz, len(self.wanted_values))

    def components(self) -> RitzPairs:
        """The wanted pairs, with Rayleigh quotients for values, in which a frame's rounding cancels."""
        pairs = self._pairs(self.k)
        quotients = pairs.values + np.vecdot(pairs.vectors, pairs.residuals)
        order = np.argsort(-quotients, kind="stable")
        return self._subspace.ritz(quotients[order], self._mixes[order])

    def verdict(self, probes: Probes | None, n_features: int) -> tuple[bool, bool]:
        """Whether these are surely the largest variances; and whether showing that needs new probes."""
        values, is_everything = self._values[: self.k], self._subspace.size == n_features
        if is_everything or probes is None:
            return is_everything, True
        floor, ceiling = probes.bounds()
        if not self.is_settled:
            return False, floor > values[-1]
        allowed = values * (1 + ALLOWANCE * self._options.tol) + COVARIANCE_FLOOR * values[0]
        is_worth_bounding = ceiling <= allowed[-1] or len(probes.alphas).bit_count() == 1
        if not is_worth_bounding:  # a higher ceiling seldom suffices, so it is tried after 1, 2, 4... steps
            return False, bool(floor > allowed[-1])
        bounds = self._subspace.upper_bounds(int(probes.excluded), values[0])
        if (bounds(min(ceiling, 2 * values[0]))[: self.k] <= allowed).all():
            return True, False
        return False, bool((bounds(floor)[: self.k] > allowed).any())  # no ceiling will get below the floor

    def next_width(self) -> int:
        """Settled components need no more columns, unless a later pair may yet overtake them."""
        ritz, k, options = self.ritz, self.k, self._options
        reaches_above = ritz.values + ritz.norms > self._values[k - 1] * (1 + options.tol)
        if not self._wanted or (self._unsettled & reaches_above)[k:].any():
            return self.width
        return min(self.width, block_width(options, max(1, int(self._unsettled[:k].sum()))))

    def corrections(self, count: int, guide: tuple[Array, Array] | None) -> Array:
        """Residuals, which span the next Krylov block; with a sample covariance S, (λ - S)⁻¹ of them."""
        ritz, chosen = self.ritz, np.argsort(~self._unsettled, kind="stable")[:count]
        if self._options.n_components and self._unsettled[: self.k].sum() > count:
            return self._main_residuals(count)
        residuals, values = ritz.residuals[chosen], np.abs(ritz.values[chosen, None])
        if guide is None or not guide[1].size:
            return residuals
        directions, variances = guide
        gaps = np.maximum(values - variances, _LEAST_GAP * values)
        return np.nan_to_num((residuals @ directions.T) * values / gaps) @ directions

    def count_accurate(self) -> int:
        """The k wanted pairs, and the next ones for as long as their residuals keep well below those."""
        ritz, k = self.ritz, self.k
        is_clear = ritz.values[k:] + 2 * ritz.norms[k:] < ritz.values[k - 1]
        return k + int(np.logical_and.accumulate(is_clear).sum())

    def _pairs(self, count: int) -> RitzPairs:
        return self._subspace.ritz(self._values[:count], self._mixes[:count])

    def _main_residuals(self, count: int) -> Array:
        """The directions that carry most of the relative residuals. After narrow blocks, few carry all."""
        values = np.maximum(np.abs(self.ritz.values[: self.k, None]), COVARIANCE_FLOOR * self._values[0])
        relative = self.ritz.residuals[: self.k] / values
        return np.linalg.eigh(relative @ relative.T).eigenvectors.T[::-1][:count] @ relative
