"""From the user's inputs, files or rows in memory, to a dataset."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, Array, as_dense
from mpipca.engine.dataset import Dataset
from mpipca.engine.runtime import Runtime
from mpipca.errors import require, warn
from mpipca.labels import allele_matching, matching
from mpipca.labels.alignment import align
from mpipca.labels.rows import FILE, ArrayLabel, RowLabels, read_all
from mpipca.options import PathLike, ReadOptions, as_paths
from mpipca.preparation import requested, selection
from mpipca.preparation.averaging import whole_periods
from mpipca.preparation.naming import by_row_names
from mpipca.preparation.pipeline import Preparation
from mpipca.preparation.steps.regression import Regress
from mpipca.sources.base import Request, Source
from mpipca.sources.memory import MemorySource
from mpipca.sources.objects import open_object
from mpipca.sources.opening import open_files
from mpipca.sources.views.averaged import Averaged
from mpipca.sources.views.matched import Matched
from mpipca.sources.views.own_rows import OwnRows
from mpipca.sources.views.rearranged import RowSubset, Weighted
from mpipca.storage.atomic import check_outputs


def open_dataset(
    runtime: Runtime,
    inputs: Any,
    read: ReadOptions,
    *,
    fitted: Preparation | None = None,
    usual_dataset: str | None = None,
    solver_options: Mapping[str, Any] | None = None,
    block_rows: int | None = None,
    sample_weight: Any = None,
    shape_only: bool = False,
    may_lack_variants: bool = False,
    labels: Sequence[str] | None = None,
) -> Dataset:
    """Collective: open files or this rank's rows, select from them, and give them their preparation.

    With `fitted`, that is a model's preparation, and otherwise a new one that has yet to learn. With
    `shape_only`, no row is read. If `labels` is given, rows in memory get their labels on all ranks, and the
    columns that it names are among those.
    """
    group = runtime.group
    paths = as_paths(inputs)
    first_ranks_paths = group.broadcast(paths and list(map(str, paths)))
    with group.together():
        require(
            first_ranks_paths == (paths and list(map(str, paths))),
            "The ranks were given different inputs. Give each the same files, or each its own rows.",
        )
        has_one_kind = sample_weight is None or read.row_weights is None
        require(has_one_kind, "Give sample_weight or row_weights, not both.")
    if paths is None:
        source: Source = _own_rows(runtime, inputs, read, sample_weight, labels)
    else:
        request = Request(read, runtime.workspace, usual_dataset)
        if fitted:
            files = fitted[Regress].group_names if fitted[Regress].center_by == FILE else None
            request = replace(request, usual_features=fitted.features, usual_files=files or ())
        datasets = read.datasets or list(fitted.features.parts if fitted else ())
        with group.clock.phase("read"):
            source = runtime.workspace.team.lead(_open, runtime, paths, request, datasets, shape_only)
    runtime.at_end.callback(source.release)
    with group.clock.phase("read"):
        index = group.on_root(selection.selected_rows, source, read)
        given = sample_weight if paths and sample_weight is not None else read.row_weights
        weights = None if given is None else group.on_root(_row_weights, runtime, source, given, index)
    times = source.row_labels.coordinate
    source = source if weights is None else Weighted(source, weights)
    source = source if index is None else RowSubset(source, index)
    held = 0
    if read.average:
        skips_gaps = (fitted.gaps.missing if fitted else read.missing) == "mean"
        source = _averaged(runtime, source, read.average, skips_gaps)
        held = source.held_bytes(runtime.resources.threads)
    if fitted is None:
        asked = source, read, solver_options or {}, partial(read_small, runtime), not shape_only
        preparation = group.on_root(requested.for_fit, *asked)
    else:
        source = _as_counted_by(fitted, runtime, source, may_lack_variants)
        preparation = group.on_root(fitted.bound_to, source)
    by_row = held + sum(one.nbytes for one in (index, weights, preparation) if one is not None)
    by_row += 0 if times is None else times.values.nbytes * (1 + (index is not None))
    return Dataset.of(runtime, source, preparation, block_rows).reserving("labels of the rows", by_row)


def read_small(runtime: Runtime, given: Any, option: str, most_values: int) -> tuple[Source, Array]:
    """On one rank: the source and the dense values of a side input, such as weights or starting centres."""
    paths = as_paths(given)
    request = Request(ReadOptions(), runtime.workspace)
    if isinstance(given, Mapping):  # from names to numbers
        names = ArrayLabel(np.array(list(map(str, given)), object))
        source: Source = MemorySource(list(given.values())).labelled(RowLabels(names))
    elif paths is None:
        source = open_object(given.to_frame() if hasattr(given, "to_frame") else given)
    else:
        source = _open(runtime, paths, request, (), False)
    try:
        require(
            source.n_rows * source.features.count <= 4 * most_values + 1000,
            f"{option}: {source.name} is {source.n_rows:,} x {source.features.count:,}, "
            "far more than it should hold.",
        )
        return source, as_dense(source.read(slice(0, source.n_rows))).astype(DOUBLE)
    finally:
        source.release()


def _open(
    runtime: Runtime, paths: Sequence[PathLike], request: Request, datasets: Sequence[str], shape_only: bool
) -> Source:
    check_outputs(runtime.outputs, paths)
    source = open_files(paths, request, datasets)
    files = [stamp.path for stamp in source.stamps]  # folders and virtual datasets add some
    check_outputs(runtime.outputs, files)
    source.release()
    return source if shape_only else source.with_row_access(runtime.workspace)


def _averaged(runtime: Runtime, source: Source, period: str, skips_gaps: bool) -> Averaged:
    """Collective: the view with a row for each whole period."""
    periods, dates, first_rows = runtime.group.on_root(whole_periods, source, period)
    start, stop = source.layout.own_rows or (0, source.n_rows)
    own = periods[start:stop]
    firsts = first_rows[own[own >= 0]]
    is_shared = runtime.group.any(not ((start <= firsts) & (firsts < stop)).all())
    require(
        not is_shared, f"Some {period} has rows on two ranks. Give each rank whole periods, or name files."
    )
    return Averaged(source, periods, dates, first_rows, skips_gaps)


def _as_counted_by(fitted: Preparation, runtime: Runtime, source: Source, may_lack: bool) -> Source:
    """Collective: genotypes with the model's variants and alleles. Any other source stays as it is."""
    wanted, found = fitted.features, source.features
    if wanted.variants and found.variants:
        match = runtime.group.on_root(
            allele_matching.match, wanted, found, source.name, fitted.input_index, may_lack
        )
        return Matched(source, match, wanted)
    if found.variants or (wanted.variants and found.names):
        silent = "The model" if found.variants else source.name
        warn(f"{silent} names no alleles, so both are taken to count the same one of each variant.")
    return source


