"""Opening a saved model of either kind: whole, or only the part that is needed."""

from dataclasses import replace
from typing import Any

from mpipca.errors import InputError, require
from mpipca.models.kmeans import KMeansModel
from mpipca.models.pca import PER_COMPONENT, PCAModel
from mpipca.options import PathLike
from mpipca.preparation.pipeline import STORED
from mpipca.storage import documents, hdf5

_BY_FEATURE = ("components", "mean", *(name for name, entry in STORED.items() if entry.by_feature))


def load_model(path: PathLike) -> PCAModel | KMeansModel:
    """Read a model file. This needs no MPI."""
    return _load(path, {})


def load_outline(path: PathLike, components: int = 0) -> PCAModel | KMeansModel:
    """A model's outline, which for a PCA lacks the arrays over the features.

    If some first `components` are asked for, it has those, and all else but the group means.
    """
    if documents.kind_of(path) != "pca":
        return load_model(path)
    nothing = (..., slice(0))
    if not components:
        return _load(path, dict.fromkeys(_BY_FEATURE, nothing))
    is_rotated = documents.load(path, "pca", only=("rotation",)).arrays  # then each needs them all
    return _load(path, {"group_means": slice(0), "components": slice(None if is_rotated else components)})


class ModelReader:
    """A PCA model's file, from which the model of any range of its features is read."""

    def __init__(self, path: PathLike, outline: PCAModel) -> None:
        self._path = path
        self._outline = outline
        self._file = hdf5.open_for_reading(path)

    def close(self) -> None:
        self._file.close()

    def of(self, start: int, stop: int) -> PCAModel:
        """The model of the features from `start` to `stop`."""
        file = self._file
        outline = self._outline
        columns = slice(start, stop)
        with hdf5.read_errors(self._path):
            components = file["components"][: len(outline.explained_variance), columns]
            parts = {name: file[name][..., columns] for name in _BY_FEATURE[1:] if name in file}
        if components.shape[1] != stop - start or "mean" not in parts:
            raise InputError(f"{self._path} is damaged: its arrays do not fit its features. Make it again.")
        narrow = replace(outline, _preparation=outline._preparation.of_columns(start, stop))
        arrays = dict.fromkeys(_BY_FEATURE) | parts | {"components": components}
        return with_features(narrow, arrays)._mending(None)


def with_features(outline: PCAModel, arrays: dict[str, Any]) -> PCAModel:
    """The model with these arrays over its features."""
    preparation = outline._preparation.with_arrays(arrays)
    return replace(outline, _preparation=preparation, components=arrays["components"], mean=arrays["mean"])


def _load(path: PathLike, cuts: dict[str, Any]) -> PCAModel | KMeansModel:
    document = documents.load(path, "pca", "kmeans", cuts=cuts)
    try:
        model = PCAModel._restore(document) if document.kind == "pca" else KMeansModel._restore(document)
        is_sound = _is_sound(model, cuts)
    except InputError:
        raise
    except (KeyError, ValueError, TypeError, AttributeError, IndexError):
        is_sound = False
    require(is_sound, f"{path} is damaged: its entries are missing, or do not fit each other. Make it again.")
    return model


def _is_sound(model: PCAModel | KMeansModel, cuts: dict[str, Any]) -> bool:
    """Whether the model's arrays fit each other, but for those that were read only in part."""
    stored = model._document()
    arrays = stored.arrays
    d = model._preparation.features.count
    index = model.feature_index
    uncut = {name: array for name, array in arrays.items() if name not in cuts}
    by_feature = [uncut[key] for key in (*_BY_FEATURE, "cluster_centers", "origin") if key in uncut]
    by_vector = [uncut[key] for key in (*PER_COMPONENT, "cluster_centers", "cluster_sizes") if key in uncut]
    width, variants = model._preparation.input_features, model._preparation.features.variants
    return (
        model.n_samples > 0
        and all(one.shape[-1] == d and one.dtype.kind in "bf" for one in by_feature)
        and len({len(one) for one in by_vector}) == 1
        and len(model.feature_names or range(d)) == d
        and (variants is None or variants.is_sound(d))
        and (index is None or (index.shape == (d,) and 0 <= index.min() <= index.max() < width))
    )
