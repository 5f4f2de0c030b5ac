"""plink2's files of principal components: .eigenvec with a line for each person, and .eigenval beside it."""

from pathlib import Path

import numpy as np

from mpipca.arrays import Array, spans
from mpipca.errors import require
from mpipca.labels.rows import NAMES, as_texts
from mpipca.options import PathLike
from mpipca.storage import atomic
from mpipca.storage.results import SCORES, Result

SUFFIX = ".eigenvec"
_PIECE_VALUES = 2**18  # that are turned into text at once
_DIGITS = "%.8g"


def values_beside(path: PathLike) -> Path:
    """The path of the .eigenval that belongs to an .eigenvec."""
    return Path(path).with_suffix(".eigenval")


def write(scales: Array, values: Array, values_path: Path, result: Result, target: Path) -> None:
    """Write a result's scores times their `scales` (k) to `target`, and the eigenvalues to their own path."""
    labels = result.table_labels
    ids = {title: labels[name] for title, name in (("FID", "fid"), ("IID", NAMES)) if name in labels}
    header = [*ids, *result.titles(SCORES)]
    line = "\t".join(["%s"] * len(ids) + [_DIGITS] * len(scales)) + "\n"
    with target.open("w", encoding="utf-8") as lines:
        print("#" + "\t".join(header), file=lines)
        for part in spans(0, result.n_rows, _PIECE_VALUES // len(header)):
            people = zip(*(_words(own.read(part.start, part.stop)) for own in ids.values()), strict=True)
            rows = zip(people, (result.arrays[SCORES][part] * scales).tolist(), strict=True)
            lines.writelines(line % (*person, *scores) for person, scores in rows)
    with atomic.replacing(values_path) as draft:
        np.savetxt(draft, values, _DIGITS)


def read(path: PathLike) -> tuple[Array, dict[str, Array]]:
    """The scores (n, k) in an .eigenvec, and its columns of IDs by their titles in lower case."""
    with open(path, encoding="utf-8-sig") as lines:
        titles = np.array(lines.readline().lstrip("#").lower().split())
        require("iid" in titles, f"{path} has no header like #FID IID PC1. Write it with mpipca or plink2.")
        table = np.loadtxt(lines, object, comments=None, ndmin=2)
    return table[:, np.char.startswith(titles, "pc")].astype(float), dict(zip(titles, table.T, strict=True))


def _words(ids: Array) -> list[str]:
    words = as_texts(ids)
    for word in words:
        require(
            word.split() == [word], f"An ID in .eigenvec must be one word, not {word!r}. Write .csv instead."
        )
    return words
