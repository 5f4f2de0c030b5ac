"""A first look at the data: the columns to mask, the gaps, and the shift that all ranks will use."""

from dataclasses import replace

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Job
from mpipca.engine.summaries import Summary
from mpipca.errors import note, require
from mpipca.kernels.blocks import Block, Frame
from mpipca.units import MIB, count

_SAMPLE_VALUES = 2**19
_MEDIAN_ROWS = 127
_SAFE_IN_SINGLE = 1e-12, 1e12  # squares of such values, and their sums, neither overflow nor underflow


class Census(Summary):
    """Each column's gaps and sum, and how many rows have each number of gaps."""

    def __init__(self, job: Job) -> None:
        d = job.n_features
        self.state = {
            "gaps": np.zeros(d, np.int64),
            "sums": np.zeros(d),
            "rows_by_gaps": np.zeros(d + 1, np.int64),
        }
        self.block_rows = job.rows_in(MIB // 2)

    def absorb(self, block: Block) -> None:
        rows, columns, sums = block.gaps()
        self.state["gaps"] += np.bincount(columns, minlength=len(sums))
        self.state["sums"] += sums
        self.state["rows_by_gaps"] += np.bincount(
            np.bincount(rows, minlength=len(block)), minlength=len(sums) + 1
        )


def survey(data: Dataset) -> Array:
    """Settle the data's preparation and frame. Returns the sample that it used, in that frame.

    The shift is each column's median in a sample: a stored value, so a constant column becomes
    exactly zero and a sparse one stays sparse; and within about a standard deviation of the mean,
    so sums of shifted products do not cancel.
    """
    wanted, dtype = data.preparation, data.job.dtype
    data.prepare(replace(wanted, missing="error"))
    data.is_checked = True  # gaps are expected here
    size = int(np.clip(_SAMPLE_VALUES // data.job.n_features, 15, 1024))
    sample, _ = data.take(data.sample_rows(size, "survey", run=max(1, size // _MEDIAN_ROWS)))
    unseen = np.asarray(np.isnan(sample).all(axis=0))
    mask, shift, fill = unseen, _medians(sample), None
    if wanted.missing != "error" or mask.all():
        data.frame = Frame(shift)
        mask, means = _count_gaps(data, wanted.missing)
        shift = np.where(unseen, np.nan_to_num(means, posinf=0, neginf=0), shift)
        fill = np.where(np.isfinite(means), means, shift) if wanted.missing == "mean" else None
    if masked := int(mask.sum()):
        verb = "is" if masked == 1 else "are"
        note(f"Left out {count(masked, 'column')} that {verb} missing in every row.")
    data.prepare(replace(wanted, feature_mask=mask if mask.any() else None, fill_values=fill))

    shift = shift[~mask].astype(dtype).astype(DOUBLE)
    sample = np.nan_to_num(sample[:, ~mask] - shift, copy=False, posinf=0, neginf=0)
    sizes = np.append(np.abs(sample).max(axis=0), np.abs(shift))
    is_safe = ((sizes == 0) | ((_SAFE_IN_SINGLE[0] < sizes) & (sizes < _SAFE_IN_SINGLE[1]))).all()
    data.frame = Frame(shift, SINGLE if dtype == SINGLE and is_safe else DOUBLE)
    return sample


def report_gaps(missing: str, gaps: int, dropped: int) -> None:
    if missing == "mean":
        note(f"Filled {count(gaps, 'missing value')} with column means.")
    elif missing == "drop-rows":
        note(f"Dropped {count(dropped, 'row')} with {count(gaps, 'missing value')}.")


def _medians(sample: Array) -> Array:
    rows = sample[:: max(1, len(sample) // _MEDIAN_ROWS)] if np.isfinite(sample).all() else sample
    middle = np.maximum(0, (~np.isnan(rows)).sum(axis=0) - 1) // 2
    medians = np.sort(rows.T, axis=1)[np.arange(rows.shape[1]), middle]  # NaN sorts last
    return np.nan_to_num(medians, posinf=0, neginf=0)


def _count_gaps(data: Dataset, missing: str) -> tuple[Array, Array]:
    """The mask and the column means."""

    def take_census() -> State:
        return data.reduce(Census(data.job)).state

    census, n = data.journal.remember("census", take_census), data.source.n_rows
    mask = census["gaps"] == n
    require(not mask.all(), f"Every value of {data.source.name} is missing. Choose another array or region.")
    complete = int(census["rows_by_gaps"][mask.sum()])
    if missing == "drop-rows":
        require(
            complete, f"Every row of {data.source.name} has a gap. Use --missing mean, or --drop-columns."
        )
        data.n_samples = complete
    report_gaps(missing, int(census["gaps"][~mask].sum()), n - complete)
    return mask, np.where(mask, np.nan, data.frame.shift + census["sums"] / np.maximum(1, n - census["gaps"]))
