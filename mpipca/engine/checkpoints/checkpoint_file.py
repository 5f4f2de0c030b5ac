"""A checkpoint's file. Divided vectors are stored whole, so that any number of ranks can take them up."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import numpy as np

from mpipca.arrays import Array, DType, spans
from mpipca.engine.divided import Vectors
from mpipca.errors import InputError, NewerFormat
from mpipca.options import PathLike
from mpipca.parallel.group import PIECE_BYTES, Group
from mpipca.storage import atomic, documents, hdf5
from mpipca.storage.documents import Document

CURE = "Delete it to start afresh, or give --checkpoint another name."
_UNDIVIDED = "job", "state", "summary/", "finished_rows"  # how the other entries' names start


def save(group: Group, path: PathLike, document: Document, divided: Mapping[str, Vectors]) -> None:
    """Collective: write a checkpoint atomically.

    Rank 0 writes its document, then the vectors a few at a time.
    """
    with ExitStack() as stack:
        with group.together(), atomic.write_errors(path):
            if group.is_root:
                file = stack.enter_context(hdf5.create(stack.enter_context(atomic.replacing(path))))
                document.write_into(file, checksums=True)
                file.attrs["divided"] = " ".join(divided)
                for name, vectors in divided.items():
                    shape = (len(vectors), vectors.length)
                    dtype = vectors.local.dtype
                    file.create_dataset(
                        f"divided/{name}", shape, dtype, chunks=(1, shape[1]), fletcher32=True
                    )
        for name, vectors in divided.items():
            for piece in _pieces(len(vectors), vectors.length):
                whole = vectors[piece].gathered()
                with group.together(), atomic.write_errors(path):
                    if group.is_root:
                        file[f"divided/{name}"][piece] = whole
        with group.together():
            stack.close()


def load(path: PathLike) -> Document:
    """On one rank: all of a checkpoint but its divided vectors."""
    with _unusable():
        return documents.load(path, "checkpoint", only=_UNDIVIDED)


def load_divided(group: Group, path: PathLike) -> dict[str, Vectors]:
    """Collective: a checkpoint's vectors by name.

    Rank 0 reads a few at a time, and each rank keeps its part.
    """

    def layouts() -> dict[str, tuple[tuple[int, int], DType]]:
        with _unusable(), hdf5.read_errors(path), hdf5.open_for_reading(path) as file:
            datasets = {name: file[f"divided/{name}"] for name in file.attrs.get("divided", "").split()}
            return {name: (dataset.shape, dataset.dtype) for name, dataset in datasets.items()}

    def read(name: str, piece: slice) -> Array:
        with _unusable(), hdf5.read_errors(path), hdf5.open_for_reading(path) as file:
            return np.asarray(file[f"divided/{name}"][piece])

    divided = {}
    for name, ((count, length), dtype) in group.on_root(layouts).items():
        features = group.part_of(length)
        own = np.empty((count, features.stop - features.start), dtype)
        for piece in _pieces(count, length):
            own[piece] = group.on_root(read, name, piece)[:, features]
        divided[name] = Vectors(own, length, group)
    return divided


def _pieces(count: int, length: int) -> list[slice]:
    return spans(0, count, PIECE_BYTES // (8 * length))


@contextmanager
def _unusable() -> Iterator[None]:
    """Give a damaged file's error the cure that suits a checkpoint."""
    try:
        yield
    except NewerFormat:
        raise
    except InputError as error:
        cause = str(error).rpartition(". ")[0]
        raise InputError(f"The checkpoint cannot be used: {cause}. {CURE}") from None
