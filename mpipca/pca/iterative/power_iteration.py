"""The power method's small algebra. It asks for the images of its `block` until it has a result."""

from typing import Self

import numpy as np

from mpipca import rng
from mpipca.arrays import Array, State, add_prefix, norms, strip_prefix
from mpipca.engine.checkpoints.iteration import Iteration
from mpipca.engine.divided import Vectors
from mpipca.options import PCAOptions
from mpipca.pca.iterative.probes import Probes
from mpipca.pca.iterative.subspace import RitzPairs, Subspace, orthonormal, settled
from mpipca.pca.spectrum import COVARIANCE_FLOOR, Spectrum, count_wanted, out_of_steps
from mpipca.preparation.statistics import Statistics

_MISSED = "Mode power has not converged: it missed a larger component. Lower --tol, or use --mode krylov."


class PowerIteration(Iteration):
    """The state of the power method, which goes through three phases.

    1. It finds one component at a time, on the matrix less the components so far.
    2. Rayleigh-Ritz on all of them measures their residuals against the original matrix. They iterate
       together while those miss the tolerance.
    3. Probes show that no larger component is left.
    """

    def __init__(
        self, options: PCAOptions, n_features: int, seed: int, limit: float, saved: State | None
    ) -> None:
        """Start, or go on from what was `saved`. `limit` is the most products that may be made in all."""
        self._options = options
        self._seed = seed
        self._limit = limit
        state = saved or {}
        self._found = state.get("found", np.empty((0, n_features)))
        self._images = state.get("images", self._found)
        self._counts: list[int] = state["counts"].tolist() if saved else [0]  # of steps, by component
        self._polishes = int(state.get("polishes", 0))
        self._probes = Probes.restore(strip_prefix("probes", state))
        self.block = state["block"] if saved else self._outside_found(self._found, 1)
        self.values = np.vecdot(self._found, self._images)
        self.rounding = 0.0
        self.result: Spectrum | None = None
        if limit <= 1 and not saved:
            self._guess_the_rest()

    def stored(self) -> State:
        state = {"found": self._found, "images": self._images, "block": self.block}
        state |= {"counts": np.array(self._counts), "polishes": np.array(self._polishes)}
        return state | add_prefix("probes", self._probes.stored() if self._probes else {})

    def advanced(self, images: Array, statistics: Statistics) -> Self:
        """Take in the images of `block` under the covariance, and set the next block or the result."""
        if self._probes:
            self._probe(self._probes.advanced(images, self._found, np.empty(0)), statistics)
        elif self._polishes:
            self._found = self.block
            self._images = images
            self._polishes += 1
            self._polish(statistics)
        else:
            self._deflated_step(images, statistics)
        return self

    @property
    def _steps(self) -> int:
        probing = len(self._probes.alphas) if self._probes else 0
        return sum(self._counts) + max(0, self._polishes - 1) + probing

    def _deflated_step(self, images: Array, statistics: Statistics) -> None:
        """Phase 1: improve the vector in hand, or accept it and begin the next."""
        options = self._options
        vector = self.block[0]
        found = self._found
        deflated = images[0] - (self.values * (found @ vector)) @ found  # (A - Σλvvᵀ)·vector
        deflated -= (found @ deflated) @ found
        values = np.append(self.values, vector @ deflated)
        self._counts[-1] += 1
        steps_left = self._limit - self._steps
        is_settled = settled(norms(deflated - values[-1] * vector), values[-1], values.max(), options.tol)
        if not is_settled and self._counts[-1] < options.max_iter and steps_left > 1:
            self.block = self._outside_found(deflated[None], 1)
            return
        self._found = np.vstack([found, vector])
        self._images = np.vstack([self._images, images])
        self.values = values
        if count_wanted(np.sort(values)[::-1], statistics, options) or steps_left <= 0:
            self._polishes = 1
            self._polish(statistics)
            return
        self._counts.append(0)
        self.block = self._outside_found(found[:0], 1)
        if steps_left <= 1:
            self._guess_the_rest()

    def _guess_the_rest(self) -> None:
        """Spend the one pass that is left on as many vectors as were asked for."""
        missing = max(1, (self._options.n_components or 0) - len(self._found))
        self.block = np.vstack([self._found, self._outside_found(self.block, missing)])
        self._polishes = 1

    def _polish(self, statistics: Statistics) -> None:
        """Phase 2: judge the vectors together, and then iterate on them, probe, or finish."""
        ritz, k = self._ritz(statistics)
        is_settled = k is not None and not ritz.unsettled(self._options.tol)[:k].any()
        has_steps = self._steps < self._limit
        if is_settled and len(self._found) == len(statistics.mean):
            self._finish(statistics, "")
        elif is_settled and has_steps:
            self._probes = Probes.drawn(self._seed, 1, [self._found])
            self.block = self._probes.current
        elif has_steps and max(self._counts) + self._polishes <= self._options.max_iter:
            self.block = np.linalg.qr((ritz.residuals + ritz.values[:, None] * ritz.vectors).T).Q.T.copy()
        else:
            self._finish(statistics, out_of_steps("power", is_settled, "--max-iter or --max-passes"))

    def _probe(self, probes: Probes, statistics: Statistics) -> None:
        """Phase 3: finish as soon as the probes rule out a missed component, or find one."""
        self._probes = probes
        self.block = probes.current
        ritz, k = self._ritz(statistics)
        allowed = ritz.values[:k][-1] * (1 + self._options.tol) + COVARIANCE_FLOOR * ritz.values[0]
        floor, ceiling = probes.bounds()
        if ceiling <= allowed or floor > allowed:
            self._finish(statistics, _MISSED if floor > allowed else "")
        elif self._steps >= self._limit or len(probes.alphas) >= self._options.max_iter:
            self._finish(statistics, out_of_steps("power", True, "--max-iter or --max-passes"))

    def _ritz(self, statistics: Statistics) -> tuple[RitzPairs, int | None]:
        """The Ritz pairs of the vectors so far, and how many are wanted, if they are enough to tell."""
        subspace = Subspace(self._found, self._images)
        ritz = subspace.ritz(*subspace.eigenpairs())
        k = count_wanted(ritz.values, statistics, self._options)
        self.values = ritz.values[:k]
        self.rounding = subspace.rounding(ritz, k or 1)
        return ritz, k

    def _finish(self, statistics: Statistics, doubt: str) -> None:
        ritz, k = self._ritz(statistics)
        pairs = ritz.values, Vectors.of(ritz.vectors), Vectors.of(ritz.residuals)
        found = Spectrum("power", statistics, *pairs, self._steps, doubt=doubt)
        self.result = found.first(k or len(ritz.values))
        self.is_done = True

    def _outside_found(self, candidates: Array, count: int) -> Array:
        """So many orthonormal rows outside the vectors so far: along the candidates, or else random."""
        random = rng.stream(self._seed, "power", len(self._found))
        return orthonormal(candidates, [self._found], count, random)
