"""What the fitted models share: their preparation, their file, and their use on rows in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType, State, spans
from mpipca.errors import require
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.blocks.factory import make_block
from mpipca.kernels.centering import Centering
from mpipca.kernels.scratch import Scratch
from mpipca.keywords import in_keywords
from mpipca.options import KMeansOptions, PathLike, PCAOptions, ReadOptions, RunOptions, as_paths
from mpipca.preparation.averaging import whole_periods
from mpipca.preparation.pipeline import Preparation
from mpipca.preparation.selection import times_of
from mpipca.preparation.steps.alleles import ScaleAlleles
from mpipca.preparation.steps.feature_weights import FeatureWeights
from mpipca.preparation.steps.scaling import Standardize
from mpipca.preparation.steps.selecting import Select
from mpipca.sources import objects
from mpipca.sources.base import Source
from mpipca.sources.views.averaged import Averaged
from mpipca.storage.documents import Document
from mpipca.storage.rows import OutputArray
from mpipca.storage.workspace import Workspace

_BLOCK_VALUES = 2**18  # of the caller's rows that are prepared at once
_SORTING_BYTES = 2**28  # for a sparse matrix on disk that is stored by columns
_NOT_STORED_AS_IS = ("_preparation", "_options", "record")
# The options that made a model are among its attributes. Two have other names, since theirs are taken.
_OPTIONS = [name for kind in (ReadOptions, RunOptions, PCAOptions, KMeansOptions) for name in kind.declared()]
RENAMED_OPTIONS = {"mode": "requested_mode", "format": "input_format"}


@dataclass(eq=False, kw_only=True, repr=False)
class Model(ABC):
    """A fitted model. Its public attributes are its file's datasets and attributes.

    Members with an underscore are for the rest of mpipca, and no promise to its users.
    """

    kind: ClassVar[str]
    _copies: ClassVar[int]  # of its vectors, while it is used on files

    _preparation: Preparation
    _options: dict[str, Any] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    record: dict[str, Any] = field(default_factory=dict)
    n_samples: int
    mode: str
    converged: bool

    @property
    def feature_shape(self) -> tuple[int, ...]:
        """The shape of one row of the selected features."""
        return self._preparation.features.shape

    @property
    def feature_names(self) -> list[str] | None:
        """The names of the selected features, if they have any."""
        return self._preparation.features.names

    @property
    def feature_index(self) -> Array | None:
        """The positions of the selected features in the input, unless they are all of its columns."""
        return self._preparation[Select].index

    @property
    def feature_weights(self) -> Array | None:
        """The weight (d) of each feature, with `feature_weights`."""
        return self._preparation[FeatureWeights].weights

    @property
    def scale(self) -> Array | None:
        """The divisor (d) of each feature, with `standardize`."""
        return self._preparation[Standardize].scale

    def save(self, path: PathLike) -> None:
        """Write the model atomically. This is no collective: one rank is enough, and more do no harm."""
        self._document().save(path)

    def _document(self) -> Document:
        own = {name: getattr(self, name) for name in self._stored_fields()}
        return Document(self.kind, dict(self._options)).add(own | self._preparation.stored())

    def __repr__(self) -> str:
        size = f"k={self._k}, {self._preparation.features.count} features"
        return f"<{type(self).__name__}: {size}, fitted on {self.n_samples} rows by {self.mode}>"

    def _results(self) -> dict[str, Any]:
        """The entries of a fit's run record."""
        shape = {"n_samples": self.n_samples, "n_features": self._preparation.features.count}
        return {"mode": self.mode, "converged": self.converged, **shape}

    @property
    @abstractmethod
    def _k(self) -> int: ...

    @property
    @abstractmethod
    def _vectors(self) -> Array:
        """The components or centres (k, d) that exports show."""

    @property
    def _nbytes(self) -> int:
        """The bytes that it takes while it is used on files."""
        return self._copies * DOUBLE.itemsize * self._k * self._preparation.features.count

    @abstractmethod
    def _first(self, k: int) -> Self:
        """The model of its first k vectors."""

    @abstractmethod
    def _column_means(self) -> Array | None:
        """The means (d) of the fit's prepared rows, if it knows them."""

    @abstractmethod
    def _centering(self, dtype: DType, is_sparse: bool) -> Centering:
        """How blocks must show their rows for `_applier` and `_squared_errors`."""

    @abstractmethod
    def _output(self, dtype: DType) -> tuple[Document, dict[str, OutputArray]]:
        """The header of the file that `transform` writes, and its datasets."""

    @abstractmethod
    def _applier(self, centering: Centering) -> Callable[[Block], State]:
        """The function that gives those datasets' rows."""

    @abstractmethod
    def _squared_errors(self, centering: Centering) -> Callable[[Block], Array]:
        """The function that gives each row's squared distance from what the model makes of it."""

    @abstractmethod
    def _drift(self, means: State) -> float:
        """How many of the fit's deviations away rows lie, whose results have these means."""

    @abstractmethod
    def _mean_results(self, centering: Centering, row: Array, error: float) -> State:
        """The means for `_drift`, from the mean row as blocks show it and the mean of `_squared_errors`."""

    @abstractmethod
    def _losses(self, total: float, weight: float) -> dict[str, float]:
        """The losses for the run record, from the rows' total squared error and their weight."""

    @property
    def _input_means(self) -> Array | None:
        """The columns' means where gaps are mended, if no later step moves them."""
        are_in_units = all(step.leaves == "in place" for step in self._preparation.after_gaps)
        return self._column_means() if are_in_units else None

    def _mending(self, missing: str | None) -> Self:
        """The model that treats gaps in this way, or else as the fit did."""
        preparation, gaps = self._preparation, self._preparation.gaps
        gaps = replace(gaps, missing=missing or gaps.missing)
        is_moot = gaps.drops_rows and ScaleAlleles in preparation
        require(
            not is_moot, "This model scales alleles, which fills all gaps. Leave out --missing drop-rows."
        )
        if gaps.missing == "mean" and gaps.fill_values is None:
            gaps = replace(gaps, fill_values=self._input_means)
            has_means = gaps.fill_values is not None
            require(has_means, "This model holds no means to fill gaps with. Use --missing drop-rows.")
        return replace(self, _preparation=preparation.replacing(gaps))

    def _bound_as(self, bound: Preparation) -> Self:
        """The model for the input to which a preparation, perhaps an outline's, is bound."""
        return replace(self, _preparation=bound.with_arrays(self._preparation.arrays))

    @classmethod
    def _restore(cls, document: Document) -> Self:
        """The model that a file holds."""
        stored = document.attributes | document.arrays
        optional = [item.name for item in fields(cls) if item.default is None]
        names = (name for name in cls._stored_fields() if name in stored or name not in optional)
        values = {name: stored[name] for name in names}
        options = {name: value for name, value in document.attributes.items() if name not in values}
        preparation = Preparation.restore(document, [*values, *_OPTIONS, *RENAMED_OPTIONS.values()], values)
        return cls(_preparation=preparation, _options=options, **values)

    @classmethod
    def _stored_fields(cls) -> list[str]:
        return [item.name for item in fields(cls) if item.name not in _NOT_STORED_AS_IS]

    def _reading(self, rows: Any) -> dict[str, Any]:
        """The fit's `sample_axis` and `dataset`, as far as they apply to an object of the caller's."""
        axes = self._preparation.sample_axis or None
        parts = list(self._preparation.features.parts)
        is_named = isinstance(axes, str) and not axes.replace(",", "").isdecimal()
        has_arrays = objects.is_dataset(rows) or objects.is_anndata(rows)
        has_names = objects.is_dataset(rows) or objects.is_data_array(rows)
        dataset = (parts or self._options.get("dataset")) if has_arrays else None
        return {"sample_axis": None if is_named and not has_names else axes, "dataset": dataset}

    def _source_of(self, rows: Any) -> Source:
        """The source of the caller's rows. If they have dates, they are averaged as the fit's were."""
        require(
            as_paths(rows) is None,
            "A model's methods take rows in memory, not paths. For files, call mpipca.transform.",
        )
        read = ReadOptions(**self._reading(rows))
        source = objects.open_object(rows, read.sample_axis, read.datasets)
        period = self._options.get("average")
        if period and times_of(source):
            return Averaged(source, *whole_periods(source, period), self._preparation.gaps.missing == "mean")
        return source

    @abstractmethod
    def to_xarray(self) -> Any:
        """The dataset that `mpipca export` writes: the model's vectors on the input's grid."""

    def _on_rows(
        self, rows: Any, make: Callable[[Centering], Callable[[Block], Array]], blank: Array
    ) -> Array:
        """Apply `make`'s function to the caller's rows, by blocks. Dropped rows get `blank`."""
        with in_keywords(), Workspace(None, _SORTING_BYTES) as workspace:
            source = self._source_of(rows).with_row_access(workspace)
            preparation = self._preparation.bound_to(source)
            chunk = source.layout.chunk_rows
            centering = self._centering(DOUBLE, source.layout.density is not None)
            function = make(centering)
            scratch = Scratch()
            results = np.full((source.n_rows, *blank.shape), blank)
            block_rows = max(16, int(_BLOCK_VALUES / (1 + source.values_per_row)))
            for part in spans(0, source.n_rows, chunk * max(1, block_rows // chunk)):
                own = preparation.read(source, part)
                preparation.require_finite(own, source)
                if len(own):
                    results[own.numbers] = function(make_block(own.values, own.numbers, centering, scratch))
        return results
