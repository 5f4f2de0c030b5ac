"""What every mode returns, and how that becomes a model: its rank, its signs and whether it converged."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, DType
from mpipca.engine.dataset import Dataset
from mpipca.engine.divided import OfFeatures, Vectors
from mpipca.engine.plan import Plan, Workload
from mpipca.engine.precision import EXACT, Precision
from mpipca.errors import InputError, warn
from mpipca.models.pca import PCAModel
from mpipca.options import PCAOptions
from mpipca.preparation.pipeline import Preparation
from mpipca.preparation.statistics import Statistics

# Shares of λ₁ below which a computed variance is rounding.
COVARIANCE_FLOOR = 8e-15
QR_FLOOR = 1e-28
_NEGLIGIBLE = 1e-10
SIGN_TIE = 1e-3


@dataclass(frozen=True)
class Spectrum:
    """The k leading eigenpairs of the prepared rows' covariance C, by falling variance."""

    mode: str
    statistics: Statistics
    values: Array
    vectors: Vectors
    residuals: Vectors  # the vectors Cv - λv, or just their lengths in one column
    n_iter: int = 1
    floor: float = COVARIANCE_FLOOR
    from_gram: bool = False
    is_direct: bool = False  # a factorization, whose variances can be too small for a residual to mean much
    doubt: str = ""  # why the result does not count as converged, whatever its residuals
    reason: str = ""  # for the choice of the mode
    rounding: Array | None = None  # what the products' rounding may add to the residuals' lengths
    precision: Precision = EXACT  # of those products

    def first(self, k: int) -> "Spectrum":
        """The spectrum of the first k pairs."""
        first = replace(self, values=self.values[:k], vectors=self.vectors[:k], residuals=self.residuals[:k])
        return first if self.rounding is None else replace(first, rounding=self.rounding[:k])


class PCASolver(Protocol):
    """Each mode is a module with these two functions."""

    def solve(self, data: Dataset, options: PCAOptions) -> Spectrum:
        """Collective: the wanted eigenpairs of the data's covariance."""

    def cost(self, workload: Workload, options: PCAOptions) -> Plan:
        """The plan for a workload. It reads nothing and asks no other rank."""


def count_wanted(
    values: Array, statistics: Statistics, options: PCAOptions, floor: float = COVARIANCE_FLOOR
) -> int | None:
    """How many of these falling variances -k or --variance asks for; None if they are too few to tell."""
    if options.n_components is not None:
        return options.n_components if options.n_components <= len(values) else None
    assert options.variance is not None
    real = max(1, min(int((values > floor * values[0]).sum()), statistics.n - options.subtract_mean))
    # The slack lets a share that equals a cumulative ratio count as reached.
    reached = np.cumsum(values[:real]) >= options.variance * statistics.total_variance * (1 - 1e-13)
    if reached.any():
        return int(reached.argmax()) + 1
    return real if len(values) >= min(statistics.n, len(statistics.mean)) else None


class NoVariation(InputError):
    """All rows are equal."""


def require_variation(statistics: Statistics) -> None:
    """Refuse data whose variances overflow, underflow or are all 0."""
    statistics.require_finite()
    statistics.require_no_underflow()
    if not statistics.total_variance > 0:
        cure = "Check --dataset and --columns."
        raise NoVariation(f"The data is constant: all rows are equal, so it has no components. {cure}")


def to_model(
    spectrum: Spectrum, options: PCAOptions, preparation: Preparation, stored: DType, n_samples: int
) -> tuple[PCAModel, Vectors]:
    """Collective: the model without its components, and the components (k, d) with their final signs.

    `stored` is the type that the values had in the input.
    """
    statistics = spectrum.statistics
    noise = spectrum.vectors.weighed_squares(
        storing_noise(stored, statistics.variances, statistics.mean, statistics.factor)
    )
    model = model_without_components(spectrum, options, preparation, noise, n_samples)
    return model, _signed(spectrum.vectors[: len(model.explained_variance)])


def nonzero_values(spectrum: Spectrum, most: int) -> Array:
    """The variances (k), with 0 for those that are only rounding and for those past the `most` possible."""
    values = np.where(spectrum.values > spectrum.floor * spectrum.values[0], spectrum.values, 0)
    values[most:] = 0
    return values


