"""Inputs that are shaped and stored as their fields' own are, and their prepared rows in float64."""

import anndata
import h5py
import netCDF4
import numpy as np
import pandas as pd
from peers import load
from scipy import ndimage, sparse
from sklearn.feature_extraction.text import TfidfTransformer


def write_embeddings(path, rows=400_000, width=384, branches=(20, 25, 40)):
    """Unit vectors around 20,000 nested topics of unequal size, with a falling spectrum."""
    random, spectrum = np.random.default_rng(0), np.arange(1, width + 1) ** -0.35
    topics, odds = 0.5 * random.standard_normal((1, width)), np.ones(1)
    for count, spread in zip(branches, (0.7, 0.6, 0.6), strict=True):
        topics = topics.repeat(count, axis=0) + spread * random.standard_normal((len(topics) * count, width))
        odds = odds.repeat(count) * random.lognormal(0, 0.6, len(topics))
    rotation = np.linalg.qr(random.standard_normal((width, width))).Q
    with h5py.File(path, "w") as file:
        stored = file.create_dataset("X", (rows, width), np.float32)
        for start in range(0, rows, 10_000):
            part = topics[random.choice(len(topics), 10_000, p=odds / odds.sum())]
            part = (part + 0.8 * random.standard_normal(part.shape)) * spectrum @ rotation
            stored[start : start + 10_000] = part / np.linalg.norm(part, axis=1, keepdims=True)


def _falling(random, rows, width, rank, decay):
    """Blocks of float32 rows around 5, whose singular values fall over a noise floor."""
    axes = np.linalg.qr(random.standard_normal((width, rank))).Q
    basis, step = (axes * 30 / np.arange(1, rank + 1) ** decay).astype(np.float32), 2**23 // width
    for first in range(0, rows, step):
        count = min(step, rows - first)
        signal = random.standard_normal((count, rank), np.float32) @ basis.T
        yield signal + 0.3 * random.standard_normal((count, width), np.float32) + 5


def write_halves(path, rows=1_000_000, width=512):
    blocks = _falling(np.random.default_rng(1), rows, width, 200, 0.7)
    with h5py.File(path, "w") as file:
        file["X"] = np.concatenate([block.astype(np.float16) for block in blocks])


def write_bytes(path, rows=1_000_000, width=512):
    blocks = _falling(np.random.default_rng(2), rows, width, 200, 0.7)
    with h5py.File(path, "w") as file:
        file["X"] = np.concatenate([(88 + 8 * block).clip(0, 255).astype(np.uint8) for block in blocks])


def write_table(path, rows=500_000, columns=50):
    values = np.concatenate(list(_falling(np.random.default_rng(1), rows, columns, 40, 0.7)))
    pd.DataFrame(values).add_prefix("c").to_csv(path, index=False)


def write_features(path, rows=60_000, width=4096):
    """A network's activations after a rectifier, of which hundreds of components are kept."""
    blocks = _falling(np.random.default_rng(1), rows, width, 1500, 0.5)
    with h5py.File(path, "w") as file:
        file["X"] = np.concatenate([np.maximum(block - 5, 0) for block in blocks])


def write_documents(path, documents=200_000, words=100_000, topics=300):
    """TF-IDF rows of length 1. Words have Zipf's frequencies, and each topic raises one in a hundred."""
    random, odds, parts = np.random.default_rng(1), np.arange(1, topics + 1) ** -0.6, []
    for count in random.multinomial(documents, odds / odds.sum()):
        is_raised = random.random(words) < 0.01
        rates = 1 / (np.arange(words) + 20.0) * np.exp(is_raised * random.exponential(1.2, words).clip(0, 5))
        lengths = (110 * random.lognormal(0, 0.5, count)).astype(int) + 5
        columns = np.cumsum(rates / rates.sum()).searchsorted(random.random(lengths.sum())).clip(0, words - 1)
        cells = np.repeat(np.arange(count), lengths), columns
        parts.append(sparse.csr_matrix((np.ones(len(columns), np.float32), cells), (count, words)))
    shuffled = sparse.vstack(parts).tocsr()[random.permutation(documents)]
    anndata.AnnData(TfidfTransformer().fit_transform(shuffled).astype(np.float32)).write_h5ad(path)


