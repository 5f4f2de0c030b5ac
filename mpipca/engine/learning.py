"""Learning the steps that rest on statistics of the columns: the regression, and the limits of --clip."""

from collections.abc import Callable
from dataclasses import replace

from mpipca.arrays import DOUBLE, Array
from mpipca.engine.choosing import remembering
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import BLOCK_BYTES, Demand, Plan, Workload
from mpipca.engine.statistics import Statistics
from mpipca.engine.summaries import Moments, Summary
from mpipca.engine.survey import sample_of, survey
from mpipca.kernels.blocks import Block, Centering
from mpipca.preparation.regression import Design

_COEFFICIENT_COPIES = 4  # as sums, stored, masked and scaled


def learned(
    data: Dataset, standardize: bool, centre: bool = True, cost: Callable[[Workload], Plan] = Workload.scan
) -> tuple[Dataset, Array]:
    """Collective: as `survey`, with these steps learned. Where there are any, so is the scale."""
    if not (data.preparation.regress.is_on or data.preparation.clipping.clip):
        return survey(data, cost)
    data = survey(remembering(data), cost)[0]
    if data.preparation.regress.is_on:
        data = _regressed(data)
    if standardize:
        data = _scaled(data, centre)
    return data, sample_of(data)


def _regressed(data: Dataset) -> Dataset:
    preparation, design = data.preparation, data.preparation.regress.design
    size = DOUBLE.itemsize * (design.group_count + 1) * data.workload.n_features
    data = replace(data, taken=data.taken + _COEFFICIENT_COPIES * size)
    demand = Demand(data.workload.rows_in(BLOCK_BYTES, 1), size, least_rows=1)
    exact = data.in_precision(DOUBLE).planned(
        lambda own: own.plan("scan", demand, passes=1, seconds=0, message=size)
    )
    sums = data.remember("regression", lambda: exact.reduce(_GroupSums(exact.workload, design)).state)
    means, trend = design.solved(sums, data.centering.shift)
    arrays = {
        "group_means": preparation.mask.expanded(means),
        "trend": None if trend is None else preparation.mask.expanded(trend),
    }
    data = data if data.workload.density is None else data.in_precision(DOUBLE)
    return data.prepared(preparation.with_arrays(arrays))


def _scaled(data: Dataset, centre: bool) -> Dataset:
    preparation, exact = data.preparation, data.in_precision(DOUBLE).planned(Workload.scan)
    moments = data.remember("scale", lambda: exact.reduce(Moments(exact.workload)).state)
    noise = preparation.of_kept(preparation.regress).noise(data.workload.density is not None)
    found = Statistics.of(moments, exact.centering, preparation, centre, True, noise)
    found.require_finite()
    preparation = found.taught(preparation)
    assert preparation.scaling.scale is not None
    clipping = preparation.clipping.around(preparation.mask.expanded(found.mean), preparation.scaling.scale)
    centering = Centering(data.centering.shift, data.centering.dtype)
    return data.prepared(replace(preparation, clipping=clipping)).centred(centering)


class _GroupSums(Summary):
    def __init__(self, workload: Workload, design: Design) -> None:
        self._design, self.block_rows = design, workload.rows_in(BLOCK_BYTES, 1)
        self.state = design.empty_sums(workload.n_features)

    def absorb(self, block: Block) -> None:
        self._design.add(self.state, block)