def storing_noise(stored: DType, variances: Array, mean: Array, factor: Array) -> Array:
    """The variance (d) that rounding to the stored type may have added to each prepared column."""
    step = float(np.finfo(SINGLE if stored.kind == "f" and stored.itemsize <= 4 else DOUBLE).eps)
    return ((step * factor) ** 2 * variances + (step * factor * mean) ** 2) / 4


def model_without_components(
    spectrum: Spectrum, options: PCAOptions, preparation: Preparation, noise: Array, n_samples: int
) -> PCAModel:
    """Collective: the model of a spectrum, with an empty array for its components.

    It warns of a low numerical rank, and of residuals that miss --tol. A variance counts as rounding if it is
    negligible and also within the `noise` (k) that storing may have added to it.
    """
    statistics = spectrum.statistics
    largest = spectrum.values[0]
    values = nonzero_values(spectrum, statistics.n - options.subtract_mean)
    rank = int(np.flatnonzero(values > np.minimum(noise, _NEGLIGIBLE * largest))[-1]) + 1
    if options.variance is not None:
        spectrum = spectrum.first(rank)
        values = values[:rank]
    if rank < len(values):
        warn(
            f"The data's numerical rank is {rank}: the other {len(values) - rank} of the {len(values)} "
            "components hold only rounding"
            + (", and their whitened scores are 0." if options.whiten else ".")
        )
    lengths = np.hypot(spectrum.residuals.norms(), 0 if spectrum.rounding is None else spectrum.rounding)
    residuals = lengths / np.where(np.arange(len(values)) < rank, values, largest)
    return PCAModel(
        _preparation=preparation.scaled_by(statistics),
        n_samples=n_samples,
        mode=spectrum.mode,
        converged=_has_converged(spectrum, residuals[:rank], options.tol),
        components=np.empty((len(values), 0)),
        explained_variance=values,
        explained_variance_ratio=values / statistics.total_variance,
        singular_values=np.sqrt(values * statistics.divisor),
        eigen_residuals=residuals,
        variance_errors=values * np.sqrt(2 / max(statistics.n, statistics.weight)),
        mean=preparation.gaps.expanded(statistics.mean),
        total_variance=statistics.total_variance,
        numerical_rank=rank,
        whiten=bool(options.whiten),
    )


def signs(greatest: Callable[[OfFeatures], Array], n_features: int) -> Array:
    """Collective: the sign (k) that makes each component's largest loading positive.

    Of loadings that nearly tie, the first counts, so that rounding cannot flip a sign. `greatest` gives each
    component's greatest value of a function over all features.
    """
    least = (1 - SIGN_TIE) * greatest(lambda loadings, _: np.abs(loadings))[:, None]

    def codes(loadings: Array, features: Array) -> Array:
        """Earlier features get greater codes, and a positive loading an odd one."""
        is_tied = np.abs(loadings) >= least
        first = is_tied.argmax(axis=1, keepdims=True)
        code = 2 * (n_features - features[first]) + (np.take_along_axis(loadings, first, axis=1) > 0)
        return code * is_tied.any(axis=1, keepdims=True)

    return 2 * (greatest(codes) % 2) - 1


def _signed(vectors: Vectors) -> Vectors:
    return vectors * signs(vectors.greatest, vectors.length)[:, None]


def out_of_steps(mode: str, is_settled: bool, limit: str) -> str:
    """The warning for an iteration that reached the `limit` of its steps."""
    what = "it has yet to rule out a component that it missed" if is_settled else "its residuals miss --tol"
    return f"Mode {mode} has not converged: {what}. Raise {limit}, or use --mode regular."


def _has_converged(spectrum: Spectrum, residuals: Array, tol: float) -> bool:
    """Whether the result counts as converged. If not, this warns of the reason."""
    doubt = spectrum.doubt
    if not (doubt or spectrum.is_direct or residuals.max() <= tol):
        doubt = (
            f"Mode {spectrum.mode} has not converged: the largest eigen-residual is {residuals.max():.1e}, "
            f"and --tol is {tol:g}. The smallest variances are near rounding: "
            "keep fewer, or use --mode tsqr."
        )
    if doubt:
        warn(doubt)
    return not doubt
