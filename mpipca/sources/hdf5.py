"""Plain HDF5 files, mpipca's own outputs among them."""

from typing import Any

import h5py

from mpipca.errors import InputError
from mpipca.labels.grid import Coordinate, Grid
from mpipca.labels.rows import RowLabels
from mpipca.sources.base import Request, RowNames, Source, check_not_empty, check_numeric, choose
from mpipca.sources.dense import DenseSource
from mpipca.sources.hdf5_store import open_store
from mpipca.sources.packing import Packing
from mpipca.storage import documents, hdf5

_MATRIX_OF_KIND = {"scores": "scores", "reconstruction": "X", "data": "X"}


def open_hdf5(file: Any, request: Request) -> Source:
    path, kind = request.path, documents.checked_kind(file, request.path)
    if kind and kind not in _MATRIX_OF_KIND and request.dataset is None:
        raise InputError(f"{path} holds {kind!r}, not data. Check the order of the arguments.")
    if request.dataset is not None and isinstance(file.get(request.dataset or "/"), h5py.Dataset):
        name = request.dataset.strip("/")
    else:
        usual = [_MATRIX_OF_KIND[kind]] if kind in _MATRIX_OF_KIND else []
        name = choose(request, _shapes(file, path), usual)
    dataset, label = file[name], f"{path}:{name}"
    check_not_empty(label, dataset.shape or ())
    if dataset.dtype.names:
        from mpipca.sources.frames import open_records

        return open_records(dataset, request)
    check_numeric(label, dataset.dtype)
    if kind:
        hdf5.require_whole(dataset)
    packing = Packing.declared(dataset.attrs, dataset.dtype)
    source = DenseSource(label, open_store(dataset), request.sample_axis, packing=packing)
    if kind and name == _MATRIX_OF_KIND.get(kind) and source.sample_axis == 0:
        labels = documents.load(path, kind, only=("feature_names", "grid/", "row_coordinate/")).arrays
        names = RowNames.of(file["row_names"]) if "row_names" in file else None
        rows = RowLabels(names, Coordinate.restore("row_coordinate", labels))
        return source.labelled(rows, names=labels.get("feature_names"), grid=Grid.restore(labels))
    return source


def _shapes(file: Any, path: str) -> dict[str, tuple[int, ...]]:
    """The numeric arrays or, if there is none, the others, whose own error then says what they hold."""
    found: dict[str, Any] = {}

    def visit(name: str, link: Any) -> None:
        item = file.get(name)
        if item is None and isinstance(link, h5py.ExternalLink):
            raise InputError(f"{path}:{name} links to {link.filename}, which is missing. Restore that file.")
        if isinstance(item, h5py.Dataset) and item.shape:
            found[name] = item.shape, item.dtype.kind in "biufV"

    file.visititems_links(visit)
    numeric = {hdf5.text(name): shape for name, (shape, is_numeric) in found.items() if is_numeric}
    return numeric or {hdf5.text(name): shape for name, (shape, _) in found.items()}
