"""The files of `mpipca summarize`: making the summary of some rows, and fitting a PCA to several.

Each holds a count, a mean and a centred scatter matrix. They merge by the update of Chan, Golub and LeVeque
(1979), which adds a term for the distance between two means.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from mpipca.arrays import DOUBLE, Array, cached_pieces, to_json
from mpipca.engine.dataset import Dataset
from mpipca.engine.learning import learn_columns, learn_whole_rows, with_learning
from mpipca.engine.memory.ledger import Ledger
from mpipca.engine.plan import Plan, Workload
from mpipca.engine.precision import EXACT
from mpipca.engine.summaries import Scatter
from mpipca.errors import require
from mpipca.kernels import eigen, products
from mpipca.labels.alignment import align
from mpipca.models.pca import PCAModel
from mpipca.options import PathLike, PCAOptions
from mpipca.pca import rounding
from mpipca.pca.iterative.power_iteration import PowerIteration
from mpipca.pca.modes import power, regular
from mpipca.pca.planning import require_size
from mpipca.pca.spectrum import Spectrum, require_variation, to_model
from mpipca.preparation.pipeline import STORED, Preparation
from mpipca.preparation.statistics import TOO_LARGE, Statistics
from mpipca.preparation.steps.scaling import Standardize
from mpipca.storage import documents
from mpipca.storage.documents import Document

_ATTRIBUTES = ("n_samples", "stored_type")
_ARRAYS = ("shift", "offset", "scatter", "origins", "inputs")
_SLACK = 1e-6  # of a scatter's entry, against the squares on its diagonal; far more than rounding


def cost(workload: Workload) -> Plan:
    """The plan of `summarize`. Its products are float64, since the k of the later fit is not known."""
    workload = replace(workload, dtype=DOUBLE)
    return with_learning(Scatter.plan(workload, "regular"), workload)


def summarize(data: Dataset) -> Document:
    """Collective: the summary of all rows, from one pass.

    Their mean is `shift + offset`. Kept apart, the two hold more digits than their sum.
    """
    data = data.in_first_precision()  # for the shift
    data = learn_columns(learn_whole_rows(data, cost), cost)[0].in_precision(EXACT).planned(cost)
    state = data.reduce(Scatter(data.workload)).state
    n = int(state["count"][0])
    scatter = state["products"]
    require(np.isfinite(scatter.diagonal()).all(), TOO_LARGE)
    products.mirror(scatter)
    products.add_outer(scatter, -state["sums"] / n, state["sums"])
    own = {"shift": data.centering.shift, "offset": state["sums"] / n, "scatter": scatter, "n_samples": n}
    stored_type = data.preparation.dtype(data.source.dtype).name
    return Document("summary", {"stored_type": stored_type}).add(own | data.preparation.stored())


def fit_merged(
    paths: Sequence[PathLike], options: PCAOptions, threads: int, memory: int, seed: int
) -> tuple[PCAModel, int]:
    """On one rank: the model of all the summaries' rows, and the number of iterations that it took."""
    require(
        options.mode in ("auto", "regular", "power"),
        f"--mode {options.mode} needs the rows themselves. Summaries take regular or power.",
    )
    parts = [documents.load(path, "summary", cuts={"scatter": slice(0)}) for path in paths]
    preparation = _common_preparation(paths, parts).replacing(Standardize(bool(options.standardize)))
    _refuse_repeats(paths, parts)
    n = sum(part.attributes["n_samples"] for part in parts)
    d = preparation.n_kept
    require_size(n, d, options)
    reserved = 2 * 8 * d * d + eigen.working_bytes(d, options.n_components)
    Workload(n, d, 1, threads, Ledger(memory), 0).checked_plan(
        lambda workload: workload.scan(reserved=reserved)
    )

    mean, scatter = _merge(paths)
    if not options.subtract_mean:
        products.add_outer(scatter, n * mean, mean)
        mean = np.zeros_like(mean)
    totals = {"count": np.array([n]), "weight": np.array([n])}
    moments = totals | {"sums": np.zeros(d), "squares": scatter.diagonal()}
    statistics = preparation.statistics(moments, mean, options.subtract_mean)
    require_variation(statistics)
    solve = partial(_by_power, seed=seed) if options.mode == "power" else regular.leading_eigenpairs
    found = solve(scatter, statistics, options)
    _, errors = rounding.estimated_errors(found, EXACT, np.empty(0))
    types = [np.dtype(part.attributes["stored_type"]) for part in parts]
    coarsest = min(types, key=lambda dtype: (dtype.kind != "f", dtype.itemsize))
    model, vectors = to_model(replace(found, rounding=errors), options, preparation, coarsest, n)
    model.components = preparation.gaps.expanded(vectors.gathered())
    model.inputs = [path for part in parts for path in part.arrays["inputs"]]
    return model, found.n_iter


