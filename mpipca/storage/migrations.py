"""Bringing what an earlier release stored up to today's format, one version at a time.

A step changes a file's attributes and arrays in memory. It may get only some of the arrays.
"""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

Entries = dict[str, Any]

# The passes that learn a step are now named after the step.
_PASSES_OF_STEPS = {
    "_Positives": "filters",
    "_Counts": "dispersions",
    "Census": "census",
    "_GroupSums": "regression",
}


def _from_1(kind: str, attributes: Entries, arrays: Entries) -> None:
    if kind == "pca" and "explained_variance" in arrays:
        arrays["variance_errors"] = arrays["explained_variance"] * np.sqrt(2 / attributes["n_samples"])
    if kind == "checkpoint" and "job" in arrays:
        _checkpoint_from_1(attributes, arrays)


def _checkpoint_from_1(attributes: Entries, arrays: Entries) -> None:
    for name, array in list(arrays.items()):  # every row weighed 1
        group, _, entry = name.rpartition("/")
        if entry == "count":
            arrays[f"{group}/weight"] = array.copy()
        elif entry == "rows_by_gaps":
            arrays[f"{group}/present"] = float(array.sum()) - arrays[f"{group}/gaps"]
    if "/Triangle" in attributes["pass"]:  # its first cell is the norm of a column of ones
        arrays["summary/count"] = np.round(arrays["summary/factor"][:1, 0] ** 2)
    if "summary/product" in arrays:
        arrays["summary/product"] = arrays["summary/product"].T
    if "/ClusterSums" in attributes["pass"] and "states/kmeans/lloyd/previous" in arrays:
        arrays["finished_rows"] = arrays["finished_rows"][:0]  # it held changes since the last pass, not sums
    chose_tsqr = json.loads(arrays["job"]).get("mode") == "tsqr" or arrays.get("states/choice/mode") == 2
    if chose_tsqr and "/Triangle" not in attributes["pass"]:  # it held only rows, so it is planned anew
        arrays["state_names"] = [name for name in arrays["state_names"] if name not in ("choice", "frame")]
    else:  # all went by rows, and packed values and logarithms were multiplied in float64
        arrays["state_names"].append("split")
        arrays |= {"states/split/is_by_columns": np.array(False), "states/split/may_round": np.array(False)}


def _from_2(kind: str, attributes: Entries, arrays: Entries) -> None:
    if kind in ("pca", "kmeans") and "." in attributes.get("center_by", ""):
        attributes["group_dates"] = "stamps"  # time zones and bounds were passed over
    if kind != "checkpoint" or "job" not in arrays:
        return
    job = json.loads(arrays["job"])
    arrays["job"] = json.dumps((job.pop("reading", None) or {}) | job)
    # Solvers now record at other moments, so only a pass's number and kind still tell it.
    number, summary = ["", "", *attributes["pass"].split("/")][-2:]
    attributes["pass"] = f"/{number}/{_PASSES_OF_STEPS.get(summary.partition(' ')[0], summary)}"


_STEPS: list[Callable[[str, Entries, Entries], None]] = [_from_1, _from_2]
FORMAT_VERSION = len(_STEPS) + 1


def upgrade(kind: str, attributes: Entries, arrays: Entries) -> None:
    """Change the entries of a file, in place, from its own format version to today's."""
    for step in _STEPS[attributes["format_version"] - 1 :]:
        step(kind, attributes, arrays)
