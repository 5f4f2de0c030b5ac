"""The leading eigenpairs of a covariance matrix that is divided among the ranks.

Subspace iteration with Chebyshev's polynomials (Zhou and Saad, 2007): they stay small on the unwanted
variances and grow fastest beyond those. Rank 0's problem is hardly larger than the number of components.
"""

import math

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType
from mpipca.engine.dataset import Dataset
from mpipca.engine.divided import Vectors
from mpipca.engine.plan import FLOPS, Workload
from mpipca.kernels.eigen import inverse_factor
from mpipca.options import PCAOptions
from mpipca.pca.probes import ALLOWANCE, Probes
from mpipca.pca.spectrum import COVARIANCE_FLOOR, Spectrum, count_wanted
from mpipca.pca.subspace import orthonormalized, settled
from mpipca.preparation.statistics import Statistics

LIKELY_STEPS, LIKELY_SOLVES = 18, 4  # products with the matrix, and small eigenproblems
_WORKING_BLOCKS = 6
_SPARE = 0.4, 24  # vectors for each component, and besides: they set the gap, and so the rate
_FIRST_GUESS = 32  # for --variance: there are so many features to a component
_PLAIN_STEPS = 3  # before the spectrum is known well enough for a polynomial
_MOST_DEGREE = 10  # a higher one would magnify rounding on its way
_MOST_PROBING = 200  # steps
_NEARLY_ORTHONORMAL = 0.5  # the distance of a Gram matrix from the identity, at which one round does
_ROUNDS = 3  # of Cholesky's QR, after which vectors that are not orthonormal never will be
_READING_COLUMNS = 16  # a product waits for the matrix as long as this many columns would take

_Pairs = tuple[Array, Vectors, Vectors]  # Ritz values in falling order, their vectors and their residuals


def width_for(k: int) -> int:
    return k + int(_SPARE[0] * k) + _SPARE[1]


