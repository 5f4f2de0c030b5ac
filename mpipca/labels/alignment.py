"""Matching two sets of features by what they are: for stacking, a model, starting centres and weights."""

from collections import Counter

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import InputError, listing, warn
from mpipca.labels.features import Features, flat_index
from mpipca.labels.grid import POSITION, Coordinate, Grid

_ROUNDING = 1e-6  # of a coordinate that was stored in float32
_PLACES = ("latitude", "longitude", "level")


class _Mismatch(Exception):
    pass


def align(
    wanted: Features, found: Features, refusal: str, *, exactly: bool = False, usual: Array | None = None
) -> Array | None:
    """Where `found` has each wanted feature; None if they are the same. Otherwise raises.

    `refusal` has {difference} where the cause goes. `exactly` admits no further features. `usual` is
    where the features once stood, which settles repeated names. Features without labels go by position.
    """
    try:
        index = _located(wanted, found, usual)
        if exactly and index is not None and len(index) != found.count:
            further = found.listed(np.setdiff1d(np.arange(found.count), index))
            raise _Mismatch(f"it has further columns: {further}" if found.names else _sizes(wanted, found))
    except _Mismatch as difference:
        raise InputError(refusal.replace("{difference}", str(difference))) from None
    return None if index is None or np.array_equal(index, np.arange(found.count)) else index


def are_labelled(wanted: Features, found: Features) -> bool:
    """Whether `align` goes by labels."""
    return any(getattr(wanted, kind) and getattr(found, kind) for kind in ("names", "grid", "parts"))


def _located(wanted: Features, found: Features, usual: Array | None) -> Array | None:
    if wanted.parts and found.parts:
        return _by_part(wanted, found)
    if wanted.names and found.names:
        index = _by_name(wanted.names, found.names, usual)
        _require_same_alleles(wanted, found, index)
        return index
    if wanted.grid and found.grid:
        return _by_coordinates(wanted, found)
    are_shaped = len(wanted.shape) > 1 and len(found.shape) > 1
    if wanted.count != found.count or (are_shaped and wanted.shape != found.shape):
        raise _Mismatch(_sizes(wanted, found))
    return None


def _sizes(wanted: Features, found: Features) -> str:
    theirs, mine = (" x ".join(map(str, features.shape)) for features in (found, wanted))
    return f"its rows have {theirs} features, not {mine}"


def _by_part(wanted: Features, found: Features) -> Array:
    theirs, indices = {name: (part, own) for name, part, own in found.pieces()}, []
    for name, part in wanted.parts.items():
        if name not in theirs:
            raise _Mismatch(f"its arrays are {listing(theirs)}, not {listing(wanted.parts)}")
        other, own = theirs[name]
        index = _located(part, other, None)
        indices.append(own.start + (np.arange(part.count) if index is None else index))
    return np.concatenate(indices)


def _by_name(wanted: list[str], found: list[str], usual: Array | None) -> Array | None:
    if found == wanted:
        return None
    if usual is not None and usual.max() < len(found) and [found[place] for place in usual] == wanted:
        return usual
    places, copies = {name: place for place, name in enumerate(found)}, Counter(found)
    if absent := [repr(name) for name in wanted if name not in places]:
        raise _Mismatch(f"it lacks columns that are needed: {listing(absent)}. It has: {listing(found)}")
    if repeated := [repr(name) for name, count in Counter(wanted).items() if max(count, copies[name]) > 1]:
        raise _Mismatch(
            f"there are several columns named {listing(repeated)}, in other places than before. "
            "Make the names unique, or restore the order"
        )
    return np.array([places[name] for name in wanted])


def _require_same_alleles(wanted: Features, found: Features, index: Array | None) -> None:
    if wanted.variants and found.variants:
        theirs = found.variants if index is None else found.variants[index]
        if (others := np.flatnonzero(wanted.variants.allele_texts[:, 0] != theirs.allele_texts[:, 0])).size:
            raise _Mismatch(f"it counts other alleles of {wanted.listed(others)}")


def _by_coordinates(wanted: Features, found: Features) -> Array | None:
    mine, theirs = wanted.grid, found.grid
    assert mine and theirs
    _warn_of_other_quantity(mine, theirs)
    sizes = dict(zip(theirs.dimensions, found.shape, strict=True))
    axes, places = _paired_axes(wanted, found), {name: np.zeros(1, int) for name in sizes}
    for (name, other), size in zip(axes.items(), wanted.shape, strict=True):
        if other is None:
            continue
        own, their = mine.along(name), theirs.along(other)
        if own and their:
            places[other] = _places_in(their, own)
        elif own and own.attributes.get("long_name") == POSITION and own.values.max() < sizes[other]:
            places[other] = own.values
        elif size == sizes[other]:
            places[other] = np.arange(size)
        else:
            raise _Mismatch(_sizes(wanted, found))
    for other in (name for name, size in sizes.items() if size > 1 and name not in axes.values()):
        their = theirs.along(other)  # such as the levels, of which the model has one
        own = their and mine.find(their.meaning)
        if not (their and own and own.values.size == 1):
            raise _Mismatch(_sizes(wanted, found))
        places[other] = _places_in(their, own)
    order = [theirs.dimensions.index(other) for other in axes.values() if other]
    order += [axis for axis in range(len(sizes)) if axis not in order]
    _require_same_cells(wanted, theirs.cut(places), tuple(map(len, places.values())), order)
    is_whole = all(np.array_equal(places[name], np.arange(size)) for name, size in sizes.items())
    if is_whole and order == sorted(order):
        return None
    index = flat_index(list(places.values()), found.shape)
    return index.reshape([len(own) for own in places.values()]).transpose(order).reshape(-1)


