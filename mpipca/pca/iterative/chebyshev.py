"""The leading eigenpairs of a covariance matrix that is divided among the ranks.

Subspace iteration with Chebyshev's polynomials (Zhou and Saad, 2007): they stay small on the unwanted
variances and grow fastest beyond those. Rank 0's problem is hardly larger than the number of components.
"""

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType
from mpipca.engine.dataset import Dataset
from mpipca.engine.divided import Vectors
from mpipca.engine.plan import FLOPS, Workload
from mpipca.kernels.eigen import inverse_factor
from mpipca.options import PCAOptions
from mpipca.pca.iterative.probes import ALLOWANCE, Probes
from mpipca.pca.iterative.subspace import orthonormalized, settled
from mpipca.pca.spectrum import COVARIANCE_FLOOR, Spectrum, count_wanted
from mpipca.preparation.statistics import Statistics

LIKELY_STEPS, LIKELY_SOLVES = 14, 3  # products of a whole block with the matrix, and small eigenproblems
_WORKING_BLOCKS = 6
_SPARE = 1 / 3, 24  # vectors for each component, and besides: they set the gap, and so the rate
_FIRST_GUESS = 32  # for --variance: there are so many features to a component
_PLAIN_STEPS = 3  # before the spectrum is known well enough for a polynomial
_MOST_DEGREE = 14  # after which the spectrum is estimated again
_SAFETY = 20  # times the damping that the estimates ask for: a further step costs less than a further solve
_MOST_PROBING = 200  # steps
_NEARLY_ORTHONORMAL = 0.5  # the distance of a Gram matrix from the identity, at which one round does
_ROUNDS = 3  # of Cholesky's QR, after which vectors that are not orthonormal never will be
_READING_COLUMNS = 16  # a product waits for the matrix as long as this many columns would take

# Ritz values in falling order, their vectors, and their images or residuals.
_Pairs = tuple[Array, Vectors, Vectors]
# Stages, after each of which the block is straightened: their roots, and the first vectors that are done.
_Polynomial = list[tuple[Array, int]]


def width_for(k: int) -> int:
    return k + int(_SPARE[0] * k) + _SPARE[1]


