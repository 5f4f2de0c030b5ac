"""Block Krylov's small problem: what to multiply next. All vectors here are coordinates in a frame."""

from typing import Self

import numpy as np

from mpipca.arrays import Array, State, add_prefix, padded, strip_prefix
from mpipca.engine.checkpoints.iteration import Iteration
from mpipca.engine.plan import Workload
from mpipca.errors import require
from mpipca.options import PCAOptions
from mpipca.pca.iterative import probes
from mpipca.pca.iterative.krylov.review import RitzReview
from mpipca.pca.iterative.krylov.schedule import ReviewSchedule
from mpipca.pca.iterative.krylov.sizes import KrylovSizes
from mpipca.pca.iterative.krylov.start import looks_flat
from mpipca.pca.iterative.probes import ALLOWANCE, Probes
from mpipca.pca.iterative.subspace import RitzPairs, Subspace, independent
from mpipca.pca.spectrum import COVARIANCE_FLOOR, out_of_steps
from mpipca.preparation.statistics import Statistics

STORED_VECTORS = frozenset({"basis", "images", "block", "probes/current", "probes/previous"})
_GUIDED_PASSES = 4  # after these, the sample has proved a poor guide
_GROWING_PASSES = 8  # in which --variance must be reached, or seem within reach
_BULKY = 3  # times the watched pairs: new probes are then a good moment to restart, which saves algebra
_HARMLESS = 0.02  # of --tol: what a restart may take from a residual along with the rounding


