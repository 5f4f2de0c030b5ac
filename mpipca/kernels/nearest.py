"""The nearest centre of each row: fast by a matrix product, and exact by settling near-ties."""

from functools import cached_property

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType, spans
from mpipca.kernels.blocks import Block

_TILE_CELLS = 2**17  # scores held at once: they must stay in cache, and never grow to n x k
_FEW_CENTRES = 48  # NumPy's argmin is slow on shorter rows


class Nearest:
    """Finds what float64 differences would, whatever the centering's type. The lowest index wins a tie."""

    def __init__(self, centres: Array, dtype: DType) -> None:
        self.centres, self._dtype = centres, dtype
        # |x - c|² = |x|² + (|c|² - 2x·c), and the bracket, the score, ranks the centres.
        self._weights = np.ascontiguousarray(-2 * centres.T, dtype)
        self._tile_rows = max(32, 1 << (max(1, _TILE_CELLS // len(centres)).bit_length() - 1))
        self._lengths = np.tile(np.vecdot(centres, centres).astype(dtype), (self._tile_rows, 1))
        self._row_starts = np.arange(self._tile_rows) * len(centres)
        self._rounding = float(np.finfo(dtype).eps) * (4 + np.sqrt(centres.shape[1]))

    def labels(self, block: Block) -> Array:
        return self.locate(block)[0]

    def locate(self, block: Block, guess: Array | None = None, precise: bool = False) -> tuple[Array, Array]:
        """The labels, and squared distances: rough ones or, if `precise`, good to 1% at the worst.

        A guess that is mostly right, such as the last labels, saves one search of the scores.
        """
        return self._settle(block, guess, precise)[:2]

    def search(self, block: Block, guess: Array | None) -> tuple[Array, Array, Array]:
        """As `locate`, and a floor under each row's distance from every other centre."""
        labels, distances, runner_up = self._settle(block, guess, precise=False)
        return labels, distances, self._floors(block, runner_up)

    def own_distances(self, block: Block, labels: Array) -> tuple[Array, Array]:
        """Rough squared distances from the labelled centres, and a ceiling over each true distance."""
        distances = block.dot_by_label(self._weights_by_centre, labels)
        distances += self._lengths[0, labels] + block.squared_norms
        return distances.astype(DOUBLE), np.sqrt(np.abs(distances) + self._error(block, distances))

    def floors(self, block: Block, but: Array) -> Array:
        """A floor under each row's distance from all centres but the one named, or all if that is -1."""
        least = np.empty(len(block), self._dtype)
        for part in spans(0, len(block), self._tile_rows):
            scores, named = self._scores(block, part), np.flatnonzero(but[part] >= 0)
            scores[named, but[part][named]] = np.inf
            np.minimum.reduceat(scores.reshape(-1), self._row_starts[: len(scores)], out=least[part])
        return self._floors(block, least)

    def distances(self, block: Block) -> Array:
        """The Euclidean distance of each row from every centre."""
        squares = np.empty((len(block), len(self.centres)))
        for part in spans(0, len(block), self._tile_rows):
            squares[part] = self._scores(block, part) + block.squared_norms[part, None]
        rows, centres = np.nonzero(squares < 1e8 * self._rounding * block.squared_norms[:, None])
        squares[rows, centres] = self._of_pairs(block, rows, centres)  # where the expansion has cancelled
        return np.sqrt(squares)

    def _settle(self, block: Block, guess: Array | None, precise: bool) -> tuple[Array, Array, Array]:
        """Labels, squared distances and the second-best scores, which are -inf where there was doubt."""
        is_few = len(self.centres) < _FEW_CENTRES
        labels, best, runner_up = self._two_best_of_few(block) if is_few else self._two_best(block, guess)
        distances = best + block.squared_norms
        error = self._error(block, distances)
        sure = runner_up - best > error  # false as well where a product overflowed
        if precise:
            sure &= distances > 100 * error
        distances = distances.astype(DOUBLE, copy=False)
        if not sure.all():
            doubtful = np.flatnonzero(~sure)
            rows, runner_up[doubtful] = block.subset(doubtful, DOUBLE), -np.inf
            labels[doubtful], distances[doubtful] = (
                self._by_differences(rows, error[doubtful])
                if self._dtype == DOUBLE
                else self._in_double.locate(rows, None, precise)
            )
        return labels, distances, runner_up

    def _error(self, block: Block, distances: Array) -> Array:
        return self._rounding * (4 * block.squared_norms + np.abs(distances))

    def _floors(self, block: Block, scores: Array) -> Array:
        with np.errstate(invalid="ignore"):  # an overflow, or a lone centre, gives a floor of 0
            distances = scores + block.squared_norms
            return np.sqrt(np.fmax(distances - self._error(block, distances), 0))

    def _of_pairs(self, block: Block, rows: Array, centres: Array) -> Array:
        squares = np.empty(len(rows))
        for part in spans(0, len(rows), _TILE_CELLS // self.centres.shape[1]):
            squares[part] = np.square(block.exact(rows[part]) - self.centres[centres[part]]).sum(axis=1)
        return squares

    def _scores(self, block: Block, part: slice) -> Array:
        scores = block.times(self._weights, part)
        scores += self._lengths[: len(scores)]
        return scores

    def _two_best(self, block: Block, guess: Array | None) -> tuple[Array, Array, Array]:
        labels = np.empty(len(block), np.intp) if guess is None else guess.astype(np.intp)
        best, runner_up = np.empty((2, len(block)), self._dtype)
        for part in spans(0, len(block), self._tile_rows):
            scores = self._scores(block, part)
            flat, starts, own = scores.reshape(-1), self._row_starts[: len(scores)], labels[part]
            if guess is None:
                scores.argmin(axis=1, out=own)
            cells = starts + own
            first = flat[cells]
            flat[cells] = np.inf
            other = scores.argmin(axis=1)
            second = flat[starts + other]
            beaten = np.flatnonzero(second < first) if guess is not None else ()
            if len(beaten):
                own[beaten] = other[beaten]
                flat[starts[beaten] + other[beaten]] = first[beaten]
                third = scores.take(beaten, axis=0).argmin(axis=1)  # NumPy's min is slower on short rows
                first[beaten], second[beaten] = second[beaten], flat[starts[beaten] + third]
            best[part], runner_up[part] = first, second
        return labels, best, runner_up

    def _two_best_of_few(self, block: Block) -> tuple[Array, Array, Array]:
        """With a row of scores for each centre, so that NumPy's loops are long."""
        k, labels = len(self.centres), np.empty(len(block), np.intp)
        numbers = np.arange(k, dtype=np.uint8)[:, None]
        best, runner_up = np.empty((2, len(block)), self._dtype)
        for part in spans(0, len(block), self._tile_rows):
            products = block.times(self._weights, part)
            scores = block.scratch.get("by centre", (k, len(products)), self._dtype)
            np.add(products.T, self._lengths[0, :, None], out=scores)
            scores.min(axis=0, out=best[part])
            labels[part] = ((scores == best[part]).view(np.uint8) * numbers).max(axis=0)
            scores.reshape(-1)[labels[part] * len(products) + np.arange(len(products))] = np.inf
            scores.min(axis=0, out=runner_up[part])
        return labels, best, runner_up

    def _by_differences(self, block: Block, error: Array) -> tuple[Array, Array]:
        labels, distances = np.empty(len(block), np.intp), np.empty(len(block))
        for part in spans(0, len(block), self._tile_rows):
            scores = self._scores(block, part)
            rows, candidates = np.nonzero(~(scores > (scores.min(axis=1) + error[part])[:, None]))
            exact = np.full(scores.shape, np.inf)
            exact[rows, candidates] = self._of_pairs(block, part.start + rows, candidates)
            labels[part], distances[part] = exact.argmin(axis=1), exact.min(axis=1)
        return labels, distances

    @cached_property
    def _weights_by_centre(self) -> Array:
        return np.ascontiguousarray(self._weights.T)

    @cached_property
    def _in_double(self) -> "Nearest":
        return Nearest(self.centres, DOUBLE)
