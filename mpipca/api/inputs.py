"""From the user's inputs, files or rows in memory, to a dataset."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, Array
from mpipca.engine.dataset import Dataset
from mpipca.engine.runtime import Runtime
from mpipca.errors import require
from mpipca.labels.features import align
from mpipca.options import PathLike, ReadOptions, axis_number
from mpipca.preparation import requested
from mpipca.preparation.pipeline import Preparation
from mpipca.sources.base import Source
from mpipca.sources.formats import open_files
from mpipca.sources.memory import MemorySource
from mpipca.storage.atomic import check_outputs


def as_paths(inputs: Any) -> list[PathLike] | None:
    """None if the inputs are rows in memory."""
    if isinstance(inputs, str | os.PathLike):
        return [inputs]
    if (
        isinstance(inputs, list | tuple)
        and inputs
        and all(isinstance(item, str | os.PathLike) for item in inputs)
    ):
        return list(inputs)
    return None


def open_dataset(
    runtime: Runtime,
    inputs: Any,
    read: ReadOptions,
    *,
    fitted: Preparation | None = None,
    usual_dataset: str | None = None,
    block_rows: int | None = None,
    sample_weight: Any = None,
    shape_only: bool = False,
) -> Dataset:
    """Collective. With `fitted`, the input gets a model's preparation instead of a new one."""
    group, paths = runtime.group, as_paths(inputs)
    first_ranks_paths = group.broadcast(paths and list(map(str, paths)))
    with group.together():
        require(
            first_ranks_paths == (paths and list(map(str, paths))),
            "The ranks were given different inputs. Give each the same files, or each its own rows.",
        )
    if paths is None:
        source: Source = _own_rows(runtime, inputs, read, sample_weight)
    else:
        require(sample_weight is None, "sample_weight needs the rows in memory, not in a file.")
        with group.clock.phase("read"):
            source = group.on_root(_open, runtime, paths, read, shape_only, usual_dataset)
    runtime.at_end.callback(source.release)
    if fitted is None:
        preparation = group.on_root(requested.for_fit, source, read, partial(read_small, runtime))
    else:
        preparation = group.on_root(fitted.bound_to, source)
    return Dataset.of(runtime, source, preparation, block_rows)


def read_small(runtime: Runtime, given: Any, option: str, most_values: int) -> tuple[Source, Array]:
    """On one rank: a side input, such as weights or starting centres, whole and dense."""
    paths = as_paths(given)
    source = MemorySource(given) if paths is None else _open(runtime, paths, ReadOptions(), False)
    try:
        require(
            source.n_rows * source.features.count <= 4 * most_values + 1000,
            f"{option}: {source.name} is {source.n_rows:,} x {source.features.count:,}, "
            "far more than it should hold.",
        )
        rows = source.read(0, source.n_rows)
        return source, np.array(rows if isinstance(rows, np.ndarray) else rows.toarray(), DOUBLE)
    finally:
        source.release()


def _open(
    runtime: Runtime, paths: Sequence[PathLike], read: ReadOptions, shape_only: bool, usual: str | None = None
) -> Source:
    check_outputs(runtime.outputs, paths)
    source = open_files(paths, read, runtime.workspace, usual)
    check_outputs(runtime.outputs, [stamp.path for stamp in source.stamps])  # virtual datasets add files
    return source if shape_only else source.with_row_access(runtime.workspace)


def _own_rows(runtime: Runtime, rows: Any, read: ReadOptions, sample_weight: Any) -> MemorySource:
    group = runtime.group
    with group.together():
        require(
            read.dataset is None and read.row_range is None,
            "dataset and row_range are for files, not arrays.",
        )
        require(not runtime.options.checkpoint, "A checkpoint needs its input in files. Save the rows first.")
        weights = None if sample_weight is None else np.asarray(sample_weight, DOUBLE)
        source = MemorySource(rows, axis_number(read.sample_axis), weights)
        if weights is not None:
            require(
                weights.shape == (source.n_rows,),
                f"sample_weight has shape {weights.shape}; give one weight a row.",
            )
            require(
                np.isfinite(weights).all() and (weights >= 0).all(),
                "sample_weight must be finite and at least 0.",
            )
    first = group.broadcast(source.features)
    with group.together():
        align(
            first,
            source.features,
            f"Rank {group.rank}'s array does not match rank 0's: {{difference}}.",
            exactly=True,
        )
    source = source.joined(group)
    require(
        group.any(weights is None or bool(weights.any())),
        "Every sample_weight is zero. Give some rows a positive weight.",
    )
    return source
