"""Missing values and packed integers, by the CF conventions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, DType
from mpipca.errors import InputError, warn
from mpipca.kernels.values.coded import Coded, Coding
from mpipca.sources.stores.base import Store
from mpipca.storage.hdf5 import text

_PROBED_VALUES = 2**20
_LIMITS = ("valid_range", "valid_min", "valid_max")
ATTRIBUTES = ("_FillValue", "missing_value", "scale_factor", "add_offset", *_LIMITS, "_Unsigned")


@dataclass(frozen=True, eq=False)
class Packing:
    stored: DType
    dtype: DType
    missing: Array
    valid: tuple[Any, Any]
    scale: float
    offset: float

    @classmethod
    def declared(
        cls,
        owner: str,
        attributes: Mapping[str, Any],
        dtype: DType,
        default_fill: Any = None,
        ignores_valid_range: bool = False,
    ) -> "Packing | None":
        def numbers(name: str, default: Any = None) -> list[Any]:
            values = np.ravel(attributes.get(name, [] if default is None else default))
            try:
                return list(values if values.dtype.kind in "biuf" else values.astype(DOUBLE))
            except (ValueError, TypeError):
                cure = ", or give --ignore-valid-range" if name.startswith("valid") else ""
                raise InputError(
                    f"The attribute {name} of {owner} is {attributes[name]!r}, not a number. Mend it{cure}."
                ) from None

        if default_fill is None and not any(name in attributes for name in ATTRIBUTES):
            return None
        dtype = dtype.newbyteorder("=")
        stored, sign = dtype, {"true": "u", "false": "i"}.get(text(attributes.get("_Unsigned")).lower())
        if dtype == np.int8 and not sign:  # NetCDF-3's older way to say so
            stated = (np.ravel(attributes.get(name, ())) for name in _LIMITS)
            limits = [one for own in stated if own.dtype.kind in "iu" for one in own.tolist()]
            sign = "u" if max(limits, default=0) > np.iinfo(dtype).max and min(limits) >= 0 else None
        if sign and dtype.kind in "iu":
            stored = np.dtype(f"{sign}{dtype.itemsize}")
        scale = float([*numbers("scale_factor"), 1][0])
        offset = float([*numbers("add_offset"), 0][0])
        is_packed = (scale, offset) != (1, 0)

        def as_stored(marks: list[Any]) -> Array:
            # A float64 mark such as 1e20 must round as the float32 values did.
            if dtype.kind != "f":
                marks = [int(mark) for mark in marks if np.isfinite(mark) and mark == int(mark)]
                own, meant = (np.iinfo(np.uint8 if one.kind == "b" else one) for one in (dtype, stored))
                marks = [mark for mark in marks if min(own.min, meant.min) <= mark <= max(own.max, meant.max)]
                marks = [(mark - meant.min) % 2**meant.bits + meant.min for mark in marks]
            with np.errstate(over="ignore"):
                return np.array(marks, stored)

        def limit(name: str, end: int) -> Any:
            given = (numbers("valid_range")[end : end + 1] or numbers(name))[:1]
            if is_packed and given and given[0].dtype.kind == "f" and dtype.kind != "f":
                return None  # against the conventions, such a limit is in unpacked units
            return next(iter(as_stored(given)), None)

        unpacked = SINGLE if np.can_cast(stored, SINGLE) and not is_packed else DOUBLE
        fills = np.unique(as_stored(numbers("_FillValue", default_fill) + numbers("missing_value")))
        valid = (None, None) if ignores_valid_range else (limit("valid_min", 0), limit("valid_max", 1))
        return cls(stored, unpacked, fills, valid, scale, offset)

    @property
    def is_scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    @property
    def has_codes(self) -> bool:
        """Whether the values are float64, and 16 bits or fewer stand for each."""
        return self.dtype == DOUBLE and self.stored.kind in "iu" and self.stored.itemsize <= 2

    def why_missing(self, raw: Array) -> str | None:
        """If any of these stored values is a gap only because of the valid range."""
        values = replace(self, valid=(None, None)).unpack(raw)
        if not (outside := values[np.isnan(self.unpack(raw)) & ~np.isnan(values)]).size:
            return None
        return (
            f"is {outside[0]:g}, outside the file's valid_range, valid_min or valid_max, and so counts as "
            "missing. If that range is stale, give --ignore-valid-range; if not, --missing drop-rows or mean."
        )

    def warn_of_stale_range(self, owner: str, store: Store) -> None:
        """Where gaps are mended, no error would tell. The first rows stand for all."""
        if self.valid != (None, None):
            rows = max(1, _PROBED_VALUES // math.prod(store.shape[1:]))
            if why := self.why_missing(store.slab(0, min(rows, store.shape[0]))):
                warn(f"A value of {owner} {why.partition(';')[0]}.")

    def coded(self, raw: Array) -> Coded:
        kind = np.dtype(f"{self.stored.kind}2")
        return Coded(raw.astype(self.stored, copy=False).astype(kind, copy=False), _coding(self))

    def unpack(self, raw: Array) -> Array:
        raw = raw.astype(self.stored, copy=False)
        values = raw.astype(self.dtype, order="C")
        if self.is_scaled:
            values *= self.scale
            values += self.offset
        for mark in self.missing:
            np.copyto(values, np.nan, where=raw == mark)
        for bound, beyond in zip(self.valid, (np.less, np.greater), strict=True):
            if bound is not None:
                np.copyto(values, np.nan, where=beyond(raw, bound))
        return values


@lru_cache(4)
def _coding(packing: Packing) -> Coding:
    return Coding(packing.unpack(np.arange(2**16, dtype=np.uint16)), packing.scale, packing.offset)
