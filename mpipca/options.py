"""The options of a job, validated once for the command line and for Python callers.

Field names are the flags' names. This module loads no NumPy, which keeps `--help` quick.
"""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, TypeAlias, TypeVar

from mpipca.errors import InputError, require, suggestion
from mpipca.units import parse_size

PathLike: TypeAlias = str | os.PathLike[str]
ColumnSpec: TypeAlias = str | Sequence[str | int]

PCA_MODES = ("auto", "regular", "randomized", "power", "krylov", "tsqr")
KMEANS_MODES = ("auto", "minibatch", "lloyd")
METRICS = ("euclidean", "cosine")
FORMATS = (
    *("csv", "tsv", "txt", "text", "hdf5", "h5", "netcdf", "nc", "zarr", "h5ad", "anndata", "10x", "loom"),
    *("mtx", "npy", "npz", "parquet", "matlab", "mat"),
)
JOINS = ("inner",)
ROTATIONS = ("varimax",)
SPLITS = ("auto", "rows", "columns")
SKETCHES = ("sign", "fjlt")
INIT_METHODS = ("random", "kmeans++", "k-means++")
MISSING = ("error", "drop-rows", "mean")
PRECISIONS = ("auto", "double")
PROGRESS = ("auto", "bar", "log", "none")

MOST_STORED = 2**63 - 1  # files hold whole numbers in 64 bits
_DELIMITER_NAMES = {r"\t": "\t", "tab": "\t", "space": " ", r"\s+": " "}
_MOST_THREADS = 4096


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


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Options:
    """Checks shared by the groups of options. An option left as None passes them all."""

    def _whole(self, least: int, *names: str, most: int = MOST_STORED) -> None:
        for name, value in self._given(names):
            require(
                isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least,
                f"{flag(name)} must be a whole number of at least {least}, not {value!r}.",
            )
            require(value <= most, f"{flag(name)} is too large. Give at most {most:,}.")

    def _positive(self, *names: str, or_zero: bool = False) -> None:
        for name, value in self._given(names):
            number = float(value) if isinstance(value, int | float) and abs(value) < 1e308 else math.nan
            require(
                math.isfinite(number) and (number >= 0 if or_zero else number > 0),
                f"{flag(name)} must be a number {'of at least' if or_zero else 'above'} 0, not {value!r}.",
            )
            object.__setattr__(self, name, number)

    def _one_of(self, choices: Sequence[str], *names: str) -> None:
        for name, value in self._given(names):
            if value not in choices:
                raise InputError(f"{flag(name)} cannot be {value!r}. {suggestion(str(value), choices)}")

    def _given(self, names: Sequence[str]) -> list[tuple[str, Any]]:
        return [(name, getattr(self, name)) for name in names if getattr(self, name) is not None]


