"""Made-up inputs for the manual's jobs, under the names that its pages use."""

from pathlib import Path

import anndata
import filesets
import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage, signal, sparse


def write_seas(years=range(1991, 2021)):
    """Returns the series of the planted equatorial pattern."""
    random, months = np.random.default_rng(0), np.arange(12 * len(years))
    lat, lon = np.arange(-60.0, 61, 3), np.arange(0.0, 360, 4)
    y, x = np.meshgrid(lat, lon, indexing="ij")
    planted = signal.lfilter([0.4], [1, -0.85], random.normal(size=len(months)))
    values = (
        300 - y**2 / 200 + np.multiply.outer(np.sin(months * np.pi / 6), y / 15) + months[:, None, None] / 600
    )
    values += np.multiply.outer(planted, 1.5 * np.exp(-((y / 9) ** 2) - ((x - 235) / 45) ** 2))
    values += 3 * ndimage.gaussian_filter(random.normal(size=values.shape), (0, 3, 4))
    values[:, ((y + 25) / 12) ** 2 + ((x - 134) / 20) ** 2 < 1] = np.nan
    axes = {"time": pd.date_range(str(years[0]), periods=len(months), freq="MS"), "lat": lat, "lon": lon}
    seas = xr.DataArray(values.astype("f4"), axes, name="sst", attrs={"units": "K"})
    for year in years:
        seas.sel(time=str(year)).to_netcdf(f"sst_{year}.nc")
    return planted


def write_cells(n=1200, d=3000):
    random = np.random.default_rng(0)
    types = random.choice(5, n, p=[0.3, 0.25, 0.2, 0.15, 0.1])
    rates = random.lognormal(-2, 1.3, d) * random.lognormal(0, 0.6, (5, d))[types]
    depths = np.where(random.random((n, 1)) < 0.03, 0.1, random.lognormal(0, 0.25, (n, 1)))
    obs = pd.DataFrame(
        {"cell_type": pd.Categorical([f"type {one + 1}" for one in types])}, [f"cell{i}" for i in range(n)]
    )
    rates[:, :13] = np.where(random.random((n, 1)) < 0.04, 60, 4)  # some cells are dying
    rates[n // 2 :] *= random.lognormal(0, 0.3, d)  # the second sample's own bias
    cells = anndata.AnnData(sparse.csr_matrix(random.poisson(rates * depths).astype("f4")), obs)
    cells.var_names = [f"MT-{i}" if i < 13 else f"gene{i}" for i in range(d)]
    cells[: n // 2].copy().write_h5ad("a.h5ad")
    cells[n // 2 :].copy().write_h5ad("b.h5ad")


def write_scene(height=120, width=160, bands=106):
    """Returns each pixel's kind of cover, and the cube without its noise. A corner has no data."""
    random, band = np.random.default_rng(0), np.linspace(400, 2500, bands)
    cover = ndimage.gaussian_filter(random.normal(size=(5, height, width)), (0, 9, 9)).argmax(axis=0)
    spectra = 0.3 + 0.6 * ndimage.gaussian_filter1d(random.normal(size=(5, bands)), 7)
    light = 1 + 0.5 * ndimage.gaussian_filter(random.normal(size=(height, width)), 4)
    axes = {
        "band": ("band", band, {"units": "nm"}),
        "y": ("y", 4_200_000 - 30.0 * np.arange(height), {"units": "m"}),
        "x": ("x", 500_000 + 30.0 * np.arange(width), {"units": "m"}),
    }
    clean = xr.DataArray(spectra.T[:, cover] * light, axes, tuple(axes), "reflectance")
    clean = clean.where(np.add.outer(np.arange(height), 2 * np.arange(width)) > 40)
    (clean + 0.02 * random.normal(size=clean.shape)).astype("f4").to_netcdf("scene.nc")
    return cover, clean


def write_shards(parts=4, rows=4000, d=48):
    random = np.random.default_rng(0)
    topics, odds = random.normal(size=(500, d)), random.lognormal(0, 1, 500)
    Path("shards").mkdir()
    for part in range(parts):
        vectors = topics[random.choice(500, rows, p=odds / odds.sum())] + 0.6 * random.normal(size=(rows, d))
        table = pd.DataFrame({"id": part * rows + np.arange(rows), "embedding": list(vectors.astype("f4"))})
        table.to_parquet(f"shards/part-{part}.parquet")


def write_cohort(n=802, d=6900):
    """With the sex chromosome 23. The newcomers lack some variants."""
    genotypes, bim = filesets.drawn(n + 200, d), filesets.bim_of(d)
    bim[:, 0] = 1 + np.arange(d) * 23 // d
    Path("cohort").mkdir()
    for chromosome in range(1, 24):
        own = bim[:, 0] == chromosome
        filesets.write(f"cohort/chr{chromosome}", genotypes[:n, own], bim[own])
    Path("cohort.prune.in").write_text("\n".join(bim[::2, 1]))
    filesets.write("newcomers", genotypes[n:, 100:], bim[100:], filesets.fam_of(n + 200)[n:])
