"""Block Krylov's small algebra: what to multiply next, and when to stop."""

from typing import Self

import numpy as np

from mpipca import rng
from mpipca.arrays import Array, State, under, within
from mpipca.engine.iteration import Iteration
from mpipca.engine.plan import Workload
from mpipca.errors import require
from mpipca.options import PCAOptions
from mpipca.pca import krylov_sizes, krylov_start, probes
from mpipca.pca.probes import Probes
from mpipca.pca.spectrum import COVARIANCE_FLOOR, Spectrum, count_wanted, out_of_steps
from mpipca.pca.subspace import Ritz, Subspace, orthonormal
from mpipca.preparation.statistics import Statistics

_GUIDED_PASSES = 4  # after these, the sample has proved a poor guide
_LEAST_GAP = 0.1  # of a Ritz value, from a sample's variance: nearer ones must not swamp a correction
_LEAST_GAIN = 1.1  # of the residuals in a pass, when the passes to go are estimated
_GROWING_PASSES = 8  # in which --variance must be reached, or seem within reach
_ALLOWANCE = 2  # times --tol: how far a true variance may exceed the one that is reported


class Search(Iteration):
    """`block` holds orthonormal corrections, which extend the subspace, and then any probes."""

    def __init__(
        self, workload: Workload, options: PCAOptions, seed: int, limit: int, known: State, factor: Array
    ) -> None:
        """`known` is a sample or, with a block in it, what a search stored."""
        self._options, self._seed, self._limit, self._d = options, seed, limit, workload.n_features
        self._capacity = krylov_sizes.capacity(workload, options)
        self._subspace = Subspace(self._capacity, self._d)
        self._history = list(known.get("history", []))
        self._probes = Probes.restore(within("probes", known))
        self._is_probing_the_result = bool(known.get("is_probing_the_result"))
        self.result: Spectrum | None = None
        self.values, self.rounding, self.passes_to_go = np.ones(1), 0.0, 1.0
        if "block" in known:
            require(
                min(self._d, len(known["basis"]) + len(known["block"])) <= self._capacity,
                "The checkpoint holds more vectors than --memory allows now. "
                "Give the memory that it was made with.",
            )
            self._subspace.extend(known["basis"], known["images"])
            self._guide = known.get("directions", np.empty(0)), known.get("variances", np.empty(0))
            self.block = known["block"]
        else:
            self._begin(workload, known, factor)
        self.passes = len(self._history)

    def stored(self) -> State:
        subspace, (directions, variances) = self._subspace, self._guide
        state = {"basis": subspace.basis, "images": subspace.images, "block": self.block}
        state |= {"directions": directions, "variances": variances, "history": np.array(self._history)}
        state["is_probing_the_result"] = np.array(self._is_probing_the_result)
        return state | under("probes", vars(self._probes) if self._probes else {})

    def extended(self, images: Array, statistics: Statistics) -> Self:
        """Take in the block's images, and end the search or set the next block."""
        subspace, options = self._subspace, self._options
        self._take_in(images)
        values, mixes = subspace.eigenpairs()
        wanted = count_wanted(values, statistics, options)
        k, width = wanted or subspace.size, self._width(wanted)
        watched = max(k, width) if wanted else width
        ritz = subspace.ritz(values[:watched], mixes[:watched])
        unsettled = ritz.unsettled(options.tol)
        is_settled = wanted is not None and not unsettled[:k].any()
        is_whole, needs_probes = self._judge(values[:k], is_settled)

        self._history.append(np.max(ritz.norms[:k] / np.abs(ritz.values[:k]), where=unsettled[:k], initial=0))
        self.passes, self.values = len(self._history), values[: wanted or 1]
        self.rounding = 0 if is_settled else subspace.rounding(ritz, len(self.values))
        self.passes_to_go = self._passes_to_go()
        if is_whole or self.passes >= self._limit:
            ritz = ritz if k <= len(ritz.values) else subspace.ritz(values, mixes)
            doubt = "" if is_whole else out_of_steps("krylov", is_settled, "--max-passes")
            pairs = ritz.values, ritz.vectors, ritz.residuals
            found = Spectrum("krylov", statistics, *pairs, self.passes, doubt=doubt)
            self.result, self.block, self.is_done = found.first(k), self.block[:0], True
            return self

        require(
            k + probes.COUNT <= width
            or self.passes <= _GROWING_PASSES
            or options.n_components
            or self._holds_all,
            f"--variance {options.variance} needs more than the {width - probes.COUNT} components that fit "
            "in memory. Raise --memory, or ask for less.",
        )
        # A later pair whose residual reaches above λₖ may yet turn into a wanted component.
        has_rivals = (unsettled & (ritz.values + ritz.norms > values[k - 1] * (1 + options.tol)))[k:].any()
        if wanted and not has_rivals:  # settled components need no more columns
            width = min(width, krylov_sizes.block_width(options, max(1, int(unsettled[:k].sum()))))
        corrections = self._corrections(ritz, unsettled, width - probes.COUNT)
        has_restarted = self._make_room(width, watched, keeps_probes=not needs_probes)
        self._set_block(corrections)
        if needs_probes or has_restarted:
            excluded = [subspace.basis, self.block]
            if has_restarted and is_settled:  # later restarts would forget what bounds the rough vectors
                excluded = [subspace.basis[: _count_accurate(ritz, k)]]
            draw = int(self._probes.draw) + 1 if self._probes else 1
            self._probes = Probes.drawn(self._seed, draw, excluded)
            self._is_probing_the_result = is_settled
        self._append_probes()
        return self

    @property
    def _holds_all(self) -> bool:
        return self._capacity == self._d

    def _begin(self, workload: Workload, sample: State, factor: Array) -> None:
        k, width = self._options.n_components, krylov_sizes.first_width(workload, self._options)
        directions, variances = krylov_start.components(sample, factor, self._options.subtract_mean, width)
        self._guide = directions[: len(variances)], variances
        last = width - probes.COUNT
        if k and last < len(variances) and krylov_start.looks_flat(variances, workload, k, last):
            self.passes_to_go = np.inf
        elif k and last < len(variances) and variances[k - 1] > max(0, variances[last]):
            level = (variances[k - 1] + max(0, variances[last])) / 2
            self._probes, width = Probes.guided(self._seed, variances, last, level), last
        self._set_block(directions[:width], width)
        self._append_probes()

    def _take_in(self, images: Array) -> None:
        count = len(self.block) - (probes.COUNT if self._probes else 0)
        self._subspace.extend(self.block[:count], images[:count])
        if self._probes:
            self._probes = self._probes.advanced(images[count:], self._subspace.basis, self._guide[0])
            self._subspace.absorb(self.block[count:], images[count:])  # so that what they find is found

    def _width(self, wanted: int | None) -> int:
        width = krylov_sizes.block_width(self._options, wanted or 2 * len(self.block))
        return width if self._holds_all else min(width, self._capacity // 2)

    def _judge(self, values: Array, is_settled: bool) -> tuple[bool, bool]:
        """Whether these are surely the largest variances; and whether showing that needs new probes."""
        if self._subspace.size == self._d or self._probes is None:
            return self._subspace.size == self._d, True
        floor, ceiling = self._probes.bounds()
        if not is_settled:
            return False, floor > values[-1]
        allowed = values * (1 + _ALLOWANCE * self._options.tol) + COVARIANCE_FLOOR * values[0]
        if ceiling > allowed[-1] and len(self._probes.alphas).bit_count() > 1:  # spares most of the algebra
            return False, bool(floor > allowed[-1])
        ceilings = [floor, min(ceiling, 2 * values[0])]
        at_best, surely = self._subspace.upper_bounds(int(self._probes.excluded), ceilings, values[0])
        return bool((surely[: len(values)] <= allowed).all()), bool((at_best[: len(values)] > allowed).any())

    def _corrections(self, ritz: Ritz, unsettled: Array, count: int) -> Array:
        """Residuals, which span the next Krylov block; with a sample covariance S, (λ - S)⁻¹ of them."""
        chosen = np.argsort(~unsettled, kind="stable")[:count]
        residuals, values = ritz.residuals[chosen], np.abs(ritz.values[chosen, None])
        directions, variances = self._guide
        if not variances.size or self.passes > _GUIDED_PASSES:
            return residuals
        gaps = np.maximum(values - variances, _LEAST_GAP * values)
        return np.nan_to_num((residuals @ directions.T) * values / gaps) @ directions

    def _make_room(self, width: int, watched: int, keeps_probes: bool) -> bool:
        """Restart if the next block would not fit. True if that ends the subspace that is being probed."""
        room = self._capacity - width
        if self._holds_all or self._subspace.size <= room:
            return False
        if self._probes and keeps_probes:
            first = int(self._probes.excluded)
            if first + watched + width <= room or (self._is_probing_the_result and first < room):
                self._subspace.shrink((first + room + 1) // 2, first)
                return False
        self._subspace.shrink(min(room, max(watched, self._capacity // 2 - width)))
        return True

    def _set_block(self, candidates: Array, count: int | None = None) -> None:
        basis, random = self._subspace.basis, rng.stream(self._seed, "krylov", len(self._history))
        width = min(count or len(candidates), self._d - len(basis))
        self.block = orthonormal(candidates, [basis], width, random)

    def _append_probes(self) -> None:
        if self._probes:
            self.block = np.vstack([self.block, self._probes.vectors(self._guide[0])])

    def _passes_to_go(self) -> float:
        """At the rate of the last pass."""
        if len(self._history) < 2 or self._history[-1] <= self._options.tol:
            return 1
        gain = max(self._history[-2] / self._history[-1], _LEAST_GAIN)
        return float(np.log(self._history[-1] / self._options.tol) / np.log(gain))


def _count_accurate(ritz: Ritz, k: int) -> int:
    """The k wanted pairs, and the next ones for as long as their residuals keep well below those."""
    is_clear = ritz.values[k:] + 2 * ritz.norms[k:] < ritz.values[k - 1]
    return k + int(np.logical_and.accumulate(is_clear).sum())