def first_width(workload: Workload, options: PCAOptions) -> int:
    return width_for(options.n_components or workload.n_features // _FIRST_GUESS)


def working_bytes(workload: Workload, options: PCAOptions) -> int:
    """A rank's part of the matrix in the products' type, and the blocks."""
    d, width = workload.n_features, first_width(workload, options)
    width = width if options.n_components else d // 2
    values = workload.per_rank(d) * (d + _WORKING_BLOCKS * width) + d * width
    return workload.dtype.itemsize * values + 8 * _WORKING_BLOCKS * width**2


def step_seconds(workload: Workload, width: int) -> float:
    """A product with the matrix, and a round of Cholesky's QR."""
    d = workload.n_features
    divided = workload.per_rank(d) * (2 * d * (width + _READING_COLUMNS) + 4 * width**2)
    seconds = (divided / FLOPS[workload.dtype] + width**3 / FLOPS[DOUBLE]) / workload.threads
    return seconds + workload.allreduce_seconds(2 * d * width + 16 * width**2)


def leading_eigenpairs(
    data: Dataset, covariance: Vectors, statistics: Statistics, options: PCAOptions, seconds: float
) -> Spectrum | None:
    """Collective. It gives up if the pairs would take more than about this long."""
    unit, seed, d = statistics.total_variance, data.options.seed, covariance.length
    matrix = covariance.scaled_to(data.centering.dtype, 1 / unit)
    block, width, steps = matrix[:0], first_width(data.workload, options), 0
    shifts = np.zeros(_PLAIN_STEPS)
    while width <= d // 2 and (steps + len(shifts)) * step_seconds(data.workload, width) <= seconds:
        gaussian = block.gaussian(width - len(block), seed, "filter", steps)
        filtered = _filtered(data, matrix, block.joined(gaussian.astype(matrix.own.dtype)), shifts)
        if filtered is None:
            break
        steps += len(shifts) + 1
        values, block, residuals = ritz = _ritz_pairs(data, matrix, filtered)
        lengths = residuals.norms()
        k = data.agreed(count_wanted(unit * values, statistics, options))
        if k is None or width_for(k) > width:
            width, shifts = width_for(k or 2 * width), np.zeros(_PLAIN_STEPS)
            continue
        is_settled, shifts = data.once(_next_shifts, values, lengths[:k], options.tol)
        if is_settled and _are_largest(data, matrix, ritz, k, options.tol, steps):
            vectors = orthonormalized(data, block[:k].astype(DOUBLE))
            pairs = unit * values[:k], vectors, residuals[:k].scaled_to(DOUBLE, unit)
            return Spectrum("regular", statistics, *pairs, steps, from_gram=True)
    return None


def _times(vectors: Vectors, matrix: Vectors) -> Vectors:
    return vectors.columns(vectors.own.dtype).T @ matrix


def _filtered(data: Dataset, matrix: Vectors, block: Vectors, shifts: Array) -> Vectors | None:
    """An orthonormal basis of the block times the polynomial with these roots, if that keeps its rank."""
    for shift in shifts.astype(block.own.dtype):
        block = _times(block, matrix) - block * shift
        block = data.once(_straightening, block.inner(block), block.own.dtype)[0] @ block
    for _ in range(_ROUNDS):
        mixes, is_enough = data.once(_straightening, block.inner(block), block.own.dtype)
        block = mixes @ block
        if is_enough:
            return block
    return None


def _straightening(gram: Array, dtype: DType) -> tuple[Array, bool]:
    """Mixes that bring vectors nearer to orthonormal; and whether they get there.

    Nearly dependent vectors have a Gram matrix that rounding may have made indefinite, so it is lifted.
    """
    lengths = np.sqrt(np.maximum(gram.diagonal(), np.finfo(dtype).tiny))
    gram = gram / np.outer(lengths, lengths)
    is_enough = bool(np.linalg.norm(gram - np.eye(len(gram))) < _NEARLY_ORTHONORMAL)
    lift = 0 if is_enough else 4 * len(gram) * np.finfo(dtype).eps
    return (inverse_factor(gram + lift * np.eye(len(gram))) / lengths).astype(dtype), is_enough


def _ritz_pairs(data: Dataset, matrix: Vectors, block: Vectors) -> _Pairs:
    images = _times(block, matrix)
    values, columns = data.once(np.linalg.eigh, block.inner(images))
    values, mixes = values[::-1], np.ascontiguousarray(columns.T[::-1], block.own.dtype)
    vectors = mixes @ block
    return values, vectors, mixes @ images - vectors * values[:, None].astype(block.own.dtype)


def _next_shifts(values: Array, residuals: Array, tol: float) -> tuple[bool, Array]:
    """Whether the wanted pairs have settled; and the roots of a polynomial that should get them there."""
    wanted, floor = values[: len(residuals)], COVARIANCE_FLOOR * values[0]
    edge, wanted = max(values[-1], floor), np.maximum(wanted, floor)
    rates = np.arccosh(np.maximum(2 * wanted / edge - 1, 1 + tol))
    steps = np.max(np.log(np.maximum(4 * residuals / (tol * wanted), 2)) / rates)
    degree = min(math.ceil(steps), _MOST_DEGREE)
    roots = edge * np.sin(np.pi * (np.arange(degree) + 0.5) / (2 * degree)) ** 2
    outer_first = np.argsort(-np.abs(roots - edge / 2), kind="stable")  # the inner ones then damp their rounding
    return bool(settled(residuals, wanted, values[0], tol).all()), roots[outer_first]


def _are_largest(data: Dataset, matrix: Vectors, ritz: _Pairs, k: int, tol: float, draw: int) -> bool:
    """Whether the probes rule out that a true variance is more than allowed above these.

    With a ceiling c outside the block and any τ > c, the matrix is at most Θ + RRᵀ/(τ - c) inside the
    block and τ outside, for Ritz values Θ and residuals R.
    """
    values, block, residuals = ritz
    allowed = values[:k] * (1 + ALLOWANCE * tol) + COVARIANCE_FLOOR * values[0]
    margin = allowed[-1] - _ceiling(data, matrix, block, allowed[-1], draw)
    if margin <= 0:
        return False
    bounds = data.once(np.linalg.eigvalsh, np.diag(values) + residuals.inner(residuals) / margin)[::-1]
    return bool((bounds[: len(allowed)] <= allowed).all())


def _ceiling(data: Dataset, matrix: Vectors, block: Vectors, level: float, draw: int) -> float:
    """On the variance outside the block: well below the level, if the probes can show that."""
    nothing = np.empty((0, matrix.length))

    def outside(vectors: Vectors) -> Vectors:
        return vectors - vectors.inner(block) @ block

    def advanced(probes: Probes, images: Array) -> tuple[Probes, tuple[float, float]]:
        probes = probes.advanced(images, nothing, nothing)
        return probes, probes.bounds()

    probes = data.once(Probes.drawn, data.options.seed, draw, [nothing])
    for _ in range(_MOST_PROBING):
        vectors = outside(Vectors.of(probes.current.astype(block.own.dtype), block.group))
        images = outside(_times(vectors, matrix)).astype(DOUBLE).whole()
        probes, (floor, ceiling) = data.once(advanced, probes, images)
        if floor >= level or ceiling <= (floor + level) / 2:
            break
    return ceiling
