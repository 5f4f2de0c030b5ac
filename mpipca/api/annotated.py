"""Scores or clusters as an AnnData without X, laid out as scanpy's own results are."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpipca.arrays import Array, spans
from mpipca.labels.features import Features
from mpipca.models.kmeans import KMeansModel
from mpipca.models.pca import PCAModel
from mpipca.storage.exports import table_labels
from mpipca.storage.labels import NAMES, WrittenLabel

_PIECE_VALUES = 2**21


def to_anndata(
    model: PCAModel | KMeansModel,
    features: Features,
    index: Array | None,
    file: Any,
    names: list[str],
    target: Path,
) -> None:
    """`index` places the model's features among the input's. Only the scores are copied in pieces."""
    import anndata
    import pandas as pd

    labels = {label.name: label for label in table_labels(file)}
    n, row_names = len(file[names[0]]), labels.pop(NAMES, None)
    row_index = pd.Index(row_names.stored[()] if row_names else np.arange(n).astype(str), dtype=object)
    by_cell = {name.removeprefix("obs/").replace("/", "_"): _column(label) for name, label in labels.items()}
    obs = pd.DataFrame(by_cell, row_index)
    by_gene = {name: own for name, own in features.labels.items() if not isinstance(own, str)}
    columns = {name.rpartition("var/")[2]: own for name, own in by_gene.items() if "var/" in name}
    gene_index = pd.Index(features.names or np.arange(features.count).astype(str), dtype=object)
    var = pd.DataFrame(columns, gene_index).infer_objects()
    for name in var.select_dtypes(object):
        var[name] = var[name].astype("category")
    places = slice(None) if index is None else index
    if model._options.get("variable_genes"):
        var["highly_variable"] = np.isin(np.arange(features.count), np.arange(features.count)[places])
    cells = anndata.AnnData(obs=obs, var=var)
    if isinstance(model, KMeansModel):
        clusters = [str(one) for one in range(model._k)]
        cells.obs["kmeans"] = pd.Categorical.from_codes(file["closest_cluster"][()], clusters)
        cells.obs["kmeans_distance"] = file["distance_to_cluster"][()]
    else:
        cells.varm["PCs"] = np.zeros((features.count, model._k))
        cells.varm["PCs"][places] = np.nan_to_num(model._vectors.T)
        variances = model._shown_variances
        is_centred = bool(model._options.get("subtract_mean", True))
        settings = {"zero_center": is_centred, "use_highly_variable": index is not None}
        ratios = variances / model.total_variance
        cells.uns["pca"] = {"variance": variances, "variance_ratio": ratios, "params": settings}
    cells.write_h5ad(target, convert_strings_to_categoricals=False)
    if "scores" in file:
        with h5py.File(target, "r+") as out:
            scores = out["obsm"].create_dataset("X_pca", file["scores"].shape, file["scores"].dtype)
            scores.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
            for part in spans(0, n, _PIECE_VALUES // model._k):
                scores[part] = file["scores"][part]


def _column(label: WrittenLabel) -> Any:
    import pandas as pd

    values, categories = label.readable()[:], label.categories
    if categories is None:
        return values
    distinct = list(dict.fromkeys(map(str, categories))) if values.dtype.kind == "O" else categories
    return pd.Categorical(values, distinct)