def _row_weights(runtime: Runtime, source: Source, given: Any, selected: Array | None) -> Array:
    """On one rank: a weight for each row of the input, whether it is selected or not."""
    is_word = isinstance(given, str)
    if is_word and (selection.row_label(source, given) is not None or not os.path.exists(given)):
        label = selection.required_row_label("--row-weights", source, given)
        values, places = matching.condensed(label, source.n_rows)
        weights = values[places]
    else:
        table, values = read_small(runtime, given, "--row-weights", source.n_rows)
        weights = np.delete(values, list(table.features.text_columns), axis=1).reshape(-1)
        weights = by_row_names(weights, table, source, selected)
    if selected is not None and weights.shape == (source.n_rows,) and weights.dtype.kind == "f":
        given_weights = weights
        weights = np.zeros(source.n_rows)
        weights[selected] = given_weights[selected]
    weights = selection.checked_weights(weights, "--row-weights", source.n_rows)
    require(weights.any(), "Every one of --row-weights is zero. Give some rows a positive weight.")
    return weights


def _own_rows(
    runtime: Runtime, rows: Any, read: ReadOptions, sample_weight: Any, labels: Sequence[str] | None
) -> Source:
    """Collective: the source of all the rows that the ranks hold in memory."""
    group = runtime.group
    with group.together():
        require(read.row_range is None, "row_range is for files, not arrays.")
        require(not runtime.options.checkpoint, "A checkpoint needs its input in files. Save the rows first.")
        source = open_object(rows, read.sample_axis, read.datasets).with_row_access(runtime.workspace)
        if group.size > 1:
            words = [*(labels or ()), *read.reading_labels, *(word for word, _ in read.selections)]
            source = _with_columns_as_labels(source, words)
        if sample_weight is not None:
            weights = np.asarray(sample_weight, DOUBLE)
            source = Weighted(source, selection.checked_weights(weights, "sample_weight", source.n_rows))
    first = group.broadcast(replace(source.features, labels={}))
    with group.together():
        refusal = f"Rank {group.rank}'s array does not match rank 0's"
        index = align(first, source.features, refusal, exactly=True)
        require(index is None, f"{refusal}: its features are in another order.")
    source = OwnRows.joined(source, group, with_labels=labels is not None or bool(read.reading_labels))
    has_weight = group.any(sample_weight is None or bool(weights.any()))
    require(has_weight, "Every sample_weight is zero. Give some rows a positive weight.")
    return source


def _with_columns_as_labels(source: Source, words: Sequence[Any]) -> Source:
    """The source with the columns that these words name among its labels, which other ranks can get."""
    names = (word for word in words if isinstance(word, str) and word in (source.features.names or ()))
    found = {name: label for name in names if source.n_rows and (label := selection.row_label(source, name))}
    held = {name: ArrayLabel(read_all(label, source.n_rows)) for name, label in found.items()}
    return source.labelled(source.row_labels.adding(held))
