"""Folding wide sparse rows into a few thousand columns, where centres are small and quick to move.

Each column is added to one of the new ones, with a random sign (a count sketch). Rows stay sparse, and their
products with a centre stay right on average. The search runs on folded rows; the exact passes never do.
"""

from dataclasses import dataclass

import numpy as np

from mpipca import rng
from mpipca.arrays import Array, Matrix, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Workload
from mpipca.engine.summaries import Moments
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.blocks.factory import folded_block
from mpipca.kmeans.summaries import Finder

WIDTH = 4096  # half of it adds 0.2% to the loss on real text; twice as much saves 0.06%, in more time
_FOLDED_VALUE = 4000  # coordinates of centres whose moves take as long as folding one value of each row


def is_wide(workload: Workload) -> bool:
    """Whether the rows are sparse, and wide enough to be folded."""
    return workload.density is not None and workload.n_features > 2 * WIDTH


def pays(workload: Workload, k: int) -> bool:
    """Whether moving k whole centres after each batch would take longer than folding its rows."""
    return is_wide(workload) and k * workload.n_features > _FOLDED_VALUE * workload.values_per_row


def matrix(data: Dataset, sampled_rows: Array) -> Matrix:
    """Collective: the sparse matrix (d, WIDTH) that folds the rows.

    The columns are dealt out by their size in a sample, so that no two large ones share a place.
    """
    from scipy import sparse

    columns = np.arange(data.workload.n_features)

    def dealt() -> State:
        sizes = data.reduce(Moments(data.workload), sampled_rows).state["squares"]
        places = np.empty(len(columns), np.int32)
        places[np.argsort(-sizes, kind="stable")] = columns % WIDTH
        return {"places": data.agreed(places)}

    places = data.journal.remember("folding", dealt)["places"]
    signs = np.sign(rng.uniform(data.options.seed, "folding", columns) - 0.5)
    return sparse.csr_array(
        (signs, places, np.arange(len(columns) + 1, dtype=np.int32)), (len(columns), WIDTH)
    )


@dataclass(frozen=True)
class FoldedFinder:
    """A `Finder` that compares rows with folded centres, but adds up the whole rows."""

    among_folded: Finder
    folding: Matrix

    def locate(self, block: Block, precise: bool, sums: Array | None) -> tuple[Array, Array]:
        labels, distances = self.among_folded.locate(folded_block(block, self.folding), precise, None)
        if sums is not None:
            block.add_by_label(sums, labels)
        return labels, distances
