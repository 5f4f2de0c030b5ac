"""From a file of scores, and what is to colour them, to their figure."""

from contextlib import suppress
from dataclasses import replace

from mpipca.errors import InputError, require
from mpipca.labels import matching
from mpipca.labels.rows import Label
from mpipca.options import PathLike, ReadOptions
from mpipca.plots import scores
from mpipca.preparation.selection import row_label
from mpipca.sources.base import Request, Source
from mpipca.sources.formats.containers import Container, StoredLabel
from mpipca.sources.opening import open_files
from mpipca.storage import documents, hdf5
from mpipca.storage.workspace import Workspace


def draw_scores(
    path: str,
    assignments: str | None,
    color_by: str | None,
    count: int | None,
    workspace: Workspace,
    output: PathLike,
) -> None:
    require(not (assignments and color_by), "Colour by the assignments or by --color-by, not by both.")
    request = Request(ReadOptions(), workspace, "obsm/X_pca" if path.lower().endswith(".h5ad") else "scores")
    source, colouring = open_files([path], request, ()), None
    if assignments:
        documents.load(assignments, "assignments", only=())
        with hdf5.open_for_reading(assignments) as file:
            require(
                len(file["closest_cluster"]) == source.n_rows,
                f"{assignments} and {path} differ in their rows. Make both from one input.",
            )
        clusters = StoredLabel(Container(assignments), "closest_cluster")
        colouring = scores.Colouring("cluster", clusters, is_code=True)
    elif color_by:
        colouring = scores.Colouring(color_by, _label(source, path, color_by, request))
    scores.draw(source, colouring, count, output)


def _label(source: Source, path: str, word: str, request: Request) -> Label:
    """One that the scores carry, or else their input's, if that has the same rows."""
    if found := row_label(source, word):
        return found
    known = matching.names_of(source.row_labels)
    with suppress(InputError):
        inputs = documents.load(path, "scores", only=("inputs",)).arrays.get("inputs", ())
        origin = open_files(inputs, replace(request, usual_dataset=None), ())
        if origin.n_rows == source.n_rows:
            known += matching.names_of(origin.row_labels)
            if found := row_label(origin, word):
                return found
    unknown = matching.unknown("--color-by", word, path, known)
    raise InputError(f"{unknown} transform --keep copies a label to the scores.")
