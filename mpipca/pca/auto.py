"""The default mode: the solver that the cost model finds fastest among those that fit."""

from dataclasses import replace
from functools import partial

import numpy as np

from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Plan, Workload
from mpipca.errors import note
from mpipca.options import PCAOptions
from mpipca.pca import krylov, regular, tsqr
from mpipca.pca.spectrum import Solver, Spectrum
from mpipca.units import format_size

SMALL_SECONDS = 0.5
WORTHWHILE = 1.3  # an iteration's speed depends on the spectrum, so it must promise this much
_SOLVERS: dict[str, Solver] = {"krylov": krylov, "regular": regular, "tsqr": tsqr}
CHOICES = tuple(_SOLVERS)  # stored in checkpoints by position


class _TooSlow(Exception):
    pass


def cost(workload: Workload, options: PCAOptions) -> Plan:
    exact, iterative = regular.cost(workload, options), krylov.cost(workload, options)
    if not workload.fits(exact):
        reason = f"an exact mode needs {format_size(exact.memory)} a rank"
        return replace(min(iterative, exact, key=lambda plan: plan.memory), reason=reason, smaller_mode="")
    if exact.seconds < SMALL_SECONDS:
        return replace(exact, reason="the job is small, so it is solved exactly")
    gain = exact.seconds / iterative.seconds
    if workload.fits(iterative) and gain > WORTHWHILE and not options.max_passes:
        return replace(
            iterative, reason=f"a few thin passes should be {gain:.1f} times as fast as {exact.mode}"
        )
    return replace(exact, reason="one exact pass should cost no more than iterating")


def solve(data: Dataset, options: PCAOptions) -> Spectrum:
    # A resumed job keeps its solver, whatever its resources would choose.
    choice = data.remember("choice", lambda: {"mode": np.array(CHOICES.index(data.plan.mode))})
    mode, reason = CHOICES[int(choice["mode"])], data.plan.reason
    if mode != data.plan.mode:
        data, reason = data.planned(partial(_SOLVERS[mode].cost, options=options)), "as in the checkpoint"
    if _SOLVERS[mode] is not krylov:
        return replace(_SOLVERS[mode].solve(data, options), reason=reason)

    exact = regular.cost(data.workload, options)
    exact_passes = exact.seconds / (data.plan.seconds / data.plan.passes)

    def review(made: int, to_go: float) -> None:
        is_slow = made + to_go > exact_passes and to_go > 2
        has_run_out = made > 2 * exact_passes or made + 1 >= krylov.DEFAULT_PASSES
        if data.workload.fits(exact) and (is_slow or has_run_out):
            raise _TooSlow

    try:
        return replace(krylov.solve(data, options, review), reason=reason)
    except _TooSlow:
        note(f"krylov converges slowly on this spectrum; switching to {exact.mode}.")
    data.forget("pca/")
    data.keep("choice", {"mode": np.array(CHOICES.index(exact.mode))})
    spectrum = _SOLVERS[exact.mode].solve(data.planned(lambda _: exact), options)
    return replace(spectrum, reason="krylov converged too slowly")
