"""From the moments of shifted rows to the mean, the scale and the covariance of the columns."""

from dataclasses import dataclass, replace

import numpy as np

from mpipca.arrays import DOUBLE, Array, State
from mpipca.errors import listing, note, require
from mpipca.kernels import products
from mpipca.kernels.blocks import Centering
from mpipca.preparation.pipeline import Preparation

TOO_LARGE = (
    "The values are too large: their squares overflow float64. Rescale them, or store fill values as NaN."
)
SMALLEST = 1e-145  # squares of smaller deviations lose digits to underflow


@dataclass(frozen=True)
class Statistics:
    """Arrays cover the kept columns."""

    n: int  # rows that weigh something
    weight: float  # of them all
    divisor: float  # of a variance: n - 1, if every row weighs 1
    offset: Array  # of the mean from the shift; zero without centring
    mean: Array
    variances: Array  # of the columns as stored
    scale: Array | None
    factor: Array  # each column's weight over its scale
    total_variance: float  # of the prepared columns

    @classmethod
    def of(
        cls,
        moments: State,
        centering: Centering,
        preparation: Preparation,
        centre: bool,
        standardize: bool,
        noise: Array | float = 0,
    ) -> "Statistics":
        """A preparation that has learned its scale keeps it."""
        standardize = standardize and preparation.scaling.scale is None
        found = cls.of_columns(moments, centering.shift, preparation.factor, centre, standardize, noise)
        _require_normal_squares((found._sizes(moments) * found.factor).max(keepdims=True))
        return found

    @classmethod
    def of_columns(
        cls,
        moments: State,
        shift: Array,
        feature_weights: Array | None,
        centre: bool,
        standardize: bool,
        noise: Array | float = 0,
    ) -> "Statistics":
        """Of any of the columns, which may all be negligible beside the others."""
        n, weight = int(moments["count"][0]), float(moments["weight"][0])
        # A weight counts copies of its row. Weights that average less than 1 can only be proportions.
        divisor = weight - min(1, weight / n) or weight
        with np.errstate(all="ignore"):
            offset = moments["sums"] / weight if centre else np.zeros_like(moments["sums"])
            variances = np.maximum(0, moments["squares"] - weight * offset**2) / divisor
            mean, scale = shift + offset, None
            factor = np.ones_like(mean) if feature_weights is None else feature_weights
            if standardize:
                # What varies by less than its own rounding is constant, however small its neighbours are.
                variances[np.sqrt(variances) <= np.finfo(DOUBLE).eps * np.abs(mean) + noise] = 0
                scale = scale_of(variances)
                factor = factor / scale
            found = cls(
                n, weight, divisor, offset, mean, variances, scale, factor, float(variances @ factor**2)
            )
        if standardize:
            _require_normal_squares(found._sizes(moments))
        return found

    def _sizes(self, moments: State) -> Array:
        return np.maximum(np.abs(moments["sums"]) / self.weight, np.sqrt(self.variances))

    @property
    def second_moments(self) -> Array:
        """Of the shifted, scaled columns: the size of what was multiplied, and so of its rounding."""
        return (self.variances + self.offset**2) * self.factor**2

    def require_finite(self) -> None:
        require(
            np.isfinite(self.variances).all() and np.isfinite(self.total_variance * self.weight), TOO_LARGE
        )

    def covariance(self, cross_products: Array) -> Array:
        """Turn a Scatter's products into the covariance, in place."""
        products.mirror(cross_products)
        products.add_outer(cross_products, -self.weight * self.offset, self.offset)
        cross_products *= self.factor / self.divisor
        cross_products *= self.factor[:, None]
        return cross_products

    def taught(self, preparation: Preparation) -> Preparation:
        """The preparation with the scale that it had yet to learn."""
        if self.scale is None:
            return preparation
        constant = np.flatnonzero(self.variances == 0)
        if constant.size:
            names = listing([*map(preparation.name_of, constant[:8]), *constant[8:]])
            note(f"Constant columns are left unscaled (scale 1): {names}.")
        return replace(
            preparation, scaling=replace(preparation.scaling, scale=preparation.mask.expanded(self.scale))
        )


def scale_of(variances: Array) -> Array:
    return np.where(variances > 0, np.sqrt(variances), 1)


def _require_normal_squares(sizes: Array) -> None:
    require(
        not ((sizes > 0) & (sizes < SMALLEST)).any(),
        f"The values vary by less than {SMALLEST:g}: their squares underflow float64. Rescale them.",
    )
