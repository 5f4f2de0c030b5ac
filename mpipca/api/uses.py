"""What transform, inverse and evaluate share: their job, and the loading of its model."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from mpipca.api.outputs import Output, absolute
from mpipca.engine.runtime import Runtime
from mpipca.errors import require
from mpipca.models.base import Model
from mpipca.models.kmeans import KMeansModel
from mpipca.models.loading import ModelReader, load_model
from mpipca.models.pca import PCAModel
from mpipca.options import PathLike, ReadOptions, as_paths
from mpipca.sources.base import Source
from mpipca.storage import documents
from mpipca.storage.atomic import check_outputs
from mpipca.storage.results import Result
from mpipca.units import format_size

AnyModel = PCAModel | KMeansModel


@dataclass(frozen=True)
class ModelJob:
    """A model or its file, and the rows to use it on: files, or what this rank holds."""

    model: PathLike | AnyModel
    inputs: Any
    read: ReadOptions
    k: int | None = None  # of the model's components
    split: str | None = None

    @property
    def origins(self) -> dict[str, Any]:
        """The paths of the model and the inputs, for an output's header."""
        return {"model": next(iter(absolute(self.model)), None), "inputs": absolute(self.inputs) or None}

    @property
    def has_other_baseline(self) -> bool:
        return self.read.baseline in ("own", "none")


@dataclass(frozen=True)
class JobResult:
    """What transform or inverse has made, and from what."""

    record: dict[str, Any]
    result: Result  # with its arrays, if it went to no file
    model: AnyModel  # bound to the source
    source: Source
    are_centres: bool = False  # the rows stand for those of a k-means model


def facts_for_record(model: Model, reader: ModelReader | None) -> dict[str, Any]:
    """The entries of the run record that describe the model and the split."""
    split = "rows" if reader is None else "columns"
    return {"mode": model.mode, "n_features": model._preparation.features.count, "split": split}


def may_go_by_columns(job: ModelJob, output: Output | None) -> bool:
    """Whether the job can go by columns: from files to a file, and with the model's own baseline."""
    are_files = as_paths(job.model) and as_paths(job.inputs) and (output is None or output.path)
    is_possible = bool(are_files) and not job.has_other_baseline
    require(
        is_possible or job.split != "columns",
        "--split columns needs model, input and output in files, and --baseline model. Leave it out.",
    )
    return is_possible


def load_on_all(runtime: Runtime, model: PathLike | AnyModel, *how: Any) -> AnyModel:
    """Collective: `load_for` on all ranks. Only rank 0 reads a file."""
    if as_paths(model):
        return runtime.group.on_root(load_for, runtime, model, *how)
    with runtime.group.together():
        return load_for(runtime, model, *how)


def open_reader(runtime: Runtime, path: Any, outline: PCAModel) -> ModelReader:
    """Collective: a reader of the model's file, which closes when the job ends."""
    with runtime.group.together():
        return runtime.at_end.enter_context(closing(ModelReader(path, outline)))


def load_for(
    runtime: Runtime,
    given: PathLike | AnyModel,
    k: int | None,
    load: Callable[[PathLike], AnyModel],
    is_plain: bool = False,
) -> AnyModel:
    """On one rank: a job's model, of its first k components. A plain one neither whitens nor rotates."""
    model = given if isinstance(given, AnyModel) else _read_model(runtime, given, load)
    if is_plain and isinstance(model, PCAModel):
        model = replace(model, whiten=False, rotation=None, rotated_variance=None)
    return model if k is None else model._first(k)


def _read_model(runtime: Runtime, path: PathLike, load: Callable[[PathLike], AnyModel]) -> AnyModel:
    check_outputs(runtime.outputs, [path])
    if (kind := documents.kind_of(path)) == "kmeans" or (kind == "pca" and load is load_model):
        least = os.path.getsize(path)  # refused before it is loaded, if it is too large
        require(
            least <= runtime.resources.memory,
            f"The model {path} is larger than a rank's memory. "
            f"Give --memory {format_size(2 * PCAModel._copies * least)}.",
        )
    return load(path)
