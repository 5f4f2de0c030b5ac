"""The public functions' keywords, for editors. scripts/write-keywords writes this file."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from mpipca.options import PathLike


class _Keywords(TypedDict, total=False):
    dataset: str | Sequence[str] | None
    sample_axis: int | str | None
    format: str | None
    join: str | None
    ignore_valid_range: bool | None
    header: bool | None
    delimiter: str | None
    decimal: str | None
    skip_lines: int | None
    comment: str | None
    encoding: str | None
    select: str | Sequence[str] | Mapping[str, Any] | None
    row_range: str | tuple[int, int] | None
    threads: int | None
    memory: str | int | None
    precision: str | None
    seed: int | None
    progress: str | None
    json: PathLike | None


class _FitKeywords(_Keywords, total=False):
    standardize: bool | None
    mode: str | None
    tol: float | None
    max_iter: int | None
    mini_batch_size: int | None
    columns: str | Sequence[str | int] | None
    drop_columns: str | Sequence[str | int] | None
    average: str | None
    min_genes: int | None
    max_genes: int | None
    max_share: str | Sequence[str] | Mapping[str, float] | None
    min_cells: int | None
    normalize_total: float | str | None
    normalize_rows: bool | None
    log1p: bool | None
    variable_genes: int | None
    variable_genes_method: str | None
    variable_genes_by: str | None
    min_maf: float | None
    max_missing: float | None
    scale_alleles: bool | None
    missing: str | None
    center_by: str | None
    detrend: bool | None
    clip: float | None
    feature_weights: Any
    row_weights: Any
    checkpoint: PathLike | None
    checkpoint_every: float | None
    output: PathLike | None
    hyperparameters: Any
    feature_dim: int | None


class PCAKeywords(_FitKeywords, total=False):
    whiten: bool | None
    rotate: str | None
    extra_components: int | None
    sketch: str | None
    max_passes: int | None
    subtract_mean: bool | None
    split: str | None


class KMeansKeywords(_FitKeywords, total=False):
    metric: str | None
    init_method: str | None
    init: Any
    restarts: int | None
    extra_center_factor: int | str | None
    epochs: int | None
    half_life_time_size: int | None
    local_lloyd_init_method: str | None
    local_lloyd_max_iter: int | None
    local_lloyd_tol: float | None
    local_lloyd_num_trials: int | str | None


class TransformKeywords(_Keywords, total=False):
    average: str | None
    missing: str | None
    baseline: str | None
    n_components: int | None
    keep: str | Sequence[str] | None
    split: str | None


class InverseKeywords(_Keywords, total=False):
    baseline: str | None
    n_components: int | None
    keep: str | Sequence[str] | None
    split: str | None
