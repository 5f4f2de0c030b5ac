"""mpipca's own files: named arrays and attributes in plain, versioned HDF5."""

import os
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import h5py
import numpy as np

from mpipca.errors import InputError, NewerFormat, listing, require
from mpipca.options import PathLike
from mpipca.storage import hdf5
from mpipca.storage.atomic import replacing
from mpipca.storage.migrations import FORMAT_VERSION, upgrade
from mpipca.version import __version__

_STAMP = {"format": "mpipca", "format_version": FORMAT_VERSION, "mpipca_version": __version__}


@dataclass
class Document:
    """The entries of one of mpipca's files.

    One that is None is not stored; text is a str, or a list of them.
    """

    kind: str
    attributes: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, Any] = field(default_factory=dict)
    path: PathLike = ""  # from which it was read

    def add(self, entries: Mapping[str, Any]) -> "Document":
        """Add entries, and return this document. Arrays, lists and all within a group become datasets."""
        for name, value in entries.items():
            is_dataset = isinstance(value, np.ndarray | list) or "/" in name
            (self.arrays if is_dataset else self.attributes)[name] = value
        return self

    def require_claimed(self, attributes: Iterable[str], arrays: Iterable[str]) -> None:
        """Refuse any entry but these, since to pass one over could change a result in silence."""
        strays = self.attributes.keys() - {*attributes, *_STAMP, "kind"}
        strays |= self.arrays.keys() - set(arrays)
        require(
            not strays,
            f"{self.path} holds {listing(sorted(strays))}, which this mpipca does not know. "
            "If you added that, remove it; if not, upgrade mpipca or make the file again.",
        )

    def save(self, path: PathLike, checksums: bool = False) -> None:
        """Write the file atomically."""
        with replacing(path) as temporary, hdf5.create(temporary) as file:
            self.write_into(file, checksums)

    @property
    def stamped_attributes(self) -> dict[str, Any]:
        """Its attributes, with those that tell the file's format, version and kind."""
        return {**self.attributes, **_STAMP, "kind": self.kind}

    def write_into(self, file: Any, checksums: bool = False) -> None:
        """Write all entries into an open HDF5 file."""
        for name, value in self.stamped_attributes.items():
            if value is not None:
                file.attrs[name] = _storable(value) if isinstance(value, str) else value
        for name, value in self.arrays.items():
            if isinstance(value, str | list):
                stored = _storable(value) if isinstance(value, str) else _all_storable(value)
                file.create_dataset(name, data=np.array(stored, object), dtype=h5py.string_dtype())
            elif value is not None:
                file.create_dataset(name, data=value, fletcher32=checksums and np.size(value) > 1)


class _Entries(dict[str, Any]):
    def __init__(self, path: PathLike) -> None:
        self._path = path

    def __missing__(self, name: str) -> NoReturn:
        raise InputError(f"{self._path} is damaged: it lacks {name!r}. Make it again.")


def kind_of(path: PathLike) -> str | None:
    """The kind of a file that mpipca wrote, or None for any other file."""
    with hdf5.read_errors(path):
        if not stat.S_ISREG(os.stat(path).st_mode) or not h5py.is_hdf5(path):
            return None
        with hdf5.open_for_reading(path) as file:
            return checked_kind(file, path)


def checked_kind(file: Any, path: PathLike) -> str | None:
    """As `kind_of`, for an open file. A format version that is too new is refused."""
    if hdf5.text(file.attrs.get("format")) != "mpipca":
        return None
    version = _plain(file.attrs["format_version"])
    if version > FORMAT_VERSION:
        raise NewerFormat(
            f"{path} has format version {version}, and this mpipca ({__version__}) reads up to "
            f"{FORMAT_VERSION}. Upgrade mpipca to open it."
        )
    return hdf5.text(file.attrs["kind"])


def load(
    path: PathLike, *kinds: str, only: tuple[str, ...] = ("",), cuts: Mapping[str, Any] | None = None
) -> Document:
    """Read a file of one of the given kinds, with the arrays whose names start as in `only`.

    `cuts` has an index for each array of which only a part is wanted.
    """
    with hdf5.read_errors(path):
        kind = kind_of(path)
        if kind is None or kind not in kinds:
            found = f"holds {kind!r}" if kind else "was not written by mpipca, or is damaged"
            raise InputError(
                f"{path} {found}; a file of kind {' or '.join(map(repr, kinds))} is needed here. "
                "Check the order of the arguments."
            )
        document = Document(kind, _Entries(path), _Entries(path), path)

        def read(name: str, item: Any) -> None:
            if isinstance(item, h5py.Dataset) and name.startswith(only):
                hdf5.require_whole(item)
                is_text = h5py.check_string_dtype(item.dtype)
                part = (cuts or {}).get(name, ...)
                document.arrays[name] = np.array(item.asstr()[()], object).tolist() if is_text else item[part]

        with hdf5.open_for_reading(path) as file:
            document.attributes.update((name, _plain(value)) for name, value in file.attrs.items())
            file.visititems(read)
        upgrade(kind, document.attributes, document.arrays)
        return document


def _plain(value: Any) -> Any:
    """An attribute as a plain value. NetCDF stores even one number as an array."""
    value = value.item() if isinstance(value, np.generic | np.ndarray) and value.size == 1 else value
    return hdf5.text(value) if isinstance(value, bytes) else value


def _all_storable(values: list[str]) -> list[str]:
    joined = "".join(values)
    return values if _storable(joined) == joined else [_storable(value) for value in values]


def _storable(value: str) -> str:
    """Text as HDF5 can hold it, without NUL and the stray bytes that a file name may have."""
    return value.encode(errors="backslashreplace").decode().replace("\0", "")
