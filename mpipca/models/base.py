"""What the fitted models share: their preparation, their file, and their use on rows in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType, spans
from mpipca.errors import require
from mpipca.kernels.blocks import Block, Centering, make_block
from mpipca.kernels.scratch import Scratch
from mpipca.options import PathLike, as_paths
from mpipca.preparation.pipeline import Preparation
from mpipca.preparation.rows import Rows
from mpipca.sources.memory import MemorySource
from mpipca.sources.objects import open_object
from mpipca.storage.documents import Document

_NOT_STORED_AS_IS = ("_preparation", "_options", "record")


@dataclass(eq=False, kw_only=True, repr=False)
class Model(ABC):
    """A model's public attributes are its file's datasets and attributes."""

    kind: ClassVar[str]

    _preparation: Preparation
    _options: dict[str, Any] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    record: dict[str, Any] = field(default_factory=dict)
    n_samples: int
    mode: str
    converged: bool

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self._preparation.features.shape

    @property
    def feature_names(self) -> list[str] | None:
        return self._preparation.features.names

    @property
    def feature_index(self) -> Array | None:
        return self._preparation.select.feature_index

    @property
    def feature_weights(self) -> Array | None:
        return self._preparation.scaling.feature_weights

    @property
    def scale(self) -> Array | None:
        return self._preparation.scaling.scale

    def save(self, path: PathLike) -> None:
        """Write the model atomically. This is no collective: one rank is enough, and more do no harm."""
        self._document().save(path)

    def _document(self) -> Document:
        own = {name: getattr(self, name) for name in self._stored_fields()}
        return Document(self.kind, dict(self._options)).add(own | self._preparation.stored())

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: k={self._k}, {self._preparation.features.count} features, "
            f"fitted on {self.n_samples} rows by {self.mode}>"
        )

    def _results(self) -> dict[str, Any]:
        """For the run record."""
        shape = {"n_samples": self.n_samples, "n_features": self._preparation.features.count}
        return {"mode": self.mode, "converged": self.converged, **shape}

    @property
    @abstractmethod
    def _k(self) -> int: ...

    @abstractmethod
    def _centering(self, dtype: DType, is_sparse: bool) -> Centering: ...

    @classmethod
    def _restore(cls, document: Document) -> Self:
        stored = document.attributes | document.arrays
        optional = [item.name for item in fields(cls) if item.default is None]
        values = {
            name: stored[name] for name in cls._stored_fields() if name in stored or name not in optional
        }
        options = {name: value for name, value in document.attributes.items() if name not in values}
        return cls(_preparation=Preparation.restore(document), _options=options, **values)

    @classmethod
    def _stored_fields(cls) -> list[str]:
        return [item.name for item in fields(cls) if item.name not in _NOT_STORED_AS_IS]

    def _source_of(self, rows: Any) -> MemorySource:
        """A plain array has no names for its axes, and then holds rows."""
        require(
            as_paths(rows) is None,
            "A model's methods take rows in memory, not paths. For files, run mpipca transform.",
        )
        axes, parts = self._preparation.sample_axis or None, list(self._preparation.features.parts)
        is_named = isinstance(axes, str) and not axes.replace(",", "").isdecimal()
        is_container = hasattr(rows, "data_vars") or hasattr(rows, "obs_names")
        usual = parts or ([self._options["dataset"]] if self._options.get("dataset") else [])
        return open_object(
            rows, None if is_named and not hasattr(rows, "dims") else axes, usual if is_container else ()
        )

    @abstractmethod
    def to_xarray(self) -> Any:
        """The dataset that `mpipca export` writes: the model's vectors on the input's grid."""

    def _on_rows(
        self, rows: Any, make: Callable[[Centering], Callable[[Block], Array]], blank: Array
    ) -> Array:
        """Apply `make`'s function to the caller's rows, by blocks. Dropped rows get `blank`."""
        source = self._source_of(rows)
        preparation = self._preparation.bound_to(source)
        centering = self._centering(DOUBLE, source.density is not None)
        function, scratch = make(centering), Scratch()
        results = np.full((source.n_rows, *blank.shape), blank)
        block_rows = max(16, int(2**18 / (1 + source.features.count * (source.density or 1))))
        for part in spans(0, source.n_rows, block_rows):
            rows = Rows(source.read(part.start, part.stop), np.arange(part.start, part.stop))
            rows = preparation.apply(rows, source)
            preparation.require_finite(rows, source)
            if len(rows):
                results[rows.numbers] = function(make_block(rows.values, rows.numbers, centering, scratch))
        return results
