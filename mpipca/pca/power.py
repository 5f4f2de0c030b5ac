"""The power method with deflation, on the d x d covariance or, where that does not fit, by passes."""

from dataclasses import replace
from time import perf_counter

import numpy as np

from mpipca import rng
from mpipca.arrays import Array, State, lengths
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import CACHED_BYTES_PER_SECOND, Job, Plan
from mpipca.engine.space import Space
from mpipca.engine.summaries import Scatter
from mpipca.engine.sweep import ROUND_SECONDS
from mpipca.options import PCAOptions
from mpipca.pca import operator, regular
from mpipca.pca.rounding import checked_space, require_narrow
from mpipca.pca.spectrum import Spectrum, count_wanted
from mpipca.pca.subspace import Subspace, orthonormal, settled

_LIKELY_ITERATIONS = 50


class Iteration:
    """Asks for the images of `block` until it has a result.

    It finds one component at a time. Then Rayleigh-Ritz on all of them measures the residuals
    against the original matrix, and the whole block iterates further if they miss the tolerance.
    """

    def __init__(self, options: PCAOptions, n_features: int, seed: int, state: State | None) -> None:
        self._options, self._seed = options, seed
        empty = np.empty((0, n_features))
        self._found: Array = state["found"] if state else empty
        self._images: Array = state["images"] if state else empty
        self._counts: list[int] = state["counts"].tolist() if state else [0]
        self._polishes = int(state["polishes"]) if state else 0
        self.block = state["block"] if state else self._outside_found(empty, 1)

    @property
    def steps(self) -> int:
        return sum(self._counts) + max(0, self._polishes - 1)

    @property
    def values(self) -> Array:
        return np.vecdot(self._found, self._images)

    def state(self) -> State:
        counts = {"counts": np.array(self._counts), "polishes": np.array(self._polishes)}
        return {"found": self._found, "images": self._images, "block": self.block, **counts}

    def advance(self, images: Array, space: Space, steps_left: float = np.inf) -> Spectrum | None:
        if self._polishes:
            self._found, self._images = self.block, images
            return self._polish(space, steps_left)
        options, vector, found = self._options, self.block[0], self._found
        values = self.values
        deflated = images[0] - (values * (found @ vector)) @ found  # (A - Σλvvᵀ)·vector
        deflated -= (found @ deflated) @ found
        value = vector @ deflated
        values = np.append(values, value)
        self._counts[-1] += 1
        is_settled = settled(lengths(deflated - value * vector), value, values.max(), options.tol)
        if is_settled or self._counts[-1] >= options.max_iter or steps_left <= 1:
            self._found, self._images = np.vstack([found, vector]), np.vstack([self._images, images])
            if count_wanted(np.sort(values)[::-1], space, options) or steps_left <= 0:
                return self._polish(space, steps_left)
            self._counts.append(0)
            self.block = self._outside_found(found[:0], 1)
            if steps_left <= 1:
                self.hurry()
        else:
            self.block = self._outside_found(deflated[None], 1)
        return None

    def hurry(self) -> None:
        """Spend the one pass that is left on as many vectors as were asked for."""
        missing = max(1, (self._options.n_components or 0) - len(self._found))
        self.block, self._polishes = np.vstack([self._found, self._outside_found(self.block, missing)]), 1

    def _polish(self, space: Space, steps_left: float) -> Spectrum | None:
        subspace, options = Subspace(*self._found.shape), self._options
        subspace.extend(self._found, self._images)
        ritz = subspace.ritz(*subspace.eigenpairs())
        k = count_wanted(ritz.values, space, options)
        is_done = k is not None and not ritz.unsettled(options.tol)[:k].any()
        self._polishes += 1
        if is_done or steps_left <= 0 or max(self._counts) + self._polishes > options.max_iter:
            spectrum = Spectrum(
                "power", space, ritz.values, ritz.vectors, ritz.norms, self.steps, is_complete=is_done
            )
            return spectrum.first(k or len(ritz.values))
        self.block = np.linalg.qr((ritz.residuals + ritz.values[:, None] * ritz.vectors).T).Q.T.copy()
        return None

    def _outside_found(self, candidates: Array, count: int) -> Array:
        return orthonormal(
            candidates, [self._found], count, rng.stream(self._seed, "power", len(self._found))
        )


