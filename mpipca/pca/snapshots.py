"""PCA split by columns, the method of snapshots.

For prepared rows Z, any solver runs on Zᵀ, and finds the eigenvectors u of the n x n matrix ZZᵀ.
The components are then Zᵀu. Only vectors of length n are ever sent.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from mpipca.arrays import State
from mpipca.engine.columns import Access
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import free_buffers
from mpipca.engine.summaries import Summed
from mpipca.engine.transposed import prepared_columns
from mpipca.kernels.blocks import Block
from mpipca.models.pca import PCAModel
from mpipca.options import PCAOptions
from mpipca.pca import loadings, planning, solving
from mpipca.pca.loadings import Loadings
from mpipca.pca.spectrum import NoVariation, Spectrum

_SAMPLE_COLUMNS = 512


def fit(data: Dataset, options: PCAOptions) -> tuple[PCAModel, Spectrum, Loadings]:
    """Fit by columns. The components stay divided among the ranks, so the model comes back without them."""
    forced = replace(options, split="columns")
    data.workload.fitted(lambda rows: planning.best_plan(rows, forced, Access.to(data, rows)))
    view, source = prepared_columns(data, options.subtract_mean)
    planning.require_size(source.features.count, source.n_rows, options)
    view = view.holding("loadings", planning.loading_bytes(view.workload, options))
    plain = replace(options, subtract_mean=False, standardize=False)  # the view has done both
    sample = view.take(view.sample_rows(min(_SAMPLE_COLUMNS, source.layout.chunk_rows), "survey"))

    def masked(block: Block) -> State:
        return {"masked": np.array(len(block) - source.window(block).preparation.n_kept)}

    try:
        cost = partial(planning.best_plan_on_columns, options=plain)
        spectrum, view = solving.solve(view, plain, sample, cost)
    except NoVariation:  # perhaps for want of any value
        count = view.reduce(Summed(view.workload, masked, masked=1)).state["masked"][0]
        data.preparation.gaps.report({"masked": int(count)}, data.preparation, data.source)
        raise
    free_buffers(view)
    model, found = loadings.complete(view, source, spectrum, options, data)
    return model, spectrum, found
