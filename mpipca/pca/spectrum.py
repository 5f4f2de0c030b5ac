"""What every solver returns, and the one place that truncates it, fixes its signs and judges it."""

from dataclasses import dataclass, replace

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, DType
from mpipca.engine.space import Space
from mpipca.errors import require, warn
from mpipca.models.pca import PCAModel
from mpipca.models.preparation import Preparation
from mpipca.options import PCAOptions

# Shares of λ₁ below which a computed variance is rounding.
COVARIANCE_FLOOR = 8e-15
QR_FLOOR = 1e-28
_NEGLIGIBLE = 1e-10
_SIGN_TIE = 1e-3


@dataclass(frozen=True)
class Spectrum:
    """Leading eigenpairs of the prepared covariance C, in descending order."""

    mode: str
    space: Space
    values: Array
    vectors: Array  # (k, d)
    residuals: Array  # |Cv - λv|
    n_iter: int = 1
    floor: float = COVARIANCE_FLOOR
    is_complete: bool = True  # false if the solver was cut short
    from_gram: bool = False

    def first(self, k: int) -> "Spectrum":
        return replace(self, values=self.values[:k], vectors=self.vectors[:k], residuals=self.residuals[:k])


def count_wanted(
    values: Array, space: Space, options: PCAOptions, floor: float = COVARIANCE_FLOOR
) -> int | None:
    """How many of these descending variances the options ask for; None if they are too few to tell."""
    if options.n_components is not None:
        return options.n_components if options.n_components <= len(values) else None
    assert options.variance is not None
    real = max(1, min(int((values > floor * values[0]).sum()), space.n - options.subtract_mean))
    # The slack lets a share that equals a cumulative ratio count as reached.
    reached = np.cumsum(values[:real]) >= options.variance * space.total_variance * (1 - 1e-13)
    if reached.any():
        return int(reached.argmax()) + 1
    return real if len(values) >= min(space.n, len(space.mean)) else None


def require_variation(space: Space) -> None:
    space.require_finite()
    require(
        space.total_variance > 0,
        "The data is constant: all rows are equal, so it has no components. Check --dataset and --columns.",
    )


def to_model(spectrum: Spectrum, options: PCAOptions, preparation: Preparation, stored: DType) -> PCAModel:
    space, largest = spectrum.space, spectrum.values[0]
    values = np.where(spectrum.values > spectrum.floor * largest, spectrum.values, 0)
    values[space.n - options.subtract_mean :] = 0
    rank = _numerical_rank(spectrum, values, stored)
    if options.variance is not None:
        spectrum, values = spectrum.first(rank), values[:rank]
    if rank < len(values):
        warn(
            f"The data's numerical rank is {rank}: the other {len(values) - rank} of the {len(values)} "
            "components hold only rounding"
            + (", and their whitened scores are 0." if options.whiten else ".")
        )
    residuals = spectrum.residuals / np.where(np.arange(len(values)) < rank, values, largest)
    return PCAModel(
        _preparation=space.completes(preparation),
        n_samples=space.n,
        mode=spectrum.mode,
        converged=_judge(spectrum, residuals[:rank], options),
        components=preparation.expanded(_signed(spectrum.vectors)),
        explained_variance=values,
        explained_variance_ratio=values / space.total_variance,
        singular_values=np.sqrt(values * (space.n - 1)),
        eigen_residuals=residuals,
        mean=preparation.expanded(space.mean),
        total_variance=space.total_variance,
        numerical_rank=rank,
        whiten=bool(options.whiten),
    )


def _numerical_rank(spectrum: Spectrum, values: Array, stored: DType) -> int:
    """A variance is also rounding if it is negligible and storing the values could have caused it."""
    space = spectrum.space
    step = float(np.finfo(SINGLE if stored.kind == "f" and stored.itemsize <= 4 else DOUBLE).eps)
    noise = spectrum.vectors**2 @ (
        (step * space.factor) ** 2 * space.variances + (step * space.factor * space.mean) ** 2
    )
    real = values > np.minimum(noise / 4, _NEGLIGIBLE * values[0])
    return int(np.flatnonzero(real)[-1]) + 1


def _signed(vectors: Array) -> Array:
    """Of the loadings that tie for the largest, the first is positive, so that rounding cannot flip it."""
    sizes = np.abs(vectors)
    leading = (sizes >= (1 - _SIGN_TIE) * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
    return vectors * np.sign(vectors[np.arange(len(vectors)), leading])[:, None]


def _judge(spectrum: Spectrum, residuals: Array, options: PCAOptions) -> bool:
    if spectrum.mode == "randomized":
        warn(
            "Mode randomized gives an estimate: its variances run high and its components are rough. "
            "--mode krylov gives results with measured residuals."
        )
        return False
    # tsqr is asked for where variances are too small for a residual in the covariance to mean much.
    if options.mode == "tsqr" or (spectrum.is_complete and residuals.max() <= options.tol):
        return True
    limit = "--max-iter or --max-passes" if spectrum.mode == "power" else "--max-passes"
    cure = "The smallest variances are near rounding: keep fewer, or use --mode tsqr."
    warn(
        f"Mode {spectrum.mode} has not converged: the largest eigen-residual is {residuals.max():.1e}, "
        f"and --tol is {options.tol:g}. "
        f"{cure if spectrum.is_complete else f'Raise {limit}, or use --mode regular.'}"
    )
    return False
