"""From a file of results, and what is to colour them, to their figure."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mpipca.errors import InputError, require
from mpipca.labels import matching
from mpipca.labels.rows import ArrayLabel, Label, RowLabels
from mpipca.options import PathLike, ReadOptions
from mpipca.plots import maps, models, scores
from mpipca.plots.colouring import Colouring
from mpipca.plots.planes import axis_title
from mpipca.preparation.selection import ColumnLabel, row_label, times_of
from mpipca.sources.base import Request, SeveralArrays, Source
from mpipca.sources.formats.hdf5 import stored_row_labels
from mpipca.sources.memory import MemorySource
from mpipca.sources.opening import open_files
from mpipca.storage import documents, eigenvec, hdf5
from mpipca.storage.results import SHARES
from mpipca.storage.workspace import Workspace
from mpipca.units import count

# How many are drawn by default.
_SERIES = 4
_MAPS = 6


def draw_scores(
    path: str,
    assignments: str | None,
    color_by: str | None,
    n_drawn: int | None,
    workspace: Workspace,
    output: PathLike,
    picked: Sequence[int] = (),
) -> None:
    """Draw a file of scores: as maps, against time, or one against another. `picked` counts from 0."""
    require(not (assignments and color_by), "Colour by the assignments or by --color-by, not by both.")
    request = Request(ReadOptions(), workspace, "obsm/X_pca" if path.lower().endswith(".h5ad") else "scores")
    source = _eigenvec(path) if path.lower().endswith(eigenvec.SUFFIX) else open_files([path], request, ())
    k = source.features.count
    shares = _shares(path)
    families = source.row_labels.families
    require(
        max(picked, default=0) < k, f"{path} holds {count(k, 'component')}. Give --components among those."
    )

    def titles(usual: int) -> dict[int, str]:
        columns = picked or range(min(k, usual))
        return {
            one: f"PC{one + 1}" + (f" ({shares[one]:.1%})" if one < len(shares) else "") for one in columns
        }

    colouring = Colouring("fid", families) if families and _are_groups(families, source.n_rows) else None
    if assignments:
        clusters = _clusters(assignments, workspace)
        are_as_many = clusters.n_rows == source.n_rows
        require(are_as_many, f"{assignments} and {path} differ in their rows. Make both from one input.")
        colouring = Colouring("cluster", ColumnLabel(clusters, 0), is_code=True)
    elif color_by:
        colouring = Colouring(color_by, _label(source, path, color_by, request))
    if colouring is None and (scenes := maps.scenes_of(source)):
        return maps.draw_values(
            source, scenes, titles(n_drawn or (_MAPS if len(scenes) == 1 else _MAPS // 2)), "Scores", output
        )
    if colouring is None and (along := times_of(source)):
        return scores.draw_series(source, along, titles(n_drawn or _SERIES), output)
    require(k > 1, f"{source.name} holds one component, and the plot needs two. Fit with -k 2 or more.")
    require(
        len(picked) in (0, 2),
        "These scores are drawn one against another. Give --components two, such as 1,3.",
    )
    return scores.draw_scatter(source, titles(2), colouring, output)


def draw_clusters(path: str, workspace: Workspace, output: PathLike) -> None:
    """Draw a file of assignments, as a map or against time."""
    source = _clusters(path, workspace)
    if scenes := maps.scenes_of(source):
        return maps.draw_clusters(
            source, scenes, Colouring("cluster", ColumnLabel(source, 0), is_code=True), output
        )
    if along := times_of(source):
        return scores.draw_regimes(ColumnLabel(source, 0).read(0, source.n_rows).astype(int), along, output)
    raise InputError(
        f"The clusters in {path} form no map and have no times. "
        f"Draw them on scores: mpipca plot SCORES --assignments {path}"
    )


def draw_reconstruction(path: str, n_drawn: int | None, workspace: Workspace, output: PathLike) -> None:
    """Draw a reconstruction: pixels as maps of some bands, and other rows in their features' form."""
    request = Request(ReadOptions(), workspace)
    try:
        source = open_files([path], request, ())
    except SeveralArrays as several:
        source = open_files([path], request, several.names)
    if not (scenes := maps.scenes_of(source)):
        are_centres = "n_clusters" in documents.load(path, "reconstruction", only=()).attributes
        return models.draw_rows(source, "cluster" if are_centres else "row", n_drawn, output)
    d, axis = source.features.count, source.features.axis
    bands = np.unique(np.linspace(0, d - 1, min(d, n_drawn or _MAPS // 2)).round().astype(int)).tolist()
    titles = {
        band: f"{axis_title(axis)}: {axis.values[band]!s:.8}" if axis else f"feature {band}" for band in bands
    }
    return maps.draw_values(source, scenes, titles, "Reconstruction", output)


def _clusters(path: str, workspace: Workspace) -> Source:
    documents.load(path, "assignments", only=())
    source = open_files([path], Request(ReadOptions(), workspace), ["closest_cluster"])
    if source.kind == "grid":
        return source
    with hdf5.open_for_reading(path) as file:
        return source.labelled(stored_row_labels(file, "assignments"))


def _shares(path: str) -> Sequence[float]:
    """Each component's share of the variance, as far as the file tells them."""
    if path.lower().endswith(".parquet"):
        import pyarrow.parquet

        return list(json.loads((pyarrow.parquet.read_schema(path).metadata or {}).get(SHARES.encode(), "[]")))
    if path.lower().endswith(eigenvec.SUFFIX):
        return []
    with hdf5.open_for_reading(path) as file:
        return list(np.ravel(file.get("uns/pca/variance_ratio", file.attrs.get(SHARES, []))))


def _eigenvec(path: str) -> Source:
    try:
        values, columns = eigenvec.read(path)
    except (ValueError, IndexError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    labels: dict[str, Label] = {name: ArrayLabel(columns[name]) for name in ("fid", "iid") if name in columns}
    return MemorySource(values).labelled(RowLabels(labels["iid"], columns=labels, families=labels.get("fid")))


def _are_groups(families: Label, n_rows: int) -> bool:
    """Whether the FIDs group people. Many filesets give all people one family, or each their own."""
    return 1 < len(set(families.read(0, n_rows))) <= n_rows // 2


def _label(source: Source, path: str, word: str, request: Request) -> Label:
    """The label that a word names: among the scores', or else their input's if that has the same rows."""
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
