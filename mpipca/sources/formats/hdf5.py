"""Plain HDF5 files, mpipca's own outputs among them."""

import json
from typing import Any

import h5py
import numpy as np

from mpipca.errors import InputError
from mpipca.labels import features
from mpipca.labels.grid import SAMPLE_AXES, Coordinate
from mpipca.labels.rows import Label, RowLabels, SampleAxes
from mpipca.sources.base import Request, Source, check_not_empty, check_numeric, choose_array
from mpipca.sources.decoding.dense import DenseSource
from mpipca.sources.decoding.packing import Packing
from mpipca.sources.stores.containers import StoredLabel
from mpipca.sources.stores.hdf5 import open_store
from mpipca.storage import documents, hdf5

_MATRIX_OF_KIND = {"scores": "scores", "reconstruction": "X", "data": "X"}


def open_hdf5(file: Any, request: Request) -> Source:
    """The source of an open file's matrix, with its labels if mpipca wrote it."""
    path = request.path
    kind = documents.checked_kind(file, request.path)
    if kind and kind not in _MATRIX_OF_KIND and request.dataset is None:
        raise InputError(f"{path} holds {kind!r}, not data. Check the order of the arguments.")
    if request.dataset is not None and isinstance(file.get(request.dataset or "/"), h5py.Dataset):
        name = request.dataset.strip("/")
    else:
        usual = [_MATRIX_OF_KIND[kind]] if kind in _MATRIX_OF_KIND else []
        name = choose_array(request, _shapes(file, path), usual)
    dataset = file[name]
    label = f"{path}:{name}"
    check_not_empty(label, dataset.shape or ())
    if dataset.dtype.names:
        from mpipca.sources.formats.frames import open_records

        return open_records(dataset, request)
    check_numeric(label, dataset.dtype.base)
    if kind:
        hdf5.require_whole(dataset)
    options = request.options
    store = open_store(dataset)
    packing = Packing.declared(label, dataset.attrs, store.dtype, None, bool(options.ignore_valid_range))
    if packing and options.missing in ("mean", "drop-rows"):
        packing.warn_of_stale_range(label, store)
    dimensions = hdf5.texts(np.ravel(dataset.attrs.get("DIMENSION_LABELS", ())))
    source = DenseSource(label, store, request.axes, packing=packing, dimensions=dimensions)
    if kind and name == _MATRIX_OF_KIND.get(kind) and source.sample_axes == (0,):
        stored = documents.load(path, kind, only=features.STORED).arrays
        found = features.Features.restore(stored | {"feature_shape": source.features.shape})
        row_labels = stored_row_labels(file, kind)
        labels = found.variants.labels(found.names or []) if found.variants else {}
        of_features = {name: getattr(found, name) for name in ("names", "grid", "parts", "variants")}
        return source.labelled(row_labels, labels=labels, **of_features)
    return source


def stored_row_labels(file: Any, kind: str) -> RowLabels:
    """The labels of the rows in one of mpipca's own outputs."""
    stored = documents.load(file.filename, kind, only=("row_coordinate/", "label_names")).arrays
    coordinate = Coordinate.restore("row_coordinate", stored)
    columns = dict[str, Label]()
    for name in stored.get("label_names", ()):
        dataset = file[name]
        about = json.loads(dataset.attrs.get("coordinate", "null"))
        columns[name] = (
            StoredLabel.of(dataset) if about is None else Coordinate(name, ("row",), dataset[()], about)
        )
    names = StoredLabel.of(file["row_names"]) if "row_names" in file else None
    columns |= {coordinate.name: coordinate} if coordinate else {}
    axes = None
    if "sample_shape" in file.attrs:
        own_names = tuple(hdf5.text(file.attrs[SAMPLE_AXES]).split(","))
        axes = SampleAxes(own_names, tuple(file.attrs["sample_shape"].tolist()))
    of_axes = tuple(name for name in (axes.names if axes else ()) if name in columns)
    return RowLabels(names, coordinate, columns, axes, of_axes, of_axes, families=columns.get("fid"))


def _shapes(file: Any, path: str) -> dict[str, tuple[int, ...]]:
    """The numeric arrays or, if there is none, the others, whose own error then says what they hold."""
    found: dict[str, Any] = {}

    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    for name in links:
        if isinstance(item := file.get(name), h5py.Dataset) and item.shape:
            found[name] = item.shape + item.dtype.shape, item.dtype.kind in "biufV"
        elif item is None and isinstance(link := links[name], h5py.ExternalLink):
            raise InputError(
                f"{path}:{name} links to {link.filename}, which is missing. Restore that file, "
                "or give --dataset."
            )
    numeric = {hdf5.text(name): shape for name, (shape, is_numeric) in found.items() if is_numeric}
    return numeric or {hdf5.text(name): shape for name, (shape, _) in found.items()}
