"""Block Krylov (Davidson) on the covariance: one read of the data and one Allreduce per iteration."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mpipca import rng
from mpipca.arrays import Array, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Job, Plan
from mpipca.engine.space import Space
from mpipca.errors import require
from mpipca.options import PCAOptions
from mpipca.pca import krylov_start, operator, regular
from mpipca.pca.rounding import require_narrow
from mpipca.pca.spectrum import Spectrum, count_wanted
from mpipca.pca.subspace import Ritz, Subspace, orthonormal

DEFAULT_PASSES = 100
_SCOUTS = 2  # random columns, which find a component that the sample missed
_FIRST_GUESS = 24  # components, for --variance
_WORKING_BLOCKS = 7  # temporaries of a block's size on rank 0


@dataclass(frozen=True)
class Step:
    """What rank 0 tells the others after a pass."""

    values: Array  # of the wanted components, so far
    passes_to_go: float
    block: Array  # to multiply next
    result: Spectrum | None = None


class Search:
    """Rank 0's side of the iteration."""

    def __init__(self, job: Job, options: PCAOptions, seed: int, state: State) -> None:
        self._options, self._seed, self._d = options, seed, job.n_features
        self._capacity = _capacity(job, options)
        self._subspace = Subspace(self._capacity, self._d)
        self._sample = {name: state[name] for name in ("directions", "variances") if "variances" in state}
        self._history = list(state.get("history", []))
        if "block" in state:
            require(
                len(state["basis"]) + len(state["block"]) <= self._capacity,
                "The checkpoint holds more vectors than --memory allows now. "
                "Give the memory that it was made with.",
            )
            self._subspace.extend(state["basis"], state["images"])
            self.block = state["block"]
        else:
            width = block_width(options, options.n_components or _FIRST_GUESS, self._d)
            directions, scouts = state["directions"], self._scouts(width)
            self.block = self._next_block(directions, width - scouts, directions[:0], width)

    def state(self) -> State:
        own = {"basis": self._subspace.basis, "images": self._subspace.images, "block": self.block}
        return own | self._sample | {"history": np.array(self._history)}

    def advance(self, images: Array, space: Space, is_last: bool) -> Step:
        subspace, options = self._subspace, self._options
        subspace.extend(self.block, images)
        values, mixes = subspace.eigenpairs()
        wanted = count_wanted(values, space, options)
        k = wanted or subspace.size
        width = block_width(options, wanted or 2 * len(self.block), self._d)
        if options.variance is not None and self._capacity < self._d:
            width = min(width, self._capacity // 2)
            require(
                is_last or len(self._history) < 8 or k <= width,
                f"--variance {options.variance} needs more than the {width} components that fit in memory. "
                "Raise --memory, or ask for less.",
            )
        watched = max(k, width) if wanted else width
        ritz = subspace.ritz(values[:watched], mixes[:watched])
        unsettled = ritz.unsettled(options.tol)
        # A later pair whose residual reaches above λₖ may yet turn into a wanted component.
        rivals = unsettled[k:] & (ritz.values[k:] + ritz.norms[k:] > ritz.values[k - 1] * (1 + options.tol))
        is_done = subspace.size == self._d or bool(
            wanted and self._history and not unsettled[:k].any() and not rivals.any()
        )
        self._history.append(np.max(ritz.norms[:k] / np.abs(ritz.values[:k]), where=unsettled[:k], initial=0))
        if is_done or is_last:
            if k > len(ritz.values):
                ritz = subspace.ritz(values, mixes)
            spectrum = Spectrum(
                "krylov",
                space,
                ritz.values,
                ritz.vectors,
                ritz.norms,
                len(self._history),
                is_complete=is_done,
            )
            return Step(values[:k], 0, self.block[:0], spectrum.first(k))

        width = min(width, self._d - subspace.size) if self._capacity == self._d else width
        scouts = images[len(images) - self._scouts(width) :]
        if wanted and not rivals.any():  # settled components need no more columns
            width = min(width, block_width(options, max(1, int(unsettled[:k].sum())) + len(scouts), self._d))
        if subspace.size + width > self._capacity:
            subspace.shrink(mixes[: min(self._capacity - width, max(watched, self._capacity // 2))])
        led = width - len(scouts)
        self.block = self._next_block(self._corrections(ritz, unsettled, led), led, scouts, width)
        return Step(values[: wanted or 1], self._passes_to_go(), self.block)

    def _scouts(self, width: int) -> int:
        return int(np.clip(width - (self._options.n_components or 0), 0, min(_SCOUTS, width - 1)))

    def _corrections(self, ritz: Ritz, unsettled: Array, count: int) -> Array:
        """Residuals, which span the next Krylov block; with a sample covariance S, (λ - S)⁻¹ of them."""
        chosen = np.argsort(~unsettled, kind="stable")[:count]
        residuals, values = ritz.residuals[chosen], np.abs(ritz.values[chosen, None])
        if not self._sample or len(self._history) > 4:  # by then the sample has proved a poor guide
            return residuals
        directions, gaps = self._sample["directions"], values - self._sample["variances"]
        return (
            np.nan_to_num((residuals @ directions.T) * values / np.maximum(gaps, 0.1 * values)) @ directions
        )

    def _next_block(self, leading: Array, led: int, scouts: Array, width: int) -> Array:
        """Scouts go last, where the next pass finds their images: they run a plain Krylov sequence."""
        random, basis = rng.stream(self._seed, "krylov", len(self._history)), self._subspace.basis
        block = orthonormal(leading, [basis], led, random)
        if len(block) == width:
            return block
        return np.vstack([block, orthonormal(scouts, [basis, block], width - len(block), random)])

    def _passes_to_go(self) -> float:
        """At the rate of the last pass."""
        if len(self._history) < 2 or self._history[-1] <= self._options.tol:
            return 1
        gain = max(self._history[-2] / self._history[-1], 1.1)
        return float(np.log(self._history[-1] / self._options.tol) / np.log(gain))


def solve(data: Dataset, options: PCAOptions, review: Callable[[int, float], None] | None = None) -> Spectrum:
    """`review` hears the passes made and those still expected, and may raise to end the attempt."""
    covariance, journal = operator.Covariance(data, options), data.journal
    width = block_width(options, options.n_components or _FIRST_GUESS, data.job.n_features)
    state = journal.recall("pca/krylov") or krylov_start.sample_components(
        data, covariance.factor, options.subtract_mean, width
    )
    search: list[Search] = []  # stays empty on the other ranks

    def begin(state: State) -> tuple[Array, int, bool]:
        search.append(Search(data.job, options, data.seed, state))
        size, k = krylov_start.sample_size(data.job, width), options.n_components or 1
        is_flat = "variances" in state and krylov_start.looks_flat(state["variances"], size, k, width)
        return search[0].block, len(state.get("history", ())), is_flat

    def record() -> None:
        journal.record("pca/krylov", search[0].state() if search else {})

    block, made, is_flat = data.on_root(begin, state)
    if review is not None and is_flat:
        review(made, DEFAULT_PASSES)
    if "block" not in state:  # other ranks would round to another block, which a resumed pass must not use
        record()
    del state
    limit = (options.max_passes or DEFAULT_PASSES) - options.standardize
    while True:
        data.plan = replace(data.plan, flops=data.job.flops(2 * len(block)))
        images, made = covariance.times(block), made + 1
        step = data.on_root(lambda *known: search[0].advance(*known), images, covariance.space, made >= limit)
        if made > 1:
            require_narrow(data, step.values)
        if step.result is not None:
            return step.result
        if review is not None:
            review(made, step.passes_to_go)
        block = step.block
        record()


def cost(job: Job, options: PCAOptions) -> Plan:
    d = job.n_features
    width = block_width(options, options.n_components or _FIRST_GUESS, d)
    is_guided, sampled = krylov_start.can_precondition(job), krylov_start.sample_size(job, width)
    usual = 6 if not is_guided else 3 if sampled < 192 * d else 2
    passes = usual * (1 if options.n_components else 3) + options.standardize
    passes = min(passes, options.max_passes or passes)
    likely_width = width if options.n_components else max(width, min(d // 8, 256))
    seconds = passes * (job.product_seconds(2 * likely_width + 8) + d * likely_width**2 * 2e-9)
    if is_guided:
        seconds += regular.scatter_seconds(job) * sampled / job.n_rows + regular.eigen_seconds(job)
    vectors = 2 * _capacity(job, options) + _WORKING_BLOCKS * _widest(job, options)
    return job.plan(
        "krylov",
        operator.demand(job, _widest(job, options)),
        passes=passes,
        seconds=seconds,
        message=8 * d * width,
        columns=2 * width,
        reserved=8 * d * vectors + krylov_start.sample_bytes(job, width),
    )


def block_width(options: PCAOptions, k: int, n_features: int) -> int:
    if options.extra_components >= 0:
        return min(n_features, k + options.extra_components)
    return min(n_features, -(-(k + max(6, k // 4)) // 16) * 16)  # BLAS kernels work in 16 columns


def _widest(job: Job, options: PCAOptions) -> int:
    return (
        block_width(options, options.n_components, job.n_features)
        if options.n_components
        else _capacity(job, options) // 2
    )


def _capacity(job: Job, options: PCAOptions) -> int:
    """The most vectors kept before a restart."""
    d = job.n_features
    width = block_width(options, options.n_components or _FIRST_GUESS, d)
    if options.n_components is None:
        return min(d, max(3 * width, min(4096, job.memory // (128 * d))))
    return min(d, int(np.clip(job.memory // (64 * d), 3 * width, max(8 * width, 64))))
