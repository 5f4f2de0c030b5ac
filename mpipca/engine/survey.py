"""A first look at the data: the columns to mask, the gaps, and the shift that all ranks will use."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mpipca.arrays import DOUBLE, Array, spans
from mpipca.engine import precision
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import BLOCK_BYTES, Plan, Workload
from mpipca.engine.summaries import Summary
from mpipca.errors import note, require
from mpipca.kernels.blocks import Block, Centering
from mpipca.preparation.steps import GuessedMask, Mask, MendGaps
from mpipca.units import count

# A released checkpoint holds sums about the shift, but not the shift. These three must keep giving it.
_SAMPLE_VALUES = 2**19
_SAMPLE_ROWS = 15, 1024
_MEDIAN_ROWS = 127


class Census(Summary):
    """Each column's gaps, the weight and the sum of its values, and the rows with each number of gaps."""

    def __init__(self, workload: Workload) -> None:
        d = workload.n_features
        self.state = {name: np.zeros(d) for name in ("present", "sums")}
        self.state |= {"gaps": np.zeros(d, np.int64), "rows_by_gaps": np.zeros(d + 1, np.int64)}
        self.block_rows = workload.rows_in(BLOCK_BYTES)

    def absorb(self, block: Block) -> None:
        (rows, columns, sums), weights = block.gaps(), block.row_weights
        gaps_by_row, d = np.bincount(rows, minlength=len(block)), len(sums)
        self.state["gaps"] += np.bincount(columns, minlength=d)
        self.state["present"] += weights.sum() - np.bincount(columns, weights[rows], d)
        self.state["sums"] += sums
        self.state["rows_by_gaps"] += np.bincount(gaps_by_row, minlength=d + 1)


def survey(data: Dataset, cost: Callable[[Workload], Plan] = Workload.scan) -> tuple[Dataset, Array]:
    """The data with its preparation settled and its rows centred; and the sample, centred likewise.

    The shift is each column's median in a sample: a stored value, so a constant column becomes
    exactly zero and a sparse one stays sparse; and within about a standard deviation of the mean,
    so sums of shifted products do not cancel. `cost` is that of the work to follow.
    """
    if not data.workload.fits(_cost(data.workload)):
        data.workload.fitted(
            lambda workload: max(_cost(workload), cost(workload), key=lambda plan: plan.memory)
        )
    missing, dtype = data.preparation.gaps.missing, data.centering.dtype
    raw = data.prepared(replace(data.preparation, gaps=MendGaps()), allows_gaps=True)
    sample = sample_of(raw)
    unseen = np.asarray(np.isnan(sample).all(axis=0))
    mask, shift, fill, dropped = unseen, _medians(sample), None, 0
    if missing != "error" or mask.all():
        mask, means, dropped = _count_gaps(raw.centred(Centering(shift)), missing)
        shift = np.where(unseen, np.nan_to_num(means, posinf=0, neginf=0), shift)
        fill = np.where(np.isfinite(means) | mask, means, shift) if missing == "mean" else None
    if masked := int(mask.sum()):
        report_mask(masked)
        shift, sample = shift[~mask], sample[:, ~mask]
    learned = replace(
        data.preparation, mask=GuessedMask(mask) if masked else Mask(), gaps=MendGaps(missing, fill)
    )

    shift = data.as_shift(shift)
    sample -= shift
    sample[~np.isfinite(sample)] = 0
    sizes = np.concatenate([np.maximum(sample.max(axis=0), -sample.min(axis=0)), np.abs(shift)])
    centering = Centering(shift, precision.for_sizes(dtype, sizes))
    return replace(data.prepared(learned).centred(centering), dropped_rows=dropped), sample


def sample_of(data: Dataset) -> Array:
    size = int(np.clip(_SAMPLE_VALUES // data.workload.n_features, *_SAMPLE_ROWS))
    return data.take(data.sample_rows(size, "survey", run=max(1, size // _MEDIAN_ROWS)))


def report_mask(masked: int) -> None:
    if masked:
        note(
            f"Left out {count(masked, 'column')} that {'is' if masked == 1 else 'are'} missing in every row."
        )


def report_gaps(missing: str, gaps: int, dropped: int) -> None:
    if missing == "mean":
        note(f"Filled {count(gaps, 'missing value')} with column means.")
    elif missing == "drop-rows":
        note(f"Dropped {count(dropped, 'row')} with {count(gaps, 'missing value')}.")


def _cost(workload: Workload) -> Plan:
    """The sample and one copy of it. Only that of long rows is large enough to count."""
    rows = min(workload.n_rows, _SAMPLE_ROWS[0])
    return workload.scan(reserved=2 * DOUBLE.itemsize * rows * workload.n_features)


def _medians(sample: Array) -> Array:
    rows = sample[:: max(1, len(sample) // _MEDIAN_ROWS)] if np.isfinite(sample).all() else sample
    medians = np.empty(rows.shape[1])
    for part in spans(0, len(medians), _SAMPLE_VALUES // len(rows)):
        columns = np.sort(rows[:, part].T, axis=1)  # NaN sorts last
        middle = np.maximum(0, (~np.isnan(columns)).sum(axis=1) - 1) // 2
        medians[part] = columns[np.arange(len(columns)), middle]
    return np.nan_to_num(medians, posinf=0, neginf=0)


def _count_gaps(data: Dataset, missing: str) -> tuple[Array, Array, int]:
    """The mask, the column means, and how many rows will be dropped."""
    census = data.remember("census", lambda: data.reduce(Census(data.workload)).state)
    name, n = data.source.name, data.source.n_rows
    mask = census["gaps"] == n
    require(not mask.all(), f"Every value of {name} is missing. Choose another array or region.")
    incomplete = n - int(census["rows_by_gaps"][mask.sum()])
    dropped = incomplete if missing == "drop-rows" else 0
    require(dropped < n, f"Every row of {name} has a gap. Use --missing mean, or --drop-columns.")
    report_gaps(missing, int(census["gaps"][~mask].sum()), dropped)
    with np.errstate(all="ignore"):
        means = data.centering.shift + census["sums"] / census["present"]
    return mask, np.where(mask, np.nan, means), dropped
