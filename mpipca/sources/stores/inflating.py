"""Reading deflated HDF5 chunks with libdeflate: several times as fast as HDF5, and outside h5py's lock."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import h5py
import numpy as np

from mpipca.arrays import Array, DType
from mpipca.kernels.compiled import unshuffle
from mpipca.sources.stores.base import Box

_SHUFFLE = h5py.h5z.FILTER_SHUFFLE
_DEFLATE = h5py.h5z.FILTER_DEFLATE
_LEAST_CHUNK_BYTES = 2**12  # HDF5's own loop is faster over smaller chunks


@dataclass(frozen=True)
class Inflater:
    """The reader of one dataset's deflated chunks."""

    chunks: tuple[int, ...]
    dtype: DType
    is_shuffled: bool

    @classmethod
    def of(cls, dataset: Any) -> "Inflater | None":
        """The inflater of a dataset; None for other filters, checksums among them, or a type to convert."""
        if not dataset.chunks or not has_plain_type(dataset):
            return None
        properties = dataset.id.get_create_plist()
        filters = [properties.get_filter(number)[0] for number in range(properties.get_nfilters())]
        is_large = math.prod(dataset.chunks) * dataset.dtype.itemsize >= _LEAST_CHUNK_BYTES
        if not is_large or filters not in ([_DEFLATE], [_SHUFFLE, _DEFLATE]):
            return None
        return cls(dataset.chunks, dataset.dtype, _SHUFFLE in filters)

    def read(self, dataset: Any, box: Box) -> Array | None:
        """The values in a box; None if a chunk is absent, unfiltered or damaged. HDF5 then reads it."""
        values = np.empty([part.stop - part.start for part in box], self.dtype)
        for pieces in product(*map(_pieces, box, self.chunks)):
            corner, in_chunk, in_box = zip(*pieces, strict=True)
            chunk = self._inflated(dataset, corner)
            if chunk is None:
                return None
            values[in_box] = chunk[in_chunk]
        return values

    def _inflated(self, dataset: Any, corner: tuple[int, ...]) -> Array | None:
        import deflate

        size = math.prod(self.chunks) * self.dtype.itemsize
        try:
            skipped_filters, stored = dataset.id.read_direct_chunk(corner)
            inflated = b"" if skipped_filters else deflate.zlib_decompress(stored, size)  # checks Adler-32
        except (deflate.DeflateError, RuntimeError, OSError, ValueError, MemoryError):
            return None
        if len(inflated) != size:
            return None
        if not self.is_shuffled:
            return np.ndarray(self.chunks, self.dtype, inflated)
        chunk = np.empty(self.chunks, self.dtype)
        unshuffle(np.frombuffer(inflated, np.uint8), chunk)
        return chunk


def has_plain_type(dataset: Any) -> bool:
    """Whether the stored bytes are numbers as NumPy holds them."""
    dtype = dataset.dtype
    return dtype.kind in "biuf" and dataset.id.get_type().equal(h5py.h5t.py_create(dtype, logical=True))


def _pieces(part: slice, size: int) -> list[tuple[int, slice, slice]]:
    """Along one axis: where each chunk starts, and the common part as it lies in the chunk and in the box."""
    pieces = []
    for corner in range(part.start - part.start % size, part.stop, size):
        start = max(corner, part.start)
        stop = min(corner + size, part.stop)
        in_chunk = slice(start - corner, stop - corner)
        pieces.append((corner, in_chunk, slice(start - part.start, stop - part.start)))
    return pieces
