"""Running any solver until its shift and its precision were good enough."""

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
    """Solve, and return the spectrum with the dataset it came from, which may have moved to float64.

    `sample` holds some shifted rows, which this may change.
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
    needs_all_digits = options.variance == 1 or options.tol < precision.PROMISE or data.source.is_weighted
    wishes = options.n_components or 1, options.subtract_mean, options.standardize
    sizes = precision.sizes_of(sample, data.centering.shift, data.preparation.factor)
    variance_ratio = np.inf if needs_all_digits else precision.variance_ratio_of(sample, *wishes)
    wish, source = data.options.precision, data.source
    return precision.choose(
        wish, source, data.preparation, is_checked=True, sizes=sizes, variance_ratio=variance_ratio
    )


def _attempt(data: Dataset, options: PCAOptions, trial: Array) -> tuple[Spectrum, Dataset]:
    with computing(data):
        spectrum = (auto if options.mode == "auto" else SOLVERS[options.mode]).solve(data, options)
    used = EXACT if spectrum.is_direct else data.precision
    errors, suffices = data.agreed(rounding.estimate(spectrum, used, trial, options.tol))
    rounding.require_single_suffices(data, suffices)
    return replace(spectrum, rounding=errors, precision=used), data.in_precision(used)
