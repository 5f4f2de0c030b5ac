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
from mpipca.options import PathLike, ReadOptions, as_paths
from mpipca.preparation import requested, selection
from mpipca.preparation.pipeline import Preparation
from mpipca.sources.base import Request, Source
from mpipca.sources.memory import MemorySource
from mpipca.sources.objects import open_object
from mpipca.sources.opening import open_files
from mpipca.sources.views.matched import Matched
from mpipca.sources.views.rearranged import SomeRows, Weighted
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
) -> Dataset:
    """Collective. With `fitted`, the input gets a model's preparation instead of a new one."""
    group, paths = runtime.group, as_paths(inputs)
    first_ranks_paths = group.broadcast(paths and list(map(str, paths)))
    with group.together():
        require(
            first_ranks_paths == (paths and list(map(str, paths))),
            "The ranks were given different inputs. Give each the same files, or each its own rows.",
        )
        has_one_kind = sample_weight is None or read.row_weights is None
        require(has_one_kind, "Give sample_weight or row_weights, not both.")
    if paths is None:
        source: Source = _own_rows(runtime, inputs, read, sample_weight)
    else:
        request = Request(read, runtime.workspace, usual_dataset, fitted.features if fitted else None)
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
    source = source if index is None else SomeRows(source, index)
    if fitted is None:
        asked = source, read, solver_options or {}, partial(read_small, runtime), not shape_only
        preparation = group.on_root(requested.for_fit, *asked)
    else:
        source = _as_counted_by(fitted, runtime, source, may_lack_variants)
        preparation = group.on_root(fitted.bound_to, source)
    by_row = sum(one.nbytes for one in (index, weights, preparation) if one is not None)
    by_row += 0 if times is None else times.values.nbytes * (1 + (index is not None))
    return Dataset.of(runtime, source, preparation, block_rows).holding("labels of the rows", by_row)


def read_small(runtime: Runtime, given: Any, option: str, most_values: int) -> tuple[Source, Array]:
    """On one rank: a side input, such as weights or starting centres, whole and dense."""
    paths, request = as_paths(given), Request(ReadOptions(), runtime.workspace)
    source = open_object(given) if paths is None else _open(runtime, paths, request, (), False)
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
    """One for each row of the input, whether it is selected or not."""
    is_word = isinstance(given, str)
    if is_word and (selection.row_label(source, given) is not None or not os.path.exists(given)):
        label = selection.required_row_label("--row-weights", source, given)
        values, places = matching.condensed(label, source.n_rows)
        weights = values[places]
    else:
        table, values = read_small(runtime, given, "--row-weights", source.n_rows)
        weights = np.delete(values, list(table.features.text_columns), axis=1).reshape(-1)
    if selected is not None and weights.shape == (source.n_rows,) and weights.dtype.kind == "f":
        given_weights, weights = weights, np.zeros(source.n_rows)
        weights[selected] = given_weights[selected]
    weights = selection.checked_weights(weights, "--row-weights", source.n_rows)
    require(weights.any(), "Every one of --row-weights is zero. Give some rows a positive weight.")
    return weights


def _own_rows(runtime: Runtime, rows: Any, read: ReadOptions, sample_weight: Any) -> MemorySource:
    group = runtime.group
    with group.together():
        require(read.row_range is None, "row_range is for files, not arrays.")
        require(not runtime.options.checkpoint, "A checkpoint needs its input in files. Save the rows first.")
        source = open_object(rows, read.sample_axis, read.datasets)
        if sample_weight is not None:
            weights = np.asarray(sample_weight, DOUBLE)
            source = source.weighted(selection.checked_weights(weights, "sample_weight", source.n_rows))
    first = group.broadcast(replace(source.features, labels={}))
    with group.together():
        refusal = f"Rank {group.rank}'s array does not match rank 0's: {{difference}}."
        index = align(first, source.features, refusal, exactly=True)
        require(index is None, refusal.replace("{difference}", "its features are in another order"))
    source = source.joined(group, with_labels=bool(read.reading_labels))
    has_weight = group.any(sample_weight is None or bool(weights.any()))
    require(has_weight, "Every sample_weight is zero. Give some rows a positive weight.")
    return source
