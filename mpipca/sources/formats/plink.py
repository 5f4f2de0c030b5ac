"""PLINK 1 filesets: genotypes in a .bed, their variants in a .bim, and their people in a .fam."""

import hashlib
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, Index, spans
from mpipca.errors import InputError, require, warn
from mpipca.kernels.genotypes import PER_BYTE, Genotypes, bytes_for
from mpipca.labels.features import Features
from mpipca.labels.rows import RowLabels
from mpipca.labels.variants import Variants
from mpipca.sources.base import Layout, Request, Source, Stamp
from mpipca.sources.formats.stores import RawStore
from mpipca.units import MIB, count

_BY_VARIANT, _BY_PERSON = b"\x6c\x1b\x01", b"\x6c\x1b\x00"
_BIM = np.dtype(
    [("chrom", "O"), ("id", "O"), ("centimorgans", "U1"), ("position", "f8"), ("alleles", "O", 2)]
)
_FAM = {"fid": 0, "iid": 1, "sex": 4, "phenotype": 5}
_CHUNK_BYTES = 32 * MIB  # of the people who are read together, which takes a call for each variant
_CHUNK_RUNS = 16, 4096  # bytes of each variant in such a chunk
_PIECE_BYTES = 8 * MIB  # that are held while people are picked from them
_PROBED_VARIANTS = 64
_SPARSEST = 3  # of a range of variants, one in so many must be wanted for it to be read whole


