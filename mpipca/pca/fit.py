"""From a dataset to a PCA model, through any solver: each is a `solve` and a pure `cost`."""

from dataclasses import replace
from types import ModuleType

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, DType
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Job, Plan
from mpipca.engine.space import Space
from mpipca.engine.survey import survey
from mpipca.errors import note, require
from mpipca.kernels.blocks import Frame
from mpipca.models.pca import PCAModel
from mpipca.models.preparation import Preparation
from mpipca.options import PCAOptions
from mpipca.pca import auto, krylov, power, randomized, regular, rounding, tsqr
from mpipca.pca.rounding import Reframe
from mpipca.pca.spectrum import Spectrum, require_variation, to_model
from mpipca.units import count

SOLVERS: dict[str, ModuleType] = {
    "auto": auto,
    "regular": regular,
    "randomized": randomized,
    "power": power,
    "krylov": krylov,
    "tsqr": tsqr,
}


def plan(job: Job, options: PCAOptions) -> Plan:
    require_size(job.n_rows, job.n_features, options)
    chosen: Plan = SOLVERS[options.mode].cost(job, options)
    job.require_fit(chosen, ", or use --mode krylov" if options.mode in ("regular", "tsqr") else "")
    return chosen


def require_size(n: int, d: int, options: PCAOptions) -> None:
    require(n > 1, "The data has only one row, and a variance needs two. Check --sample-axis and --dataset.")
    require(
        (options.n_components or 0) <= min(n, d),
        f"{count(n, 'row')} of {count(d, 'feature')} have at most {count(min(n, d), 'component')}, "
        f"not {options.n_components}. Give a smaller -k.",
    )


def fit(data: Dataset, options: PCAOptions) -> tuple[PCAModel, int]:
    """The model, and the number of iterations."""
    require_size(data.job.n_rows, data.job.n_features, options)
    sample = survey(data)
    require_size(data.n_samples, data.job.n_features, options)
    frame = data.frame
    if not options.subtract_mean:
        sample, frame = sample + frame.shift, replace(frame, shift=np.zeros_like(frame.shift))
    if frame.dtype == SINGLE and not data.on_root(rounding.single_looks_enough, sample, options):
        frame = replace(frame, dtype=DOUBLE)
    if saved := data.journal.recall("frame"):
        frame = Frame(saved["shift"], SINGLE if saved["is_single"] else DOUBLE)

    sample += data.frame.shift * options.subtract_mean
    spectrum = None
    while spectrum is None:
        try:
            spectrum = _attempt(data, options, frame, sample)
        except Reframe as better:
            if better.frame.dtype != frame.dtype:
                note("float32 products would cost these variances digits; computing again in float64.")
            frame = better.frame
            data.journal.forget("pca/")
            data.journal.record("frame", {"shift": frame.shift, "is_single": np.array(frame.dtype == SINGLE)})
    stored = data.preparation.dtype(data.source.dtype)
    return to_model(spectrum, options, data.preparation, stored), spectrum.n_iter


def _attempt(data: Dataset, options: PCAOptions, frame: Frame, sample: Array) -> Spectrum:
    data.frame, data.job = frame, replace(data.job, dtype=frame.dtype)
    data.follow(plan(data.job, options))
    found: Spectrum = SOLVERS[options.mode].solve(data, options)
    spectrum = data.on_root(
        rounding.allow_for_rounding, found, sample - frame.shift, data.frame.dtype, options.tol
    )
    if spectrum is None:
        raise Reframe(replace(frame, dtype=DOUBLE))
    return spectrum


def require_room_for_scatter(job: Job, options: PCAOptions) -> None:
    require(
        options.mode in ("auto", "regular", "power"),
        f"--mode {options.mode} needs the rows themselves. Summaries take regular or power.",
    )
    require_size(job.n_rows, job.n_features, options)
    d = job.n_features
    job.require_fit(job.scan(reserved=16 * d * d + regular.eigen_bytes(d, options)))


def from_scatter(
    scatter: Array, space: Space, options: PCAOptions, preparation: Preparation, stored: DType, seed: int
) -> tuple[PCAModel, int]:
    """On one rank: the model of a float64 scatter matrix that is already summed."""
    require_variation(space)
    if options.mode == "power":
        iteration, matrix = power.Iteration(options, len(scatter), seed, None), space.covariance(scatter)
        while (found := iteration.advance(iteration.block @ matrix, space)) is None:
            pass
    else:
        found = regular.leading_eigenpairs(scatter, space, options)
    spectrum = rounding.allow_for_rounding(found, np.empty(0), DOUBLE, options.tol) or found
    return to_model(spectrum, options, preparation, stored), spectrum.n_iter
