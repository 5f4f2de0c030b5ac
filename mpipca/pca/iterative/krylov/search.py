"""Block Krylov's small problem, on rank 0: what to multiply next. All vectors are coordinates in a frame.

Most steps are Lanczos's: the images of a block, made orthonormal, are the next block. Now and then a review
finds the Ritz pairs. The search then goes on along their residuals, after a thick restart (Wu and Simon,
2000) if the subspace is full. It ends when they have settled and the probes show that none was missed.
"""

from typing import Self

import numpy as np

from mpipca.arrays import Array, State, add_prefix, padded, strip_prefix
from mpipca.engine.checkpoints.iteration import Iteration
from mpipca.engine.plan import Workload
from mpipca.errors import require
from mpipca.options import PCAOptions
from mpipca.pca.iterative import probes
from mpipca.pca.iterative.krylov.review import Guide, RitzReview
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
    """The state of a search.

    `block` holds the rows to multiply next: orthonormal vectors that will extend the subspace, and then any
    probes. After a step, the search may ask its frame to shrink, and then for random vectors.
    """

    def __init__(self, sizes: KrylovSizes, options: PCAOptions, state: State) -> None:
        """Go on from what `stored` gave. Only the entry "block" must be there."""
        self._sizes = sizes
        self._options = options
        self.block = state["block"]
        no_vectors = self.block[:0]
        self._subspace = Subspace(state.get("basis", no_vectors), state.get("images", no_vectors))
        self._guide = Guide(state.get("directions", np.empty(0)), state.get("variances", np.empty(0)))
        self._schedule = ReviewSchedule(sizes, options.n_components, options.tol, state)

        self._probes = Probes.restore(strip_prefix("probes", state))
        self._is_probing_the_result = bool(state.get("is_probing_the_result"))
        self._needs_probes = False
        self._n_trusted = 0  # if not 0, new probes exclude only so many first rows of the basis
        self._n_missing = 0  # vectors that the block lacks, and that random ones will replace

        # What the ranks that hold the frame must do before the next pass.
        self.frame_to_keep: Array | None = None
        self.random_vectors_needed = 0

        # How far the search has come.
        self.passes = self._schedule.passes
        self.passes_to_go = 1.0
        self.values = state.get("values", np.ones(1))  # the wanted Ritz values
        self.rounding = 0.0  # in their relative residuals
        self.found: RitzPairs | None = None
        self.doubt = ""
        self._widen(max(state[name].shape[1] for name in STORED_VECTORS & set(state)))

    @classmethod
    def begun(
        cls, workload: Workload, sizes: KrylovSizes, options: PCAOptions, seed: int, sample: State
    ) -> Self:
        """A new search, whose first block holds a sample's leading directions.

        If the sample has all its directions and their variances, they also guide the search.
        """
        directions = sample["directions"]
        variances = sample.get("variances", np.empty(0))
        state = {"directions": directions[: len(variances)], "variances": variances, "block": directions[:0]}
        search = cls(sizes, options, state)

        k = options.n_components
        width = sizes.width
        without_probes = sizes.width - probes.COUNT
        if k and sizes.is_narrow:
            width = without_probes  # so that the probes can join without a wider block
        elif k and without_probes < len(variances):
            last_wanted = variances[k - 1]
            first_left_out = max(0, variances[without_probes])
            if looks_flat(variances, workload, k, without_probes):
                search.passes_to_go = np.inf
            elif last_wanted > first_left_out:  # the probes can then run from the first pass on
                level = (last_wanted + first_left_out) / 2
                search._probes = Probes.guided(seed, variances, without_probes, level)
                width = without_probes
        return search._going_on_with(directions[:width], width)

    def stored(self) -> State:
        state = {
            "basis": self._subspace.basis,
            "images": self._subspace.images,
            "block": self.block,
            "directions": self._guide.directions,
            "variances": self._guide.variances,
            "values": self.values,
            "is_probing_the_result": np.array(self._is_probing_the_result),
        }
        of_probes = self._probes.stored() if self._probes else {}
        return state | self._schedule.stored() | add_prefix("probes", of_probes)

    def advanced(self, images: Array, statistics: Statistics) -> Self:
        """Take in the block's images under the covariance. Then end the search, or set the next block."""
        new_images = self._take_in(images)
        is_last = self.passes >= self._sizes.pass_limit
        if self._has_room(len(self.block)) and not (is_last or self._is_review_due()):
            return self._going_on_with(new_images, len(new_images))  # Lanczos's plain step

        review = RitzReview(self._subspace, statistics, self._options, self._most_width, len(self.block))
        verdict = review.verdict(self._probes, self._sizes.n_features)
        self._needs_probes = verdict.needs_new_probes
        self.values = review.wanted_values
        self.rounding = review.rounding
        self.passes_to_go = self._schedule.note(review, self._subspace.size)
        if not (verdict.are_largest or is_last):
            return self._redirected(review)
        self.doubt = "" if verdict.are_largest else out_of_steps("krylov", review.is_settled, "--max-passes")
        self.found = review.components()
        self.is_done = True
        return self

    def _redirected(self, review: RitzReview) -> Self:
        """Go on along the review's residuals, after a restart if one is due."""
        self._require_reach(review)
        width = review.next_width()
        if self._sizes.is_narrow:
            width = min(width, self._sizes.width)
        guide = self._guide if self.passes <= _GUIDED_PASSES else None
        corrections = review.corrections(width - probes.COUNT, guide)

        is_bulky = self._sizes.is_narrow and self._subspace.size >= _BULKY * len(review.ritz.values)
        is_good_moment = is_bulky and self._needs_probes and not review.is_settled
        if is_good_moment or not self._has_room(width):
            corrections = self._restart(review, width, corrections)
        if self._needs_probes:
            self._is_probing_the_result = review.is_settled
        return self._going_on_with(corrections, len(corrections))

    def filled(self, gaussian: Array) -> Self:
        """Complete the block with the `random_vectors_needed`, which come as rows."""
        self._widen(gaussian.shape[1])
        basis = self._subspace.basis
        for_block, for_probes = np.vsplit(gaussian, [self._n_missing])
        self.block = np.vstack([self.block, independent(for_block, [basis, self.block])])
        if self._needs_probes:
            excluded = [basis[: self._n_trusted]] if self._n_trusted else [basis, self.block]
            draw = int(self._probes.draw) + 1 if self._probes else 1
            self._probes = Probes.of(for_probes, draw, excluded)
        self.random_vectors_needed = 0
        self._needs_probes = False
        self.frame_to_keep = None
        return self._with_probes()

    def _take_in(self, images: Array) -> Array:
        """Extend the subspace and advance the probes. Returns the images of the block without the probes."""
        self._widen(images.shape[1])
        count = len(self.block) - (probes.COUNT if self._probes else 0)
        self._subspace.extend(self.block[:count], images[:count])
        if self._probes:
            self._probes = self._probes.advanced(images[count:], self._subspace.basis, self._guide.directions)
            self._subspace.absorb(self.block[count:], images[count:])  # so that what they find is found
        self._schedule.count_pass()
        self.passes = self._schedule.passes
        self.frame_to_keep = None
        self._n_trusted = 0
        return images[:count]

    def _is_review_due(self) -> bool:
        """Whether to review now. Once the pairs have settled, that is as soon as the probes can decide."""
        if self._schedule.is_review_due:
            return True
        if self._probes is None or not self._schedule.has_settled:
            return False
        floor, ceiling = self._probes.bounds()
        return not floor <= self.values[-1] * (1 + ALLOWANCE * self._options.tol) < ceiling

    def _going_on_with(self, candidates: Array, count: int) -> Self:
        """Make the next block of `count` vectors: the candidates' new parts, and random ones for the rest."""
        self.block = independent(candidates, [self._subspace.basis])
        self._n_missing = max(0, min(count, self._sizes.n_features - self._subspace.size) - len(self.block))
        self.random_vectors_needed = self._n_missing + probes.COUNT * self._needs_probes
        return self if self.random_vectors_needed else self._with_probes()

    def _with_probes(self) -> Self:
        """Append the probes' vectors to the block."""
        if self._probes:
            self.block = np.vstack([self.block, self._probes.vectors(self._guide.directions)])
        return self

    def _widen(self, length: int) -> None:
        """Pad all coordinates to a frame that has grown. Nothing here lies along its new vectors."""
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
        """Shrink the subspace and the frame. Returns the corrections in the new frame.

        The probes stay valid only while the rows that they exclude are kept as they are.
        """
        subspace = self._subspace
        room = self._sizes.capacity - width
        n_watched = len(review.ritz.values)
        n_excluded = int(self._probes.excluded) if self._probes and not self._needs_probes else room
        n_further = (room - n_excluded + 1) // 2
        if n_excluded + n_watched + width <= room:
            subspace.shrink(n_excluded + max(n_watched, n_further), n_excluded)
        elif self._is_probing_the_result and n_excluded < room:
            subspace.shrink(n_excluded + n_further, n_excluded)
        else:
            about_half = subspace.size // 2 - width // 2
            subspace.shrink(min(room, max(n_watched, about_half)))
            self._needs_probes = True
            # Later restarts would forget what bounds the rough vectors.
            self._n_trusted = review.count_accurate() if review.is_settled else 0
        has_frame = subspace.length < self._sizes.n_features
        return self._narrow_frame(corrections) if has_frame else corrections

    def _narrow_frame(self, corrections: Array) -> Array:
        """Ask the frame to keep only what is still in use. Returns the corrections in its new coordinates."""
        new_parts = independent(corrections, [self._subspace.basis])
        recurrence = [self._probes.current, self._probes.previous] if self._probes else []
        harmless = _HARMLESS * self._options.tol * self.values[-1] / self.values[0]
        negligible = max(min(self._sizes.rounding, harmless), COVARIANCE_FLOOR / 4)
        axes = self._subspace.narrow([new_parts, *recurrence], negligible)
        self.frame_to_keep = axes
        if self._probes:
            self._probes = self._probes.mapped(lambda rows: rows @ axes.T)
        return new_parts @ axes.T

    def _require_reach(self, review: RitzReview) -> None:
        """Refuse a --variance that needs more components than fit in memory."""
        fitting = review.width - probes.COUNT
        options = self._options
        is_within_reach = review.k <= fitting or self.passes <= _GROWING_PASSES or self._sizes.holds_all
        require(
            options.n_components or is_within_reach,
            f"--variance {options.variance} needs more than the {fitting} components that fit in memory. "
            "Raise --memory, or ask for less.",
        )