class Filesets(Source):
    """The same people in each. Their variants lie side by side."""

    dtype = SINGLE

    def __init__(self, stores: list[RawStore], people: "_Fam", ids: list[str], variants: Variants) -> None:
        self._stores, self._people, self.n_rows = stores, people, len(people.table)
        self._edges = np.array(list(accumulate((store.shape[0] for store in stores), initial=0)))
        self.name = stores[0].stamps[0].path
        self.features = Features((len(ids),), ids, labels=variants.labels(ids), variants=variants)
        labels = {name: _FamColumn(people, name) for name in _FAM}
        self.row_labels = RowLabels(labels["iid"], columns=labels, families=labels["fid"])
        chunk = min(self.n_rows, PER_BYTE * int(np.clip(_CHUNK_BYTES // len(ids), *_CHUNK_RUNS)))
        self.layout = Layout("PLINK 1, two bits a genotype", chunk, 1, files=len(stores), genotype_rows=chunk)

    @classmethod
    def beside(cls, parts: Sequence[Source]) -> "Filesets":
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
        ids = [name for part in filesets for name in part.features.names or ()]
        variants = Variants.joined([own for part in filesets if (own := part.features.variants)])
        whole = cls([store for part in filesets for store in part._stores], first._people, ids, variants)
        whole.name = f"{first.name} and {len(parts) - 1:,} more"
        whole.stamps = tuple(stamp for part in filesets for stamp in part.stamps)
        _warn_of_repeats([set(part.features.names or ()) - {"."} for part in filesets])
        return whole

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
    first, stop = int(variants[0]), int(variants[-1]) + 1
    has_all_people = own_bytes == slice(0, store.shape[1])
    if has_all_people and stop - first <= _SPARSEST * len(variants):
        return Genotypes(store.slab(first, stop), n_people, variants - first)
    return Genotypes(store.rows(variants, own_bytes), n_people)


def open_plink(request: Request) -> Source:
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
    bed, bim, fam = Stamp.of(path), _companion(path, ".bim"), _companion(path, ".fam")
    table, people = _table(bim, _BIM, encoding), _Fam.of(fam, encoding)
    shape = len(table), bytes_for(len(people.table))
    size = len(_BY_VARIANT) + shape[0] * shape[1]
    require(
        bed.size == size,
        f"{path} has {bed.size:,} bytes, but the {count(shape[0], 'variant')} of its .bim and the "
        f"{len(people.table):,} people of its .fam take {size:,}. It is cut short, or the three files "
        "do not belong together. Copy or make them again.",
    )
    variants = Variants.of(table["chrom"], table["position"].astype(np.int64), table["alleles"])
    store = RawStore(bed, len(_BY_VARIANT), shape, np.dtype(np.uint8))
    _require_no_further_people(path, store, len(people.table))
    source = Filesets([store], people, table["id"].tolist(), variants)
    source.name, source.stamps = path, (bed, bim, fam)
    return source


def _require_no_further_people(path: str, store: RawStore, n_people: int) -> None:
    """A .fam without its last few lines may fit the length. Padding is all alike, and people are not."""
    if used := n_people % PER_BYTE:
        variants = np.arange(min(_PROBED_VARIANTS, store.shape[0]))
        padding = copy(store).rows(variants, slice(store.shape[1] - 1, store.shape[1])) >> 2 * used
        require(
            (padding == padding[0]).all(),
            f"{path} has genotypes past the {n_people:,} people of its .fam, which must have lost lines. "
            "Copy or make both again.",
        )


@dataclass(frozen=True)
class _Fam:
    """Only a rank that needs the people's labels holds them."""

    stamp: Stamp
    encoding: str
    digest: str = ""  # of their IDs

    @property
    def table(self) -> Array:
        return _people(self.stamp, self.encoding)

    @classmethod
    def of(cls, stamp: Stamp, encoding: str) -> "_Fam":
        ids = _people(stamp, encoding)[:, :2].reshape(-1).tolist()
        return cls(stamp, encoding, hashlib.sha256(" ".join(ids).encode()).hexdigest())


@dataclass(frozen=True)
class _FamColumn:
    people: _Fam
    name: str

    def read(self, start: int, stop: int) -> Array:
        return _label(self.people, self.name)[start:stop]


@lru_cache(maxsize=1)
def _people(stamp: Stamp, encoding: str) -> Array:
    table = _table(stamp, np.dtype(object), encoding)
    require(
        table.shape[1] > max(_FAM.values()),
        f"{stamp.path} has {count(table.shape[1], 'column')}, and a .fam has six: FID, IID, two parents, "
        "sex and phenotype. Write it again.",
    )
    return table


@lru_cache(maxsize=len(_FAM))
def _label(people: _Fam, name: str) -> Array:
    """IDs stay text. The others are numbers, if all of their values are."""
    texts = people.table[:, _FAM[name]]
    if name in ("sex", "phenotype"):
        for dtype in (np.int64, DOUBLE):
            with suppress(ValueError, OverflowError):
                return np.where(texts == "NA", "nan", texts).astype(dtype)
    return texts


def _companion(path: str, suffix: str) -> Stamp:
    companion = Path(path).with_suffix(suffix.upper() if Path(path).suffix.isupper() else suffix)
    require(os.path.isfile(companion), f"{path} needs {companion} beside it. Copy or link that file there.")
    return Stamp.of(companion)


def _table(stamp: Stamp, dtype: np.dtype[Any], encoding: str) -> Array:
    stamp.check()
    try:
        with warnings.catch_warnings(action="ignore"), open(stamp.path, encoding=encoding) as lines:
            table = np.loadtxt(lines, dtype, comments=None, ndmin=1 if dtype.names else 2)
    except UnicodeError:
        raise InputError(f"{stamp.path} is not text in {encoding}. Give its --encoding.") from None
    except ValueError as error:
        raise InputError(
            f"{stamp.path} is not as PLINK writes it: {str(error).partition(';')[0].rstrip('.')}. "
            "It needs six columns, no header, and no spaces within a name."
        ) from None
    require(len(table), f"{stamp.path} is empty. Copy or make it again.")
    return table


def _warn_of_repeats(ids: list[set[str]]) -> None:
    if repeats := sum(map(len, ids)) - len(set().union(*ids)):
        warn(
            f"{count(repeats, 'ID')} of variants came before in another fileset, and those variants count "
            "again. Give each chromosome once."
        )
