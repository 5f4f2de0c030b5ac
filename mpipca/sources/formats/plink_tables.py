"""The text files of a PLINK fileset: its variants in a .bim, and its people in a .fam."""

import hashlib
import io
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, Array, Span
from mpipca.errors import InputError, require
from mpipca.labels.rows import RowLabels
from mpipca.labels.variants import Variants, Words
from mpipca.parallel.team import Team
from mpipca.sources.base import Stamp
from mpipca.sources.decoding.line_ranges import line_ranges, open_range
from mpipca.units import count

# A position is read as a float, since R writes 100000 as 1e+05.
_BIM = np.dtype(
    [("chrom", "O"), ("id", "O"), ("centimorgans", "U1"), ("position", "f8"), ("alleles", "O", 2)]
)
_FAM = {"fid": 0, "iid": 1, "sex": 4, "phenotype": 5}
_LEAST_BYTES = 2**16  # of a .bim for each rank


def read_bim(stamp: Stamp, encoding: str, team: Team) -> tuple[Words, Variants]:
    """The IDs of a .bim's variants, and all else about them. Every rank parses a part."""
    spans = line_ranges(stamp.path, 0, team.ranks, _LEAST_BYTES)
    try:
        parts = team.map(partial(_variants, stamp, encoding), spans)
    except InputError:  # only the whole file tells the number of the line
        parts = [_variants(stamp, encoding, None, (0, stamp.size))]
    return Words(chain.from_iterable(ids for ids, _ in parts)), Variants.joined([own for _, own in parts])


@dataclass(frozen=True)
class People:
    """The people of a .fam. Only a rank that needs their labels reads and holds those."""

    stamp: Stamp
    encoding: str
    count: int
    digest: str  # of their IDs

    @classmethod
    def of(cls, stamp: Stamp, encoding: str) -> "People":
        table = _fam.__wrapped__(stamp, encoding)  # which is not kept, as a fit seldom needs it
        ids = " ".join(table[:, [_FAM["fid"], _FAM["iid"]]].reshape(-1).tolist())
        return cls(stamp, encoding, len(table), hashlib.sha256(ids.encode()).hexdigest())

    @property
    def labels(self) -> RowLabels:
        columns = {name: _FamColumn(self, name) for name in _FAM}
        return RowLabels(columns["iid"], columns=columns, families=columns["fid"])


@dataclass(frozen=True)
class _FamColumn:
    people: People
    name: str

    def read(self, start: int, stop: int) -> Array:
        return _label(self.people, self.name)[start:stop]


def _variants(stamp: Stamp, encoding: str, _: object, span: Span) -> tuple[Words, Variants]:
    table = _table(stamp, span, _BIM, encoding)
    positions = table["position"].astype(np.int64)
    return Words(table["id"].tolist()), Variants.of(table["chrom"], positions, table["alleles"])


@lru_cache(maxsize=1)
def _fam(stamp: Stamp, encoding: str) -> Array:
    table = _table(stamp, (0, stamp.size), np.dtype(object), encoding)
    require(
        table.shape[1] > max(_FAM.values()),
        f"{stamp.path} has {count(table.shape[1], 'column')}, and a .fam has six: FID, IID, two parents, "
        "sex and phenotype. Write it again.",
    )
    return table


@lru_cache(maxsize=len(_FAM))
def _label(people: People, name: str) -> Array:
    """A column of the .fam. IDs stay text, and the others are numbers if all of their values are."""
    texts = _fam(people.stamp, people.encoding)[:, _FAM[name]]
    if name in ("sex", "phenotype"):
        for dtype in (np.int64, DOUBLE):
            with suppress(ValueError, OverflowError):
                return np.where(texts == "NA", "nan", texts).astype(dtype)
    return texts


def _table(stamp: Stamp, span: Span, dtype: np.dtype[Any], encoding: str) -> Array:
    stamp.check()
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # of an empty file
            io.TextIOWrapper(open_range(stamp.path, span), encoding) as lines,
        ):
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
