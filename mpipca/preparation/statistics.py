"""From the moments of shifted rows to the mean, the scale and the covariance of the columns."""

from dataclasses import dataclass

import numpy as np

from mpipca.arrays import DOUBLE, Array, State
from mpipca.errors import require
from mpipca.kernels import products

TOO_LARGE = (
    "The values are too large: their squares overflow float64. Rescale them, or store fill values as NaN."
)
SMALLEST = 1e-145  # squares of smaller deviations lose digits to underflow


@dataclass(frozen=True)
class Statistics:
    """The means, variances and scales of some rows. Each array has an entry for each kept column."""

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
        shift: Array,
        centre: bool,
        factor: Array | None = None,
        standardize: bool = False,
        noise: Array | float = 0,
    ) -> "Statistics":
        """The statistics of columns with these sums and squares about `shift`. Without `centre`, about 0."""
        n = int(moments["count"][0])
        weight = float(moments["weight"][0])
        divisor = weight - weight_of_a_copy(weight, n) or weight
        sums = moments["sums"]
        squares = moments["squares"]
        with np.errstate(all="ignore"):
            if not centre:
                squares = squares + shift * (2 * sums + weight * shift)
                sums = 0 * shift
                shift = 0 * shift
            offset = sums / weight
            variances = np.maximum(0, squares - weight * offset**2) / divisor
            mean = shift + offset
            scale = None
            factor = np.ones_like(mean) if factor is None else factor
            if standardize:
                # What varies by less than its own rounding is constant, however small its neighbours are.
                variances[np.sqrt(variances) <= np.finfo(DOUBLE).eps * np.abs(mean) + noise] = 0
                scale = np.where(variances > 0, np.sqrt(variances), 1)
                factor = factor / scale
            total = float(variances @ factor**2)
            statistics = cls(n, weight, divisor, offset, mean, variances, scale, factor, total)
        if standardize:
            _require_normal_squares(statistics._sizes)
        return statistics

    @property
    def _sizes(self) -> Array:
        return np.maximum(np.abs(self.offset), np.sqrt(self.variances))

    @property
    def second_moments(self) -> Array:
        """The mean square of each shifted and scaled column, which sets the size of its rounding."""
        return (self.variances + self.offset**2) * self.factor**2

    def require_finite(self) -> None:
        """Refuse values whose squares overflow."""
        are_finite = np.isfinite(self.variances).all() and np.isfinite(self.total_variance * self.weight)
        require(are_finite, TOO_LARGE)

    def require_no_underflow(self) -> None:
        """Refuse data in which the squares of even the largest column underflow."""
        _require_normal_squares((self._sizes * self.factor).max(keepdims=True))

    def covariance(self, cross_products: Array) -> Array:
        """Turn a Scatter's products into the covariance, in place."""
        products.mirror(cross_products)
        products.add_outer(cross_products, -self.weight * self.offset, self.offset)
        cross_products *= self.factor / self.divisor
        cross_products *= self.factor[:, None]
        return cross_products


def weight_of_a_copy(total: float, n: int | np.integer) -> float:
    """The weight that counts as one copy of a row, if n rows have this total.

    That is 1, but for weights that average less than 1, which can only be proportions.
    """
    return min(1, total / n) if n else 1


def _require_normal_squares(sizes: Array) -> None:
    require(
        not ((sizes > 0) & (sizes < SMALLEST)).any(),
        f"The values vary by less than {SMALLEST:g}: their squares underflow float64. Rescale them.",
    )
