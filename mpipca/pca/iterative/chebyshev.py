"""The leading eigenpairs of a covariance matrix that is divided among the ranks.

Subspace iteration with Chebyshev's polynomials (Zhou and Saad, 2007): they stay small on the unwanted
variances and grow fastest beyond those. Rank 0's problem is hardly larger than the number of components.
"""

from typing import NamedTuple

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType
from mpipca.engine.dataset import Dataset
from mpipca.engine.divided import Vectors
from mpipca.engine.plan import FLOPS, Workload
from mpipca.kernels.eigen import inverse_factor
from mpipca.options import PCAOptions
from mpipca.pca.iterative.operator import READING_COLUMNS
from mpipca.pca.iterative.probes import ALLOWANCE, Probes
from mpipca.pca.iterative.subspace import orthonormalized, settled
from mpipca.pca.spectrum import COVARIANCE_FLOOR, Spectrum, count_wanted
from mpipca.preparation.statistics import Statistics

LIKELY_STEPS = 14  # products of a whole block with the matrix
LIKELY_SOLVES = 3  # small eigenproblems
_WORKING_BLOCKS = 6  # the block, its images, its residuals, and their temporaries
# Spare vectors, for each component and besides. They set the gap, and so the rate of convergence.
_SPARE_SHARE = 1 / 3
_SPARE_VECTORS = 24
_FIRST_GUESS = 32  # for --variance: there are so many features to a component
_PLAIN_STEPS = 3  # before the spectrum is known well enough for a polynomial
_MOST_DEGREE = 14  # after which the spectrum is estimated again
_SAFETY = 20  # times the damping that the estimates ask for: a further step costs less than a further solve
_MOST_PROBING = 200  # steps
_NEARLY_ORTHONORMAL = 0.5  # the distance of a Gram matrix from the identity, at which one round does
_ROUNDS = 3  # of Cholesky's QR, after which vectors that are not orthonormal never will be


class _Factors(NamedTuple):
    """Some factors of a polynomial, after which the block is made orthonormal again."""

    roots: Array
    n_done: int  # the first vectors, which need no more factors


class _Outlook(NamedTuple):
    """What the Ritz pairs say of the next round."""

    is_settled: bool  # all wanted pairs meet --tol
    polynomial: list[_Factors]  # that should get them there


class _Pairs(NamedTuple):
    """Ritz pairs, by falling value."""

    values: Array
    vectors: Vectors
    residuals: Vectors


def width_for(k: int) -> int:
    """The vectors of a block that finds k components."""
    return k + int(_SPARE_SHARE * k) + _SPARE_VECTORS


