"""NumPy's .npy files, in either order."""

import numpy as np

from mpipca.errors import InputError
from mpipca.sources.base import Request, Source, Stamp
from mpipca.sources.dense import DenseSource
from mpipca.sources.stores import RawStore


def open_npy(request: Request) -> Source:
    try:
        array = np.load(request.path, mmap_mode="r", allow_pickle=False)  # for its header alone
    except (ValueError, EOFError) as error:
        raise InputError(
            f"{request.path} is truncated, or holds Python objects ({error}). Save a numeric array again."
        ) from None
    transposed = not array.flags.c_contiguous
    shape = array.shape[::-1] if transposed else array.shape
    store = RawStore(Stamp.of(request.path), array.offset, shape, array.dtype)
    return DenseSource(request.path, store, request.sample_axis, transposed=transposed)
