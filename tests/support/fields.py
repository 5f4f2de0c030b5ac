"""Small labelled inputs: a monthly field, counts of cells, and a hyperspectral cube."""

import anndata
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

DAYS = {"units": "days since 1850-01-01", "calendar": "standard"}


def field(name="sst", seed=0):
    """Four years on a 7 x 8 grid: seasons, a trend, a few patterns and noise."""
    random, months = np.random.default_rng(seed), np.arange(48)
    series = np.column_stack(
        [np.sin(months * np.pi / 6), months / 30, random.normal(size=(48, 3)) * [1, 0.7, 0.4]]
    )
    values = 280 + series @ random.normal(size=(5, 56)) + 0.1 * random.normal(size=(48, 56))
    coordinates = {
        "time": pd.date_range("2000", periods=48, freq="MS"),
        "lat": ("lat", np.linspace(-75.3, 75.3, 7), {"units": "degrees_north"}),
        "lon": ("lon", np.arange(8) * 45.0, {"units": "degrees_east"}),
    }
    return xr.DataArray(values.reshape(48, 7, 8), coordinates, ("time", "lat", "lon"), name, {"units": "K"})


def cells(n=240, d=60):
    """Three types in two batches, with genes from rare to nearly everywhere."""
    random = np.random.default_rng(0)
    kinds, batches = random.integers(3, size=n), np.arange(n) % 2
    rates = (
        random.lognormal(-1, 1.5, d)
        * random.lognormal(0, 0.7, (3, d))[kinds]
        * random.lognormal(0, 0.3, (2, d))[batches]
    )
    obs = {
        "batch": pd.Categorical(np.array(["a", "b"])[batches], ["b", "a"]),
        "kind": kinds,
        "pass_qc": random.random(n) < 0.8,
        "weight": random.integers(4, size=n),
    }
    counts = sparse.csr_matrix(random.poisson(rates * random.gamma(3, 0.4, (n, 1))).astype(np.float32))
    var = pd.DataFrame({"length": np.arange(d)}, [f"gene{number}" for number in range(d)])
    return anndata.AnnData(counts, pd.DataFrame(obs, [f"cell{number}" for number in range(n)]), var)


def cube():
    """A scene of 9 x 13 pixels in 20 bands, with three kinds of cover."""
    random = np.random.default_rng(0)
    cover = (np.add.outer(np.arange(9), np.arange(13)) // 4) % 3
    values = random.random((3, 20))[cover] + 0.01 * random.normal(size=(9, 13, 20))
    coordinates = {
        "y": ("y", 4000 - 30.0 * np.arange(9), {"units": "m"}),
        "x": ("x", 30.0 * np.arange(13), {"units": "m"}),
        "band": ("band", np.linspace(400, 2300, 20), {"units": "nm"}),
        "cover": (("y", "x"), cover),
    }
    return xr.DataArray(values, coordinates, ("y", "x", "band"), "reflectance")