def write_sparse(path, cells=200_000, genes=20_000, per_cell=400, types=61):
    """Counts with 60 planted components: 61 cell types of falling size, each with 200 raised genes."""
    random = np.random.default_rng(0)
    odds = np.arange(1, types + 1) ** -0.7
    kinds, markers = random.choice(types, cells, p=odds / odds.sum()), random.permutation(genes)
    # One gene from each of equal runs keeps a cell's genes distinct.
    raised = 2 * np.arange(100) + random.integers(2, size=(cells, 100)) + 200 * kinds[:, None]
    step = genes // (per_cell - 100)
    background = step * np.arange(per_cell - 100) + random.integers(step, size=(cells, per_cell - 100))
    columns = markers.astype(np.int32)[np.hstack([raised, background])]
    counts = 1 + random.poisson(np.repeat([3.0, 0.5], [100, per_cell - 100]), columns.shape).astype(
        np.float32
    )
    pointers = per_cell * np.arange(cells + 1, dtype=np.int32)
    matrix = sparse.csr_array((counts.ravel(), columns.ravel(), pointers), shape=(cells, genes))
    matrix.sum_duplicates()
    with h5py.File(path, "w") as file:
        file.attrs["encoding-type"] = "anndata"
        for name in ("data", "indices", "indptr"):
            file[f"X/{name}"] = getattr(matrix, name)
        file["X"].attrs.update({"encoding-type": "csr_matrix", "shape": matrix.shape})


def write_cells(path):
    """Counts whose 40 types all stand clear of the noise."""
    write_counts(path, markers=1000, fold=10)


def write_counts(path, cells=100_000, genes=20_000, stored=0.05, types=40, markers=300, fold=4):
    """Poisson counts. Genes' rates are log-normal, depths vary, and each type raises some marker genes."""
    random = np.random.default_rng(0)
    rates = np.tile(random.lognormal(0, 1.8, genes), (types, 1))
    for own in rates:
        own[random.choice(genes, markers, replace=False)] *= fold
    for _ in range(30):
        rates *= stored / -np.expm1(-rates).mean()
    odds = np.arange(1, types + 1) ** -0.7
    kinds, depths = random.choice(types, cells, p=odds / odds.sum()), random.lognormal(-0.03, 0.3, cells)
    parts = [
        sparse.csr_matrix(random.poisson(rates[kinds[part]] * depths[part, None]), dtype=np.float32)
        for part in np.array_split(np.arange(cells), 100)
    ]
    anndata.AnnData(sparse.vstack(parts, format="csr")).write_h5ad(path, compression="gzip")


def write_field(path, days=2920, shape=(181, 360), patterns=200):
    """Temperatures: a climate, seasons, and smooth patterns of falling size with memory, over noise."""
    random = np.random.default_rng(0)

    def smooth(cells):
        values = ndimage.gaussian_filter(random.standard_normal(shape), cells, mode="wrap")
        return values / values.std()

    latitudes, terrain = np.linspace(-90, 90, shape[0]), smooth(12)
    is_land, radians = terrain > np.quantile(terrain, 0.7), np.radians(latitudes)[:, None]
    maps = np.array([smooth(20 / rank**0.4) * rank**-0.7 for rank in range(1, patterns + 1)])
    with netCDF4.Dataset(path, "w") as file:
        for name, values, units in (
            ("time", np.arange(days), "days since 2001-01-01"),
            ("lat", latitudes, "degrees_north"),
            ("lon", np.arange(shape[1]), "degrees_east"),
        ):
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", (name,))[:] = values
            file[name].units = units
        layout = {"compression": "zlib", "shuffle": True, "chunksizes": (1, *shape), "fill_value": -32768}
        field = file.createVariable("sst", "i2", ("time", "lat", "lon"), **layout)
        field.setncatts({"scale_factor": np.float32(0.01), "add_offset": np.float32(273.15), "units": "K"})
        weather = random.standard_normal(patterns)
        for day in range(days):
            weather = 0.8 * weather + 0.6 * random.standard_normal(patterns)
            climate = 272 + 28 * np.cos(radians) + 4 * np.sin(radians) * np.cos(2 * np.pi * day / 365.25)
            values = climate + np.tensordot(weather, maps, 1) + 0.1 * random.standard_normal(shape)
            field[day] = np.ma.array(values, mask=is_land)


def prepared_counts(path):
    rows = load(path).astype(np.float64)
    rows.data = np.log1p(rows.data * np.repeat(1e4 / rows.sum(axis=1).A1, np.diff(rows.indptr)))
    return rows


def prepared_field(path):
    with netCDF4.Dataset(path) as file:
        field = file["sst"]
        field.set_auto_maskandscale(False)
        codes, weights = field[:], np.sqrt(np.cos(np.radians(file["lat"][:].data)))[:, None]
        is_sea = codes[0] != field._FillValue
        return codes[:, is_sea] * float(field.scale_factor) * np.broadcast_to(weights, is_sea.shape)[is_sea]


def prepared_table(path):
    return pd.read_csv(path, float_precision="round_trip").to_numpy()


PREPARED = {"table": prepared_table, "field": prepared_field}
PREPARED |= dict.fromkeys(("counts", "cells"), prepared_counts)
