"""What the fitted models share: their preparation, their file, and their use on rows in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType, Matrix, spans
from mpipca.errors import InputError
from mpipca.kernels.blocks import Block, Frame, make_block
from mpipca.kernels.products import Scratch
from mpipca.models.preparation import BadValue, Preparation, first_non_finite
from mpipca.options import PathLike
from mpipca.sources.memory import MemorySource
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
        return self._preparation.feature_shape

    @property
    def feature_names(self) -> list[str] | None:
        return self._preparation.feature_names

    @property
    def feature_index(self) -> Array | None:
        return self._preparation.feature_index

    @property
    def feature_weights(self) -> Array | None:
        return self._preparation.feature_weights

    @property
    def scale(self) -> Array | None:
        return self._preparation.scale

    def save(self, path: PathLike) -> None:
        """Write the model atomically. This is no collective: one rank is enough, and more do no harm."""
        document = Document(self.kind, dict(self._options))
        for name in self._stored_fields():
            value = getattr(self, name)
            (document.arrays if isinstance(value, np.ndarray | list) else document.attributes)[name] = value
        self._preparation.store_in(document).save(path)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: k={self._k}, {self._preparation.n_selected} features, "
            f"fitted on {self.n_samples} rows by {self.mode}>"
        )

    @property
    @abstractmethod
    def _k(self) -> int: ...

    @abstractmethod
    def _frame(self, dtype: DType, sparse: bool) -> Frame: ...

    @classmethod
    def _restore(cls, document: Document) -> Self:
        stored = document.attributes | document.arrays
        values = {name: stored[name] for name in cls._stored_fields()}
        options = {name: value for name, value in document.attributes.items() if name not in values}
        return cls(_preparation=Preparation.restore(document), _options=options, **values)

    @classmethod
    def _stored_fields(cls) -> list[str]:
        return [item.name for item in fields(cls) if item.name not in _NOT_STORED_AS_IS]

    def _on_rows(self, rows: Any, make: Callable[[Frame], Callable[[Block], Array]], blank: Array) -> Array:
        """Apply `make`'s function to the caller's rows, by blocks. Dropped rows get `blank`."""
        source = MemorySource(rows, self._preparation.sample_axis)
        preparation = self._preparation.bound_to(source)
        frame = self._frame(DOUBLE, source.density is not None)
        function, scratch = make(frame), Scratch()
        results = np.full((source.n_rows, *blank.shape), blank)
        block_rows = max(16, int(2**18 / (1 + source.n_features * (source.density or 1))))
        for part in spans(0, source.n_rows, block_rows):
            try:
                values, complete = _prepared(preparation, source.read(part.start, part.stop))
            except BadValue as bad:
                raise InputError(
                    f"{source.position(part.start + (bad.row or 0), bad.column)} {bad.problem}"
                ) from None
            numbers = np.arange(part.start, part.stop)[complete]
            if numbers.size:
                results[numbers] = function(make_block(values, numbers, frame, scratch))
        return results


def _prepared(preparation: Preparation, rows: Matrix) -> tuple[Matrix, Array]:
    values, complete, _ = preparation.apply(rows, fitting=False)
    complete = np.arange(rows.shape[0]) if complete is None else complete
    if found := first_non_finite(values):
        raise BadValue(complete[found[0]], preparation.input_column_of_kept(found[1]), found[2])
    return values, complete
