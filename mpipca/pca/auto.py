"""The default mode: the solver that the cost model finds fastest among those that fit."""

from dataclasses import replace

import numpy as np

from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Job, Plan
from mpipca.errors import note
from mpipca.options import PCAOptions
from mpipca.pca import krylov, regular, tsqr
from mpipca.pca.spectrum import Spectrum
from mpipca.units import format_size

_SMALL_SECONDS = 0.5
_WORTHWHILE = 1.3  # an iteration's speed depends on the spectrum, so it must promise this much
_SOLVERS = {"krylov": krylov, "regular": regular, "tsqr": tsqr}
_CHOICES = tuple(_SOLVERS)  # stored in checkpoints by position


class TooSlow(Exception):
    pass


def cost(job: Job, options: PCAOptions) -> Plan:
    exact, iterative = _exact(job, options), krylov.cost(job, options)
    if not job.fits(exact):
        reason = f"an exact mode needs {format_size(exact.memory)} a rank"
        return replace(min(iterative, exact, key=lambda plan: plan.memory), reason=reason)
    if exact.seconds < _SMALL_SECONDS:
        return replace(exact, reason="the job is small, so it is solved exactly")
    if job.fits(iterative) and iterative.seconds * _WORTHWHILE < exact.seconds and not options.max_passes:
        gain = exact.seconds / iterative.seconds
        return replace(
            iterative, reason=f"a few thin passes should be {gain:.1f} times as fast as {exact.mode}"
        )
    return replace(exact, reason="one exact pass should cost no more than iterating")


def solve(data: Dataset, options: PCAOptions) -> Spectrum:
    # A resumed job keeps its solver, whatever its ranks would choose.
    choice = data.journal.remember("choice", lambda: {"mode": np.array(_CHOICES.index(data.plan.mode))})
    mode = _CHOICES[int(choice["mode"])]
    if mode != data.plan.mode:
        _switch(data, _SOLVERS[mode].cost(data.job, options), "as in the checkpoint")
    if mode != "krylov":
        return _SOLVERS[mode].solve(data, options)

    exact, per_pass = _exact(data.job, options), data.plan.seconds / data.plan.passes

    def review(made: int, to_go: float) -> None:
        is_slow = (made + to_go) * per_pass > exact.seconds and to_go > 2
        if data.job.fits(exact) and (
            is_slow or made * per_pass > 2 * exact.seconds or made + 1 >= krylov.DEFAULT_PASSES
        ):
            raise TooSlow

    try:
        return krylov.solve(data, options, review)
    except TooSlow:
        note(f"krylov converges slowly on this spectrum; switching to {exact.mode}.")
    _switch(data, exact, "krylov converged too slowly")
    data.journal.forget("pca/")
    data.journal.record("choice", {"mode": np.array(_CHOICES.index(exact.mode))})
    return _SOLVERS[exact.mode].solve(data, options)


def _exact(job: Job, options: PCAOptions) -> Plan:
    plans = [regular.cost(job, options)]
    if job.n_rows <= job.n_features:
        plans.append(tsqr.cost(job, options))
    return min(plans, key=lambda plan: (0, plan.seconds) if job.fits(plan) else (1, plan.memory))


def _switch(data: Dataset, plan: Plan, reason: str) -> None:
    data.job.require_fit(plan)
    data.follow(replace(plan, reason=reason))
