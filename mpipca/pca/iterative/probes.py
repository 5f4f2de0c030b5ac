"""Random probes, which bound the largest variance that a subspace has missed.

Small residuals show that vectors are components, but not that they are the largest ones. So Lanczos
runs from Gaussian vectors g on the covariance outside the subspace. Its latest vector is P(C)g, of
norm 1, for a known polynomial P. An eigenvector x of value λ thus has |x·g| ≤ 1/|P(λ)|. But x·g is a
standard normal number, and is seldom tiny for all probes at once. So λ cannot lie where P is large.
(After van Dorsselaer, Hochstenbach and van der Vorst, 2000.)
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mpipca import rng
from mpipca.arrays import Array, State, norms

COUNT = 4  # of probes, each of which takes a column of the block
RISK = 1e-6  # that any ceiling of a fit is too low, whatever the data
ALLOWANCE = 2  # times --tol: how far a true variance may exceed the one that is reported
_MARGINS = np.geomspace(1e-9, 1e9, 1000)  # that are tried above the largest Ritz value, as shares of its size


@dataclass(frozen=True)
class Probes:
    """The state of `COUNT` Lanczos recurrences, which run on a matrix E outside a subspace.

    Without a guide, E is the covariance C. With a sample's covariance S as a guide, E = D(C - S)D for D² =
    1/(level - S). That is just the sample's error, which is so small that two steps usually do.
    """

    draw: Array  # how many sets of probes there have been
    excluded: Array  # so many first rows of the basis span the subspace
    current: Array
    previous: Array
    alphas: Array  # the recurrence's coefficients, a row for each step
    betas: Array  # after a first row with the norms of g
    expected: Array  # the eigenvalues of S outside the subspace; empty without a guide
    level: Array

    @classmethod
    def of(cls, gaussian: Array, draw: int, subspace: list[Array]) -> "Probes":
        """New probes, from Gaussian rows (COUNT, d) that had no part in finding the subspace's bases."""
        return cls._from(_outside(gaussian, subspace), draw, sum(map(len, subspace)), np.empty(0), 1)

    @classmethod
    def drawn(cls, seed: int, draw: int, subspace: list[Array]) -> "Probes":
        """New probes outside a subspace, from Gaussian rows that the seed and the `draw` decide."""
        gaussian = rng.stream(seed, "probes", draw).standard_normal((COUNT, subspace[0].shape[1]))
        return cls.of(gaussian, draw, subspace)

    @classmethod
    def guided(cls, seed: int, variances: Array, excluded: int, level: float) -> "Probes":
        """New probes outside a sample's first `excluded` eigenvectors.

        `level` is above its other variances.
        """
        gaussian = rng.stream(seed, "probes", 1).standard_normal((COUNT, len(variances) - excluded))
        return cls._from(gaussian, 1, excluded, np.maximum(0, variances[excluded:]), level)

    @classmethod
    def restore(cls, state: State) -> "Probes | None":
        """The probes that gave this `stored` state; None for an empty one."""
        return cls(**state) if state else None

    def stored(self) -> State:
        """Its arrays for a checkpoint. The fields' names are therefore part of the format."""
        return dict(vars(self))

    @property
    def is_guided(self) -> bool:
        return bool(self.expected.size)

    def vectors(self, guide: Array) -> Array:
        """The rows (COUNT, d) to multiply next. `guide` holds the sample's eigenvectors, if they are used."""
        if not self.is_guided:
            return self.current
        return (self.current * self._stretch) @ guide[int(self.excluded) :]

    def mapped(self, function: Callable[[Array], Array]) -> "Probes":
        """The same probes in other coordinates."""
        return replace(self, current=function(self.current), previous=function(self.previous))

    def advanced(self, images: Array, basis: Array, guide: Array) -> "Probes":
        """The probes after one step of Lanczos's recurrence, from the images (COUNT, d) of `vectors`."""
        n_excluded = int(self.excluded)
        if self.is_guided:
            step = images @ guide[n_excluded:].T * self._stretch / self.level
            step -= self.current * self._stretch**2 * (self.expected / self.level)
        else:
            step = images.copy()
        alpha = np.vecdot(step, self.current)
        step -= alpha[:, None] * self.current + self.betas[-1][:, None] * self.previous
        if not self.is_guided:
            step = _outside(step, [basis[:n_excluded]])
        beta = np.maximum(norms(step), np.finfo(float).tiny)
        return replace(
            self,
            current=step / beta[:, None],
            previous=self.current,
            alphas=np.vstack([self.alphas, alpha]),
            betas=np.vstack([self.betas, beta]),
        )

    def bounds(self) -> tuple[float, float]:
        """A floor and a ceiling for the largest variance outside the subspace."""
        steps = np.arange(len(self.alphas))
        tridiagonal = np.zeros((COUNT, len(steps), len(steps)))
        tridiagonal[:, steps, steps] = self.alphas.T
        tridiagonal[:, steps[1:], steps[:-1]] = self.betas[1:-1].T
        roots = np.linalg.eigvalsh(tridiagonal)
        candidates = roots.max() + _MARGINS * max(np.abs(roots).max(), self.betas[1:].max())
        with np.errstate(all="ignore"):
            logs = np.log(self.betas).sum(axis=0) - np.log(candidates[:, None, None] - roots).sum(axis=2)
            overlaps = np.exp(2 * logs).sum(axis=1)  # the most that Σ(x·g)² can be, at each candidate
        risk = RISK / (self.draw * (self.draw + 1))  # these add up to RISK
        unlikely = 2 * (risk * math.gamma(COUNT / 2 + 1)) ** (2 / COUNT)  # χ² is below it with less chance
        ceiling = candidates[overlaps < unlikely].min(initial=np.inf)
        return self._as_variance(roots.max()), self._as_variance(ceiling)

    @property
    def _stretch(self) -> Array:
        return 1 / np.sqrt(1 - self.expected / self.level)

    def _as_variance(self, value: float) -> float:
        """Turn a bound on E into one on C: E ≤ value means C ≤ S + value·(level - S)."""
        largest = self.expected.max(initial=0)
        return float(max(largest + value * (self.level - largest), value * self.level))

    @classmethod
    def _from(cls, start: Array, draw: int, excluded: int, expected: Array, level: float) -> "Probes":
        sizes = np.maximum(norms(start), np.finfo(float).tiny)
        recurrence = start / sizes[:, None], np.zeros_like(start), np.empty((0, COUNT)), sizes[None]
        return cls(np.array(draw), np.array(excluded), *recurrence, expected, np.array(level))


def _outside(rows: Array, subspace: list[Array]) -> Array:
    """The rows, in place, without what they have along some orthonormal bases."""
    for basis in subspace * 2:  # the second round removes what cancelled in the first
        rows -= (rows @ basis.T) @ basis
    return rows