def solve(data: Dataset, options: PCAOptions) -> Spectrum:
    has_matrix = data.journal.remember(
        "pca/power/way", lambda: {"matrix": np.array(_matrix_fits(data.job, options))}
    )
    return _on_matrix(data, options) if has_matrix["matrix"] else _by_passes(data, options)


def cost(job: Job, options: PCAOptions) -> Plan:
    if _matrix_fits(job, options):
        return _matrix_cost(job, options)
    k = options.n_components or 16
    passes = min(k * min(_LIKELY_ITERATIONS, options.max_iter), options.max_passes or 2**62)
    return job.plan(
        "power",
        operator.demand(job, k),
        passes=passes,
        seconds=passes * job.product_seconds(16),
        message=8 * job.n_features,
        columns=2,
        reserved=96 * k * job.n_features,
    )


def _matrix_fits(job: Job, options: PCAOptions) -> bool:
    return job.fits(_matrix_cost(job, options))


def _matrix_cost(job: Job, options: PCAOptions) -> Plan:
    d, k = job.n_features, options.n_components or 16
    iterating = k * _LIKELY_ITERATIONS * 8 * d * d / CACHED_BYTES_PER_SECOND
    seconds, message = regular.scatter_seconds(job) + iterating, 8 * (d * d + d + 1)
    return job.plan(
        "power",
        Scatter.demand(job),
        passes=1,
        seconds=seconds,
        message=message,
        columns=d / 2,
        reserved=96 * k * d,
    )


def _on_matrix(data: Dataset, options: PCAOptions) -> Spectrum:
    journal = data.journal
    saved = journal.recall("pca/power/matrix")
    if saved is None:
        scatter = data.reduce(Scatter(data.job))
        saved = scatter.moments() | {"covariance": scatter.state["products"]}
        space = checked_space(data, saved, options)
        data.on_root(lambda matrix: len(space.covariance(matrix)), saved["covariance"])
        journal.record("pca/power/matrix", saved)
    space, matrix = checked_space(data, saved, options), saved["covariance"]
    iteration = Iteration(options, data.job.n_features, data.seed, journal.recall("pca/power/iteration"))

    def iterate_for_a_while() -> Spectrum | None:
        deadline = perf_counter() + min(ROUND_SECONDS, journal.interval)
        while True:
            result = iteration.advance(iteration.block @ matrix, space)
            if result is not None or perf_counter() > deadline:
                return result

    while (spectrum := data.on_root(iterate_for_a_while)) is None:
        journal.record("pca/power/iteration", iteration.state())
    return replace(spectrum, from_gram=True)


def _by_passes(data: Dataset, options: PCAOptions) -> Spectrum:
    covariance = operator.Covariance(data, options)
    saved = data.journal.recall("pca/power/iteration")
    iteration = Iteration(options, data.job.n_features, data.seed, saved)
    left = (options.max_passes or np.inf) - options.standardize - iteration.steps
    if left <= 1 and saved is None:
        iteration.hurry()

    def advance(images: Array, left: float) -> tuple[Spectrum | None, Array, Array]:
        assert covariance.space is not None
        return iteration.advance(images, covariance.space, left), iteration.block, iteration.values

    block = data.group.broadcast(iteration.block)
    while True:
        left -= 1
        spectrum, block, values = data.on_root(advance, covariance.times(block), left)
        if spectrum is not None:
            return spectrum
        if values.size:
            require_narrow(data, values)
        data.journal.record("pca/power/iteration", iteration.state())
