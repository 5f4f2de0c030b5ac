"""From a dataset to a PCA model, through any solver."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array
from mpipca.engine import precision
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Plan, Workload
from mpipca.engine.survey import survey
from mpipca.errors import note, require
from mpipca.kernels.blocks import Centering
from mpipca.models.pca import PCAModel
from mpipca.options import PCAOptions
from mpipca.pca import auto, krylov, power, randomized, regular, rounding, tsqr
from mpipca.pca.rounding import SolveAgain
from mpipca.pca.spectrum import Solver, Spectrum, to_model
from mpipca.units import count

SOLVERS: dict[str, Solver] = {
    "auto": auto,
    "regular": regular,
    "randomized": randomized,
    "power": power,
    "krylov": krylov,
    "tsqr": tsqr,
}


def cost(workload: Workload, options: PCAOptions) -> Plan:
    require_size(workload.n_rows, workload.n_features, options)
    return SOLVERS[options.mode].cost(workload, options)


def require_size(n: int, d: int, options: PCAOptions) -> None:
    require(n > 1, "The data has only one row, and a variance needs two. Check --sample-axis and --dataset.")
    require(
        (options.n_components or 0) <= min(n, d),
        f"{count(n, 'row')} of {count(d, 'feature')} have at most {count(min(n, d), 'component')}, "
        f"not {options.n_components}. Give a smaller -k.",
    )


def fit(data: Dataset, options: PCAOptions) -> tuple[PCAModel, dict[str, Any]]:
    """The model, and what the run record says of the work."""
    require_size(data.workload.n_rows, data.workload.n_features, options)
    data, sample = _surveyed(data, options)
    require_size(data.n_samples, data.workload.n_features, options)
    while True:
        try:
            spectrum = _attempt(data.planned(partial(cost, options=options)), options, sample)
            break
        except SolveAgain as again:
            better = again.centering
        if better.dtype != data.centering.dtype:
            note("float32 products would cost these variances digits; computing again in float64.")
        data = data.centred(better)
        data.forget("pca/")
        data.keep("frame", {"shift": better.shift, "is_single": np.array(better.dtype == SINGLE)})
    stored = data.preparation.dtype(data.source.dtype)
    model = to_model(spectrum, options, data.preparation, stored, data.n_samples)
    return model, {"n_iter": spectrum.n_iter, "reason": spectrum.reason}


def _surveyed(data: Dataset, options: PCAOptions) -> tuple[Dataset, Array]:
    """With the centering for the first attempt; and some columns of a sample, to try the precision on."""
    if data.recall("unrounded") is None:
        data = data.coarse()
    data, sample = survey(data, partial(cost, options=options))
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
    residuals, suffices = data.once(
        rounding.with_rounding, spectrum, dtype, trial, options.tol, data.rounds_values
    )
    rounding.require_single_suffices(data, suffices)
    return replace(spectrum, residuals=residuals)
