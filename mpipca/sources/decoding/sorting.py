"""Sparse entries in any order, sorted into compressed rows by all cores, through temporary files.

First each core puts its share of the entries into bins of rows. Then each collects some bands of bins.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Protocol

import numpy as np

from mpipca.arrays import Array, DType, Span, spans
from mpipca.errors import require
from mpipca.sources.base import Source
from mpipca.sources.stores.base import Store, joined_files, spilled
from mpipca.storage.atomic import write_errors
from mpipca.storage.workspace import Workspace
from mpipca.units import format_size

_SORTING_BYTES = 64  # per stored value, while they are sorted by rows
_BINS = 4096  # of rows; their numbers fit in 16 bits, which NumPy sorts by radix
_EDGE = np.dtype(np.int64)
_LEAST_ENTRIES = 2**18  # entries that repay a core's messages and files

Entries = tuple[Array, Array, Array]  # rows, columns and values


class Pieces(Protocol):
    """Entries that can be read in parts, each by another core."""

    def parts(self, most: int, size: int) -> Sequence[Iterable[Entries]]:
        """At most so many parts, whose pieces have at most about `size` entries."""

    def check(self, parts: Sequence[Iterable[Entries]]) -> None:
        """Refuse the parts, which have been read, if they are not the whole."""


@dataclass(frozen=True)
class _Sorter:
    """The two stages of the sort, as tasks for a `Team`."""

    name: str
    shape: tuple[int, int]
    is_transposed: bool
    entry: DType

    @property
    def bin_rows(self) -> int:
        return -(-self.shape[0] // _BINS)

    def binned(
        self, _: object, task: tuple[Iterable[Entries], Path]
    ) -> tuple[Iterable[Entries], list[int], Array]:
        """Write each piece after its bins' edges. Returns the part, those places and the bins' sizes."""
        part, path = task
        places = []
        sizes = np.zeros(_BINS, np.int64)
        with write_errors(path), path.open("wb") as file:
            for first, second, values in part:
                rows, columns = (second, first) if self.is_transposed else (first, second)
                rows = checked_indices(self.name, rows, self.shape[0])
                columns = checked_indices(self.name, columns, self.shape[1])
                bins = (rows.astype(np.int64) // self.bin_rows).astype(np.uint16)
                counts = np.bincount(bins, minlength=_BINS)
                places.append(file.tell())
                file.write(np.concatenate([[0], counts.cumsum()], dtype=_EDGE).data)
                entries = np.rec.fromarrays((rows, columns, values), self.entry)
                file.write(entries[np.argsort(bins, kind="stable")].tobytes())
                sizes += counts
        return part, places, sizes

    def collected(
        self, pieces: list[tuple[Path, int]], _: object, task: tuple[list[Span], Path, Path]
    ) -> Array:
        """Write the values and the columns of some bands of bins. Returns the sizes of their rows."""
        bands, values_path, columns_path = task
        sizes = []
        with write_errors(values_path), values_path.open("wb") as values, columns_path.open("wb") as columns:
            for low, high in bands:
                band = np.concatenate(
                    [np.empty(0, self.entry), *(self._read(*at, low, high) for at in pieces)]
                )
                first, last = (min(edge * self.bin_rows, self.shape[0]) for edge in (low, high))
                order = np.argsort(band["row"], kind="stable")
                values.write(band["value"][order].data)
                columns.write(band["column"][order].data)
                sizes.append(np.bincount(band["row"] - first, minlength=last - first))
        return np.concatenate(sizes)

    def _read(self, path: Path, place: int, low: int, high: int) -> Array:
        edges = np.fromfile(path, _EDGE, _BINS + 1, offset=place)
        start = place + edges.nbytes + int(edges[low]) * self.entry.itemsize
        return np.fromfile(path, self.entry, int(edges[high] - edges[low]), offset=start)


def sorted_by_rows(
    source: Source, pieces: Pieces, is_transposed: bool, workspace: Workspace
) -> tuple[Store, Store, Store]:
    """Sort a source's entries into the three arrays of compressed rows: values, columns and pointers."""
    n, d = source.n_rows, source.features.count
    has_room = 8 * n <= 4 * workspace.memory
    require(has_room, f"{source.name} declares {n:,} rows. Give --memory {format_size(2 * n)}.")
    index_type = np.dtype(np.int32 if max(n, d) < 2**31 else np.int64)
    entry_type = np.dtype([("row", index_type), ("column", index_type), ("value", source.dtype)])
    sorter = _Sorter(source.name, (n, d), is_transposed, entry_type)
    at_once = min(2**24, max(2**16, workspace.memory // _SORTING_BYTES))
    n_parts = int(np.clip(n * source.values_per_row // _LEAST_ENTRIES, 1, workspace.team.ranks))

    tasks = [(part, workspace.new_file(".bin")) for part in pieces.parts(n_parts, at_once // 4)]
    parts, places, bin_sizes = zip(*workspace.team.map(sorter.binned, tasks), strict=True)
    pieces.check(parts)
    paths = [path for _, path in tasks]
    binned = [(path, place) for path, in_file in zip(paths, places, strict=True) for place in in_file]

    dealt = _dealt_bands(np.sum(bin_sizes, axis=0), at_once, n_parts)
    value_files = [workspace.new_file(".bin") for _ in dealt]
    column_files = [workspace.new_file(".bin") for _ in dealt]
    outputs = list(zip(dealt, value_files, column_files, strict=True))
    row_sizes = workspace.team.map(partial(sorter.collected, binned), outputs)
    for path in paths:
        path.unlink()

    counts = [int(sizes.sum()) for sizes in row_sizes]
    return (
        joined_files(value_files, counts, (), source.dtype),
        joined_files(column_files, counts, (), index_type),
        spilled(workspace, np.concatenate([[0], *row_sizes]).cumsum()),
    )


def _dealt_bands(bin_sizes: Array, at_once: int, most_cores: int) -> list[list[Span]]:
    """For each core, its bands: ranges of bins that hold about `at_once` entries, or fewer."""
    ends = bin_sizes.cumsum()
    band_size = max(1, min(at_once, -(-ends[-1] // most_cores)))
    cuts = ends.searchsorted(range(band_size, ends[-1], band_size))
    bands = list(pairwise(np.unique([0, *cuts, _BINS]).tolist()))
    cores = min(most_cores, len(bands))
    return [bands[len(bands) * core // cores : len(bands) * (core + 1) // cores] for core in range(cores)]


def checked_indices(name: str, indices: Array, limit: int) -> Array:
    """The indices, once they are known to lie below the limit. SciPy would trust them, and crash."""
    are_within = not indices.size or 0 <= indices.min() <= indices.max() < limit
    require(are_within, damage(name, "an index lies outside its shape"))
    return indices


def damage(name: str, what: str) -> str:
    """The message for a damaged sparse matrix."""
    return f"The sparse matrix {name} is damaged: {what}. Write it again."


@dataclass(frozen=True)
class StoredPieces:
    """The `Pieces` of entries that lie in arrays, of which any range can be read."""

    read: Callable[[slice], Entries]
    start: int
    stop: int
    size: int = 1

    def parts(self, most: int, size: int) -> Sequence[Iterable[Entries]]:
        n_parts = spans(self.start, self.stop, -(-(self.stop - self.start) // most))
        return [StoredPieces(self.read, part.start, part.stop, size) for part in n_parts] or [()]

    def check(self, parts: Sequence[Iterable[Entries]]) -> None:
        """The arrays' lengths have been checked."""

    def __iter__(self) -> Iterator[Entries]:
        return map(self.read, spans(self.start, self.stop, self.size))
