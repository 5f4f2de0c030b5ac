"""Missing values and packed integers, by the CF conventions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array, DType
from mpipca.errors import InputError, warn
from mpipca.kernels.values.coded import Coded, Coding
from mpipca.sources.stores.base import Store
from mpipca.storage.hdf5 import text

_PROBED_VALUES = 2**20  # at the start of an array, which stand for all
_LIMITS = ("valid_range", "valid_min", "valid_max")
ATTRIBUTES = ("_FillValue", "missing_value", "scale_factor", "add_offset", *_LIMITS, "_Unsigned")


@dataclass(frozen=True, eq=False)
class Packing:
    """How stored values become numbers: stored · scale + offset, or a gap if they are marked or not valid."""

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
        """The packing that an array's attributes declare; None if they declare none.

        `default_fill` is the format's own mark of a gap, for an array without a `_FillValue`.
        """
        if default_fill is None and not any(name in attributes for name in ATTRIBUTES):
            return None
        numbers = partial(_numbers_in, owner, attributes)
        in_file = dtype.newbyteorder("=")
        meant = _meant_type(in_file, attributes)
        scale = float([*numbers("scale_factor"), 1][0])
        offset = float([*numbers("add_offset"), 0][0])
        is_scaled = (scale, offset) != (1, 0)

        def limit(name: str, end: int) -> Any:
            given = (numbers("valid_range")[end : end + 1] or numbers(name))[:1]
            if is_scaled and given and given[0].dtype.kind == "f" and in_file.kind != "f":
                return None  # against the conventions, such a limit is in unpacked units
            return next(iter(_as_stored(given, in_file, meant)), None)

        marks = numbers("_FillValue", default_fill) + numbers("missing_value")
        return cls(
            stored=meant,
            dtype=SINGLE if np.can_cast(meant, SINGLE) and not is_scaled else DOUBLE,
            missing=np.unique(_as_stored(marks, in_file, meant)),
            valid=(None, None) if ignores_valid_range else (limit("valid_min", 0), limit("valid_max", 1)),
            scale=scale,
            offset=offset,
        )

    @property
    def is_scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    @property
    def has_codes(self) -> bool:
        """Whether the values are float64, and 16 bits or fewer stand for each."""
        return self.dtype == DOUBLE and self.stored.kind in "iu" and self.stored.itemsize <= 2

    def why_missing(self, raw: Array) -> str | None:
        """The end of a message, if any of these stored values is a gap only because of the valid range."""
        values = replace(self, valid=(None, None)).unpack(raw)
        if not (outside := values[np.isnan(self.unpack(raw)) & ~np.isnan(values)]).size:
            return None
        return (
            f"is {outside[0]:g}, outside the file's valid_range, valid_min or valid_max, and so counts as "
            "missing. If that range is stale, give --ignore-valid-range; if not, --missing drop-rows or mean."
        )

    def warn_of_stale_range(self, owner: str, store: Store) -> None:
        """Warn if the valid range makes gaps in the first rows.

        Where gaps are mended, no error would tell.
        """
        if self.valid != (None, None):
            rows = max(1, _PROBED_VALUES // math.prod(store.shape[1:]))
            if why := self.why_missing(store.slab(0, min(rows, store.shape[0]))):
                warn(f"A value of {owner} {why.partition(';')[0]}.")

    def coded(self, raw: Array) -> Coded:
        """Stored values as a matrix that keeps their codes."""
        kind = np.dtype(f"{self.stored.kind}2")
        return Coded(raw.astype(self.stored, copy=False).astype(kind, copy=False), _coding(self))

    def unpack(self, raw: Array) -> Array:
        """Stored values as numbers, with NaN for gaps."""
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


def _numbers_in(owner: str, attributes: Mapping[str, Any], name: str, default: Any = None) -> list[Any]:
    """The numbers that an attribute holds, also as text."""
    values = np.ravel(attributes.get(name, [] if default is None else default))
    try:
        return list(values if values.dtype.kind in "biuf" else values.astype(DOUBLE))
    except (ValueError, TypeError):
        cure = ", or give --ignore-valid-range" if name.startswith("valid") else ""
        raise InputError(
            f"The attribute {name} of {owner} is {attributes[name]!r}, not a number. Mend it{cure}."
        ) from None


def _meant_type(in_file: DType, attributes: Mapping[str, Any]) -> DType:
    """The type of the stored values, whose sign the attributes may correct."""
    sign = {"true": "u", "false": "i"}.get(text(attributes.get("_Unsigned")).lower())
    if in_file == np.int8 and not sign:  # NetCDF-3's older way to say so is a valid range past 127
        stated = (np.ravel(attributes.get(name, ())) for name in _LIMITS)
        limits = [limit for values in stated if values.dtype.kind in "iu" for limit in values.tolist()]
        if max(limits, default=0) > np.iinfo(in_file).max and min(limits) >= 0:
            sign = "u"
    return np.dtype(f"{sign}{in_file.itemsize}") if sign and in_file.kind in "iu" else in_file


def _as_stored(marks: list[Any], in_file: DType, meant: DType) -> Array:
    """Some attributes' numbers in the values' type. One that no stored integer can equal is left out."""
    if in_file.kind != "f":
        declared, true = (np.iinfo(np.uint8 if dtype.kind == "b" else dtype) for dtype in (in_file, meant))
        least = min(declared.min, true.min)
        most = max(declared.max, true.max)
        whole = (int(mark) for mark in marks if np.isfinite(mark) and mark == int(mark))
        marks = [(mark - true.min) % 2**true.bits + true.min for mark in whole if least <= mark <= most]
    with np.errstate(over="ignore"):  # a float64 mark such as 1e20 must round as the float32 values did
        return np.array(marks, meant)


@lru_cache(4)
def _coding(packing: Packing) -> Coding:
    return Coding(packing.unpack(np.arange(2**16, dtype=np.uint16)), packing.scale, packing.offset)
