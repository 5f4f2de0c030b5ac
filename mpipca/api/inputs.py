"""From the user's inputs, files or rows in memory, to a dataset."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from mpipca.api.session import Session
from mpipca.arrays import DOUBLE, SINGLE, Array, Span
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import Job, product_type
from mpipca.errors import InputError, require
from mpipca.models import columns
from mpipca.models.preparation import Preparation
from mpipca.options import PathLike, ReadOptions
from mpipca.sources.base import Source
from mpipca.sources.formats import open_files
from mpipca.sources.memory import MemorySource
from mpipca.sources.stack import feature_difference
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
    session: Session,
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
    group, paths = session.group, as_paths(inputs)
    first_ranks_paths = group.broadcast(paths and list(map(str, paths)))
    with group.together():
        require(
            first_ranks_paths == (paths and list(map(str, paths))),
            "The ranks were given different inputs. Give each the same files, or each its own rows.",
        )
    own_rows = weights = None
    if paths is None:
        source, own_rows, weights = _own_rows(session, inputs, read, sample_weight)
    else:
        require(sample_weight is None, "sample_weight needs the rows in memory, not in a file.")
        with group.clock.phase("read"):
            source = group.on_root(_open, session, paths, read, shape_only, usual_dataset)
    session.source = source
    if fitted is None:
        preparation = group.on_root(_new_preparation, session, source, read)
    else:
        preparation = group.on_root(_refit, fitted, source, read)
    return dataset_of(
        session, source, preparation, block_rows, fitting=fitted is None, own_rows=own_rows, weights=weights
    )


def dataset_of(
    session: Session, source: Source, preparation: Preparation, block_rows: int | None = None, **how: Any
) -> Dataset:
    job, options = _job(session, source, preparation, block_rows), session.options
    return Dataset(
        session.group,
        source,
        preparation,
        job,
        journal=session.journal,
        progress=options.progress,
        seed=options.seed,
        **how,
    )


def read_small(session: Session, given: Any, option: str, most_values: int) -> tuple[Source, Array]:
    """On one rank: a side input, such as weights or starting centres, whole and dense."""
    paths = as_paths(given)
    source = MemorySource(given) if paths is None else _open(session, paths, ReadOptions(), False)
    try:
        require(
            source.n_rows * source.n_features <= 4 * most_values + 1000,
            f"{option}: {source.name} is {source.n_rows:,} x {source.n_features:,}, "
            "far more than it should hold.",
        )
        rows = source.read(0, source.n_rows)
        return source, np.array(rows if isinstance(rows, np.ndarray) else rows.toarray(), DOUBLE)
    finally:
        source.release()


def _open(
    session: Session, paths: Sequence[PathLike], read: ReadOptions, shape_only: bool, usual: str | None = None
) -> Source:
    check_outputs(session.outputs, paths)
    source = open_files(paths, read, session.workspace, usual)
    check_outputs(session.outputs, [stamp.path for stamp in source.stamps])  # virtual datasets add files
    return source if shape_only else source.with_row_access(session.workspace)


def _own_rows(
    session: Session, rows: Any, read: ReadOptions, sample_weight: Any
) -> tuple[Source, Span, Array | None]:
    group, weights = session.group, None
    with group.together():
        require(
            read.dataset is None and read.row_range is None,
            "dataset and row_range are for files, not arrays.",
        )
        require(not session.options.checkpoint, "A checkpoint needs its input in files. Save the rows first.")
        source = MemorySource(rows, read.sample_axis or 0)
        own = source.n_rows
        if sample_weight is not None:
            weights = np.asarray(sample_weight, DOUBLE)
            require(
                weights.shape == (own,), f"sample_weight has shape {weights.shape}; give one weight a row."
            )
            require(
                np.isfinite(weights).all() and (weights >= 0).all(),
                "sample_weight must be finite and at least 0.",
            )
    first = group.broadcast(
        Preparation(source.n_features, source.feature_shape, feature_names=source.feature_names)
    )
    with group.together():
        if difference := feature_difference(first, source):
            raise InputError(f"Rank {group.rank}'s array does not match rank 0's: {difference}.")
    is_sparse, is_wide = source.density is not None, not np.can_cast(source.dtype, SINGLE)
    counts = [own, is_sparse, own * (source.density or 0), is_wide and own, source.dtype == SINGLE]
    n, sparse_ranks, stored, wide, single, weight = group.sum(
        np.array([*counts, own if weights is None else weights.sum()], DOUBLE)
    )
    require(n, "The array has no rows on any rank.")
    require(weight > 0, "Every sample_weight is zero. Give some rows a positive weight.")
    require(
        sparse_ranks in (0, group.size), "Some ranks have sparse rows and others dense ones. Use one kind."
    )
    # All ranks must make the same plan, whatever types they hold.
    source.dtype = DOUBLE if wide else SINGLE if single else group.broadcast(source.dtype)
    source.density = stored / n if is_sparse else None
    start = group.rows_before(own)
    source.place(start, int(n))
    return source, (start, start + own), weights


def _new_preparation(session: Session, source: Source, read: ReadOptions) -> Preparation:
    index = columns.select(source, read.columns, read.drop_columns)
    names, chosen = source.feature_names, slice(None) if index is None else index
    preparation = Preparation(
        input_features=source.n_features,
        feature_shape=source.feature_shape if index is None else (len(index),),
        sample_axis=read.sample_axis or 0,
        normalize_total=read.normalize_total,
        log1p=bool(read.log1p),
        missing=read.missing or "error",
        feature_index=index,
        feature_names=names if names is None or index is None else [names[i] for i in index],
        grid=source.grid if index is None else None,
    )
    if read.feature_weights is None:
        return preparation
    if isinstance(read.feature_weights, str) and read.feature_weights == "coslat":
        return replace(preparation, feature_weights=_coslat(source)[chosen])
    return replace(
        preparation, feature_weights=_given_weights(session, source, preparation, read.feature_weights)
    )


def _coslat(source: Source) -> Array:
    latitudes = source.grid.spread("latitude", source.feature_shape) if source.grid else None
    if latitudes is None or not (np.abs(latitudes) <= 90.001).all():
        raise InputError(
            f"--feature-weights coslat needs each cell's latitude in degrees, which {source.name} does not "
            "give. Give a file of weights instead."
        )
    # As a sine of the distance from the pole, the weight there is exactly 0.
    return np.sqrt(np.sin(np.radians(np.maximum(0, 90 - np.abs(latitudes.astype(DOUBLE)))))).reshape(-1)


def _given_weights(session: Session, source: Source, preparation: Preparation, given: Any) -> Array:
    table, values = read_small(session, given, "--feature-weights", source.n_features)
    names = preparation.feature_names
    if names and table.feature_names and table.n_rows == 1:
        order = columns.match(table, names, None)
        weights = values[0] if order is None else values[0, order]
    else:
        weights = np.delete(values, list(table.text_columns), axis=1).reshape(-1)
        if weights.size == source.n_features and preparation.feature_index is not None:
            weights = weights[preparation.feature_index]
        elif weights.size != preparation.n_selected and preparation.feature_index is None:
            with suppress(ValueError):  # such as one weight for each latitude, in a column
                weights = np.broadcast_to(values, source.feature_shape).reshape(-1)
    require(
        weights.size == preparation.n_selected,
        f"--feature-weights has {weights.size:,} values for {preparation.n_selected:,} features. "
        "Give one for each.",
    )
    require(
        np.isfinite(weights).all() and (weights >= 0).all(),
        "--feature-weights must be finite and at least 0.",
    )
    return weights.copy()


def _refit(fitted: Preparation, source: Source, read: ReadOptions) -> Preparation:
    missing = read.missing or fitted.missing
    require(
        missing != "mean" or fitted.fill_values is not None,
        "This model holds no means to fill gaps with. Use --missing drop-rows.",
    )
    return replace(fitted.bound_to(source), missing=missing)


def _job(session: Session, source: Source, preparation: Preparation, block_rows: int | None) -> Job:
    resources, dtype = session.resources, preparation.dtype(source.dtype)
    values = source.n_features * (1 if source.density is None else source.density)
    return Job(
        n_rows=source.n_rows,
        n_features=preparation.n_kept,
        ranks=session.group.size,
        threads=resources.threads,
        memory=resources.memory,
        row_bytes=max(1, values * (dtype.itemsize + 4 * (source.density is not None))),
        dtype=product_type(dtype, source.n_rows * values, session.options.precision),
        density=source.density,
        chunk_rows=source.chunk_rows,
        needs_decoding=not source.is_cheap or preparation.changes_rows,
        page_cache=resources.page_cache,
        block_rows=block_rows,
    )
