"""PCA split by columns, by Sirovich's method of snapshots (1987).

For prepared rows Z (n, d), any mode runs on Zᵀ, and finds the eigenvectors u of the n x n matrix ZZᵀ. The
components are then Zᵀu. The mode sends only vectors of length n.
"""

from dataclasses import replace
from functools import partial

from mpipca.arrays import State
from mpipca.engine.by_columns.access import ColumnAccess
from mpipca.engine.by_columns.views import prepared_columns
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import free_buffers
from mpipca.engine.plan import Workload
from mpipca.engine.summaries import Summed
from mpipca.kernels.blocks.base import Block
from mpipca.models.pca import PCAModel
from mpipca.options import PCAOptions
from mpipca.pca import planning, solving
from mpipca.pca.by_columns import loadings
from mpipca.pca.by_columns.loadings import ComponentsByColumns
from mpipca.pca.spectrum import NoVariation, Spectrum

_SAMPLE_COLUMNS = 512  # at most, from which the precision is chosen
_SAMPLE_GENOTYPES = 2**17  # their sizes are known, so the sample only hints at the spectrum


def fit(data: Dataset, options: PCAOptions) -> tuple[PCAModel, Spectrum, ComponentsByColumns]:
    """Collective: fit by columns.

    The components (k, d) stay divided, so the model comes back without them.
    """
    forced = replace(options, split="columns")
    data.workload.checked_plan(lambda rows: planning.best_plan(rows, forced, ColumnAccess.to(data, rows)))
    view, source = prepared_columns(data, options.subtract_mean)
    planning.require_size(source.features.count, source.n_rows, options)
    view = view.reserving("loadings", planning.loading_bytes(view.workload, options))
    plain = replace(options, subtract_mean=False, standardize=False)  # the view has done both
    sample = view.take(view.sample_rows(_sample_size(view.workload), "survey"))

    def findings(block: Block) -> State:
        return loadings.findings_of(source.learned_for(block).preparation)

    try:
        cost = partial(planning.best_plan_on_columns, options=plain)
        spectrum, view = solving.solve(view, plain, sample, cost)
    except NoVariation:  # perhaps for want of any value
        summary = Summed(view.workload, findings, **dict.fromkeys(loadings.findings_of(source.blank), 1))
        loadings.report(view.reduce(summary).state, source, data)
        raise
    free_buffers(view)
    model, found = loadings.complete(view, source, spectrum, options, data)
    return model, spectrum, found


def _sample_size(view: Workload) -> int:
    most = max(2, _SAMPLE_GENOTYPES // view.n_features) if view.genotype_rows else view.chunk_rows
    return min(_SAMPLE_COLUMNS, most)
