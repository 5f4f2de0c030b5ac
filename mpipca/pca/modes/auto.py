"""The default mode: the solver that the plan names, and an exact one if that converges too slowly."""

from dataclasses import replace
from functools import partial

import numpy as np

from mpipca.engine.dataset import Dataset
from mpipca.errors import note
from mpipca.options import PCAOptions
from mpipca.pca.iterative.krylov.sizes import pass_limit
from mpipca.pca.modes import SOLVERS, krylov, regular
from mpipca.pca.spectrum import Spectrum

_STORED_MODES = ("krylov", "regular", "tsqr")  # stored in checkpoints by position


class _TooSlow(Exception):
    pass


def solve(data: Dataset, options: PCAOptions) -> Spectrum:
    # A resumed job keeps its solver, whatever its resources would choose.
    choice = data.journal.remember("choice", lambda: {"mode": np.array(_STORED_MODES.index(data.plan.mode))})
    mode, reason = _STORED_MODES[int(choice["mode"])], data.plan.reason
    if mode != data.plan.mode:
        data, reason = data.planned(partial(SOLVERS[mode].cost, options=options)), "as in the checkpoint"
    if SOLVERS[mode] is not krylov:
        return replace(SOLVERS[mode].solve(data, options), reason=reason)

    exact = regular.cost(data.workload, options)
    exact_passes = exact.seconds / (data.plan.seconds / data.plan.passes)

    def watch(made: int, to_go: float) -> None:
        is_slow = made + to_go > exact_passes and to_go > 2
        has_run_out = made > 2 * exact_passes or made + 1 >= pass_limit(options)
        if data.workload.fits(exact) and (is_slow or has_run_out):
            raise _TooSlow

    try:
        return replace(krylov.solve(data, options, watch), reason=reason)
    except _TooSlow:
        note(f"krylov converges slowly on this spectrum; switching to {exact.mode}.")
    data.journal.forget("pca/")
    data.journal.keep("choice", {"mode": np.array(_STORED_MODES.index(exact.mode))})
    spectrum = SOLVERS[exact.mode].solve(data.planned(lambda _: exact), options)
    return replace(spectrum, reason="krylov converged too slowly")