def _by_power(scatter: Array, statistics: Statistics, options: PCAOptions, seed: int) -> Spectrum:
    iteration = PowerIteration(options, len(scatter), seed, np.inf, None)
    result = power.iterated(iteration, statistics.covariance(scatter), statistics, np.inf).result
    assert result is not None
    return result


def _merge(paths: Sequence[PathLike]) -> tuple[Array, Array]:
    """The mean (d) and the centred scatter (d, d) of all the summaries' rows. It loads one at a time."""
    n, shift, offset, scatter = _load(paths[0])
    for path in paths[1:]:
        more, own_shift, own_offset, own_scatter = _load(path)
        gap = (own_shift - shift) + (own_offset - offset)
        scatter += own_scatter
        del own_scatter
        products.add_outer(scatter, n * more / (n + more) * gap, gap)
        n += more
        offset += more / n * gap
    return shift + offset, scatter


def _load(path: PathLike) -> tuple[int, Array, Array, Array]:
    """A summary's count of rows, its shift (d), its offset (d) and its scatter (d, d)."""
    summary = documents.load(path, "summary")
    shift, offset, scatter = (summary.arrays[name] for name in ("shift", "offset", "scatter"))
    n = summary.attributes["n_samples"]
    is_sound = _is_scatter(scatter, np.sqrt(np.abs(scatter.diagonal()) + n * offset**2))
    require(is_sound, f"The summary {path} is damaged: its scatter has holes. Make it again.")
    return n, shift, offset, scatter


def _is_scatter(matrix: Array, lengths: Array) -> bool:
    """Whether a matrix is symmetric, and within the Cauchy-Schwarz bound for columns of these lengths.

    Zeros where a write was lost pass HDF5's checksum, but not this.
    """
    tiny = np.finfo(DOUBLE).tiny
    for rows in cached_pieces(matrix):
        bounds = np.outer(lengths[rows], lengths)
        is_symmetric = (np.abs(matrix[rows] - matrix[:, rows].T) <= _SLACK * bounds + tiny).all()
        is_bounded = (np.abs(matrix[rows]) <= (1 + _SLACK) * bounds + tiny).all()
        if not (is_symmetric and is_bounded):
            return False
    return True


def _common_preparation(paths: Sequence[PathLike], parts: list[Document]) -> Preparation:
    """The preparation that all the summaries share. Summaries that differ in it are refused."""
    first, *others = (Preparation.restore(part, _ATTRIBUTES, _ARRAYS) for part in parts)
    for path, other in zip(paths[1:], others, strict=True):
        refusal = f"The summary {path} does not match {paths[0]}"
        cure = "Summarize all parts with the same options and features."
        index = align(first.features, other.features, refusal, cure, exactly=True)
        require(index is None, f"{refusal}: its features are in another order. {cure}")
        mine = first.stored()
        theirs = other.stored()
        for name in (name for name, entry in STORED.items() if entry.must_agree):
            is_moot = name == "feature_index" and first.features.names and other.features.names
            is_equal = to_json(mine.get(name)) == to_json(theirs.get(name))
            require(is_moot or is_equal, f"{refusal}: its {name} differs. {cure}")
    return first


def _refuse_repeats(paths: Sequence[PathLike], parts: list[Document]) -> None:
    """Refuse summaries that hold the same rows of the same file."""
    ranges = sorted(
        (origin["fingerprint"], *origin["rows"], number, origin["name"])
        for number, part in enumerate(parts)
        for origin in json.loads(part.arrays["origins"])
    )
    for (earlier, _, stop, one, _), (later, start, end, other, name) in pairwise(ranges):
        require(
            earlier != later or stop <= start or one == other,
            f"The summaries {paths[one]} and {paths[other]} both hold "
            f"rows {start}:{min(stop, end)} of {name}, "
            "which would count twice. Give each part once.",
        )
