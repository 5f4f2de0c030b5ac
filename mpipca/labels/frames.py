"""Labels from pandas' columns and indexes, and back."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpipca.arrays import Array
from mpipca.labels import times
from mpipca.labels.grid import Coordinate
from mpipca.labels.rows import Label, read_all, with_gaps


@dataclass(frozen=True, eq=False)
class PandasLabel:
    """A series or an index, of which only the parts that are read become objects."""

    column: Any

    @property
    def categories(self) -> list[Any] | None:
        found = getattr(self.column.dtype, "categories", None)
        return None if found is None or found.dtype.kind == "M" else pandas_values(found).tolist()

    def read(self, start: int, stop: int) -> Array:
        return pandas_values(getattr(self.column, "iloc", self.column)[start:stop])


def pandas_values(column: Any) -> Array:
    """A series or an index as a label's values. Times with a zone become text, which keeps it."""
    import pandas as pd

    values = column.to_flat_index().array if isinstance(column, pd.Index) else column.array
    if isinstance(values.dtype, pd.CategoricalDtype):
        known = pandas_values(values.categories)
        gap = np.array(["NaT"], known.dtype) if known.dtype.kind == "M" else np.array([None])
        return np.concatenate([known.astype(gap.dtype), gap])[values.codes]
    if isinstance(values.dtype, pd.PeriodDtype):
        return np.asarray(values.to_timestamp())
    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
        return np.asarray(values)
    objects = values.astype(str) if isinstance(values.dtype, pd.DatetimeTZDtype) else values
    return with_gaps(np.fromiter(objects.astype(object), object, len(values)), values.isna())


def as_column(label: Label, n_rows: int) -> Any:
    """All of a label's values as pandas holds them: with dates, categories, and gaps among whole numbers."""
    import pandas as pd

    if isinstance(label, Coordinate) and label.is_time:
        dates = times.as_datetimes(label)
        return times.readable(label) if dates is None else dates
    values = read_all(label, n_rows)
    categories = getattr(label, "categories", None)
    if categories is not None:
        return pd.Categorical(values, list(dict.fromkeys(categories)))
    if values.dtype.kind != "O":
        return values
    if zone := getattr(getattr(label, "arrow_type", None), "tz", None):
        return pd.to_datetime(values, utc=True, format="ISO8601").tz_convert(zone).array
    inferred = pd.array(values, copy=False)
    if inferred.dtype.kind in "biuf":
        return inferred if inferred.isna().any() else inferred.to_numpy()
    return values
