"""PCA split by columns, the method of snapshots.

For prepared rows Z, any solver runs on Zᵀ, and finds the eigenvectors u of the n x n matrix ZZᵀ.
The components are then Zᵀu. Only vectors of length n are ever sent.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from mpipca.arrays import DOUBLE
from mpipca.engine import precision
from mpipca.engine.columns import Access
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Plan, Workload, spill_room
from mpipca.engine.transposed import FACT_BYTES, prepared_by_columns
from mpipca.models.pca import PCAModel
from mpipca.options import PCAOptions
from mpipca.pca import auto, loadings, solving, tsqr
from mpipca.pca.loadings import Loadings
from mpipca.pca.spectrum import NoVariation, Spectrum

_SAMPLE_COLUMNS = 512
_LIKELY_COMPONENTS = 32  # for --variance
_CENTRING_READS = 4  # gathering and centring the columns costs a pass as much as reading them so often
_RESULT_COPIES = 6  # of a window's loadings and of the vectors that give them


def cost(rows: Workload, options: PCAOptions, access: Access) -> Plan:
    solving.require_size(rows.n_rows, rows.n_features, options)
    view = access.workload(rows)
    view = replace(view, taken=view.taken + FACT_BYTES * view.slab_rows, reads=_CENTRING_READS)
    plan, exchange = _cost_on_view(view, _for_view(view, options)), access.exchange(rows)
    projection = view.product_seconds(2 * (options.n_components or _LIKELY_COMPONENTS)) + view.read_seconds
    seconds = exchange.seconds + plan.seconds + projection
    if exchange.memory > plan.memory:  # which no other mode would change
        plan = replace(plan, memory=exchange.memory, smaller_mode="")
    return replace(plan, passes=plan.passes + exchange.passes + 1, seconds=seconds, split="columns")


def fit(data: Dataset, options: PCAOptions) -> tuple[PCAModel, Spectrum, Loadings]:
    """The model has nothing yet for any feature."""
    data.workload.fitted(lambda rows: cost(rows, options, Access.to(data, rows)))
    view, source = prepared_by_columns(data, options.subtract_mean, options.standardize)
    solving.require_size(source.features.count, source.n_rows, options)
    own = _for_view(view.workload, options)
    if options.mode == "auto" and data.recall("choice") is not None:
        own = replace(own, mode="auto")
    sample = view.take(view.sample_rows(min(_SAMPLE_COLUMNS, source.chunk_rows), "survey"))
    dtype = (
        DOUBLE if own.mode == "tsqr" else precision.for_sizes(source.dtype, np.abs(sample).max(keepdims=True))
    )
    try:
        spectrum, view = solving.solve(
            view.in_precision(dtype), own, sample, partial(_cost_on_view, options=own)
        )
    except NoVariation:
        source.require_values(view)
        raise
    if own.mode != options.mode:
        spectrum = replace(spectrum, reason="the job is small, so it is solved exactly")
    model, found = loadings.complete(view, source, spectrum, options, data)
    return model, spectrum, found


def _for_view(view: Workload, options: PCAOptions) -> PCAOptions:
    """The view is centred and scaled already. A small job can afford never to square it."""
    plain = replace(options, subtract_mean=False, standardize=False)
    if options.mode == "auto":
        direct = tsqr.cost(view, plain)
        if view.fits(direct) and direct.seconds < auto.SMALL_SECONDS / 2:
            return replace(plain, mode="tsqr")
    return plain


def _cost_on_view(view: Workload, options: PCAOptions) -> Plan:
    k = options.n_components or _LIKELY_COMPONENTS
    results = _RESULT_COPIES * 8 * k * (view.n_features + view.threads * view.chunk_rows)
    view = replace(view, taken=view.taken + results + spill_room(view), reads=_CENTRING_READS)
    return solving.SOLVERS[options.mode].cost(view, options)