class KrylovSearch(Iteration):
    """`block` holds orthonormal vectors, which extend the subspace, and then any probes.

    After a step it may ask its frame to shrink, and then for random vectors.
    """

    def __init__(self, sizes: KrylovSizes, options: PCAOptions, state: State) -> None:
        """Go on from what a search stored."""
        self._sizes, self._options, self.block = sizes, options, state["block"]
        self._subspace = Subspace(state.get("basis", self.block[:0]), state.get("images", self.block[:0]))
        self._probes = Probes.restore(strip_prefix("probes", state))
        self._is_probing_the_result = bool(state.get("is_probing_the_result"))
        self._guide = state.get("directions", np.empty(0)), state.get("variances", np.empty(0))
        self._schedule = ReviewSchedule(sizes, options.n_components, options.tol, state)
        self._missing, self._needs_probes = 0, False
        self._trusted = 0  # if not 0, new probes exclude only so many first rows
        self.passes, self.passes_to_go = self._schedule.passes, 1.0
        self.values, self.rounding = state.get("values", np.ones(1)), 0.0
        self.frame_to_keep: Array | None = None
        self.random_vectors_needed = 0
        self.found: RitzPairs | None = None
        self.doubt = ""
        self._widen(max(state[name].shape[1] for name in STORED_VECTORS & set(state)))

    @classmethod
    def begun(
        cls, workload: Workload, sizes: KrylovSizes, options: PCAOptions, seed: int, sample: State
    ) -> Self:
        """A search that starts along a sample's leading directions. With their variances, they guide it."""
        k, last = options.n_components, sizes.width - probes.COUNT
        directions, variances = sample["directions"], sample.get("variances", np.empty(0))
        guide = {"directions": directions[: len(variances)], "variances": variances}
        search, width = cls(sizes, options, guide | {"block": directions[:0]}), sizes.width
        if k and sizes.is_narrow:
            width = last  # so that the probes can join without a wider block
        elif k and last < len(variances) and looks_flat(variances, workload, k, last):
            search.passes_to_go = np.inf
        elif k and last < len(variances) and variances[k - 1] > max(0, variances[last]):
            level = (variances[k - 1] + max(0, variances[last])) / 2
            search._probes, width = Probes.guided(seed, variances, last, level), last
        return search._going_on_with(directions[:width], width)

    def stored(self) -> State:
        subspace, (directions, variances) = self._subspace, self._guide
        state = {"basis": subspace.basis, "images": subspace.images, "block": self.block}
        state |= {"directions": directions, "variances": variances, "values": self.values}
        state["is_probing_the_result"] = np.array(self._is_probing_the_result)
        return (
            state | self._schedule.stored() | add_prefix("probes", vars(self._probes) if self._probes else {})
        )

    def advanced(self, images: Array, statistics: Statistics) -> Self:
        """Take in the block's images, and end the search or set the next block."""
        images = self._take_in(images)
        is_last = self.passes >= self._sizes.pass_limit
        if self._has_room(len(self.block)) and not (is_last or self._is_review_due()):
            return self._going_on_with(images, len(images))  # Lanczos's plain step

        review = RitzReview(self._subspace, statistics, self._options, self._most_width, len(self.block))
        is_right, self._needs_probes = review.verdict(self._probes, self._sizes.n_features)
        self.values, self.rounding = review.wanted_values, review.rounding
        self.passes_to_go = self._schedule.note(review, self._subspace.size)
        if is_right or is_last:
            self.doubt = "" if is_right else out_of_steps("krylov", review.is_settled, "--max-passes")
            self.found, self.is_done = review.components(), True
            return self
        return self._redirected(review)

    def _redirected(self, review: RitzReview) -> Self:
        """Go on along the review's residuals, after a restart if one is due."""
        self._require_reach(review)
        width = min(review.next_width(), self._sizes.width) if self._sizes.is_narrow else review.next_width()
        guide = self._guide if self.passes <= _GUIDED_PASSES else None
        corrections = review.corrections(width - probes.COUNT, guide)
        is_bulky = self._sizes.is_narrow and self._subspace.size >= _BULKY * len(review.ritz.values)
        if not self._has_room(width) or (is_bulky and self._needs_probes and not review.is_settled):
            corrections = self._restart(review, width, corrections)
        if self._needs_probes:
            self._is_probing_the_result = review.is_settled
        return self._going_on_with(corrections, len(corrections))

    def filled(self, gaussian: Array) -> Self:
        """Complete the block with the random vectors that were asked for."""
        self._widen(gaussian.shape[1])
        basis, (filling, fresh) = self._subspace.basis, np.vsplit(gaussian, [self._missing])
        self.block = np.vstack([self.block, independent(filling, [basis, self.block])])
        if self._needs_probes:
            excluded = [basis[: self._trusted]] if self._trusted else [basis, self.block]
            self._probes = Probes.of(fresh, int(self._probes.draw) + 1 if self._probes else 1, excluded)
        self.random_vectors_needed, self._needs_probes, self.frame_to_keep = 0, False, None
        return self._with_probes()

    def _take_in(self, images: Array) -> Array:
        """Extend the subspace and advance the probes. Returns the images of the block without the probes."""
        self._widen(images.shape[1])
        count = len(self.block) - (probes.COUNT if self._probes else 0)
        self._subspace.extend(self.block[:count], images[:count])
        if self._probes:
            self._probes = self._probes.advanced(images[count:], self._subspace.basis, self._guide[0])
            self._subspace.absorb(self.block[count:], images[count:])  # so that what they find is found
        self._schedule.count_pass()
        self.passes, self.frame_to_keep, self._trusted = self._schedule.passes, None, 0
        return images[:count]

    def _is_review_due(self) -> bool:
        """Once the components have settled, it is due as soon as the probes have something to say."""
        if self._schedule.is_review_due:
            return True
        if self._probes is None or not self._schedule.has_settled:
            return False
        floor, ceiling = self._probes.bounds()
        return not floor <= self.values[-1] * (1 + ALLOWANCE * self._options.tol) < ceiling

    def _going_on_with(self, candidates: Array, count: int) -> Self:
        """Make the next block of `count` vectors: the candidates' new parts, and random ones for the rest."""
        self.block = independent(candidates, [self._subspace.basis])
        self._missing = max(0, min(count, self._sizes.n_features - self._subspace.size) - len(self.block))
        self.random_vectors_needed = self._missing + probes.COUNT * self._needs_probes
        return self if self.random_vectors_needed else self._with_probes()

    def _with_probes(self) -> Self:
        if self._probes:
            self.block = np.vstack([self.block, self._probes.vectors(self._guide[0])])
        return self

    def _widen(self, length: int) -> None:
        """The frame has grown, and nothing here lies along its new vectors."""
        self._subspace.widen(length)
        self.block = padded(self.block, length)
        if self._probes and not self._probes.is_guided:
            self._probes = self._probes.mapped(lambda rows: padded(rows, length))

    @property
    def _most_width(self) -> int:
        sizes = self._sizes
        return sizes.n_features + probes.COUNT if sizes.holds_all else sizes.capacity // 2

    def _has_room(self, width: int) -> bool:
        return self._sizes.holds_all or self._subspace.size + width <= self._sizes.capacity

    def _restart(self, review: RitzReview, width: int, corrections: Array) -> Array:
        """Shrink the subspace and the frame. Returns the corrections in the new frame."""
        subspace, room, watched = self._subspace, self._sizes.capacity - width, len(review.ritz.values)
        probed = int(self._probes.excluded) if self._probes and not self._needs_probes else room
        later = (room - probed + 1) // 2  # vectors kept besides those that the probes exclude
        if probed + watched + width <= room:
            subspace.shrink(probed + max(watched, later), probed)
        elif self._is_probing_the_result and probed < room:
            subspace.shrink(probed + later, probed)
        else:
            subspace.shrink(min(room, max(watched, subspace.size // 2 - width // 2)))
            self._needs_probes = True
            # Later restarts would forget what bounds the rough vectors.
            self._trusted = review.count_accurate() if review.is_settled else 0
        has_frame = subspace.length < self._sizes.n_features
        return self._narrow_frame(corrections) if has_frame else corrections

    def _narrow_frame(self, corrections: Array) -> Array:
        """Ask the frame to keep only what is still in use. Returns the corrections in its new coordinates."""
        subspace = self._subspace
        corrections = independent(corrections, [subspace.basis])
        recurrence = [self._probes.current, self._probes.previous] if self._probes else []
        harmless = _HARMLESS * self._options.tol * self.values[-1] / self.values[0]
        negligible = max(min(self._sizes.rounding, harmless), COVARIANCE_FLOOR / 4)
        self.frame_to_keep = coefficients = subspace.narrow([corrections, *recurrence], negligible)
        self._probes = self._probes and self._probes.mapped(lambda rows: rows @ coefficients.T)
        return corrections @ coefficients.T

    def _require_reach(self, review: RitzReview) -> None:
        fitting, options = review.width - probes.COUNT, self._options
        is_within_reach = review.k <= fitting or self.passes <= _GROWING_PASSES or self._sizes.holds_all
        require(
            options.n_components or is_within_reach,
            f"--variance {options.variance} needs more than the {fitting} components that fit in memory. "
            "Raise --memory, or ask for less.",
        )
