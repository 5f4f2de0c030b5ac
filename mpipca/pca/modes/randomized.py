"""SageMaker's one-pass estimate: the SVD of the sketch H·X, for a random matrix H (ℓ, n) of ±1.

H has independent signs or, with `--sketch fjlt`, is a subsampled Walsh-Hadamard transform (Ailon and
Chazelle, 2006).
"""

from functools import cache
from itertools import pairwise

import numpy as np

from mpipca import rng
from mpipca.arrays import Array, DType
from mpipca.engine.dataset import Dataset
from mpipca.engine.divided import Vectors
from mpipca.engine.plan import Demand, Plan, Workload
from mpipca.engine.summaries import Moments
from mpipca.errors import require
from mpipca.kernels.blocks.base import Block
from mpipca.options import PCAOptions
from mpipca.pca.rounding import checked_statistics
from mpipca.pca.spectrum import Spectrum
from mpipca.preparation.statistics import Statistics
from mpipca.units import MIB

_RADIX = 32  # the size of the first of a tile's two Hadamard factors
_ESTIMATE = (
    "Mode randomized gives an estimate: its variances run high and its components are rough. "
    "--mode krylov gives results with measured residuals."
)


class Sketch(Moments):
    """The sketch H·X (ℓ, d), the sums of H's rows (ℓ) that centre it later, and the moments.

    H has one piece for each fixed tile of global rows, so ranks and blocks do not change it.
    """

    def __init__(self, workload: Workload, options: PCAOptions, seed: int) -> None:
        self._height = _height(options)
        self._seed = seed
        self._kind = options.sketch
        super().__init__(workload, sketch=(self._height, workload.n_features), weights=self._height)
        self._tile = _tile_rows(self._height)
        self.block_rows = _demand(workload, options).rows
        self.columns = self._height

    def absorb(self, block: Block) -> None:
        super().absorb(block)
        tiles, places = np.divmod(block.rows, self._tile)
        edges = [0, *(np.flatnonzero(np.diff(tiles)) + 1), len(block)]
        for start, stop in pairwise(edges):
            random = rng.stream(self._seed, self._kind, int(tiles[start]))
            own = places[start:stop]
            part = slice(start, stop)
            if self._kind == "sign":
                bits = np.unpackbits(np.frombuffer(random.bytes(self._tile * self._height // 8), np.uint8))
                self._multiply(block, part, bits.reshape(self._tile, -1)[own])
                continue
            flips = random.integers(2, size=self._tile)
            chosen = random.choice(self._tile, self._height, replace=False)
            if block.suits_transforms and len(own) > self._tile // 4:
                self._transform(block, part, own, flips, chosen)
            else:  # sparse rows would fill in, and a few rows do not repay a whole transform
                self._multiply(block, part, (np.bitwise_count(own[:, None] & chosen) + flips[own, None]) & 1)

    def _multiply(self, block: Block, part: slice, negative: Array) -> None:
        """Add a part of a block's rows, with a minus sign where `negative` (rows, ℓ) is 1."""
        signs = 1 - 2 * negative.astype(block.centering.dtype)
        if block.weights is not None:
            signs *= block.root_weights[part, None]
        self.state["sketch"] += block.transposed_times(signs, part).T
        self.state["weights"] += np.ones(len(signs), signs.dtype) @ signs

    def _transform(self, block: Block, part: slice, places: Array, flips: Array, chosen: Array) -> None:
        """Add a part of a block's rows by random signs, a Walsh-Hadamard transform and ℓ of its rows.

        The Hadamard matrix of a tile is the Kronecker product of two small ones. The first is one product. Of
        the second, only the chosen rows are computed.
        """
        rows = block.dense()[part]
        dtype = block.centering.dtype
        inner = self._tile // _RADIX
        padded = block.scratch.get("tile", (self._tile, rows.shape[1] + 1), dtype)
        signs = ((1 - 2 * flips[places]) * block.root_weights[part]).astype(dtype)
        if len(places) == self._tile:
            np.multiply(rows, signs[:, None], out=padded[:, :-1])
        else:
            padded[...] = 0
            padded[places, :-1] = rows * signs[:, None]
        padded[places, -1] = signs
        mixed = block.scratch.get("mixed", (_RADIX, padded.size // _RADIX), dtype)
        np.matmul(_hadamard(_RADIX, dtype), padded.reshape(mixed.shape), out=mixed)
        outer, within = np.divmod(chosen, inner)
        result = np.empty((self._height, padded.shape[1]), dtype)
        for group in np.unique(outer):
            members = outer == group
            result[members] = _hadamard(inner, dtype)[within[members]] @ mixed[group].reshape(inner, -1)
        self.state["sketch"] += result[:, :-1]
        self.state["weights"] += result[:, -1]


def solve(data: Dataset, options: PCAOptions) -> Spectrum:
    """Collective: an estimate of the first k eigenpairs, without residuals."""
    state = data.reduce(Sketch(data.workload, options, data.options.seed)).state
    statistics = checked_statistics(data, state, options)
    return data.once(_singular_pairs, state["sketch"], state["weights"], statistics, options)


def cost(workload: Workload, options: PCAOptions) -> Plan:
    """The plan of the one pass."""
    d = workload.n_features
    height = _height(options)
    return workload.plan(
        "randomized",
        _demand(workload, options),
        seconds=workload.product_seconds(height),
        message=8 * (height + 2) * (d + 1),
        reserved=8 * (4 * height * d + 5 * min(height, d) ** 2),
    )


def _singular_pairs(sketch: Array, weights: Array, statistics: Statistics, options: PCAOptions) -> Spectrum:
    centred = (sketch - np.outer(weights, statistics.offset)) * statistics.factor
    _, singular, vectors = np.linalg.svd(centred, full_matrices=False)
    values = (singular / np.sqrt(len(sketch) * statistics.divisor)) ** 2
    require(values[0] > 0, "The sketch of these few rows happens to be zero. Use --mode regular.")
    unmeasured = np.full((len(values), 1), np.nan)
    spectrum = Spectrum(
        "randomized", statistics, values, Vectors.of(vectors), Vectors.of(unmeasured), doubt=_ESTIMATE
    )
    return spectrum.first(options.n_components or 0)


def _height(options: PCAOptions) -> int:
    """The sketch's number of rows, ℓ."""
    k = options.n_components or 0
    return k + (max(10, k) if options.extra_components < 0 else options.extra_components)


def _tile_rows(height: int) -> int:
    return max(1024, 1 << (height - 1).bit_length())


def _demand(workload: Workload, options: PCAOptions) -> Demand:
    d = workload.n_features
    height = _height(options)
    tile = _tile_rows(height)
    held = 16 * height * (d + tile)
    if options.sketch == "fjlt" and workload.density is None:
        return Demand(workload.rows_in(4 * MIB, tile), held, per_row=64 * d)
    return Demand(workload.rows_in(2 * MIB, 256), held)


@cache
def _hadamard(size: int, dtype: DType) -> Array:
    numbers = np.arange(size)
    return 1 - 2 * (np.bitwise_count(numbers[:, None] & numbers) & 1).astype(dtype)
