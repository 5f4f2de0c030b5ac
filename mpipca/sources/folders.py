"""The files that a folder stands for, and the labels that a file's path gives its rows."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from mpipca.declaring import number_or_word
from mpipca.errors import InputError, listing, require
from mpipca.labels.matching import natural_order
from mpipca.options import ReadOptions

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data")
_COMPRESSION = r"\.(gz|bz2|xz)$"
_OTHER_SUFFIXES = tuple(".h5 .hdf5 .hdf .nc .nc4 .h5ad .loom .mat .npy .npz .parquet .pq .bed".split())
ZARR_FILES = ("zarr.json", ".zgroup", ".zarray")
# Tables whose folders keep the files of overwritten versions too: what marks each, and what reads it.
_VERSIONED = {
    "_delta_log": ("a Delta Lake", "deltalake.DeltaTable(folder).to_pyarrow_dataset()"),
    "metadata/*.metadata.json": ("an Iceberg", "pyiceberg's table.scan().to_arrow()"),
    ".hoodie": ("a Hudi", "Spark's read.format('hudi')"),
}
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def files_in(path: str, options: ReadOptions) -> list[str]:
    """The input itself, or a folder's parts in natural order, without hidden files and other tools'."""
    if not os.path.isdir(path) or is_zarr(path):
        return [path]
    found = []
    for parent, folders, names in os.walk(path):
        _refuse_versions(parent)
        stores = [name for name in folders if is_zarr(os.path.join(parent, name))]
        folders[:] = [name for name in folders if name[0] not in "._" and name not in stores]
        found += [os.path.join(parent, name) for name in names + stores if name[0] not in "._"]
    if matrices := [file for file in found if suffix_of(file) == ".mtx"]:
        found = matrices
    known = {suffix_of(file) for file in found} & {*TEXT_SUFFIXES, *_OTHER_SUFFIXES, ".mtx", ".zarr"}
    if f".{options.format}" in known:
        known = {f".{options.format}"}
    require(
        len(known) < 2,
        f"The folder {path} holds files of several kinds: {listing(sorted(known))}. "
        "Name the files themselves.",
    )
    found = sorted((file for file in found if suffix_of(file) in (known or {""})), key=natural_order)
    require(found, f"The folder {path} holds no input that mpipca knows. Name the files themselves.")
    _refuse_same_cells(path, found)
    return found


def suffix_of(path: str) -> str:
    """A path's suffix in lower case, without that of a compression."""
    return Path(re.sub(_COMPRESSION, "", path.lower())).suffix


def stem_of(path: str) -> Path:
    """The path without its suffix, and without that of a compression."""
    return Path(re.sub(_COMPRESSION, "", path)).with_suffix("")


def short_names(files: Sequence[str], known: Sequence[str] = ()) -> list[str]:
    """Each file's name: the shortest part of its path that differs from the others', without the suffix.

    A model knows its inputs by such names. A file whose path holds just one of those keeps it.
    """
    paths = [Path(os.path.abspath(file)) for file in files]
    stems = {path: stem_of(str(path)) for path in paths}
    are_distinct = len(set(stems.values())) == len(stems)
    parts = [(stems[path] if are_distinct else path).parts[1:] for path in paths]
    depth = max(map(len, parts))
    windows = ((length, last) for length in range(1, depth + 1) for last in range(depth - length + 1))
    for length, last in windows:  # counted from the end
        names = ["/".join(own[::-1][last : last + length][::-1]) for own in parts]
        if all(names) and len(set(names)) == len(stems):
            break
    if not known or set(names) <= set(known):
        return names
    held = ([one for one in known if f"/{one}/" in f"{stems[path]}/"] for path in paths)
    return [own[0] if len(own) == 1 else name for own, name in zip(held, names, strict=True)]


def partitions_of(file: str) -> dict[str, Any]:
    """The labels that folders such as site=x/ give to the Parquet files in them."""
    pairs = (folder.partition("=") for folder in Path(file).parts[:-1])
    found = {key: unquote(value) for key, is_pair, value in pairs if key and is_pair}
    return {key: None if value == _NO_PARTITION else _partition(value) for key, value in found.items()}


def _partition(value: str) -> int | str:
    """The value in a folder's name. Month 01 is the number 1, but a longer code keeps its leading zeros."""
    return value if value.startswith("0") and len(value) > 2 else number_or_word(value)


def is_zarr(folder: str | Path) -> bool:
    return any(os.path.isfile(os.path.join(folder, name)) for name in ZARR_FILES)


def _refuse_versions(folder: str) -> None:
    for mark, (kind, reader) in _VERSIONED.items():
        if any(Path(folder).glob(mark)):
            raise InputError(
                f"{folder} is {kind} table, whose files include rows that were overwritten or deleted. "
                f"Read its current version with {reader}, and write that as plain Parquet."
            )


def _refuse_same_cells(folder: str, files: list[str]) -> None:
    """Refuse a folder with several matrices of the same cells, as Cell Ranger and STARsolo write them."""

    def cells_of(file: str) -> str:
        parent, name = os.path.split(os.path.relpath(file, folder))
        has_one_list = suffix_of(name) == ".mtx" and any(Path(folder, parent).glob("barcodes.tsv*"))
        own = os.path.join(parent, "" if has_one_list else name)
        is_of_cells = suffix_of(name) == ".mtx" or "bc_matri" in name
        return re.sub("raw|filtered", "*", own) if is_of_cells else own

    counts = Counter(map(cells_of, files))
    if twins := [file for file in files if counts[cells_of(file)] > 1]:
        raise InputError(
            f"The folder {folder} holds the same cells more than once: {listing(twins, 4)}. "
            "Name the matrix that you mean, which is mostly the filtered one."
        )
