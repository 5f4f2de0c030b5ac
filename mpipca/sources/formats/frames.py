"""pandas frames in HDF5, fixed or table, and other tables of records.

pandas and PyTables unpickle a file's attributes, which can run code, so these are read with h5py.
"""

import pickletools
import re
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, Matrix
from mpipca.errors import InputError, require
from mpipca.labels.features import Features
from mpipca.labels.rows import Label, RowLabels
from mpipca.sources.base import (
    Layout,
    RangeSource,
    Request,
    Source,
    check_not_empty,
    choose_array,
    require_table,
)
from mpipca.sources.stores.base import Store
from mpipca.sources.stores.containers import StoredLabel
from mpipca.sources.stores.hdf5 import HDF5Store, open_store
from mpipca.storage.hdf5 import is_flagged, register_filters, text, texts

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LITERALS = ("INT", "LONG", "FLOAT", "STRING", "UNICODE")
_PICKLED_NAMES = (
    "This pandas table names its columns with Python objects, which mpipca does not unpickle. "
    "Save it with text for names: frame.rename(columns=str)."
)


@dataclass(frozen=True)
class ColumnGroup:
    """Columns of one type that are stored together, and their places in the frame."""

    store: Store
    member: str | None
    places: list[int]


class FrameSource(RangeSource):
    """A table whose numeric columns lie in groups. Its other columns read as gaps."""

    kind = "table"

    def __init__(self, name: str, columns: list[str], groups: list[ColumnGroup], request: Request) -> None:
        require_table(request)
        require(groups, f"{name} has no numeric column. Check that it is the right table.")
        self.name = name
        self._groups = groups
        first = groups[0].store
        self.n_rows = first.shape[0]
        check_not_empty(name, (self.n_rows, len(columns)))
        types = [(one.store.dtype[one.member] if one.member else one.store.dtype).base for one in groups]
        self.dtype = SINGLE if all(np.can_cast(dtype, SINGLE) for dtype in types) else DOUBLE
        self.stamps = first.stamps
        self.layout = Layout(f"table, {first.layout}", first.chunk(0))
        others = sorted(set(range(len(columns))).difference(*(group.places for group in groups)))
        self.features = Features((len(columns),), columns, text_columns=others)

    def _range(self, start: int, stop: int) -> Matrix:
        rows = np.full((stop - start, self.features.count), np.nan, self.dtype)
        slabs = {store: store.slab(start, stop) for store in {group.store for group in self._groups}}
        for group in self._groups:
            slab = slabs[group.store]
            rows[:, group.places] = (slab[group.member] if group.member else slab).reshape(len(rows), -1)
        return rows

    def release(self) -> None:
        for group in self._groups:
            group.store.release()


def pandas_frames(file: Any) -> dict[str, Any]:
    """The groups of an HDF5 file that hold a frame, by their names."""
    frames = {}

    def visit(name: str, item: Any) -> None:
        if text(item.attrs.get("pandas_type")) in ("frame", "frame_table") and "/meta/" not in name:
            frames[name] = item

    file.visititems(visit)
    return frames


def open_pandas(frames: dict[str, Any], request: Request) -> Source:
    """The source of one of a file's `pandas_frames`."""
    register_filters()  # pandas compresses the column names too
    titles = {name: _column_names(frame) for name, frame in frames.items()}
    name = choose_array(
        request, {name: (_length(frame), len(titles[name])) for name, frame in frames.items()}
    )
    frame = frames[name]
    label = f"{request.path}:{name}"
    places = {title: place for place, title in enumerate(titles[name])}
    require(len(places) == len(titles[name]), f"{label} has two columns of one name. Rename one.")
    groups, row_labels = _of_table(frame, places) if "table" in frame else _of_fixed(frame, places, label)
    return FrameSource(label, titles[name], groups, request).labelled(row_labels)


def _of_table(frame: Any, places: dict[str, int]) -> tuple[list[ColumnGroup], RowLabels]:
    """The numeric columns and the labels of a frame in pandas' format "table"."""
    table = frame["table"]
    store = HDF5Store(table)
    levels = frame.attrs.get("levels")
    index_levels = _names(levels) if isinstance(levels, bytes) else []  # a MultiIndex is stored as columns
    index_member, *members = table.dtype.names
    groups = []
    text_columns = {}
    for member in members:
        declared = text(table.attrs[f"{member}_dtype"])
        names = _names(table.attrs[f"{member}_kind"])
        is_coded = "category" in text(table.attrs.get(f"{member}_meta"))
        is_number = declared.startswith(("float", "int", "uint", "bool")) and not is_coded
        if is_number and names[0] not in index_levels:
            groups.append(ColumnGroup(store, member, [places[name] for name in names]))
        elif declared.startswith(("bytes", "string", "str")) and not table.dtype[member].shape:
            text_columns[names[0]] = StoredLabel.of(table, member)
    # The pickled settings name a zone, unless the entry "tz" holds None.
    has_zone = b"tz" in re.sub(rb"Vtz\n(p\d+\n)?N", b"", bytes(frame.attrs.get("info", b"")))
    row_names = _index(StoredLabel.of(table, index_member), table.attrs.get("index_kind"), has_zone)
    return groups, RowLabels(row_names, columns=text_columns)


