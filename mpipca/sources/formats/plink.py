"""PLINK 1 filesets, whose .bed is read in place, two bits for a genotype."""

import os
from collections.abc import Iterator, Sequence
from copy import copy
from pathlib import Path

import numpy as np

from mpipca.arrays import SINGLE, Array, Index, spans
from mpipca.errors import InputError, require, warn
from mpipca.kernels.values.genotypes import PER_BYTE, Genotypes, bytes_for
from mpipca.labels.features import Features
from mpipca.labels.variants import Variants, Words
from mpipca.sources.base import Layout, Request, Source, Stamp
from mpipca.sources.formats.plink_tables import People, read_bim
from mpipca.sources.stores.base import RawStore
from mpipca.units import MIB, count

_BY_VARIANT = b"\x6c\x1b\x01"
_BY_PERSON = b"\x6c\x1b\x00"
_CHUNK_BYTES = 32 * MIB  # of the people who are read together, which takes a call for each variant
_CHUNK_RUNS = 16, 4096  # bytes of each variant in such a chunk
_PIECE_BYTES = 8 * MIB  # that are held while people are picked from them
_PROBED_VARIANTS = 64  # whose padding is compared
_SPARSEST = 3  # of a range of variants, one in so many must be wanted for it to be read whole


class Filesets(Source):
    """One fileset, or several with the same people whose variants lie side by side."""

    dtype = SINGLE

    def __init__(
        self,
        name: str,
        stamps: tuple[Stamp, ...],
        stores: list[RawStore],
        people: People,
        ids: Words,
        variants: Variants,
    ) -> None:
        self.name = name
        self.stamps = stamps
        self.n_rows = people.count
        self._stores = stores
        self._people = people
        self._edges = np.cumsum([0, *(store.shape[0] for store in stores)])
        self.features = Features((len(ids),), ids, labels=variants.labels(ids), variants=variants)
        self.row_labels = people.labels
        chunk = min(self.n_rows, PER_BYTE * int(np.clip(_CHUNK_BYTES // len(ids), *_CHUNK_RUNS)))
        self.layout = Layout("PLINK 1, two bits a genotype", chunk, 1, files=len(stores), genotype_rows=chunk)

    @classmethod
    def beside(cls, parts: Sequence[Source]) -> "Filesets":
        """The source of several filesets' variants together."""
        filesets = [part for part in parts if isinstance(part, Filesets)]
        for other in (part for part in parts if not isinstance(part, Filesets)):
            raise InputError(f"{other.name} is no PLINK fileset, unlike {filesets[0].name}. Give one kind.")
        first = filesets[0]
        for part in filesets:
            require(
                part._people.digest == first._people.digest,
                f"{part.name} and {first.name} do not hold the same people in the same order, so they "
                "cannot lie side by side. Join them with plink --merge-list, or cut them with plink2 --keep.",
            )
        ids = Words(name for part in filesets for name in part.features.names or ())
        variants = Variants.joined([own for part in filesets if (own := part.features.variants)])
        stores = [store for part in filesets for store in part._stores]
        stamps = tuple(stamp for part in filesets for stamp in part.stamps)
        _warn_of_repeats([set(part.features.names or ()) - {"."} for part in filesets])
        return cls(f"{first.name} and {len(parts) - 1:,} more", stamps, stores, first._people, ids, variants)

    def read(self, rows: Index, columns: Index | None = None) -> Genotypes:
        columns = slice(0, self.features.count) if columns is None else columns
        wanted = np.arange(columns.start, columns.stop) if isinstance(columns, slice) else columns
        if (np.diff(wanted) <= 0).any():
            rising, places = np.unique(wanted, return_inverse=True)
            return self.read(rows, rising)[:, places]
        people = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        skipped = int(people[0]) - int(people[0]) % PER_BYTE
        n_people = int(people[-1]) + 1 - skipped
        own_bytes = slice(skipped // PER_BYTE, bytes_for(skipped + n_people))
        most = len(wanted) if len(people) == n_people else _PIECE_BYTES // bytes_for(n_people)
        pieces = (_of_store(*run, own_bytes, n_people) for run in self._runs(wanted, most))
        return Genotypes.beside(
            [piece[people - skipped] if len(people) < n_people else piece for piece in pieces]
        )

    def _runs(self, wanted: Array, most: int) -> Iterator[tuple[RawStore, Array]]:
        """Each store with at most so many of the variants at a time, by their numbers there."""
        cuts = wanted.searchsorted(self._edges)
        for number in np.flatnonzero(np.diff(cuts)):
            store = copy(self._stores[number])  # which closes its own file
            for part in spans(cuts[number], cuts[number + 1], most):
                yield store, wanted[part] - self._edges[number]


def _of_store(store: RawStore, variants: Array, own_bytes: slice, n_people: int) -> Genotypes:
    first = int(variants[0])
    stop = int(variants[-1]) + 1
    has_all_people = own_bytes == slice(0, store.shape[1])
    if has_all_people and stop - first <= _SPARSEST * len(variants):
        return Genotypes(store.slab(first, stop), n_people, variants - first)
    return Genotypes(store.rows(variants, own_bytes), n_people)


def open_plink(request: Request) -> Source:
    """The source of the fileset that a .bed belongs to."""
    path, options = request.path, request.options
    require(
        options.sample_axis in (None, 0) and request.dataset is None,
        f"{path} holds one matrix, whose samples are its people. Leave out --sample-axis and --dataset.",
    )
    with open(path, "rb") as file:
        head = file.read(len(_BY_VARIANT))
    remake = f"plink --bfile {Path(path).with_suffix('')} --make-bed --out new"
    require(head != _BY_PERSON, f"{path} has PLINK's old layout, person by person. Rewrite it: {remake}")
    require(
        head == _BY_VARIANT,
        f"{path} does not start as a PLINK .bed does. It may hold genomic intervals, be compressed, or be "
        f"from before PLINK 1.0. For the last, rewrite it: {remake}",
    )
    encoding = options.encoding or "utf-8-sig"
    bed = Stamp.of(path)
    bim = _companion(path, ".bim")
    fam = _companion(path, ".fam")
    ids, variants = read_bim(bim, encoding, request.workspace.team)
    people = People.of(fam, encoding)
    shape = len(ids), bytes_for(people.count)
    size = len(_BY_VARIANT) + shape[0] * shape[1]
    require(
        bed.size == size,
        f"{path} has {bed.size:,} bytes, but the {count(shape[0], 'variant')} of its .bim and the "
        f"{people.count:,} people of its .fam take {size:,}. It is cut short, or the three files "
        "do not belong together. Copy or make them again.",
    )
    store = RawStore(bed, len(_BY_VARIANT), shape, np.dtype(np.uint8))
    _warn_of_further_people(path, store, people.count)
    return Filesets(path, (bed, bim, fam), [store], people, ids, variants)


def _warn_of_further_people(path: str, store: RawStore, n_people: int) -> None:
    """Warn if the padding after the last person differs between variants: the .fam may have lost lines."""
    if used := n_people % PER_BYTE:
        variants = np.arange(min(_PROBED_VARIANTS, store.shape[0]))
        padding = copy(store).rows(variants, slice(store.shape[1] - 1, store.shape[1])) >> 2 * used
        if (padding != padding[0]).any():
            warn(
                f"{path} seems to hold genotypes past the {n_people:,} people of its .fam. If that has lost "
                "lines, people may have the wrong names. Check that the two belong together."
            )


def _companion(path: str, suffix: str) -> Stamp:
    companion = Path(path).with_suffix(suffix.upper() if Path(path).suffix.isupper() else suffix)
    require(os.path.isfile(companion), f"{path} needs {companion} beside it. Copy or link that file there.")
    return Stamp.of(companion)


def _warn_of_repeats(ids: list[set[str]]) -> None:
    if repeats := sum(map(len, ids)) - len(set().union(*ids)):
        warn(
            f"{count(repeats, 'ID')} of variants came before in another fileset, and those variants count "
            "again. Give each chromosome once."
        )
