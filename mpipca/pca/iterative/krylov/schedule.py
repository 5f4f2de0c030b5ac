"""How far a Krylov search has come, and when its Ritz pairs are next worth computing."""

import math

import numpy as np

from mpipca.arrays import State
from mpipca.pca.iterative import probes
from mpipca.pca.iterative.krylov.review import RitzReview
from mpipca.pca.iterative.krylov.sizes import KrylovSizes, expected_passes

_LEAST_GAIN = 1.1  # of the residuals in a pass, when the passes to go are estimated
_FIRST_REVIEW = 2.5  # vectors for each component, before which no narrow search has settled
# A review costs the cube of the subspace's size, so the next one waits for it to grow by this share.
_GROWTH = 0.25


class ReviewSchedule:
    """The history of a search's residuals, and the pass after which its next review is due.

    A wide block is reviewed after every pass, and a narrow one only now and then.
    """

    def __init__(self, sizes: KrylovSizes, k: int | None, tol: float, state: State) -> None:
        self._sizes = sizes
        self._tol = tol
        self._history = list(state.get("history", []))  # each pass's worst residual; NaN without a review
        first_review = _FIRST_REVIEW * (k or 0) / (sizes.width - probes.COUNT) if sizes.is_narrow else 0
        self._next_review = int(state.get("next_review", first_review))

    def stored(self) -> State:
        return {"history": np.array(self._history), "next_review": np.array(self._next_review)}

    @property
    def passes(self) -> int:
        return len(self._history)

    @property
    def is_review_due(self) -> bool:
        return self.passes >= self._next_review

    @property
    def has_settled(self) -> bool:
        return 0 in self._history

    def count_pass(self) -> None:
        self._history.append(np.nan)

    def note(self, review: RitzReview, subspace_size: int) -> float:
        """Record a review, and set the time of the next. Returns the passes that are still expected."""
        self._history[-1] = review.worst_residual
        width = self._sizes.width
        to_go = self._passes_to_go()
        if not self._sizes.is_narrow:
            return to_go
        growing = _GROWTH * subspace_size / width
        self._next_review = self.passes + math.ceil(growing if review.is_settled else min(to_go, growing))
        is_early = self.passes < expected_passes(review.k, width)  # residuals then fall late, and fast
        return 1 if is_early else to_go

    def _passes_to_go(self) -> float:
        """The passes that would reach the tolerance, at the rate between the last two reviews."""
        history = self._history
        reviewed = np.flatnonzero(~np.isnan(self._history))
        if history[-1] <= self._tol:
            return 1
        if len(reviewed) < 2:
            return math.inf if self._sizes.is_narrow else 1
        gain = (history[reviewed[-2]] / history[-1]) ** (1 / (reviewed[-1] - reviewed[-2]))
        return math.log(history[-1] / self._tol) / math.log(max(gain, _LEAST_GAIN))