def _of_fixed(frame: Any, places: dict[str, int], label: str) -> tuple[list[ColumnGroup], RowLabels]:
    """The same for its format "fixed", which has a block for each type."""
    groups = []
    for number in range(int(frame.attrs["nblocks"])):
        values = frame[f"block{number}_values"]
        is_numeric = isinstance(values, h5py.Dataset) and values.dtype.kind in "biuf"
        if is_numeric and "value_type" not in values.attrs:
            require(is_flagged(values, "transposed"), f"{label} is in a very old layout. Save it again.")
            names = _axis_names(frame, f"block{number}_items")
            groups.append(ColumnGroup(open_store(values), None, [places[name] for name in names]))
    row_names = None
    if index := frame.get("axis1"):
        row_names = _index(StoredLabel.of(index), index.attrs.get("kind"), "tz" in index.attrs)
    return groups, RowLabels(row_names)


@dataclass(frozen=True)
class _Dates:
    numbers: Label
    dtype: str

    def read(self, start: int, stop: int) -> Array:
        return self.numbers.read(start, stop).astype(self.dtype)


def _index(stored: Label, kind: object, has_zone: bool) -> Label | None:
    """An index of text or dates. A time zone is pickled, so such dates are not read."""
    if text(kind).startswith("datetime64") and not has_zone:
        return _Dates(stored, text(kind) if "[" in text(kind) else "M8[ns]")
    return stored if text(kind) == "string" else None


def open_records(dataset: Any, request: Request) -> Source:
    """The source of a dataset of a compound type, whose numeric members are the columns."""
    label = f"{request.path}:{dataset.name.strip('/')}"
    store = HDF5Store(dataset)
    require(
        dataset.ndim == 1, f"{label} holds records in {dataset.ndim} axes. Store a numeric array instead."
    )
    columns: list[str] = []
    groups = []
    for member in dataset.dtype.names:
        dtype = dataset.dtype[member]
        names = [f"{member}_{i}" for i in range(np.prod(dtype.shape))] if dtype.shape else [member]
        if dtype.base.kind in "biuf":
            groups.append(ColumnGroup(store, member, list(range(len(columns), len(columns) + len(names)))))
        columns += names
    return FrameSource(label, columns, groups, request)


def _length(frame: Any) -> int:
    return len(next(frame[name] for name in ("table", "axis1", "axis1_label0") if name in frame))


def _column_names(frame: Any) -> list[str]:
    if "table" in frame:
        return [_joined(label) for label in _literal(frame.attrs["non_index_axes"])[0][1]]
    return _axis_names(frame, "axis0")


def _axis_names(frame: Any, axis: str) -> list[str]:
    if axis in frame:
        require(frame[axis].dtype.kind != "O", _PICKLED_NAMES)
        return texts(frame[axis][()])
    numbers = range(int(frame.attrs[f"{axis}_nlevels"]))
    levels = [texts(frame[f"{axis}_level{i}"][()][frame[f"{axis}_label{i}"][()]]) for i in numbers]
    return [_joined(label) for label in zip(*levels, strict=True)]


def _names(pickled: bytes) -> list[str]:
    return [_joined(label) for label in _literal(pickled)]


def _joined(label: Any) -> str:
    return "/".join(map(str, label)) if isinstance(label, tuple) else str(label)


def _literal(pickled: bytes) -> Any:
    """The lists, tuples, text and numbers that a pickle spells out. Nothing in it is imported or called."""
    stack: list[Any] = []
    marks, memo = [], {}
    for code, argument, _ in pickletools.genops(bytes(pickled)):
        if code.name in _LITERALS or code.name in _CONSTANTS:
            stack.append(_CONSTANTS.get(code.name, argument))
        elif code.name == "MARK":
            marks.append(len(stack))
        elif code.name in ("LIST", "TUPLE"):
            start = marks.pop()
            stack[start:] = [stack[start:] if code.name == "LIST" else tuple(stack[start:])]
        elif code.name == "APPEND":
            stack[-2].append(stack.pop())
        elif code.name == "PUT":
            memo[argument] = stack[-1]
        elif code.name == "GET":
            stack.append(memo[argument])
        elif code.name != "STOP":
            raise InputError(_PICKLED_NAMES)
    return stack[-1]
