"""Running any solver until its shift and its precision were good enough."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array
from mpipca.engine import precision
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Plan, Workload
from mpipca.errors import note, require
from mpipca.kernels.blocks import Centering
from mpipca.options import PCAOptions
from mpipca.pca import auto, krylov, power, randomized, regular, rounding, tsqr
from mpipca.pca.rounding import SolveAgain
from mpipca.pca.spectrum import Solver, Spectrum
from mpipca.units import count

SOLVERS: dict[str, Solver] = {
    "auto": auto,
    "regular": regular,
    "randomized": randomized,
    "power": power,
    "krylov": krylov,
    "tsqr": tsqr,
}


def require_size(n: int, d: int, options: PCAOptions) -> None:
    require(n > 1, "The data has only one row, and a variance needs two. Check --sample-axis and --dataset.")
    require(
        (options.n_components or 0) <= min(n, d),
        f"{count(n, 'row')} of {count(d, 'feature')} have at most {count(min(n, d), 'component')}, "
        f"not {options.n_components}. Give a smaller -k.",
    )


def solve(
    data: Dataset, options: PCAOptions, sample: Array, cost: Callable[[Workload], Plan]
) -> tuple[Spectrum, Dataset]:
    """With the view that gave it. `sample` holds some centred rows, which this may change."""
    data, trial = _first_centering(data, options, sample)
    while True:
        try:
            data = data.planned(cost)
            return _attempt(data, options, trial), data
        except SolveAgain as again:
            better = again.centering
        if better.dtype != data.centering.dtype:
            note("float32 products would cost these variances digits; computing again in float64.")
        data = data.centred(better)
        data.forget("pca/")
        data.keep("frame", {"shift": better.shift, "is_single": np.array(better.dtype == SINGLE)})


def _first_centering(data: Dataset, options: PCAOptions, sample: Array) -> tuple[Dataset, Array]:
    """The view for the first attempt; and some columns of the sample, to try its precision on."""
    shift, dtype = data.centering.shift, data.centering.dtype
    step = precision.trial_step(len(shift))
    trial = sample[:, ::step] + shift[::step]
    if not options.subtract_mean:
        sample += shift
        shift = np.zeros_like(shift)
    if options.variance == 1 or data.source.is_weighted:
        dtype = DOUBLE
    wishes = options.n_components or 1, options.tol, options.subtract_mean, options.standardize
    dtype = data.once(precision.for_sample, dtype, sample, *wishes)
    if saved := data.recall("frame"):
        shift, dtype = saved["shift"], SINGLE if saved["is_single"] else DOUBLE
    return data.centred(Centering(shift, dtype)), trial


def _attempt(data: Dataset, options: PCAOptions, trial: Array) -> Spectrum:
    spectrum, shift = SOLVERS[options.mode].solve(data, options), data.centering.shift
    dtype = DOUBLE if spectrum.is_direct else data.centering.dtype
    trial = trial - shift[:: precision.trial_step(len(shift))]
    errors, suffices = data.once(rounding.estimate, spectrum, dtype, trial, options.tol, data.rounds_values)
    rounding.require_single_suffices(data, suffices)
    return replace(spectrum, rounding=errors)