def _paired_axes(wanted: Features, found: Features) -> dict[str, str | None]:
    """By meaning, then by name, then in order. An axis of length 1 needs no partner."""
    mine, theirs = wanted.grid, found.grid
    assert mine and theirs

    def meaning(grid: Grid, dimension: str) -> str:
        coordinate = grid.along(dimension)
        return coordinate.meaning if coordinate else dimension

    pairs: dict[str, str | None] = dict.fromkeys(mine.dimensions)
    is_long = dict(zip(mine.dimensions, np.greater(wanted.shape, 1), strict=True))
    their_sizes = dict(zip(theirs.dimensions, found.shape, strict=True))

    def could_be_renamed(name: str, other: str) -> bool:
        are_other_places = meaning(mine, name) in _PLACES and meaning(theirs, other) in _PLACES
        return is_long[name] and their_sizes[other] > 1 and not are_other_places

    for fits in (lambda a, b: meaning(mine, a) == meaning(theirs, b), str.__eq__, could_be_renamed):
        for name in (name for name, other in pairs.items() if other is None):
            free = (other for other in theirs.dimensions if other not in pairs.values())
            pairs[name] = next((other for other in free if fits(name, other)), None)
    if any(other is None and is_long[name] for name, other in pairs.items()):
        raise _Mismatch(f"its axes are {theirs.dimensions}, not {mine.dimensions}")
    return pairs


def _places_in(found: Coordinate, wanted: Coordinate) -> Array:
    theirs, mine = (values.reshape(-1) for values in _in_same_units(found, wanted))
    if theirs.shape == mine.shape and _agree(theirs, mine, wanted).all():
        return np.arange(len(mine))
    if wanted.meaning == "longitude":
        theirs, mine = theirs % 360, mine % 360
    order = np.argsort(theirs)
    above = theirs[order].searchsorted(mine)
    lower, upper = order[(above - 1) % len(order)], order[above % len(order)]
    places = np.where(_agree(theirs[upper], mine, wanted), upper, lower)
    if not (is_found := _agree(theirs[places], mine, wanted)).all():
        absent = listing(wanted.values.reshape(-1)[~is_found], 3)
        raise _Mismatch(f"its {found.name} has other values: it lacks {absent}")
    if len(np.unique(places)) < len(places):
        raise _Mismatch(f"its {found.name} has repeated values in another order")
    return places


def _require_same_cells(wanted: Features, cut: Grid, shape: tuple[int, ...], order: list[int]) -> None:
    """In all that both grids state, such as a curved grid's latitudes, or the level of the whole field."""
    assert wanted.grid
    for own in wanted.grid.coordinates:
        their = cut.find(own.name if own.meaning not in _PLACES else own.meaning)
        their = next((one for one in cut.coordinates if one.name == own.name), their)
        if not their or not (own.dimensions or their.dimensions or own.meaning == "level"):
            continue
        if own.dimensions and wanted.grid.along(own.dimensions[0]) is own and len(their.dimensions) == 1:
            continue  # these placed the cells
        theirs, mine = _in_same_units(their, own)
        theirs = cut.spread(their, theirs, shape).transpose(order).reshape(wanted.shape)
        if not _agree(theirs, wanted.grid.spread(own, mine, wanted.shape), own).all():
            are_single = their.values.size == own.values.size == 1
            shown = f"is {their.values.item():g}, not {own.values.item():g}" if are_single else ""
            raise _Mismatch(f"its {their.name} {shown or 'has other values, or the same in another order'}")


def _in_same_units(one: Coordinate, other: Coordinate) -> tuple[Array, Array]:
    if one.units and other.units:
        return one.comparable, other.comparable
    return one.values.astype(float), other.values.astype(float)


def _agree(one: Array, other: Array, coordinate: Coordinate) -> Array:
    if coordinate.meaning == "longitude":
        are_apart = np.abs((one - other + 180) % 360 - 180) > 360 * _ROUNDING
        return ~are_apart & (np.isnan(one) == np.isnan(other))
    is_whole = coordinate.values.dtype.kind in "iu"
    return np.isclose(one, other, 0 if is_whole else _ROUNDING, _ROUNDING, equal_nan=True)


def _warn_of_other_quantity(mine: Grid, theirs: Grid) -> None:
    one, other = (grid.attributes.get("units") for grid in (mine, theirs))
    if one and other and one != other:
        warn(f"The field is in {one!r} in one file and in {other!r} in another; neither is converted.")
    one, other = (grid.attributes.get("standard_name") for grid in (mine, theirs))
    if one != other if one and other else mine.variable != theirs.variable:
        warn(f"The variable {theirs.variable!r} is taken as the same quantity as {mine.variable!r}.")
