"""Matching two sets of features by what they are: for stacking, a model, starting centres and weights."""

import re
from collections import Counter

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, Array
from mpipca.errors import InputError, listing, warn
from mpipca.labels import times
from mpipca.labels.features import Features, flat_index
from mpipca.labels.grid import POSITION, Coordinate, Grid

_PLACES = ("latitude", "longitude", "level")
_CONVERSION = 1e-14  # what other units leave of a value in float64
_REGRID = "Regrid it to the same coordinates first, such as with xarray's interp_like or cdo remapbil."


class _Mismatch(Exception):
    """The features differ. The message says how."""


class _OtherGrid(_Mismatch):
    """The grids differ, which no option cures."""


def align(
    wanted: Features,
    found: Features,
    refusal: str,
    cure: str = "",
    *,
    exactly: bool = False,
    usual: Array | None = None,
) -> Array | None:
    """The place in `found` of each wanted feature; None if the two are the same. Other features are refused.

    The message is `refusal`, the cause and `cure`. `exactly` admits no further features. `usual` is where the
    features once stood, which settles repeated names. Features without labels go by position.
    """
    try:
        index = _located(wanted, found, usual)
        if exactly and index is not None and len(index) != found.count:
            further = found.listed(np.setdiff1d(np.arange(found.count), index))
            raise _Mismatch(f"it has further columns: {further}" if found.names else _sizes(wanted, found))
    except _Mismatch as difference:
        advice = _REGRID if isinstance(difference, _OtherGrid) else cure
        raise InputError(f"{refusal}: {difference}. {advice}".strip()) from None
    return None if index is None or np.array_equal(index, np.arange(found.count)) else index


def are_labelled(wanted: Features, found: Features) -> bool:
    """Whether `align` goes by labels."""
    are_alike = any(getattr(wanted, kind) and getattr(found, kind) for kind in ("names", "grid", "parts"))
    return are_alike or _share_titles(wanted, found)


def _share_titles(wanted: Features, found: Features) -> bool:
    """Whether some features have the same titles, as a table's columns and the stations of a grid may."""
    return not set(wanted.titles or ()).isdisjoint(found.titles or ())


def _located(wanted: Features, found: Features, usual: Array | None) -> Array | None:
    if wanted.parts and found.parts:
        return _by_part(wanted, found)
    if wanted.names and found.names:
        index = _by_name(wanted.names, found.names, usual)
        _require_same_alleles(wanted, found, index)
        return index
    if wanted.grid and found.grid:
        return _by_coordinates(wanted, found)
    if _share_titles(wanted, found):
        return _by_name(wanted.titles or [], found.titles or [], usual)
    are_shaped = len(wanted.shape) > 1 and len(found.shape) > 1
    if wanted.count != found.count or (are_shaped and wanted.shape != found.shape):
        raise _Mismatch(_sizes(wanted, found))
    return None


def _sizes(wanted: Features, found: Features) -> str:
    theirs, mine = (" x ".join(map(str, features.shape)) for features in (found, wanted))
    return f"its rows have {theirs} features, not {mine}"


def _by_part(wanted: Features, found: Features) -> Array:
    theirs = {name: (part, own) for name, part, own in found.pieces()}
    indices = []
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
    places_before = np.arange(len(wanted)) if usual is None else usual
    if places_before.max() < len(found) and _are_same_names(wanted, found, places_before):
        return places_before
    places = {name: place for place, name in enumerate(found)}
    copies = Counter(found)
    if absent := [repr(name) for name in wanted if name not in places]:
        raise _Mismatch(f"it lacks columns that are needed: {listing(absent)}. It has: {listing(found)}")
    if repeated := [repr(name) for name, count in Counter(wanted).items() if max(count, copies[name]) > 1]:
        raise _Mismatch(
            f"there are several columns named {listing(repeated)}, in other places than before. "
            "Make the names unique, or restore the order"
        )
    return np.array([places[name] for name in wanted])


def _are_same_names(wanted: list[str], found: list[str], places: Array) -> bool:
    """Whether the wanted names are at these places. AnnData numbers a repeated name: A, A-1, A-2."""
    pairs = zip(wanted, (found[place] for place in places.tolist()), strict=True)
    if not (differing := [pair for pair in pairs if pair[0] != pair[1]]):
        return True
    copies = Counter(found)
    known = set(wanted)

    def is_repeat(mine: str, theirs: str) -> bool:
        if re.fullmatch(re.escape(theirs) + r"-\d+", mine):
            return copies[theirs] > 1 and not copies[mine]
        is_numbered = re.fullmatch(re.escape(mine) + r"-\d+", theirs)
        return bool(is_numbered) and theirs not in known and copies[mine] == 1

    return all(is_repeat(*pair) for pair in differing)


def _require_same_alleles(wanted: Features, found: Features, index: Array | None) -> None:
    if wanted.variants and found.variants:
        theirs = found.variants if index is None else found.variants[index]
        if (others := np.flatnonzero(wanted.variants.allele_texts[:, 0] != theirs.allele_texts[:, 0])).size:
            raise _Mismatch(f"it counts other alleles of {wanted.listed(others)}")


