"""From a file of scores, and what is to colour them, to their figure."""

from contextlib import suppress
from dataclasses import replace

from mpipca.errors import InputError, require
from mpipca.labels import matching
from mpipca.labels.rows import Held, Label, RowLabels
from mpipca.options import PathLike, ReadOptions
from mpipca.plots import scores
from mpipca.preparation.selection import row_label
from mpipca.sources.base import Request, Source
from mpipca.sources.formats.containers import Container, StoredLabel
from mpipca.sources.memory import MemorySource
from mpipca.sources.opening import open_files
from mpipca.storage import documents, eigenvec, hdf5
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
    source = _eigenvec(path) if path.lower().endswith(eigenvec.SUFFIX) else open_files([path], request, ())
    families = source.row_labels.families
    colouring = (
        scores.Colouring("fid", families) if families and _are_groups(families, source.n_rows) else None
    )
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


def _eigenvec(path: str) -> Source:
    try:
        values, columns = eigenvec.read(path)
    except (ValueError, IndexError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    labels: dict[str, Label] = {name: Held(columns[name]) for name in ("fid", "iid") if name in columns}
    return MemorySource(values).labelled(RowLabels(labels["iid"], columns=labels, families=labels.get("fid")))


def _are_groups(families: Label, n_rows: int) -> bool:
    """Many filesets give all people one family, or each their own."""
    return 1 < len(set(families.read(0, n_rows))) <= n_rows // 2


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
