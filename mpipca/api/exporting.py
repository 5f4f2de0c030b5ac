"""A model's vectors in the formats of other tools."""

from pathlib import Path

import numpy as np

from mpipca.api.uses import load_for
from mpipca.arrays import Array
from mpipca.engine.runtime import Runtime
from mpipca.errors import import_extra, require
from mpipca.labels.features import Features
from mpipca.labels.rows import ArrayLabel, Label
from mpipca.models.base import Model
from mpipca.models.loading import load_model
from mpipca.options import PathLike
from mpipca.storage import atomic
from mpipca.storage.fields import storable
from mpipca.storage.results import score_titles
from mpipca.storage.spreadsheets import escaped
from mpipca.storage.tables import csv_writer, write_table


def export(runtime: Runtime, model_path: PathLike, k: int | None, output: PathLike) -> str:
    """On one rank: write a model's first k vectors. Returns "components" or "centres", for the message."""
    suffix = Path(output).suffix.lower()
    require(
        suffix in (".nc", ".csv", ".npy"),
        f"export writes .nc, .csv and .npy, not {output}. For scores in .h5ad or .parquet, "
        "run mpipca transform.",
    )
    model = load_for(runtime, model_path, k, load_model)
    vectors = model._vectors
    with atomic.replacing(output) as draft, atomic.library_write_errors():
        if suffix == ".nc":
            import_extra("netCDF4", "netcdf", f"Writing {output}")
            dataset = model.to_xarray()
            for variable in dataset.variables.values():
                variable.attrs = storable(variable.attrs)
            floats = (name for name in dataset.coords if dataset[name].dtype.kind == "f")
            encoding = {name: {"_FillValue": None} for name in floats}
            dataset.to_netcdf(draft, engine="netcdf4", encoding=encoding)
        elif suffix == ".csv" and model.kind == "pca" and model._preparation.features.variants:
            _by_variant(model._preparation.features, vectors, draft)
        elif suffix == ".csv":
            _to_csv(model, vectors, draft)
        else:
            with draft.open("wb") as file:
                np.save(file, vectors)
    return "centres" if model.kind == "kmeans" else "components"


def _to_csv(model: Model, vectors: Array, path: Path) -> None:
    """Write a line for each component or centre. That is a table that --init takes."""
    index = model.feature_index
    is_pca = model.kind == "pca"
    places = range(vectors.shape[1]) if index is None else index
    names = model._preparation.features.titles or [f"x{place}" for place in places]
    titles = score_titles(len(vectors)) if is_pca else range(len(vectors))
    with csv_writer(path) as writer:
        writer.writerow(["component" if is_pca else "cluster", *map(escaped, names)])
        for title, vector in zip(titles, vectors, strict=True):
            writer.writerow([title, *vector.astype(str)])


def _by_variant(features: Features, components: Array, path: Path) -> None:
    """Write a line for each variant, with its loadings."""
    assert features.variants
    about = {"id": np.array(features.names, object)} | features.variants.columns()
    columns: list[Label] = [*map(ArrayLabel, about.values()), ArrayLabel(components.T)]
    write_table(path, [*about, *score_titles(len(components))], columns, features.count)