def first_width(workload: Workload, options: PCAOptions) -> int:
    """The vectors of the first block. For --variance that is a guess."""
    return width_for(options.n_components or workload.n_features // _FIRST_GUESS)


def working_bytes(workload: Workload, options: PCAOptions) -> int:
    """The bytes of the blocks, and of rank 0's small problem."""
    d = workload.n_features
    width = first_width(workload, options)
    width = width if options.n_components else d // 2
    values = workload.per_rank(d) * _WORKING_BLOCKS * width + d * width
    return workload.dtype.itemsize * values + 8 * _WORKING_BLOCKS * width**2


def step_seconds(workload: Workload, width: int) -> float:
    """The time of one product of a block with the matrix, and of a round of Cholesky's QR."""
    d = workload.n_features
    divided = workload.per_rank(d) * (2 * d * (width + READING_COLUMNS) + 4 * width**2)
    seconds = (divided / FLOPS[workload.dtype] + width**3 / FLOPS[DOUBLE]) / workload.threads
    return seconds + workload.allreduce_seconds(2 * d * width + 16 * width**2)


def leading_eigenpairs(
    data: Dataset, matrix: Vectors, statistics: Statistics, options: PCAOptions, seconds: float
) -> Spectrum | None:
    """Collective: the spectrum of a matrix (d, d), which is the covariance divided by its trace.

    Gives None once the iteration has cost about so many `seconds`, or if it breaks down.
    """
    trace = statistics.total_variance
    dtype = matrix.local.dtype
    block = matrix[:0]
    width = first_width(data.workload, options)
    steps = 0
    while width <= matrix.length // 2 and steps * step_seconds(data.workload, width) <= seconds:
        if len(block) < width:
            random = block.gaussian(width - len(block), data.options.seed, "filter", steps)
            block = block.joined(random.astype(dtype))
            del random
            images = _times(block, matrix)
            polynomial = [_Factors(np.zeros(1), 0)] * _PLAIN_STEPS
        if not _filter(data, matrix, block, images, polynomial):
            break
        steps += sum(len(stage.roots) for stage in polynomial)
        values, block, images = _rayleigh_ritz(data, matrix, block)
        residuals = images - block * values[:, None].astype(dtype)

        k = data.agreed(count_wanted(trace * values, statistics, options))
        if k is None or width_for(k) > width:  # --variance needs more components
            width = width_for(k or 2 * width)
            continue
        outlook = data.once(_outlook, values, residuals[:k].norms(), options.tol)
        polynomial = outlook.polynomial
        if outlook.is_settled and _are_largest(
            data, matrix, _Pairs(values, block, residuals), k, options.tol, steps
        ):
            return Spectrum(
                mode="regular",
                statistics=statistics,
                values=trace * values[:k],
                vectors=orthonormalized(data, block[:k].astype(DOUBLE)),
                residuals=residuals[:k].scaled_to(DOUBLE, trace),
                n_iter=steps,
                from_gram=True,
            )
    return None


def _times(vectors: Vectors, matrix: Vectors) -> Vectors:
    return vectors.columns(vectors.local.dtype).T @ matrix


def _filter(
    data: Dataset, matrix: Vectors, block: Vectors, images: Vectors, polynomial: list[_Factors]
) -> bool:
    """Multiply the block by a polynomial of the matrix, in place, and make it orthonormal.

    `images` is the block times the matrix. Returns False if the block has lost its rank.
    """
    dtype = block.local.dtype
    are_images_current = True
    for roots, n_done in polynomial:
        done = block[:n_done]
        active = block[n_done:]
        for root in roots:
            product = images[n_done:] if are_images_current else _times(active, matrix)
            are_images_current = False
            active = product - active * dtype.type(root)
            active -= active.inner(done) @ done
        coefficients = data.once(_straightening, active.inner(active), dtype)
        if coefficients is None:
            return False
        block[n_done:] = coefficients @ active
    return _orthonormalize(data, block)


def _orthonormalize(data: Dataset, block: Vectors) -> bool:
    """Repeat Cholesky's QR on the block, in place. Returns whether that made it orthonormal."""
    for _ in range(_ROUNDS):
        gram = block.inner(block)
        is_last = data.agreed(np.linalg.norm(gram - np.eye(len(gram))) < _NEARLY_ORTHONORMAL)
        coefficients = data.once(_straightening, gram, block.local.dtype, not is_last)
        if coefficients is None:
            return False
        block[:] = coefficients @ block
        if is_last:
            return True
    return False


def _straightening(gram: Array, dtype: DType, may_be_dependent: bool = True) -> Array | None:
    """The coefficients that make vectors with this Gram matrix orthonormal; None if there are none.

    Rounding may have made the matrix of nearly dependent vectors indefinite, so its diagonal is then lifted.
    Such vectors only come out more nearly orthonormal.
    """
    if may_be_dependent:
        rounding = np.finfo(dtype)
        np.fill_diagonal(gram, gram.diagonal() * (1 + 4 * len(gram) * float(rounding.eps)) + rounding.tiny)
    try:
        return inverse_factor(gram).astype(dtype)
    except np.linalg.LinAlgError:
        return None


def _rayleigh_ritz(data: Dataset, matrix: Vectors, block: Vectors) -> tuple[Array, Vectors, Vectors]:
    """The Ritz values of an orthonormal block in falling order, their vectors, and those vectors' images."""
    images = _times(block, matrix)
    values, columns = data.once(np.linalg.eigh, block.inner(images))
    coefficients = np.ascontiguousarray(columns.T[::-1], block.local.dtype)
    return values[::-1], coefficients @ block, coefficients @ images


def _outlook(ritz_values: Array, residuals: Array, tol: float) -> _Outlook:
    """Judge the wanted pairs by their residuals' lengths (k), and choose the next polynomial."""
    values = np.maximum(ritz_values, COVARIANCE_FLOOR * ritz_values[0])
    wanted = values[: len(residuals)]
    are_settled = settled(residuals, wanted, values[0], tol)
    # The polynomial is small from 0 to this edge. The last Ritz value lags behind the true one.
    edge = np.sqrt(wanted[-1]) * np.sqrt(values[-1])
    growth_rates = np.arccosh(np.maximum(2 * wanted / edge - 1, 1 + tol))
    damping = np.where(are_settled, 1, _SAFETY * residuals / (tol * wanted))
    # A stage has two roots.
    stages_needed = np.maximum.accumulate(np.ceil(np.log(damping) / growth_rates / 2))
    n_stages = int(np.clip(stages_needed[-1], 1, _MOST_DEGREE // 2))
    roots = edge * _chebyshev_roots(2 * n_stages).reshape(-1, 2)
    stages = [_Factors(roots[stage], int((stages_needed <= stage).sum())) for stage in range(n_stages)]
    return _Outlook(bool(are_settled.all()), stages)


def _chebyshev_roots(degree: int) -> Array:
    """The roots of Chebyshev's polynomial on (0, 1), in Leja's order, which makes the first few good too."""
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
    """A bound on the largest variance outside the block. The probes run until it is well below `level`.

    They stop sooner if they find a variance above that.
    """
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