def first_width(workload: Workload, options: PCAOptions) -> int:
    return width_for(options.n_components or workload.n_features // _FIRST_GUESS)


def working_bytes(workload: Workload, options: PCAOptions) -> int:
    """Of the blocks, and of rank 0's small problem."""
    d, width = workload.n_features, first_width(workload, options)
    width = width if options.n_components else d // 2
    values = workload.per_rank(d) * _WORKING_BLOCKS * width + d * width
    return workload.dtype.itemsize * values + 8 * _WORKING_BLOCKS * width**2


def step_seconds(workload: Workload, width: int) -> float:
    """A product with the matrix, and a round of Cholesky's QR."""
    d = workload.n_features
    divided = workload.per_rank(d) * (2 * d * (width + _READING_COLUMNS) + 4 * width**2)
    seconds = (divided / FLOPS[workload.dtype] + width**3 / FLOPS[DOUBLE]) / workload.threads
    return seconds + workload.allreduce_seconds(2 * d * width + 16 * width**2)


def leading_eigenpairs(
    data: Dataset, matrix: Vectors, statistics: Statistics, options: PCAOptions, seconds: float
) -> Spectrum | None:
    """Collective. The matrix is the covariance over its trace. None if that takes more than about so long."""
    unit, seed, dtype = statistics.total_variance, data.options.seed, matrix.local.dtype
    block, width, steps = matrix[:0], first_width(data.workload, options), 0
    while width <= matrix.length // 2 and steps * step_seconds(data.workload, width) <= seconds:
        if len(block) < width:
            block = block.joined(block.gaussian(width - len(block), seed, "filter", steps).astype(dtype))
            images, polynomial = _times(block, matrix), [(np.zeros(1), 0)] * _PLAIN_STEPS
        if not _filter(data, matrix, block, images, polynomial):
            break
        steps += sum(len(roots) for roots, _ in polynomial)
        values, block, images = _ritz_pairs(data, matrix, block)
        residuals = images - block * values[:, None].astype(dtype)
        k = data.agreed(count_wanted(unit * values, statistics, options))
        if k is None or width_for(k) > width:
            width = width_for(k or 2 * width)
            continue
        is_settled, polynomial = data.once(_next_polynomial, values, residuals[:k].norms(), options.tol)
        if is_settled and _are_largest(data, matrix, (values, block, residuals), k, options.tol, steps):
            vectors = orthonormalized(data, block[:k].astype(DOUBLE))
            pairs = unit * values[:k], vectors, residuals[:k].scaled_to(DOUBLE, unit)
            return Spectrum("regular", statistics, *pairs, steps, from_gram=True)
    return None


def _times(vectors: Vectors, matrix: Vectors) -> Vectors:
    return vectors.columns(vectors.local.dtype).T @ matrix


def _filter(data: Dataset, matrix: Vectors, block: Vectors, images: Vectors, polynomial: _Polynomial) -> bool:
    """Multiply the block, in place, and make it orthonormal. False if it has lost its rank."""
    dtype, is_first = block.local.dtype, True
    for roots, finished in polynomial:
        done, active = block[:finished], block[finished:]
        for root in roots:
            product = images[finished:] if is_first else _times(active, matrix)
            active, is_first = product - active * dtype.type(root), False
            active -= active.inner(done) @ done
        if (coefficients := data.once(_straightening, active.inner(active), dtype)) is None:
            return False
        block[finished:] = coefficients @ active
    for _ in range(_ROUNDS):
        gram = block.inner(block)
        is_enough = data.agreed(np.linalg.norm(gram - np.eye(len(gram))) < _NEARLY_ORTHONORMAL)
        if (coefficients := data.once(_straightening, gram, dtype, not is_enough)) is None:
            return False
        block[:] = coefficients @ block
        if is_enough:
            return True
    return False


def _straightening(gram: Array, dtype: DType, may_be_dependent: bool = True) -> Array | None:
    """Mixes that make vectors orthonormal, or nearly dependent ones more so. None if there are none.

    Rounding may have made the Gram matrix of those indefinite, so its diagonal is lifted.
    """
    if may_be_dependent:
        rounding = np.finfo(dtype)
        np.fill_diagonal(gram, gram.diagonal() * (1 + 4 * len(gram) * float(rounding.eps)) + rounding.tiny)
    try:
        return inverse_factor(gram).astype(dtype)
    except np.linalg.LinAlgError:
        return None


def _ritz_pairs(data: Dataset, matrix: Vectors, block: Vectors) -> _Pairs:
    """With the vectors' images."""
    images = _times(block, matrix)
    values, columns = data.once(np.linalg.eigh, block.inner(images))
    coefficients = np.ascontiguousarray(columns.T[::-1], block.local.dtype)
    return values[::-1], coefficients @ block, coefficients @ images


def _next_polynomial(values: Array, residuals: Array, tol: float) -> tuple[bool, _Polynomial]:
    """Whether the wanted pairs have settled; and a polynomial that should get them there."""
    values = np.maximum(values, COVARIANCE_FLOOR * values[0])
    wanted = values[: len(residuals)]
    edge = np.sqrt(wanted[-1]) * np.sqrt(values[-1])  # the last Ritz value lags behind the true one
    are_settled = settled(residuals, wanted, values[0], tol)
    rates = np.arccosh(np.maximum(2 * wanted / edge - 1, 1 + tol))
    damping = np.where(are_settled, 1, _SAFETY * residuals / (tol * wanted))
    pairs = np.maximum.accumulate(np.ceil(np.log(damping) / rates / 2))
    roots = edge * _chebyshev_roots(2 * int(np.clip(pairs[-1], 1, _MOST_DEGREE // 2))).reshape(-1, 2)
    return bool(are_settled.all()), [
        (pair, int((pairs <= number).sum())) for number, pair in enumerate(roots)
    ]


def _chebyshev_roots(degree: int) -> Array:
    """For the interval from 0 to 1, in Leja's order, so that the first few are good roots too."""
    roots = np.sin(np.pi * (np.arange(degree) + 0.5) / (2 * degree)) ** 2
    order = [degree // 2]
    while len(order) < degree:
        order.append(int(np.abs(roots[:, None] - roots[order]).prod(axis=1).argmax()))
    return roots[order]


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
        vectors = outside(Vectors.of(probes.current.astype(block.local.dtype), block.group))
        images = outside(_times(vectors, matrix)).astype(DOUBLE).gathered()
        probes, (floor, ceiling) = data.once(advanced, probes, images)
        if floor >= level or ceiling <= (floor + level) / 2:
            break
    return ceiling
