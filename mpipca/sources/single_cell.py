"""AnnData (.h5ad) and 10x Genomics (.h5) files. Cells are rows.

Both are read with h5py by their published layouts: anndata takes seconds to load on every rank.
"""

from dataclasses import replace
from typing import Any

import h5py

from mpipca.labels.rows import RowLabels
from mpipca.sources.base import Request, RowNames, Source, choose
from mpipca.sources.compressed_rows import Compressed, SparseSource
from mpipca.sources.dense import DenseSource
from mpipca.sources.hdf5_store import open_store
from mpipca.storage.hdf5 import text, texts


def open_anndata(file: Any, request: Request) -> Source:
    groups = [group for group in ("layers", "obsm") if isinstance(file.get(group), h5py.Group)]
    names = ["X", "raw/X", *(f"{group}/{name}" for group in groups for name in file[group])]
    shapes = {name: shape for name in names if name in file and (shape := _shape(file[name]))}
    layers = {name.removeprefix("layers/"): name for name in shapes} | {name: name for name in shapes}
    wanted, usual = (name and layers.get(name, name) for name in (request.dataset, request.usual_dataset))
    name = choose(replace(request, dataset=wanted, usual_dataset=usual), shapes, ["X"])
    item, label = file[name], f"{request.path}:{name}"
    source: Source
    if isinstance(item, h5py.Dataset):
        source = DenseSource(label, open_store(item), request.sample_axis)
    else:
        by_rows = text(item.attrs.get("encoding-type", item.attrs.get("h5sparse_format"))).startswith("csr")
        source = SparseSource(label, _compressed(item), shapes[name], by_rows, request.sample_axis)
    genes = None if name.startswith("obsm/") else "raw/var" if name == "raw/X" else "var"
    rows, columns = ("obs", genes) if request.sample_axis % 2 == 0 else (genes, "obs")
    row_index, column_index = (_index(file.get(frame)) if frame else None for frame in (rows, columns))
    row_labels = RowLabels(None if row_index is None else RowNames.of(row_index))
    if column_index is None:
        return source.labelled(row_labels)
    masks = {
        f"{columns}/{key}": column[()]
        for key, column in file[columns].items()
        if isinstance(column, h5py.Dataset) and column.dtype == bool
    }
    return source.labelled(row_labels, names=texts(column_index[()]), masks=masks)


def open_10x(file: Any, request: Request) -> Source:
    """The file holds genes by cells in compressed columns, which is cells by genes in compressed rows."""
    shapes = {
        name: tuple(group["shape"][()].tolist()[::-1])
        for name, group in file.items()
        if isinstance(group, h5py.Group) and "barcodes" in group
    }
    name = choose(request, shapes, ["matrix"])
    group = file[name]
    source = SparseSource(
        f"{request.path}:{name}", _compressed(group), shapes[name], True, request.sample_axis
    )
    cells, genes = group["barcodes"], group["features/name" if "features" in group else "gene_names"]
    rows, columns = (cells, genes) if request.sample_axis % 2 == 0 else (genes, cells)
    masks = {}
    if "features/feature_type" in group and columns is genes:
        kinds = group["features/feature_type"][()]
        masks = {text(kind): kinds == kind for kind in set(kinds.tolist())}
    return source.labelled(RowLabels(RowNames.of(rows)), names=texts(columns[()]), masks=masks)


def _compressed(group: Any) -> Compressed:
    return Compressed(*(open_store(group[part]) for part in ("data", "indices", "indptr")))


def _shape(item: Any) -> tuple[int, ...]:
    if isinstance(item, h5py.Dataset):
        return item.shape or ()
    return tuple(map(int, item.attrs.get("shape", item.attrs.get("h5sparse_shape", ()))))


def _index(frame: Any) -> Any:
    if not isinstance(frame, h5py.Group):
        return None
    index = frame.get(text(frame.attrs.get("_index", "_index")))
    return index.get("values") if isinstance(index, h5py.Group) else index  # a nullable array is a group