@dataclass(frozen=True)
class ReadOptions(Options):
    format: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    skip_lines: int | None = None
    comment: str | None = None
    encoding: str | None = None
    dataset: str | Sequence[str] | None = None
    sample_axis: int | str | None = None  # several have commas between
    ignore_valid_range: bool = False
    join: str | None = None
    row_range: str | tuple[int, int] | None = None
    select: str | Sequence[str] | Mapping[str, Any] | None = None
    min_genes: int | None = None
    min_cells: int | None = None
    normalize_total: float | None = None
    normalize_rows: bool = False
    log1p: bool = False
    columns: ColumnSpec | None = None
    drop_columns: ColumnSpec | None = None
    variable_genes: int | None = None
    missing: str | None = None
    center_by: str | None = None
    detrend: bool = False
    clip: float | None = None
    feature_weights: Any = None
    row_weights: Any = None

    def __post_init__(self) -> None:
        self._tidy()
        if not isinstance(self.sample_axis, str):
            self._whole(-32, "sample_axis")
        self._whole(0, "skip_lines", "min_genes", "min_cells")
        self._whole(1, "variable_genes")
        self._positive("normalize_total", "clip")
        self._one_of(MISSING, "missing")
        self._one_of(FORMATS, "format")
        self._one_of(JOINS, "join")
        for name, value in self._given(("delimiter", "decimal", "comment")):
            is_plain = (
                isinstance(value, str) and len(value) == 1 and value.isascii() and value not in '"\r\n\0'
            )
            require(
                is_plain and not value.isdigit(),
                f"{flag(name)} must be one character, such as ; or #, not {value!r}.",
            )
        for name, value in self._given(("encoding",)):
            try:
                "".encode(value)
            except (LookupError, TypeError, ValueError):
                raise InputError(
                    f"{flag(name)} {value!r} is unknown. Give one such as cp1252 or utf-16."
                ) from None
        require(
            not (self.normalize_total and self.normalize_rows),
            "--normalize-total and --normalize-rows each set a row's size. Give only one.",
        )
        require(isinstance(self.center_by, str | None), "--center-by takes the name of a label.")
        for word, spec in self.selections:
            require(word and spec, f"--select {word}{spec} is not LABEL=SPEC. Write it like lat=-30:30.")

    @property
    def datasets(self) -> list[str]:
        return [self.dataset] if isinstance(self.dataset, str) else list(self.dataset or ())

    @property
    def selections(self) -> list[tuple[str, str]]:
        if isinstance(self.select, Mapping):
            return [(word, _as_spec(value)) for word, value in self.select.items()]
        items = [self.select] if isinstance(self.select, str) else self.select or ()
        return [(word.strip(), spec) for word, _, spec in (str(item).partition("=") for item in items)]

    def _tidy(self) -> None:
        """One form for what the command line and Python may give in several."""
        names, axes = list(dict.fromkeys(self.datasets)), self.sample_axis
        axes = ",".join(map(str, axes)) if isinstance(axes, list | tuple) else axes
        tidy = {
            "dataset": tuple(names) if len(names) > 1 else next(iter(names), None),
            "sample_axis": int(axes)
            if isinstance(axes, str) and axes.removeprefix("-").isdecimal()
            else axes,
            "select": self.select or None,
            "delimiter": _DELIMITER_NAMES.get(str(self.delimiter), self.delimiter),
            "format": self.format and str(self.format).lower(),
        }
        for name, value in tidy.items():
            object.__setattr__(self, name, value)


def _as_spec(value: Any) -> str:
    if isinstance(value, slice):
        return ":".join("" if end is None else str(end) for end in (value.start, value.stop))
    return (
        ",".join(map(_as_spec, value))
        if isinstance(value, Iterable) and not isinstance(value, str)
        else str(value)
    )


@dataclass(frozen=True)
class RunOptions(Options):
    threads: int | None = None
    memory: str | int | None = None
    precision: str = "auto"
    seed: int = 0
    checkpoint: PathLike | None = None
    checkpoint_every: float | None = None
    progress: str = "none"

    def __post_init__(self) -> None:
        self._whole(1, "threads", most=_MOST_THREADS)
        self._whole(0, "seed")
        self._one_of(PRECISIONS, "precision")
        self._one_of(PROGRESS, "progress")
        self._positive("checkpoint_every", or_zero=True)
        require(
            self.checkpoint or self.checkpoint_every is None, "--checkpoint-every needs --checkpoint FILE."
        )
        if self.memory is not None:
            parse_size(self.memory)


@dataclass(frozen=True)
class PCAOptions(Options):
    n_components: int | None = None
    variance: float | None = None
    mode: str = "auto"
    split: str = "auto"
    extra_components: int = -1
    sketch: str = "sign"
    tol: float = 1e-4
    max_passes: int | None = None
    max_iter: int = 1000
    subtract_mean: bool = True
    standardize: bool = False
    whiten: bool = False
    rotate: str | None = None
    mini_batch_size: int | None = None

    def __post_init__(self) -> None:
        require(
            (self.n_components is None) != (self.variance is None),
            "Give either -k (a number of components) or --variance (a share of the total), not "
            + ("neither." if self.variance is None else "both."),
        )
        self._whole(1, "n_components", "max_passes", "max_iter", "mini_batch_size")
        self._whole(-1, "extra_components")
        self._positive("variance", "tol")
        self._one_of(PCA_MODES, "mode")
        self._one_of(SKETCHES, "sketch")
        self._one_of(ROTATIONS, "rotate")
        self._one_of(SPLITS, "split")
        require(
            (self.mode, self.split) != ("randomized", "columns"),
            "--mode randomized sketches the rows, so it cannot use --split columns. Use --mode krylov.",
        )
        require((self.variance or 0) <= 1, f"--variance is a share, at most 1, not {self.variance}.")
        require(
            self.mode != "randomized" or self.variance is None,
            "--mode randomized only estimates variances, so it cannot meet --variance. "
            "Give -k, or use --mode krylov.",
        )

    @property
    def block_rows(self) -> int | None:
        return self.mini_batch_size


