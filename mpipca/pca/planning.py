"""Choosing how to fit: a plan for each split and mode that the options allow, and the best of those."""

import math
from dataclasses import replace

from mpipca.engine.by_columns.access import ColumnAccess
from mpipca.engine.learning import with_learning
from mpipca.engine.plan import Plan, Workload
from mpipca.engine.spill import spill_room
from mpipca.errors import require
from mpipca.options import PCAOptions
from mpipca.pca.modes import SOLVERS
from mpipca.units import count, format_size

SMALL_SECONDS = 0.5  # on two cores, a job this short is solved exactly, since no user would notice a gain
_LEAST_SMALL = 0.3  # of that, on any number of cores
# The modes that `auto` considers, by preference. Few rows can afford never to be squared.
_AUTO_MODES = {"rows": ("regular", "krylov"), "columns": ("tsqr", "regular", "krylov")}
# How many times as fast a plan must promise to be. An iteration's speed depends on the spectrum.
_MARGINS = {"krylov": 1.15, "tsqr": 2}
_COLUMNS_MARGIN = 1.1  # against the same mode by rows, whose cost is better known
_EXCHANGED_COST = 1.5  # times the model's seconds: measured against the split by rows, on 2 to 32 ranks
_SPARE_PASSES = 2  # times those planned, that --max-passes must allow for an iteration to be chosen
_LIKELY_COMPONENTS = 32  # for --variance
_RESULT_COPIES = 6  # of a window's loadings and of the vectors that give them


def best_plan(rows: Workload, options: PCAOptions, access: ColumnAccess | None = None) -> Plan:
    """The plan for a workload, of all splits and modes that the options allow.

    Without `access` to its columns, it is split by rows.
    """
    require_size(rows.n_rows, rows.n_features, options)
    plans = []
    if access is None or options.split != "columns":
        plans = [with_learning(plan, rows) for plan in _candidates(rows, options, "rows")]
    if access is not None and _considers_columns(rows, options):
        to_beat = {plan.mode: plan.seconds / _COLUMNS_MARGIN for plan in plans if rows.fits(plan)}
        view = access.workload(rows)
        view = view.reserving("loadings", loading_bytes(view, options))
        for plan in _by_columns(view, options, access.exchange(rows)):
            if plan.seconds < to_beat.get(plan.mode, math.inf):
                plans.append(plan)
    return _choose(plans, rows, options)


def _considers_columns(rows: Workload, options: PCAOptions) -> bool:
    """Whether the split by columns is asked for, or may be the faster one."""
    if options.split != "auto":
        return options.split == "columns"
    is_stored_by_columns = rows.genotype_rows > 0
    return options.mode != "randomized" and (rows.n_rows <= rows.n_features or is_stored_by_columns)


def best_plan_on_columns(view: Workload, options: PCAOptions) -> Plan:
    """The plan for a workload whose rows are the columns of the input, once those are at hand."""
    return _choose(_candidates(view, options, "columns"), view, options)


def loading_bytes(view: Workload, options: PCAOptions) -> int:
    """The bytes that the split by columns holds to turn its eigenvectors into components."""
    vectors = view.n_features + view.threads * view.rows_read_together
    return _RESULT_COPIES * 8 * (options.n_components or _LIKELY_COMPONENTS) * vectors + spill_room(view)


def require_size(n: int, d: int, options: PCAOptions) -> None:
    """Refuse data of n rows and d features that cannot have the wanted components."""
    require(n > 1, "The data has only one row, and a variance needs two. Check --sample-axis and --dataset.")
    require(
        (options.n_components or 0) <= min(n, d),
        f"{count(n, 'row')} of {count(d, 'feature')} have at most {count(min(n, d), 'component')}, "
        f"not {options.n_components}. Give a smaller -k.",
    )


def _candidates(workload: Workload, options: PCAOptions, split: str) -> list[Plan]:
    modes = _AUTO_MODES[split] if options.mode == "auto" else [options.mode]
    return [replace(SOLVERS[mode].cost(workload, options), split=split) for mode in modes]


def _by_columns(view: Workload, options: PCAOptions, exchange: Plan) -> list[Plan]:
    """The modes' plans for a transposed workload, with the exchange before and the components' pass after."""
    projection = (
        view.thin_product_seconds(2 * (options.n_components or _LIKELY_COMPONENTS)) + view.read_seconds
    )
    slowdown = _EXCHANGED_COST if exchange.passes else 1
    return [
        replace(
            plan,
            seconds=slowdown * (exchange.seconds + plan.seconds + projection),
            passes=plan.passes + exchange.passes + 1,
            memory=max(plan.memory, exchange.memory),
            smaller_mode=plan.smaller_mode if plan.memory > exchange.memory else "",
        )
        for plan in _candidates(view, replace(options, standardize=False), "columns")
    ]


def _choose(plans: list[Plan], workload: Workload, options: PCAOptions) -> Plan:
    """The first small plan that fits, or else the fastest. If none fits, the smallest."""
    is_auto = options.mode == "auto"

    def seconds(plan: Plan) -> float:
        if not is_auto:
            return plan.seconds
        pass_limit = options.max_passes or math.inf
        if plan.mode == "krylov" and pass_limit <= _SPARE_PASSES * plan.passes:
            return math.inf
        return _MARGINS.get(plan.mode, 1) * plan.seconds

    fitting = [plan for plan in plans if workload.fits(plan)]
    if not fitting:
        smallest = min(plans, key=lambda plan: plan.memory)
        return replace(smallest, smaller_mode="") if is_auto else smallest
    cores = workload.ranks * workload.threads
    small_seconds = SMALL_SECONDS * max(_LEAST_SMALL, min(1, 2 / cores))
    for plan in fitting:
        if not plan.iterates and seconds(plan) < small_seconds:
            return replace(plan, reason="the job is small, so it is solved exactly" if is_auto else "")
    best = min(fitting, key=seconds)
    return replace(best, reason=_reason(best, plans, workload)) if is_auto else best


def _reason(best: Plan, plans: list[Plan], workload: Workload) -> str:
    """Why `auto` took this plan, for the user."""
    if best.mode != "krylov":
        return "one exact pass should cost no more than iterating"
    exact_plans = (plan for plan in plans if plan.mode == "regular")
    exact = min(exact_plans, key=lambda plan: plan.split != best.split)
    if not workload.fits(exact):
        return f"an exact mode needs {format_size(exact.memory)} a rank"
    return "a few thin passes should be faster than one exact pass"
