"""Bringing what an earlier release stored up to today's format, one version at a time.

A step changes a file's attributes and arrays in memory. It may get only some of the arrays.
"""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

Entries = dict[str, Any]

_OPTIONS_SINCE_1 = ("reading", "row_weights")  # a job that gives one must not take up an older checkpoint


def _from_1(kind: str, attributes: Entries, arrays: Entries) -> None:
    if kind == "pca" and "explained_variance" in arrays:
        arrays["variance_errors"] = arrays["explained_variance"] * np.sqrt(2 / attributes["n_samples"])
    if kind == "checkpoint" and "job" in arrays:
        _checkpoint_from_1(attributes, arrays)


def _checkpoint_from_1(attributes: Entries, arrays: Entries) -> None:
    job = json.loads(arrays["job"])
    added = dict.fromkeys(_OPTIONS_SINCE_1) | ({"metric": "euclidean"} if job["command"] == "kmeans" else {})
    arrays["job"] = json.dumps(added | job)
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
    arrays["state_names"].append("unrounded")  # packed values and logarithms were multiplied in float64
    # Solvers now record at other moments, so only a pass's number and kind still tell it.
    attributes["pass"] = "/" + "/".join(attributes["pass"].split("/")[-2:])


_STEPS: list[Callable[[str, Entries, Entries], None]] = [_from_1]
FORMAT_VERSION = len(_STEPS) + 1


def upgrade(kind: str, attributes: Entries, arrays: Entries) -> None:
    for step in _STEPS[attributes["format_version"] - 1 :]:
        step(kind, attributes, arrays)
