"""An HDF5 dataset as a store, checked for the holes that HDF5 would silently fill with zeros."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import h5py

from mpipca.arrays import Array
from mpipca.errors import InputError, require, warn
from mpipca.sources.base import Stamp
from mpipca.sources.stores.base import Box, RawStore, Store
from mpipca.sources.stores.inflating import Inflater, has_plain_type
from mpipca.storage import hdf5

_FIRST_PLUGIN_FILTER = 256  # HDF5 keeps the lower numbers for its own


def open_store(dataset: Any) -> Store:
    """The store of a dataset.

    Contiguous plain values are read without HDF5, which is several times faster.
    """
    offset = dataset.id.get_offset() if dataset.id.get_storage_size() else None
    if offset is not None and not dataset.external and has_plain_type(dataset):
        return RawStore(Stamp.of(dataset.file.filename), offset, dataset.shape, dataset.dtype)
    return HDF5Store(dataset)


class HDF5Store(Store):
    """A dataset that is chunked, virtual or external, or whose type HDF5 must convert."""

    def __init__(self, dataset: Any) -> None:
        self._path = os.path.abspath(dataset.file.filename)
        self._name = dataset.name
        self._open: Any = None
        self._inflater = Inflater.of(dataset)
        self.shape = dataset.shape + dataset.dtype.shape  # items may be arrays
        self.dtype = dataset.dtype.base
        self._chunks = (1,) * dataset.ndim
        self._needs_plugins = False
        files = {self._path}
        filters = set()
        external = set()
        for stored in _stored_datasets(dataset, depth=0):
            _warn_of_holes(stored)
            files.add(os.path.abspath(stored.file.filename))
            filters |= self._filters(stored)
            external |= _external_files(stored)
            if stored.chunks and stored.ndim == dataset.ndim:
                self._chunks = tuple(map(max, self._chunks, stored.chunks))
        self.stamps = tuple(Stamp.of(path) for path in sorted(files))
        self.stamps += tuple(Stamp.of(path, is_external=True) for path in sorted(external))
        chunking = f"chunks of {dataset.chunks}" if dataset.chunks else "plain"
        kind = "virtual" if dataset.is_virtual else chunking
        self.layout = ", ".join([kind, *sorted(filters)])

    def chunk(self, axis: int) -> int:
        return self._chunks[axis] if axis < len(self._chunks) else self.shape[axis]

    def read(self, box: Box) -> Array:
        try:
            with hdf5.read_errors(self._path):
                dataset = self._open
                if dataset is None:
                    if self._needs_plugins:
                        hdf5.register_filters()
                    dataset = self._open = hdf5.open_for_reading(self._path)[self._name]
                values = self._inflater.read(dataset, box) if self._inflater else None
                if values is not None:
                    return values
                items: Any = hdf5.read_box(dataset, box[: dataset.ndim])
                return items[..., *box[dataset.ndim :]]
        except InputError:
            for stamp in self.stamps:
                stamp.check()
            raise

    def release(self) -> None:
        self._open = None  # not closed, since another thread may be reading; the last user closes it

    def _filters(self, dataset: Any) -> set[str]:
        properties = dataset.id.get_create_plist()
        names = set()
        for code, _, _, description in map(properties.get_filter, range(properties.get_nfilters())):
            name = hdf5.text(description).partition(";")[0] or f"filter {code}"
            if code >= _FIRST_PLUGIN_FILTER:
                hdf5.register_filters()
                self._needs_plugins = True
            require(
                h5py.h5z.filter_avail(code),
                f"{self._path} is compressed with {name} (HDF5 filter {code}), which is not installed. "
                "Point HDF5_PLUGIN_PATH to that filter, or save the file with another.",
            )
            names.add(name)
        return names


def _stored_datasets(dataset: Any, depth: int) -> Iterator[Any]:
    """The dataset itself or, if it is virtual, those that hold its values."""
    if not dataset.is_virtual:
        yield dataset
        return
    owner = dataset.file.filename
    require(depth < 16, f"The virtual dataset in {owner} refers to itself. Build it again.")
    mappings = dataset.virtual_sources()
    if any(_is_unlimited(mapping.vspace) for mapping in mappings):
        raise InputError(
            f"The virtual dataset in {owner} can grow without limit, so its source files cannot be "
            "checked. Give those files as the inputs instead."
        )
    if sum(mapping.vspace.get_select_npoints() for mapping in mappings) < dataset.size:
        warn(f"Parts of the virtual dataset in {owner} have no source, and read as {dataset.fillvalue}.")
    for file_name, name in dict.fromkeys((mapping.file_name, mapping.dset_name) for mapping in mappings):
        path = _find_virtual_source(owner, file_name.replace("%%", "%"))
        with hdf5.open_for_reading(path) as file:
            require(
                isinstance(file.get(name), h5py.Dataset),
                f"The virtual dataset in {owner} needs {name!r} in {path}, which is not there. Restore it.",
            )
            own = [one for one in mappings if (one.file_name, one.dset_name) == (file_name, name)]
            spaces = [one.src_space for one in own]
            sizes = [one.vspace.get_select_npoints() for one in own]
            require(
                all(map(partial(_lies_in, file[name]), spaces, sizes)),
                f"The virtual dataset in {owner} needs more of {name!r} than {path} holds. "
                "Restore that file.",
            )
            yield from _stored_datasets(file[name], depth + 1)


def _lies_in(dataset: Any, space: Any, size: int) -> bool:
    """Whether a selection of so many values lies within a dataset. HDF5 would read zeros past its end."""
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS:
        return bool(size <= dataset.size)
    corner = space.get_select_bounds()[1]
    return all(last < length for last, length in zip(corner, dataset.shape, strict=False))


def _external_files(dataset: Any) -> set[str]:
    """The paths of a dataset's raw files.

    One that is missing or short is refused, as it would read as zeros.
    """
    owner = dataset.file.filename
    paths = set()
    needed = dataset.nbytes
    prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
    for name, offset, size in dataset.external or ():
        path = os.path.join(prefix, name)
        size = min(size, needed)
        require(
            not size or (os.path.exists(path) and os.path.getsize(path) >= offset + size),
            f"{owner} keeps its values in {path}, which is missing or too short. Restore that file.",
        )
        paths |= {path} if size else set()
        needed -= size
    return paths


def _is_unlimited(space: Any) -> bool:
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    return any(h5py.h5s.UNLIMITED in numbers for numbers in space.get_regular_hyperslab())


def _find_virtual_source(owner: str, name: str) -> str:
    """The path of a virtual dataset's source file, sought where HDF5 seeks it."""
    if name == ".":
        return owner
    folder = os.path.dirname(os.path.abspath(owner))
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", folder).split(":")
    relative = os.path.basename(name) if os.path.isabs(name) else name
    places = [os.path.join(prefix, relative) for prefix in (*filter(None, prefixes), folder, "")]
    for place in ([name] if os.path.isabs(name) else []) + places:
        if os.path.exists(place):
            return place
    raise InputError(
        f"The virtual dataset in {owner} needs {name}, which is missing; its rows would read as zeros. "
        "Restore that file."
    )


def _warn_of_holes(dataset: Any) -> None:
    if what := hdf5.unwritten_part(dataset):
        warn(
            f"{dataset.file.filename}: {what} never written; those values read as {dataset.fillvalue}. "
            "Check that the program that made the file finished."
        )
