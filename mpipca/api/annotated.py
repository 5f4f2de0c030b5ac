"""Results as an AnnData. Scores or clusters come without X, laid out as scanpy's own results are."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpipca.arrays import Array, spans
from mpipca.labels.features import Features
from mpipca.labels.frames import as_column, pandas_values
from mpipca.labels.rows import NAMES, ArrayLabel, as_texts, read_all, with_gaps
from mpipca.models.kmeans import KMeansModel
from mpipca.models.pca import PCAModel
from mpipca.storage.results import SCORES, Result, as_storable_texts

_PIECE_VALUES = 2**21  # of scores that are copied at once, which bounds the memory


def write_anndata(
    model: PCAModel | KMeansModel, features: Features, index: Array | None, result: Result, target: Path
) -> None:
    """Write what `to_anndata` gives to a file. The scores are copied in pieces."""
    _annotations(model, features, index, result).write_h5ad(target, convert_strings_to_categoricals=False)
    if (scores := result.arrays.get(SCORES)) is not None:
        with h5py.File(target, "r+") as out:
            copy = out["obsm"].create_dataset("X_pca", scores.shape, scores.dtype)
            copy.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
            for part in spans(0, result.n_rows, _PIECE_VALUES // model._k):
                copy[part] = scores[part]


def to_anndata(model: PCAModel | KMeansModel, features: Features, index: Array | None, result: Result) -> Any:
    """A result as an AnnData. `index` places the model's features among the input's `features`."""
    if result.features:
        import anndata

        values = result.arrays["X"].reshape(result.n_rows, result.features.count)
        return anndata.AnnData(values, _obs(result), _var(result.features))
    cells = _annotations(model, features, index, result)
    if SCORES in result.arrays:
        cells.obsm["X_pca"] = result.arrays[SCORES]
    return cells


def _annotations(
    model: PCAModel | KMeansModel, features: Features, index: Array | None, result: Result
) -> Any:
    """An AnnData with all of a result but its scores."""
    import anndata
    import pandas as pd

    var = _var(features)
    is_used = np.zeros(features.count, bool)
    places = slice(None) if index is None else index
    is_used[places] = True
    if model._options.get("variable_genes"):
        var["highly_variable"] = is_used
    cells = anndata.AnnData(obs=_obs(result), var=var)
    if isinstance(model, KMeansModel):
        clusters = [str(one) for one in range(model._k)]
        cells.obs["kmeans"] = pd.Categorical.from_codes(result.arrays["closest_cluster"][()], clusters)
        cells.obs["kmeans_distance"] = result.arrays["distance_to_cluster"][()]
        return cells
    cells.varm["PCs"] = np.zeros((features.count, model._k))
    cells.varm["PCs"][places] = np.nan_to_num(model._vectors.T)
    settings = {
        "zero_center": bool(model._options.get("subtract_mean", True)),
        "use_highly_variable": index is not None and np.array_equal(var.get("highly_variable", ()), is_used),
    }
    cells.uns["pca"] = {
        "variance": model._shown_variances,
        "variance_ratio": model._shares,
        "params": settings,
    }
    return cells


def _obs(result: Result) -> Any:
    labels, n = result.table_labels, result.n_rows
    names = labels.pop(NAMES, None)
    columns = {name.removeprefix("obs/").replace("/", "_"): as_column(one, n) for name, one in labels.items()}
    return _frame(columns, as_texts(read_all(names, n) if names else np.arange(n)))


def _var(features: Features) -> Any:
    by_gene = {name: own for name, own in features.labels.items() if not isinstance(own, str)}
    own = {
        name.rpartition("var/")[2]: ArrayLabel(values) for name, values in by_gene.items() if "var/" in name
    }
    columns = {name: as_column(label, features.count) for name, label in own.items()}
    var = _frame(columns, features.names or as_texts(np.arange(features.count)))
    return var.astype(dict.fromkeys(var.select_dtypes(object), "category"))


def _frame(columns: dict[str, Any], names: list[str]) -> Any:
    """A data frame that AnnData can store. Dates and objects become text, and text with gaps categories."""
    import pandas as pd

    frame = pd.DataFrame(columns, pd.Index(names, dtype=object))
    for name, column in frame.items():
        if column.dtype == "category":
            is_plain = column.cat.categories.inferred_type in ("string", "integer", "floating", "boolean")
            frame[name] = column if is_plain else column.cat.rename_categories(str)
        elif column.dtype.kind in "MmO":
            texts = as_storable_texts(pandas_values(column))
            has_gaps = column.isna().any()
            frame[name] = pd.Categorical(with_gaps(texts, column.isna())) if has_gaps else texts
    return frame
