"""Opening a saved model of either kind: whole, or only the part that is needed."""

from dataclasses import replace
from typing import Any

from mpipca.errors import InputError
from mpipca.models.kmeans import KMeansModel
from mpipca.models.pca import PCAModel
from mpipca.options import PathLike
from mpipca.preparation.steps import Mask, Scale
from mpipca.storage import documents, hdf5

_BY_FEATURE = ("components", "mean", "scale", "feature_weights", "feature_mask", "fill_values")


def load_model(path: PathLike) -> PCAModel | KMeansModel:
    """Read a model file. This needs no MPI."""
    return _load(path, {})


def load_outline(path: PathLike, components: int = 0) -> PCAModel | KMeansModel:
    """A PCA model with no number for any feature, but for as many components as are asked for."""
    if documents.kind_of(path) != "pca":
        return load_model(path)
    cuts: dict[str, Any] = dict.fromkeys(_BY_FEATURE, (..., slice(0)))
    return _load(path, cuts | ({"components": slice(components)} if components else {}))


class ModelParts:
    """A PCA model's file, from which the model of any range of its features is read."""

    def __init__(self, path: PathLike, outline: PCAModel) -> None:
        self._path, self._outline, self._file = path, outline, hdf5.open_for_reading(path)

    def close(self) -> None:
        self._file.close()

    def of(self, start: int, stop: int) -> PCAModel:
        file, outline, columns = self._file, self._outline, slice(start, stop)
        with hdf5.read_errors(self._path):
            components = file["components"][: outline._k, columns]
            parts = {name: file[name][columns] if name in file else None for name in _BY_FEATURE[1:]}
        if components.shape[1] != stop - start or parts["mean"] is None:
            raise InputError(f"{self._path} is damaged: its arrays do not fit its features. Make it again.")
        return with_features(outline, parts | {"components": components})


def with_features(outline: PCAModel, arrays: dict[str, Any]) -> PCAModel:
    """The model with these arrays over its features."""
    old = outline._preparation
    preparation = replace(
        old,
        mask=Mask(arrays.get("feature_mask")),
        gaps=replace(old.gaps, fill_values=arrays.get("fill_values")),
        scaling=Scale(arrays.get("scale"), arrays.get("feature_weights", old.scaling.feature_weights)),
    )
    return replace(outline, _preparation=preparation, components=arrays["components"], mean=arrays["mean"])


def _load(path: PathLike, cuts: dict[str, Any]) -> PCAModel | KMeansModel:
    document = documents.load(path, "pca", "kmeans", cuts=cuts)
    with hdf5.read_errors(path):  # an entry may be missing
        return PCAModel._restore(document) if document.kind == "pca" else KMeansModel._restore(document)
