"""Running a mode, again and again if need be, until its shift and its precision were good enough."""

from dataclasses import replace

import numpy as np

from mpipca.arrays import SINGLE, Array
from mpipca.engine import precision
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import computing
from mpipca.engine.plan import Cost
from mpipca.engine.precision import EXACT, Precision
from mpipca.errors import note
from mpipca.options import PCAOptions
from mpipca.pca import rounding
from mpipca.pca.modes import SOLVERS, auto
from mpipca.pca.rounding import SolveAgain
from mpipca.pca.spectrum import Spectrum


def solve(data: Dataset, options: PCAOptions, sample: Array, cost: Cost) -> tuple[Spectrum, Dataset]:
    """Collective: the spectrum, and the dataset that it came from, which may have moved to float64.

    `sample` holds some shifted rows (m, d), which this may change.
    """
    shift = data.centering.shift
    step = precision.trial_step(len(shift))
    trial = sample[:, ::step] + shift[::step]
    if not options.subtract_mean:
        sample += shift
        data = data.centred(np.zeros_like(shift))
    if saved := data.journal.recall("frame"):
        data = data.centred(saved["shift"]).in_precision(data.precision if saved["is_single"] else EXACT)
    elif data.precision != EXACT:
        data = data.in_precision(data.once(_precision_for, data, options, sample))
    while True:
        try:
            return _attempt(data.planned(cost), options, trial - data.centering.shift[::step])
        except SolveAgain as again:
            shift, better = again.shift, again.precision
        if better != data.precision:
            note("float32 products would cost these variances digits; computing again in float64.")
        data = data.centred(shift).in_precision(better)
        data.journal.forget("pca/")
        data.journal.keep("frame", {"shift": shift, "is_single": np.array(better.products == SINGLE)})


def _precision_for(data: Dataset, options: PCAOptions, sample: Array) -> Precision:
    """The precision that a sample of the shifted rows allows."""
    if options.variance == 1 or options.tol < precision.PROMISE or data.source.is_weighted:
        variance_ratio = np.inf  # all digits are needed
    else:
        k = options.n_components or 1
        variance_ratio = precision.variance_ratio_of(sample, k, options.subtract_mean, options.standardize)
    return precision.choose(
        data.options.precision,
        data.source,
        data.preparation,
        is_checked=True,
        sizes=precision.sizes_of(sample, data.centering.shift, data.preparation.factor),
        variance_ratio=variance_ratio,
    )


def _attempt(data: Dataset, options: PCAOptions, trial: Array) -> tuple[Spectrum, Dataset]:
    """Run the solver once. Raises `SolveAgain` if the shift or the precision was not good enough."""
    solver = auto if options.mode == "auto" else SOLVERS[options.mode]
    with computing(data):
        spectrum = solver.solve(data, options)
    used = EXACT if spectrum.is_direct else data.precision
    errors = rounding.estimated_errors(spectrum, used, trial)
    is_accurate = used == EXACT or precision.meets_single_bound(errors, spectrum.values, options.tol)
    rounding.require_single_suffices(data, data.agreed(is_accurate))
    _, in_residuals = data.agreed(errors)
    return replace(spectrum, rounding=in_residuals, precision=used), data.in_precision(used)
