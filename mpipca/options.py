"""Every option of a job, declared once for the command line and for Python callers."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

from mpipca.declaring import (
    SWITCH,
    Options,
    Section,
    Values,
    fraction,
    number_or_word,
    one_of,
    option,
    plain,
    positive,
    whole_number,
)
from mpipca.errors import InputError, require
from mpipca.units import parse_size

PathLike: TypeAlias = str | os.PathLike[str]
ColumnSpec: TypeAlias = str | Sequence[str | int]

_FORMATS = "csv tsv txt text hdf5 h5 netcdf nc zarr h5ad anndata 10x loom mtx npy npz parquet matlab mat bed"
_DELIMITER_NAMES = {r"\t": "\t", "tab": "\t", "space": " ", r"\s+": " "}
_MOST_THREADS = 4096  # more is a typing mistake
_MOST_AXES = 32
_FITS = ("pca", "kmeans", "summarize")
_PREPARERS = (*_FITS, "convert")
_USES = ("transform", "evaluate")


def as_paths(inputs: Any) -> list[PathLike] | None:
    """The inputs as a list of paths; None if they are rows in memory."""
    items = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    return items if items and all(isinstance(item, str | os.PathLike) for item in items) else None


def _format(flag: str, value: Any) -> Any:
    return one_of(*_FORMATS.split()).checked(flag, str(value).lower())


def _character(flag: str, value: Any) -> Any:
    value = _DELIMITER_NAMES.get(str(value), value) if flag == "--delimiter" else value
    is_plain = isinstance(value, str) and len(value) == 1 and value.isascii() and not value.isdigit()
    require(
        is_plain and value not in '"\r\n\0', f"{flag} must be one character, such as ; or #, not {value!r}."
    )
    return value


def _encoding(flag: str, value: Any) -> Any:
    try:
        "".encode(value)
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{flag} {value!r} is unknown. Give one such as cp1252 or utf-16.") from None
    return value


def _datasets(flag: str, value: Any) -> Any:
    names = [value] if isinstance(value, str) else list(dict.fromkeys(value))
    return tuple(names) if len(names) > 1 else next(iter(names), None)


def _axes(flag: str, value: Any) -> Any:
    value = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
    return number_or_word(value) if isinstance(value, str) else whole_number(-_MOST_AXES).checked(flag, value)


def _label(flag: str, value: Any) -> Any:
    require(isinstance(value, str), f"{flag} takes the name of a label.")
    return value


def _total(flag: str, value: Any) -> Any:
    if isinstance(value, str) and value != "median":
        with suppress(ValueError):
            value = float(value)
    is_known = value == "median" or not isinstance(value, str)
    require(is_known, f"{flag} must be a number above 0, or median, not {value!r}.")
    return value if value == "median" else positive().checked(flag, value)


def shares_in(limits: str) -> list[tuple[str, float]]:
    """The patterns of --max-share, each with its limit."""
    return [
        (pattern, float(limit)) for pattern, _, limit in (one.rpartition("=") for one in limits.split(";"))
    ]


def _shares(flag: str, value: Any) -> str | None:
    """All of its pairs as one text, which a model stores."""
    given = [f"{key}={one}" for key, one in value.items()] if isinstance(value, Mapping) else value
    limits = ";".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
    try:
        pairs = shares_in(limits) if limits else []
        is_sound = all(pattern and 0 <= limit <= 1 for pattern, limit in pairs)
    except ValueError:
        is_sound = False
    require(
        is_sound, f"{flag} {limits} is not PATTERN=X with a share X from 0 to 1. Write it like 'MT-*=0.2'."
    )
    return limits or None


def _as_spec(value: Any) -> str:
    if isinstance(value, slice):
        return ":".join("" if end is None else str(end) for end in (value.start, value.stop))
    is_several = isinstance(value, Iterable) and not isinstance(value, str)
    return ",".join(map(_as_spec, value)) if is_several else str(value)


def _cluster_counts(flag: str, value: Any) -> int | tuple[int, ...]:
    """One number, or several from a sequence or from text with commas."""
    if isinstance(value, str):
        value = [number_or_word(word.strip()) for word in value.split(",")]
    numbers = [plain(item) for item in value] if isinstance(value, Iterable) else [value]
    require(numbers, "Give -k, the number of clusters.")
    for item in numbers:
        require(isinstance(item, int | float), f"-k takes whole numbers with commas between, not {item!r}.")
    ks = tuple(dict.fromkeys(whole_number(1).checked(flag, item) for item in numbers))
    return ks if len(ks) > 1 else ks[0]


_CHARACTER = Values("C", checked=_character)
_SEEDING = one_of("random", "kmeans++", "k-means++")
_of_input = partial(option, section=Section.FILES, merges=True)
_of_file = partial(_of_input, inherited="by the fit's files")
_of_text = partial(_of_file, section=Section.TEXT)
_selecting = partial(option, section=Section.DATA, merges=True)
_of_columns = partial(_selecting, Values("SPEC"), commands=(*_PREPARERS, "info"), identifies=False)
_step = partial(option, section=Section.PREPARING, commands=_PREPARERS, is_step=True)
_of_cells = partial(_step, section=Section.CELLS)
_of_genotypes = partial(_step, section=Section.GENOTYPES)
_tuning = partial(option, section=Section.TUNING)
_sagemakers = partial(option, section=Section.SAGEMAKER)
_running = partial(option, section=Section.RUNNING, identifies=False)
_standardize = partial(_step, SWITCH, "Scale each column to variance 1.", False, section=Section.COMMON)


@dataclass(frozen=True)
class ReadOptions(Options):
    """What is read, and how it is prepared.

    Those with `identifies=False` still identify a checkpoint, by the arrays, rows, columns or weights that
    they name.
    """

    dataset: str | Sequence[str] | None = _of_input(
        Values("NAME", checked=_datasets, repeats=True),
        "The array in the file. Several lie side by side.",
        identifies=False,
        section=Section.DATA,
    )
    sample_axis: int | str | None = _of_input(
        Values("A", checked=_axes),
        "The axes that count samples, by number or name; or file, for one row a file.",
        usual=0,
        inherited="always",
        section=Section.DATA,
    )
    format: str | None = _of_file(
        Values("NAME", checked=_format), "The format, if the file's name does not tell."
    )
    join: str | None = _of_input(one_of("inner"), "Stack on the features that all have.", inherited="always")
    ignore_valid_range: bool = _of_input(
        SWITCH, "Keep values outside valid_range.", False, inherited="always", section=Section.CLIMATE
    )
    header: bool | None = _of_text(SWITCH, "Whether the first row names the columns.")
    delimiter: str | None = _of_text(_CHARACTER, "What separates the cells.")
    decimal: str | None = _of_text(_CHARACTER, "The decimal mark.")
    skip_lines: int | None = _of_text(whole_number(0), "How many lines lie above the table.")
    comment: str | None = _of_text(_CHARACTER, "What starts a comment.")
    encoding: str | None = _of_text(
        Values("NAME", checked=_encoding), "The encoding, such as cp1252, if not utf-8."
    )
    select: str | Sequence[str] | Mapping[str, Any] | None = _selecting(
        Values("LABEL=SPEC", checked=lambda flag, value: value or None, repeats=True),
        "Select by label, such as lat=-30:30, time.month=12,1,2, obs/batch=a or id=@FILE.",
        reads_labels=True,
    )
    row_range: str | tuple[int, int] | None = _selecting(
        Values("A:B"), "Use only rows A to B, counting from 0, B excluded.", identifies=False
    )
    columns: ColumnSpec | None = _of_columns(
        "Names, patterns such as 'RPL*', numbers from 0, ranges a:b or a mask, with commas between."
    )
    drop_columns: ColumnSpec | None = _of_columns("Columns to leave out, written the same way.")
    average: str | None = _selecting(
        one_of("year", "season", "month", "day"),
        "Make one row of each period's mean.",
        commands=(*_PREPARERS, *_USES, "info"),
        reads_labels=True,
        merges=False,
        inherited="always",
        section=Section.CLIMATE,
    )
    min_genes: int | None = _of_cells(whole_number(0), "Drop rows with fewer positive values.", merges=True)
    max_genes: int | None = _of_cells(whole_number(0), "Drop rows with more positive values.", merges=True)
    max_share: str | Sequence[str] | Mapping[str, float] | None = _of_cells(
        Values("PATTERN=X", checked=_shares, repeats=True),
        "Drop rows with a larger share of their sum in such columns: 'MT-*=0.2'.",
        merges=True,
    )
    min_cells: int | None = _of_cells(whole_number(0), "Then drop columns with fewer positive values.")
    normalize_total: float | str | None = _of_cells(
        Values("T|median", checked=_total),
        "Scale each row of counts to the sum T, or to their median sum.",
        merges=lambda total: total != "median",
    )
    normalize_rows: bool = _step(SWITCH, "Scale each row to length 1.", False, merges=True)
    log1p: bool = _of_cells(SWITCH, "Take log(1 + x).", False, merges=True)
    variable_genes: int | None = _of_cells(whole_number(1), "Keep the N most variable columns.")
    variable_genes_method: str | None = _of_cells(
        one_of("dispersion", "variance"), "scanpy's flavours seurat and seurat_v3.", usual="dispersion"
    )
    variable_genes_by: str | None = _of_cells(
        Values("LABEL", checked=_label), "Rank the genes within each batch.", reads_labels=True
    )
    min_maf: float | None = _of_genotypes(fraction(0.5), "Drop variants whose minor allele is rarer.")
    max_missing: float | None = _of_genotypes(fraction(1), "Drop variants with a larger share of gaps.")
    scale_alleles: bool | None = _of_genotypes(
        SWITCH, "Take (g - 2p) / sqrt(2p(1 - p)), and 0 for a gap. [default: yes for .bed]", commands=_FITS
    )
    missing: str | None = _step(
        one_of("error", "drop-rows", "mean"),
        "What to do about scattered gaps.",
        usual="error",
        commands=(*_PREPARERS, *_USES),
        merges=lambda way: way != "mean",
        section=Section.DATA,
    )
    center_by: str | None = _step(
        Values("LABEL", checked=_label),
        "Subtract each group's mean; time.month gives anomalies.",
        reads_labels=True,
    )
    detrend: bool = _step(
        SWITCH,
        "Remove each column's straight line in time.",
        False,
        reads_labels=True,
        section=Section.CLIMATE,
    )
    baseline: str | None = option(
        one_of("model", "own", "none"),
        "Whose means and trend count: the fit's, this input's own, or none, for anomalies.",
        usual="model",
        commands=(*_USES, "inverse"),
        identifies=False,
        section=Section.DATA,
    )
    clip: float | None = _step(
        positive(), "With --standardize: limit scaled values to ±X.", commands=_FITS, section=Section.CELLS
    )
    feature_weights: Any = _step(
        Values("coslat|FILE"),
        "Multiply each column by a weight; coslat is sqrt(cos(latitude)).",
        commands=_FITS,
        merges=True,
        identifies=False,
        section=Section.CLIMATE,
    )
    row_weights: Any = option(
        Values("FILE|LABEL"),
        "Count each row as so many copies.",
        section=Section.PREPARING,
        commands=(*_FITS, "evaluate"),
        reads_labels=True,
        identifies=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        has_one_size = not (self.normalize_total and self.normalize_rows)
        require(has_one_size, "--normalize-total and --normalize-rows each set a row's size. Give only one.")
        has_count = self.variable_genes or not (self.variable_genes_method or self.variable_genes_by)
        require(has_count, "Give --variable-genes, the number of genes to keep.")
        for word, spec in self.selections:
            require(word and spec, f"--select {word}{spec} is not LABEL=SPEC. Write it like lat=-30:30.")

    @property
    def datasets(self) -> list[str]:
        return [self.dataset] if isinstance(self.dataset, str) else list(self.dataset or ())

    @property
    def selections(self) -> list[tuple[str, str]]:
        """The label and the spec of each --select."""
        if isinstance(self.select, Mapping):
            return [(word, _as_spec(value)) for word, value in self.select.items()]
        items = [self.select] if isinstance(self.select, str) else self.select or ()
        return [(word.strip(), spec) for word, _, spec in (str(item).partition("=") for item in items)]

    @property
    def reading_labels(self) -> list[Any]:
        """The values of the given options that read labels of the rows."""
        return [value for name, value in self.given().items() if self.declared()[name].reads_labels]

    def inheriting(self, of_fit: Mapping[str, Any], are_its_files: bool) -> "ReadOptions":
        """These options, with a fit's where they are unset.

        How files are written holds only for the fit's own.
        """
        wanted = ("always", "by the fit's files") if are_its_files else ("always",)
        inherited = {
            name: of_fit[name]
            for name, declared in self.declared().items()
            if declared.inherited in wanted and name in of_fit and getattr(self, name) is declared.default
        }
        return replace(self, **inherited)


@dataclass(frozen=True)
class RunOptions(Options):
    """The resources of a job, and how it reports and saves its progress."""

    threads: int | None = _running(
        whole_number(1, _MOST_THREADS),
        "Threads per rank. [default: OMP_NUM_THREADS, else its share of the cores]",
    )
    memory: str | int | None = _running(
        Values("SIZE", checked=lambda flag, value: parse_size(value)),
        "Working memory per rank, such as 2G. [default: a share of the node's]",
    )
    precision: str = _running(
        one_of("auto", "double"),
        "auto multiplies in float32 where that is safe.",
        "auto",
        identifies=True,
        section=Section.TUNING,
    )
    seed: int = _running(whole_number(0), "Fixes every random choice.", 0, identifies=True)
    progress: str | None = _running(
        one_of("auto", "bar", "log", "none"),
        "How progress is shown on standard error. [default: auto]",
        section=Section.TUNING,
    )
    checkpoint: PathLike | None = _running(
        Values("FILE"), "Save progress here; the same command resumes from it.", commands=_FITS
    )
    checkpoint_every: float | None = _running(
        positive("SECONDS", or_zero=True),
        "Time between saves. [default: 300]",
        commands=_FITS,
        section=Section.TUNING,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        has_file = self.checkpoint or self.checkpoint_every is None
        require(has_file, "--checkpoint-every needs --checkpoint FILE.")


@dataclass(frozen=True)
class PCAOptions(Options):
    """The options of a PCA.

    A resumed job may change how long it goes on, and what is done with the result.
    """

    n_components: int | None = option(
        whole_number(1), "How many components.", short_flag="-k", sagemaker_flag="--num-components"
    )
    variance: float | None = option(positive("F"), "Instead of -k: enough to explain this share.")
    whiten: bool = option(SWITCH, "Make transform give scores of variance 1.", False, identifies=False)
    rotate: str | None = option(
        one_of("varimax"), "Rotate towards few large loadings.", identifies=False, section=Section.CLIMATE
    )
    standardize: bool = _standardize()
    mode: str = option(
        one_of("auto", "regular", "randomized", "power", "krylov", "tsqr"),
        "The solver.",
        "auto",
        sagemaker_flag="--algorithm-mode",
    )
    extra_components: int = _sagemakers(
        whole_number(-1), "Added width of the sketch or block; -1 chooses by k.", -1
    )
    sketch: str = _tuning(one_of("sign", "fjlt"), "The random matrix of randomized.", "sign")
    tol: float = _tuning(positive(), "The largest eigen-residual allowed.", 1e-4)
    max_passes: int | None = _tuning(
        whole_number(1), "Limit on passes. [default: 100 for krylov]", identifies=False
    )
    max_iter: int = _tuning(whole_number(1), "Limit on power's iterations per component.", 1000)
    subtract_mean: bool = option(
        SWITCH, "Centre the columns. [default: yes]", True, section=Section.PREPARING
    )
    split: str = _tuning(one_of("auto", "rows", "columns"), "How ranks share the matrix.", "auto")
    mini_batch_size: int | None = _sagemakers(whole_number(1), "Rows per block. [default: fits the cache]")

    def __post_init__(self) -> None:
        require(
            (self.n_components is None) != (self.variance is None),
            "Give either -k (a number of components) or --variance (a share of the total), not "
            + ("neither." if self.variance is None else "both."),
        )
        super().__post_init__()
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
    """The options of k-means."""

    n_clusters: int | tuple[int, ...] | None = option(
        Values("N[,N...]", number_or_word, _cluster_counts),
        "How many clusters. Of several, the best by silhouette is saved.",
        short_flag="-k",
    )
    metric: str = option(
        one_of("euclidean", "cosine"), "cosine clusters by direction.", "euclidean", is_step=True
    )
    standardize: bool = _standardize()
    mode: str = option(one_of("auto", "minibatch", "lloyd"), "The solver.", "auto")
    init_method: str | None = _tuning(
        _SEEDING, "How the first centres are drawn. [default: kmeans++; random for minibatch]"
    )
    init: Any = _tuning(
        Values("FILE"), "Starting centres: a model, or any input of k rows.", identifies=False
    )
    max_iter: int = _tuning(whole_number(1), "Limit on Lloyd's steps.", 300)
    tol: float = option(positive(or_zero=True), "Larger is faster, and smaller gives a lower loss.", 0.0001)
    restarts: int = option(whole_number(1), "Keep the best of N runs.", 1)
    mini_batch_size: int | None = _sagemakers(
        whole_number(1), "Rows per batch of mode minibatch. [default: 5000]"
    )
    extra_center_factor: int | str = _sagemakers(
        whole_number(1, or_auto=True), "Follow N·k centres, and then reduce them to k; auto is 10.", "auto"
    )
    epochs: int = _sagemakers(whole_number(1), "Passes over the data.", 1)
    half_life_time_size: int = _sagemakers(
        whole_number(0), "Halve a row's weight after N more; 0 is never.", 0
    )
    local_lloyd_init_method: str = _sagemakers(_SEEDING, "How the reduction to k starts.", "kmeans++")
    local_lloyd_max_iter: int = _sagemakers(whole_number(1), "Limit on the reduction's steps.", 300)
    local_lloyd_tol: float = _sagemakers(
        positive(or_zero=True), "The share of the loss that a step of it must gain.", 0.0001
    )
    local_lloyd_num_trials: int | str = _sagemakers(
        whole_number(1, or_auto=True), "Keep the best of N reductions; auto is 10.", "auto"
    )

    def __post_init__(self) -> None:
        require(self.n_clusters is not None, "Give -k, the number of clusters.")
        super().__post_init__()
        has_one_k = self.init is None or len(self.ks) == 1
        require(has_one_k, "--init holds the centres for one k. Give -k one number.")
        require(
            not (self.metric == "cosine" and self.standardize),
            "--standardize moves the origin, from which --metric cosine measures angles. Give only one.",
        )

    @property
    def block_rows(self) -> int | None:
        """The rows of the engine's blocks, if set. In mode minibatch the option sets the batches instead."""
        return None if self.mode == "minibatch" else self.mini_batch_size

    @property
    def ks(self) -> tuple[int, ...]:
        """All the numbers of clusters to try."""
        return self.n_clusters if isinstance(self.n_clusters, tuple) else (int(self.n_clusters or 0),)

    @property
    def k(self) -> int:
        """The largest number of clusters."""
        return max(self.ks)
