"""Saving the one-pass summary of `regular`, and fitting from any number of those."""

import json
from collections.abc import Sequence
from typing import Any

from mpipca.api.inputs import open_dataset
from mpipca.api.outputs import absolute, warn_of_suffix
from mpipca.declaring import flag
from mpipca.engine.identity import open_journal, origins
from mpipca.engine.precision import EXACT
from mpipca.engine.runtime import Runtime
from mpipca.errors import InputError, require
from mpipca.models.pca import PCAModel
from mpipca.options import PathLike, PCAOptions, ReadOptions
from mpipca.preparation.steps.alleles import ScaleAlleles
from mpipca.storage import documents
from mpipca.storage.atomic import check_outputs


def summarize(
    runtime: Runtime, paths: Sequence[PathLike], read: ReadOptions, block_rows: int | None, output: PathLike
) -> dict[str, Any]:
    """Collective: save the summary of some files' rows, and return the run record."""
    from mpipca.pca import merging

    _require_mergeable(read)
    warn_of_suffix(output, "a summary", "Fit it with mpipca pca, and run mpipca export on the model.")
    data = open_dataset(runtime, paths, read, block_rows=block_rows)
    require(
        ScaleAlleles not in data.preparation,
        "Summaries cannot scale alleles, as is the default for a .bed: the frequencies rest on all people. "
        "Run mpipca pca on the filesets, or give --no-scale-alleles.",
    )
    open_journal(data, "summarize", [read])
    summary = merging.summarize(data)

    def save() -> None:
        summary.arrays["inputs"] = absolute(paths)
        summary.arrays["origins"] = json.dumps(origins(data.source))
        summary.save(output, checksums=True)

    with runtime.group.clock.phase("write"):
        runtime.group.on_root(save)
    runtime.journal.remove()
    shape = {"n_samples": summary.attributes["n_samples"], "n_features": data.preparation.features.count}
    return runtime.record("summarize", EXACT, mode="regular", **shape)


def _require_mergeable(read: ReadOptions) -> None:
    for name, value in read.given().items():
        merges = read.declared()[name].merges
        shown = flag(name) if isinstance(merges, bool) else f"{flag(name)} {value}"
        require(
            merges if isinstance(merges, bool) else merges(value),
            f"Summaries cannot use {shown}: it rests on all rows, so the parts could not be merged. "
            "Give it to mpipca pca, with all the files.",
        )


def plan_summary(
    runtime: Runtime, paths: Sequence[PathLike], read: ReadOptions, block_rows: int | None
) -> dict[str, Any]:
    """Collective: the plan of `summarize`. No row is read."""
    from mpipca.pca import merging

    workload = open_dataset(runtime, paths, read, block_rows=block_rows, shape_only=True).workload
    return {"command": "summarize", **workload.checked_plan(merging.cost).described(workload)}


def are_summaries(paths: Sequence[PathLike] | None) -> bool:
    """Whether the inputs are summaries. A mix of those and data is refused."""
    if not paths or documents.kind_of(paths[0]) != "summary":
        return False
    for path in paths:
        is_summary = documents.kind_of(path) == "summary"
        require(is_summary, f"{path} is no summary, unlike {paths[0]}. Summarize it first.")
    return True


def fit_summaries(
    runtime: Runtime, paths: Sequence[PathLike], read: ReadOptions, options: PCAOptions
) -> tuple[PCAModel, int]:
    """Collective: the model of all the summaries' rows, and its number of iterations."""
    from mpipca.pca import merging

    for name in read.given():
        raise InputError(f"{flag(name)} belongs to summarize; summaries are already prepared.")
    group, resources = runtime.group, runtime.resources
    group.on_root(check_outputs, runtime.outputs, paths)
    with group.clock.phase("solve"):
        seed = runtime.options.seed
        return group.on_root(merging.fit_merged, paths, options, resources.threads, resources.memory, seed)