def _by_coordinates(wanted: Features, found: Features) -> Array | None:
    """The place of each wanted cell in another grid, whose axes may be longer, reversed or swapped."""
    mine, theirs = wanted.grid, found.grid
    assert mine and theirs
    _warn_of_other_quantity(mine, theirs)
    sizes = dict(zip(theirs.dimensions, found.shape, strict=True))
    axes = _paired_axes(wanted, found)
    places = {name: np.zeros(1, int) for name in sizes}
    for (name, other), size in zip(axes.items(), wanted.shape, strict=True):
        if other is None:
            continue
        own = mine.along(name)
        their = theirs.along(other)
        twins = (one for one in theirs.coordinates if own and one.name == own.name)
        their = next((one for one in twins if one.dimensions == (other,)), their)
        if own and their and own.is_text == their.is_text:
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
    """The other grid's axis for each wanted one: by meaning, by name, or in order. Length 1 needs none."""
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
    """The place of each of a coordinate's values among another's."""
    theirs, mine = (values.reshape(-1) for values in _in_same_units(found, wanted))
    if theirs.shape == mine.shape and _agree(theirs, mine, wanted).all():
        return np.arange(len(mine))
    if wanted.is_angle and wanted.meaning == "longitude":
        theirs = theirs % 360
        mine = mine % 360
    order = np.argsort(theirs)
    above = theirs[order].searchsorted(mine)
    lower = order[(above - 1) % len(order)]
    upper = order[above % len(order)]
    places = np.where(_agree(theirs[upper], mine, wanted), upper, lower)
    if not (is_found := _agree(theirs[places], mine, wanted)).all():
        absent = listing(wanted.values.reshape(-1)[~is_found], 3)
        kind = _Mismatch if wanted.is_text or wanted.meaning == "level" else _OtherGrid
        raise kind(f"its {found.name} has other values: it lacks {absent}")
    if len(np.unique(places)) < len(places):
        raise _Mismatch(f"its {found.name} has repeated values in another order")
    return places


def _require_same_cells(wanted: Features, cut: Grid, shape: tuple[int, ...], order: list[int]) -> None:
    """Refuse grids that differ in any other coordinate, such as curved latitudes or the field's level."""
    assert wanted.grid
    for own in wanted.grid.coordinates:
        their = cut.find(own.name if own.meaning not in _PLACES else own.meaning)
        their = next((one for one in cut.coordinates if one.name == own.name), their)
        if not their or not (own.dimensions or their.dimensions or own.meaning == "level"):
            continue
        if own.is_text != their.is_text:
            continue
        if own.dimensions and wanted.grid.along(own.dimensions[0]) is own and len(their.dimensions) == 1:
            continue  # these placed the cells
        theirs, mine = _in_same_units(their, own)
        theirs = cut.broadcast(their, theirs, shape).transpose(order).reshape(wanted.shape)
        if not _agree(theirs, wanted.grid.broadcast(own, mine, wanted.shape), own).all():
            are_single = their.values.size == own.values.size == 1
            if are_single and not own.is_text:
                raise _Mismatch(f"its {their.name} is {their.values.item():g}, not {own.values.item():g}")
            kind = _OtherGrid if own.is_angle else _Mismatch
            raise kind(f"its {their.name} has other values, or the same in another order")


def _in_same_units(found: Coordinate, wanted: Coordinate) -> tuple[Array, Array]:
    """The values of both, in the units of `wanted`, or in degrees."""
    if found.is_time and wanted.is_time:
        return times.converted(found.name, found, wanted, is_quiet=True).values, wanted.values
    if wanted.is_angle and not found.is_text:
        are_told = found.units and wanted.units
        return (found.in_degrees, wanted.in_degrees) if are_told else (found.values, wanted.values)
    values = None if found.is_text else found.in_units_of(wanted)
    if values is None and found.units and wanted.units and found.units != wanted.units:
        warn(f"{found.name} is in {found.units!r} in one file and in {wanted.units!r} in another.")
    return found.values if values is None else values, wanted.values


def _agree(one: Array, other: Array, coordinate: Coordinate) -> Array:
    """Whether values of this coordinate, from two files, are the same places."""
    if "f" not in (one.dtype.kind, other.dtype.kind):
        return np.asarray(one == other)
    rounding = np.finfo(SINGLE).eps if SINGLE in (one.dtype, other.dtype) else _CONVERSION
    one = one.astype(DOUBLE)
    other = other.astype(DOUBLE)
    if coordinate.meaning == "longitude":
        one = np.where(np.isnan(other), one, other + (one - other + 180) % 360 - 180)
    return np.isclose(one, other, rounding, coordinate.slack, equal_nan=True)


def _warn_of_other_quantity(mine: Grid, theirs: Grid) -> None:
    one, other = (grid.attributes.get("units") for grid in (mine, theirs))
    if one and other and one != other:
        warn(f"The field is in {one!r} in one file and in {other!r} in another; neither is converted.")
    one, other = (grid.attributes.get("standard_name") for grid in (mine, theirs))
    if one != other if one and other else mine.variable != theirs.variable:
        warn(f"The variable {theirs.variable!r} is taken as the same quantity as {mine.variable!r}.")
