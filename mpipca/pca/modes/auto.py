"""The default mode: the one that the plan names, and an exact one if block Krylov proves too slow."""

from dataclasses import replace
from functools import partial

import numpy as np

from mpipca.arrays import State
from mpipca.engine.dataset import Dataset
from mpipca.errors import note
from mpipca.options import PCAOptions
from mpipca.pca.iterative.krylov.sizes import pass_limit
from mpipca.pca.modes import SOLVERS, krylov, regular
from mpipca.pca.spectrum import Spectrum

_STORED_MODES = ("krylov", "regular", "tsqr")  # stored in checkpoints by position


class _TooSlow(Exception):
    """Ends a Krylov search that would take longer than the exact mode."""


def solve(data: Dataset, options: PCAOptions) -> Spectrum:
    """Collective: solve with the planned mode. A resumed job keeps its mode, whatever its resources."""
    stored = data.journal.remember("choice", partial(_as_state, data.plan.mode))
    mode = _STORED_MODES[int(stored["mode"])]
    reason = data.plan.reason
    if mode != data.plan.mode:
        data = data.planned(partial(SOLVERS[mode].cost, options=options))
        reason = "as in the checkpoint"
    if mode != "krylov":
        return replace(SOLVERS[mode].solve(data, options), reason=reason)

    exact = regular.cost(data.workload, options)
    seconds_per_pass = data.plan.seconds / data.plan.passes
    exact_passes = exact.seconds / seconds_per_pass  # thin ones that cost as much as the exact mode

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
    data.journal.keep("choice", _as_state(exact.mode))
    spectrum = regular.solve(data.planned(lambda _: exact), options)
    return replace(spectrum, reason="krylov converged too slowly")


def _as_state(mode: str) -> State:
    return {"mode": np.array(_STORED_MODES.index(mode))}
