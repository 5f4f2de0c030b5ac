"""The nearest centre of each row: found fast and roughly, then made exact by settling near-ties."""

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType, spans
from mpipca.kernels import compiled, products
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.bounds import Bounds, Moves
from mpipca.kernels.scratch import lazy
from mpipca.kernels.screen import Screen, ScreenResults, screen_of

_TILE_CELLS = 2**17  # scores held at once: they must stay in cache, and never grow to n x k
_LEAST_SCREENED = 2**13  # multiplications; fewer take less time than preparing the screen
_MOST_DENSE_COLUMNS = 256  # of a sparse row that is made dense; one in doubt may tie with every centre
_PRECISE = 100  # times its error, for a distance that is good to 1%
_CANCELLED = 1e8  # times its error, for one that is good to eight digits


class Nearest:
    """The search for each row's nearest one among some centres (k, d).

    It finds what float64 differences would, whatever the products' type. The lowest label wins a tie.
    """

    def __init__(self, centres: Array, dtype: DType, bounds: Bounds | None = None) -> None:
        self.centres = centres
        self._dtype = dtype
        self._bounds = bounds
        self._moves = bounds.follow(centres) if bounds else Moves.none(len(centres))
        self._tile_rows = max(32, _TILE_CELLS // len(centres))

    def labels(self, block: Block) -> Array:
        """The label (n) of each row's nearest centre."""
        return self.locate(block)[0]

    def locate(self, block: Block, precise: bool = False, sums: Array | None = None) -> tuple[Array, Array]:
        """Each row's label and its squared distance, which is rough or, if `precise`, good to 1%.

        Each weighted row is added to the row of `sums` (k, d) that its label names.
        """
        return self._screened(block, sums) or self._unscreened(block, precise, sums)

    def measure(self, block: Block, sums: Array | None = None) -> tuple[Array, Array]:
        """As `locate`, with squared distances from float64 differences."""
        if found := self._screened(block, sums):
            return found
        labels = self._unscreened(block, False, sums)[0]
        return labels, block.distances_to(self.centres, labels, self._squares)

    def distances(self, block: Block) -> Array:
        """The Euclidean distance (n, k) of each row from every centre."""
        squares = np.empty((len(block), len(self.centres)))
        norms = block.squared_norms[:, None]
        for part in spans(0, len(block), self._tile_rows):
            squares[part] = self._scores(block, part) + norms[part]
        rows, centres = np.nonzero(squares < _CANCELLED * self._rounding(block) * norms)
        squares[rows, centres] = self._of_pairs(block, rows, centres)
        return np.sqrt(squares)

    def several(self, block: Block, count: int) -> Array:
        """The labels (n, count) of about the nearest centres of each row, in no order. `count` is below k."""
        labels = np.empty((len(block), count), np.int64)
        is_sure = np.empty(len(block), bool)
        norms = block.squared_norms
        for part in spans(0, len(block), self._tile_rows):
            scores = self._scores(block, part)
            order = scores.argpartition(count, axis=1)[:, : count + 1]
            least = np.take_along_axis(scores, order, axis=1)
            labels[part] = order[:, :count]
            best = least.min(axis=1)
            left_out = least[:, count]
            is_sure[part] = left_out - best > _PRECISE * self._error(block, norms[part], best + norms[part])
        if self._dtype != DOUBLE and (doubtful := np.flatnonzero(~is_sure)).size:
            labels[doubtful] = self._in_double.several(block.subset(doubtful, DOUBLE), count)
        return labels

    def _screened(self, block: Block, sums: Array | None) -> tuple[Array, Array] | None:
        """The result of `locate` by the compiled 8-bit screen; None where that is of no use."""
        is_worthwhile = block.has_screen and len(block) * self.centres.size >= _LEAST_SCREENED
        if not is_worthwhile or not self._screen:
            return None
        labels = np.empty(len(block), np.int64)
        distances = np.empty(len(block))
        if self._bounds:
            labels, clearances = self._bounds.recall(block.rows)
            block.screen(self._screen, ScreenResults(labels, distances, clearances, sums))
            self._bounds.keep(block.rows, labels, clearances)
        else:
            block.screen(self._screen, ScreenResults(labels, distances, None, sums))
        if (doubtful := np.flatnonzero(labels < 0)).size:
            labels[doubtful], distances[doubtful] = self._settled(block, doubtful)
            if sums is not None:
                block.subset(doubtful).add_by_label(sums, labels[doubtful])
        return labels, distances

    def _unscreened(self, block: Block, precise: bool, sums: Array | None) -> tuple[Array, Array]:
        if self._bounds:
            self._bounds.forget(block.rows)
        labels, distances = self._by_products(block, precise)
        if sums is not None:
            block.add_by_label(sums, labels)
        return labels, distances

    def _by_products(self, block: Block, precise: bool) -> tuple[Array, Array]:
        """The labels and squared distances by a product with all centres, with near-ties settled."""
        labels = np.empty(len(block), np.int64)
        norms = block.squared_norms
        best, runner_up = np.empty((2, len(block)))
        for part in spans(0, len(block), self._tile_rows):
            scores = self._scores(block, part)
            rows = np.arange(len(scores))
            labels[part] = scores.argmin(axis=1)
            best[part] = scores[rows, labels[part]]
            scores[rows, labels[part]] = np.inf
            runner_up[part] = scores[rows, scores.argmin(axis=1)]  # NumPy's min is slower on short rows
        distances = best + norms
        error = self._error(block, norms, distances)
        is_sure = runner_up - best > error  # false as well where a product overflowed
        if precise:
            is_sure &= distances > _PRECISE * error
        if (doubtful := np.flatnonzero(~is_sure)).size:
            labels[doubtful], distances[doubtful] = self._settled(block, doubtful)
        return labels, distances

    def _settled(self, block: Block, doubtful: Array) -> tuple[Array, Array]:
        """The labels and distances of rows that a rough search has left in doubt."""
        judge = self if self._dtype == DOUBLE or self._is_too_wide(block) else self._in_double
        return judge._by_differences(block.subset(doubtful, judge._dtype))

    def _by_differences(self, block: Block) -> tuple[Array, Array]:
        """The labels and squared distances, by measuring every centre that products cannot rule out."""
        labels = np.empty(len(block), np.int64)
        distances = np.empty(len(block))
        norms = block.squared_norms
        for part in spans(0, len(block), self._tile_rows):
            scores = self._scores(block, part)
            best = scores.min(axis=1)
            limits = best + self._error(block, norms[part], best + norms[part])
            rows, candidates = np.nonzero(~(scores > limits[:, None]))
            exact = np.full(scores.shape, np.inf)
            exact[rows, candidates] = self._of_pairs(block, part.start + rows, candidates)
            labels[part] = exact.argmin(axis=1)
            distances[part] = exact.min(axis=1)
        return labels, distances

    def _rounding(self, block: Block) -> float:
        """The relative error of a product with the block, and of a centre's squared length."""
        of_product = np.finfo(self._dtype).eps * (4 + np.sqrt(block.longest_sum))
        return float(max(of_product, np.finfo(DOUBLE).eps * np.sqrt(self.centres.shape[1])))

    def _error(self, block: Block, norms: Array, distances: Array) -> Array:
        """A bound on the error of each row's score."""
        underflow = np.finfo(self._dtype).tiny * self.centres.shape[1]
        return self._rounding(block) * (4 * norms + np.abs(distances)) + underflow

    def _of_pairs(self, block: Block, rows: Array, centres: Array) -> Array:
        """The squared distance of each of some rows from the centre that is paired with it."""
        squares = np.empty(len(rows))
        if self._is_too_wide(block):
            for part in spans(0, len(rows), _TILE_CELLS // max(1, block.longest_sum)):
                squares[part] = block.subset(rows[part]).distances_to(
                    self.centres, centres[part], self._squares
                )
        else:
            for part in spans(0, len(rows), _TILE_CELLS // self.centres.shape[1]):
                squares[part] = np.square(block.exact(rows[part]) - self.centres[centres[part]]).sum(axis=1)
        return squares

    def _is_too_wide(self, block: Block) -> bool:
        """Whether settling its doubts with dense rows would cost far more than its products."""
        return block.is_sparse and self.centres.shape[1] > _MOST_DENSE_COLUMNS

    def _scores(self, block: Block, part: slice) -> Array:
        """The score |c|² - 2x·c (rows, k) of some rows. It ranks the centres as |x - c|² does."""
        scores = block.times(self._columns, part)
        scores *= -2
        scores += self._squares.astype(self._dtype, copy=False)
        return scores

    @lazy
    def _squares(self) -> Array:
        return np.vecdot(self.centres, self.centres)

    @lazy
    def _columns(self) -> Array:
        return products.cache_aligned(self.centres.T, self._dtype)

    @lazy
    def _screen(self) -> Screen | None:
        kernels = compiled.active()
        return screen_of(self.centres, self._squares, self._moves, kernels) if kernels else None

    @lazy
    def _in_double(self) -> "Nearest":
        return Nearest(self.centres, DOUBLE)
