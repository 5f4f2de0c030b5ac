"""Genotypes as PLINK packs them, two bits each: a matrix of people by variants that is never expanded whole.

Each compiled loop has its NumPy twin beside it.
"""

import copy
import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, DType, spans
from mpipca.kernels import compiled
from mpipca.kernels.compiled import address, addresses, integers
from mpipca.kernels.scratch import lazy

PER_BYTE = 4  # genotypes
GAP = 1  # the code
_LOW_BITS = 0x55  # of the four people in a byte
_COPIES = np.array([2, np.nan, 1, 0])  # of the counted allele, by code
_SHIFTS = np.arange(0, 8, 2, dtype=np.uint8)  # of each person in a byte
_WORD_PEOPLE = 32  # in 64 bits
_PIECE_VALUES = 2**18  # that NumPy unpacks at once


class _Structure(ctypes.Structure):
    _fields_ = addresses("packed", "starts") + integers("variants", "people")


class Genotypes:
    """A matrix (people, variants) of two-bit codes.

    People and variants can be picked as from an array. Any other use by NumPy decodes them.
    """

    def __init__(self, packed: Array, n_people: int, places: Array | None = None) -> None:
        """`packed` has a row of bytes for each variant, or for each of these `places` in it."""
        self._packed = packed
        self.n_people = n_people
        self._places = np.arange(len(packed)) if places is None else places
        self.fills: Array | None = None  # the value of each variant's gaps, if that is not NaN

    @classmethod
    def beside(cls, pieces: Sequence["Genotypes"]) -> "Genotypes":
        """The variants of all the pieces, which have the same people."""
        if len(pieces) == 1:
            return pieces[0]
        n_people = pieces[0].n_people
        edges = np.cumsum([piece.shape[1] for piece in pieces])
        packed = np.empty((edges[-1], bytes_for(n_people)), np.uint8)
        for piece, own in zip(pieces, np.split(packed, edges[:-1]), strict=True):
            own[...] = piece.packed()
        return cls(packed, n_people)

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_people, len(self._places)

    @property
    def dtype(self) -> DType:
        return SINGLE if self.fills is None else DOUBLE

    @property
    def nbytes(self) -> int:
        return self._packed.nbytes + self._places.nbytes

    @property
    def values(self) -> Array:
        """What each code stands for, in a new array with a row for each variant."""
        values = np.tile(_COPIES, (self.shape[1], 1))
        if self.fills is not None:
            values[:, GAP] = self.fills
        return values

    @lazy
    def counts(self) -> Array:
        """How many people have each code, with a row for each variant."""
        counts = np.empty((self.shape[1], len(_COPIES)), np.int64)
        if kernels := compiled.active():
            kernels.call("count_genotypes", self.structure, counts)
            return counts
        for part, codes in self._pieces():
            counts[part] = np.transpose([(codes == code).sum(axis=1) for code in range(len(_COPIES))])
        return counts

    @property
    def gaps(self) -> Array:
        """How many NaN each variant has."""
        return self.counts[:, GAP] if self.fills is None else np.zeros(self.shape[1], np.int64)

    @property
    def commonest(self) -> Array:
        """Each variant's most frequent value. Only one without any has NaN."""
        values = self.values
        codes = np.where(np.isnan(values), 0.5, self.counts).argmax(axis=1)
        return values[np.arange(len(codes)), codes]

    def filled(self, fills: Array) -> "Genotypes":
        """The genotypes with a number for each variant in place of its gaps."""
        other = copy.copy(self)
        other.fills = fills if self.fills is None else self.fills
        return other

    def recounted(self, is_swapped: Array, is_absent: Array) -> "Genotypes":
        """The genotypes with the other allele counted in some variants, and with only gaps in others."""
        if not (is_swapped.any() or is_absent.any()):
            return self
        packed = self.packed()
        swapped = packed[is_swapped]
        is_homozygous = ~(swapped ^ swapped >> 1) & _LOW_BITS
        packed[is_swapped] = swapped ^ is_homozygous * 3
        packed[is_absent] = _LOW_BITS * GAP
        return Genotypes(packed, self.n_people)

    def packed(self) -> Array:
        """A new array with a row of bytes for each variant."""
        return self._packed[self._places, : bytes_for(self.n_people)]

    def joined(self, pieces: Sequence["Genotypes"]) -> "Genotypes":
        """The people of all the pieces, which have the same variants."""
        n_people = sum(piece.n_people for piece in pieces)
        start = 0
        packed = np.zeros((self.shape[1], bytes_for(n_people) + 1), np.uint8)
        for piece in pieces:
            own = piece.packed()
            first, people_before = divmod(start, PER_BYTE)
            own[:, -1:] &= 0xFF >> 2 * (-piece.n_people % PER_BYTE)  # other people may follow there
            packed[:, first : first + own.shape[1]] |= own << 2 * people_before
            packed[:, first + 1 : first + 1 + own.shape[1]] |= own >> 2 * (PER_BYTE - people_before)
            start += piece.n_people
        return self._holding(packed, n_people)

    def __getitem__(self, index: Any) -> Any:
        people, variants = index if isinstance(index, tuple) else (index, slice(None))
        if isinstance(people, int | np.integer):
            return np.asarray(self[people : people + 1, variants])[0]
        return self._of_variants(variants)._of_people(people)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.decode(self.values, np.empty(self.shape, self.dtype)), dtype)

    def decode(self, values: Array, out: Array) -> Array:
        """Fill a matrix that lies in either order, with these `values` for the codes."""
        values = np.ascontiguousarray(values, out.dtype)
        if kernels := compiled.active():
            steps = (step // out.itemsize for step in out.strides)
            kernels.call(f"decode_genotypes_float{8 * out.itemsize}", self.structure, values, out, *steps)
            return out
        for part, codes in self._pieces():
            out[:, part] = np.take_along_axis(values[part], codes, axis=1).T
        return out

    @property
    def structure(self) -> ctypes.Structure:
        """The genotypes as c/genotypes.h takes them."""
        starts = self._places.astype(np.int64) * self._packed.strides[0]
        structure = _Structure(address(self._packed), address(starts), len(starts), self.n_people)
        structure._arrays = self._packed, starts  # or they could be freed
        return structure

    def _of_variants(self, index: slice | Array) -> "Genotypes":
        """Some of the variants, whose bytes stay where they are. One may come twice."""
        other = Genotypes(self._packed, self.n_people, self._places[index])
        other.fills = None if self.fills is None else self.fills[index]
        if "counts" in vars(self):
            other.counts = self.counts[index]
        return other

    def _of_people(self, index: slice | Array) -> "Genotypes":
        """Some of the people. Their codes are copied, unless they are a range that starts at a whole byte."""
        if isinstance(index, slice) and index.indices(self.n_people) == (0, self.n_people, 1):
            return self
        chosen = np.arange(self.n_people)[index]
        steps = np.diff(chosen)
        first = int(chosen[0]) if chosen.size else 0
        if (steps == 1).all() and not first % PER_BYTE:
            return self._holding(self._packed[:, first // PER_BYTE :], len(chosen), self._places)
        if (kernels := compiled.active()) and (steps > 0).all():
            skipped = first - first % PER_BYTE
            span = self._of_people(slice(skipped, chosen[-1] + 1))
            words = np.empty((self.shape[1], len(chosen) // _WORD_PEOPLE + 1), np.uint64)
            work = np.empty(kernels.call("picking_words", span.n_people), np.uint64)
            kernels.call("pick_people", span.structure, chosen - skipped, len(chosen), work, words)
            return self._holding(words.view(np.uint8), len(chosen))
        packed = np.empty((self.shape[1], bytes_for(len(chosen))), np.uint8)
        for part in spans(0, len(packed), _PIECE_VALUES // len(chosen)):
            bytes_of_people = self._packed[self._places[part, None], chosen // PER_BYTE]
            packed[part] = _packed(bytes_of_people >> _SHIFTS[chosen % PER_BYTE] & 3)
        return self._holding(packed, len(chosen))

    def _holding(self, packed: Array, n_people: int, places: Array | None = None) -> "Genotypes":
        """Other people's genotypes for the same variants."""
        other = Genotypes(packed, n_people, places)
        other.fills = self.fills
        return other

    def _codes(self, variants: slice) -> Array:
        """A byte for each genotype, with a row for each of some variants."""
        packed = self._of_variants(variants).packed()
        return (packed[..., None] >> _SHIFTS & 3).reshape(len(packed), -1)[:, : self.n_people]

    def _pieces(self) -> Iterator[tuple[slice, Array]]:
        for part in spans(0, self.shape[1], _PIECE_VALUES // max(1, self.n_people)):
            yield part, self._codes(part)


def bytes_for(n_people: int) -> int:
    """The bytes of one variant."""
    return -(-n_people // PER_BYTE)


def _packed(codes: Array) -> Array:
    whole_bytes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % PER_BYTE)])
    return np.asarray(np.bitwise_or.reduce(whole_bytes.reshape(len(codes), -1, PER_BYTE) << _SHIFTS, axis=2))
