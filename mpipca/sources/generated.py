"""Rows that are computed on demand. Every value depends on the seed and its row alone."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from mpipca import rng
from mpipca.arrays import Array, DType, Matrix
from mpipca.labels.features import Features
from mpipca.sources.base import Layout, RangeSource

_TILE_VALUES = 2**20  # from one generator. Another number would give other data for a seed


class Generated(RangeSource):
    """A source whose rows `tile` draws, a fixed number at a time, from a generator for each such tile."""

    def __init__(
        self,
        shape: tuple[int, int],
        dtype: DType,
        tile: Callable[["np.random.Generator", int], Array],
        seed: int,
    ) -> None:
        self.name = "generated data"
        self.dtype = dtype
        self.n_rows = shape[0]
        self.features = Features(shape[1:])
        size = min(self.n_rows, max(1, _TILE_VALUES // shape[1]))
        self.layout = Layout("generated", size, is_cheap=True)
        self._tile = lru_cache(2)(lambda number: tile(rng.stream(seed, "rows", number), size))

    def _range(self, start: int, stop: int) -> Matrix:
        size = self.layout.chunk_rows
        tiles = range(start // size, (stop - 1) // size + 1)
        return np.concatenate([self._tile(t)[max(0, start - t * size) : stop - t * size] for t in tiles])
