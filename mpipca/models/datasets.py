"""A model's vectors in the features' own form: on their grid, or under their names."""

from typing import Any

import numpy as np

from mpipca.arrays import Array
from mpipca.errors import import_extra
from mpipca.labels.features import Features
from mpipca.labels.grid import projection_among

Described = tuple[Array, str]  # values, and their long name
_KEPT_ATTRIBUTES = ("units",)


def as_dataset(
    features: Features,
    axis: tuple[str, Array],
    vectors: dict[str, Described],
    in_units: set[str],
    numbers: dict[str, Described],
    attributes: dict[str, Any],
) -> Any:
    """An xarray Dataset of `vectors` (k, d) on the features' grid, and of `numbers` (k).

    `axis` has the name and the coordinate of their first axis. The vectors `in_units` get the input's units.
    """
    xarray = import_extra("xarray", "netcdf", "A model as a dataset")
    variables = {name: (axis[0], one, {"long_name": meaning}) for name, (one, meaning) in numbers.items()}
    dataset = xarray.Dataset(variables, dict([axis]), attributes)
    for owner, part, place in features.pieces():
        suffix = f"_{owner.replace('/', '_')}" if owner else ""
        dimensions, coordinates = _axes(part, suffix)
        field = xarray.Dataset(coords=coordinates)
        taken = {axis[0], *numbers, *vectors}
        field = field.rename(
            {name: f"{name}_" for name in taken if name in field.coords or name in field.dims}
        )
        dimensions = tuple(f"{name}_" if name in taken else name for name in dimensions)
        for name, (values, meaning) in vectors.items():
            own = part.grid.attributes if part.grid and name in in_units else {}
            about = {"long_name": meaning} | {key: own[key] for key in _KEPT_ATTRIBUTES if key in own}
            about |= projection_among(part.grid.coordinates) if part.grid else {}
            field[name + suffix] = (axis[0], *dimensions), values[:, place].reshape(-1, *part.shape), about
        new_names = {name: name + (suffix or "_") for name in _clashes(dataset, field)}
        dataset = dataset.merge(field.rename(new_names))
    return dataset


def _axes(features: Features, suffix: str) -> tuple[tuple[str, ...], dict[str, Any]]:
    if grid := features.grid:
        coordinates = {one.name: (one.dimensions, one.values, one.attributes) for one in grid.coordinates}
        return grid.dimensions, coordinates
    if len(features.shape) > 1:
        return tuple(f"feature_{axis}{suffix}" for axis in range(len(features.shape))), {}
    name = f"feature{suffix}"
    labels = {name: np.array(features.names, object)} if features.names else {}
    labels |= features.variants.columns() if features.variants else {}
    return (name,), {title: (name, values) for title, values in labels.items()}


def _clashes(dataset: Any, field: Any) -> set[str]:
    """The axes and coordinates that two grids name alike, though they differ."""
    names = {name for name, size in field.sizes.items() if dataset.sizes.get(name, size) != size}
    shared = (name for name in field.coords if name in dataset.variables)
    return names | {name for name in shared if not field[name].variable.equals(dataset[name].variable)}
