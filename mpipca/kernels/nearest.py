"""The nearest centre of each row: found fast and roughly, then made exact by settling near-ties."""

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType, spans
from mpipca.kernels import compiled, products
from mpipca.kernels.blocks import Block
from mpipca.kernels.bounds import Bounds, Moves
from mpipca.kernels.scratch import lazy
from mpipca.kernels.screen import Found, Screen, screen_of

_TILE_CELLS = 2**17  # scores held at once: they must stay in cache, and never grow to n x k
_LEAST_SCREENED = 2**13  # multiplications; fewer take less time than preparing the screen
_PRECISE = 100  # times its error, for a distance that is good to 1%
_CANCELLED = 1e8  # times its error, for one that is good to eight digits


class Nearest:
    """Finds what float64 differences would, whatever the products' type. The lowest index wins a tie."""

    def __init__(self, centres: Array, dtype: DType, bounds: Bounds | None = None) -> None:
        self.centres, self._dtype, self._bounds = centres, dtype, bounds
        self._moves = bounds.follow(centres) if bounds else Moves.none(len(centres))
        self._tile_rows = max(32, _TILE_CELLS // len(centres))
        self._rounding = float(np.finfo(dtype).eps) * (4 + np.sqrt(centres.shape[1]))

    def labels(self, block: Block) -> Array:
        return self.locate(block)[0]

    def locate(self, block: Block, precise: bool = False, sums: Array | None = None) -> tuple[Array, Array]:
        """The labels, and squared distances: rough ones or, if `precise`, good to 1% at the worst.

        Each weighted row is added to the row of `sums` that its label names.
        """
        return self._screened(block, sums) or self._unscreened(block, precise, sums)

    def measure(self, block: Block, sums: Array | None = None) -> tuple[Array, Array]:
        """As `locate`, with squared distances from float64 differences."""
        if found := self._screened(block, sums):
            return found
        labels = self._unscreened(block, False, sums)[0]
        return labels, block.distances_to(self.centres, labels)

    def distances(self, block: Block) -> Array:
        """The Euclidean distance of each row from every centre."""
        squares, norms = np.empty((len(block), len(self.centres))), block.squared_norms[:, None]
        for part in spans(0, len(block), self._tile_rows):
            squares[part] = self._scores(block, part) + norms[part]
        rows, centres = np.nonzero(squares < _CANCELLED * self._rounding * norms)
        squares[rows, centres] = self._of_pairs(block, rows, centres)
        return np.sqrt(squares)

    def _screened(self, block: Block, sums: Array | None) -> tuple[Array, Array] | None:
        bounds, places = self._bounds, self._bounds and self._bounds.places_of(block.rows)
        is_worthwhile = block.has_screen and len(block) * self.centres.size >= _LEAST_SCREENED
        if not is_worthwhile or not self._screen:
            if bounds and places is not None:
                bounds.keep(places, -1, 0)
            return None
        labels, distances = np.empty(len(block), np.int64), np.empty(len(block))
        if bounds and places is not None:
            labels, clearances = bounds.recall(places)
            block.screen(self._screen, Found(labels, distances, clearances, sums))
            bounds.keep(places, labels, clearances)
        else:
            block.screen(self._screen, Found(labels, distances, None, sums))
        if (doubtful := np.flatnonzero(labels < 0)).size:
            rows = block.subset(doubtful, DOUBLE)
            labels[doubtful], distances[doubtful] = self._by_differences(rows)
            if sums is not None:
                rows.add_by_label(sums, labels[doubtful])
        return labels, distances

    def _unscreened(self, block: Block, precise: bool, sums: Array | None) -> tuple[Array, Array]:
        labels, distances = self._by_products(block, precise)
        if sums is not None:
            block.add_by_label(sums, labels)
        return labels, distances

    def _by_products(self, block: Block, precise: bool) -> tuple[Array, Array]:
        labels, norms = np.empty(len(block), np.int64), block.squared_norms
        best, runner_up = np.empty((2, len(block)))
        for part in spans(0, len(block), self._tile_rows):
            scores = self._scores(block, part)
            rows, labels[part] = np.arange(len(scores)), scores.argmin(axis=1)
            best[part], scores[rows, labels[part]] = scores[rows, labels[part]], np.inf
            runner_up[part] = scores[rows, scores.argmin(axis=1)]  # NumPy's min is slower on short rows
        distances = best + norms
        error = self._error(norms, distances)
        is_sure = runner_up - best > error  # false as well where a product overflowed
        if precise:
            is_sure &= distances > _PRECISE * error
        if (doubtful := np.flatnonzero(~is_sure)).size:
            labels[doubtful], distances[doubtful] = self._by_differences(block.subset(doubtful, DOUBLE))
        return labels, distances

    def _by_differences(self, block: Block) -> tuple[Array, Array]:
        """Measures every centre that float64 products cannot rule out."""
        if self._dtype != DOUBLE:
            return self._in_double._by_differences(block)
        labels = np.empty(len(block), np.int64)
        distances = np.empty(len(block))
        norms = block.squared_norms
        for part in spans(0, len(block), self._tile_rows):
            scores = self._scores(block, part)
            best = scores.min(axis=1)
            limits = best + self._error(norms[part], best + norms[part])
            rows, candidates = np.nonzero(~(scores > limits[:, None]))
            exact = np.full(scores.shape, np.inf)
            exact[rows, candidates] = self._of_pairs(block, part.start + rows, candidates)
            labels[part], distances[part] = exact.argmin(axis=1), exact.min(axis=1)
        return labels, distances

    def _error(self, norms: Array, distances: Array) -> Array:
        underflow = np.finfo(self._dtype).tiny * self.centres.shape[1]
        return self._rounding * (4 * norms + np.abs(distances)) + underflow

    def _of_pairs(self, block: Block, rows: Array, centres: Array) -> Array:
        squares = np.empty(len(rows))
        for part in spans(0, len(rows), _TILE_CELLS // self.centres.shape[1]):
            squares[part] = np.square(block.exact(rows[part]) - self.centres[centres[part]]).sum(axis=1)
        return squares

    def _scores(self, block: Block, part: slice) -> Array:
        """|x - c|² = |x|² + (|c|² - 2x·c), and the bracket, the score, ranks the centres."""
        weights, squares = self._expansion
        scores = block.times(weights, part)
        scores += squares
        return scores

    @lazy
    def _expansion(self) -> tuple[Array, Array]:
        squares = np.vecdot(self.centres, self.centres).astype(self._dtype)
        return products.in_lines(-2 * self.centres.T, self._dtype), squares

    @lazy
    def _screen(self) -> Screen | None:
        kernels = compiled.active()
        return screen_of(self.centres, self._moves, kernels) if kernels else None

    @lazy
    def _in_double(self) -> "Nearest":
        return Nearest(self.centres, DOUBLE)