@dataclass(frozen=True)
class KMeansOptions(Options):
    n_clusters: int | tuple[int, ...] | None = None  # several are tried in turn
    mode: str = "auto"
    metric: str = "euclidean"
    init_method: str | None = None  # random for minibatch, as in SageMaker; otherwise kmeans++
    init: Any = None
    max_iter: int = 300
    tol: float = 1e-4
    restarts: int = 1
    standardize: bool = False
    extra_center_factor: int | str = "auto"
    mini_batch_size: int | None = None
    epochs: int = 1
    half_life_time_size: int = 0
    local_lloyd_init_method: str = "kmeans++"
    local_lloyd_max_iter: int = 300
    local_lloyd_tol: float = 1e-4
    local_lloyd_num_trials: int | str = "auto"

    def __post_init__(self) -> None:
        require(self.n_clusters is not None, "Give -k, the number of clusters.")
        if isinstance(self.n_clusters, Iterable):
            object.__setattr__(self, "n_clusters", _several(self.n_clusters))
        if isinstance(self.n_clusters, tuple):
            require(self.init is None, "--init holds the centres for one k. Give -k one number.")
        else:
            self._whole(1, "n_clusters")
        self._whole(1, "max_iter", "restarts", "mini_batch_size", "epochs", "local_lloyd_max_iter")
        self._one_of(METRICS, "metric")
        require(
            not (self.metric == "cosine" and self.standardize),
            "--standardize moves the origin, from which --metric cosine measures angles. Give only one.",
        )
        self._whole(0, "half_life_time_size")
        self._whole(
            1, *(n for n in ("extra_center_factor", "local_lloyd_num_trials") if getattr(self, n) != "auto")
        )
        self._positive("tol", "local_lloyd_tol", or_zero=True)
        self._one_of(KMEANS_MODES, "mode")
        self._one_of(INIT_METHODS, "init_method", "local_lloyd_init_method")

    @property
    def block_rows(self) -> int | None:
        """In mode minibatch the option is the algorithm's batch, not the engine's block."""
        return None if self.mode == "minibatch" else self.mini_batch_size

    @property
    def ks(self) -> tuple[int, ...]:
        return self.n_clusters if isinstance(self.n_clusters, tuple) else (int(self.n_clusters or 0),)

    @property
    def k(self) -> int:
        return max(self.ks)


def _several(given: Iterable[Any]) -> int | tuple[int, ...]:
    """Numbers of clusters, from a sequence or from text with commas."""
    items = given.split(",") if isinstance(given, str) else given
    numbers = [int(item) if isinstance(item, str) and item.strip().isdecimal() else item for item in items]
    require(numbers, "Give -k, the number of clusters.")
    ks = tuple(dict.fromkeys(KMeansOptions(_one_number(number)).k for number in numbers))
    return ks if len(ks) > 1 else ks[0]


def _one_number(value: Any) -> Any:
    value = plain(value)
    require(isinstance(value, int | float), f"-k takes whole numbers with commas between, not {value!r}.")
    return value


Kind = TypeVar("Kind", bound=Options)


def pick(kind: type[Kind], keywords: Mapping[str, Any]) -> Kind:
    """The options of one kind among the keywords. None stands for the default."""
    given = {field.name: plain(keywords.get(field.name)) for field in fields(kind)}
    return kind(**{name: value for name, value in given.items() if value is not None})


def plain(value: Any) -> Any:
    """Any kind of number as Python's own: NumPy's overflow, and no file holds a Fraction."""
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, Integral):
        return value if isinstance(value, bool) else int(value)
    return float(value) if isinstance(value, Real) else value


def reject_unknown(keywords: Mapping[str, Any], *kinds: type[Options]) -> None:
    known = [field.name for kind in kinds for field in fields(kind)]
    for name in keywords:
        if name not in known:
            raise InputError(f"There is no option {name!r}. {suggestion(name, known)}")
