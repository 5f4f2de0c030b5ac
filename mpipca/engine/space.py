"""The prepared space: how the moments of shifted rows turn into the mean, the scale and the covariance."""

from dataclasses import dataclass, replace

import numpy as np

from mpipca.arrays import DOUBLE, Array, State
from mpipca.errors import listing, note, require
from mpipca.kernels import products
from mpipca.kernels.blocks import Frame
from mpipca.models.preparation import Preparation

TOO_LARGE = (
    "The values are too large: their squares overflow float64. Rescale them, or store fill values as NaN."
)
SMALLEST = 1e-145  # squares of smaller deviations lose digits to underflow


@dataclass(frozen=True)
class Space:
    """Arrays cover the kept columns."""

    n: int
    offset: Array  # of the mean from the frame's shift; zero without centring
    mean: Array
    variances: Array  # of the columns as stored
    scale: Array | None
    factor: Array

    @classmethod
    def of(
        cls, moments: State, frame: Frame, preparation: Preparation, centre: bool, standardize: bool
    ) -> "Space":
        n = int(moments["count"][0])
        with np.errstate(all="ignore"):
            offset = moments["sums"] / n * centre
            variances = np.maximum(0, moments["squares"] - n * offset**2) / max(1, n - 1)
            mean, scale = frame.shift + offset, None
            if standardize:
                # What varies by less than its own rounding is constant, however small its neighbours are.
                variances[np.sqrt(variances) <= np.finfo(DOUBLE).eps * np.abs(mean)] = 0
                scale = np.where(variances > 0, np.sqrt(variances), 1)
        weights = preparation.feature_weights
        factor = np.ones_like(mean) if weights is None else preparation.kept(weights)
        sizes = np.maximum(np.abs(moments["sums"]) / n, np.sqrt(variances))
        _require_normal_squares(sizes if standardize else (sizes * factor).max(keepdims=True))
        return cls(n, offset, mean, variances, scale, factor if scale is None else factor / scale)

    @property
    def total_variance(self) -> float:
        return float(self.variances @ self.factor**2)

    @property
    def second_moments(self) -> Array:
        """Of the shifted, scaled columns: the size of what was multiplied, and so of its rounding."""
        return (self.variances + self.offset**2) * self.factor**2

    def require_finite(self) -> None:
        require(np.isfinite(self.variances).all() and np.isfinite(self.total_variance * self.n), TOO_LARGE)

    def covariance(self, cross_products: Array) -> Array:
        """Turn a Scatter's products into the covariance, in place."""
        products.mirror(cross_products)
        products.add_outer(cross_products, -self.n * self.offset, self.offset)
        cross_products *= self.factor / max(1, self.n - 1)
        cross_products *= self.factor[:, None]
        return cross_products

    def completes(self, preparation: Preparation) -> Preparation:
        if self.scale is None:
            return preparation
        constant = np.flatnonzero(self.variances == 0)
        if constant.size:
            names = listing([*map(preparation.label, constant[:8]), *constant[8:]])
            note(f"Constant columns are left unscaled (scale 1): {names}.")
        return replace(preparation, scale=preparation.expanded(self.scale))


def _require_normal_squares(sizes: Array) -> None:
    require(
        not ((sizes > 0) & (sizes < SMALLEST)).any(),
        f"The values vary by less than {SMALLEST:g}: their squares underflow float64. Rescale them.",
    )
